//! Censuses of the live heap, and the snapshots and walks that find its holders.

mod attached;
mod block_table;
mod claims;
mod gauge;
mod lifetimes;
mod probe;
mod process;
mod records;
mod root_gaps;
mod schedule;
mod sites;
mod snapshot;
mod stacks;
mod walker;

pub use probe::HeapProbe;
