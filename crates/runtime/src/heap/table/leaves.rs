//! The pages of the table: mapped as they are first written, and given back by a *sweep* once empty.
//!
//! A writer takes no lock. It looks whether a sweep has begun since before its write, and if so writes
//! again. The sweep's barrier makes sure that either it sees the write, or the writer sees it.

use crate::heap::{PRIVATE, SHARED};
use crate::memory::{Zeroed, on_demand};
use crate::{process, sys, thread};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64, compiler_fence};
use costscope_wire::table::{BRANCHES, FAN_OUT, LeafRef};

type Directory = [AtomicU64; BRANCHES];
type Branch = [LeafRef; FAN_OUT];

/// Counts the starts and ends of sweeps, so it is odd during one.
static SWEEPS: AtomicU32 = AtomicU32::new(0);

fn directory() -> Option<&'static Directory> {
    on_demand::get(&PRIVATE.directory)
}

/// Sets up the table of a new image or a child of `fork`, which has only the calling thread.
pub fn create() -> Option<()> {
    SWEEPS.store(0, Relaxed);
    sys::prepare_barrier();
    on_demand::get_or_map::<Directory>(&PRIVATE.directory).map(drop)
}

#[inline(always)]
pub fn reference(leaf: usize) -> Option<&'static LeafRef> {
    Some(&on_demand::get::<Branch>(directory()?.get(leaf / FAN_OUT)?)?[leaf % FAN_OUT])
}

/// A leaf, if this page of it is in use. Reading an unused page would cost a fault for nothing.
#[inline(always)]
pub fn with_page<Leaf: Zeroed>(leaf: usize, page: usize) -> Option<&'static Leaf> {
    let LeafRef { address, touched } = reference(leaf)?;
    (touched.load(Acquire) & 1 << page != 0).then(|| on_demand::get(address))?
}

/// A leaf in which this page is to be written.
pub fn to_write<Leaf: Zeroed>(leaf: usize, page: usize) -> Option<&'static Leaf> {
    with_page(leaf, page).or_else(|| process::or_out_of_memory(add_page(leaf, page)))
}

#[cold]
fn add_page<Leaf: Zeroed>(leaf: usize, page: usize) -> Option<&'static Leaf> {
    on_demand::get_or_map::<Branch>(directory()?.get(leaf / FAN_OUT)?)?;
    let LeafRef { address, touched } = reference(leaf)?;
    let slots = on_demand::get_or_map(address)?;
    if touched.fetch_or(1 << page, Release) & 1 << page == 0 {
        SHARED.get()?.table_pages.fetch_add(1, Relaxed);
    }
    Some(slots)
}

/// The number of each leaf that has pages in use, with a bit for each of those.
pub fn all() -> impl Iterator<Item = (usize, u64)> {
    let branches = directory().into_iter().flatten().enumerate();
    branches
        .filter_map(|(index, branch)| Some((index * FAN_OUT, on_demand::get::<Branch>(branch)?)))
        .flat_map(|(first, branch)| (first..).zip(branch))
        .map(|(leaf, it)| (leaf, it.touched.load(Relaxed)))
        .filter(|&(_, touched)| touched != 0)
}

pub fn pages_in(touched: u64) -> impl Iterator<Item = usize> {
    (0..u64::BITS as usize).filter(move |page| touched & 1 << page != 0)
}

/// Runs `write`, and says too whether no sweep can have dropped what it wrote.
#[inline(always)]
pub fn beside_sweeps<T>(write: impl FnOnce() -> T) -> (T, bool) {
    let before = SWEEPS.load(Acquire);
    let result = write();
    compiler_fence(SeqCst);
    (result, SWEEPS.load(Relaxed) == before & !1)
}

/// Runs `write` until no sweep gets in its way.
pub fn between_sweeps<T>(write: impl Fn() -> T) -> T {
    loop {
        while SWEEPS.load(Acquire) & 1 != 0 {
            sys::yield_now();
        }
        if let (result, true) = beside_sweeps(&write) {
            return result;
        }
    }
}

/// Runs `work`, during which a writer's pages are either seen as written or will be written again.
pub fn sweeping(work: impl FnOnce()) {
    let before = SWEEPS.load(Relaxed) & !1;
    if SWEEPS.compare_exchange(before, before + 1, SeqCst, Relaxed).is_ok() {
        if thread::is_alone() || sys::barrier() {
            work();
        }
        SWEEPS.store(before.wrapping_add(2), Release);
    }
}

/// Gives back some pages of a leaf. Call this while [`sweeping`].
pub fn release(leaf: usize, mut pages: u64) -> Option<()> {
    let LeafRef { address, touched } = reference(leaf)?;
    let released = touched.fetch_and(!pages, Release) & pages;
    SHARED.get()?.table_pages.fetch_sub(released.count_ones().into(), Relaxed);
    while pages != 0 {
        let first = pages.trailing_zeros();
        let count = (pages >> first).trailing_ones();
        on_demand::zero_pages(address, first as usize..(first + count) as usize);
        pages &= u64::MAX.checked_shl(first + count).unwrap_or(0);
    }
    Some(())
}
