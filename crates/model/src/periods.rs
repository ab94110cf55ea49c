//! What was counted between checkpoints, which lets a profile be cut to a span of time.

use crate::{
    CallId, CaveatKind, Counts, Profile, ThreadId, Tick, Ticks, Update, Waits, sum_counts,
};
use std::ops::RangeInclusive;

/// The costs from one checkpoint to a later one.
#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    pub start_ms: u64,
    pub end_ms: u64,
    pub counts: Vec<(ThreadId, CallId, Counts)>,
    pub ticks: Vec<Tick>,
    pub waits: Waits,
}

/// A run's periods in order. To stay within `max_rows`, the short and old ones are joined first, so
/// that "the last minute" stays sharp however long the run.
pub struct Periods {
    pub all: Vec<Period>,
    max_rows: usize,
}

impl Period {
    fn rows(&self) -> usize {
        self.counts.len() + self.ticks.len() + self.waits.len()
    }

    /// Takes in the next period. Ticks are rounded to no more than `max_bucket_ms`, a power of two.
    fn join(&mut self, next: Self, max_bucket_ms: u64) {
        const BUCKETS: u64 = 8;
        self.end_ms = next.end_ms;
        let width = ((self.end_ms - self.start_ms) / BUCKETS).next_power_of_two();
        let bucket_ms = width.min(max_bucket_ms);
        self.counts.extend(next.counts);
        sum_counts(&mut self.counts);
        self.waits.extend(next.waits.iter());
        self.ticks.extend(next.ticks);
        self.ticks.iter_mut().for_each(|tick| tick.time_ms -= tick.time_ms % bucket_ms);
        self.ticks.sort();
        self.ticks.dedup_by(|later, first| {
            let is_same = (later.site, later.time_ms) == (first.site, first.time_ms);
            is_same.then(|| first.count = first.count.saturating_add(later.count)).is_some()
        });
    }
}

impl Periods {
    pub fn new(max_rows: usize) -> Self {
        Self { all: Vec::new(), max_rows }
    }

    /// Adds the costs of the next checkpoint.
    pub fn add(&mut self, update: &Update) {
        const MAX_PERIODS: usize = 1024;
        let start_ms = self.all.last().map_or(0, |last| last.end_ms);
        let (end_ms, counts, ticks) =
            (update.elapsed_ms.max(start_ms), update.counts.clone(), update.ticks.clone());
        self.all.push(Period { start_ms, end_ms, counts, ticks, waits: update.waits.clone() });
        let max_bucket_ms = 1 << update.bucket_ms.max(1).ilog2();
        while (self.all.len() > MAX_PERIODS
            || self.all.iter().map(Period::rows).sum::<usize>() > self.max_rows)
            && let Some(first) = (0..self.all.len() - 1).min_by(|&a, &b| {
                self.blur_of_joining(a, end_ms).total_cmp(&self.blur_of_joining(b, end_ms))
            })
        {
            let next = self.all.remove(first + 1);
            self.all[first].join(next, max_bucket_ms);
        }
    }

    /// The length that a period and the next would have together, over their age.
    fn blur_of_joining(&self, first: usize, now_ms: u64) -> f64 {
        let start_ms = self.all[first].start_ms;
        (self.all[first + 1].end_ms - start_ms) as f64 / ((now_ms - start_ms) as f64 + 1.0)
    }

    /// The periods between the checkpoints nearest to a window's ends or, if those are one, the
    /// periods that the window touches.
    fn nearest(&self, window: &RangeInclusive<u64>) -> Vec<&Period> {
        let middle = |it: &Period| it.start_ms.midpoint(it.end_ms);
        let touches = |it: &&Period| it.start_ms <= *window.end() && it.end_ms >= *window.start();
        let inside: Vec<_> = self.all.iter().filter(|it| window.contains(&middle(it))).collect();
        if inside.is_empty() { self.all.iter().filter(touches).collect() } else { inside }
    }
}

impl Update {
    /// Makes the update's times count from a later start.
    pub fn count_from(&mut self, origin_ms: u64) {
        let ticks = self.ticks.iter_mut().map(|it| &mut it.time_ms);
        let censuses = self.heap.censuses.iter_mut().map(|it| &mut it.time_ms);
        let times = ticks.chain(censuses).chain([&mut self.elapsed_ms]);
        times.for_each(|it| *it = it.saturating_sub(origin_ms));
        self.marks
            .iter_mut()
            .for_each(|it| it.time_ns = it.time_ns.saturating_sub(1_000_000 * origin_ms));
    }
}

