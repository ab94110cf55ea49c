//! How the sizes and ages of blocks are counted.

/// The first blocks of a site all have their ages taken, and then about one in this many.
pub const SAMPLE_EVERY: u32 = 64;
/// Sizes are counted up to 16 bytes, 64 and so on; ages under 1 µs, 10 µs and so on. The last has the rest.
pub const BUCKETS: usize = 10;

#[inline]
pub fn size_bucket(size: u64) -> usize {
    // Some processors take long to find the highest bit.
    match size {
        ..=1024 => usize::from(size > 16) + usize::from(size > 64) + usize::from(size > 256),
        _ => (((size - 1).ilog2() / 2 - 1) as usize).min(BUCKETS - 1),
    }
}

pub fn age_bucket(age_us: u64) -> usize {
    age_us.checked_ilog10().map_or(0, |digits| digits as usize + 1).min(BUCKETS - 1)
}

/// The time of births, from the cycle counter and [`Session::cycle_ns`](crate::Session::cycle_ns).
#[inline]
pub fn microseconds(cycles: u64, cycle_ns: u64) -> u64 {
    ((u128::from(cycles) * u128::from(cycle_ns)) >> 32) as u64 / 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_counted_up_to_its_limit_and_an_age_below_it() {
        assert_eq!(
            [0, 16, 17, 64, 65, 1 << 20, (1 << 20) + 1, u64::MAX].map(size_bucket),
            [0, 0, 1, 1, 2, 8, 9, 9]
        );
        assert_eq!([0, 1, 9, 10, 999_999, u64::MAX].map(age_bucket), [0, 1, 1, 2, 6, 9]);
    }
}
