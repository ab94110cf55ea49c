//! Registers as DWARF numbers them, and return addresses.

use super::scan::decoder;
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

pub const REGISTERS: usize = 17;
pub const FRAME_POINTER: usize = 6;
pub const STACK_POINTER: usize = 7;
pub const PROGRAM_COUNTER: usize = 16;
/// The registers that a callee must keep: rbx, rbp and r12 to r15.
pub const CALLEE_SAVED: [usize; 6] = [3, 6, 12, 13, 14, 15];

/// Whether these bytes can end with a direct call, or an indirect one of any length.
pub fn ends_with_call(code: &[u8; 7]) -> bool {
    code[2] == 0xe8 || code.windows(2).any(|pair| pair[0] == 0xff && pair[1] >> 3 & 7 == 2)
}

/// How far below the frame pointer a function's prologue leaves the stack pointer, at least.
pub fn frame_len(code: &[u8], start: u64) -> u64 {
    let is_new_frame = |it: &Instruction| {
        it.mnemonic() == Mnemonic::Mov
            && (it.op0_register(), it.op1_register()) == (Register::RBP, Register::RSP)
    };
    let after = decoder(code, start).into_iter().skip_while(|it| !is_new_frame(it));
    let growth = after.take_while(|it| it.flow_control() == FlowControl::Next).map_while(|it| {
        let on_stack_pointer = it.op0_register() == Register::RSP && it.try_immediate(1).is_ok();
        match it.mnemonic() {
            Mnemonic::Push => Some(8),
            Mnemonic::Sub if on_stack_pointer => u32::try_from(it.immediate(1)).ok(),
            Mnemonic::Add if on_stack_pointer => u32::try_from(it.immediate(1).wrapping_neg()).ok(),
            Mnemonic::Pop => None,
            _ => Some(0),
        }
    });
    growth.map(u64::from).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_frame_has_what_is_pushed_and_subtracted_before_the_first_call() {
        // push rbp; mov rbp, rsp; push rbx; sub rsp, 40; call; push rax
        let code = [0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x83, 0xec, 40, 0xe8, 0, 0, 0, 0, 0x50];
        assert_eq!(super::frame_len(&code, 0), 48);
    }
}
