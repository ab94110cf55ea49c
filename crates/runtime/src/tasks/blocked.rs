//! Waits for input and output while a lock is held, which keep other threads out for that long.

use super::watched::Verdict;
use super::{Probe, RING};
use crate::arch::{WatchedCall, local};
use crate::sys::{self, Clock};
use costscope_wire::TaskEventKind;

/// A clock that runs only while the thread does not.
fn off_cpu_ns() -> u64 {
    sys::now_ns(Clock::Monotonic).wrapping_sub(sys::now_ns(Clock::ThreadCpu))
}

pub fn before(call: &mut WatchedCall) -> Option<Verdict> {
    RING.get().and(local().thread.get()).filter(|it| it.stopwatch.locks.get() > 0)?;
    let _probe = Probe::after_work()?;
    (call.site, call.began_ns) = (sys::sleeps()? as u32, off_cpu_ns());
    Some(Verdict::Watch)
}

pub fn after(call: &WatchedCall) -> Option<()> {
    let probe = Probe::after_work()?;
    let ns = (off_cpu_ns().wrapping_sub(call.began_ns) as i64).try_into().ok()?;
    let has_slept = sys::sleeps()? as u32 != call.site;
    has_slept.then(|| probe.tell_from(TaskEventKind::Blocked, call.caller(), 0, ns))
}
