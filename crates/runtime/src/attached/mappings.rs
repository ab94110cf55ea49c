//! The list of our anonymous mappings, which nothing else tells from the program's.

#![allow(unsafe_code)]

use super::FOOTHOLD;
use crate::sys;
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, AtomicUsize};
use costscope_wire::Foothold;

/// About how many of the used slots are free again.
static FREE: AtomicUsize = AtomicUsize::new(0);

fn slots() -> &'static [AtomicU64] {
    let used = |it: &'static Foothold| {
        &it.mappings[..it.mappings.len().min(it.mappings_len.load(Acquire) as usize)]
    };
    FOOTHOLD.get().map(used).unwrap_or_default()
}

fn replace(old: u64, new: u64) -> bool {
    let mut found = slots().iter().rev().filter(|it| it.load(Relaxed) == old);
    found.any(|it| it.compare_exchange(old, new, AcqRel, Relaxed).is_ok())
}

/// A mapping that finds the list full stays in the process for good.
pub fn add(start: usize, len: usize) {
    let (Some(foothold), word) = (FOOTHOLD.get(), Foothold::pack(start, len)) else { return };
    if FREE.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_err() || !replace(0, word) {
        let mut new = core::iter::from_fn(|| {
            foothold.mappings.get(foothold.mappings_len.fetch_add(1, AcqRel) as usize)
        });
        new.any(|it| it.compare_exchange(0, word, AcqRel, Relaxed).is_ok());
    }
}

pub fn remove(start: usize, len: usize) {
    if replace(Foothold::pack(start, len), 0) {
        FREE.fetch_add(1, Relaxed);
    }
}

pub fn holds(range: Range<usize>) -> bool {
    let mut all = slots().iter().map(|it| Foothold::unpack(it.load(Relaxed)));
    all.any(|it| it.start <= range.start as u64 && range.end as u64 <= it.end)
}

pub(super) fn free_all() {
    while let Some(foothold) = FOOTHOLD.get()
        && let [rest @ .., last] = slots()
    {
        let range = Foothold::unpack(last.load(Relaxed));
        if !range.is_empty() {
            // SAFETY: no thread is in our code, and no code leads there.
            unsafe { sys::unmap(range.start as usize, (range.end - range.start) as usize) };
        }
        foothold.mappings_len.store(rest.len() as u64, Relaxed);
    }
}
