//! All that depends on the processor.

mod calls;
mod counterparts;
#[cfg(feature = "tracer")]
mod cyg_profile;
pub mod doors;
mod routines;
mod signal_frame;
mod site_stub;
mod work_stack;
mod x86_64;

pub use calls::*;
pub use counterparts::*;
#[cfg(feature = "tracer")]
pub use cyg_profile::trace_hooks;
pub use routines::*;
pub use signal_frame::*;
pub use site_stub::*;
pub use work_stack::*;
pub use x86_64::*;
