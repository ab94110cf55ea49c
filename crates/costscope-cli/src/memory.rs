//! The command's allocator. Running out of memory is an error with a remedy, where Rust's own way is
//! to abort and dump core, and large tables get huge pages.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MIN_HUGE_BLOCK_BYTES: usize = 8 << 20;

static REFUSES: AtomicBool = AtomicBool::new(false);

/// Makes any later failed allocation end the command with status 1.
pub fn refuse_when_exhausted() {
    REFUSES.store(true, Relaxed);
}

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Makes a recorder that aborts for lack of memory say so, and end with status 1. It goes on after
/// a failed `try_reserve`.
#[cfg(target_os = "linux")]
pub fn explain_exhaustion() {
    extern "C" fn on_abort(_: i32) {
        const TEXT: &[u8] = b"costscope: out of memory, so the recording ends here and is partial. The program goes on. Raise `ulimit -v`, or count fewer functions with --include\n";
        if HAS_FAILED.load(Relaxed) {
            // SAFETY: both calls are safe in a handler.
            unsafe {
                libc::write(2, TEXT.as_ptr().cast(), TEXT.len());
                libc::_exit(1);
            }
        }
    }
    // SAFETY: the handler has the right type. A program must inherit the signal ignored if it was.
    unsafe {
        if libc::signal(libc::SIGABRT, on_abort as *const () as usize) == libc::SIG_IGN {
            libc::signal(libc::SIGABRT, libc::SIG_IGN);
        }
    }
}

struct Checked;

#[global_allocator]
static ALLOCATOR: Checked = Checked;

#[inline(always)]
fn checked(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() && REFUSES.load(Relaxed) {
        // Standard error has no buffer, so this allocates nothing.
        let _ = io::stderr().write_all(
            b"costscope: out of memory: the input is damaged, or too large for what is allowed here; raise `ulimit -v`, or record a shorter run\n",
        );
        std::process::exit(1);
    } else if block.is_null() {
        HAS_FAILED.store(true, Relaxed);
    }
    #[cfg(target_os = "linux")]
    if size >= MIN_HUGE_BLOCK_BYTES && !block.is_null() {
        use_huge_pages(block);
    }
    block
}

/// Asks for huge pages under a block. Faults and TLB misses otherwise take a quarter of a heap walk.
#[cfg(target_os = "linux")]
#[cold]
fn use_huge_pages(block: *mut u8) {
    // SAFETY: the block is `malloc`'s, and the advice changes no contents. It covers the whole
    // mapping, since `realloc` would have to copy one that was split.
    unsafe {
        let header = block as usize % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let len = header + libc::malloc_usable_size(block.cast());
        libc::madvise(block.wrapping_sub(header).cast(), len, libc::MADV_HUGEPAGE);
    }
}

// SAFETY: each request goes to the system's allocator unchanged, and so does its answer come back.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duties are the same.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duties are the same.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from `System`.
        checked(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
