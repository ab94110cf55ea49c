//! Reading one thread's nodes and ticks.

use super::ledger::Ledger;
use super::sites::Sites;
use crate::linux::arena::{Arena, text_of};
use costscope_model::{self as model, CallId, Counts, ProcessId, ThreadId};
use costscope_wire::{
    self as wire, CHUNKS, Node, ROOT, THREAD_LEN, TICK_RING, chunk_nodes, locate_node,
};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// What is known of a node.
#[derive(Clone, Copy, Default)]
struct Seen {
    call: Option<CallId>,
    counts: Counts,
}

pub struct Thread<'a> {
    arena: &'a Arena,
    pub shared: &'a wire::Thread,
    /// The offset of its process.
    pub image: u64,
    pub ended: bool,
    /// What it counts meanwhile is read and dropped.
    pub is_paused: bool,
    pub id: ThreadId,
    origin: Option<(ThreadId, CallId)>,
    name: String,
    chunks: Vec<(u64, &'a [Node])>,
    /// By node index.
    seen: Vec<Seen>,
    ticks: u64,
    /// The whole stack that started it, under `--heap`.
    pub base: CallId,
    /// Its sites so far, oldest first.
    pub sites: Vec<u32>,
}

impl<'a> Thread<'a> {
    pub fn new(
        arena: &'a Arena,
        shared: &'a wire::Thread,
        image: u64,
        process: ProcessId,
        origin: Option<(ThreadId, CallId)>,
        ledger: &mut Ledger,
    ) -> Self {
        let name = text_of(&shared.name);
        let id = ledger.add_thread(model::Thread {
            process,
            tid: shared.tid.load(Relaxed),
            name: name.clone(),
            origin,
        });
        let mut seen = vec![Seen::default(); ROOT as usize + 1];
        seen[ROOT as usize].call = Some(CallId::ROOT);
        Self {
            arena,
            shared,
            image,
            ended: false,
            is_paused: false,
            id,
            origin,
            name,
            chunks: Vec::new(),
            seen,
            ticks: 0,
            base: CallId::ROOT,
            sites: Vec::new(),
        }
    }

    /// The origin of a thread that this one started from `node` or, for 0, that is a fork of this one.
    pub fn origin_for(&mut self, node: u32, ledger: &mut Ledger) -> Option<(ThreadId, CallId)> {
        self.catch_up();
        if node == 0 {
            self.origin
        } else {
            Some((self.id, self.call(node, ledger).unwrap_or(CallId::ROOT)))
        }
    }

    /// Makes room for the nodes that have been added.
    fn catch_up(&mut self) {
        while self.chunks.len() < CHUNKS
            && let offset = self.shared.chunks[self.chunks.len()].load(Acquire)
            && let Some(nodes) = self.arena.slice(offset, chunk_nodes(self.chunks.len()))
        {
            self.chunks.push((offset, nodes));
        }
        let room = self.chunks.iter().map(|(_, nodes)| nodes.len()).sum();
        let len = (self.shared.node_count.load(Relaxed) as usize).min(room).max(self.seen.len());
        self.seen.resize(len, Seen::default());
    }

