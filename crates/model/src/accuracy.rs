//! What a profile counts, and how exactly.

use crate::{Node, Profile};

/// The default is that of `run`, which counts entries and allocation exactly, and samples time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Accuracy {
    /// Ticks and bytes were worked out from percentages with one decimal.
    pub is_rounded: bool,
    /// Time was read from a clock at each entry and exit.
    pub is_timed: bool,
    /// Part of the run is missing.
    pub is_partial: bool,
    pub lacks_entries: bool,
    pub lacks_bytes: bool,
    pub lacks_blocks: bool,
}

impl std::ops::BitOr for Accuracy {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            is_rounded: self.is_rounded || other.is_rounded,
            is_timed: self.is_timed || other.is_timed,
            is_partial: self.is_partial || other.is_partial,
            lacks_entries: self.lacks_entries || other.lacks_entries,
            lacks_bytes: self.lacks_bytes || other.lacks_bytes,
            lacks_blocks: self.lacks_blocks || other.lacks_blocks,
        }
    }
}

/// Something that a stack has an amount of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    Time,
    Entries,
    Bytes,
    Blocks,
    /// The bytes that it allocated and that were still live at a census.
    Live,
}

impl Measure {
    pub const ALL: [Self; 5] = [Self::Time, Self::Entries, Self::Bytes, Self::Blocks, Self::Live];

    /// A node's own amount. Time is in ticks.
    pub fn of(self, node: &Node) -> u64 {
        match self {
            Self::Time => node.individual.ticks,
            Self::Entries => node.entries,
            Self::Bytes => node.individual.bytes,
            Self::Blocks => node.individual.blocks,
            Self::Live => node.live.bytes,
        }
    }

    /// As the command line spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Entries => "entries",
            Self::Bytes => "alloc",
            Self::Blocks => "blocks",
            Self::Live => "retained",
        }
    }
}

impl Profile {
    /// What the file states, and what follows from its kind.
    pub fn accuracy(&self) -> Accuracy {
        let is_trace = self.is_trace();
        let own = Accuracy {
            is_timed: is_trace,
            is_partial: self.exit.is_none(),
            lacks_bytes: is_trace,
            lacks_blocks: is_trace,
            ..Accuracy::default()
        };
        self.stated_accuracy | own
    }

    /// Whether the file can tell this at all. It may still be 0.
    pub fn measures(&self, measure: Measure) -> bool {
        let accuracy = self.accuracy();
        match measure {
            Measure::Time => self.run.tick_ns > 0 || accuracy.is_timed,
            Measure::Entries => !accuracy.lacks_entries,
            Measure::Bytes => !accuracy.lacks_bytes,
            Measure::Blocks => !accuracy.lacks_blocks,
            Measure::Live => !self.heap.censuses.is_empty() || self.ghc_heap().is_some(),
        }
    }

    /// Whether it has time, entries or allocation by stack, as a heap profile of GHC's has not.
    pub fn has_costs(&self) -> bool {
        self.measures(Measure::Time) || self.measures(Measure::Entries)
    }
}
