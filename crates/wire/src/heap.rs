//! The live heap: sums that the runtime shares, and the tables that only a snapshot shows.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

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
    /// How many pages of the table of live blocks have been written to.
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
    pub node: AtomicU32,
    /// The id of the thread's previous site or, in a spare site, of the next spare.
    pub next: AtomicU32,
    /// The bytes and blocks that the owner has counted. This wraps; with `foreign` it sums to what
    /// is live.
    pub own: [AtomicU64; 2],
    /// The bytes and blocks that other threads have counted. This wraps, as `own` does.
    pub foreign: [AtomicU64; 2],
}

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
    pub last_site: AtomicU32,
    /// Nonzero while a block is out of the table for `realloc`.
    pub resizing: AtomicU32,
    pub thread_pointer: AtomicU64,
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

/// The start of what the recorder reads from a process's own memory.
#[repr(C)]
pub struct Private {
    /// The offset of the process's [`Heap`]. Any other value means that the process has called
    /// `exec`.
    pub heap: AtomicU64,
    /// The address of the [`table`]'s directory.
    pub directory: AtomicU64,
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

/// The table of live blocks: one 32-bit slot for every 16 bytes of address space.
///
/// A block's first slot holds its site and, if it is small, its size. A larger one has its size in the
/// next two slots, where no other block can start. So there is no lock, no search and no rehashing.
/// Blocks that start at an odd multiple of 8 have slots of their own, a second *plane*.
pub mod table {
    use core::sync::atomic::AtomicU64;

    pub const STEP: u64 = 16;
    /// A leaf has the slots of one plane for this much address space.
    pub const LEAF_SPAN: u64 = 1 << 20;
    pub const LEAF_SLOTS: usize = (LEAF_SPAN / STEP) as usize;
    pub const PAGE_SLOTS: usize = crate::PAGE / size_of::<u32>();
    /// The number of branches in the directory, and of [`LeafRef`]s in a branch.
    pub const FAN_OUT: usize = 1 << 14;
    pub const MAX_SITES: u32 = 1 << 23;

    const ADDRESS_BITS: u32 = 47;
    const STARTS: u32 = 1 << 31;
    const LARGE: u32 = 0xff;

    #[repr(C)]
    pub struct LeafRef {
        pub address: AtomicU64,
        /// A bit for each of the leaf's pages that has been written to.
        pub touched: AtomicU64,
    }

    /// The leaf and slot numbers for an address, unless it is out of the table's reach.
    #[inline]
    pub fn locate(address: u64) -> Option<(usize, usize)> {
        let leaf = 2 * (address / LEAF_SPAN) + address / 8 % 2;
        (address >> ADDRESS_BITS == 0 && address.is_multiple_of(8))
            .then_some((leaf as usize, (address % LEAF_SPAN / STEP) as usize))
    }

    #[inline]
    pub fn address_of(leaf: usize, slot: usize) -> u64 {
        leaf as u64 / 2 * LEAF_SPAN + slot as u64 * STEP + leaf as u64 % 2 * 8
    }

    /// Encodes a block as its first slot, the next two slots, and whether its size needs the two.
    #[inline]
    pub fn encode(site: u32, size: u64) -> (u32, [u32; 2], bool) {
        let rest = [size as u32 & !STARTS, (size >> 31) as u32 & !STARTS];
        (STARTS | site << 8 | size.min(LARGE.into()) as u32, rest, size >= LARGE.into())
    }

    #[inline]
    pub fn is_start(slot: u32) -> bool {
        slot & STARTS != 0
    }

    /// The site and size of the block that starts at a slot, if one does.
    #[inline]
    pub fn decode(first: u32, rest: impl FnOnce() -> [u32; 2]) -> Option<(u32, u64)> {
        is_start(first).then(|| {
            let [low, high] = rest().map(|slot| u64::from(slot & !STARTS));
            let size = core::hint::select_unpredictable(
                first & LARGE == LARGE,
                high << 31 | low,
                (first & LARGE).into(),
            );
            ((first & !STARTS) >> 8, size)
        })
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn sizes_come_back_and_no_size_slot_looks_like_a_block() {
            for size in [0, 1, 254, 255, 256, (1 << 31) - 1, 1 << 31, u32::MAX.into(), 5 << 40] {
                let (first, rest, is_large) = encode(MAX_SITES - 1, size);
                let stored = if is_large { rest } else { [u32::MAX; 2] };
                assert_eq!(decode(first, || stored), Some((MAX_SITES - 1, size)));
                assert!(rest.iter().all(|&slot| decode(slot, || [0; 2]).is_none()));
            }
        }

        #[test]
        fn every_aligned_address_has_a_slot_of_its_own() {
            for address in [8, 16, LEAF_SPAN - 8, LEAF_SPAN, (1 << 47) - 8] {
                let (leaf, slot) = locate(address).unwrap();
                assert!(leaf < FAN_OUT * FAN_OUT && slot < LEAF_SLOTS);
                assert_eq!(address_of(leaf, slot), address);
            }
            assert_eq!([locate(4), locate(1 << 47)], [None, None]);
        }
    }
}
