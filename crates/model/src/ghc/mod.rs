//! What GHC's own files hold beyond a profile's stacks, counts and marks.

mod heap;
mod maxima;
mod runtime;

pub use heap::{GhcBand, GhcCensus, GhcHeap};
pub use maxima::Maxima;
pub use runtime::{Activity, Capability, Generation, HaskellThread, Pause, Runtime, Sparks};

use crate::{CentreId, Costs, Profile};

/// In such a profile each call is one of GHC's stacks, to which the recursion rule has been applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ghc {
    /// GHC divides the seconds that its report states by these.
    pub processors: u32,
    /// What a report's percentages are of.
    pub total: Option<Costs>,
    /// The rows of a report's summary, in its order.
    pub summary: Vec<(CentreId, Costs)>,
    /// For each call, its `no.` in the report. Empty for other files.
    pub stack_numbers: Vec<u64>,
    pub retainer_sets: Vec<ListedSet>,
    pub heap: Option<GhcHeap>,
    /// Present for an eventlog.
    pub runtime: Option<Runtime>,
}

/// A retainer set as a `.prof` file lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct ListedSet {
    pub id: u32,
    /// Each is a stack, innermost first, such as `Main.holdLeft,Main.main`. `MAIN` is empty.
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