    fn node(&self, index: u32) -> Option<&'a Node> {
        let (chunk, place) = locate_node(index);
        self.chunks.get(chunk)?.1.get(place)
    }

    /// The call that a node counts, unless the node is unfinished or damaged.
    fn call(&mut self, mut index: u32, ledger: &mut Ledger) -> Option<CallId> {
        let mut unknown = Vec::new();
        let mut call = loop {
            if let Some(call) = self.seen.get(index as usize)?.call {
                break call;
            }
            let node = self.node(index)?;
            let (parent, function) = (node.parent.load(Acquire), node.function.load(Relaxed));
            unknown.push((index, function));
            index = (ROOT..index).contains(&parent).then_some(parent)?;
        };
        for (index, function) in unknown.into_iter().rev() {
            call = ledger.node_call(call, function)?;
            self.seen[index as usize].call = Some(call);
        }
        Some(call)
    }

    pub fn read_counts(&mut self, ledger: &mut Ledger) {
        self.catch_up();
        for index in ROOT..self.seen.len() as u32 {
            let Some(node) = self.node(index) else { break };
            let before = self.seen[index as usize].counts;
            let more = Counts {
                entries: node.entries.load(Relaxed).saturating_sub(before.entries),
                bytes: node.bytes.load(Relaxed).saturating_sub(before.bytes),
                blocks: node.blocks.load(Relaxed).saturating_sub(before.blocks),
            };
            if !self.arena.check_amount(more.entries.max(more.blocks)) {
                continue;
            } else if self.is_paused {
                self.seen[index as usize].counts += more;
            } else if more != Counts::default()
                && let Some(call) = self.call(index, ledger)
            {
                self.seen[index as usize].counts += more;
                ledger.count(self.id, call, more);
            }
        }
        let name = text_of(&self.shared.name);
        if name != self.name {
            ledger.rename(self.id, name.clone());
            self.name = name;
        }
    }

    pub fn read_sites(&mut self, sites: &mut Sites, ledger: &mut Ledger) {
        let (known, mut id) =
            (self.sites.last().copied(), self.shared.tally.last_site.load(Acquire));
        self.catch_up();
        // A signal handler can give a node a second site. Any more mean a damaged list.
        let first = self.sites.len();
        while id != known.unwrap_or(0)
            && let Some(site) =
                sites.site(id).filter(|_| id != 0 && self.sites.len() < 2 * self.seen.len())
        {
            let call = self.call(site.node.load(Relaxed), ledger).unwrap_or(CallId::ROOT);
            let call = ledger.payer(call);
            sites.name(id, ledger.join(self.base, call));
            self.sites.push(id);
            id = site.next.load(Relaxed);
        }
        self.sites[first..].reverse();
    }

    pub fn read_ticks(&mut self, ledger: &mut Ledger, now_ms: u64) {
        let (read, written) =
            (self.shared.ticks_read.load(Relaxed), self.shared.ticks_written.load(Acquire));
        if read == written {
            return;
        }
        self.catch_up();
        let count = written.wrapping_sub(read);
        for step in 0..if self.arena.check(count <= TICK_RING as u32) { count } else { 0 } {
            let tick = &self.shared.ticks[read.wrapping_add(step) as usize % TICK_RING];
            let weight = u64::from(tick.weight.load(Relaxed));
            if !self
                .arena
                .check_amount((weight.max(1) - 1).saturating_mul(self.arena.settings.tick_ns))
            {
                continue;
            }
            self.ticks += weight;
            if self.is_paused {
                continue;
            }
            let call = self.call(tick.node.load(Relaxed), ledger).unwrap_or(CallId::ROOT);
            // The tick has only the low half of its time, which wraps after 49 days.
            let age_ms = (now_ms as u32).wrapping_sub(tick.time_ms.load(Relaxed)) as i32;
            let time_ms = now_ms.saturating_sub(age_ms.max(0) as u64);
            let code = (tick.file.load(Relaxed), tick.address.load(Relaxed));
            ledger.tick(self.id, call, code, time_ms, weight);
        }
        self.shared.ticks_read.store(written, Release);
    }

    pub fn end(&mut self, ledger: &mut Ledger, now_ms: u64) {
        self.ended = true;
        let cpu_ns = self.shared.cpu_ns.load(Relaxed);
        if !self.is_paused && self.arena.check_amount(cpu_ns) {
            ledger.settle_time(self.id, cpu_ns, self.ticks, now_ms);
        }
    }

    pub fn free(self, offset: u64) {
        self.chunks.iter().for_each(|&(offset, nodes)| self.arena.free(offset, size_of_val(nodes)));
        self.arena.free(offset, THREAD_LEN);
    }
}
