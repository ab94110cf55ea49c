//! What a program's own annotations tell the recorder.

use crate::plan::KEY_STEP;
use crate::{Link, PAGE, Text};
use core::sync::atomic::AtomicU64;

/// The newest version of the interface to annotated programs. Each version only adds to the last.
pub const INTERFACE: u32 = 1;
/// The first word of each socket: a slot in a module that gets the address of the interface's
/// table.
pub const SOCKET_MAGIC: u64 = u64::from_le_bytes(*b"cscope:1");

/// The keys of nodes that stand for a scope rather than a function.
pub mod scope_key {
    use super::KEY_STEP;

    /// The key of `MAIN`, a child of a thread's root that holds the stacks created elsewhere.
    pub const MAIN: u32 = 1 << 31;
    /// The key of deferred work that resumes under a function's node. Its costs go to that node.
    pub const RESUMED: u32 = MAIN + KEY_STEP;
    /// The key that the annotations' own work is charged to.
    pub const OVERHEAD: u32 = RESUMED + KEY_STEP;
    /// Not a key: the recorder's answer for a cost centre that is left out.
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

/// Set in every token, and in no address. A token identifies one opening of a scope: below this bit
/// come a serial number and then an address.
pub const TOKEN_BIT: u64 = 1 << 63;
pub const TOKEN_ADDRESS: u64 = (1 << 47) - 1;

#[repr(C)]
pub struct Mark {
    pub link: Link,
    /// The offset of the [`Thread`](crate::Thread) that set the mark.
    pub thread: AtomicU64,
    /// When the mark was set, by the trace's clock or else by `CLOCK_MONOTONIC`.
    pub time: AtomicU64,
    pub text: Text<1000>,
}

pub const MAX_MARKS: u32 = 100_000;

const _: () = assert!(size_of::<Mark>() <= PAGE);
