//! One process's live blocks, as the sums that the runtime keeps for each allocation site.

use super::lifetimes::Counters;
use crate::arena::{Arena, ArenaOffset};
use crate::collect::processes::ThreadEntry;
use crate::collect::profile_builder::ProfileBuilder;
use costscope_model::{CallId, Lifetimes, Live, Peak, Row};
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
    /// The number of the latest high that has been read.
    high: u32,
    counters: Vec<Counters>,
    /// Whether each site's stack in `calls` is that of its present user.
    is_named: Vec<bool>,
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

/// What a site had live at the high with this number, if that is the latest.
fn live_at(site: &AllocationSite, high: u32) -> Live {
    let now = live(site);
    if site.high.load(Acquire) != high {
        return now;
    }
    let [bytes, blocks] = site.at_high.each_ref().map(|it| (it.load(Acquire) as i64).max(0) as u64);
    Live { bytes, blocks }
}

impl<'a> HeapSites<'a> {
    pub fn new(arena: &'a Arena, process: &'a wire::Process, parent: Option<&Self>) -> Self {
        let calls: Arc<Vec<_>> =
            parent.map_or_else(|| vec![CallId::ROOT].into(), |parent| parent.calls.clone());
        let is_named = vec![true; calls.len()];
        Self {
            arena,
            process,
            calls,
            orphans: vec![],
            emptied: vec![],
            max_threads: 0,
            highest: 0,
            high: 0,
            counters: vec![],
            is_named,
        }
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
        self.is_named.resize(calls.len(), false);
        (calls[id as usize], self.is_named[id as usize]) = (call, true);
    }

    /// Each site that has a stack, with its id.
    fn named(&self) -> impl Iterator<Item = (usize, &'a AllocationSite, CallId)> {
        let firsts = (0..wire::CHUNKS)
            .scan(0, |next, it| Some(std::mem::replace(next, *next + chunk_nodes(it))));
        firsts.enumerate().take_while(|it| it.1 < self.calls.len()).flat_map(|(chunk, first)| {
            let sites = self.chunk(chunk).map_or(&[][..], |(_, sites)| sites);
            (first..)
                .zip(sites)
                .zip(&self.calls[first..])
                .map(|((id, site), &call)| (id, site, call))
        })
    }

    fn rows_by(&self, amount: impl Fn(&AllocationSite) -> Live) -> Vec<Row> {
        let mut sums = BTreeMap::<CallId, Live>::new();
        for (call, live) in
            self.named().map(|(_, site, call)| (call, amount(site))).filter(|it| it.1.blocks > 0)
        {
            *sums.entry(call).or_default() += live;
        }
        sums.into_iter().map(|(call, live)| Row::unwalked(call, live)).collect()
    }

    pub fn rows(&mut self) -> Vec<Row> {
        let rows = self.rows_by(live);
        self.highest = self.highest.max(rows.iter().map(|row| row.live).sum::<Live>().bytes);
        rows
    }

    /// The number of the latest high, if that has not been read. Its sites may yet have to be.
    pub fn new_high(&self) -> Option<u32> {
        Some(self.heap()?.1.highs.load(Acquire)).filter(|&high| high != self.high)
    }

    /// A high's time by `CLOCK_MONOTONIC`, and its rows, unless a later one has come meanwhile.
    pub fn rows_at(&mut self, high: u32) -> Option<(u64, Vec<Row>)> {
        let (_, heap) = self.heap()?;
        let found = (heap.high_ns.load(Acquire), self.rows_by(|site| live_at(site, high)));
        self.high = Some(high).filter(|&high| high == heap.highs.load(Acquire))?;
        Some(found)
    }

    /// What each stack has added to its lifetimes since the last call.
    pub fn new_lifetimes(&mut self) -> BTreeMap<CallId, Lifetimes> {
        let (mut counters, mut sums) =
            (std::mem::take(&mut self.counters), BTreeMap::<_, Lifetimes>::new());
        counters.resize(self.calls.len(), Counters::default());
        for (id, site, call) in self.named().filter(|it| self.is_named[it.0]) {
            counters[id].update(site).inspect(|&more| *sums.entry(call).or_default() += more);
        }
        self.counters = counters;
        sums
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

    pub fn has_sites_to_hand_back(&self) -> bool {
        !self.emptied.is_empty()
    }

    /// Hands back the sites that no thread or block uses, so that a thread for each request costs
    /// nothing in the end. Waiting one sweep leaves a new child of `fork` the names that it needs. Read
    /// the lifetimes first.
    pub fn sweep(&mut self) {
        for id in std::mem::take(&mut self.emptied) {
            if let Some(((_, heap), site)) = self.heap().zip(self.site(id)) {
                self.is_named[id as usize] = false;
                heap.push_spare(id, site);
            }
        }
        let is_unused = |site| {
            [live(site), live_at(site, self.high)] == [Live::default(); 2]
                && site.mappings.load(Relaxed) == 0
        };
        let is_empty = |id: &u32| self.site(*id).is_none_or(is_unused);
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
