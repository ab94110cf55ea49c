//! Making room for a jump in code that has no padding, as gcc's at `-O1` and `-Os`.
//!
//! A run of plain instructions moves to a stub, and five of its bytes get the jump there. Either the
//! run ends with the short branch that needs room, or it is long enough for five more to come free.

use super::scan::decoder;
use super::{Prologue, Width};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// Whether an instruction simply runs on, and cannot fault where no unwind table would describe it.
fn is_plain(instruction: &Instruction) -> bool {
    let touches_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.mnemonic() != Mnemonic::Lea;
    let is_own_memory = matches!(instruction.memory_base(), Register::RSP | Register::RIP)
        && instruction.memory_index() == Register::None;
    use Mnemonic::{
        Add, And, Cmp, Imul, Lea, Mov, Movsx, Movsxd, Movzx, Or, Pop, Push, Sar, Shl, Shr, Sub,
        Test, Xor,
    };
    matches!(
        instruction.mnemonic(),
        Add | And
            | Cmp
            | Imul
            | Lea
            | Mov
            | Movsx
            | Movsxd
            | Movzx
            | Or
            | Pop
            | Push
            | Sar
            | Shl
            | Shr
            | Sub
            | Test
            | Xor
    ) && (!touches_memory || is_own_memory)
}

/// The runs of at least `len` bytes that could be moved out of a function, shortest for each end.
/// `branch` is the address of a branch that may end a run. Nothing outside may branch into the
/// function's middle.
pub fn movable_runs(code: &[u8], start: u64, len: u64, branch: Option<u64>) -> Vec<Range<u64>> {
    let instructions: Vec<_> = decoder(code, start).into_iter().collect();
    let Ok(prologue) = Prologue::decode(code, start, Width::Near) else { return Vec::new() };
    if instructions.iter().any(|instruction| instruction.code() == Code::Jmp_rm64) {
        return Vec::new();
    }
    let target = |instruction: &Instruction| {
        if instruction.is_ip_rel_memory_operand() {
            instruction.ip_rel_memory_address()
        } else {
            instruction.near_branch_target()
        }
    };
    let targets: FxHashSet<_> = instructions.iter().map(target).collect();
    // Landing pads are reached by no branch that we can see, and lie beyond the first return.
    let main_path = instructions
        .iter()
        .take_while(|instruction| instruction.flow_control() != FlowControl::Return);
    let (mut runs, mut starts) = (Vec::new(), Vec::new());
    for instruction in main_path.filter(|instruction| instruction.ip() >= prologue.end) {
        if targets.contains(&instruction.ip()) {
            starts.clear();
        }
        starts.push(instruction.ip());
        if is_plain(instruction) || branch == Some(instruction.ip()) {
            let end = instruction.next_ip();
            runs.extend(starts.iter().rfind(|&&start| end - start >= len).map(|&start| start..end));
        }
        if !is_plain(instruction) {
            starts.clear();
        }
    }
    runs
}
