//! Turns calls of the C library's locks, waits and sleeps into task events.

#![allow(unsafe_code)]

use super::{Probe, blocked, cores, gomp, openmp, sites};
use crate::arch::{WatchedCall, local, number};
use crate::{attached, glibc, sys, trace};
use costscope_wire::{LockSource, TaskEventKind, Watched};

const ETIMEDOUT: i32 = 110;
const RUST: u64 = LockSource::Rust as u64;
const ALL: u64 = i32::MAX as u64;

#[repr(u8)]
pub enum Verdict {
    /// The function runs, and returns straight to its caller.
    Pass,
    Watch,
    /// The function does not run, and the caller gets [`WatchedCall::result`].
    Answer,
}

/// Reads what a pointer argument points to, unless it is null.
///
/// # Safety
/// The call must have succeeded, and so have read or written a `T` at `address`.
unsafe fn pointee<T>(address: usize) -> Option<T> {
    // SAFETY: the caller's promise.
    (address != 0).then(|| unsafe { (address as *const T).read_unaligned() })
}

fn now_ns() -> u64 {
    sys::now_ns(sys::Clock::Monotonic)
}

pub extern "C" fn before(call: &mut WatchedCall) -> Verdict {
    let Some(kind) = Watched::from_number(call.kind) else {
        return trace::waits::before(call)
            .or_else(|| blocked::before(call))
            .unwrap_or(Verdict::Pass);
    };
    let verdict = match kind {
        Watched::Syscall if call.arguments[0] != number::FUTEX => cores::before_syscall(call),
        Watched::GetAffinity | Watched::OnlineCores | Watched::ConfiguredCores => {
            cores::believed().map(|_| Verdict::Watch)
        }
        Watched::SetAffinity => cores::ignore(call),
        Watched::ThreadStart => attached::threads::starting(call),
        Watched::FindUnwindEntry => attached::find_unwind_entry(call),
        Watched::StartTool => Some(Verdict::Watch),
        Watched::NextChunk => openmp::before_chunk(),
        _ if kind.is_of_gomp() => gomp::before(kind, call),
        _ if gomp::is_inside() => None,
        // OpenMP says itself what its runtime is doing.
        _ if openmp::is_caller(call) => openmp::own_call(kind, call),
        _ => begin(kind, call),
    };
    verdict.unwrap_or(Verdict::Pass)
}

#[inline]
fn begin(kind: Watched, call: &mut WatchedCall) -> Option<Verdict> {
    /// The most time between two tries of a spinning wait. A longer stretch is work.
    const MAX_SPIN_NS: u64 = 5000;
    let spins = matches!(kind, Watched::Yield | Watched::Lock | Watched::LockShared)
        && local().thread.get().is_some_and(|thread| thread.stopwatch.is_spinning.get());
    let probe = Probe::with(|ns| !spins || ns > MAX_SPIN_NS)?;
    let [first, second, third, fourth, ..] = call.arguments.map(|word| word as u64);
    if kind != Watched::Yield {
        call.site = sites::of_caller(probe.thread, call.caller());
    }
    let tell = |kind, object, value| probe.tell(kind, call.site, [object, value, 0]);
    let only_tell = |kind, object, value| {
        tell(kind, object, value);
        Some(Verdict::Pass)
    };
    match kind {
        Watched::Unlock => return only_tell(TaskEventKind::Unlocking, first, 0),
        Watched::RustUnlock => return only_tell(TaskEventKind::Unlocking, first, RUST),
        Watched::Signal => return only_tell(TaskEventKind::Waking, first, 1),
        Watched::Broadcast => return only_tell(TaskEventKind::Waking, first, ALL),
        Watched::BarrierInit => return only_tell(TaskEventKind::NewBarrier, first, third & ALL),
        Watched::SemaphoreInit => {
            return only_tell(TaskEventKind::NewSemaphore, first, third & ALL);
        }
        Watched::SemaphorePost => return only_tell(TaskEventKind::Posting, first, 0),
        Watched::Fork => return only_tell(TaskEventKind::Forking, 0, 0),
        Watched::BarrierWait => tell(TaskEventKind::Arriving, first, 0),
        Watched::ConditionWait => tell(TaskEventKind::Waiting, first, second),
        Watched::Syscall => match third & 0x7f {
            // WAIT and WAIT_BITSET; WAKE, WAKE_OP and WAKE_BITSET; the two that requeue.
            0 | 9 => probe.tell(TaskEventKind::Waiting, call.site, [second, 0, fourth]),
            1 | 5 | 10 => return only_tell(TaskEventKind::Waking, second, (fourth as u32).into()),
            3 | 4 => return only_tell(TaskEventKind::Waking, second, ALL),
            _ => return None,
        },
        _ => {}
    }
    if matches!(
        kind,
        Watched::ConditionWait | Watched::Syscall | Watched::Sleep | Watched::RelativeSleep
    ) {
        call.began_ns = now_ns();
    }
    probe.thread.stopwatch.is_waiting.set(true);
    Some(Verdict::Watch)
}

