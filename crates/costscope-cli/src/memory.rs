//! Running out of memory as an error with a remedy. Rust's own way is to abort, and dump core.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static REFUSES: AtomicBool = AtomicBool::new(false);

/// From now on, a failed allocation ends the command with status 1.
pub fn refuse_when_exhausted() {
    REFUSES.store(true, Relaxed);
}

struct Checked;

#[global_allocator]
static ALLOCATOR: Checked = Checked;

#[inline(always)]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() && REFUSES.load(Relaxed) {
        // Standard error has no buffer, so this allocates nothing.
        let _ = io::stderr().write_all(
            b"costscope: out of memory: the input is damaged, or too large for what is allowed here; raise `ulimit -v`, or record a shorter run\n",
        );
        std::process::exit(1);
    }
    block
}

// SAFETY: each request goes to the system's allocator unchanged, and so does its answer come back.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duties are the same.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duties are the same.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from `System`.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
