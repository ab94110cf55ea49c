//! Samples of CPU time.
//!
//! Ticks arrive on signal 33, a real-time signal that glibc keeps for `setuid`. glibc lets no program
//! block, catch or wait for it, and leaves it out of every mask that it shows.

#![allow(unsafe_code)]

use crate::arch::{self, SignalContext, local};
use crate::shadow::Start;
use crate::thread;
use crate::{glibc, modules, process, sys, tasks};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};
use costscope_wire::{IN_HOST, IN_RUNTIME, TICK_RING, TOKEN_ADDRESS};

const SIGNAL: u32 = 33;

const SA_SIGINFO_RESTORER_RESTART: u64 = 0x1400_0004;

static FLAGS: AtomicU64 = AtomicU64::new(SA_SIGINFO_RESTORER_RESTART);
static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// The start of `siginfo_t`, as a timer fills it in.
#[repr(C)]
struct SignalInfo {
    signal_and_errno: [i32; 2],
    code: i32,
    padding_and_timer: [i32; 2],
    overruns: u32,
}

type Handler = extern "C" fn(i32, &SignalInfo, &SignalContext);

/// Starts the calling thread's timer.
pub fn start(interval_ns: u64) -> Option<u32> {
    // glibc installs its own handler when the first thread is created, so look each time.
    install_handler();
    sys::start_cpu_timer(SIGNAL, interval_ns)
}

/// Moves ticks to the program's signal stacks. Unless the program's code needs that, they are best
/// avoided: a signal stack that it never uses may be too small, or long freed.
pub fn use_signal_stacks() {
    const SA_ONSTACK: u64 = 0x800_0000;
    FLAGS.fetch_or(SA_ONSTACK, Relaxed);
    install_handler();
}

fn install_handler() {
    const SIG_IGN: usize = 1;
    let (handler, flags) = (on_signal as Handler as usize, FLAGS.load(Relaxed));
    let installed = sys::signal_action(SIGNAL);
    if installed.handler != handler && installed.handler > SIG_IGN {
        GLIBC_HANDLER.store(installed.handler, Release);
    }
    if (installed.handler, installed.flags) != (handler, flags) {
        let action =
            sys::SignalAction { handler, flags, restorer: glibc::signal_return(), mask: u64::MAX };
        // SAFETY: the handler takes three arguments, and the restorer is glibc's.
        unsafe { sys::set_signal_action(SIGNAL, &action) };
    }
}

/// Unblocks the ticks' signal, which a parent that bypassed glibc may have left blocked.
pub fn unblock() {
    sys::unblock_signal(SIGNAL);
}

extern "C" fn on_signal(signal: i32, info: &SignalInfo, context: &SignalContext) {
    const SI_TIMER: i32 = -2;
    if info.code == SI_TIMER {
        record(info.overruns.saturating_add(1), context);
        modules::throttle();
        tasks::on_tick();
    } else if let handler @ 1.. = GLIBC_HANDLER.load(Acquire) {
        // SAFETY: glibc installed `handler` as a handler with three arguments.
        let handler = unsafe { core::mem::transmute::<usize, Handler>(handler) };
        handler(signal, info, context);
    }
}

fn record(expiries: u32, context: &SignalContext) -> Option<()> {
    let (thread, session) = (local().thread.get()?, process::get()?.arena.session);
    let (counting, tick_ns) = (thread.counting()?, session.tick_ns.load(Relaxed));
    let used_ns = u64::from(expiries)
        .saturating_mul(session.timer_ns.load(Relaxed))
        .saturating_add(thread.unreported_ns.get());
    thread.unreported_ns.set(used_ns.checked_rem(tick_ns)?);
    let weight = u32::try_from(used_ns / tick_ns).ok().filter(|&weight| weight > 0)?;
    let shared = counting.tree.shared;
    let written = shared.ticks_written.load(Relaxed);
    if written.wrapping_sub(shared.ticks_read.load(Acquire)) as usize >= TICK_RING {
        // The recorder is stopped or gone. It finds the gap from the thread's CPU time.
        return None;
    }
    let point = context.interrupted();
    let (file, address) =
        if arch::is_runtime_code(point.pc) { (IN_RUNTIME, 0) } else { modules::locate(point.pc) };
    let owner = counting.shadow.owner(point, Start::Tick, counting.tree)?;
    let key_at = |address| modules::function_at(address).map(|function| function.key);
    let host = thread
        .scopes
        .token_in(owner.cell)
        .and_then(|token| key_at((token & TOKEN_ADDRESS) as usize));
    let in_host = host.is_some() && host == key_at(point.pc);
    let file = if in_host { file | IN_HOST } else { file };
    let start_ns = session.start_ns.load(Relaxed);
    let tick = &shared.ticks[written as usize % TICK_RING];
    tick.address.store(address, Relaxed);
    tick.file.store(file, Relaxed);
    tick.node.store(counting.tree.index(owner.node(counting.tree)?), Relaxed);
    tick.weight.store(weight, Relaxed);
    tick.time_ms.store(
        (sys::now_ns(sys::Clock::Monotonic).saturating_sub(start_ns) / 1_000_000) as u32,
        Relaxed,
    );
    shared.ticks_written.store(written.wrapping_add(1), Release);
    thread::note_name(counting.tree);
    Some(())
}
