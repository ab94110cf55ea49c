//! What a program's own annotations tell the recorder.

use crate::plan::KEY_STEP;
use crate::{Link, PAGE, Text};
use core::sync::atomic::AtomicU64;

/// The newest version of the interface to annotated programs. Each version only adds to the last.
pub const INTERFACE: u32 = 1;
/// Starts each socket: a place in a module that is to get the address of the interface's table.
pub const SOCKET_MAGIC: u64 = u64::from_le_bytes(*b"cscope:1");

/// The keys of nodes that are no function's.
pub mod scope_key {
    use super::KEY_STEP;

    /// Under a thread's root: `MAIN`, for stacks that were created elsewhere.
    pub const MAIN: u32 = 1 << 31;
    /// Deferred work that goes on under a function's node, and whose costs are that node's.
    pub const RESUMED: u32 = MAIN + KEY_STEP;
    /// The annotations' own work.
    pub const OVERHEAD: u32 = RESUMED + KEY_STEP;
    /// Not a key: the answer for a cost centre that is left out.
    pub const LEFT_OUT: u32 = 1;

    const FIRST_NAMED: u32 = OVERHEAD + KEY_STEP;

    pub fn is_scope(key: u32) -> bool {
        key >= MAIN
    }

    pub fn of_index(index: usize) -> Option<u32> {
        u32::try_from(index).ok()?.checked_mul(KEY_STEP)?.checked_add(FIRST_NAMED)
    }

    pub fn index(key: u32) -> Option<usize> {
        Some((key.checked_sub(FIRST_NAMED)? / KEY_STEP) as usize)
    }
}

/// A token tells one opening of a scope from the others. It has this bit, which no address does, then
/// a serial number, and then an address in its low bits.
pub const TOKEN_BIT: u64 = 1 << 63;
pub const TOKEN_ADDRESS: u64 = (1 << 47) - 1;

#[repr(C)]
pub struct Mark {
    pub link: Link,
    /// The offset of its [`Thread`](crate::Thread).
    pub thread: AtomicU64,
    /// By the trace's clock, or else by `CLOCK_MONOTONIC`.
    pub time: AtomicU64,
    pub text: Text<1000>,
}

pub const MAX_MARKS: u32 = 100_000;

const _: () = assert!(size_of::<Mark>() <= PAGE);
