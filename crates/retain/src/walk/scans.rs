//! Words that may be pointers, and the last resorts for blocks that nothing else reaches.

use super::{Source, Visit, Walker, rank_of};
use crate::layout::{Arrangement, KindId, Number, Rank, Recipe, Variant};
use crate::marks::Marks;
use crate::sites::MAX_HEADER;
use std::ops::Range;

/// The address bits of a word. Tags in the high bits are masked off; a tag in the low bits makes an
/// interior pointer.
const ADDRESS: u64 = (1 << 47) - 1;

impl Walker<'_> {
    /// Takes each aligned word of a range as a possible pointer.
    pub(super) fn scan(&mut self, range: Range<u64>, label: u32) {
        const LARGE: u64 = 256 << 10;
        if self.source == Source::Leak {
        } else if range.end.saturating_sub(range.start) < LARGE {
            self.scan_words(range, label);
        } else {
            let parts = self.cache.memory.touched(range);
            parts.into_iter().for_each(|part| self.scan_words(part, label));
        }
    }

    /// Runs `look`, in which no guess has a better rank than `floor`.
    pub(super) fn at_best(&mut self, floor: Rank, look: impl FnOnce(&mut Self)) {
        let usual = self.floor;
        self.floor = floor.max(usual);
        look(self);
        self.floor = usual;
    }

    fn scan_words(&mut self, range: Range<u64>, label: u32) {
        let mut from = range.start.saturating_add(7) & !7;
        let heap = self.blocks.span.start..self.blocks.span.end.saturating_add(1);
        // A mapping's pointers to itself are many, and say nothing.
        let own = self.pointers.scanned.map_or(0..0, |it| self.snapshot.mappings[it].range.clone());
        let mapped = self.mapped_span.clone();
        let may_point = |word: u64| {
            (heap.contains(&(word & ADDRESS)) || mapped.contains(&word)) && !own.contains(&word)
        };
        while let Some((at, word)) = self.cache.find_word(from, range.end, may_point) {
            self.guess(word, label);
            from = at + 8;
        }
    }

    #[inline]
    pub(super) fn guess(&mut self, word: u64, label: u32) {
        let Some((block, offset)) = self.blocks.find(word & ADDRESS) else {
            // Stacks are full of old ends, and the allocator's chunks begin at them.
            if matches!(self.source, Source::Heap | Source::Static) {
                self.note_if_end(word, label, Rank::Number);
            }
            return self.note_if_mapped(word, label, Rank::Guess);
        };
        let kind = self.blocks.all[block as usize].kind;
        let rank = match (word > ADDRESS, offset) {
            (false, 0) => Rank::Guess,
            // Text and hashes would often pass for a tagged pointer deep into a block.
            (true, MAX_HEADER..) => return,
            _ if self.source == Source::Libc
                && offset > 0
                && offset + 8 >= self.blocks.size(block) =>
            {
                return;
            }
            (false, ..=MAX_HEADER) if self.shape(kind).header == offset => Rank::Guess,
            _ => Rank::InteriorGuess,
        };
        if let Some(rank) = self.edge(block, label, rank, None) {
            self.propose(Visit::one(block, KindId::UNKNOWN), rank);
        }
    }

    /// Notes a pointer just past a block, which is all that a stack that grows downwards may keep.
    pub(super) fn note_if_end(&mut self, address: u64, label: u32, rank: Rank) -> Option<()> {
        let (block, _) = self.blocks.find(address.wrapping_sub(1))?;
        // A size that was rounded up to a page ends where the next mapping starts.
        (self.blocks.slack(block) == 0 || !address.is_multiple_of(4096)).then_some(())?;
        let rank = self.edge(block, label, rank, None)?;
        self.propose(Visit::one(block, KindId::UNKNOWN), rank);
        Some(())
    }

    /// How many of an array's items the field `used` counts, unless the array has gaps, as a hash
    /// table does. The items past the count are scanned as spare.
    pub(super) fn count_in_use(
        &mut self,
        base: u64,
        used: Option<Number>,
        (start, stride, count): (u64, u64, u64),
        label: u32,
    ) -> Option<u64> {
        const SAMPLE: u64 = 256;
        let used = self.cache.number(base.wrapping_add(used?.at), used?.len);
        let item = |index: u64| start.wrapping_add(index.wrapping_mul(stride));
        let is_empty = |this: &mut Self, at: u64| {
            this.cache.find_word(at, at.saturating_add(stride.max(8)), |it| it != 0).is_none()
        };
        if used > count
            || used < count && (0..used.min(SAMPLE)).any(|index| is_empty(self, item(index)))
        {
            return None;
        }
        self.at_best(Rank::Spare, |this| this.scan(item(used)..item(count), label));
        Some(used)
    }

    /// Settles the blocks that have an edge better than `next`. Says whether any others are left.
    pub(super) fn end_phase(&mut self, next: Rank) -> bool {
        let has_more = self.blocks.all.iter().any(|block| block.reached >= next);
        for (index, block) in (0..).zip(&self.blocks.all).take_while(|_| has_more) {
            if block.reached < next {
                self.settled.add(index);
            }
        }
        self.phase = next;
        has_more
    }

    pub(super) fn try_last_resorts(&mut self) {
        for rank in [Rank::LibraryGuess, Rank::Spare] {
            if self.end_phase(rank) {
                self.settle(rank);
            }
        }
        if self.end_phase(Rank::Number) {
            self.visit_numbers();
            if self.end_phase(Rank::Doubtful) {
                self.settle(Rank::Doubtful);
                self.type_leaks();
            }
        }
    }

    /// Takes integers for pointers: those of the roots, and then those of every block that is reached.
    fn visit_numbers(&mut self) {
        self.visit_static_numbers();
        self.visit_local_numbers();
        for (holder, words) in self.snapshot.kernel_words {
            let look = |this: &mut Self| words.iter().for_each(|&word| this.guess(word, 0));
            self.root(Source::Static, |this| this.at_best(Rank::Number, look), || holder.clone());
        }
        self.floor = Rank::Number;
        for block in 0..self.blocks.len() as u32 {
            if self.settled.has(block) {
                self.visit_numbers_in(block);
            }
        }
        // Each new edge may have reached a block that has integers of its own.
        let mut seen = self
            .edges
            .iter()
            .position(|it| rank_of(it.label) == Rank::Number)
            .unwrap_or(self.edges.len());
        let mut visited = Marks::default();
        loop {
            self.floor = Rank::Guess;
            self.settle(Rank::Number);
            let new: Vec<_> = self.edges[seen..].iter().map(|edge| edge.to).collect();
            if new.is_empty() {
                return;
            }
            (seen, self.floor) = (self.edges.len(), Rank::Number);
            for block in new {
                if !visited.has(block) && !self.settled.has(block) {
                    visited.add(block);
                    self.visit_numbers_in(block);
                }
            }
        }
    }

    fn visit_numbers_in(&mut self, block: u32) {
        let found = self.blocks.all[block as usize];
        let (shape, size) = (self.shape(found.kind).clone(), self.blocks.size(block));
        if shape.is_last_resort {
            self.from = block;
            return self.scan(found.start()..found.start() + size, 0);
        }
        let kind = self.knowledge.layouts.variant(found.kind, Variant::Numbers);
        let count = match self.knowledge.layouts.recipe(found.kind) {
            _ if shape.arrangement == Arrangement::Table => {
                super::pointers::buckets(size, shape.size)
            }
            Recipe::Elements { .. } => size.saturating_sub(shape.header) / shape.size.max(1),
            _ => 1,
        };
        if !self.shape(kind).steps.is_empty() {
            self.visit(Visit { block, kind, first: 0, count: count.min(u32::MAX.into()) as u32 });
            while let Some(rest) = self.later.pop() {
                self.visit(rest);
            }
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
