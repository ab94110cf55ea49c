//! The values of `--by` and `--census`.

use costscope_model::{Breakdown, Measure, Moment};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum HeapBy {
    /// The stack that allocated the blocks
    #[value(alias = "cost-center", alias = "stack")]
    CostCentre,
    /// The module of the function that did
    Module,
    /// The blocks' type; needs --retainers, or GHC's -hy
    Type,
    /// Who holds the blocks; needs --retainers, or GHC's -hr
    Retainer,
    /// All that is resident: blocks, the allocator's free space, mappings, stacks and files
    Rss,
    /// GHC's -hd
    Description,
    /// GHC's -hT
    ClosureType,
    /// GHC's -hi
    InfoTable,
    /// GHC's -hb
    Biography,
    /// GHC's -he
    Era,
}

impl From<HeapBy> for Breakdown {
    fn from(by: HeapBy) -> Self {
        match by {
            HeapBy::CostCentre => Self::CostCentre,
            HeapBy::Module => Self::Module,
            HeapBy::Type => Self::Type,
            HeapBy::Retainer => Self::Retainer,
            HeapBy::Rss => Self::Rss,
            HeapBy::Description => Self::Description,
            HeapBy::ClosureType => Self::ClosureType,
            HeapBy::InfoTable => Self::InfoTable,
            HeapBy::Biography => Self::Biography,
            HeapBy::Era => Self::Era,
        }
    }
}

/// What stacks are weighed by, or what the heap's bands are.
#[derive(Clone, Copy)]
pub enum By {
    Stacks(Measure),
    Heap(HeapBy),
}

impl clap::ValueEnum for By {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: std::sync::LazyLock<Vec<By>> = std::sync::LazyLock::new(|| {
            let breakdowns = HeapBy::value_variants().iter().copied().map(By::Heap);
            Measure::ALL.into_iter().map(By::Stacks).chain(breakdowns).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
        let measure = match self {
            Self::Stacks(measure) => *measure,
            Self::Heap(by) => return by.to_possible_value(),
        };
        Some(clap::builder::PossibleValue::new(measure.name()).help(match measure {
            Measure::Time => "Stacks by time",
            Measure::Entries => "Stacks by entries",
            Measure::Bytes => "Stacks by bytes allocated",
            Measure::Blocks => "Stacks by blocks allocated",
            Measure::Live => "Stacks by the bytes that were live at a census",
            Measure::Wait => "Stacks by time off the CPU, each ending with its reason",
            Measure::Wall => "Stacks by time on and off the CPU",
        }))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Census {
    Largest,
    Last,
}

impl From<Census> for Moment {
    fn from(census: Census) -> Self {
        match census {
            Census::Largest => Self::Largest,
            Census::Last => Self::Last,
        }
    }
}
