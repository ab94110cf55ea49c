//! What lets the recorder find the stack of a waiting thread, and that of a lock's holder.

use crate::{CHUNKS, PAGE, chunk_nodes};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Where the program has a thread's shadow and nodes.
#[repr(C)]
pub struct ShadowView {
    /// The range of the window over the thread's own stack, and what turns an address there into its cell's.
    pub window: [AtomicU64; 3],
    /// The cell of the code that runs under no cost centre.
    pub base: AtomicU64,
    pub chunks: [AtomicU64; CHUNKS],
}

impl ShadowView {
    pub fn cell(&self, slot: u64) -> Option<u64> {
        let [low, high, distance] = self.window.each_ref().map(|it| it.load(Relaxed));
        (low..high).contains(&slot).then_some(slot.wrapping_add(distance))
    }

    /// The index of the node at an address.
    pub fn node(&self, address: u64) -> Option<u32> {
        let mut first = 0;
        self.chunks.iter().enumerate().find_map(|(chunk, start)| {
            let place =
                address.wrapping_sub(start.load(Relaxed)) as usize / size_of::<crate::Node>();
            first += chunk_nodes(chunk);
            (start.load(Relaxed) != 0 && place < chunk_nodes(chunk))
                .then(|| (first - chunk_nodes(chunk) + place) as u32)
        })
    }
}

/// A futex that the recorder has seen a thread wait on, and the first thread that has woken it since.
#[repr(C)]
pub struct Watch {
    futex: AtomicU64,
    waker: AtomicU64,
}

#[repr(C)]
pub struct Watches([Watch; 256]);

/// One futex's place among the [`Watches`], which another may take over.
pub struct WatchOf<'a>(&'a Watch, u64);

impl Watches {
    pub fn of(&self, pid: u32, address: u64) -> WatchOf<'_> {
        let key = address ^ u64::from(pid) << 42;
        WatchOf(&self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize], key)
    }
}

impl WatchOf<'_> {
    pub fn arm(&self) {
        self.0.futex.store(0, Release);
        self.0.waker.store(0, Release);
        self.0.futex.store(self.1, Release);
    }

    pub fn is_armed(&self) -> bool {
        self.0.futex.load(Acquire) == self.1 && self.0.waker.load(Acquire) == 0
    }

    /// `thread` is the offset of the waker's [`Thread`](crate::Thread).
    pub fn fire(&self, thread: u64, node: u32) {
        let waker = (thread / PAGE as u64) << 32 | u64::from(node);
        let _ = self.0.waker.compare_exchange(0, waker, Release, Relaxed);
    }

    /// What [`Self::fire`] was given.
    pub fn waker(&self) -> Option<(u64, u32)> {
        let waker = Some(self.0.waker.load(Acquire))
            .filter(|&it| it != 0 && self.0.futex.load(Acquire) == self.1)?;
        Some(((waker >> 32) * PAGE as u64, waker as u32))
    }
}
