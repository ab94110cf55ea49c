//! The process's live bytes: their highs, and what is due as they fall.

use super::{SHARED, table};
use crate::{process, sys};
use core::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use core::sync::atomic::{AtomicI64, AtomicU32};
use costscope_wire::{AllocationSite, HIGH_STEP, Heap, POOL_EVERY, Tally};

/// A copy of [`Heap::highs`], in a cache line that is seldom written.
static HIGHS: AtomicU32 = AtomicU32::new(0);
/// The most live bytes since the table was last swept.
static UNSWEPT: AtomicI64 = AtomicI64::new(0);

/// Starts a process with these live bytes, which are its first high.
pub fn begin(heap: &Heap, live: i64) {
    [&heap.live, &heap.peak, &UNSWEPT].iter().for_each(|it| it.store(live, Relaxed));
    heap.high.store(live, Relaxed);
    HIGHS.store(0, Relaxed);
    count_high(heap);
}

fn count_high(heap: &Heap) {
    heap.high_ns.store(sys::now_ns(sys::Clock::Monotonic), Relaxed);
    heap.highs.fetch_max(HIGHS.fetch_add(1, AcqRel) + 1, Release);
}

/// Call this before a site's sums change.
#[inline(always)]
pub fn keep(site: &AllocationSite) {
    if site.high.load(Relaxed) != HIGHS.load(Relaxed) {
        save(site);
    }
}

#[cold]
fn save(site: &AllocationSite) {
    let (saved, latest) = (site.high.load(Relaxed), HIGHS.load(Relaxed));
    let live =
        [0, 1].map(|it| site.own[it].load(Relaxed).wrapping_add(site.foreign[it].load(Relaxed)));
    // Whoever comes first has read the sums before anyone could change them.
    if saved != latest && site.high.compare_exchange(saved, latest, AcqRel, Relaxed).is_ok() {
        site.at_high.iter().zip(live).for_each(|(it, live)| it.store(live, Relaxed));
    }
}

/// Adds a thread's sum to the process's. Only that thread may call this, until it is gone.
#[inline(never)]
pub fn pool(tally: &Tally) -> Option<()> {
    let (heap, change) = (SHARED.get()?, tally.unpooled.swap(0, Relaxed) as i64);
    let before = heap.live.fetch_add(change, Relaxed);
    let (live, highest) =
        (before.wrapping_add(change), before.wrapping_add(tally.highest.swap(0, Relaxed)));
    if highest > UNSWEPT.load(Relaxed) {
        UNSWEPT.fetch_max(highest, Relaxed);
        heap.peak.fetch_max(highest, Relaxed);
    }
    let next = |high: i64| high.saturating_add(high / HIGH_STEP + 1);
    let risen =
        heap.high.fetch_update(Relaxed, Relaxed, |high| (live >= next(high)).then_some(live));
    if risen.is_ok() {
        count_high(heap);
    }
    tally
        .headroom
        .store(next(risen.err().unwrap_or(live)).saturating_sub(live).min(POOL_EVERY), Relaxed);
    Some(())
}

/// Gives back the table's empty pages each time that the heap has shrunk by a quarter.
pub fn sweep_if_due(heap: &Heap) {
    /// A smaller table is not worth the faults that a heap which swings would then cause.
    const MIN_PAGES: u64 = 256;
    let live = heap.live.load(Relaxed);
    let has_shrunk =
        |unswept: i64| (live < unswept / 4 * 3 && unswept > POOL_EVERY).then_some(live);
    if heap.table_pages.load(Relaxed) >= MIN_PAGES
        && UNSWEPT.fetch_update(Relaxed, Relaxed, has_shrunk).is_ok()
    {
        sys::without_signals(table::sweep);
    }
}

/// Whether the free of this many bytes has taken the heap off a high that is yet to be walked. This says
/// so only once.
pub fn is_leaving_high(heap: &Heap, freed: u64) -> bool {
    let (live, high) = (heap.live.load(Relaxed), heap.high.load(Relaxed));
    let is_wanted =
        |least: i64| (least > 0 && live.saturating_add(freed as i64) >= least).then_some(0);
    live < high - high / (HIGH_STEP / 2)
        && process::get().is_some_and(|it| it.pid() != 0)
        && heap.walk_above.fetch_update(Relaxed, Relaxed, is_wanted).is_ok()
}
