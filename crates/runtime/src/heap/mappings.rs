//! The anonymous memory that the program maps for itself. Pools and fibers' stacks there hold blocks.

use super::PRIVATE;
use crate::memory::on_demand;
use crate::process;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::{MAX_MAPPINGS, Mapping, PAGE, Trouble};

type Mappings = [Mapping; MAX_MAPPINGS];

pub fn create() {
    process::or_out_of_memory(on_demand::get_or_map::<Mappings>(&PRIVATE.mappings));
}

fn all() -> &'static [Mapping] {
    on_demand::get::<Mappings>(&PRIVATE.mappings).map_or(&[], |all| all)
}

pub fn pages(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len).saturating_add(PAGE as u64 - 1) / PAGE as u64 * PAGE as u64
}

pub fn add(range: Range<u64>, caller: u64) {
    if all().is_empty() {
        return;
    }
    let claim = |mapping: &Mapping| {
        mapping.start.load(Relaxed) == 0
            && mapping.start.compare_exchange(0, range.start, Acquire, Relaxed).is_ok()
    };
    let Some(index) = all().iter().position(claim) else {
        return process::report(Trouble::TooManyMappings);
    };
    PRIVATE.mappings_used.fetch_max(index as u64 + 1, Relaxed);
    all()[index].caller.store(caller, Relaxed);
    all()[index].end.store(range.end, Release);
}

/// Forgets a range that is about to be unmapped, and returns the `caller` of a mapping that it
/// overlaps.
pub fn remove(gone: Range<u64>) -> Option<u64> {
    let mut found = None;
    for mapping in all().iter().take(PRIVATE.mappings_used.load(Relaxed) as usize) {
        let (end, start) = (mapping.end.load(Acquire), mapping.start.load(Relaxed));
        if end <= gone.start || gone.end <= start || end != mapping.end.load(Acquire) {
            continue;
        }
        let caller = *found.insert(mapping.caller.load(Relaxed));
        if start < gone.start {
            mapping.end.store(gone.start, Relaxed);
            if gone.end < end {
                add(gone.end..end, caller);
            }
        } else if gone.end < end {
            mapping.start.store(gone.end, Relaxed);
        } else {
            mapping.end.store(0, Relaxed);
            mapping.start.store(0, Release);
        }
    }
    found
}
