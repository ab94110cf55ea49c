//! The memory that the recorder shares with the runtime. Every step of a recording uses it.

mod bell;
mod clock;
mod footprint;
pub mod kernel;
mod memory;
mod setup;

pub use bell::{StopOnDrop, answer, on_bell};
pub use clock::{Clock, Span, birth_time_us, kernel_tick, monotonic_ns, thread_cpu_time};
pub use footprint::{Footprint, is_of_memory_file};
pub use memory::{ARENA_NAME, Arena, ArenaOffset, text_of};
pub use setup::{RUNTIME, TRACER, create, create_in};
