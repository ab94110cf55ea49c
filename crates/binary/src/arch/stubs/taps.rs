//! The code around a moved instruction that the runtime is to hear of.

use super::{CALL, Destination, JUMP, SHORT_JUMP, Stubs};
use crate::arch::{Prologue, SYSCALL};
use costscope_wire::plan::{self, Call, Hook, LOCK_TAP_PUSHES, SystemCall};
use iced_x86::{Instruction, Register};
use std::collections::BTreeSet;

const RED_ZONE: u16 = 128;
/// `lea rsp, [rsp + N]`, without the four bytes of N.
const MOVE_RSP: [u8; 4] = [0x48, 0x8d, 0xa4, 0x24];

/// An instruction that the runtime is to hear of, once it or the code before it has moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tap {
    /// The one after a call, whose return may have gone unseen.
    Returned,
    Return,
    /// A `cmpxchg` that takes a lock if it succeeds.
    Locked,
    LockedShared,
    Unlocking,
    SystemCall,
}

pub type Taps = BTreeSet<(u64, Tap)>;

impl Stubs {
    /// Whether a stub with these instructions tells the runtime of a system call.
    pub fn hooks_system_call(&self, moved: &Prologue) -> bool {
        let mut near =
            self.taps.range((moved.start, Tap::SystemCall)..=(moved.end, Tap::SystemCall));
        near.any(|it| it.1 == Tap::SystemCall)
    }

    /// Writes what comes before the copy of an instruction.
    pub(super) fn tap(&mut self, instruction: &Instruction, moved: &Prologue) {
        let address = instruction.ip();
        let all = self.taps.range((address, Tap::Returned)..=(address, Tap::SystemCall));
        for (_, tap) in Vec::from_iter(all.copied()) {
            self.stand_for(address, 0);
            match tap {
                Tap::Returned => {
                    // The routine finds the stack as it was before the return.
                    self.move_rsp(-8);
                    self.stand_for(address, 8);
                    self.trace_return();
                    self.move_rsp(8);
                }
                Tap::Return => self.trace_return(),
                Tap::Unlocking => self.tell_of_lock(Hook::Unlocking, instruction, address),
                Tap::Locked | Tap::LockedShared => {}
                Tap::SystemCall => self.system_call(address, moved),
            }
        }
    }

    fn move_rsp(&mut self, distance: i32) {
        self.code.extend(MOVE_RSP.into_iter().chain(distance.to_le_bytes()));
    }

    fn trace_return(&mut self) {
        self.pass(Call::Return as u32);
        self.branch_to_head(CALL, plan::TRACE);
    }

    /// Writes what comes before the `syscall` at `address`. Any call but a [`SystemCall`] runs on to the
    /// instruction itself. Like that, the code changes only `rax`, `rcx` and `r11`, and no flag.
    pub(super) fn system_call(&mut self, address: u64, moved: &Prologue) {
        const JUMP_IF_RCX_IS_ZERO: u8 = 0xe3;
        /// `pushf`, and pushes of `rdx` and `r10`, whose environment the runtime may replace.
        const SAVE_AND_RESTORE: [[&[u8]; 2]; 3] =
            [[&[0x9c], &[0x9d]], [&[0x52], &[0x5a]], [&[0x41, 0x52], &[0x41, 0x5a]]];
        self.stand_for(address, 0);
        for (later, call) in SystemCall::ALL.into_iter().enumerate().rev() {
            self.code.extend([0x8d, 0x88]); // lea ecx, [rax - number]
            self.code.extend((-(call as i32)).to_le_bytes());
            self.code.extend([JUMP_IF_RCX_IS_ZERO, 8 * later as u8 + 2]);
        }
        self.code.extend([SHORT_JUMP, 0]);
        let (hit, mut pushed) = (self.code.len(), RED_ZONE);
        self.move_rsp(-i32::from(RED_ZONE));
        for [save, _] in SAVE_AND_RESTORE {
            self.stand_for(address, pushed);
            self.code.extend(save);
            pushed += 8;
        }
        self.stand_for(address, pushed);
        self.notify(Hook::SystemCall);
        self.code.extend([JUMP_IF_RCX_IS_ZERO, SYSCALL.len() as u8].into_iter().chain(SYSCALL));
        let after = address + SYSCALL.len() as u64;
        for [_, restore] in SAVE_AND_RESTORE.into_iter().rev() {
            self.stand_for(after, pushed);
            self.code.extend(restore);
            pushed -= 8;
        }
        self.stand_for(after, pushed);
        self.move_rsp(RED_ZONE.into());
        self.stand_for(after, 0);
        let next = if moved.holds(after) { Destination::Displaced } else { Destination::Original };
        self.branch(&[JUMP], next(after));
        self.code[hit - 1] = (self.code.len() - hit) as u8;
    }

