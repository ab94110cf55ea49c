//! What a profile counts, and how exactly.

use crate::{Measure, Profile};

/// How exact a profile's figures are. The default is that of `run`, which counts entries and
/// allocation exactly, and samples time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Accuracy {
    /// Ticks and bytes were worked out from percentages with one decimal.
    pub is_rounded: bool,
    /// Time was read from a clock at each entry and exit.
    pub is_timed: bool,
    /// The file ends before the run did.
    pub is_truncated: bool,
    pub lacks_entries: bool,
    pub lacks_bytes: bool,
    pub lacks_blocks: bool,
    /// The time off the CPU was recorded, even if there was none.
    pub has_waits: bool,
}

impl std::ops::BitOr for Accuracy {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            is_rounded: self.is_rounded || other.is_rounded,
            is_timed: self.is_timed || other.is_timed,
            is_truncated: self.is_truncated || other.is_truncated,
            lacks_entries: self.lacks_entries || other.lacks_entries,
            lacks_bytes: self.lacks_bytes || other.lacks_bytes,
            lacks_blocks: self.lacks_blocks || other.lacks_blocks,
            has_waits: self.has_waits || other.has_waits,
        }
    }
}

impl Profile {
    /// The accuracy that the file states, together with what follows from its kind.
    pub fn accuracy(&self) -> Accuracy {
        let is_trace = self.is_trace();
        let own = Accuracy {
            is_timed: is_trace,
            is_truncated: self.exit.is_none(),
            lacks_bytes: is_trace,
            lacks_blocks: is_trace,
            ..Accuracy::default()
        };
        self.stated_accuracy | own
    }

    /// Whether part of the run is missing, for whatever reason.
    pub fn is_partial(&self) -> bool {
        self.accuracy().is_truncated || self.caveats.has_gap()
    }

    /// Whether the file can tell a measure at all. Its amount may still be 0.
    pub fn measures(&self, measure: Measure) -> bool {
        let accuracy = self.accuracy();
        match measure {
            Measure::Time => self.run.tick_ns > 0 || accuracy.is_timed,
            Measure::Entries => !accuracy.lacks_entries,
            Measure::Bytes => !accuracy.lacks_bytes,
            Measure::Blocks => !accuracy.lacks_blocks,
            Measure::Wait | Measure::Wall => accuracy.has_waits,
            Measure::Live => !self.heap.censuses.is_empty() || self.ghc_heap().is_some(),
        }
    }

    /// Whether the profile has time, entries or allocation by stack, as a heap profile of GHC's has not.
    pub fn has_costs(&self) -> bool {
        self.measures(Measure::Time) || self.measures(Measure::Entries)
    }
}
