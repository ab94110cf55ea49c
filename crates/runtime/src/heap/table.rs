//! The table of live blocks. It is private memory, so that a snapshot has it as it was.

use super::{Block, PRIVATE, SHARED};
use crate::memory::on_demand;
use crate::process;
use core::hint::select_unpredictable;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};
use costscope_wire::Trouble;
use costscope_wire::table::{self, FAN_OUT, LEAF_SLOTS, LeafRef, PAGE_SLOTS, STEP};

type Directory = [AtomicU64; FAN_OUT];
type Branch = [LeafRef; FAN_OUT];
type Leaf = [AtomicU32; LEAF_SLOTS];

fn directory() -> Option<&'static Directory> {
    on_demand::get(&PRIVATE.directory)
}

pub fn create() -> Option<()> {
    on_demand::get_or_map::<Directory>(&PRIVATE.directory).map(drop)
}

/// The slots from the one for `address` to the end of its page, if that page is in use. Reading an
/// unused page would cost a fault for nothing.
#[inline(always)]
fn slots_from(address: u64) -> Option<&'static [AtomicU32]> {
    let (leaf, slot) = table::locate(address)?;
    let branch: &Branch = on_demand::get(directory()?.get(leaf / FAN_OUT)?)?;
    let LeafRef { address, touched } = &branch[leaf % FAN_OUT];
    if touched.load(Acquire) & 1 << (slot / PAGE_SLOTS) == 0 {
        return None;
    }
    on_demand::get::<Leaf>(address)?.get(slot..=slot | (PAGE_SLOTS - 1))
}

fn slot_to_write(address: u64) -> Option<&'static AtomicU32> {
    slots_from(address).map_or_else(|| new_slot(address), <[_]>::first)
}

#[cold]
fn new_slot(address: u64) -> Option<&'static AtomicU32> {
    let (leaf, slot) = table::locate(address)?;
    let made = || {
        let branch: &Branch = on_demand::get_or_map(directory()?.get(leaf / FAN_OUT)?)?;
        let LeafRef { address, touched } = &branch[leaf % FAN_OUT];
        let (slots, page): (&Leaf, _) = (on_demand::get_or_map(address)?, 1 << (slot / PAGE_SLOTS));
        // The first access had better be a write: after a read, the page would fault twice.
        slots.get(slot)?.fetch_or(0, Relaxed);
        if touched.fetch_or(page, Release) & page == 0 {
            SHARED.get()?.table_pages.fetch_add(1, Relaxed);
        }
        slots.get(slot)
    };
    process::or_out_of_memory(made())
}

/// Inserts a block. Returns false if its slot is in use, or is one of the few that need
/// [`insert_slowly`].
#[inline(always)]
pub fn insert_quickly(Block { address, size, site }: Block) -> bool {
    let Some([first, low, high, ..]) = slots_from(address) else { return false };
    if table::is_start(first.load(Relaxed)) {
        return false;
    }
    let ((word, [low_word, high_word], is_large), unused) =
        (table::encode(site, size), AtomicU32::new(0));
    // Sizes are often too mixed for a branch to be predicted.
    select_unpredictable(is_large, low, &unused).store(low_word, Relaxed);
    select_unpredictable(is_large, high, &unused).store(high_word, Relaxed);
    first.store(word, Release);
    true
}

pub fn insert_slowly(Block { address, size, site }: Block) -> Option<()> {
    if !address.is_multiple_of(8) {
        process::report(Trouble::UnalignedBlock);
    }
    let (first, [low, high], is_large) = table::encode(site, size);
    if is_large {
        slot_to_write(address + STEP)?.store(low, Relaxed);
        slot_to_write(address + 2 * STEP)?.store(high, Relaxed);
    }
    slot_to_write(address)?.store(first, Release);
    Some(())
}

#[inline(always)]
fn block_at(address: u64, slots: &[AtomicU32]) -> Option<Block> {
    let rest = || match slots {
        [_, low, high, ..] => [low.load(Relaxed), high.load(Relaxed)],
        _ => rest_across_pages(address),
    };
    let (site, size) = table::decode(slots.first()?.load(Relaxed), rest)?;
    Some(Block { address, size, site })
}

#[cold]
fn rest_across_pages(address: u64) -> [u32; 2] {
    [1, 2].map(|steps| {
        slots_from(address + steps * STEP)
            .and_then(<[_]>::first)
            .map_or(0, |slot| slot.load(Relaxed))
    })
}

#[inline(always)]
pub fn remove(address: u64) -> Option<Block> {
    let slots = slots_from(address)?;
    let block = block_at(address, slots)?;
    slots.first()?.store(0, Relaxed);
    Some(block)
}

/// The blocks that reach over `address`, and start so near that their size may be kept in its slot.
pub fn large_blocks_over(address: u64) -> impl Iterator<Item = u64> {
    let starts = [STEP, 2 * STEP].into_iter().filter_map(move |back| address.checked_sub(back));
    starts.filter(move |&start| {
        let block = slots_from(start).and_then(|slots| block_at(start, slots));
        block.is_some_and(|block| block.size > address - start)
    })
}

/// Visits the address of every block that starts in the range.
pub fn for_each_in(range: Range<u64>, mut visit: impl FnMut(u64)) {
    const PAGE_SPAN: u64 = PAGE_SLOTS as u64 * STEP;
    let Some(first) = range.start.checked_next_multiple_of(8) else { return };
    for mut address in [first, first.saturating_add(8)] {
        while address < range.end && table::locate(address).is_some() {
            let addresses = (address..range.end).step_by(STEP as usize);
            let slots = slots_from(address).unwrap_or_default().iter().zip(addresses);
            slots
                .filter(|(slot, _)| table::is_start(slot.load(Relaxed)))
                .for_each(|it| visit(it.1));
            address = (address / PAGE_SPAN + 1) * PAGE_SPAN + address % STEP;
        }
    }
}

/// Visits every block, and returns the number of pages in use.
pub fn for_each(mut visit: impl FnMut(Block)) -> u64 {
    let branches = directory().into_iter().flatten().enumerate();
    let leaves = branches
        .filter_map(|(index, branch)| Some((index * FAN_OUT, on_demand::get::<Branch>(branch)?)))
        .flat_map(|(first, branch)| (first..).zip(branch));
    let mut pages = 0;
    for (leaf, LeafRef { address, touched }) in leaves {
        let Some(slots) = on_demand::get::<Leaf>(address) else { continue };
        let touched = touched.load(Relaxed);
        pages += u64::from(touched.count_ones());
        for page in (0..LEAF_SLOTS / PAGE_SLOTS).filter(|page| touched & 1 << page != 0) {
            for slot in page * PAGE_SLOTS..(page + 1) * PAGE_SLOTS {
                if let Some(block) =
                    block_at(table::address_of(leaf, slot), &slots[slot..(page + 1) * PAGE_SLOTS])
                {
                    visit(block);
                }
            }
        }
    }
    pages
}
