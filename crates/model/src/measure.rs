//! The things that a stack has an amount of.

use crate::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    Time,
    Entries,
    Bytes,
    Blocks,
    /// The bytes that a stack allocated and that were still live at a census.
    Live,
}

impl Measure {
    pub const ALL: [Self; 5] = [Self::Time, Self::Entries, Self::Bytes, Self::Blocks, Self::Live];

    /// A node's own amount. Time is in ticks.
    pub fn of(self, node: &Node) -> u64 {
        match self {
            Self::Entries => node.entries,
            Self::Live => node.live.bytes,
            inherited => node.individual[inherited],
        }
    }

    /// The measure's name on the command line, in JSON and in recordings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Entries => "entries",
            Self::Bytes => "alloc",
            Self::Blocks => "blocks",
            Self::Live => "retained",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|measure| measure.name() == name)
    }
}

/// A set of measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measures(u8);

impl Measures {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self::of(&Measure::ALL);
    /// The measures that come from the allocator.
    pub const HEAP: Self = Self::of(&[Measure::Bytes, Measure::Blocks, Measure::Live]);
    /// The measures that are counted, and not sampled.
    pub const COUNTS: Self = Self(Self::HEAP.0 | Self::of(&[Measure::Entries]).0);

    pub const fn of(measures: &[Measure]) -> Self {
        match measures {
            [] => Self::NONE,
            [first, rest @ ..] => Self(1 << *first as u8 | Self::of(rest).0),
        }
    }

    pub fn contains(self, measure: Measure) -> bool {
        self.0 >> measure as u8 & 1 != 0
    }

    pub fn names(self) -> Vec<&'static str> {
        Measure::ALL.into_iter().filter(|&it| self.contains(it)).map(Measure::name).collect()
    }
}

impl FromIterator<Measure> for Measures {
    fn from_iter<I: IntoIterator<Item = Measure>>(measures: I) -> Self {
        Self::of(&Vec::from_iter(measures))
    }
}
