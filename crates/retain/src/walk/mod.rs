//! From the roots through the heap, giving each block a kind and noting the edges.
//!
//! The best claims are followed first, so a block is typed by its owner if it has one.

mod buffers;
mod claims;
mod dynamic;
mod pointers;
mod stacks;
mod statics;

pub use claims::{is_guessed, label_of, shortfall};

use crate::blocks::Blocks;
use crate::graph::Edge;
use crate::layout::{Arrangement, KindId, Layouts, Rank, Shape, Step};
use crate::memory::Cache;
use crate::snapshot::Snapshot;
use costscope_model::FileAddr;
use costscope_model::{Interner, Pattern, Retainer};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::rc::Rc;

/// What has been learnt of one program, for all its snapshots.
pub struct Knowledge {
    pub layouts: Layouts,
    files: FxHashMap<u32, Rc<statics::Statics>>,
    /// The variables in scope at an instruction, by file number and address.
    locals: FxHashMap<(u32, u64), Rc<[stacks::Variable]>>,
    /// The records that each function points to, by file number and address.
    pointees: FxHashMap<(u32, FileAddr), Rc<dynamic::Candidates>>,
}

impl Knowledge {
    pub fn new(chosen: Vec<Pattern>) -> Self {
        let (files, locals, pointees) = Default::default();
        Self { layouts: Layouts::new(chosen), files, locals, pointees }
    }
}

/// The graph that a walk finds. Its nodes are the blocks, then the roots. An edge's label has its
/// rank in the low bits.
pub struct Found {
    pub blocks: Blocks,
    pub roots: Vec<Retainer>,
    pub edges: Vec<Edge>,
}

/// The address bits of a word. Tags in the high bits are masked off; a tag in the low bits makes an
/// interior pointer.
const ADDRESS: u64 = (1 << 48) - 1;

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
    /// Arrays of numbers, which hold only the blocks that nothing else does.
    LastResort,
    /// An unreachable block, only for the types of what it points to.
    Leak,
}

struct Walker<'a> {
    snapshot: &'a Snapshot<'a>,
    cache: Cache<'a>,
    blocks: Blocks,
    knowledge: &'a mut Knowledge,
    discovered: dynamic::Discovered,
    roots: Interner<Retainer>,
    edges: Vec<Edge>,
    contenders: Vec<claims::Contender>,
    /// The bid and edge of each block's owner on a stack.
    local_owners: FxHashMap<u32, (u32, usize)>,
    drained: FxHashSet<u32>,
    last_resorts: Vec<Visit>,
    from: u32,
    anchor: u32,
    source: Source,
    /// Pending visits to blocks close to the current one, whose bytes are at hand.
    near: Vec<Visit>,
    /// Pending visits to blocks further away, which are made in order of address.
    due: Vec<Visit>,
    /// Pending visits to the rest of long arrays.
    later: Vec<Visit>,
    /// The claims that wait for all better ones, by rank.
    claims: [Vec<Visit>; Rank::None as usize],
}

