//! The live heap: sums that the runtime shares, and the tables that only a snapshot shows.

use crate::BUCKETS;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI64, AtomicU16, AtomicU32, AtomicU64};

/// What [`Session::heap_mode`](crate::Session::heap_mode) asks of the runtime.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Hash)]
pub enum HeapMode {
    Off,
    Census,
    Retainers,
}

/// The shared state of one process image's heap.
#[repr(C)]
pub struct Heap {
    /// The live bytes, except for what each thread's [`Tally`] has yet to pool.
    pub live: AtomicI64,
    pub peak: AtomicI64,
    /// Counts the *highs*: the times that the live bytes have passed the last one by a [`HIGH_STEP`].
    pub highs: AtomicU32,
    /// The live bytes at the latest high, and its time by `CLOCK_MONOTONIC`.
    pub high: AtomicI64,
    pub high_ns: AtomicU64,
    /// Unless 0, the process asks for a walk as it comes down from this many live bytes or more.
    pub walk_above: AtomicI64,
    /// How many pages of the table of live blocks are in use.
    pub table_pages: AtomicU64,
    /// The address of the process's [`Private`].
    pub private: AtomicU64,
    /// The offset of each chunk of [`AllocationSite`]s. Chunks double in size, as for nodes.
    pub site_chunks: [AtomicU64; crate::CHUNKS],
    /// The top of a stack of sites that the recorder has found unused. The high half counts
    /// changes.
    spare_sites: AtomicU64,
    pub keeper: Keeper,
}

/// Orders for the task that shares the process's memory and forks its snapshots.
#[repr(C)]
pub struct Keeper {
    /// Nonzero if there is a keeper only while the process waits for a census.
    pub only_visits: AtomicU32,
    /// The keeper's process id, or 0 if there is none. The keeper ends once the recorder clears
    /// this.
    pub pid: AtomicU32,
    /// A futex that counts the snapshots that are wanted.
    pub wanted: AtomicU32,
    /// A futex that counts the snapshots that the keeper has tried to fork.
    pub made: AtomicU32,
    /// A futex with the number of the latest snapshot that lets the recorder read it.
    pub readable: AtomicU32,
    /// The process id of the latest snapshot, or a negated `errno`.
    pub snapshot: AtomicI64,
}

/// The live blocks that one node of one thread allocated. Site 0 takes blocks that got no site.
#[repr(C, align(64))]
pub struct AllocationSite {
    /// The address of the thread's [`Tally`]. Only that thread writes to `own`, so it needs no lock.
    pub owner: AtomicU64,
    /// The bytes and blocks that the owner has counted. This wraps; with `foreign` it sums to what
    /// is live.
    pub own: [AtomicU64; 2],
    /// All the bytes that were ever allocated here, and the least and greatest size.
    pub allocated: AtomicU64,
    pub size_range: [AtomicU32; 2],
    /// The blocks that the owner has freed before it allocated again.
    pub short_lived: AtomicU64,
    /// The number of the high that `at_high` is for.
    pub high: AtomicU32,
    /// How many blocks have been sampled in a row, and how many to pass over before the next.
    pub sampled: AtomicU16,
    pub until_sample: AtomicU16,
    /// The bytes that `realloc` has copied to this site's blocks.
    pub copied: AtomicU64,
    /// The blocks by [`size_bucket`](crate::size_bucket), and the freed ones by [`age_bucket`](crate::age_bucket). These wrap.
    pub sizes: [AtomicU32; BUCKETS],
    pub ages: [AtomicU32; BUCKETS],
    /// The bytes and blocks that other threads have counted. This wraps, as `own` does.
    pub foreign: [AtomicU64; 2],
    /// What was live at a high. The first change after one saves this, so a high itself costs nothing.
    pub at_high: [AtomicU64; 2],
    /// How many of the process's mappings were made here.
    pub mappings: AtomicU32,
    pub node: AtomicU32,
    /// The id of the thread's previous site or, in a spare site, of the next spare.
    pub next: AtomicU32,
}

const _: () = assert!(size_of::<AllocationSite>() == 192);

