//! Reads and writes [wide records](costscope_wire::table::wide).

use super::leaves;
use crate::heap::Block;
use core::hint::select_unpredictable;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};
use costscope_wire::table::wide::{self, LEAF_SLOTS, PAGE_SLOTS, STEP};

type Leaf = [AtomicU32; LEAF_SLOTS];

/// The slots from this one to the end of its page, if that page is in use.
#[inline(always)]
fn slots_from((leaf, slot): (usize, usize)) -> Option<&'static [AtomicU32]> {
    leaves::with_page::<Leaf>(leaf, slot / PAGE_SLOTS)?.get(slot..=slot | (PAGE_SLOTS - 1))
}

/// Inserts a block, unless its slot is in use or is one of the few that need [`write()`].
#[inline(always)]
pub fn insert_quickly(Block { address, size, site }: Block) -> Option<()> {
    let [first, low, high, ..] = slots_from(wide::locate(address)?)? else { return None };
    (!wide::is_start(first.load(Relaxed))).then_some(())?;
    let ((word, [low_word, high_word], is_large), unused) =
        (wide::encode(site, size), AtomicU32::new(0));
    select_unpredictable(is_large, low, &unused).store(low_word, Relaxed);
    select_unpredictable(is_large, high, &unused).store(high_word, Relaxed);
    first.store(word, Release);
    Some(())
}

pub fn write(Block { address, size, site }: Block) -> Option<()> {
    let (first, [low, high], is_large) = wide::encode(site, size);
    let used = if is_large { 3 } else { 1 };
    [first, low, high].into_iter().enumerate().take(used).rev().try_for_each(|(steps, word)| {
        let (leaf, slot) = wide::locate(address + steps as u64 * STEP)?;
        leaves::to_write::<Leaf>(leaf, slot / PAGE_SLOTS)?
            .get(slot)
            .map(|it| it.store(word, Release))
    })
}

#[inline(always)]
fn block_in(address: u64, slots: &[AtomicU32]) -> Option<Block> {
    let rest = || match slots {
        [_, low, high, ..] => [low.load(Relaxed), high.load(Relaxed)],
        _ => [1, 2].map(|steps| far_slot(address + steps * STEP).unwrap_or(0)),
    };
    let (site, size) = wide::decode(slots.first()?.load(Relaxed), rest)?;
    Some(Block { address, size, site })
}

#[cold]
fn far_slot(address: u64) -> Option<u32> {
    Some(slots_from(wide::locate(address)?)?.first()?.load(Relaxed))
}

pub fn block_at(address: u64) -> Option<Block> {
    block_in(address, slots_from(wide::locate(address)?)?)
}

#[inline(always)]
pub fn remove(address: u64) -> Option<Block> {
    let slots = slots_from(wide::locate(address)?)?;
    let block = block_in(address, slots)?;
    slots.first()?.store(0, Relaxed);
    Some(block)
}

/// The addresses of the blocks that start in a leaf's page.
pub fn starts_in(leaf: usize, page: usize) -> impl Iterator<Item = u64> {
    let slots =
        slots_from((leaf, page * PAGE_SLOTS)).unwrap_or_default().iter().zip(page * PAGE_SLOTS..);
    slots
        .filter(|it| wide::is_start(it.0.load(Relaxed)))
        .map(move |it| wide::address_of(leaf, it.1))
}

/// Whether a page has any part of a record.
pub fn is_needed(leaf: usize, page: usize) -> bool {
    let start = wide::address_of(leaf, page * PAGE_SLOTS);
    let is_start = |steps| far_slot(start.wrapping_sub(steps * STEP)).is_some_and(wide::is_start);
    starts_in(leaf, page).next().is_some() || (1..=2).any(is_start)
}
