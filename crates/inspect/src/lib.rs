//! Looking into another process: stopping its threads, reading its memory and finding its roots.
//!
//! Nothing here needs costscope's runtime. A [`Target`] gives the memory and threads, a
//! [`BlockSource`] gives the live blocks, and [`survey()`] says who holds them.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod kernel;
mod memory;
pub mod namespaces;
mod pages;
pub mod proc;
mod refusal;
pub mod resident;
mod roots;
pub mod stop;
mod survey;
mod target;

pub use kernel::kernel_words;
pub use memory::ProcessMemory;
pub use refusal::Refusal;
pub use roots::is_allocator_function;
pub use survey::survey;
pub use target::{
    BlockSource, FrozenProcess, LoadedModule, Obstacle, OwnMapping, Target, ThreadState,
};
