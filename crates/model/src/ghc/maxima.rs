//! A series over time in bounded space.

use rustc_hash::FxHashMap;

/// Keeps the largest value in each span of time. The spans double whenever there are too many.
#[derive(Clone, Debug, PartialEq)]
pub struct Maxima<T> {
    /// A span is 2 to this power nanoseconds long.
    shift: u32,
    kept: FxHashMap<u64, (u64, T)>,
    latest: Option<(u64, T)>,
}

impl<T> Default for Maxima<T> {
    fn default() -> Self {
        Self { shift: 0, kept: FxHashMap::default(), latest: None }
    }
}

impl<T: Copy + Ord> Maxima<T> {
    const MAX_KEPT: usize = 8192;

    /// Adds a value. Values may come in any order of time.
    pub fn add(&mut self, time_ns: u64, value: T) {
        self.latest = self.latest.max(Some((time_ns, value)));
        self.keep(time_ns, value);
        while self.kept.len() > Self::MAX_KEPT {
            self.shift += 1;
            for (time_ns, value) in std::mem::take(&mut self.kept).into_values() {
                self.keep(time_ns, value);
            }
        }
    }

    fn keep(&mut self, time_ns: u64, value: T) {
        let kept = self.kept.entry(time_ns >> self.shift).or_insert((time_ns, value));
        if (value, time_ns) > (kept.1, kept.0) {
            *kept = (time_ns, value);
        }
    }

    /// The kept times in nanoseconds and their values, in order of time. The latest value is always
    /// among them.
    pub fn sorted(&self) -> Vec<(u64, T)> {
        let mut all: Vec<_> = self.kept.values().copied().chain(self.latest).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    pub fn largest(&self) -> Option<(u64, T)> {
        self.kept.values().copied().max_by_key(|&(time_ns, value)| (value, time_ns))
    }

    pub fn is_thinned(&self) -> bool {
        self.shift > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_keeps_its_peak_and_its_end() {
        let mut series = Maxima::default();
        for at in 0..100_000u64 {
            series.add(1000 * at, if at == 31_337 { 99 } else { 50 - at % 7 });
        }
        let kept = series.sorted();
        assert!((4096..=8193).contains(&kept.len()), "{}", kept.len());
        assert_eq!(series.largest(), Some((31_337_000, 99)));
        assert_eq!(kept.last(), Some(&(99_999_000, 46)));
    }
}
