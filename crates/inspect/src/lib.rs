//! Looking into another process: stopping its threads, reading its memory and finding its roots.
//!
//! Nothing here needs costscope's runtime. A [`Target`] gives the memory and threads, a
//! [`BlockSource`] gives the live blocks, and [`survey()`] says who holds them. [`inspect_process`] and
//! [`inspect_core`] do all of that, with the blocks from the allocators' own metadata.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod allocators;
mod backtraces;
mod capture;
mod contents;
mod core;
mod deadlocks;
mod futexes;
mod inspection;
mod kernel;
mod live;
mod memory;
mod modules;
pub mod namespaces;
mod options;
mod pages;
pub mod paths;
pub mod proc;
mod ranges;
mod refusal;
pub mod resident;
mod roots;
mod stack_reader;
pub mod stop;
mod survey;
mod target;

pub use self::core::{inspect_core, is_core};
pub use contents::{Newer, TrackedBlock};
pub use futexes::{Circle, FutexWait, circles};
pub use inspection::Findings;
pub use kernel::kernel_words;
pub use live::{Tracker, census_beside, inspect_process};
pub use memory::{NEVER, ProcessMemory};
pub use options::{Error, Options, Step, User};
pub use ranges::Ranges;
pub use refusal::Refusal;
pub use roots::is_allocator_function;
pub use stack_reader::StackReader;
pub use survey::survey;
pub use target::{
    BlockSource, FrozenProcess, LoadedModule, Obstacle, OwnMapping, Target, ThreadState,
};
