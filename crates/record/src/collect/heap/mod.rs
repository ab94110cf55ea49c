//! Censuses of the live heap, and the snapshots and walks that find its holders.

mod block_table;
mod probe;
mod root_gaps;
mod schedule;
mod sites;
mod snapshot;
mod stacks;
mod walker;

pub use probe::HeapProbe;
