//! Threads that began without us, and go on after us.

#![allow(unsafe_code)]

use crate::arch::{self, Frame, Local, WORD, WatchedCall};
use crate::shadow::NO_WINDOW;
use crate::tasks::watched::Verdict;
use crate::thread::{self, Thread};
use crate::{glibc, modules, signals, sys};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{JOINED_OFFSET, LOCAL_OFFSET, WORK_STACK_IN_LOCAL};

const _: () = assert!(LOCAL_OFFSET + size_of::<Local>() <= JOINED_OFFSET);
const _: () = assert!(core::mem::offset_of!(Local, work_stack) == WORK_STACK_IN_LOCAL);

static FIRST_STACK_END: AtomicUsize = AtomicUsize::new(0);

pub(super) fn set_first_stack(end: usize) {
    FIRST_STACK_END.store(end, Relaxed);
}

/// # Safety
/// The pointer must be the caller's, or that of a thread that stands still outside our code.
unsafe fn zero(pointer: usize) {
    let len = JOINED_OFFSET + WORD - LOCAL_OFFSET;
    // SAFETY: glibc's descriptor has these bytes, and does not use them.
    unsafe { ((pointer + LOCAL_OFFSET) as *mut u8).write_bytes(0, len) };
}

/// Gives a thread the state that a new one has.
///
/// # Safety
/// As for [`zero`].
pub(super) unsafe fn clear(pointer: usize) {
    // SAFETY: the caller's promise, and zeros are a valid `Local`.
    unsafe {
        zero(pointer);
        (*((pointer + LOCAL_OFFSET) as *const Local)).window.set(Some(&NO_WINDOW));
    }
}

fn joined_as() -> &'static AtomicUsize {
    // SAFETY: the word lies in the calling thread's descriptor.
    unsafe { &*((arch::thread_pointer() + JOINED_OFFSET) as *const AtomicUsize) }
}

/// Notes that the calling thread gets state, and gives its stack.
pub fn adopt() -> Range<usize> {
    /// The part of glibc's descriptor that has the start and the length of a thread's stack, side by side.
    const FIELDS: Range<usize> = 0x400..0x800;
    const MAX_DESCRIPTOR_END: usize = 64 << 10;
    joined_as().store(sys::tid().max(1) as usize, Relaxed);
    let pointer = arch::thread_pointer();
    // SAFETY: a descriptor is longer than that.
    let pairs = FIELDS.step_by(WORD).map(|at| unsafe { *((pointer + at) as *const [usize; 2]) });
    let mut blocks = pairs.map(|[start, len]| start..start.wrapping_add(len));
    let block = blocks.find(|it| {
        (1..pointer).contains(&it.start)
            && (FIELDS.end..MAX_DESCRIPTOR_END).contains(&it.end.wrapping_sub(pointer))
    });
    block.map_or_else(|| thread::first_stack(FIRST_STACK_END.load(Relaxed)), |it| it.start..pointer)
}

/// Runs at `__ctype_init`, which each new thread calls first. glibc may have given it a dead one's descriptor.
pub fn starting(call: &WatchedCall) -> Option<Verdict> {
    // A C library that `dlmopen` loads calls its own on a thread that is running already.
    let is_first_libc = modules::around_stub(call.result)
        .is_some_and(|it| it.span().contains(&glibc::signal_return()));
    if is_first_libc || joined_as().load(Relaxed) != sys::tid() as usize {
        // SAFETY: this is the caller's own pointer.
        unsafe { clear(arch::thread_pointer()) };
    }
    thread::current().map(|_| Verdict::Pass)
}

/// Gives a thread that was running its timer, and its open frames their nodes.
pub(super) fn join(frame: Frame) {
    if let Some(counting) = thread::current().and_then(Thread::counting) {
        counting.shadow.enter_open_frames(frame, counting.tree);
    }
}

pub(super) fn leave() {
    // SAFETY: this is the caller's own pointer.
    unsafe { zero(arch::thread_pointer()) };
    signals::unregister(super::mappings::holds);
}
