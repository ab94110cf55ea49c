//! Keeping a long run's censuses few, without losing its peaks.

use super::{Census, Heap, Occasion};
use rustc_hash::FxHashMap;

const MAX_CENSUSES: usize = 1000;
const MAX_ROWS: usize = 1 << 20;
/// Thinning keeps this many censuses, however large they are, since a chart needs some.
const FEWEST_CENSUSES: usize = 32;

fn is_timed(census: &Census) -> bool {
    matches!(census.occasion, Occasion::Timer | Occasion::High)
}

impl Heap {
    pub(super) fn thin(&mut self) {
        let end_ms = self.censuses.iter().map(|census| census.time_ms).max().unwrap_or(0);
        self.keep_largest_in_each_span();
        // With many processes the limits may be out of reach, and each still deserves its chart.
        while self.has_too_many() && self.spacing_ms <= end_ms / FEWEST_CENSUSES as u64 {
            self.spacing_ms = (2 * self.spacing_ms).max(1);
            self.keep_largest_in_each_span();
        }
    }

    fn has_too_many(&self) -> bool {
        let rows = self.censuses.iter().filter(|census| is_timed(census));
        let (count, rows) =
            rows.fold((0, 0), |(count, rows), census| (count + 1, rows + census.rows.len()));
        count > MAX_CENSUSES || count > FEWEST_CENSUSES && rows > MAX_ROWS
    }

    fn keep_largest_in_each_span(&mut self) {
        let Some(spacing) = std::num::NonZero::new(self.spacing_ms) else { return };
        let mut kept: Vec<bool> = self.censuses.iter().map(|census| !is_timed(census)).collect();
        let (mut largest, mut latest) = (FxHashMap::default(), FxHashMap::default());
        for (index, census) in self.censuses.iter().enumerate().filter(|(_, it)| is_timed(it)) {
            latest.insert(census.process, index);
            let span = (
                census.process,
                census.time_ms / spacing,
                census.walk.is_some(),
                census.parts.is_empty(),
            );
            let best: &mut usize = largest.entry(span).or_insert(index);
            if *best != index && census.total().bytes >= self.censuses[*best].total().bytes {
                *best = index;
            }
        }
        largest.into_values().chain(latest.into_values()).for_each(|index| kept[index] = true);
        let mut kept = kept.into_iter();
        self.censuses.retain(|_| kept.next() == Some(true));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CallId, HeapUpdate, Live, ProcessId, Row};

    #[test]
    fn ten_hours_keep_few_censuses_with_the_peak_the_latest_and_the_requested() {
        let census = |number: u64| {
            let bytes = if number == 77_777 { 9000 } else { 1000 - number % 7 };
            let occasion = if number == 5 { Occasion::Request } else { Occasion::Timer };
            let rows = vec![Row::unwalked(CallId::ROOT, Live { bytes, blocks: 1 })];
            Census { number, ..Census::plain(ProcessId(0), 100 * number, occasion, rows) }
        };
        let mut heap = Heap::default();
        for first in (0..360_000).step_by(500) {
            let censuses = (first..first + 500).map(census).collect();
            heap.apply(HeapUpdate { censuses, ..HeapUpdate::default() });
        }
        let numbers: Vec<_> = heap.censuses.iter().map(|census| census.number).collect();
        assert!((500..=1001).contains(&numbers.len()), "{}", numbers.len());
        assert!([5, 77_777, 359_999].iter().all(|number| numbers.contains(number)));
        assert!(numbers.windows(2).all(|pair| 100 * (pair[1] - pair[0]) <= 2 * heap.spacing_ms));
    }
}