    /// Writes what comes after the copy of an instruction, if that may have taken a lock.
    pub(super) fn tap_taking(&mut self, instruction: &Instruction) {
        const JUMP_IF_NOT_ZERO: u8 = 0x75;
        for (tap, hook) in [(Tap::Locked, Hook::Locked), (Tap::LockedShared, Hook::LockedShared)] {
            if self.taps.contains(&(instruction.ip(), tap)) {
                self.stand_for(instruction.next_ip(), 0);
                self.code.extend([JUMP_IF_NOT_ZERO, 0]);
                let start = self.code.len();
                self.tell_of_lock(hook, instruction, instruction.next_ip());
                self.code[start - 1] = (self.code.len() - start) as u8;
            }
        }
    }

    /// Writes a call of the runtime that stands for `address`, and changes no register, flag or memory.
    fn tell_of_lock(&mut self, hook: Hook, atomic: &Instruction, address: u64) {
        /// The pushes and pops of the flags, `rdi` and `rsi`.
        const SAVE_AND_RESTORE: [[u8; 2]; 3] = [[0x9c, 0x9d], [0x57, 0x5f], [0x56, 0x5e]];
        const LOAD_ADDRESS_IN_RSI: [u8; 3] = [0x48, 0x8d, 0x35];
        let mut pushed = RED_ZONE;
        self.move_rsp(-i32::from(RED_ZONE));
        for [save, _] in SAVE_AND_RESTORE {
            self.stand_for(address, pushed);
            self.code.push(save);
            pushed += 8;
        }
        self.stand_for(address, pushed);
        self.load_operand_address(atomic);
        self.branch(&LOAD_ADDRESS_IN_RSI, Destination::Original(atomic.next_ip()));
        self.notify(hook);
        for [_, restore] in SAVE_AND_RESTORE.into_iter().rev() {
            self.code.push(restore);
            pushed -= 8;
            self.stand_for(address, pushed);
        }
        self.move_rsp(RED_ZONE.into());
        self.stand_for(address, 0);
    }

    /// Writes `lea rdi, OPERAND`, for an instruction that has [`LOCK_TAP_PUSHES`] less on the stack.
    fn load_operand_address(&mut self, instruction: &Instruction) {
        const NO_BASE: u8 = 5;
        const NO_INDEX: u8 = 4;
        if instruction.is_ip_rel_memory_operand() {
            let operand = Destination::Original(instruction.ip_rel_memory_address());
            return self.branch(&[0x48, 0x8d, 0x3d], operand);
        }
        let number = |it: Register| (it != Register::None).then(|| it.number() as u8);
        let (base, index) = (number(instruction.memory_base()), number(instruction.memory_index()));
        let mode = if base.is_some() { 0x80 } else { 0 };
        let (base, index) = (base.unwrap_or(NO_BASE), index.unwrap_or(NO_INDEX));
        let scale = instruction.memory_index_scale().ilog2() as u8;
        let prefix = 0x48 | (index / 8 * 2) | (base / 8);
        self.code.extend([prefix, 0x8d, mode | 0x3c, scale << 6 | (index % 8) << 3 | (base % 8)]);
        let pushed = if instruction.memory_base() == Register::RSP { LOCK_TAP_PUSHES } else { 0 };
        self.code
            .extend(instruction.memory_displacement32().wrapping_add(pushed.into()).to_le_bytes());
    }
}
