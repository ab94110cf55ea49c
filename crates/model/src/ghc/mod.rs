//! What GHC's own files hold beyond a profile's stacks, counts and marks.

mod heap;
mod maxima;
mod runtime;

pub use heap::{GhcBand, GhcCensus, GhcHeap};
pub use maxima::Maxima;
pub use runtime::{
    Activity, Capability, Generation, HaskellThread, Pause, Runtime, Sparks, Stalls,
};

use crate::{CentreId, Costs, Profile};

/// What only GHC's files have. In their profiles each call is one of GHC's stacks, with the
/// recursion rule already applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ghc {
    /// The number of processors, by which GHC divides the seconds that its report states.
    pub processors: u32,
    /// What a report's percentages are of.
    pub total: Option<Costs>,
    /// The rows of a report's summary, in its order.
    pub summary: Vec<(CentreId, Costs)>,
    /// For each call, its `no.` in the report. Empty for other files.
    pub stack_numbers: Vec<u64>,
    pub retainer_sets: Vec<ListedSet>,
    pub heap: Option<GhcHeap>,
    /// The runtime's statistics, which only an eventlog has.
    pub runtime: Option<Runtime>,
}

/// A retainer set as a `.prof` file lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedSet {
    pub id: u32,
    /// The set's stacks, each innermost first, such as `Main.holdLeft,Main.main`. `MAIN` is empty.
    pub members: Vec<String>,
}

impl Profile {
    pub fn ghc_heap(&self) -> Option<&GhcHeap> {
        self.ghc.as_ref()?.heap.as_ref()
    }

    pub fn ghc_runtime(&self) -> Option<&Runtime> {
        self.ghc.as_ref()?.runtime.as_ref()
    }
}
