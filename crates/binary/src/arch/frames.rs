//! Registers as DWARF numbers them, and return addresses.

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
