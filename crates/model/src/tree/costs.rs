//! The amounts that a stack passes up to its callers.

use crate::{Counts, Measure};
use std::ops::{AddAssign, Index, IndexMut};

/// An amount for each of [`Costs::MEASURES`], in the units of [`Measure::of`].
///
/// Indexing by any other measure panics. [`Measure::of`] gives every measure of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Costs([u64; Costs::MEASURES.len()]);

impl Costs {
    /// The measures that are inherited. A node has only its own entries and live bytes.
    pub const MEASURES: [Measure; 5] =
        [Measure::Time, Measure::Bytes, Measure::Blocks, Measure::Wait, Measure::Wall];

    /// Costs with this amount of one measure, and none of the others.
    pub fn of(measure: Measure, amount: u64) -> Self {
        Self::default().with(measure, amount)
    }

    pub fn with(mut self, measure: Measure, amount: u64) -> Self {
        self[measure] = amount;
        self
    }

    /// GHC's test for its summary: more than a hundredth of the time or of the bytes.
    pub fn stands_out_in(self, total: Self) -> bool {
        [Measure::Time, Measure::Bytes].into_iter().any(|it| self[it] > total[it] / 100)
    }

    /// The shares of the time and of the bytes.
    pub fn percent_of(self, total: Self) -> (f64, f64) {
        let percent = |measure| match total[measure] {
            0 => 0.0,
            whole => 100.0 * self[measure] as f64 / whole as f64,
        };
        (percent(Measure::Time), percent(Measure::Bytes))
    }

    #[inline]
    fn slot(measure: Measure) -> usize {
        Self::MEASURES.iter().position(|&it| it == measure).expect("an inherited measure")
    }
}

impl Index<Measure> for Costs {
    type Output = u64;

    #[inline]
    fn index(&self, measure: Measure) -> &u64 {
        &self.0[Self::slot(measure)]
    }
}

impl IndexMut<Measure> for Costs {
    #[inline]
    fn index_mut(&mut self, measure: Measure) -> &mut u64 {
        &mut self.0[Self::slot(measure)]
    }
}

impl From<Counts> for Costs {
    fn from(counts: Counts) -> Self {
        Self::of(Measure::Bytes, counts.bytes).with(Measure::Blocks, counts.blocks)
    }
}

impl AddAssign for Costs {
    fn add_assign(&mut self, more: Self) {
        for (amount, more) in self.0.iter_mut().zip(more.0) {
            *amount = amount.saturating_add(more);
        }
    }
}
