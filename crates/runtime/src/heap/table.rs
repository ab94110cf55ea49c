//! The table of live blocks. It is private memory, so that a snapshot has it as it was.

use super::{Block, PRIVATE, SHARED};
use crate::memory::on_demand;
use crate::process;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};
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

/// An address's slot, if its page is in use. Reading any other would cost a fault for nothing.
#[inline]
fn slot(address: u64) -> Option<&'static AtomicU32> {
    let (leaf, slot) = table::locate(address)?;
    let branch: &Branch = on_demand::get(directory()?.get(leaf / FAN_OUT)?)?;
    let LeafRef { address, touched } = &branch[leaf % FAN_OUT];
    if touched.load(Acquire) & 1 << (slot / PAGE_SLOTS) == 0 {
        return None;
    }
    on_demand::get::<Leaf>(address)?.get(slot)
}

#[inline]
fn slot_to_write(address: u64) -> Option<&'static AtomicU32> {
    slot(address).or_else(|| new_slot(address))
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

#[inline]
pub fn insert(Block { address, size, site }: Block) -> Option<()> {
    let (first, rest) = table::encode(site, size);
    if let Some([low, high]) = rest {
        slot_to_write(address + STEP)?.store(low, Relaxed);
        slot_to_write(address + 2 * STEP)?.store(high, Relaxed);
    }
    slot_to_write(address)?.store(first, Release);
    Some(())
}

#[inline]
fn block_at(address: u64, first: &AtomicU32) -> Option<Block> {
    let rest = |steps| slot(address + steps * STEP).map_or(0, |slot| slot.load(Relaxed));
    let (site, size) = table::decode(first.load(Relaxed), || [rest(1), rest(2)])?;
    Some(Block { address, size, site })
}

#[inline]
pub fn remove(address: u64) -> Option<Block> {
    let first = slot(address)?;
    block_at(address, first).inspect(|_| first.store(0, Relaxed))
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
                if let Some(block) = block_at(table::address_of(leaf, slot), &slots[slot]) {
                    visit(block);
                }
            }
        }
    }
    pages
}
