//! The sites that live blocks are summed by. They lie in the arena, so they outlive a killed program.

#![allow(unsafe_code)]

use super::SHARED;
use crate::{process, thread, tree};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};
use costscope_wire::table::MAX_SITES;
use costscope_wire::{AllocationSite, CHUNKS, Node, Tally, Trouble, chunk_nodes, locate_node};

static CHUNK_ADDRESSES: [AtomicUsize; CHUNKS] = [const { AtomicUsize::new(0) }; CHUNKS];
/// The address of each run of sites, once it is known. Every `free` would wait longer to find the chunk.
static RUN_ADDRESSES: [AtomicUsize; RUNS] = [const { AtomicUsize::new(0) }; RUNS];
/// No run lies in two chunks.
const RUN: usize = chunk_nodes(0);
const RUNS: usize = (MAX_SITES as usize).div_ceil(RUN);
/// The next unused site id. A child of `fork` goes on from its parent's, so that inherited blocks
/// keep their sites.
static NEXT_ID: AtomicU32 = AtomicU32::new(1);

pub fn forget_chunks() {
    let runs = RUN_ADDRESSES.iter().take(1 + NEXT_ID.load(Relaxed) as usize / RUN);
    CHUNK_ADDRESSES.iter().chain(runs).for_each(|address| address.store(0, Relaxed));
}

#[inline]
pub fn get(id: u32) -> Option<&'static AllocationSite> {
    let (run, place) = (id as usize / RUN, id as usize % RUN);
    let address = match RUN_ADDRESSES.get(run)?.load(Acquire) {
        0 => find_run(run)?,
        address => address,
    };
    // SAFETY: the run is mapped for good and has that many sites, for which any bytes are valid.
    Some(unsafe { &*(address as *const AllocationSite).add(place) })
}

#[cold]
fn find_run(run: usize) -> Option<usize> {
    let first = Some((run * RUN) as u32).filter(|&id| id <= NEXT_ID.load(Relaxed))?;
    let (chunk, place) = locate_node(first);
    let start = match CHUNK_ADDRESSES.get(chunk)?.load(Acquire) {
        0 => process::or_out_of_memory(map_chunk(chunk))?,
        address => address,
    };
    let address = start + place * size_of::<AllocationSite>();
    RUN_ADDRESSES.get(run)?.store(address, Release);
    Some(address)
}

#[cold]
fn map_chunk(chunk: usize) -> Option<usize> {
    let heap = SHARED.get()?;
    let block = process::get()?.arena.take(chunk_nodes(chunk) * size_of::<AllocationSite>())?;
    match CHUNK_ADDRESSES[chunk].compare_exchange(0, block.address, AcqRel, Acquire) {
        Ok(_) => {
            heap.site_chunks[chunk].store(block.offset, Release);
            Some(block.address)
        }
        Err(earlier) => {
            // SAFETY: no one else has seen the block.
            unsafe { block.unmap() };
            Some(earlier)
        }
    }
}

/// The id of the allocation site for one of this thread's nodes, which is added if it is new.
#[inline]
pub fn of(node: &Node, tally: &Tally) -> Option<u32> {
    match tree::site_of(node)?.load(Relaxed) {
        0 => add(node, tally),
        id => Some(id as u32),
    }
}

#[cold]
fn add(node: &Node, tally: &Tally) -> Option<u32> {
    let index = thread::current()?.counting()?.tree.index(node);
    let fresh = || NEXT_ID.fetch_update(Relaxed, Relaxed, |id| (id < MAX_SITES).then_some(id + 1));
    let Some(id) = SHARED.get()?.pop_spare(get).or_else(|| fresh().ok()) else {
        process::report(Trouble::TooManySites);
        return None;
    };
    let site = get(id)?;
    site.owner.store(core::ptr::from_ref(tally) as u64, Relaxed);
    site.node.store(index, Relaxed);
    super::lifetimes::reset(site);
    let _ = tally.last_site.fetch_update(Release, Relaxed, |last| {
        site.next.store(last, Relaxed);
        Some(id)
    });
    tree::site_of(node)?.store(id.into(), Relaxed);
    Some(id)
}
