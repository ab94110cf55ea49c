//! What each fuzz target does with its input. A target fails by a panic, a hang or a huge allocation.

mod debug_info;
mod heap_walk;
mod names;
mod planner;
mod readers;
mod recordings;
mod reports;
mod simulation;

pub use debug_info::debug_info;
pub use heap_walk::{build_programs, descriptions, heap_walk};
pub use names::names;
pub use planner::planner;
pub use readers::*;
pub use recordings::{change_a_frame, recording};
