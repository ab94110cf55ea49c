//! The two hooks that `-finstrument-functions` calls. Each also passes on its own return slot.

#![allow(unsafe_code)]

use core::arch::naked_asm;
use costscope_wire::RawKind;

macro_rules! hook {
    ($name:ident, $kind:expr) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub extern "C" fn $name(function: u64, call_site: u64) {
            extern "C" fn record(function: u64, call_site: u64, slot: u64, returns_to: u64) {
                crate::trace::called($kind, function, call_site, slot, returns_to);
            }
            naked_asm!(".cfi_startproc", "mov rdx, rsp", "mov rcx, [rsp]", "jmp {}", ".cfi_endproc", sym record)
        }
    };
}

hook!(__cyg_profile_func_enter, RawKind::Enter);
hook!(__cyg_profile_func_exit, RawKind::Exit);