impl Heap {
    pub fn push_spare(&self, id: u32, site: &AllocationSite) {
        let _ = self.spare_sites.fetch_update(Release, Relaxed, |head| {
            site.next.store(head as u32, Relaxed);
            Some(Self::changed(head, id))
        });
    }

    pub fn pop_spare<'a>(&self, site: impl Fn(u32) -> Option<&'a AllocationSite>) -> Option<u32> {
        let popped = self.spare_sites.fetch_update(AcqRel, Acquire, |head| {
            let next = (head as u32 != 0).then(|| site(head as u32))??.next.load(Relaxed);
            Some(Self::changed(head, next))
        });
        popped.ok().map(|head| head as u32)
    }

    fn changed(head: u64, top: u32) -> u64 {
        (head >> 32).wrapping_add(1) << 32 | u64::from(top)
    }
}

/// A thread's part in the census.
#[repr(C, align(64))]
pub struct Tally {
    /// The signed change in live bytes since the thread last added it to [`Heap::live`].
    pub unpooled: AtomicU64,
    /// The highest that `unpooled` has been since the thread last pooled it.
    pub highest: AtomicI64,
    /// What `unpooled` must reach for the process to be at a new high, or [`POOL_EVERY`] if that is less.
    pub headroom: AtomicI64,
    /// The address of the block that the thread allocated last.
    pub last_block: AtomicU64,
    pub last_site: AtomicU32,
    /// Nonzero while a block is out of the table for `realloc`.
    pub resizing: AtomicU32,
    pub thread_pointer: AtomicU64,
    /// The block whose `free` waits for the walk of a high, or 0.
    pub freeing: AtomicU64,
    /// The top of the thread's *work stack*, or 0. While the runtime works there, the words from the
    /// top up are the program's [`SAVED_REGISTERS`]. Otherwise the first of them is 0.
    pub work_stack: AtomicU64,
    /// When the thread's latest `epoll_wait`, `select` or `ppoll` with a timeout is to end, by `CLOCK_MONOTONIC`.
    pub wait_end_ns: AtomicU64,
    /// The return slot of the thread's latest `epoll_wait`, `select` or `ppoll` with a timeout.
    pub wait_slot: AtomicU64,
    /// The return address that `wait_slot` held during the wait.
    pub wait_return: AtomicU64,
}

pub const WORK_STACK_LEN: usize = 64 << 10;
/// The DWARF numbers of the registers above a work stack. The stack pointer, which comes first,
/// leads to the address that the runtime returns to. The vector registers follow.
pub const SAVED_REGISTERS: [usize; 16] = [7, 5, 4, 1, 2, 8, 9, 0, 10, 11, 6, 3, 12, 13, 14, 15];

/// A thread adds [`Tally::unpooled`] to the process's sum once it reaches this many bytes either
/// way.
pub const POOL_EVERY: i64 = 64 << 10;

/// The share of the live bytes by which they must rise for a new high.
pub const HIGH_STEP: i64 = 256;
/// The least heap whose highs get walks of their own.
pub const MIN_WALKED_HIGH: i64 = 4 << 20;

/// The start of what the recorder reads from a process's own memory.
#[repr(C)]
pub struct Private {
    /// The offset of the process's [`Heap`]. Any other value means that the process has called
    /// `exec`.
    pub heap: AtomicU64,
    /// The addresses of the [`table`](crate::table)'s directory, and of its classes.
    pub directory: AtomicU64,
    pub classes: AtomicU64,
    /// The address of the first [`LoadedModule`].
    pub modules: AtomicU64,
    /// The address of the array of [`Mapping`](crate::Mapping)s.
    pub mappings: AtomicU64,
    /// How many of those, from the first on, may be in use.
    pub mappings_used: AtomicU64,
}

#[repr(C)]
pub struct LoadedModule {
    pub next: AtomicU64,
    /// The address of the loader's `link_map`, or 0 if the module is gone.
    pub link_map: AtomicU64,
    pub bias: AtomicU64,
    /// The plan's file number, or [`IN_RUNTIME`](crate::IN_RUNTIME) or [`IN_NO_FILE`](crate::IN_NO_FILE).
    pub file: AtomicU64,
}
