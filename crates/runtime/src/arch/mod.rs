//! All that depends on the processor.

#[cfg(feature = "tracer")]
mod cyg_profile;
pub mod doors;
mod routines;
mod x86_64;

pub use routines::*;
pub use x86_64::*;
