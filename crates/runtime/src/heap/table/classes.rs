//! The classes: each stands for the site and size of small blocks, and is kept for good.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::table::narrow::CLASSES;

/// Sites that have allocated little share only the last classes, or start-up would take them all.
const FOR_BUSY_SITES: u32 = 0x2000;
const FOR_OTHERS: u32 = CLASSES as u32 - FOR_BUSY_SITES;
const TRIES: u32 = 8;

/// A pair's class is its place in this hash table.
pub static PAIRS: [AtomicU32; CLASSES] = [const { AtomicU32::new(0) }; CLASSES];

#[inline(always)]
pub fn pair_of(class: usize) -> u32 {
    PAIRS.get(class).map_or(0, |pair| pair.load(Relaxed))
}

/// The class of a pair, unless there is no room for it. Gives any number if that is not `is_wanted`,
/// which saves the caller a branch on the size.
#[inline(always)]
pub fn find_or_add(pair: u32, is_busy: bool, is_wanted: bool) -> Option<u16> {
    let (first, count) = if is_busy { (0, FOR_BUSY_SITES) } else { (FOR_BUSY_SITES, FOR_OTHERS) };
    // The last code of all is no class.
    let home = first
        + ((u64::from(pair.wrapping_mul(0x9e37_79b9)) * u64::from(count - TRIES)) >> 32) as u32;
    let found = pair_of(core::hint::select_unpredictable(is_wanted, home as usize, 0));
    // As one comparison, or the compiler would branch on the size after all.
    let difference = core::hint::black_box((found ^ pair) & u32::from(is_wanted).wrapping_neg());
    if difference == 0 { Some(home as u16) } else { search(pair, home) }
}

#[inline(never)]
fn search(pair: u32, home: u32) -> Option<u16> {
    let is_own = |it: &AtomicU32| match it.load(Relaxed) {
        0 => it
            .compare_exchange(0, pair, Relaxed, Relaxed)
            .map_or_else(|other| other == pair, |_| true),
        other => other == pair,
    };
    (home..home + TRIES)
        .find(|&class| PAIRS.get(class as usize).is_some_and(is_own))
        .map(|it| it as u16)
}
