//! How a recorder commands a runtime that it has put into a running process.
//!
//! A later recorder cleans up after one that was killed, so [`FOOTHOLD_VERSION`] changes whenever
//! anything in this file does.

use crate::PAGE;
use core::sync::atomic::AtomicU64;

/// The name of the memory file that has the arena, the [`Foothold`] and the runtime's image.
pub const ATTACHED_NAME: &str = "costscope-attached";
pub const FOOTHOLD_VERSION: u64 = 1;
/// Where the foothold lies in that file. The image follows it, and the process maps both privately.
pub const FOOTHOLD_OFFSET: u64 = 4 << 20;

/// Where the runtime keeps its state of a thread, from the thread pointer. No library can add
/// thread-local storage without the loader's lock, but glibc leaves the bytes from 128 to 640 unused.
pub const LOCAL_OFFSET: usize = 512;
/// Where that state has the end of the work stack.
pub const WORK_STACK_IN_LOCAL: usize = 40;
/// The word that has the thread's id while the runtime has state for it.
pub const JOINED_OFFSET: usize = LOCAL_OFFSET + 120;

#[repr(C, align(4096))]
pub struct Foothold {
    /// [`FOOTHOLD_VERSION`], or 0 while the runtime has nothing in the process but its image.
    pub version: AtomicU64,
    /// The address of the routine that carries out a command, and keeps every register.
    pub door: AtomicU64,
    /// While this is 1 after a command, the thread waits for as long as its recorder lives. It is 2 before that.
    pub waits: AtomicU64,
    /// The number of a [`Command`], and afterwards of its [`Outcome`].
    pub command: AtomicU64,
    pub len: AtomicU64,
    pub words: [AtomicU64; Self::MAX_WORDS],
    pub mappings_len: AtomicU64,
    /// The runtime's anonymous mappings, each packed into a word. A free slot is 0.
    pub mappings: [AtomicU64; Self::MAX_MAPPINGS],
}

impl Foothold {
    pub const MAX_WORDS: usize = 1000;
    pub const MAX_MAPPINGS: usize = 1 << 16;
    const LEN_BITS: u32 = 28;

    pub fn pack(start: usize, len: usize) -> u64 {
        ((start / PAGE) as u64) << Self::LEN_BITS | len.div_ceil(PAGE) as u64
    }

    pub fn unpack(word: u64) -> core::ops::Range<u64> {
        let start = (word >> Self::LEN_BITS).wrapping_mul(PAGE as u64);
        start..start.saturating_add(word % (1 << Self::LEN_BITS) * PAGE as u64)
    }
}

numbered! {
    /// What a stopped thread is to do, while all others stand still. Each can be repeated.
    Command {
        /// Writes every module's stubs. Takes the session's address, the ids of the process and its parent, whether
        /// it is in another namespace, its seccomp chain, the end of the first thread's stack, and its command's bytes.
        Begin,
        /// Takes thread pointers, and clears each thread's state.
        Clear,
        /// Changes each address in the middle of moved instructions to that of their copy.
        MoveIn,
        Patch,
        /// Starts this thread's ticks. Takes its `rip`, `rsp` and `rbp`.
        Join,
        /// Changes each address that is no instruction's in the original code to one that stays valid.
        MoveOut,
        /// Restores the code and the signals' handlers, and stops the ticks.
        Unpatch,
        /// Changes the address of each `syscall` in a stub to the original's.
        MoveBack,
        /// Gives this thread its signal stack back.
        Leave,
        /// Frees the anonymous mappings, and those whose start and length it takes.
        Finish,
    }
}

numbered! {
    Outcome {
        Done,
        /// The loader is in the middle of a change.
        Busy,
        /// The system has refused memory, or a change of code.
        Refused,
        /// Someone else has changed code that the runtime had changed.
        Overwritten,
    }
}
