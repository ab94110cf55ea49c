//! Writing stubs, and the edits that lead to them.

mod taps;

pub use taps::{Tap, Taps};

use super::Branch;
use super::prologue::{Displaced, Prologue};
use crate::hooks::Interest;
use costscope_wire::Blocking;
use costscope_wire::plan::{self, Allocator, Call, Counterpart, Hook};
use iced_x86::Code;

pub const JUMP_LEN: u64 = 5;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
const NOP: u8 = 0x90;
const TRAP: u8 = 0xcc;
const LOAD_ADDRESS_IN_RAX: [u8; 3] = [0x48, 0x8d, 0x05];

/// Where a branch is to lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    /// An address in the module.
    Original(u64),
    /// The copy of the instruction that was displaced from this address.
    Displaced(u64),
    /// The stub for the tail call at this address.
    TailCall(u64),
    /// The point after the counting, in the stub of the function that starts at this address.
    Counted(u64),
}

pub struct Entry {
    /// Where the function's start is to lead.
    pub start: u32,
    /// The offset of the counter, or 0.
    pub counter: u32,
}

pub struct Stubs {
    /// The module's lowest address, where displacements assume the stubs to lie.
    low: u64,
    code: Vec<u8>,
    /// Where the code has a function's key.
    pub key_fields: Vec<u32>,
    pub counterparts: Vec<Counterpart>,
    taps: Taps,
    /// The offset in `code` of each destination. Only destinations that something leads to are
    /// kept.
    labels: rustc_hash::FxHashMap<Destination, u32>,
    /// The 32-bit fields to fill in: each one's offset, the end of its instruction, and its
    /// destination.
    references: Vec<(u32, u32, Destination)>,
}

impl Stubs {
    /// Starts a module's stubs. `redirects` are the destinations in them that its branches are to
    /// lead to.
    pub fn new(low: u64, redirects: impl Iterator<Item = Destination>, taps: Taps) -> Self {
        let labels = redirects.map(|destination| (destination, 0)).collect();
        Self {
            low,
            code: vec![TRAP; plan::HEAD_LEN as usize],
            key_fields: Vec::new(),
            counterparts: Vec::new(),
            taps,
            labels,
            references: Vec::new(),
        }
    }

    pub fn position(&self) -> u32 {
        self.code.len() as u32
    }

    pub fn offset_of(&self, label: Destination) -> Option<u32> {
        self.labels.get(&label).copied()
    }

    fn label(&mut self, label: Destination) {
        if let Some(offset) = self.labels.get_mut(&label) {
            *offset = self.code.len() as u32;
        }
    }

    /// Notes that the code from here on stands for the instruction at `address`.
    fn stand_for(&mut self, address: u64, pushed: u16) {
        let (stub, original) = (self.position(), (address - self.low) as u32);
        self.counterparts.pop_if(|last| last.stub == stub);
        let is_same = |last: &Counterpart| {
            (last.original, last.lead, last.pushed) == (original, u16::MAX, pushed)
        };
        if !self.counterparts.last().is_some_and(is_same) {
            self.counterparts.push(Counterpart { stub, original, lead: u16::MAX, pushed });
        }
    }

    /// Notes that the code from here on is a copy of that at `address`.
    fn copy_of(&mut self, address: u64) {
        let (stub, original) = (self.position(), (address - self.low) as u32);
        match self.counterparts.last_mut().filter(|last| last.pushed == 0) {
            Some(last) if last.lead == u16::MAX && last.original == original => {
                last.lead = (stub - last.stub) as u16;
            }
            Some(last) if last.stub + u32::from(last.lead) + original == stub + last.original => {}
            _ => self.counterparts.push(Counterpart { stub, original, lead: 0, pushed: 0 }),
        }
    }

    fn branch(&mut self, opcode: &[u8], to: Destination) {
        if !matches!(to, Destination::Original(_)) {
            self.labels.entry(to).or_default();
        }
        self.code.extend(opcode);
        self.references.push((self.position(), self.position() + 4, to));
        self.code.extend([0; 4]);
    }

    fn branch_to_head(&mut self, opcode: u8, routine: u32) {
        self.code.push(opcode);
        self.code.extend(routine.wrapping_sub(self.position() + 4).to_le_bytes());
    }

