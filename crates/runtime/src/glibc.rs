//! What we need of the C library.

#![allow(unsafe_code)]

use crate::arch::SignalContext;
use crate::{modules, process, sys};
use core::cell::Cell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

#[link(name = "c")]
unsafe extern "C" {
    fn __register_atfork(
        prepare: extern "C" fn(),
        parent: usize,
        child: extern "C" fn(),
        module: usize,
    ) -> i32;
    fn makecontext(context: *mut SignalContext, function: extern "C" fn(), arguments: i32, ...);
    safe fn __errno_location() -> &'static Cell<i32>;
    /// Sets a signal's action. Unlike `sigaction`, no sanitizer replaces it with code that is not
    /// ready.
    fn __sigaction(signal: i32, action: &[usize; 19], previous: usize) -> i32;
}

static SIGNAL_RETURN: AtomicUsize = AtomicUsize::new(0);
static CONTEXT_RETURN: AtomicUsize = AtomicUsize::new(NOT_LEARNT);
const NOT_LEARNT: usize = 1;

pub fn errno() -> &'static Cell<i32> {
    __errno_location()
}

/// The return address that a signal handler gets.
pub fn signal_return() -> usize {
    SIGNAL_RETURN.load(Relaxed)
}

/// The return address that a function started by `makecontext` gets.
pub fn context_return() -> usize {
    CONTEXT_RETURN.load(Relaxed)
}

/// Finds a signal handler's return address. It has no symbol, so have glibc install a handler and
/// read the restorer back.
pub fn learn_signal_return() {
    const SIGURG: u32 = 23;
    let Some(original) = sys::signal_action(SIGURG) else { return };
    let mut action = [0; 19];
    action[0] = original.handler;
    // SAFETY: the signal keeps its handler, and gets its whole action back.
    unsafe {
        __sigaction(SIGURG as i32, &action, 0);
        SIGNAL_RETURN.store(sys::signal_action(SIGURG).map_or(0, |it| it.restorer), Relaxed);
        sys::set_signal_action(SIGURG, &original);
    }
}

/// Finds the return address that `makecontext` gives a function, by making a context. This runs at
/// the program's first `makecontext`, and our own call comes back here.
pub fn learn_context_return() {
    #[repr(C)]
    struct WholeContext(SignalContext, [usize; 90]);
    extern "C" fn never_run() {}
    const LEARNING: usize = 2;

    if CONTEXT_RETURN.compare_exchange(NOT_LEARNT, LEARNING, Relaxed, Relaxed).is_ok() {
        let mut stack = [0usize; 8];
        let mut context = WholeContext(SignalContext::for_stack(&mut stack), [0; 90]);
        // SAFETY: the context is of full size and never run, and its stack pointer leads into `stack`.
        unsafe {
            makecontext((&raw mut context).cast(), never_run, 0);
            CONTEXT_RETURN
                .store((context.0.interrupted().sp as *const usize).read_volatile(), Relaxed);
        }
    }
}

/// The size of the stack that a thread with these `pthread_attr_t`s gets.
pub fn stack_len(attributes: usize) -> usize {
    /// What `thrd_create` passes for attributes.
    const C11_THREAD: usize = usize::MAX;
    let defaults = [0usize; 8];
    let attributes =
        if matches!(attributes, 0 | C11_THREAD) { defaults.as_ptr() as usize } else { attributes };
    let mut len = 0;
    // Before glibc 2.34 the function is in libpthread, which the program may load late or never.
    if let Some(getter) = modules::patched().find_map(|it| it.stack_len_getter()) {
        type Getter = unsafe extern "C" fn(usize, &mut usize) -> i32;
        // SAFETY: that is `pthread_attr_getstacksize`. These are the program's valid attributes, or zeroed
        // ones, which mean the defaults.
        unsafe { core::mem::transmute::<usize, Getter>(getter)(attributes, &mut len) };
    }
    len
}

pub fn follow_forks() {
    // SAFETY: the handlers live as long as the process.
    unsafe { __register_atfork(process::forking, 0, process::forked, 0) };
}
