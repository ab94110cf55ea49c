//! The program's signal actions. The kernel is given our wrapper for each, and the program sees its own.

#![allow(unsafe_code)]

use crate::arch::{self, number};
use crate::sys::{self, SignalAction};
use crate::thread::Thread;
use crate::ticks;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const DEFAULT: usize = 0;
pub const IGNORE: usize = 1;

const SA_SIGINFO: u64 = 4;
const SA_RESTORER: u64 = 0x400_0000;
pub const SA_ONSTACK: u64 = 0x800_0000;
const SA_RESTART: u64 = 0x1000_0000;
pub const SA_NODEFER: u64 = 0x4000_0000;
const SA_RESETHAND: u64 = 0x8000_0000;

/// The words of a [`SignalAction`], which never change once the handler is set.
type Record = [AtomicUsize; 4];
pub type Actions = [Record; 512];

/// Every action that has been wrapped. The kernel keeps a record's address as the wrapper's restorer,
/// so each signal comes with the action that it was sent under, whatever other threads do meanwhile.
pub static ACTIONS: Actions = [const { [const { AtomicUsize::new(0) }; 4] }; 512];
static USED: AtomicUsize = AtomicUsize::new(0);
/// The newest handler of each signal.
static NEWEST: [AtomicUsize; 65] = [const { AtomicUsize::new(0) }; 65];

fn read(record: &Record) -> Option<SignalAction> {
    let [handler, flags, restorer, mask] = record.each_ref().map(|word| word.load(Acquire));
    let handler = Some(!handler).filter(|_| handler != 0)?;
    Some(SignalAction { handler, flags: flags as u64, restorer, mask: mask as u64 })
}

/// The action whose record lies at `address`.
pub fn recorded_at(address: usize) -> Option<SignalAction> {
    read(ACTIONS.get(address.wrapping_sub(ACTIONS.as_ptr() as usize) / size_of::<Record>())?)
}

fn record(action: SignalAction) -> Option<&'static Record> {
    let known = ACTIONS.iter().take(USED.load(Relaxed)).find(|it| read(it) == Some(action));
    known.or_else(|| {
        let new @ [handler, flags, restorer, mask] = ACTIONS.get(USED.fetch_add(1, Relaxed))?;
        flags.store(action.flags as usize, Relaxed);
        restorer.store(action.restorer, Relaxed);
        mask.store(action.mask as usize, Relaxed);
        // Inverted, so that 0 marks a record that is not ready.
        handler.store(!action.handler, Release);
        Some(new)
    })
}

/// What to give the kernel in place of an action. Ticks need a handler whatever the program wants.
fn wrapped(signal: u32, action: SignalAction, has_ticks: bool) -> Option<SignalAction> {
    let is_handled = action.handler > IGNORE && action.flags & SA_RESTORER != 0;
    let flags = if has_ticks { SA_RESTART } else { is_handled.then_some(action.flags)? };
    let handler = match action.handler {
        wrapper if wrapper == arch::signal_wrapper() => newest(signal),
        handler => handler,
    };
    let restorer = core::ptr::from_ref(record(SignalAction { handler, ..action })?) as usize;
    NEWEST.get(signal as usize)?.store(handler, Relaxed);
    let flags = flags | SA_SIGINFO | SA_RESTORER | SA_ONSTACK;
    Some(SignalAction { handler: arch::signal_wrapper(), flags, restorer, mask: u64::MAX })
}

/// The action that the program has set, given the kernel's.
fn unwrapped(action: SignalAction) -> SignalAction {
    const OURS: u64 = SA_SIGINFO | SA_RESTORER | SA_ONSTACK | SA_RESTART | SA_RESETHAND;
    let Some(own) = recorded_at(action.restorer) else { return action };
    // The kernel resets a handler that is for one use, and drops flags and signals that mean nothing.
    SignalAction {
        handler: if action.handler == arch::signal_wrapper() {
            own.handler
        } else {
            action.handler
        },
        flags: action.flags & !OURS | own.flags & OURS,
        restorer: own.restorer,
        mask: action.mask & own.mask,
    }
}

pub fn newest(signal: u32) -> usize {
    NEWEST.get(signal as usize).map_or(DEFAULT, |handler| handler.load(Relaxed))
}

/// Makes sure that the ticks' signal has the wrapper as its handler.
pub fn claim_ticks() -> Option<()> {
    let installed = sys::signal_action(ticks::SIGNAL)?;
    if installed.handler != arch::signal_wrapper() {
        let action = wrapped(ticks::SIGNAL, installed, true)?;
        // SAFETY: the wrapper is made for these flags.
        unsafe { sys::set_signal_action(ticks::SIGNAL, &action) }?;
    }
    Some(())
}

/// Wraps the handlers that the program installed before we came.
pub fn wrap_all() {
    for signal in 1..NEWEST.len() as u32 {
        let own = sys::signal_action(signal).filter(|it| it.handler != arch::signal_wrapper());
        own.and_then(|it| wrapped(signal, it, false)).inspect(|it| restore(signal, it));
    }
}

/// Gives the kernel the program's own actions. That of the ticks' signal must wait until no tick is pending.
pub fn unwrap_all(of_ticks: bool) {
    for signal in (1..NEWEST.len() as u32).filter(|&it| (it == ticks::SIGNAL) == of_ticks) {
        let ours = sys::signal_action(signal).filter(|it| recorded_at(it.restorer).is_some());
        ours.inspect(|&it| restore(signal, &unwrapped(it)));
    }
}

/// Answers the program's `rt_sigaction`, unless the call can only fail.
pub fn set_action(thread: &Thread, arguments: [usize; 6]) -> Option<isize> {
    let [signal, new, old, ..] = arguments;
    let (signal, mut changed) = (signal as u32, arguments);
    // A child of `vfork` has no ticks, and hands an ignored signal on to the next program.
    let has_ticks = || signal == ticks::SIGNAL && ticks::are_wanted() && thread.is_the_caller();
    let ours = if new == 0 { None } else { wrapped(signal, sys::read_checked(new)?, has_ticks()) };
    changed[1] = ours.as_ref().map_or(new, |it| core::ptr::from_ref(it) as usize);
    // SAFETY: this is the program's own call, with an action that does as its own would. If it has
    // succeeded, the kernel has written an action at `old`.
    unsafe {
        let result = sys::try_call(number::RT_SIGACTION, changed)?;
        if let Some(old) = core::ptr::NonNull::new(old as *mut SignalAction).filter(|_| result == 0)
        {
            old.write_unaligned(unwrapped(old.read_unaligned()));
        }
        Some(result)
    }
}

/// Has the kernel drop a signal, and gives the action for [`restore`].
pub fn ignore(signal: u32) -> Option<SignalAction> {
    let old = sys::signal_action(signal)?;
    restore(signal, &SignalAction { handler: IGNORE, ..SignalAction::default() });
    Some(old)
}

pub fn restore(signal: u32, action: &SignalAction) {
    // SAFETY: the action has no handler, or is one that the kernel gave.
    unsafe { sys::set_signal_action(signal, action) };
}
