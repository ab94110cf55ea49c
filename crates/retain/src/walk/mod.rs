//! From the roots through the heap, giving each block a kind and noting the edges.
//!
//! The best claims are followed first, so a block is typed by its owner if it has one.

mod awaits;
mod buffers;
mod by_site;
mod chains;
mod claims;
mod described;
mod dynamic;
mod guests;
mod loose;
mod mappings;
mod pointers;
mod scans;
mod spare;
mod stacks;
mod statics;
mod unwinding;

pub use awaits::FoundTasks;
pub use claims::{label_of, rank_of, shortfall};
pub use mappings::Pointed;

use crate::blocks::Blocks;
use crate::graph::Edge;
use crate::layout::{Arrangement, KindId, Layouts, Rank, Recipe, Scanned, Shape, Step};
use crate::marks::Marks;
use crate::memory::Cache;
use crate::sites::Sites;
use crate::snapshot::{FoundFrame, Snapshot};
use costscope_model::{Interner, Retainer};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What has been learnt of one program, for all its snapshots.
pub struct Knowledge {
    pub layouts: Layouts,
    pub sites: Sites,
    pub awaits: awaits::Known,
    files: FxHashMap<u32, Rc<statics::Statics>>,
    /// The variables in scope at an instruction, by file number and address.
    locals: FxHashMap<(u32, u64), Rc<stacks::Variables>>,
}

impl Knowledge {
    pub fn new(layouts: Layouts) -> Self {
        let (sites, awaits, files, locals) = Default::default();
        Self { layouts, sites, awaits, files, locals }
    }
}

/// The graph that a walk finds. Its nodes are the blocks, then the roots. An edge's label has its
/// rank in the low bits.
pub struct Found {
    pub blocks: Blocks,
    pub roots: Vec<Retainer>,
    pub edges: Vec<Edge>,
    /// Each block's spare bytes, and each mapping's best pointer.
    pub spare: Vec<u64>,
    pub pointed: Vec<Option<Pointed>>,
    pub tasks: FoundTasks,
}

/// Some of a block's values that are yet to be looked into.
#[derive(Clone, Copy)]
struct Visit {
    block: u32,
    kind: KindId,
    first: u32,
    count: u32,
}

impl Visit {
    fn one(block: u32, kind: KindId) -> Self {
        Self { block, kind, first: 0, count: 1 }
    }

    /// A visit to a container's node. All nodes hang under one block, the container's *anchor*,
    /// however they are linked. That makes a flat tree, which costs the least to work with.
    fn node(block: u32, kind: KindId, anchor: u32) -> Self {
        Self { block, kind, first: anchor, count: 1 }
    }
}

/// The kind of memory that the walk is looking into.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Heap,
    Static,
    /// The C library's data. Its allocator points at chunk headers, which overlap the block before.
    Libc,
    Stack,
    /// A local that is a raw pointer. It holds only what nothing else does, as most are borrowed.
    Argument,
    /// An unreachable block, only for the types of what it points to.
    Leak,
}

struct Walker<'a> {
    snapshot: &'a Snapshot<'a>,
    cache: Cache<'a>,
    blocks: Blocks,
    knowledge: &'a mut Knowledge,
    progress: &'a AtomicU64,
    discovered: dynamic::Discovered,
    roots: Interner<Retainer>,
    edges: Vec<Edge>,
    contenders: Vec<claims::Contender>,
    /// The bid and edge of each block's owner on a stack.
    local_owners: FxHashMap<u32, (u32, usize)>,
    locals: Vec<stacks::Located>,
    pinned: Vec<awaits::OnStack>,
    untyped_tasks: FxHashSet<u32>,
    drained: FxHashSet<u32>,
    chains: chains::Chains,
    guests: guests::Guests,
    spare: spare::Spare,
    pointers: mappings::Pointers,
    /// From the first of the program's mappings to the last.
    mapped_span: Range<u64>,
    /// The blocks that an earlier phase has reached, which weaker ways take nothing from.
    settled: Marks,
    /// The blocks that were each made for one static.
    singletons: Marks,
    /// The weakest rank whose claims have been followed.
    phase: Rank,
    from: u32,
    anchor: u32,
    /// The extent of the block that is being visited, if it is a single value.
    value: Range<u64>,
    source: Source,
    /// The best rank that a guess can have in this memory.
    floor: Rank,
    /// Pending visits to blocks close to the current one, whose bytes are at hand.
    near: Vec<Visit>,
    /// Pending visits to blocks further away, which are made in order of address.
    due: Vec<Visit>,
    /// Pending visits to the rest of long arrays.
    later: Vec<Visit>,
    /// The claims that wait for all better ones, by rank.
    claims: [Vec<Visit>; Rank::None as usize],
}

