//! ELF and DWARF: which functions a file has, how to patch them, and what its data looks like.

mod allocators;
mod analysis;
mod annotations;
mod arch;
mod blocking;
mod debug;
mod debug_file;
pub mod debuginfod;
mod definition;
mod dwarf;
mod elf;
mod file;
mod functions;
mod hooks;
mod hosts;
mod image;
mod link;
mod locator;
mod mapping;
mod plan;
mod receivers;
mod recorded;
mod rust_locks;
#[cfg(test)]
mod sketch;
mod source_text;
mod suspensions;
mod symboliser;
mod unwind;
mod watched;
mod wrappers;

pub use analysis::{Analysis, BlindSpot, Contents, Purpose};
pub use arch::{
    CALLEE_SAVED, FRAME_POINTER, PROGRAM_COUNTER, STACK_POINTER, instruction_mix, open_calls,
};
pub use debug::*;
pub use debug_file::DebugFile;
pub use elf::{Elf, Error, Linkage};
pub use file::{BinaryFile, Identity};
pub use functions::{Function, Functions};
pub use hooks::{HiddenAllocator, Hooks, Instrumentation, Role};
pub use image::{Image, Symbol};
pub use locator::Locator;
pub use mapping::map;
pub use plan::{Plan, Reason, StubRange, Style};
pub use receivers::{FrameValue, Receivers};
pub use recorded::{SourceFiles, add_debug_info};
pub use symboliser::{SourceFrame, Symboliser, function_centre};
pub use unwind::{FrameRule, Registers, Unwinder, Unwound};
pub use wrappers::{Supplier, WrapperFinder};
