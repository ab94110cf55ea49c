//! ELF and DWARF: which functions a file has, where their source is, and how to patch them.

mod arch;
mod debug_file;
mod elf;
mod functions;
mod hooks;
mod mapping;
mod plan;
mod sources;

pub use debug_file::DebugFile;
pub use elf::{Elf, Error, Linkage};
pub use functions::{Function, Functions};
pub use hooks::{HiddenAllocator, Hooks, Role};
pub use mapping::map;
pub use plan::{Plan, Reason, StubRange, Style};
pub use sources::{Position, Sources};
