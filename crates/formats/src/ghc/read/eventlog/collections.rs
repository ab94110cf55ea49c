//! Joins the capabilities' parts into collections, and finds how long each kept every thread from running.
//!
//! Both need the order of time across capabilities, which the file lacks. So the latest runs and
//! collections wait in a window, whose older half is summed up whenever it is full.

use costscope_model::{Pause, Runtime};

/// One capability's part in a collection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Part {
    /// When the capability asked the others to stop. The same as `start_ns` if it did not ask.
    pub asked_ns: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// Whether the capability asked for the collection or logged its figures.
    pub leads: bool,
    pub is_parallel: bool,
    pub generation: Option<u16>,
    pub copied_bytes: u64,
}

#[derive(Default)]
pub struct Collections {
    /// When threads began and stopped running, on any capability.
    runs: Vec<(u64, u64)>,
    parts: Vec<Part>,
    /// Whether any collection has a leader. If so, the other parts are helpers' and are not counted.
    /// A runtime without threads, before GHC 7.6, logs neither requests nor figures.
    has_leaders: bool,
    /// The time before which all has been summed up.
    settled_ns: u64,
    /// The latest ends of the runs and of the collections that have been summed up.
    ran_until_ns: u64,
    collected_until_ns: u64,
    /// The most by which events that came after their window make [`Runtime::stopped`] wrong.
    pub doubt_ns: u64,
}

/// The most runs in the window. Each capability writes blocks of 2 MiB, or about 60,000 runs.
fn most_runs(runtime: &Runtime) -> usize {
    runtime.capabilities.len().clamp(4, 64) << 17
}

impl Collections {
    #[inline]
    pub fn add_run(&mut self, runtime: &mut Runtime, from_ns: u64, to_ns: u64) {
        let late_ns = to_ns.min(self.settled_ns).saturating_sub(from_ns);
        self.doubt_ns = self.doubt_ns.saturating_add(late_ns);
        self.runs.push((from_ns, to_ns));
        if self.runs.len() >= most_runs(runtime) {
            self.sort();
            self.settle(runtime, self.runs[self.runs.len() / 2].0);
        }
    }

    pub fn add_part(&mut self, runtime: &mut Runtime, part: Part) {
        if part.leads && !self.has_leaders {
            self.has_leaders = true;
            self.parts.clear();
        }
        if part.leads != self.has_leaders {
            return;
        }
        if part.asked_ns < self.settled_ns {
            self.doubt_ns = self.doubt_ns.saturating_add(part.start_ns - part.asked_ns);
            return count(runtime, part, 0);
        }
        self.parts.push(part);
        if self.parts.len() >= most_runs(runtime) / 4 {
            self.sort();
            self.settle(runtime, self.parts[self.parts.len() / 2].asked_ns);
        }
    }

    pub fn finish(&mut self, runtime: &mut Runtime) {
        self.sort();
        self.settle(runtime, u64::MAX);
    }

    /// The stable sort merges stretches that are in order already, as each block's are.
    fn sort(&mut self) {
        self.runs.sort_by_key(|run| run.0);
        self.parts.sort_by_key(|part| part.asked_ns);
    }

    /// Sums up all that began by `until_ns`. The window must be sorted.
    fn settle(&mut self, runtime: &mut Runtime, until_ns: u64) {
        let due = self.parts.partition_point(|part| part.asked_ns <= until_ns);
        let (mut parts, mut runs) = (self.parts.drain(..due).peekable(), &self.runs[..]);
        while let Some(mut part) = parts.next() {
            // Parts without a leader are one collection if they overlap.
            while let Some(other) = parts.next_if(|it| !it.leads && it.start_ns < part.end_ns) {
                (part.end_ns, part.is_parallel) = (part.end_ns.max(other.end_ns), true);
            }
            for time_ns in [&mut part.asked_ns, &mut part.start_ns, &mut part.end_ns] {
                *time_ns = self.collected_until_ns.max(*time_ns);
            }
            self.collected_until_ns = part.end_ns;

            let mut idle_ns = 0;
            while let Some((&(from_ns, to_ns), later)) = runs.split_first()
                && from_ns < part.start_ns
            {
                idle_ns += from_ns.saturating_sub(self.ran_until_ns.max(part.asked_ns));
                (self.ran_until_ns, runs) = (self.ran_until_ns.max(to_ns), later);
            }
            idle_ns += part.start_ns.saturating_sub(self.ran_until_ns.max(part.asked_ns));
            count(runtime, part, idle_ns);
        }
        let due = self.runs.len() - runs.len() + runs.partition_point(|run| run.0 <= until_ns);
        self.ran_until_ns =
            self.runs.drain(..due).map(|run| run.1).fold(self.ran_until_ns, u64::max);
        self.settled_ns = self.settled_ns.max(until_ns);
    }
}

