//! Who points to the program's own mappings. They are roots and no blocks, so they are not in the graph.

use super::{Source, Walker};
use crate::layout::Rank;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Ordering;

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
    /// How many roots have been looked into.
    roots: u32,
    tallies: FxHashMap<usize, Tally>,
}

/// The pointers to a mapping that came in a row from one root, block and field, and the most that have.
#[derive(Default)]
struct Tally {
    source: (u32, (u32, u32)),
    count: u64,
    most: u64,
}

impl Pointers {
    pub fn new(mappings: usize) -> Self {
        Self { best: vec![None; mappings], ..Self::default() }
    }

    /// Counts a pointer, and compares its source's count with the highest so far.
    fn count(&mut self, mapping: usize, source: (u32, u32)) -> Ordering {
        let (tally, source) = (self.tallies.entry(mapping).or_default(), (self.roots, source));
        tally.count = if std::mem::replace(&mut tally.source, source) == source {
            tally.count + 1
        } else {
            1
        };
        let lead = tally.count.cmp(&tally.most);
        tally.most = tally.most.max(tally.count);
        lead
    }

    pub fn begin_root(&mut self) {
        self.roots += 1;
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
        let is_indirect = address != self.snapshot.mappings[to].range.start;
        let rank = if rank.is_guess() { rank.max(self.floor) } else { rank }.max(self.phase);
        // A stack has many copies, and what points inside is most often one of the mapping's users.
        let order = |rank: Rank, is_indirect| (rank >= Rank::StackGuess, is_indirect, rank);
        let (best, is_seen) = (self.pointers.best[to], self.blocks.are_all_seen());
        let is_better =
            best.is_none_or(|it| order(rank, is_indirect) < order(it.rank, it.is_indirect));
        // A mapping whose making was not seen may be several that the kernel has joined, or an allocator's
        // heap. Its holder is a guess: the place with the most pointers into it.
        let lead =
            if is_seen { Ordering::Equal } else { self.pointers.count(to, (self.from, label)) };
        (lead.is_gt() || lead.is_eq() && is_better).then_some(())?;
        let rank = if is_seen { rank } else { rank.max(Rank::Guess) };
        let label = if self.guests.prefix == 0 { label } else { self.guest_label(label) };
        self.pointers.best[to] = Some(Pointed { from: self.from, label, rank, is_indirect });
        let is_new = self.from == u32::MAX
            && (self.pointers.unrooted.last() != Some(&to)
                || best.is_none_or(|it| it.from != u32::MAX));
        self.pointers.unrooted.extend(is_new.then_some(to));
        Some(())
    }
}
