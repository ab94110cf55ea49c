//! How long a thread has slept, by the scheduler's books. `epoll_wait` does not keep what is left of its timeout.

use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::time::{Duration, Instant};

/// When a task last ran, by its processor's clock, and how often it has gone to sleep.
fn books(task: &str) -> Option<(Duration, u64)> {
    let text =
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{task}/sched")).ok()?).into_owned();
    let value = |name| {
        text.lines()
            .find_map(|it| it.strip_prefix(name)?.split_once(':')?.1.trim().parse::<f64>().ok())
    };
    Some((
        Duration::try_from_secs_f64(value("se.exec_start")? / 1000.0).ok()?,
        value("nr_voluntary_switches")? as u64,
    ))
}

pub struct Nap {
    /// The sleep began at this time or before it.
    pub since: Instant,
    number: u64,
}

impl Nap {
    /// Whether the task has slept on until the stop that it is now in.
    pub fn has_lasted(&self, task: &str) -> bool {
        books(task).is_some_and(|it| it.1 == self.number + 1)
    }
}

/// A reading of each processor's clock. Those drift apart, as they leave out what a hypervisor takes.
#[derive(Default)]
pub struct Clocks(FxHashMap<usize, Option<(Duration, Instant)>>);

impl Clocks {
    pub fn nap(&mut self, task: &str, processor: usize) -> Option<Nap> {
        let read = || {
            let (usual, mut only) = (sched_getaffinity(None).ok()?, CpuSet::new());
            (processor < CpuSet::MAX_CPU).then(|| only.set(processor))?;
            sched_setaffinity(None, &only).ok()?;
            std::thread::yield_now();
            let reading = books("thread-self").map(|it| (it.0, Instant::now()));
            sched_setaffinity(None, &usual).ok().and(reading)
        };
        let ((clock, at), (ran, number)) =
            ((*self.0.entry(processor).or_insert_with(read))?, books(task)?);
        let since =
            clock.checked_sub(ran).map_or(Some(Instant::now()), |slept| at.checked_sub(slept))?;
        Some(Nap { since, number })
    }
}
