//! A profile as it was recorded ([`Profile`]) and as it is shown ([`Tree`]). No I/O.

mod centre;
mod heap;
mod ids;
pub mod naming;
mod pattern;
mod profile;
pub mod simulation;
pub mod tasks;
mod ticks;
mod trace;
mod tree;

pub use centre::{Binary, CentreKind, CodeAddress, CostCentre, LeftAlone, Source, Symbol};
pub use heap::*;
pub use ids::*;
pub use pattern::Pattern;
pub use profile::{Call, Counts, Exit, Inconsistent, Mark, Process, Profile, Run, Thread, Update};
pub use ticks::{Tick, TickSite, Ticks};
pub use trace::*;
pub use tree::{Costs, Edge, Node, Placement, Tree, TreeOptions};