/// Also gives the frames of each thread.
pub fn walk(
    snapshot: &Snapshot,
    mut blocks: Blocks,
    knowledge: &mut Knowledge,
    progress: &AtomicU64,
) -> (Found, Vec<Vec<FoundFrame>>) {
    const CACHE_PER_BLOCK: usize = 16;
    const MIN_CACHE: usize = 32 << 20;
    snapshot.modules.iter().for_each(|module| knowledge.layouts.types.add(module));
    blocks.index();
    let mut walker = Walker {
        snapshot,
        cache: Cache::new(snapshot.memory, MIN_CACHE.max(CACHE_PER_BLOCK * blocks.len())),
        edges: Vec::with_capacity(blocks.len() + blocks.len() / 8),
        guests: guests::Guests::new(&blocks),
        spare: spare::Spare::new(blocks.len()),
        pointers: mappings::Pointers::new(snapshot.mappings.len()),
        mapped_span: (snapshot.mappings.first().zip(snapshot.mappings.last()))
            .map_or(0..0, |(first, last)| first.range.start..last.range.end),
        blocks,
        knowledge,
        progress,
        discovered: dynamic::Discovered::default(),
        roots: Interner::default(),
        contenders: Vec::new(),
        local_owners: FxHashMap::default(),
        locals: Vec::new(),
        pinned: Vec::new(),
        untyped_tasks: FxHashSet::default(),
        drained: FxHashSet::default(),
        chains: chains::Chains::default(),
        settled: Marks::default(),
        singletons: Marks::default(),
        phase: Rank::Owner,
        from: 0,
        anchor: 0,
        value: 0..0,
        source: Source::Heap,
        floor: Rank::Guess,
        near: Vec::new(),
        due: Vec::new(),
        later: Vec::new(),
        claims: Default::default(),
    };
    walker.visit_statics();
    walker.settle(Rank::MaybeOwner);
    // A value that was moved to a new thread is still described in the thread that started it.
    let mut backtraces =
        Vec::from_iter(snapshot.threads.iter().rev().map(|it| walker.visit_stack(it)));
    backtraces.reverse();
    walker.settle(Rank::Unnamed);
    walker.visit_arguments();
    walker.visit_lodgers();
    if walker.end_phase(Rank::Unproven) {
        walker.settle(Rank::StackGuess);
        walker.try_last_resorts();
    }
    walker.admit_contenders();
    walker.lead_to_anchors();
    let tasks = walker.find_tasks();
    let Walker { mut blocks, roots, edges, spare, pointers, .. } = walker;
    blocks.drop_index();
    let spare = spare.finish(|block| blocks.size(block));
    (
        Found {
            blocks,
            roots: roots.into_values(),
            edges,
            spare,
            pointed: pointers.finish(),
            tasks,
        },
        backtraces,
    )
}

