//! One process's live blocks, as the sums that the runtime keeps for each allocation site.

use crate::arena::{Arena, ArenaOffset};
use crate::collect::processes::ThreadEntry;
use crate::collect::profile_builder::ProfileBuilder;
use costscope_model::{CallId, Live, Peak, Row};
use costscope_wire::table::MAX_SITES;
use costscope_wire::{self as wire, AllocationSite, POOL_EVERY, Tally, chunk_nodes, locate_node};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub struct HeapSites<'a> {
    arena: &'a Arena,
    process: &'a wire::Process,
    /// Each site's allocating stack. A child of `fork` starts with its parent's.
    pub calls: Arc<Vec<CallId>>,
    /// The sites of threads that have ended.
    orphans: Vec<u32>,
    /// The orphans that were empty at the last sweep.
    emptied: Vec<u32>,
    max_threads: usize,
    /// The most live bytes that a census, or a thread that had yet to pool, has shown.
    highest: u64,
}

fn live(site: &AllocationSite) -> Live {
    const TRIES: usize = 8;
    let [bytes, blocks] = [0, 1].map(|part| {
        // If this thread is preempted between the two sums, a busy site would show a spike.
        let mut sum = 0;
        for _ in 0..TRIES {
            let (foreign, own) = (site.foreign[part].load(Acquire), site.own[part].load(Acquire));
            sum = own.wrapping_add(site.foreign[part].load(Acquire));
            if sum == own.wrapping_add(foreign) {
                break;
            }
        }
        (sum as i64).max(0) as u64
    });
    Live { bytes, blocks }
}

impl<'a> HeapSites<'a> {
    pub fn new(arena: &'a Arena, process: &'a wire::Process, parent: Option<&Self>) -> Self {
        let calls = parent.map_or_else(|| vec![CallId::ROOT].into(), |parent| parent.calls.clone());
        Self { arena, process, calls, orphans: vec![], emptied: vec![], max_threads: 0, highest: 0 }
    }

    /// The process's heap block and its offset, once the runtime has set it up.
    pub fn heap(&self) -> Option<(ArenaOffset, &'a wire::Heap)> {
        let offset = ArenaOffset::load(&self.process.heap);
        Some((offset, self.arena.get(offset)?))
    }

    fn chunk(&self, chunk: usize) -> Option<(ArenaOffset, &'a [AllocationSite])> {
        let offset = ArenaOffset::load(self.heap()?.1.site_chunks.get(chunk)?);
        Some((offset, self.arena.slice(offset, chunk_nodes(chunk))?))
    }

    fn site(&self, id: u32) -> Option<&'a AllocationSite> {
        let (chunk, place) = locate_node(Some(id).filter(|&id| id < MAX_SITES)?);
        self.chunk(chunk)?.1.get(place)
    }

    fn name(&mut self, id: u32, call: CallId) {
        let calls = Arc::make_mut(&mut self.calls);
        calls.resize(calls.len().max(id as usize + 1), CallId::ROOT);
        calls[id as usize] = call;
    }

    pub fn rows(&mut self) -> Vec<Row> {
        let (mut sums, mut first) = (BTreeMap::<CallId, Live>::new(), 0);
        for chunk in 0..wire::CHUNKS {
            let sites = self.chunk(chunk).map_or(&[][..], |(_, sites)| sites);
            for (site, &call) in sites.iter().zip(self.calls.get(first..).unwrap_or_default()) {
                let live = live(site);
                if live.blocks > 0 {
                    *sums.entry(call).or_default() += live;
                }
            }
            first += chunk_nodes(chunk);
        }
        self.highest = self.highest.max(sums.values().copied().sum::<Live>().bytes);
        sums.into_iter().map(|(call, live)| Row { call, holding: None, live }).collect()
    }

    /// `tallies` are those of the threads that have not ended.
    pub fn peak(&mut self, tallies: &[&Tally]) -> Option<Peak> {
        let (_, heap) = self.heap()?;
        // Read in this order, a pooling in between can only lower the sum.
        let pooled = heap.live.load(Acquire);
        let unpooled = tallies.iter().map(|tally| tally.highest.load(Acquire)).max().unwrap_or(0);
        let now = pooled.min(heap.live.load(Acquire)).saturating_add(unpooled);
        self.highest = self.highest.max(now.max(heap.peak.load(Relaxed)).max(0) as u64);
        let others = if self.max_threads > 1 { self.max_threads as u64 } else { 0 };
        Some(Peak { bytes: self.highest, tolerance: others * POOL_EVERY as u64 })
    }

    pub fn note_threads(&mut self, count: usize) {
        self.max_threads = self.max_threads.max(count);
    }

    /// Takes over the sites of a thread that has ended.
    pub fn adopt(&mut self, thread: &mut ThreadSites) {
        self.orphans.append(&mut thread.ids);
    }

    /// Hands back the sites that no thread or block uses, so that a thread for each request costs
    /// nothing in the end. Waiting one sweep leaves a new child of `fork` the names that it needs.
    pub fn sweep(&mut self) {
        for id in std::mem::take(&mut self.emptied) {
            if let Some(((_, heap), site)) = self.heap().zip(self.site(id)) {
                heap.push_spare(id, site);
            }
        }
        let is_empty = |id: &u32| self.site(*id).is_none_or(|site| live(site) == Live::default());
        (self.emptied, self.orphans) = self.orphans.iter().partition(|id| is_empty(id));
    }

    /// Freeing the heap block also dismisses the keeper. Gives the keeper's id, and the offset
    /// of the page with its orders.
    pub fn free(self) -> Option<(u32, ArenaOffset)> {
        for (offset, sites) in (0..wire::CHUNKS).filter_map(|chunk| self.chunk(chunk)) {
            self.arena.free(offset, size_of_val(sites));
        }
        let (offset, heap) = self.heap()?;
        let keeper = heap.keeper.pid.load(Relaxed);
        self.arena.free(offset, wire::PAGE);
        (keeper != 0).then_some((keeper, offset))
    }
}

/// One thread's allocation sites.
pub struct ThreadSites {
    /// The whole stack that started the thread.
    pub base: CallId,
    /// The sites that have been read, oldest first.
    ids: Vec<u32>,
}

impl ThreadSites {
    pub fn new(base: CallId) -> Self {
        Self { base, ids: Vec::new() }
    }

    /// Gives each new site of the thread its whole stack.
    pub fn read(
        &mut self,
        thread: &mut ThreadEntry,
        sites: &mut HeapSites,
        builder: &mut ProfileBuilder,
    ) {
        let (known, first) = (self.ids.last().copied().unwrap_or(0), self.ids.len());
        let mut id = thread.shared.tally.last_site.load(Acquire);
        // A signal handler can give a node a second site. Any more mean a damaged list.
        let max_sites = 2 * thread.tree.node_count();
        while id != known
            && let Some(site) = sites.site(id).filter(|_| id != 0 && self.ids.len() < max_sites)
        {
            let spot = thread.tree.spot_of(site.node.load(Relaxed), builder);
            let mut spot = builder.payer(spot);
            spot.call = builder.whole_stack(self.base, spot.call);
            sites.name(id, builder.call_at(spot));
            self.ids.push(id);
            id = site.next.load(Relaxed);
        }
        self.ids[first..].reverse();
    }
}
