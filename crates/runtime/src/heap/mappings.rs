//! The anonymous memory that the program and its allocator map. Pools and fibers' stacks there hold blocks.

use super::{PRIVATE, sites};
use crate::memory::Growing;
use crate::{arch, process, sys, thread};
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::{Maker, Mapping, Mappings, PAGE};

static IS_LOCKED: AtomicBool = AtomicBool::new(false);
static ROWS: Growing<Mapping> = Growing::new(&PRIVATE.mappings);

fn all() -> Mappings<'static> {
    let count = |Maker { site, .. }, change: i32| {
        (site != 0)
            .then(|| sites::get(site))
            .flatten()
            .inspect(|it| _ = it.mappings.fetch_add(change as u32, Relaxed));
    };
    Mappings { rows: ROWS.get(), used: &PRIVATE.mappings_used, count }
}

/// Starts to keep track in a new process, which has only the calling thread.
pub fn create() {
    // The thread that held the lock at a `fork` is gone.
    if IS_LOCKED.swap(false, Relaxed) {
        all().mend();
    }
    process::or_out_of_memory(make_room());
}

fn make_room() -> Option<()> {
    let Mappings { rows, used, .. } = all();
    if used.load(Relaxed) as usize + Mappings::ROWS_PER_CHANGE > rows.len() {
        ROWS.grow(|larger| all().copy_to(larger))?;
    }
    Some(())
}

fn change<T>(work: impl FnOnce(Mappings) -> Option<T>) -> Option<T> {
    // On the work stack, no handler of the program's can find the lock held.
    let locked = || {
        while IS_LOCKED.swap(true, Acquire) {
            sys::yield_now();
        }
        let result = process::or_out_of_memory(make_room()).and_then(|()| work(all()));
        IS_LOCKED.store(false, Release);
        result
    };
    // This also notices a `fork` that has bypassed glibc.
    (PRIVATE.mappings.load(Relaxed) != 0).then(thread::current)??;
    arch::on_own_stack(locked)
}

pub fn pages(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len).saturating_add(PAGE as u64 - 1) / PAGE as u64 * PAGE as u64
}

pub fn add(range: Range<u64>, maker: Maker) {
    change(|all| {
        all.add(range, maker);
        Some(())
    });
}

/// Forgets a range that is about to be unmapped, and returns the maker of a mapping that it
/// overlaps.
pub fn remove(gone: Range<u64>) -> Option<Maker> {
    change(|all| all.remove(gone))
}
