//! All that depends on the processor.

mod routines;
mod x86_64;

pub use routines::*;
pub use x86_64::*;
