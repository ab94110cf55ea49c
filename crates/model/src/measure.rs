//! The things that a stack has an amount of.

use crate::{Node, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    Time,
    Entries,
    Bytes,
    Blocks,
    /// The bytes that a stack allocated and that were still live at a census.
    Live,
    /// The time off the CPU.
    Wait,
    /// The time on and off the CPU.
    Wall,
}

impl Measure {
    pub const ALL: [Self; 7] =
        [Self::Time, Self::Entries, Self::Bytes, Self::Blocks, Self::Live, Self::Wait, Self::Wall];

    /// Whether a tree has the measure only if it is made [with waits](crate::WithWaits).
    pub fn needs_waits(self) -> bool {
        matches!(self, Self::Wait | Self::Wall)
    }

    pub fn is_duration(self) -> bool {
        self == Self::Time || self.needs_waits()
    }

    /// What turns an amount into nanoseconds, if it is a duration, and otherwise 1.
    pub fn unit(self, run: &Run) -> u64 {
        match self {
            Self::Time => run.tick_ns,
            Self::Wait | Self::Wall => 1000,
            _ => 1,
        }
    }

    /// A node's own amount. Time is in ticks, and waits and wall time are in microseconds.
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
            Self::Wait => "wait",
            Self::Wall => "wall",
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
