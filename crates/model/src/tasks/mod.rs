//! A program as tasks that work, spawn and wait for each other.

mod graph;
mod packing;
mod step;

pub use graph::{
    Cursor, MAX_IDS, MAX_STEP_BYTES, Measured, Names, Origin, TaskGraph, TaskSite, TasksUpdate,
    UNSEEN_LOCKS,
};
pub use packing::StepLog;
pub use step::{Access, Action, Amount, Instructions, Spawn, Step, Work};
