//! Delivers the program's signals, so that its handlers see nothing of our code or stacks.
//!
//! The kernel brings every handled signal to the work stack, with all others blocked. From there its
//! frame moves to where the kernel would have put it, and the handler is entered.

#![allow(unsafe_code)]

mod actions;
mod stacks;

pub use actions::{
    ACTIONS, Actions, claim_ticks, ignore, restore, set_action, unwrap_all, wrap_all,
};
pub use stacks::{register, set_stack, unregister};

use crate::arch::{self, Entry, Frame, SignalContext, SignalFrame, SignalStack, WorkStack, local};
use crate::sys::{self, SignalAction};
use crate::{modules, sandbox, ticks, trace};
use actions::{DEFAULT, IGNORE, SA_NODEFER, SA_ONSTACK};
use core::cell::Cell;

/// What the program believes of one thread's signals. All zeros is a valid value.
pub struct ThreadSignals {
    /// Whether the kernel has the work stack as the thread's signal stack.
    is_registered: Cell<bool>,
    stack: Cell<SignalStack>,
    /// The latest call that waits under a signal mask of its own, and the address of that mask.
    wait: Cell<(Entry, usize)>,
}

/// Notes a call such as `ppoll`. A handler that cuts it short runs under its mask, which the
/// signal's frame does not tell.
pub fn note_wait(entry: Entry, mask: usize) {
    local().work_stack.get().inspect(|work| work.signals.wait.set((entry, mask)));
}

fn mask_of_wait(work: &WorkStack, context: &SignalContext) -> Option<u64> {
    const EINTR: isize = 4;
    /// The stack that glibc's wrapper may use, and ours around it.
    const WRAPPER_FRAMES: usize = 448;
    let (entry, mask) = work.signals.wait.get();
    let is_in_it = mask != 0
        && context.system_call_result() == Some(-EINTR)
        && entry.slot.wrapping_sub(context.interrupted().sp) < WRAPPER_FRAMES
        && sys::read_checked(entry.slot) == Some(entry.return_address);
    is_in_it.then(|| sys::read_checked(mask))?
}

/// Whether the interrupted instruction itself has raised the signal.
fn is_fault(frame: &SignalFrame) -> bool {
    const ILL_TRAP_BUS_FPE_SEGV_SYS: [u32; 6] = [4, 5, 7, 8, 11, 31];
    frame.info.code > 0 && ILL_TRAP_BUS_FPE_SEGV_SYS.contains(&frame.info.signal)
}

/// Runs for every handled signal. If it returns, the thread goes on from the frame's context.
pub extern "C" fn on_signal(frame: &mut SignalFrame) {
    if ticks::is_tick(&frame.info) {
        return ticks::on_tick(frame);
    }
    match actions::recorded_at(frame.return_address).map_or(IGNORE, |action| action.handler) {
        DEFAULT => return sys::die_of(frame.info.signal),
        IGNORE => return,
        _ => {}
    }
    let (sp, stack) = (frame.context.interrupted().sp, frame.context.stack);
    let mut has_switched = stack.top().is_some() && !stack.holds(sp);
    if let Some(work) = local().work_stack.get() {
        work.settle(frame);
        let settled_sp = frame.context.interrupted().sp;
        has_switched |= settled_sp != sp;
        if work.caller(settled_sp).is_some()
            && !is_fault(frame)
            && sandbox::allows_signal_return()
            && work.defer(frame).is_some()
        {
            frame.context.mask = u64::MAX;
            return;
        }
        if has_switched && !is_fault(frame) {
            trace::waits::interrupt(settled_sp);
        }
    }
    deliver(frame, has_switched, stack.holds(&raw const *frame as usize) || stack.disarms());
}

/// Runs as work ends, if a signal came meanwhile.
pub extern "C" fn deliver_deferred() {
    if let Some(frame) = local().work_stack.get().and_then(WorkStack::take_deferred) {
        deliver(frame, true, false);
    }
}

