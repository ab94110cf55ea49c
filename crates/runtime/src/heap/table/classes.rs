//! The classes: each stands for the site and size of small blocks, and is kept for good.

use core::hint::select_unpredictable;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::table::narrow::{CLASSES, SAMPLED};

/// Sites that have allocated little share only the last classes, or start-up would take them all.
const BITS_FOR_BUSY_SITES: u32 = 13;
const _: () = assert!(CLASSES == 3 << (BITS_FOR_BUSY_SITES - 1));
const TRIES: u32 = 8;

/// A pair's class is its place in this hash table.
pub static PAIRS: [AtomicU32; CLASSES] = [const { AtomicU32::new(0) }; CLASSES];

#[inline(always)]
pub fn pair_of(class: usize) -> u32 {
    PAIRS.get(class).map_or(0, |pair| pair.load(Relaxed))
}

#[inline(always)]
fn home(pair: u32) -> u32 {
    pair.wrapping_mul(0x9e37_79b9) >> (u32::BITS - BITS_FOR_BUSY_SITES)
}

/// The class of a pair, unless there is no room for it. Gives any number if that is not `is_wanted`,
/// which saves the caller a branch on the size.
#[inline(always)]
pub fn find_or_add(pair: u32, is_busy: bool, is_wanted: bool) -> Option<u16> {
    let found = pair_of(select_unpredictable(is_wanted, home(pair) as usize, 0));
    let is_found = select_unpredictable(is_wanted, found, pair) == pair;
    if is_found { Some(home(pair) as u16) } else { search(pair, is_busy) }
}

#[inline(never)]
fn search(pair: u32, is_busy: bool) -> Option<u16> {
    let home = if is_busy { home(pair) } else { (1 << BITS_FOR_BUSY_SITES) + home(pair) / 2 };
    let is_own = |it: &AtomicU32| match it.load(Relaxed) {
        0 => it
            .compare_exchange(0, pair, Relaxed, Relaxed)
            .map_or_else(|other| other == pair, |_| true),
        other => other == pair,
    };
    let mut classes = (0..TRIES).map(|step| (home ^ step) as u16).filter(|&class| class != SAMPLED);
    classes.find(|&class| PAIRS.get(usize::from(class)).is_some_and(is_own))
}
