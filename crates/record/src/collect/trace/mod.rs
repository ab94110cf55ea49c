//! From each thread's ring of entries and exits to chunks of calls that nest.

mod address_space;
mod balance;
mod caveats;
mod probe;
mod ring_reader;
mod sites;
mod waits;

pub use probe::TraceProbe;
