//! The atomic instructions of locks, known by the slow path that they lead to when they fail.

use super::Transfer;
use super::scan::decoder;
use crate::Elf;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

pub struct Atomic<T> {
    pub address: u64,
    /// Whether the instruction may fail, and then clears the zero flag.
    pub compares: bool,
    pub slow_path: T,
}

fn is_atomic(instruction: &Instruction) -> bool {
    let swaps =
        instruction.mnemonic() == Mnemonic::Xchg && instruction.op0_kind() == OpKind::Memory;
    swaps || instruction.has_lock_prefix()
}

/// The atomics of a function after which a function that `slow_path` knows is called, with no other
/// call or atomic in between.
pub fn atomics_before<T>(
    elf: &Elf,
    function: Range<u64>,
    slow_path: impl Fn(&Transfer) -> Option<T>,
) -> Vec<Atomic<T>> {
    const MAX_INSTRUCTIONS: usize = 64;
    let code = &elf.code_from(function.start)[..(function.end - function.start) as usize];
    let follow = |start: u64| {
        let mut pending = std::collections::VecDeque::from([start]);
        for _ in 0..MAX_INSTRUCTIONS {
            let at = pending.pop_front()?;
            let instruction = decoder(elf.code_from(at), at).decode();
            let (flow, to) = (instruction.flow_control(), Transfer::of(&instruction));
            let inside = to.target.filter(|it| !to.is_call && function.contains(it));
            if flow != FlowControl::Next
                && inside.is_none()
                && let Some(found) = slow_path(&to)
            {
                return Some(found);
            }
            let runs_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
            pending.extend(
                inside.into_iter().chain((runs_on && !is_atomic(&instruction)).then_some(to.end)),
            );
        }
        None
    };
    let changes = |it: &Instruction| {
        matches!(it.mnemonic(), Mnemonic::Cmpxchg | Mnemonic::Xchg | Mnemonic::Xadd)
            && it.segment_prefix() == Register::None
    };
    let all = decoder(code, function.start).into_iter().filter(|it| is_atomic(it) && changes(it));
    let atomic = |it: Instruction| {
        let compares = it.mnemonic() == Mnemonic::Cmpxchg;
        Some(Atomic { address: it.ip(), compares, slow_path: follow(it.next_ip())? })
    };
    all.filter_map(atomic).collect()
}
