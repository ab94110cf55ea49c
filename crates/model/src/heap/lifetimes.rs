//! How large blocks were, how long they lived, and how much of them is in use.

/// Sizes are counted up to 16 bytes, 64 and so on; ages under 1 µs, 10 µs and so on. The last has the rest.
pub const BUCKETS: usize = 10;

/// All the blocks that one stack has allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lifetimes {
    pub bytes: u64,
    pub sizes: [u64; BUCKETS],
    /// The least and the greatest size, up to 4 GiB. They mean nothing while there are no blocks.
    pub size_range: [u64; 2],
    /// The ages of those that were freed, estimated from a sample.
    pub ages: [u64; BUCKETS],
    /// The blocks that their thread freed before it allocated again.
    pub short_lived: u64,
    /// The bytes that `realloc` copied as it grew them.
    pub copied: u64,
}

fn sum(counts: &[u64]) -> u64 {
    counts.iter().copied().fold(0, u64::saturating_add)
}

/// The bucket in which a share of all the counts is reached.
fn quantile(counts: &[u64; BUCKETS], share: f64) -> Option<usize> {
    let wanted = (sum(counts) as f64 * share).max(1.0);
    (0..BUCKETS).find(|&bucket| sum(&counts[..=bucket]) as f64 >= wanted)
}

impl Lifetimes {
    pub fn blocks(&self) -> u64 {
        sum(&self.sizes)
    }

    /// The most bytes in a size's bucket. The last has no limit.
    pub fn size_limit(bucket: usize) -> Option<u64> {
        (bucket + 1 < BUCKETS).then(|| 16 << (2 * bucket))
    }

    /// The microseconds that the ages in a bucket are under. The last has no limit.
    pub fn age_limit(bucket: usize) -> Option<u64> {
        (bucket + 1 < BUCKETS).then(|| 10u64.pow(bucket as u32))
    }

    /// A size that this share of the blocks do not exceed.
    pub fn size_at(&self, share: f64) -> Option<u64> {
        let most = self.size_range[1];
        Some(Self::size_limit(quantile(&self.sizes, share)?).map_or(most, |it| it.min(most)))
    }

    /// The bucket in which this share of the freed blocks' ages is reached.
    pub fn age_bucket_at(&self, share: f64) -> Option<usize> {
        quantile(&self.ages, share)
    }
}

impl std::ops::AddAssign for Lifetimes {
    fn add_assign(&mut self, more: Self) {
        let ([least, most], [low, high]) = (self.size_range, more.size_range);
        self.size_range = match (self.blocks(), more.blocks()) {
            (0, _) => [low, high],
            (_, 0) => [least, most],
            _ => [least.min(low), most.max(high)],
        };
        let sums = [&mut self.bytes, &mut self.short_lived, &mut self.copied].into_iter();
        let own = sums.chain(&mut self.sizes).chain(&mut self.ages);
        let added = [more.bytes, more.short_lived, more.copied]
            .into_iter()
            .chain(more.sizes)
            .chain(more.ages);
        own.zip(added).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }
}

/// What a walk finds of some live blocks, besides their holder.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The bytes that their containers hold and do not use.
    pub spare_bytes: u64,
    /// How many blocks the sampled ones stand for, the sum of their ages, and the greatest.
    pub aged_blocks: u64,
    pub total_age_ms: u64,
    pub oldest_ms: u64,
}

impl Usage {
    pub fn of_age(age_ms: u64, weight: u64) -> Self {
        Self {
            spare_bytes: 0,
            aged_blocks: weight,
            total_age_ms: age_ms.saturating_mul(weight),
            oldest_ms: age_ms,
        }
    }

    pub fn mean_age_ms(&self) -> Option<u64> {
        self.total_age_ms.checked_div(self.aged_blocks)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.spare_bytes = self.spare_bytes.saturating_add(more.spare_bytes);
        self.aged_blocks = self.aged_blocks.saturating_add(more.aged_blocks);
        self.total_age_ms = self.total_age_ms.saturating_add(more.total_age_ms);
        self.oldest_ms = self.oldest_ms.max(more.oldest_ms);
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(bucket: usize, blocks: u64, size_range: [u64; 2]) -> Lifetimes {
        let mut one = Lifetimes { size_range, ..Lifetimes::default() };
        one.sizes[bucket] = blocks;
        one
    }

    #[test]
    fn a_sum_has_the_sizes_of_the_parts_that_have_blocks() {
        let mut all = Lifetimes::default();
        [of(1, 80, [20, 60]), of(0, 0, [0, 0]), of(3, 20, [300, 700])]
            .into_iter()
            .for_each(|it| all += it);
        assert_eq!((all.blocks(), all.size_range), (100, [20, 700]));
        assert_eq!(
            [0.5, 0.8, 0.9].map(|share| all.size_at(share)),
            [Some(64), Some(64), Some(700)]
        );
        assert_eq!(all.age_bucket_at(0.5), None);
    }
}
