//! A profile as it was recorded ([`Profile`]) and as it is shown ([`Tree`]). No I/O.

mod accuracy;
mod address;
mod backtrace;
mod caveat;
mod centre;
mod comparison;
mod ghc;
mod heap;
mod ids;
mod interner;
mod lens;
mod lines;
mod matching;
mod measure;
mod merge;
pub mod naming;
mod pattern;
mod periods;
mod profile;
pub mod recursion;
pub mod simulation;
pub mod tasks;
mod ticks;
mod trace;
mod tree;
mod waits;

pub use accuracy::Accuracy;
pub use address::{Bias, FileAddr, ProcessAddr};
pub use backtrace::{Backtrace, StackFrame};
pub use caveat::{Caveat, CaveatKind, Caveats, Effect};
pub use centre::{Binary, CentreKind, CodeAddress, CostCentre, LeftAlone, Source, Symbol};
pub use comparison::{Change, ComparedNode, Comparison, Side};
pub use ghc::*;
pub use heap::*;
pub use ids::*;
pub use interner::Interner;
pub use lens::{
    Classifier, Lens, Origin, OwnRules, is_of_toolchain, may_have_own_code, own_centres,
    package_of, rust_sources_len,
};
pub use lines::{LineBuilder, Lines, Position, SourceFile};
pub use measure::{Measure, Measures};
pub use merge::{Merger, Unmergeable};
pub use pattern::Pattern;
pub use periods::{Period, Periods};
pub use profile::{
    Call, Counts, Exit, Inconsistent, Mark, Mode, Process, Profile, Run, Thread, Update, sum_counts,
};
pub use ticks::{Tick, TickSite, Ticks};
pub use trace::*;
pub use tree::{Costs, Edge, Inside, Node, Placement, Tree, TreeOptions, WithWaits};
pub use waits::{Deadlock, LockHolder, Wait, WaitReason, Waits};