impl Profile {
    /// Drops all costs, and has the recording start where it had come to. Every id stays.
    pub fn start_afresh(&mut self) {
        self.run.start_unix_ms += std::mem::take(&mut self.elapsed_ms) as i64;
        (self.counts, self.ticks, self.marks, self.waits, self.deadlocks) = Default::default();
        self.heap =
            crate::Heap { names: std::mem::take(&mut self.heap.names), ..Default::default() };
    }

    /// Keeps only what happened in a window, in milliseconds. `periods` are the profile's own.
    pub fn restrict(&mut self, periods: &Periods, window: RangeInclusive<u64>) {
        let nearest = periods.nearest(&window);
        self.counts.clear();
        for &(thread, call, counts) in nearest.iter().flat_map(|period| &period.counts) {
            *self.counts.entry((thread, call)).or_default() += counts;
        }
        self.waits = nearest.iter().flat_map(|period| period.waits.iter()).collect();
        self.ticks = Ticks::default();
        let ticks = periods.all.iter().flat_map(|period| &period.ticks);
        ticks.filter(|it| window.contains(&it.time_ms)).for_each(|&tick| self.ticks.add(tick));
        self.marks.retain(|mark| window.contains(&(mark.time_ns / 1_000_000)));
        self.heap.censuses.retain(|census| window.contains(&census.time_ms));
        self.heap.at_peak.retain(|_, census| window.contains(&census.time_ms));

        let seconds = |ms: u64| format!("{:.2} s", ms as f64 / 1e3);
        let (from, to) = (*window.start(), self.elapsed_ms.min(*window.end()));
        let text = match nearest.first().zip(nearest.last()) {
            Some((first, last)) => format!(
                "Time is that from {} to {}. Entries and bytes are those from {} to {}, the nearest checkpoints.",
                seconds(from),
                seconds(to),
                seconds(first.start_ms),
                seconds(last.end_ms)
            ),
            None => format!("The recording ends at {}, before the chosen time.", seconds(to)),
        };
        self.caveats.add(CaveatKind::Window.says(text));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Run, TickSite};

    /// A checkpoint each second, with one entry and one tick.
    fn run_of(seconds: u64, max_rows: usize) -> Periods {
        let (mut periods, thread, call) = (Periods::new(max_rows), ThreadId(0), CallId::ROOT);
        for elapsed_ms in (1..=seconds).map(|second| 1000 * second) {
            let site = TickSite { thread, call, code: None };
            periods.add(&Update {
                elapsed_ms,
                bucket_ms: 1 << 20,
                counts: vec![(thread, call, Counts { entries: 1, ..Counts::default() })],
                ticks: vec![Tick { site, time_ms: elapsed_ms - 100, count: 1 }],
                ..Update::default()
            });
        }
        periods
    }

    fn entries_and_ticks(periods: &Periods, window: RangeInclusive<u64>) -> (u64, u64) {
        let mut profile = Profile::new(Run::default());
        profile.restrict(periods, window);
        let entries = profile.counts.values().map(|it| it.entries).sum();
        (entries, profile.ticks.sorted().iter().map(|it| it.count).sum())
    }

    #[test]
    fn counts_go_by_the_nearest_checkpoints_and_ticks_by_their_time() {
        let periods = &run_of(10, usize::MAX);
        assert_eq!(entries_and_ticks(periods, 2400..=5600), (4, 3));
        assert_eq!(entries_and_ticks(periods, 2600..=2700), (1, 0));
        assert_eq!(entries_and_ticks(periods, 11_000..=u64::MAX), (0, 0));
    }

    #[test]
    fn a_long_run_stays_small_and_keeps_its_last_seconds_sharp() {
        let periods = &run_of(20_000, 1000);
        assert!(periods.all.iter().map(Period::rows).sum::<usize>() <= 1000);
        assert_eq!(entries_and_ticks(periods, 0..=u64::MAX), (20_000, 20_000));
        let (entries, ticks) = entries_and_ticks(periods, 19_970_000..=u64::MAX);
        assert!(entries.abs_diff(30) <= 2 && ticks.abs_diff(30) <= 1, "{entries} {ticks}");
    }
}