impl Walker<'_> {
    #[inline]
    fn shape(&mut self, kind: KindId) -> &Rc<Shape> {
        self.knowledge.layouts.shape(kind)
    }

    /// Runs `look`, and makes a root of the edges that it finds, if any.
    fn root(
        &mut self,
        source: Source,
        look: impl FnOnce(&mut Self),
        name: impl FnOnce() -> Retainer,
    ) {
        let (first, first_mapping) = (self.edges.len(), self.pointers.unrooted.len());
        (self.from, self.source, self.value) = (u32::MAX, source, 0..0);
        self.pointers.begin_root();
        look(self);
        if self.edges[first..].iter().any(|edge| edge.from == u32::MAX)
            || self.pointers.unrooted.len() > first_mapping
        {
            let root = self.blocks.len() as u32 + self.roots.add(&name());
            self.pointers.set_root(first_mapping, root);
            let own = self.edges[first..].iter_mut().filter(|edge| edge.from == u32::MAX);
            own.for_each(|edge| edge.from = root);
        }
        (self.source, self.floor) = (Source::Heap, Rank::Guess);
    }

    /// Follows all claims down to a rank, and all that they lead to.
    fn settle(&mut self, weakest: Rank) {
        let (mut batch, mut spare) = (Vec::new(), Vec::new());
        loop {
            self.make_due_visits(&mut spare);
            let is_waiting =
                |rank: &Rank| *rank <= weakest && !self.claims[*rank as usize].is_empty();
            if let Some(rank) = Rank::ALL.into_iter().find(is_waiting) {
                self.phase = self.phase.max(rank);
                std::mem::swap(&mut batch, &mut self.claims[rank as usize]);
                // In order of address, most reads find their bytes in the cache.
                batch.sort_by_key(|visit| visit.block);
                for visit in batch.drain(..) {
                    if rank < self.blocks.all[visit.block as usize].claimed {
                        let visit =
                            if rank >= Rank::Unnamed { self.identified(visit) } else { visit };
                        self.from = visit.block;
                        self.claim(visit, rank);
                        self.make_near_visits();
                    }
                }
            } else if let Some(rest) = self.later.pop() {
                self.due.push(rest);
            } else {
                return;
            }
        }
    }

    fn make_due_visits(&mut self, batch: &mut Vec<Visit>) {
        self.make_near_visits();
        while !self.due.is_empty() {
            std::mem::swap(batch, &mut self.due);
            batch.sort_unstable_by_key(|visit| visit.block);
            for visit in batch.drain(..) {
                self.visit(visit);
                self.make_near_visits();
            }
        }
    }

    fn make_near_visits(&mut self) {
        while let Some(visit) = self.near.pop() {
            self.blocks.warm(visit.block);
            self.visit(visit);
        }
    }

    fn visit(&mut self, mut visit: Visit) {
        // Enough values at a time for their targets to lie close, and few enough to keep the queues
        // short.
        let most = (self.blocks.len() as u32 / 4).max(1 << 16);
        let shape = self.shape(visit.kind).clone();
        let start = self.blocks.all[visit.block as usize].start();
        let size = self.blocks.size(visit.block);
        self.progress.store(self.edges.len() as u64, Relaxed);
        (self.from, self.anchor) = (visit.block, visit.block);
        self.value = start..if visit.count == 1 { start + size } else { start };
        if shape.arrangement == Arrangement::Node {
            self.anchor = std::mem::take(&mut visit.first);
        } else if visit.count > most && shape.arrangement != Arrangement::Index {
            self.later.push(Visit {
                first: visit.first + most,
                count: visit.count - most,
                ..visit
            });
            visit.count = most;
        }
        let indices = u64::from(visit.first)..u64::from(visit.first) + u64::from(visit.count);
        if shape.arrangement == Arrangement::Table {
            let buckets = pointers::buckets(size, shape.size);
            let control = start + pointers::control_offset(buckets, shape.size);
            for index in indices {
                if self.cache.number(control + index, 1) < 0x80 {
                    self.run(&shape.steps, control.wrapping_sub((index + 1) * shape.size));
                }
            }
        } else if !shape.steps.is_empty() {
            for index in indices {
                self.run(
                    &shape.steps,
                    start.wrapping_add(shape.header).wrapping_add(index * shape.size),
                );
            }
        }
        match shape.scanned {
            Scanned::All if visit.first == 0 => self.scan(start..start + size, 0),
            Scanned::Rest => {
                let value = start + shape.header.min(size);
                self.scan(start..value, 0);
                if !shape.is_flexible {
                    self.scan(value.saturating_add(shape.size)..start + size, 0);
                }
            }
            Scanned::Nothing if self.may_be_larger(visit) => {
                let rest = start + size.min(shape.header.saturating_add(shape.size))..start + size;
                self.at_best(Rank::Spare, |this| this.scan(rest, 0));
            }
            _ => {}
        }
    }

    /// Whether a raw pointer has given a block its type, and rounding may hide that more follows.
    #[inline]
    fn may_be_larger(&mut self, visit: Visit) -> bool {
        !self.blocks.has_stack(visit.block)
            && self.blocks.all[visit.block as usize].claimed >= Rank::Pointer
            && matches!(self.knowledge.layouts.recipe(visit.kind), Recipe::Object { .. })
    }

    fn run(&mut self, steps: &[Step], base: u64) {
        for step in steps {
            match step {
                Step::Follow { at, pointer } => self.follow(base.wrapping_add(*at), pointer),
                &Step::Scan { at, len, label, .. } => {
                    let start = base.wrapping_add(at);
                    self.scan(
                        start..len.map_or(self.value.end, |len| start.saturating_add(len)),
                        label,
                    );
                }
                &Step::Number { at, label } => {
                    let word = self.cache.word(base.wrapping_add(at));
                    self.guess(word, label);
                }
                Step::Links { at, links } => self.follow_links(base.wrapping_add(*at), links),
                &Step::Enter { at, kind, label } => self.enter(base.wrapping_add(at), kind, label),
                Step::Described(plan) => self.carry_out(plan, base),
                &Step::Slots { at, stride, count, is_flexible, used, label, ref steps } => {
                    let start = base.wrapping_add(at);
                    let room = self.value.end.saturating_sub(start) / stride;
                    let count = if is_flexible { count.max(room) } else { count };
                    let used = self.count_in_use(base, used, (start, stride, count), label);
                    (0..used.unwrap_or(count)).for_each(|index| {
                        self.run(steps, start.wrapping_add(index.wrapping_mul(stride)))
                    });
                }
                &Step::Repeat { at, stride, count, used, ref steps } => {
                    let used = used.map_or(count, |used| {
                        self.cache
                            .number(base.wrapping_add(used.field.at), used.field.len)
                            .saturating_add(used.plus)
                    });
                    for index in 0..used.min(count) {
                        self.run(
                            steps,
                            base.wrapping_add(at).wrapping_add(index.wrapping_mul(stride)),
                        );
                    }
                }
                Step::Choose { tag, cases, otherwise } => {
                    let tag = self.cache.number(base.wrapping_add(tag.at), tag.len);
                    let case = cases.iter().find(|(value, _)| *value == tag);
                    self.run(case.map_or(otherwise, |(_, steps)| steps), base);
                }
            }
        }
    }
}
