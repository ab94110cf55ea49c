//! Keeping track of the live blocks, under `--heap`.

pub mod mappings;
mod sites;
mod table;

use crate::arch::{self, Entry, local};
use crate::memory::AtomicRef;
use crate::process::{self, Process};
use crate::thread::{self, Thread};
use crate::{keeper, sys};
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};
use costscope_wire::{BlockKind, Heap, HeapMode, Node, POOL_EVERY, Private, Tally};

static SHARED: AtomicRef<Heap> = AtomicRef::none();
pub static PRIVATE: Private = Private {
    heap: AtomicU64::new(0),
    directory: AtomicU64::new(0),
    modules: AtomicU64::new(0),
    mappings: AtomicU64::new(0),
    mappings_used: AtomicU64::new(0),
};
/// The offset of the process, once it has had its census at exit.
static ENDED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Block {
    /// The block's address, or 0 for no block.
    pub address: u64,
    pub size: u64,
    pub site: u32,
}

pub fn is_tracked() -> bool {
    SHARED.get().is_some()
}

/// Stops tracking the heap: a child of `fork` must not add to its parent's sums, even if it gets
/// none of its own.
pub fn stop() {
    SHARED.set(None);
    local().tally.set(None);
    sites::forget_chunks();
}

/// Starts tracking the heap of a new image or a child of `fork`, and returns its [`Heap`]'s offset.
pub fn begin(process: &Process) -> Option<u64> {
    table::create()?;
    let block = process.arena.take(size_of::<Heap>())?;
    let heap: &Heap = block.head()?;
    heap.private.store(core::ptr::from_ref(&PRIVATE) as u64, Relaxed);
    PRIVATE.heap.store(block.offset, Relaxed);
    SHARED.set(Some(heap));

    // A parent's sums move on after the fork, but the child's copy of its table does not.
    let mut inherited = 0;
    let pages = table::for_each(|block| {
        if let Some(site) = sites::get(block.site) {
            arch::add_on_this_thread(&site.own[0], block.size);
            arch::add_on_this_thread(&site.own[1], 1);
        }
        inherited += block.size as i64;
    });
    heap.table_pages.store(pages, Relaxed);
    heap.live.store(inherited, Relaxed);
    heap.peak.store(inherited, Relaxed);

    if process.arena.session.wants(HeapMode::Retainers) && process.pid() != 0 {
        mappings::create();
        keeper::start(process.arena.session, &heap.keeper);
    }
    Some(block.offset)
}

/// Adds a block that `node` of this thread has allocated.
#[inline]
pub fn allocated(address: u64, size: u64, node: &Node) {
    if let Some(tally) = local().tally.get() {
        restore(Block { address, size, site: sites::of(node, tally).unwrap_or(0) });
    }
}

#[inline(always)]
pub fn restore(block: Block) {
    if table::insert_quickly(block) || replace(block).is_some() {
        count(block.site, block.size, 1);
    }
}

/// Inserts a block the slow way, removing any stale block at its address. One may still be in the
/// table, as when mimalloc has destroyed a whole heap.
#[cold]
fn replace(block: Block) -> Option<()> {
    remove(block.address);
    table::insert_slowly(block)
}

/// Takes a block out of the table before it is freed, since another thread may get its address at
/// once.
#[inline(always)]
pub fn retire(address: u64) -> Option<Block> {
    if local().tally.get().is_none() || process::get()?.has_forked() {
        thread::current()?;
    }
    remove(address)
}

pub fn retire_all(range: Range<u64>) {
    table::for_each_in(range, |address| _ = retire(address));
}

/// Takes out any block whose size is kept in the slot for `address`. Such a block is the start of a
/// pool that the program has not declared.
pub fn retire_around(address: u64) {
    table::large_blocks_over(address).for_each(|start| _ = retire(start));
}

#[inline(always)]
fn remove(address: u64) -> Option<Block> {
    let block = table::remove(address)?;
    count(block.site, block.size.wrapping_neg(), 1u64.wrapping_neg());
    Some(block)
}

#[inline(always)]
fn count(site: u32, bytes: u64, blocks: u64) -> Option<()> {
    let (site, tally) = (sites::get(site)?, local().tally.get());
    if tally.is_some_and(|tally| site.owner.load(Relaxed) == core::ptr::from_ref(tally) as u64) {
        arch::add_on_this_thread(&site.own[0], bytes);
        arch::add_on_this_thread(&site.own[1], blocks);
    } else {
        site.foreign[0].fetch_add(bytes, Relaxed);
        site.foreign[1].fetch_add(blocks, Release);
    }
    let tally = tally?;
    arch::add_on_this_thread(&tally.unpooled, bytes);
    let unpooled = tally.unpooled.load(Relaxed) as i64;
    tally.highest.store(tally.highest.load(Relaxed).max(unpooled), Relaxed);
    if !(-POOL_EVERY..POOL_EVERY).contains(&unpooled) {
        pool(tally);
    }
    Some(())
}

/// Adds a thread's sum to the process's. Only that thread may call this, until it is gone.
#[inline(never)]
pub fn pool(tally: &Tally) {
    if let Some(heap) = SHARED.get() {
        let before = heap.live.fetch_add(tally.unpooled.swap(0, Relaxed) as i64, Relaxed);
        heap.peak.fetch_max(before.wrapping_add(tally.highest.swap(0, Relaxed)), Relaxed);
    }
}

/// Notes whether the thread has a block out of the table for `realloc`, and returns the previous
/// note.
pub fn note_resizing(is_resizing: bool) -> bool {
    local().tally.get().is_some_and(|tally| {
        let before = tally.resizing.load(Relaxed) != 0;
        compiler_fence(SeqCst);
        tally.resizing.store(is_resizing.into(), Relaxed);
        compiler_fence(SeqCst);
        before
    })
}

/// Notes when a wait is to end, so that the recorder can interrupt and restart it.
pub fn note_wait(entry: Entry, timeout_ns: impl FnOnce() -> Option<u64>) -> Option<()> {
    let tally = local().tally.get().filter(|_| PRIVATE.mappings.load(Relaxed) != 0)?;
    let end_ns = timeout_ns()?.saturating_add(sys::now_ns(sys::Clock::Monotonic));
    tally.wait_end_ns.store(end_ns, Relaxed);
    tally.wait_slot.store(entry.slot as u64, Relaxed);
    tally.wait_return.store(entry.return_address as u64, Relaxed);
    Some(())
}

/// Asks for a census, and waits for it.
pub fn ask_for_census(process: &Process, kind: BlockKind) {
    match SHARED.get().filter(|heap| heap.keeper.only_visits.load(Relaxed) != 0) {
        Some(heap) => keeper::visit(process.arena.session, &heap.keeper, || process.ask(kind)),
        None => process.ask(kind),
    }
}

/// Asks for the process's census at exit, once, and waits for it.
pub fn ending(thread: &Thread) {
    if let Some(process) = process::get().filter(|_| is_tracked() && thread.is_the_caller())
        && ENDED.swap(process.offset(), Relaxed) != process.offset()
    {
        ask_for_census(process, BlockKind::EndRequest);
    }
}
