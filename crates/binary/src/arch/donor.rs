//! Making room for a jump in code that has no padding, as gcc's at `-O1` and `-Os`.
//!
//! Ten bytes of plain instructions move to a stub. Five get the jump to it, and five come free.

use super::scan::{decoder, goes_on};
use super::{JUMP_LEN, Prologue, Width};
use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

/// Whether it simply runs on, and cannot fault where no unwind table would describe it.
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

/// The runs of a function that could be moved. Nothing outside it may branch into its middle.
pub fn movable_runs(code: &[u8], start: u64) -> Vec<Range<u64>> {
    let instructions: Vec<_> = decoder(code, start).into_iter().collect();
    let Ok(prologue) = Prologue::decode(code, start, Width::Near) else { return Vec::new() };
    if instructions.iter().any(|instruction| instruction.code() == Code::Jmp_rm64) {
        return Vec::new();
    }
    let targets = instructions.iter().map(|instruction| {
        if instruction.is_ip_rel_memory_operand() {
            instruction.ip_rel_memory_address()
        } else {
            instruction.near_branch_target()
        }
    });
    let mut targets: Vec<_> = targets.collect();
    targets.sort_unstable();
    // Landing pads are reached by no branch that we can see, and lie beyond the first return or jump.
    let is_call = |instruction: &Instruction| {
        matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
    };
    let main_path =
        instructions.iter().take_while(|instruction| goes_on(instruction) || is_call(instruction));
    let (mut runs, mut run_start) = (Vec::new(), prologue.end);
    for instruction in main_path.filter(|instruction| instruction.ip() >= prologue.end) {
        if targets.binary_search(&instruction.ip()).is_ok() {
            run_start = instruction.ip();
        }
        if is_plain(instruction) && instruction.next_ip() - run_start < 2 * JUMP_LEN {
            continue;
        }
        runs.extend(is_plain(instruction).then_some(run_start..instruction.next_ip()));
        run_start = instruction.next_ip();
    }
    runs
}
