//! Reads and writes [narrow records](costscope_wire::table::narrow), and births.

use super::{classes, leaves};
use crate::heap::Block;
use core::hint::select_unpredictable;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU64};
use costscope_wire::table::LEAF_SPAN;
use costscope_wire::table::narrow::{
    self, BIRTH_SPAN, BIRTHS_PAGE, Birth, LEAF_BIRTHS, Leaf, PAGE_BIRTHS, PAGE_SLOTS, REST,
    SAMPLED, STEP,
};

/// The slots from this one to the end of its page, if that page is in use.
#[inline(always)]
fn slots_from((leaf, slot): (usize, usize)) -> Option<&'static [AtomicU16]> {
    leaves::with_page::<Leaf>(leaf, slot / PAGE_SLOTS)?.slots.get(slot..=slot | (PAGE_SLOTS - 1))
}

fn slot(address: u64) -> Option<&'static AtomicU16> {
    slots_from(narrow::locate(address)?)?.first()
}

/// The code of a block's record, if it can have one.
#[inline(always)]
pub fn code_of(
    Block { address, size, site }: Block,
    is_spaced: bool,
    is_busy: bool,
) -> Option<u16> {
    (address.is_multiple_of(16) && narrow::fits(site, size, is_spaced)).then_some(())?;
    let is_short = narrow::needs_class(size);
    let class = classes::find_or_add(narrow::pair(site, size), is_busy, is_short)?;
    Some(select_unpredictable(is_short, class, narrow::encode(site, size).0))
}

/// Inserts a block, unless its slot is in use or is one of the few that need [`write()`].
#[inline(always)]
pub fn insert_quickly(Block { address, size, site }: Block, code: u16) -> Option<()> {
    let [first, second, rest @ ..] =
        slots_from(narrow::locate(address)?)?.first_chunk::<{ 1 + REST }>()?;
    (!narrow::is_start(first.load(Relaxed))).then_some(())?;
    let (words, unused) = (narrow::encode(site, size).1, [const { AtomicU16::new(0) }; REST - 1]);
    // Sizes are often too mixed for a branch to be predicted.
    select_unpredictable(narrow::needs_class(size), &unused[0], second).store(words[0], Relaxed);
    let [low, middle, high] = select_unpredictable(narrow::is_large(size), rest, &unused);
    low.store(words[1], Relaxed);
    middle.store(words[2], Relaxed);
    high.store(words[3], Relaxed);
    first.store(narrow::first_slot(address, code), Release);
    Some(())
}

pub fn write(Block { address, size, site }: Block, code: u16) -> Option<()> {
    let put = |steps: usize, word| {
        let (leaf, slot) = narrow::locate(address + steps as u64 * STEP)?;
        leaves::to_write::<Leaf>(leaf, slot / PAGE_SLOTS)?
            .slots
            .get(slot)
            .map(|it| it.store(word, Release))
    };
    let used = if narrow::is_large(size) { REST } else { usize::from(!narrow::needs_class(size)) };
    (1..=used).zip(narrow::encode(site, size).1).try_for_each(|(steps, word)| put(steps, word))?;
    put(0, narrow::first_slot(address, code))
}

/// The leaf, page and index of the word for a block's birth.
fn locate_birth(address: u64) -> Option<(usize, usize, usize)> {
    let index = (address / BIRTH_SPAN) as usize % LEAF_BIRTHS;
    Some((narrow::locate(address & !15)?.0, BIRTHS_PAGE + index / PAGE_BIRTHS, index))
}

fn birth_word(address: u64) -> Option<&'static AtomicU64> {
    let (leaf, page, index) = locate_birth(address)?;
    leaves::with_page::<Leaf>(leaf, page)?.births.get(index)
}

fn birth_of(address: u64) -> Option<Birth> {
    Some(Birth(birth_word(address)?.load(Acquire))).filter(|birth| birth.is_of(address))
}

/// Notes the birth of a block of either kind, unless a neighbour has the word.
pub fn note_birth(address: u64, now_us: u64, stands_for_many: bool) -> Option<()> {
    let first = slot(address).filter(|it| starts_at(address, it.load(Relaxed)));
    let code = first.map_or(0, |it| narrow::code_in(it.load(Relaxed)));
    let (leaf, page, index) = locate_birth(address)?;
    let word = leaves::to_write::<Leaf>(leaf, page)?.births.get(index)?;
    word.compare_exchange(
        0,
        Birth::new(address, code, now_us, stands_for_many).0,
        Release,
        Relaxed,
    )
    .ok()?;
    first?.store(narrow::first_slot(address, SAMPLED), Release);
    Some(())
}