pub fn walk(snapshot: &Snapshot, mut blocks: Blocks, knowledge: &mut Knowledge) -> Found {
    const CACHE_PER_BLOCK: usize = 16;
    const MIN_CACHE: usize = 32 << 20;
    snapshot.modules.iter().for_each(|module| knowledge.layouts.types.add(module));
    blocks.index();
    let mut walker = Walker {
        snapshot,
        cache: Cache::new(snapshot.memory, MIN_CACHE.max(CACHE_PER_BLOCK * blocks.len())),
        edges: Vec::with_capacity(blocks.len() + blocks.len() / 8),
        blocks,
        knowledge,
        discovered: dynamic::Discovered::default(),
        roots: Interner::default(),
        contenders: Vec::new(),
        local_owners: FxHashMap::default(),
        drained: FxHashSet::default(),
        last_resorts: Vec::new(),
        from: 0,
        anchor: 0,
        near: Vec::new(),
        source: Source::Static,
        due: Vec::new(),
        later: Vec::new(),
        claims: Default::default(),
    };
    walker.visit_statics();
    walker.settle(Rank::MaybeOwner);
    // A value that was moved to a new thread is still described in the thread that started it.
    snapshot.threads.iter().rev().for_each(|thread| walker.visit_stack(thread));
    walker.settle(Rank::StackGuess);
    walker.scan_last_resorts();
    walker.admit_contenders();
    walker.type_leaks();
    let Walker { mut blocks, roots, edges, .. } = walker;
    blocks.drop_index();
    Found { blocks, roots: roots.into_values(), edges }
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
        let first = self.edges.len();
        (self.from, self.source) = (u32::MAX, source);
        look(self);
        if self.edges.len() > first {
            let root = self.blocks.len() as u32 + self.roots.add(&name());
            self.edges[first..].iter_mut().for_each(|edge| edge.from = root);
        }
        self.source = Source::Heap;
    }

    /// Follows all claims down to a rank, and all that they lead to.
    fn settle(&mut self, weakest: Rank) {
        const RANKS: [Rank; 7] = [
            Rank::MaybeOwner,
            Rank::LocalOwner,
            Rank::Pointer,
            Rank::Borrow,
            Rank::Guess,
            Rank::InteriorGuess,
            Rank::StackGuess,
        ];
        let (mut batch, mut spare) = (Vec::new(), Vec::new());
        loop {
            self.make_due_visits(&mut spare);
            let is_waiting =
                |rank: &Rank| *rank <= weakest && !self.claims[*rank as usize].is_empty();
            if let Some(rank) = RANKS.into_iter().find(is_waiting) {
                std::mem::swap(&mut batch, &mut self.claims[rank as usize]);
                // In order of address, most reads find their bytes in the cache.
                batch.sort_by_key(|visit| visit.block);
                for visit in batch.drain(..) {
                    if rank < self.blocks.all[visit.block as usize].claimed {
                        let visit = if rank.is_guess() { self.identified(visit) } else { visit };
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
        (self.from, self.anchor) = (visit.block, visit.block);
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
            let control = start + size - pointers::table_tail(size, shape.size);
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
        if shape.is_scanned && visit.first == 0 {
            self.scan(start..start + size, 0);
        }
    }

    fn run(&mut self, steps: &[Step], base: u64) {
        for step in steps {
            match step {
                Step::Follow { at, pointer } => self.follow(base.wrapping_add(*at), pointer),
                &Step::Scan { at, len, label } => {
                    let start = base.wrapping_add(at);
                    self.scan(start..start.saturating_add(len), label);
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

    /// Takes each aligned word of a range as a possible pointer.
    fn scan(&mut self, range: Range<u64>, label: u32) {
        const LARGE: u64 = 256 << 10;
        if self.source == Source::Leak {
        } else if range.end.saturating_sub(range.start) < LARGE {
            self.scan_words(range, label);
        } else {
            self.cache
                .memory
                .touched(range)
                .into_iter()
                .for_each(|part| self.scan_words(part, label));
        }
    }

    fn scan_words(&mut self, range: Range<u64>, label: u32) {
        let (mut from, heap) = (range.start.saturating_add(7) & !7, self.blocks.span.clone());
        while let Some((at, word)) =
            self.cache.find_word(from, range.end, |word| heap.contains(&(word & ADDRESS)))
        {
            self.guess(word, label);
            from = at + 8;
        }
    }

    #[inline]
    fn guess(&mut self, word: u64, label: u32) {
        if let Some((block, offset)) = self.blocks.find(word & ADDRESS)
            && !(self.source == Source::Libc && offset > 0 && offset + 8 >= self.blocks.size(block))
            && let rank =
                if offset == 0 && word <= ADDRESS { Rank::Guess } else { Rank::InteriorGuess }
            && let Some(rank) = self.edge(block, label, rank, None)
        {
            self.propose(Visit::one(block, KindId::UNKNOWN), rank);
        }
    }

    fn scan_last_resorts(&mut self) {
        let mut unreached = self.blocks.all.iter().position(|block| block.reached == Rank::None);
        while let Some(first) = unreached.filter(|_| !self.last_resorts.is_empty()) {
            self.source = Source::LastResort;
            for Visit { block, kind, count, .. } in std::mem::take(&mut self.last_resorts) {
                let (found, len) =
                    (self.blocks.all[block as usize], self.shape(kind).size * u64::from(count));
                if found.kind == kind {
                    self.from = block;
                    self.scan(found.start()..found.start() + len.min(self.blocks.size(block)), 0);
                }
            }
            self.source = Source::Heap;
            self.settle(Rank::StackGuess);
            unreached = (first..self.blocks.len())
                .find(|&block| self.blocks.all[block].reached == Rank::None);
        }
    }

    fn type_leaks(&mut self) {
        self.source = Source::Leak;
        for block in 0..self.blocks.len() as u32 {
            if self.blocks.all[block as usize].claimed == Rank::None {
                self.claims[Rank::Guess as usize].push(Visit::one(block, KindId::UNKNOWN));
            }
            if self.claims[Rank::Guess as usize].len() >= 1 << 16 {
                self.settle(Rank::Guess);
            }
        }
        self.settle(Rank::Guess);
    }
}
