//! What each fuzz target does with its input. A target fails by a panic, a hang or a huge allocation.

#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
mod core_file;
mod debug_info;
mod heap_walk;
mod names;
mod planner;
mod readers;
mod recordings;
mod reports;
mod simulation;

#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
pub use core_file::core_file;
pub use debug_info::debug_info;
pub use heap_walk::{build_programs, descriptions, heap_walk};
pub use names::names;
pub use planner::planner;
pub use readers::*;
pub use recordings::{change_a_frame, recording};
