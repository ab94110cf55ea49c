//! Step 3: reading what the runtime has counted, while the program runs and after it has gone.
//!
//! The [`Collector`] keeps one table of processes and threads. A [`probe::Probe`] for each thing that is
//! measured reads from that table, and adds rows to the profile builder.

mod checkpoint;
mod collector;
mod counts;
mod heap;
mod probe;
mod processes;
mod profile_builder;
mod tasks;
mod throttle;
mod trace;
mod tree_reader;
mod troubles;
mod waits;

pub use checkpoint::{Batch, CentreKey, Checkpoint};
pub use collector::Collector;
pub use counts::CountProbe;
pub use heap::HeapProbe;
pub use probe::Probes;
pub use tasks::TaskProbe;
pub use trace::TraceProbe;
pub use waits::WaitProbe;
