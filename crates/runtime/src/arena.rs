//! Blocks of the arena, and requests to the recorder.
//!
//! No descriptor is kept: the program may close or count them, drop privileges or `chroot`.
//! Nor is the whole arena mapped, which would break programs that limit their address space.

#![allow(unsafe_code)]

use crate::sys::{self, HUGE_PAGE};
use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::{BlockKind, Link, PAGE, Plain, Request, SESSION_MAGIC, Session, Trouble};

/// A mapped part of the arena.
#[derive(Clone, Copy)]
pub struct Block {
    pub offset: u64,
    pub address: usize,
    pub len: usize,
}

impl Block {
    pub fn slice<T: Plain>(self, offset: usize, len: usize) -> Option<&'static [T]> {
        let fits =
            offset + len * size_of::<T>() <= self.len && offset.is_multiple_of(align_of::<T>());
        // SAFETY: the range is aligned and inside the mapping, and any bytes are a valid `T`.
        fits.then(|| unsafe {
            core::slice::from_raw_parts((self.address + offset) as *const T, len)
        })
    }

    pub fn head<T: Plain>(self) -> Option<&'static T> {
        self.slice(0, 1)?.first()
    }

    pub fn populate(self) {
        // SAFETY: changes no contents.
        unsafe { sys::advise(self.address, self.len, sys::Advice::PopulateForWriting) }
    }

    /// Replaces the block's shared pages with zeroed pages that are private to this process.
    pub fn make_private(self) {
        // SAFETY: a block holds only atomic integers, which may change to anything.
        unsafe { sys::map_private_over(self.address, self.len) }
    }

    /// # Safety
    /// No reference into the block may be used afterwards.
    pub unsafe fn unmap(self) {
        // SAFETY: the caller's promise.
        unsafe { sys::unmap(self.address, self.len) }
    }
}

#[derive(Clone, Copy)]
pub struct Arena {
    pub session: &'static Session,
}

impl Arena {
    pub fn open(path: &CStr) -> Option<Self> {
        let len = size_of::<Session>();
        let session: &Session =
            Block { offset: 0, address: sys::map_file(path, len)?, len }.head()?;
        (session.magic.load(Relaxed) == SESSION_MAGIC).then_some(Self { session })
    }

    /// Maps a range by stretching a copy of the session's mapping out to it, then dropping the front.
    pub fn map(self, offset: u64, len: usize) -> Option<Block> {
        let len = len.next_multiple_of(PAGE);
        let home = core::ptr::from_ref(self.session) as usize;
        // After `mlockall`, a copy would inherit the lock and fill every page on the way.
        sys::unlock_pages(home, PAGE);
        let (mut from, mut distance, mut stride) = (home, offset as usize, offset as usize);
        loop {
            stride = stride.min(distance);
            let stretched = sys::map_again(from, stride + len);
            if stretched.is_none() && stride > 256 * PAGE {
                // Under a limit on the address space, get there in several strides.
                stride = (stride / 2).next_multiple_of(PAGE);
                continue;
            }
            // SAFETY: these are stepping stones that this loop mapped, and nothing refers to them.
            unsafe {
                if from != home {
                    sys::unmap(from, len);
                }
                sys::unmap(stretched?, stride);
            }
            from = stretched? + stride;
            distance -= stride;
            if distance == 0 {
                return Some(Block { offset, address: from, len });
            }
        }
    }

    /// A new block. Whatever goes without one is missing from the recording, so a failure is reported.
    pub fn take(self, len: usize) -> Option<Block> {
        let block = self.session.take(len).and_then(|offset| self.map(offset, len));
        if block.is_none() {
            self.session.report(Trouble::OutOfMemory);
        }
        block
    }

    /// As [`Self::take`], but aligned so that the block can be made of huge pages.
    pub fn take_aligned(self, len: usize) -> Option<Block> {
        let offset = self.session.take(len + HUGE_PAGE)?.next_multiple_of(HUGE_PAGE as u64);
        let block = self.map(offset, len)?;
        // SAFETY: nothing refers to the block yet.
        let address = unsafe { sys::align_to_huge_page(block.address, block.len) };
        Some(Block { address, ..block })
    }

    /// Hands the recorder a block that this process has no more use for.
    pub fn announce(self, block: Block, link: &Link) {
        self.session.announced.push(block.offset, link);
        // SAFETY: the caller is done with the block.
        unsafe { block.unmap() };
    }

    /// Asks the recorder and waits. Gives nothing if the recorder is gone.
    pub fn ask(self, kind: BlockKind, pid: u32, path: &[u8], address: usize) -> Option<u64> {
        self.post(kind, pid, path, address)?.answer()
    }

    pub fn ask_with(self, kind: BlockKind, pid: u32, fill: impl FnOnce(&Request)) -> Option<u64> {
        self.post_with(kind, pid, fill)?.answer()
    }

    /// Asks the recorder, and leaves the waiting for later.
    pub fn post(self, kind: BlockKind, pid: u32, path: &[u8], address: usize) -> Option<Posted> {
        self.post_with(kind, pid, |request| {
            request.address.store(address as u64, Relaxed);
            request.path.set(path.iter().copied());
        })
    }

    fn post_with(self, kind: BlockKind, pid: u32, fill: impl FnOnce(&Request)) -> Option<Posted> {
        let session = Some(self.session).filter(|session| session.recorder_is_alive())?;
        let block = self.take(size_of::<Request>())?;
        let request: &Request = block.head()?;
        request.link.kind.store(kind as u32, Relaxed);
        request.pid.store(pid, Relaxed);
        fill(request);
        session.requests.push(block.offset, &request.link);
        session.doorbell.fetch_add(1, Release);
        sys::futex_wake(&session.doorbell);
        Some(Posted { session, block, request })
    }
}

/// A request that the recorder may not have answered yet.
pub struct Posted {
    session: &'static Session,
    block: Block,
    request: &'static Request,
}

impl Posted {
    pub fn answer(self) -> Option<u64> {
        let Self { session, block, request } = self;
        while request.answered.load(Acquire) == 0 && session.recorder_is_alive() {
            sys::futex_wait(&request.answered, 0);
        }
        let answer = (request.answered.load(Acquire) != 0).then(|| request.answer.load(Relaxed));
        // SAFETY: neither side reads the request again.
        unsafe {
            sys::advise(block.address, block.len, sys::Advice::Remove);
            block.unmap();
        }
        answer
    }
}

/// Blocks of one size that are mapped many at a time. A `fork` must wipe the words, or two
/// processes would share a block.
pub struct Stock(pub &'static [AtomicU64; 4]);

impl Stock {
    pub fn take(&self, arena: Arena, len: usize) -> Option<Block> {
        const BATCH: usize = 16;
        let [lock, left, offset, address] = self.0;
        if lock.swap(1, Acquire) != 0 {
            return arena.take(len);
        }
        let batch = || arena.map(arena.session.take(BATCH * len)?, BATCH * len);
        if let Some(batch) = (left.load(Relaxed) == 0).then(batch).flatten() {
            left.store(BATCH as u64, Relaxed);
            offset.store(batch.offset, Relaxed);
            address.store(batch.address as u64, Relaxed);
        }
        let block = left.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1)).ok().map(|_| {
            let [offset, address] = [offset, address].map(|it| it.fetch_add(len as u64, Relaxed));
            Block { offset, address: address as usize, len }
        });
        lock.store(0, Release);
        block.or_else(|| arena.take(len))
    }
}
