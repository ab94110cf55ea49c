//! What the runtime counts, per process and thread.

use crate::{Link, PAGE, Tally, Text};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// One process image: made by each `fork` and each `exec`.
#[repr(C)]
pub struct Process {
    pub link: Link,
    /// The process id as the recorder sees it, or 0 in a PID namespace where that is unknown.
    pub pid: AtomicU32,
    pub parent_pid: AtomicU32,
    /// The offset of the process that this one is a fork of, or 0 after `exec`.
    pub forked_from: AtomicU64,
    /// The offset of the process's [`Heap`](crate::Heap), once the heap is set up.
    pub heap: AtomicU64,
    /// In a trace: the return address that a signal handler gets.
    pub signal_return: AtomicU64,
    /// In a trace: the return address that a fiber's first function gets.
    pub context_return: AtomicU64,
    /// When the process image started, by `CLOCK_MONOTONIC`.
    pub started_ns: AtomicU64,
    /// In a trace: when the process called `_exit`, or 0.
    pub ended_at: AtomicU64,
    /// In a trace: the status that the process passed to `_exit`.
    pub status: AtomicU32,
    /// Nonzero if recording was paused when the process began.
    pub began_paused: AtomicU32,
    /// Nonzero while recording is paused in this process.
    pub is_paused: AtomicU32,
    /// The command line's arguments, each followed by a NUL.
    pub command: Text<4000>,
}

/// One thread. Its first chunk of nodes follows at [`THREAD_LEN`].
#[repr(C)]
pub struct Thread {
    pub link: Link,
    /// The offset of the thread's [`Process`].
    pub process: AtomicU64,
    /// The offset of the thread that started this one or, if `origin_node` is 0, that forked it.
    pub origin_thread: AtomicU64,
    pub origin_node: AtomicU32,
    pub tid: AtomicU32,
    pub name: Text<16>,
    /// In a trace: the offset of the thread's [`Ring`](crate::Ring), once it has one.
    pub ring: AtomicU64,
    /// In a trace: the number of the fork that made the thread, or 0.
    pub fork: AtomicU32,
    /// Set once the thread is gone and the runtime has unmapped its blocks.
    pub retired: AtomicU32,
    /// CPU time from the start of sampling to the thread's end.
    pub cpu_ns: AtomicU64,
    /// Nodes below this index have been handed out, though the last ones may not be filled in yet.
    pub node_count: AtomicU32,
    pub chunks: [AtomicU64; CHUNKS],
    pub ticks_written: AtomicU32,
    pub ticks_read: AtomicU32,
    pub tally: Tally,
    pub shadow: crate::ShadowView,
    pub ticks: [Tick; TICK_RING],
}

pub const THREAD_LEN: usize = 4 * PAGE;
pub const TICK_RING: usize = 512;

#[repr(C)]
pub struct Tick {
    /// The sampled address: as linked if in a module, an offset if in stubs, and otherwise
    /// absolute.
    pub address: AtomicU64,
    /// The plan's file number, possibly with [`IN_STUBS`] or [`IN_HOST`]; or [`IN_RUNTIME`] or [`IN_NO_FILE`].
    pub file: AtomicU32,
    pub node: AtomicU32,
    /// How many intervals the tick stands for: CPU timers fire only on the kernel's own tick.
    pub weight: AtomicU32,
    pub time_ms: AtomicU32,
}

pub const IN_STUBS: u32 = 1 << 31;
/// Added to [`Tick::file`] if the node is a scope's and the tick hit the function that opened it.
pub const IN_HOST: u32 = 1 << 30;
pub const IN_RUNTIME: u32 = u32::MAX;
pub const IN_NO_FILE: u32 = u32::MAX - 1;

/// The calls of one function from one site under one stack. The stubs read this by field offset.
#[repr(C, align(64))]
pub struct Node {
    /// The address of the next node in the same hash bucket.
    pub next: AtomicU64,
    /// The function's key, or a [`scope_key`](crate::scope_key).
    pub function: AtomicU32,
    /// The parent's index, or 0 while the node is being filled in.
    pub parent: AtomicU32,
    pub entries: AtomicU64,
    /// The parent's address, or that of the node that becomes current instead of this one, with flags.
    pub up: AtomicU64,
    /// The address of the hash buckets for the children of the node that becomes current.
    pub buckets: AtomicU64,
    /// The low half of the call's return address, which tells it from the parent's other calls.
    pub site: AtomicU32,
    /// Where the call returns to in the cost centre that made it: an offset in a module, added to that
    /// module's [`first_place`](crate::plan::Header::first_place). 0 if that is not known.
    pub place: AtomicU32,
    pub bytes: AtomicU64,
    pub blocks: AtomicU64,
}

impl Node {
    /// Added to [`Self::up`] if the function was jumped to.
    pub const TAIL_CALL: u64 = 2;
}

const _: () = assert!(size_of::<Node>() == 64);
const _: () = assert!(size_of::<Thread>() <= THREAD_LEN && size_of::<Process>() <= PAGE);

/// The index of a thread's root node. Index 0 is unused.
pub const ROOT: u32 = 1;

/// Beyond this many stacks, the calls of one function from one node share a stack whatever their site.
/// A compiler has millions of stacks even so.
pub const MAX_NODES_BY_SITE: u32 = 1 << 17;

/// The most chunks of nodes that a thread can have. Each is twice the size of the one before.
pub const CHUNKS: usize = 17;
const FIRST_CHUNK_NODES: usize = 256;

pub const fn chunk_nodes(chunk: usize) -> usize {
    FIRST_CHUNK_NODES << chunk
}

/// The chunk that holds a node, and the node's index in that chunk.
pub const fn locate_node(index: u32) -> (usize, usize) {
    let shifted = index as usize + FIRST_CHUNK_NODES;
    let chunk = (shifted.ilog2() - FIRST_CHUNK_NODES.ilog2()) as usize;
    (chunk, shifted - chunk_nodes(chunk))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_fill_each_chunk_in_turn() {
        assert_eq!(
            [0, 255, 256, 767, 768].map(locate_node),
            [(0, 0), (0, 255), (1, 0), (1, 511), (2, 0)]
        );
    }
}
