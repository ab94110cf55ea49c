//! All that depends on the processor.

mod calls;
#[cfg(feature = "tracer")]
mod cyg_profile;
pub mod doors;
mod routines;
mod site_stub;
mod x86_64;

pub use calls::*;
pub use routines::*;
pub use site_stub::*;
pub use x86_64::*;