/// `has_switched` says that the frame is not on the interrupted stack, and `is_on_signal_stack`
/// that it is on the one that the kernel knows.
fn deliver(mut frame: &mut SignalFrame, has_switched: bool, is_on_signal_stack: bool) {
    let Some(action) = actions::recorded_at(frame.return_address) else { return };
    let work = local().work_stack.get();
    let blocked = work.and_then(|work| mask_of_wait(work, &frame.context));
    let own = if action.flags & SA_NODEFER == 0 { 1 << (frame.info.signal - 1) } else { 0 };
    let mask = blocked.unwrap_or(frame.context.mask) | action.mask | own;

    (frame.return_address, frame.context.spare) = (action.restorer, [0; 8]);
    let shown = arch::counterpart(&frame.context);
    if let Some(shown) = shown.filter(|_| has_switched && !is_fault(frame)) {
        frame.context.park(shown);
    }
    let work = work.filter(|work| work.range().start == frame.context.stack.start);
    let stack = work.map_or(frame.context.stack, |work| work.signals.stack.get());
    let is_in_place = work.is_none() && is_on_signal_stack && action.flags & SA_ONSTACK != 0;
    if has_switched && !is_in_place {
        let top = top_for(frame, action, stack, work);
        // SAFETY: this is where the kernel would have put the frame.
        frame = unsafe { frame.copy_below(top) };
    }
    if let Some(shown) = shown.filter(|_| is_fault(frame)) {
        show_fault_at(shown, frame);
    }
    if let Some(work) = work {
        frame.context.stack = stack.spoilt();
        if stack.disarms() {
            work.signals.stack.set(SignalStack::NONE);
            frame.return_address = arch::mending_return();
        }
    }
    if sandbox::allows_signal_return() {
        frame.enter(action.handler, mask, stack.spoilt())
    } else {
        frame.jump_to(action.handler)
    }
}

/// The end of the free stack that a handler is to run on. `stack` is the program's signal stack,
/// and `work` is given if the kernel has that in its place.
fn top_for(
    frame: &SignalFrame,
    action: SignalAction,
    stack: SignalStack,
    work: Option<&WorkStack>,
) -> usize {
    let (sp, wants_stack) = (frame.context.interrupted().sp, action.flags & SA_ONSTACK != 0);
    // Go has taken the work stack for the signal stack, and its other stacks are too small.
    let is_for_go = || {
        modules::around(action.handler).is_some_and(|module| module.needs_signal_stack())
            || stack.top().is_none() && modules::any_needs_signal_stack()
    };
    if let Some(work) = work.filter(|_| wants_stack && is_for_go()) {
        return work.range().start + work.range().len() / 4 * 3;
    }
    let switched = stack.top().filter(|_| wants_stack && !stack.holds(sp));
    let top = switched.unwrap_or(sp.wrapping_sub(arch::RED_ZONE));
    if (switched.is_some() || stack.holds(sp)) && frame.place_below(top) <= stack.start {
        arch::fault();
    }
    top
}

/// Makes a fault in a stub look like one of the instruction that was moved there. Virtual machines
/// and collectors know their faults by address.
fn show_fault_at(shown: Frame, frame: &mut SignalFrame) {
    let real = frame.context.interrupted();
    frame.context.spare[..3].copy_from_slice(&[real.pc, shown.pc, shown.sp - real.sp]);
    frame.context.go_to(shown.pc, shown.sp);
    if frame.info.address == real.pc {
        frame.info.address = shown.pc;
    }
    frame.return_address = arch::mending_return();
}

/// Runs when a handler returns to [`arch::mending_return`].
pub extern "C" fn returning(context: &mut SignalContext) {
    let ([real, shown, pushed, ..], now) = (context.spare, context.interrupted());
    if real != 0 && now.pc == shown {
        context.go_to(real, now.sp - pushed);
    } else if let Some(copy) = (real != 0).then(|| arch::copy_after(real, now.pc)).flatten() {
        // The handler has stepped over the instruction, to another that has been moved.
        context.go_to(copy, now.sp);
    }
    if let Some(stack) = context.stack.unspoilt().filter(|stack| stack.disarms()) {
        local().work_stack.get().inspect(|work| work.signals.stack.set(stack));
    }
}

/// Runs if the program calls the wrapper, whose address it has from a system call that we did not see.
pub extern "C" fn chained(signal: u32, info: usize, context: usize) {
    if let handler @ 2.. = actions::newest(signal) {
        // SAFETY: the program has installed this as a handler.
        let handler =
            unsafe { core::mem::transmute::<usize, extern "C" fn(u32, usize, usize)>(handler) };
        handler(signal, info, context);
    }
}
