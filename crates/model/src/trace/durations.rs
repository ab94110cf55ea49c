//! The spread of a function's durations, in space that does not grow with their number.
//!
//! A bucket holds the durations that round to the same three digits. Rounding keeps the order, so a
//! percentile is the true one, rounded.

const EXACT: u64 = 1000;
const PER_DECADE: u64 = 900;
const PAGE: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Durations {
    pages: Vec<Option<Box<[u64; PAGE]>>>,
}

#[inline]
fn bucket(ns: u64) -> u64 {
    if ns < EXACT {
        return ns;
    }
    let shift = ns.ilog10() - 2;
    let unit = 10u64.pow(shift);
    u64::from(shift) * PER_DECADE + ns.saturating_add(unit / 2) / unit
}

fn value(bucket: u64) -> u64 {
    let shift = bucket.saturating_sub(EXACT - PER_DECADE) / PER_DECADE;
    (bucket - shift * PER_DECADE).saturating_mul(10u64.pow(shift as u32))
}

/// Rounds to three significant digits.
pub fn three_digits(ns: u64) -> u64 {
    value(bucket(ns))
}

impl Durations {
    pub fn add(&mut self, ns: u64, count: u64) {
        let bucket = bucket(ns) as usize;
        if self.pages.len() <= bucket / PAGE {
            self.pages.resize(bucket / PAGE + 1, None);
        }
        self.pages[bucket / PAGE].get_or_insert_with(|| Box::new([0; PAGE]))[bucket % PAGE] +=
            count;
    }

    /// The least duration that at least `percent` of all do not exceed; for 0, the least of all.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let count: u64 = self.pages.iter().flatten().flat_map(|page| **page).sum();
        let mut left = (count * percent).div_ceil(100).max(1);
        let pages = self.pages.iter().enumerate();
        let pages = pages.filter_map(|(index, page)| Some((index * PAGE..).zip(page.as_deref()?)));
        let mut counts = pages.flatten();
        let found = counts.find(|&(_, &count)| {
            left = left.saturating_sub(count);
            left == 0
        });
        found.map(|(bucket, _)| value(bucket as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    #[test]
    fn rounding_keeps_three_digits() {
        let given = [0, 999, 1000, 1004, 1005, 9994, 9995, 10_049, 123_456_789];
        assert_eq!(
            given.map(three_digits),
            [0, 999, 1000, 1000, 1010, 9990, 10_000, 10_000, 123_000_000]
        );
        assert_eq!(three_digits(u64::MAX), 18_400_000_000_000_000_000);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]
        #[test]
        fn a_percentile_is_the_true_one_rounded(
            all in prop::collection::vec((any::<u64>(), 20..64u32), 1..300),
            percent in 0..=100u64,
        ) {
            let mut all: Vec<u64> = all.into_iter().map(|(bits, shift)| bits >> shift).collect();
            let mut durations = Durations::default();
            all.iter().for_each(|&ns| durations.add(ns, 1));
            all.sort_unstable();
            let rank = (1..=all.len()).find(|rank| 100 * rank >= percent as usize * all.len()).unwrap();
            prop_assert_eq!(durations.percentile(percent), Some(three_digits(all[rank - 1])));
        }
    }
}
