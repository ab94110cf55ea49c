//! Unwinding the stacks of another process, for samples, waits and attaching.

mod files;
mod unwinding;

pub use files::{Files, Mapped, open_mapped};
pub use unwinding::{Frame, Space, Stack, Unwinder};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}