    /// Passes a word to a routine, by `mov qword [rsp - 16], word`. At a function's entry nothing
    /// lives below the stack pointer.
    fn pass(&mut self, word: u32) {
        self.code.extend([0x48, 0xc7, 0x44, 0x24, 0xf0]);
        self.code.extend(word.to_le_bytes());
    }

    /// Writes a counter, and returns its offset.
    fn count(&mut self, word: u32, routine: u32) -> u32 {
        const LONG_NOP: [u8; plan::SKIP_LEN] = [0x0f, 0x1f, 0x44, 0x00, 0x00];
        let start = self.position();
        self.code.extend(LONG_NOP);
        self.pass(word);
        self.key_fields.push(self.position() - 4);
        self.branch_to_head(CALL, routine);
        debug_assert_eq!(self.position() - start, plan::COUNTER_LEN.into());
        start
    }

    /// Writes the way into a stub. A cost centre has a `key` to pass to the `routine`.
    pub fn entry(&mut self, prologue: &Prologue, key: Option<u32>, routine: u32) -> Entry {
        const DROP_RETURN_ADDRESS: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x08];
        self.align();
        let start = self.position();
        if prologue.is_entered_by_call() {
            self.stand_for(prologue.start, 8);
            self.code.extend(DROP_RETURN_ADDRESS);
        }
        self.stand_for(prologue.start, 0);
        let counter = key.map_or(0, |key| self.count(key, routine));
        self.label(Destination::Counted(prologue.start));
        Entry { start, counter }
    }

    /// Writes the stub for a jump to the cost centre that starts at `callee`.
    pub fn tail_call(&mut self, jump: &Branch, (callee, key): (u64, u32), routine: u32) {
        // The runtime replaces the first five bytes, which must not straddle 16.
        self.code.resize(self.code.len().next_multiple_of(4), TRAP);
        if self.code.len() % 16 == 12 {
            self.align();
        }
        self.label(Destination::TailCall(jump.at));
        self.stand_for(callee, 0);
        self.count(key + Call::EnterByTailCall as u32, routine);
        self.branch(&[JUMP], Destination::Counted(callee));
        self.code.extend(((jump.end() - self.low) as u32).to_le_bytes());
    }

    fn align(&mut self) {
        self.code.resize(self.code.len().next_multiple_of(16), TRAP);
    }

    /// Writes a stub's call or jump to the runtime for a hooked function. `abi_call` says that
    /// callers cannot know which registers the function really uses.
    pub(crate) fn hook(&mut self, interest: Interest, prologue: &Prologue, abi_call: bool) {
        match interest {
            Interest::Notify(Hook::Free) if abi_call => {
                self.branch(&LOAD_ADDRESS_IN_RAX, Destination::Displaced(prologue.start));
                self.branch_to_head(JUMP, plan::BEFORE_FREE);
            }
            Interest::Landing(getter) => {
                self.branch(&LOAD_ADDRESS_IN_RAX, Destination::Original(getter));
                self.hook(Interest::Notify(Hook::Landing), prologue, abi_call);
            }
            Interest::Notify(hook) => self.notify(hook),
            Interest::Watch(kind) => self.watch(kind as u32, prologue),
            Interest::Wait(kind, hook) => {
                hook.into_iter().for_each(|hook| self.notify(hook));
                self.watch(Blocking::BASE + kind as u32, prologue);
            }
            Interest::Wrap(allocator, flags) => {
                let keeping = if abi_call { 0 } else { Allocator::KEEP_REGISTERS };
                self.pass(allocator as u32 | flags | keeping);
                self.branch(&LOAD_ADDRESS_IN_RAX, Destination::Displaced(prologue.start));
                self.branch_to_head(JUMP, plan::WRAP_ALLOCATOR);
            }
        }
    }

    fn watch(&mut self, kind: u32, prologue: &Prologue) {
        self.pass(kind);
        self.branch(&LOAD_ADDRESS_IN_RAX, Destination::Displaced(prologue.start));
        self.branch_to_head(JUMP, plan::WATCH);
    }

    fn notify(&mut self, hook: Hook) {
        self.pass(hook as u32 * plan::KEY_STEP + Call::Hook as u32);
        self.branch_to_head(CALL, plan::CALL_RUNTIME);
    }

    /// Writes the displaced instructions and the way back. `redirect` says where the branch at an
    /// address now leads, if not where it did.
    pub fn displaced(
        &mut self,
        prologue: &Prologue,
        redirect: impl Fn(u64) -> Option<Destination>,
    ) {
        for displaced in prologue.displaced() {
            let instruction = &displaced.instruction;
            self.label(Destination::Displaced(instruction.ip()));
            self.tap(instruction, prologue);
            let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
            let to =
                redirect(instruction.ip()).or(displaced.branch_target().map(Destination::Original));
            if is_call {
                self.push_return_address(instruction.ip(), instruction.next_ip());
            } else if to.is_some() {
                self.stand_for(instruction.ip(), 0);
            } else {
                self.copy_of(instruction.ip());
            }
            match to {
                Some(to) if instruction.is_jcc_short_or_near() => {
                    // iced numbers the conditions in opcode order, from 1.
                    self.branch(&[0x0f, 0x80 + instruction.condition_code() as u8 - 1], to);
                }
                Some(to) => self.branch(&[JUMP], to),
                None => self.copy(&displaced),
            }
            self.tap_taking(instruction);
        }
        if prologue.goes_on {
            if self.taps.contains(&(prologue.end, Tap::SystemCall)) {
                self.system_call(prologue.end, prologue);
            }
            self.copy_of(prologue.end);
            self.branch(&[JUMP], Destination::Original(prologue.end));
        }
    }

    /// Pushes what the call at `call` would, and changes no register or flag.
    fn push_return_address(&mut self, call: u64, address: u64) {
        for pushed in [0, 8] {
            self.stand_for(call, pushed);
            self.code.push(0x50); // push rax
        }
        self.stand_for(call, 16);
        self.branch(&[0x48, 0x8d, 0x05], Destination::Original(address)); // lea rax, [address]
        self.code.extend([0x48, 0x89, 0x44, 0x24, 0x08, 0x58]); // mov [rsp + 8], rax; pop rax
        self.stand_for(call, 8);
    }

    fn copy(&mut self, Displaced { instruction, bytes, relative_field }: &Displaced) {
        let start = self.code.len();
        self.code.extend(*bytes);
        if instruction.code() == Code::Call_rm64 {
            // `ff /2` is a call and `ff /4` a jump. No prefix is `ff`.
            let opcode = bytes.iter().position(|&byte| byte == 0xff).unwrap_or(0);
            self.code[start + opcode + 1] ^= (2 ^ 4) << 3;
        }
        if let Some(field) = relative_field {
            let target = Destination::Original(instruction.ip_rel_memory_address());
            self.references.push(((start + field) as u32, self.position(), target));
        }
    }

    /// Fills in the references. Returns the code, and the fields that depend on where it is placed.
    pub fn finish(mut self) -> (Vec<u8>, Vec<u32>) {
        let mut fixups = Vec::new();
        for &(field, end, destination) in &self.references {
            let target = if let Destination::Original(address) = destination {
                fixups.push(field);
                address.wrapping_sub(self.low) as u32
            } else {
                self.labels[&destination]
            };
            self.code[field as usize..][..4]
                .copy_from_slice(&target.wrapping_sub(end).to_le_bytes());
        }
        (self.code, fixups)
    }
}

/// New bytes for the module's code. An edit that leads to a stub ends with a displacement of 0.
pub mod edits {
    use super::{CALL, JUMP, NOP, SHORT_JUMP};
    use crate::arch::{Branch, BranchKind};

    pub fn jump() -> Vec<u8> {
        vec![JUMP, 0, 0, 0, 0]
    }

    /// A call that takes up `len` bytes.
    pub fn call(len: usize) -> Vec<u8> {
        [&vec![NOP; len - 5][..], &[CALL, 0, 0, 0, 0]].concat()
    }

    pub fn short_jump(distance: i8) -> Vec<u8> {
        vec![SHORT_JUMP, distance as u8]
    }

    /// The bytes of `branch` with its target left open, if it has room for a 32-bit displacement.
    pub fn retargeted(branch: &Branch, old: &[u8]) -> Option<Vec<u8>> {
        let opcode = old.len().checked_sub(4).filter(|&len| len > 0)?;
        Some(match branch.kind {
            BranchKind::ThroughSlot => [&vec![NOP; opcode - 1][..], &jump()].concat(),
            _ => [&old[..opcode], &[0; 4]].concat(),
        })
    }
}
