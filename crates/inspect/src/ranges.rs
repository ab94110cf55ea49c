//! A set of addresses.

use std::ops::Range;

/// Ranges in order, which neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranges(Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut all = Vec::from_iter(ranges.into_iter().filter(|it| !it.is_empty()));
        all.sort_unstable_by_key(|it| it.start);
        all.dedup_by(|next, last| {
            let joins = next.start <= last.end;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        Self(all)
    }
}

impl std::ops::Deref for Ranges {
    type Target = [Range<u64>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Ranges {
    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        let next = self.get(self.partition_point(|it| it.end <= address));
        next.filter(|it| it.start <= address).cloned()
    }

    /// The parts of `range` that are in the set.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let rest = self[self.partition_point(|it| it.end <= range.start)..].iter();
        let parts = rest.map(move |it| it.start.max(range.start)..it.end.min(range.end));
        parts.take_while(|it| !it.is_empty())
    }

    /// The parts of `range` that are not.
    pub fn gaps(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (mut from, end) = (range.start, range.end);
        let parts = self.within(range).chain(std::iter::once(end..end));
        parts
            .map(move |it| std::mem::replace(&mut from, it.end)..it.start)
            .filter(|it| !it.is_empty())
    }

    pub fn bytes(&self) -> u64 {
        self.iter().map(|it| it.end - it.start).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_into_what_is_in_the_set_and_what_is_not() {
        let set = Ranges::from_iter([30..40, 10..15, 12..20, 20..22, 25..25]);
        assert_eq!(*set, [10..22, 30..40]);
        assert_eq!(Vec::from_iter(set.within(11..35)), [11..22, 30..35]);
        assert_eq!(Vec::from_iter(set.gaps(5..35)), [5..10, 22..30]);
        assert_eq!([21, 22].map(|it| set.around(it)), [Some(10..22), None]);
    }
}
