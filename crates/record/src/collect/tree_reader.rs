//! Reading the nodes of one thread's tree.

use super::profile_builder::{ProfileBuilder, Spot};
use crate::arena::{Arena, ArenaOffset};
use costscope_model::{CallId, CallSiteId, Counts, ThreadId};
use costscope_wire::{self as wire, CHUNKS, Node, ROOT, chunk_nodes, locate_node, scope_key};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// What is known of a node.
#[derive(Clone, Copy, Default)]
struct Seen {
    call: Option<CallId>,
    counts: Counts,
}

pub struct TreeReader<'a> {
    arena: &'a Arena,
    shared: &'a wire::Thread,
    chunks: Vec<(ArenaOffset, &'a [Node])>,
    /// What is known of each node, by index.
    seen: Vec<Seen>,
}

impl<'a> TreeReader<'a> {
    pub fn new(arena: &'a Arena, shared: &'a wire::Thread) -> Self {
        let mut seen = vec![Seen::default(); ROOT as usize + 1];
        seen[ROOT as usize].call = Some(CallId::ROOT);
        Self { arena, shared, chunks: Vec::new(), seen }
    }

    pub fn node_count(&mut self) -> usize {
        self.catch_up();
        self.seen.len()
    }

    /// The stack that a node counts, or the empty one if the node is damaged.
    pub fn call_of(&mut self, node: u32, builder: &mut ProfileBuilder) -> CallId {
        if node as usize >= self.seen.len() {
            self.catch_up();
        }
        self.call(node, builder).unwrap_or(CallId::ROOT)
    }

    /// As [`Self::call_of`], with the site of the call of unpatched code that the node may stand for.
    pub fn spot_of(&mut self, node: u32, builder: &mut ProfileBuilder) -> Spot {
        let call = self.call_of(node, builder);
        let detour = self.node(node).filter(|it| it.function.load(Relaxed) == scope_key::RESUMED);
        let site = detour.and_then(|it| builder.site(it.place.load(Relaxed)));
        Spot { call, site: site.unwrap_or(CallSiteId::UNKNOWN) }
    }

    /// A node's key, and the low half of the return address of the call that has led to it, through any tail calls.
    pub fn entry_of(&mut self, index: u32) -> Option<(u32, u32)> {
        self.catch_up();
        let node = self.node(index).filter(|_| index > ROOT)?;
        let outwards = std::iter::successors(Some((index, node)), |&(index, node)| {
            let parent = Some(node.parent.load(Relaxed)).filter(|it| (ROOT..index).contains(it))?;
            Some((parent, self.node(parent)?))
        });
        let called =
            outwards.map(|it| it.1).find(|it| it.up.load(Relaxed) & Node::TAIL_CALL == 0)?;
        Some((node.function.load(Relaxed), called.site.load(Relaxed)))
    }

    /// Makes room for the nodes that have been added.
    fn catch_up(&mut self) {
        while self.chunks.len() < CHUNKS
            && let offset = ArenaOffset::load(&self.shared.chunks[self.chunks.len()])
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
    fn call(&mut self, mut index: u32, builder: &mut ProfileBuilder) -> Option<CallId> {
        let mut unknown = Vec::new();
        let mut call = loop {
            if let Some(call) = self.seen.get(index as usize)?.call {
                break call;
            }
            let node = self.node(index)?;
            let (parent, function) = (node.parent.load(Acquire), node.function.load(Relaxed));
            unknown.push((index, function, node.place.load(Relaxed)));
            index = (ROOT..index).contains(&parent).then_some(parent)?;
        };
        for (index, function, place) in unknown.into_iter().rev() {
            call = builder.node_call(call, function, place)?;
            self.seen[index as usize].call = Some(call);
        }
        Some(call)
    }

    /// Adds the new counts to the profile as those of `thread`. With no thread, they are dropped.
    pub fn read_counts(&mut self, thread: Option<ThreadId>, builder: &mut ProfileBuilder) {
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
            }
            let Some(thread) = thread else {
                self.seen[index as usize].counts += more;
                continue;
            };
            if more != Counts::default() && self.call(index, builder).is_some() {
                self.seen[index as usize].counts += more;
                let spot = self.spot_of(index, builder);
                builder.count(thread, spot, more);
            }
        }
    }

    pub fn free(self) {
        self.chunks.iter().for_each(|&(offset, nodes)| self.arena.free(offset, size_of_val(nodes)));
    }
}
