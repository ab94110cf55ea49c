//! The ways out of a function, and the runs of instructions that could move to a stub around one.

use super::scan::{decoder, reads_flags_first, scan};
use super::{BranchKind, Transfer};
use crate::Elf;
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashSet;
use std::ops::Range;

pub enum Exit {
    /// The address of a `ret`.
    Return(u64),
    /// A call, or a jump that may leave the function.
    Transfer(Transfer),
}

/// The instructions of a function or of a part of one.
pub struct Listing<'a> {
    code: &'a [u8],
    range: Range<u64>,
    all: Vec<Instruction>,
    /// Where control arrives other than from the instruction before. Nothing if that is not known.
    targets: Option<FxHashSet<u64>>,
    has_table: bool,
}

fn is_indirect_jump(instruction: &Instruction) -> bool {
    instruction.code() == Code::Jmp_rm64 && !instruction.is_ip_rel_memory_operand()
}

/// Whether the next instruction runs after this one with no call in between. Others may precede a
/// landing pad, which no branch leads to.
fn runs_on(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next || instruction.is_jcc_short_or_near()
}

impl<'a> Listing<'a> {
    /// `outside` has the addresses in the range that other code leads to, if those are known.
    pub fn new(elf: &'a Elf, range: Range<u64>, outside: Option<&[u64]>) -> Self {
        let len = range.end - range.start;
        let code = &elf.code_from(range.start)[..len as usize];
        let all = Vec::from_iter(decoder(code, range.start));
        let (mut targets, mut has_table, mut has_labels) = (FxHashSet::default(), false, false);
        scan(elf, &[], range.clone(), len, |branch| {
            has_table |= branch.kind == BranchKind::Fixed;
            has_labels |= branch.kind == BranchKind::Reference
                && (range.start + 1..range.end).contains(&branch.target);
            targets.insert(branch.target);
        });
        // A computed `goto` may add to a label, and code at a fixed address has tables that no relocation shows.
        let is_hidden = |it: &Instruction| {
            let names_table = it.memory_base() == Register::None && it.memory_index_scale() == 8;
            has_labels || !elf.is_position_independent() && !names_table
        };
        let is_known = !all.iter().any(|it| is_indirect_jump(it) && is_hidden(it));
        targets.extend(outside.unwrap_or_default());
        let targets = (is_known && outside.is_some()).then_some(targets);
        Self { code, range, all, targets, has_table }
    }

    pub fn exits(&self) -> impl Iterator<Item = Exit> {
        self.all.iter().enumerate().filter_map(|(index, it)| {
            let to = Transfer::of(it);
            let follows_epilogue = || {
                let mut before = self.all[..index].iter().rev().take(3);
                before.any(|it| {
                    matches!(it.mnemonic(), Mnemonic::Pop | Mnemonic::Leave)
                        || it.op0_register() == Register::RSP
                })
            };
            let leaves = match it.flow_control() {
                FlowControl::Return => return Some(Exit::Return(it.ip())),
                FlowControl::Call | FlowControl::IndirectCall => to.is_call,
                FlowControl::IndirectBranch => {
                    to.slot.is_some() || !self.has_table || follows_epilogue()
                }
                _ => to.target.is_some_and(|it| !self.range.contains(&it)),
            };
            leaves.then_some(Exit::Transfer(to))
        })
    }

    fn is_target(&self, address: u64) -> bool {
        self.targets.as_ref().is_none_or(|all| all.contains(&address))
    }

    /// Whether a stub may change the flags before the instruction at `address`, which follows a call.
    pub fn has_dead_flags(&self, address: u64) -> bool {
        // A call that never returns can be followed by any code.
        let rest = &self.code[(address - self.range.start) as usize..];
        let jumps = decoder(rest, 0).decode().flow_control() == FlowControl::UnconditionalBranch;
        !(reads_flags_first(rest) || jumps && self.is_target(address))
    }

    /// The runs that hold the instruction at `address`, the one that starts latest first. Each goes
    /// on until it has `len` bytes, if it can. Only a run's start is the target of a branch.
    pub fn runs_around(&self, address: u64, len: u64) -> Vec<Range<u64>> {
        let Ok(index) = self.all.binary_search_by_key(&address, Instruction::ip) else {
            return Vec::new();
        };
        let before = self.all[..index].iter().rev().take(len as usize);
        let joined = before.take_while(|it| runs_on(it) && !self.is_target(it.next_ip()));
        let run = |start: u64| {
            let mut last = &self.all[index];
            let mut has_ended = false;
            for next in &self.all[index + 1..] {
                has_ended |= matches!(
                    last.flow_control(),
                    FlowControl::Return | FlowControl::UnconditionalBranch
                );
                let is_padding = next.mnemonic() == Mnemonic::Int3
                    || next.mnemonic() == Mnemonic::Nop && next.len() > 1;
                let fits = if has_ended { is_padding } else { runs_on(last) };
                if last.next_ip() - start >= len || !fits || self.is_target(next.ip()) {
                    break;
                }
                last = next;
            }
            start..last.next_ip()
        };
        [address].into_iter().chain(joined.map(Instruction::ip)).map(run).collect()
    }

    /// Whether control runs straight from `start` to the instruction at `address`, and comes from nowhere else.
    pub fn is_straight(&self, start: u64, address: u64) -> bool {
        let between = self.all.iter().skip_while(|it| it.ip() < start);
        between
            .take_while(|it| it.ip() < address)
            .all(|it| runs_on(it) && !self.is_target(it.next_ip()))
    }
}
