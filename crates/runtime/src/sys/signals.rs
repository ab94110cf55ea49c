//! System calls on signals.

use super::{call, checked, input, output, pid, tid};
use crate::arch::{self, SignalStack, number};
use crate::sandbox;
use costscope_wire::PAGE;

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SignalAction {
    pub handler: usize,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

pub fn signal_action(signal: u32) -> Option<SignalAction> {
    let mut action = SignalAction::default();
    checked(call(number::RT_SIGACTION, [signal as usize, 0, output(&mut action), 8]))
        .map(|_| action)
}

/// # Safety
/// The handler and restorer must be fit for the flags.
pub unsafe fn set_signal_action(signal: u32, action: &SignalAction) -> Option<()> {
    checked(call(number::RT_SIGACTION, [signal as usize, input(action), 0, 8])).map(drop)
}

/// Gives the stack that the thread had before.
///
/// # Safety
/// The stack must stay as long as the thread does.
pub unsafe fn set_signal_stack(stack: &SignalStack) -> Option<SignalStack> {
    let mut old = SignalStack::default();
    checked(call(number::SIGALTSTACK, [input(stack), output(&mut old)])).map(|_| old)
}

pub fn signal_stack() -> Option<SignalStack> {
    let mut stack = SignalStack::default();
    checked(call(number::SIGALTSTACK, [0, output(&mut stack)])).map(|_| stack)
}

/// Has a signal's default action taken, once the thread no longer blocks the signal.
pub fn die_of(signal: u32) {
    call(number::RT_SIGACTION, [signal as usize, input(&SignalAction::default()), 0, 8]);
    call(number::TGKILL, [pid() as usize, tid() as usize, signal as usize]);
}

const SIG_UNBLOCK: usize = 1;
const SIG_SETMASK: usize = 2;

pub fn unblock_signal(signal: u32) {
    call(number::RT_SIGPROCMASK, [SIG_UNBLOCK, input(&(1u64 << (signal - 1))), 0, 8]);
}

pub fn can_block_signals() -> bool {
    sandbox::allows(number::RT_SIGPROCMASK, &[SIG_SETMASK, PAGE, PAGE, 8, 0, 0])
}

/// Runs rare work that a signal handler must not see half done.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    arch::on_own_stack(|| {
        let mut previous = 0u64;
        let arguments = [SIG_SETMASK, input(&u64::MAX), output(&mut previous), 8];
        let has_blocked = call(number::RT_SIGPROCMASK, arguments) == 0;
        let result = work();
        if has_blocked {
            call(number::RT_SIGPROCMASK, [SIG_SETMASK, input(&previous), 0, 8]);
        }
        result
    })
}
