//! Keeping track of the live blocks, under `--heap`.

mod highs;
mod lifetimes;
pub mod mappings;
mod sites;
mod table;

pub use highs::pool;

use crate::arch::{self, Entry, local};
use crate::memory::AtomicRef;
use crate::process::{self, Process};
use crate::thread::{self, Thread};
use crate::{keeper, sys};
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};
use costscope_wire::{
    AllocationSite, BlockKind, Heap, HeapMode, MIN_WALKED_HIGH, Node, POOL_EVERY, Private, Tally,
};
use table::Form;

static SHARED: AtomicRef<Heap> = AtomicRef::none();
pub static PRIVATE: Private = Private {
    heap: AtomicU64::new(0),
    directory: AtomicU64::new(0),
    classes: AtomicU64::new(0),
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
    highs::begin(heap, inherited);
    mappings::create();

    process.admit_recorder();
    let session = process.arena.session;
    if session.wants(HeapMode::Retainers) && process.pid() != 0 {
        keeper::start(session, &heap.keeper);
        if session.walks_highs.load(Relaxed) != 0 && heap.keeper.pid.load(Relaxed) != 0 {
            heap.walk_above.store(MIN_WALKED_HIGH.max(2 * inherited), Relaxed);
        }
    }
    Some(block.offset)
}

/// The id of the allocation site for one of this thread's nodes, or 0.
#[inline]
pub fn site_of(node: &Node) -> u32 {
    local().tally.get().and_then(|tally| sites::of(node, tally)).unwrap_or(0)
}

/// Adds a block that `node` of this thread has allocated, and into which `realloc` has `copied` so many
/// bytes. `is_spaced` is the allocator's flag.
#[inline]
pub fn allocated(
    address: u64,
    size: u64,
    node: &Node,
    (is_spaced, copied): (bool, u64),
) -> Option<()> {
    let tally = local().tally.get()?;
    let block = Block { address, size, site: sites::of(node, tally).unwrap_or(0) };
    let site = sites::get(block.site)?;
    insert(block, Form::of(block, is_spaced, lifetimes::is_busy(site)))?;
    lifetimes::allocated(block, site, tally);
    if copied > 0 {
        arch::add_on_this_thread(&site.copied, copied);
    }
    count(site, size, 1, Some(tally));
    Some(())
}

/// Puts back a block that was not freed after all.
pub fn restore(block: Block) -> Option<()> {
    insert(block, Form::of(block, false, false))?;
    count(sites::get(block.site)?, block.size, 1, local().tally.get());
    Some(())
}

#[inline(always)]
fn insert(block: Block, form: Form) -> Option<()> {
    table::insert_quickly(block, form).or_else(|| replace(block, form))
}

/// Inserts a block the slow way, removing any stale block in its place. One may still be in the
/// table, as when mimalloc has destroyed a whole heap.
#[cold]
fn replace(block: Block, form: Form) -> Option<()> {
    [block.address].into_iter().chain(table::rival(block.address, form)).for_each(forget);
    table::write(block, form)
}

/// Takes out a block whose lifetime is not to be counted.
fn forget(address: u64) {
    if let Some(block) = table::remove(address) {
        table::take_birth(address);
        sites::get(block.site).inspect(|site| {
            _ = count(site, block.size.wrapping_neg(), u64::MAX, local().tally.get())
        });
    }
}

/// Takes a block out of the table, and says whether the thread has then pooled its sum.
#[inline(always)]
fn take(address: u64) -> Option<(Block, bool)> {
    thread::current()?;
    let block = table::remove(address)?;
    let site = sites::get(block.site)?;
    lifetimes::count_age(address, site);
    Some((block, count_free(address, block.size, site, local().tally.get())))
}

#[inline(always)]
fn count_free(address: u64, size: u64, site: &AllocationSite, tally: Option<&Tally>) -> bool {
    tally.filter(|tally| owns(tally, site)).inspect(|owner| lifetimes::freed(address, site, owner));
    count(site, size.wrapping_neg(), u64::MAX, tally)
}

/// Takes a block out of the table before it is freed, since another thread may get its address at
/// once.
#[inline(always)]
pub fn freeing(address: u64) -> Option<()> {
    let tally = local().tally.get().filter(|_| process::get().is_some_and(|it| !it.has_forked()));
    if tally.is_some()
        && let Some((site, size)) = table::remove_quickly(address)
    {
        let has_pooled = count_free(address, size, sites::get(site)?, tally);
        return if has_pooled { falling(address, size, site) } else { Some(()) };
    }
    freeing_slowly(address)
}

#[inline(never)]
fn freeing_slowly(address: u64) -> Option<()> {
    let (Block { size, site, .. }, true) = take(address)? else { return Some(()) };
    falling(address, size, site)
}

#[cold]
fn falling(address: u64, size: u64, site: u32) -> Option<()> {
    let (heap, process) = (SHARED.get()?, process::get()?);
    // The block is still there to be walked, and so most likely is what has held it.
    if highs::is_leaving_high(heap, size) && thread::current()?.is_the_caller() {
        let note = |address| local().tally.get().inspect(|it| it.freeing.store(address, Release));
        restore(Block { address, size, site });
        note(address);
        arch::on_own_stack(|| process.ask(BlockKind::HighRequest));
        note(0);
        forget(address);
    }
    highs::sweep_if_due(heap);
    Some(())
}

/// As [`freeing`], of a block that may only move, or that a pool is done with.
#[inline(never)]
pub fn retire(address: u64) -> Option<Block> {
    Some(take(address)?.0)
}

pub fn retire_all(range: Range<u64>) {
    table::for_each_in(range, |address| _ = retire(address));
    SHARED.get().inspect(|heap| highs::sweep_if_due(heap));
}

/// Takes out any block whose record has the slot for `address`. Such a block is the start of a
/// pool that the program has not declared.
pub fn retire_around(address: u64) {
    table::blocks_over(address).for_each(|start| _ = retire(start));
}

#[inline(always)]
fn owns(tally: &Tally, site: &AllocationSite) -> bool {
    site.owner.load(Relaxed) == core::ptr::from_ref(tally) as u64
}

/// Adds to a site's sums and the thread's, and says whether the thread has then pooled its sum.
#[inline(always)]
fn count(site: &AllocationSite, bytes: u64, blocks: u64, tally: Option<&Tally>) -> bool {
    highs::keep(site);
    if tally.is_some_and(|tally| owns(tally, site)) {
        arch::add_on_this_thread(&site.own[0], bytes);
        arch::add_on_this_thread(&site.own[1], blocks);
    } else {
        site.foreign[0].fetch_add(bytes, Relaxed);
        site.foreign[1].fetch_add(blocks, Release);
    }
    let Some(tally) = tally else { return false };
    arch::add_on_this_thread(&tally.unpooled, bytes);
    let unpooled = tally.unpooled.load(Relaxed) as i64;
    if blocks == 1 {
        tally.highest.store(tally.highest.load(Relaxed).max(unpooled), Relaxed);
    }
    !(-POOL_EVERY..tally.headroom.load(Relaxed)).contains(&unpooled) && pool(tally).is_some()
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
    let tally = local().tally.get().filter(|_| is_tracked())?;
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