#[inline]
pub fn take_birth(address: u64) -> Option<Birth> {
    birth_of(address).inspect(|_| _ = birth_word(address).map(|word| word.store(0, Release)))
}

#[inline(always)]
fn starts_at(address: u64, first: u16) -> bool {
    first == narrow::first_slot(address, narrow::code_in(first))
}

fn far_slot(address: u64) -> u16 {
    slot(address).map_or(0, |it| it.load(Relaxed))
}

pub fn block_at(address: u64) -> Option<Block> {
    let code = match narrow::code_in(Some(far_slot(address)).filter(|&it| starts_at(address, it))?)
    {
        SAMPLED => birth_of(address)?.code(),
        code => code,
    };
    let rest = match slots_from(narrow::locate(address)?)?.first_chunk::<{ 1 + REST }>() {
        Some([_, rest @ ..]) => rest.each_ref().map(|slot| slot.load(Relaxed)),
        None => core::array::from_fn(|index| far_slot(address + (1 + index as u64) * STEP)),
    };
    let (site, size) = narrow::decode(code, classes::pair_of, rest)?;
    Some(Block { address, size, site })
}

/// Whether a block starts here. Its record may be damaged.
#[inline]
pub fn has(address: u64) -> bool {
    slot(address).is_some_and(|it| starts_at(address, it.load(Relaxed)))
}

/// Takes a block out and gives its site and size, unless it has a birth or its record is near a page's end.
#[inline(always)]
pub fn remove_quickly(address: u64) -> Option<(u32, u64)> {
    let [slot, second, low, middle, high, ..] = slots_from(narrow::locate(address)?)? else {
        return None;
    };
    // Only a record for this very address leaves nothing but its code.
    let code = Some(slot.load(Relaxed) ^ narrow::first_slot(address, 0))
        .filter(|&it| it == narrow::code_in(it) && it != SAMPLED)?;
    let rest = [second.load(Relaxed), low.load(Relaxed), middle.load(Relaxed), high.load(Relaxed)];
    let found = narrow::decode(code, classes::pair_of, rest)?;
    slot.store(0, Relaxed);
    Some(found)
}

pub fn remove(address: u64) -> Option<Block> {
    let slot = slot(address).filter(|it| starts_at(address, it.load(Relaxed)))?;
    let block = block_at(address);
    slot.store(0, Relaxed);
    block
}

/// The addresses of the blocks that start in a leaf's page.
pub fn starts_in(leaf: usize, page: usize) -> impl Iterator<Item = u64> {
    let slots = slots_from((leaf, page * PAGE_SLOTS)).unwrap_or_default().iter();
    let slots = slots.map(|it| it.load(Relaxed)).zip(page * PAGE_SLOTS..);
    slots
        .filter(|it| narrow::is_start(it.0))
        .map(move |(first, slot)| narrow::address_of(leaf, slot, first))
}

/// Whether a page has any part of a record. One of births is kept for as long as its blocks' slots are,
/// so that writing a birth need not look out for sweeps.
pub fn is_needed(leaf: usize, page: usize) -> bool {
    const SLOT_PAGES: usize = BIRTHS_PAGE / (LEAF_BIRTHS / PAGE_BIRTHS);
    let Some(number) = page.checked_sub(BIRTHS_PAGE) else {
        let start = narrow::address_of(leaf, 0, 0) + page as u64 * (LEAF_SPAN / BIRTHS_PAGE as u64);
        let is_start = |steps| narrow::is_start(far_slot(start.wrapping_sub(steps * STEP)));
        return starts_in(leaf, page).next().is_some() || (1..=REST as u64).any(is_start);
    };
    let births = leaves::with_page::<Leaf>(leaf, page)
        .and_then(|it| it.births.chunks(PAGE_BIRTHS).nth(number));
    (number * SLOT_PAGES..(number + 1) * SLOT_PAGES).any(|page| is_needed(leaf, page))
        || births.into_iter().flatten().any(|word| word.load(Relaxed) != 0)
}
