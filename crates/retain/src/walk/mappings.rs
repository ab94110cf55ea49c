//! Who points to the program's own mappings. They are roots and no blocks, so they are not in the graph.

use super::{Source, Walker};
use crate::layout::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

/// The best pointer to a mapping.
#[derive(Clone, Copy)]
pub struct Pointed {
    /// A block or a root.
    pub from: u32,
    pub label: u32,
    pub rank: Rank,
    /// Whether the pointer leads inside, or only by way of other mappings.
    is_indirect: bool,
}

#[derive(Default)]
pub(super) struct Pointers {
    best: Vec<Option<Pointed>>,
    /// The mappings that have got a pointer from the root that is being looked into.
    pub unrooted: Vec<usize>,
    /// The mapping that is being scanned, and the pairs of one and another that it points to.
    pub scanned: Option<usize>,
    links: FxHashSet<(usize, usize)>,
}

impl Pointers {
    pub fn new(mappings: usize) -> Self {
        Self { best: vec![None; mappings], ..Self::default() }
    }

    /// Gives the pointers from `first` in `unrooted` on their root.
    pub fn set_root(&mut self, first: usize, root: u32) {
        for mapping in self.unrooted.drain(first..) {
            self.best[mapping]
                .iter_mut()
                .filter(|it| it.from == u32::MAX)
                .for_each(|it| it.from = root);
        }
    }

    /// Each mapping's pointer. One that only others lead to, as in a chain of arenas, takes theirs.
    pub fn finish(self) -> Vec<Option<Pointed>> {
        let (mut best, mut onward) = (self.best, FxHashMap::<usize, Vec<usize>>::default());
        self.links.into_iter().for_each(|(from, to)| onward.entry(from).or_default().push(to));
        let mut pending = Vec::from_iter((0..best.len()).filter(|&it| best[it].is_some()));
        while let Some(from) = pending.pop() {
            for to in onward.remove(&from).into_iter().flatten() {
                if best[to].is_none() {
                    best[to] = best[from].map(|it| Pointed {
                        rank: it.rank.max(Rank::Guess),
                        is_indirect: true,
                        ..it
                    });
                    pending.push(to);
                }
            }
        }
        best
    }
}

impl Walker<'_> {
    pub(super) fn mapping_at(&self, address: u64) -> Option<usize> {
        let all = &self.snapshot.mappings;
        let index = all.partition_point(|it| it.range.end <= address);
        all.get(index).is_some_and(|it| it.range.start <= address).then_some(index)
    }

    /// Notes a pointer that leads to no block, if it does to a mapping.
    #[inline]
    pub(super) fn note_if_mapped(&mut self, address: u64, label: u32, rank: Rank) {
        if self.mapped_span.contains(&address) && self.source != Source::Leak {
            self.note_mapped(address, label, rank);
        }
    }

    #[inline(never)]
    fn note_mapped(&mut self, address: u64, label: u32, rank: Rank) -> Option<()> {
        let to = self.mapping_at(address).filter(|&to| Some(to) != self.pointers.scanned)?;
        if let Some(from) = self.pointers.scanned {
            return self.pointers.links.insert((from, to)).then_some(());
        }
        // The start of a mapping means little unless its making was seen, as the kernel joins neighbours.
        let is_indirect =
            self.blocks.has_stacks() && address != self.snapshot.mappings[to].range.start;
        let rank = if rank.is_guess() { rank.max(self.floor) } else { rank }.max(self.phase);
        // A stack has many copies, and what points inside is most often one of the mapping's users.
        let order = |rank: Rank, is_indirect| (rank >= Rank::StackGuess, is_indirect, rank);
        let best = self.pointers.best[to];
        best.is_none_or(|it| order(rank, is_indirect) < order(it.rank, it.is_indirect))
            .then_some(())?;
        let label = if self.guests.prefix == 0 { label } else { self.guest_label(label) };
        self.pointers.best[to] = Some(Pointed { from: self.from, label, rank, is_indirect });
        self.pointers.unrooted.extend((self.from == u32::MAX).then_some(to));
        Some(())
    }
}
