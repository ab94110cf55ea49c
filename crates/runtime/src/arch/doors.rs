//! The entry points for annotations that must know which frame they are called from.

#![allow(unsafe_code)]

use super::Entry;
use crate::annotations::{self, Annotation, blocks, traced};
use core::arch::naked_asm;
use core::sync::atomic::AtomicU64;
use costscope_wire::plan::Allocator;

/// Defines an entry point that passes its two arguments on with its own [`Entry`].
macro_rules! door {
    ($name:ident, $work:path, $first:ty) => {
        #[unsafe(naked)]
        pub extern "C" fn $name(first: $first, second: u64) -> u64 {
            extern "C" fn pass(first: $first, second: u64, slot: usize, return_address: usize, frame_pointer: usize) -> u64 {
                $work(first, second, Entry { slot, return_address, frame_pointer }).unwrap_or(0)
            }
            naked_asm!(".cfi_startproc", "mov rdx, rsp", "mov rcx, [rsp]", "mov r8, rbp", "jmp {}", ".cfi_endproc", sym pass)
        }
    };
}

door!(enter, annotations::enter, &'static Annotation);
door!(leave, annotations::leave, u64);
door!(defer, annotations::defer, Option<&'static Annotation>);
door!(resume, annotations::resume, u64);
door!(block_allocated, blocks::allocated, u64);
door!(enter_traced, traced::enter, &'static Annotation);
door!(defer_traced, traced::defer, Option<&'static Annotation>);
door!(resume_traced, traced::resume, u64);

/// The [`Allocator`] flags for `allocate` and for `reallocate`.
pub static ALLOCATOR_FLAGS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Defines a function that calls its fourth argument with the first three, as a stub would an
/// allocator.
macro_rules! wrapper {
    ($name:ident, $allocator:expr, $flags:literal) => {
        #[unsafe(naked)]
        pub extern "C" fn $name(_: usize, _: usize, _: usize, _: usize) -> usize {
            naked_asm!(
                ".cfi_startproc",
                "mov rax, [rip + {flags} + 8 * {index}]",
                "or rax, {allocator}",
                "mov [rsp - 16], rax",
                "mov rax, rcx",
                "jmp costscope_wrap_allocator",
                ".cfi_endproc",
                flags = sym ALLOCATOR_FLAGS,
                index = const $flags,
                allocator = const $allocator as u32,
            )
        }
    };
}

wrapper!(allocate, Allocator::SizeFirst, 0);
wrapper!(reallocate, Allocator::Realloc, 1);