pub extern "C" fn after(call: &mut WatchedCall) {
    match Watched::from_number(call.kind) {
        Some(Watched::Syscall) if call.arguments[0] != number::FUTEX => cores::after_syscall(call),
        Some(Watched::GetAffinity) if call.result as i32 == 0 => {
            cores::fill_mask(call.arguments[2], call.arguments[1]);
        }
        Some(Watched::OnlineCores) => call.result = cores::believed().unwrap_or(call.result),
        // A program may keep a slot for each core that it can find itself on.
        Some(Watched::ConfiguredCores) => {
            call.result = cores::believed().unwrap_or(0).max(call.result as u32 as usize);
        }
        Some(Watched::StartTool) => openmp::offer_tool(call),
        Some(Watched::NextChunk) => _ = openmp::after_chunk(call),
        Some(Watched::GetAffinity) => {}
        None if trace::is_on() => _ = trace::waits::after(call),
        None => _ = blocked::after(call),
        Some(kind) => _ = end(kind, call),
    }
}

#[inline]
fn end(kind: Watched, call: &WatchedCall) -> Option<()> {
    const EOWNERDEAD: i32 = 130;
    let (probe, result) = (Probe::after_waiting()?, call.result as i32);
    let first = call.arguments[0] as u64;
    let waited_ns = || now_ns().saturating_sub(call.began_ns);
    let (kind, object, value) = match kind {
        Watched::Lock if matches!(result, 0 | EOWNERDEAD) => (TaskEventKind::Locked, first, 0),
        Watched::LockShared if result == 0 => (TaskEventKind::LockedShared, first, 0),
        Watched::RustLock => (TaskEventKind::Locked, first, RUST),
        Watched::RustGuard => (TaskEventKind::Locked, call.arguments[1] as u64, RUST),
        Watched::RustLockShared => (TaskEventKind::LockedShared, first, RUST),
        Watched::ParkingLock if result & 1 != 0 => (TaskEventKind::Locked, first, RUST),
        Watched::ParkingLockShared if result & 1 != 0 => (TaskEventKind::LockedShared, first, RUST),
        Watched::Lock | Watched::LockShared | Watched::Yield => {
            probe.thread.stopwatch.is_spinning.set(true);
            return None;
        }
        Watched::ConditionWait if result == ETIMEDOUT => (TaskEventKind::TimedOut, 0, waited_ns()),
        Watched::Syscall if result < 0 && glibc::errno().get() == ETIMEDOUT => {
            (TaskEventKind::TimedOut, 0, waited_ns())
        }
        Watched::ConditionWait | Watched::Syscall => (TaskEventKind::Woken, 0, waited_ns()),
        Watched::SemaphoreWait if result == 0 => (TaskEventKind::Acquired, first, 0),
        Watched::Join if result == 0 => (TaskEventKind::Joined, first, 0),
        Watched::Sleep | Watched::RelativeSleep => {
            (TaskEventKind::Slept, 0, waited_ns().min(longest_sleep(kind, call)))
        }
        Watched::Wait | Watched::Wait4 | Watched::WaitId => {
            (TaskEventKind::Reaped, reaped(kind, call)?.into(), 0)
        }
        _ => return None,
    };
    probe.tell(kind, call.site, [object, value, 0]);
    Some(())
}

/// The longest that a sleep counts for: what was asked, plus timer slack. On a busy core a sleeper
/// also waits for its turn, which is not the program's doing.
fn longest_sleep(kind: Watched, call: &WatchedCall) -> u64 {
    const TIMER_SLACK_NS: u64 = 60_000;
    let [first, second, third, ..] = call.arguments;
    let (is_absolute, request) = if kind == Watched::Sleep { (second, third) } else { (0, first) };
    // SAFETY: the sleep has succeeded.
    let asked =
        (call.result as i32 == 0 && is_absolute & 1 == 0).then(|| unsafe { pointee(request) });
    asked
        .flatten()
        .map_or(u64::MAX, |[seconds, ns]: [u64; 2]| seconds * 1_000_000_000 + ns + TIMER_SLACK_NS)
}

/// The id of the child, if it has ended and not just stopped or gone on.
fn reaped(kind: Watched, call: &WatchedCall) -> Option<u32> {
    let result = call.result as i32;
    if kind != Watched::WaitId {
        let status = call.arguments[usize::from(kind == Watched::Wait4)];
        // SAFETY: the call has found a child.
        let status: Option<u32> = (result > 0).then(|| unsafe { pointee(status) })?;
        return status.is_none_or(|status| status & 0x7f != 0x7f).then_some(result as u32);
    }
    // SAFETY: `waitid` has filled in a `siginfo_t`.
    let [_, _, code, _, pid]: [u32; 5] =
        (result == 0).then(|| unsafe { pointee(call.arguments[2]) })??;
    matches!(code, 1..=3).then_some(pid)
}