/// Counts a collection. No thread ran for `idle_ns` of the wait before it.
fn count(runtime: &mut Runtime, part: Part, idle_ns: u64) {
    let (ns, sync_ns) = (part.end_ns - part.start_ns, part.start_ns - part.asked_ns);
    let sums = runtime.generations.entry(part.generation).or_default();
    sums.collections += 1;
    sums.parallel += u64::from(part.is_parallel);
    sums.pause_ns = sums.pause_ns.saturating_add(ns);
    sums.longest_ns = sums.longest_ns.max(ns);
    sums.copied_bytes = sums.copied_bytes.saturating_add(part.copied_bytes);
    runtime.pauses.add(part.start_ns, Pause { ns, generation: part.generation });
    runtime.sync.add(sync_ns);
    if sync_ns > 0 {
        runtime.sync_waits.add(part.asked_ns, sync_ns);
    }
    runtime.stopped.get_or_insert_default().add(ns + idle_ns);
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUNDS: u64 = 400_000;

    /// In each round of 100 ns, the leader runs until 50, asks, and collects from 80 to 90.
    fn lead(all: &mut Collections, runtime: &mut Runtime, round: u64) {
        let [asked_ns, start_ns, end_ns] = [50, 80, 90].map(|ns| 100 * round + ns);
        all.add_run(runtime, 100 * round, asked_ns);
        all.add_part(runtime, Part { asked_ns, start_ns, end_ns, leads: true, ..Part::default() });
    }

    /// The other capability runs until 60 of each round. Both write blocks of `block` rounds.
    fn sums_with_blocks_of(block: u64) -> (Collections, Runtime) {
        let (mut all, mut runtime) = (Collections::default(), Runtime::default());
        for first in (0..ROUNDS).step_by(block as usize) {
            (first..first + block).for_each(|round| lead(&mut all, &mut runtime, round));
            (first..first + block)
                .for_each(|it| all.add_run(&mut runtime, 100 * it, 100 * it + 60));
            assert!(all.runs.len() < most_runs(&runtime) && all.parts.len() < ROUNDS as usize / 2);
        }
        all.finish(&mut runtime);
        assert_eq!((runtime.pause_ns(), runtime.sync.total_ns), (10 * ROUNDS, 30 * ROUNDS));
        (all, runtime)
    }

    #[test]
    fn a_log_longer_than_the_window_is_summed_exactly() {
        let (all, runtime) = sums_with_blocks_of(20_000);
        assert_eq!((runtime.stopped.unwrap().total_ns, all.doubt_ns), (30 * ROUNDS, 0));
    }

    #[test]
    fn thinning_keeps_a_long_wait_before_a_short_pause() {
        let mut runtime = Runtime::default();
        for round in 0..50_000 {
            let times = if round == 31_337 { [0, 90, 91] } else { [0, 5, 50] };
            let [asked_ns, start_ns, end_ns] = times.map(|ns| 100 * round + ns);
            count(&mut runtime, Part { asked_ns, start_ns, end_ns, ..Part::default() }, 0);
        }
        assert!(runtime.sync_waits.is_thinned());
        assert_eq!(runtime.sync_waits.largest(), Some((3_133_700, 90)));
    }

    #[test]
    fn runs_that_come_after_their_window_bound_the_error() {
        let (all, runtime) = sums_with_blocks_of(ROUNDS);
        let error_ns = runtime.stopped.unwrap().total_ns - 30 * ROUNDS;
        assert!((1..=all.doubt_ns).contains(&error_ns), "{error_ns} {}", all.doubt_ns);
    }
}
