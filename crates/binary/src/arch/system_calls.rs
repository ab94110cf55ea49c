//! Finding the `syscall` instructions that the runtime must hear of, and room for a jump before each.

use super::scan::{decoder, scan};
use super::{BranchKind, JUMP_LEN};
use crate::Elf;
use costscope_wire::plan::SystemCall;
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;
use std::ops::Range;

pub const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// A `syscall` instruction whose number is a [`SystemCall`]'s, or is not known.
pub struct SystemCallSite {
    pub address: u64,
    /// The runs of instructions that could move to a stub, and that hold it or end at it. The
    /// first are the best: a thread that waits in the call is then still in the module's own code.
    pub runs: Vec<Range<u64>>,
}

/// `is_closed` says that nothing outside branches into the function's middle.
pub fn system_call_sites(elf: &Elf, function: Range<u64>, is_closed: bool) -> Vec<SystemCallSite> {
    let len = function.end - function.start;
    let code = &elf.code_from(function.start)[..len as usize];
    let all: Vec<_> = decoder(code, function.start).into_iter().collect();
    let mut targets = FxHashSet::default();
    scan(elf, &[], function, len, |branch| {
        targets.extend((branch.kind != BranchKind::Call).then_some(branch.target));
    });
    let runs_on = |it: &Instruction| it.flow_control() == FlowControl::Next;
    let is_joined = |it: &Instruction| runs_on(it) && !targets.contains(&it.next_ip());
    let site = |index: usize| {
        let straight = all[..index].iter().rev().take_while(|it| is_joined(it)).count();
        if known_number(&all[index - straight..index])
            .is_some_and(|number| SystemCall::from_number(number).is_none())
        {
            return None;
        }
        let after = all[index + 1..].iter().take_while(|it| {
            (runs_on(it) || it.code() == Code::Retnq) && !targets.contains(&it.ip())
        });
        // What follows a return may be a landing pad, which no branch leads to.
        let after: Vec<_> = after.take(JUMP_LEN as usize).collect();
        let after = after.split_inclusive(|it| !runs_on(it)).next().unwrap_or_default();
        let address = all[index].ip();
        let ends = [address, all[index].next_ip()].into_iter();
        let runs = ends.chain(after.iter().map(|it| it.next_ip())).filter_map(|end| {
            let mut starts = all[index - straight..=index].iter().rev();
            let first = starts.find(|it| end - it.ip() >= JUMP_LEN)?;
            (is_closed || first.next_ip() == end).then_some(first.ip()..end)
        });
        Some(SystemCallSite { address, runs: runs.collect() })
    };
    (0..all.len()).filter(|&index| all[index].code() == Code::Syscall).filter_map(site).collect()
}

pub fn has_system_call(elf: &Elf, function: Range<u64>) -> bool {
    let code = &elf.code_from(function.start)[..(function.end - function.start) as usize];
    decoder(code, function.start).into_iter().any(|it| it.code() == Code::Syscall)
}

/// Whether a function makes one `futex` call on its first argument, and does nothing else. glibc keeps its name for that to itself.
pub fn only_wakes(elf: &Elf, function: Range<u64>) -> bool {
    const MAX_LEN: u64 = 40;
    const FUTEX: u32 = 202;
    let len = Some(function.end - function.start).filter(|&it| it <= MAX_LEN);
    let code = &elf.code_from(function.start)[..len.unwrap_or(0) as usize];
    let all = Vec::from_iter(decoder(code, function.start));
    let Some(call) = all.iter().position(|it| it.code() == Code::Syscall) else { return false };
    let keeps_argument = |it: &Instruction| {
        it.flow_control() == FlowControl::Next && it.op0_register().full_register() != Register::RDI
    };
    all[..call].iter().all(keeps_argument) && known_number(&all[..call]) == Some(FUTEX)
}

/// The constant that straight code leaves in `eax`.
fn known_number(code: &[Instruction]) -> Option<u32> {
    let last = code.iter().rfind(|it| it.op0_register().full_register() == Register::RAX)?;
    match (last.mnemonic(), last.op1_kind()) {
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => Some(last.immediate32()),
        (Mnemonic::Xor, OpKind::Register) if last.op1_register() == Register::EAX => Some(0),
        _ => None,
    }
}
