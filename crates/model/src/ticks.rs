//! Time samples, in space that does not grow with the length of the run.

use crate::{CallId, CodeAddress, ThreadId};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TickSite {
    pub thread: ThreadId,
    pub call: CallId,
    pub code: Option<CodeAddress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick {
    pub site: TickSite,
    /// The time since the recording began, rounded down to a bucket once in [`Ticks`].
    pub time_ms: u64,
    pub count: u64,
}

/// Counts per site and time bucket. Buckets double in width whenever there are too many.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticks {
    bucket_ms: u64,
    last_ms: u64,
    counts: FxHashMap<(TickSite, u64), u64>,
}

const MAX_BUCKETS: u64 = 512;
const MAX_ROWS: usize = 1 << 19;

impl Default for Ticks {
    fn default() -> Self {
        Self { bucket_ms: 8, last_ms: 0, counts: FxHashMap::default() }
    }
}

impl Ticks {
    pub fn add(&mut self, tick: Tick) {
        self.last_ms = self.last_ms.max(tick.time_ms);
        self.count(tick);
        while self.buckets() > MAX_BUCKETS || (self.counts.len() > MAX_ROWS && self.buckets() > 2) {
            self.widen_to(2 * self.bucket_ms);
        }
    }

    fn buckets(&self) -> u64 {
        self.last_ms / self.bucket_ms + 1
    }

    fn count(&mut self, Tick { site, time_ms, count }: Tick) {
        let total = self.counts.entry((site, time_ms - time_ms % self.bucket_ms)).or_default();
        *total = total.saturating_add(count);
    }

    /// Makes the buckets at least this wide.
    pub fn widen_to(&mut self, bucket_ms: u64) {
        if let Some(wider) =
            bucket_ms.checked_next_power_of_two().filter(|&wider| wider > self.bucket_ms)
        {
            self.bucket_ms = wider;
            for ((site, time_ms), count) in std::mem::take(&mut self.counts) {
                self.count(Tick { site, time_ms, count });
            }
        }
    }

    pub fn bucket_ms(&self) -> u64 {
        self.bucket_ms
    }

    /// The ticks in order of site, then time.
    pub fn sorted(&self) -> Vec<Tick> {
        let ticks =
            self.counts.iter().map(|(&(site, time_ms), &count)| Tick { site, time_ms, count });
        let mut ticks: Vec<_> = ticks.collect();
        ticks.sort_unstable();
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_ticks_keeps_its_total_in_few_rows() {
        let site = TickSite { thread: ThreadId(0), call: CallId::ROOT, code: None };
        let mut ticks = Ticks::default();
        (0..86_400)
            .for_each(|second| ticks.add(Tick { site, time_ms: second * 1000, count: 1000 }));
        let rows = ticks.sorted();
        assert!((256..=512).contains(&rows.len()), "{}", rows.len());
        assert_eq!(rows.iter().map(|tick| tick.count).sum::<u64>(), 86_400_000);
    }
}
