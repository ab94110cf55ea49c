//! Samples of CPU time.
//!
//! Ticks arrive on signal 33, a real-time signal that glibc keeps for `setuid`. glibc lets no program
//! block, catch or wait for it, and leaves it out of every mask that it shows.

use crate::arch::{self, Frame, SignalFrame, SignalInfo, local};
use crate::shadow::Start;
use crate::sys::{self, SignalAction};
use crate::thread::{self, Thread};
use crate::{modules, process, sandbox, signals, tasks};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::{IN_HOST, IN_RUNTIME, TICK_RING, TOKEN_ADDRESS};

pub const SIGNAL: u32 = 33;

pub fn are_wanted() -> bool {
    process::get().is_some_and(|process| process.arena.session.timer_ns.load(Relaxed) > 0)
}

/// Starts the calling thread's timer.
pub fn start(interval_ns: u64) -> Option<u32> {
    sandbox::allows_signal_return().then(signals::claim_ticks)??;
    sys::start_cpu_timer(SIGNAL, interval_ns)
}

/// Ticks that have been stopped, with the action that their signal had if all threads' were.
pub struct Stopped(Option<SignalAction>);

/// Stops the calling thread's ticks, or those of all threads.
pub fn stop(thread: &Thread, of_all_threads: bool) -> Stopped {
    thread.stop_timer();
    Stopped(of_all_threads.then(|| signals::ignore(SIGNAL)).flatten())
}

impl Stopped {
    pub fn resume(&self, thread: &Thread) {
        self.0.inspect(|action| signals::restore(SIGNAL, action));
        thread.start_timer();
    }
}

/// Unblocks the ticks' signal, which a parent that bypassed glibc may have left blocked.
pub fn unblock() {
    sys::unblock_signal(SIGNAL);
}

pub fn is_tick(info: &SignalInfo) -> bool {
    const SI_TIMER: i32 = -2;
    (info.signal, info.code) == (SIGNAL, SI_TIMER)
}

pub fn on_tick(frame: &SignalFrame) {
    let point = frame.context.interrupted();
    let caller = local().work_stack.get().and_then(|work| work.caller(point.sp));
    // The work may be of the kind that must not be interrupted, and could not say so.
    let must_wait = caller.is_some() && !sys::can_block_signals();
    let expiries = frame.info.overruns().saturating_add(1);
    record(expiries, point.pc, Some(caller.unwrap_or(point)).filter(|_| !must_wait));
    if !must_wait {
        modules::throttle();
        tasks::on_tick();
    }
}

/// Charges a tick at `pc` to the owner of `point`. With no point, the next tick gets the time.
fn record(expiries: u32, pc: usize, point: Option<Frame>) -> Option<()> {
    let (thread, session) = (local().thread.get()?, process::get()?.arena.session);
    let (counting, tick_ns) = (thread.counting()?, session.tick_ns.load(Relaxed));
    let used_ns = u64::from(expiries)
        .saturating_mul(session.timer_ns.load(Relaxed))
        .saturating_add(thread.unreported_ns.get());
    thread.unreported_ns.set(point.map_or(Some(used_ns), |_| used_ns.checked_rem(tick_ns))?);
    let point = point?;
    let weight = u32::try_from(used_ns / tick_ns).ok().filter(|&weight| weight > 0)?;
    let shared = counting.tree.shared;
    let written = shared.ticks_written.load(Relaxed);
    if written.wrapping_sub(shared.ticks_read.load(Acquire)) as usize >= TICK_RING {
        // The recorder is stopped or gone. It finds the gap from the thread's CPU time.
        return None;
    }
    let (file, address) =
        if arch::is_runtime_code(pc) { (IN_RUNTIME, 0) } else { modules::locate(pc) };
    let owner = counting.shadow.owner(point, Start::Tick, counting.tree)?;
    let key_at = |address| modules::function_at(address).map(|function| function.key);
    let host = thread
        .scopes
        .token_in(owner.cell)
        .and_then(|token| key_at((token & TOKEN_ADDRESS) as usize));
    let in_host = host.is_some() && host == key_at(pc);
    let file = if in_host { file | IN_HOST } else { file };
    let node = owner.node(counting.tree)?;
    let node = match owner.return_address() {
        Some(address) if file != IN_RUNTIME => counting.tree.detour(node, address),
        _ => node,
    };
    let start_ns = session.start_ns.load(Relaxed);
    let tick = &shared.ticks[written as usize % TICK_RING];
    tick.address.store(address, Relaxed);
    tick.file.store(file, Relaxed);
    tick.node.store(counting.tree.index(node), Relaxed);
    tick.weight.store(weight, Relaxed);
    tick.time_ms.store(
        (sys::now_ns(sys::Clock::Monotonic).saturating_sub(start_ns) / 1_000_000) as u32,
        Relaxed,
    );
    shared.ticks_written.store(written.wrapping_add(1), Release);
    thread::note_name(counting.tree);
    Some(())
}
