//! ELF and DWARF: which functions a file has, how to patch them, and what its data looks like.

mod annotations;
mod arch;
mod debug;
mod debug_file;
mod dwarf;
mod elf;
mod functions;
mod hooks;
mod image;
mod mapping;
mod plan;
mod sources;
mod unwind;
mod watched;

pub use annotations::Socket;
pub use arch::{CALLEE_SAVED, PROGRAM_COUNTER, STACK_POINTER, instruction_mix, open_calls};
pub use debug::*;
pub use debug_file::DebugFile;
pub use elf::{Elf, Error, Linkage};
pub use functions::{Function, Functions};
pub use hooks::{HiddenAllocator, Hooks, Instrumentation, Role};
pub use image::{Image, Symbol};
pub use mapping::map;
pub use plan::{Plan, Reason, StubRange, Style};
pub use sources::{Position, Sources};
pub use unwind::{FrameRule, Registers, Unwinder, Unwound};
