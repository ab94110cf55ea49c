//! From the runtime's ring of task events to a task graph. All guessing is in `builder` and below.

mod builder;
mod jobs;
mod locks;
mod log;
mod openmp;
mod probe;
mod runner;
mod sparks;
#[cfg(test)]
mod tests;
mod threads;
mod unseen;
mod waits;

pub use probe::TaskProbe;
