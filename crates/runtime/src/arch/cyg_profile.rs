//! The two hooks that `-finstrument-functions` calls. Each also passes on its own return slot.

#![allow(unsafe_code)]

use crate::trace::hooks::OWN;
use core::arch::naked_asm;
use costscope_wire::RawKind;

/// Defines a hook, which ends with a jump to the program's own if there is one.
macro_rules! hook {
    ($name:ident, $index:literal, $kind:expr) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub extern "C" fn $name(function: u64, call_site: u64) {
            extern "C" fn record(function: u64, call_site: u64, slot: u64, returns_to: u64) {
                crate::trace::called($kind, function, call_site, slot, returns_to);
            }
            naked_asm!(
                ".cfi_startproc",
                "mov rdx, rsp",
                "mov rcx, [rsp]",
                "cmp qword ptr [rip + {own} + 8 * {index}], 0",
                "je {record}",
                ".irp register, rdi, rsi, rsi",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "call {record}",
                ".irp register, rsi, rsi, rdi",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp [rip + {own} + 8 * {index}]",
                ".cfi_endproc",
                own = sym OWN,
                index = const $index,
                record = sym record,
            )
        }
    };
}

hook!(__cyg_profile_func_enter, 0, RawKind::Enter);
hook!(__cyg_profile_func_exit, 1, RawKind::Exit);

/// The addresses of the two hooks, unless the program's executable has taken their names.
pub fn trace_hooks() -> [usize; 2] {
    [__cyg_profile_func_enter as *const () as usize, __cyg_profile_func_exit as *const () as usize]
}
