//! Which of the pointers to a block hold it, and which one tells its kind.

use super::{Source, Visit, Walker};
use crate::graph::Edge;
use crate::layout::names::is_plumbing;
use crate::layout::{Rank, Scanned};
use costscope_model::Retainer;
use rustc_hash::{FxHashMap, FxHashSet};

const RANK_BITS: u32 = 5;
const _: () = assert!(Rank::None as u32 <= 1 << RANK_BITS);

pub fn label_of(edge_label: u32) -> u32 {
    edge_label >> RANK_BITS
}

#[inline]
pub fn rank_of(edge_label: u32) -> Rank {
    Rank::ALL.get((edge_label % (1 << RANK_BITS)) as usize).copied().unwrap_or(Rank::None)
}

/// How far an edge falls short of its block's `best` rank: 0 if not at all, and more for a weaker
/// edge.
#[inline]
pub fn shortfall(edge_label: u32, best: Rank) -> u8 {
    let rank = rank_of(edge_label);
    if rank.counts_beside(best) { 0 } else { 1 + rank as u8 }
}

pub(super) fn edge_label(label: u32, rank: Rank) -> u32 {
    label << RANK_BITS | rank as u32
}

/// An edge from a doubtful owner to a block that counts its owners.
pub struct Contender {
    edge: usize,
    rank: Rank,
    owners: u64,
}

impl Walker<'_> {
    /// Gives a block its kind, unless it has one by an equal or better claim.
    #[inline]
    pub(super) fn claim(&mut self, visit: Visit, rank: Rank) {
        const NEAR: u32 = 2048;
        let block = &mut self.blocks.all[visit.block as usize];
        if rank >= block.claimed {
            return;
        }
        let was_claimed = std::mem::replace(&mut block.claimed, rank) != Rank::None;
        block.kind = visit.kind;
        if was_claimed || self.shape(visit.kind).is_buffer {
            self.note_spare(visit);
        }
        let shape = self.shape(visit.kind);
        if shape.scanned != Scanned::Nothing
            || !shape.steps.is_empty() && visit.count > 0
            || self.may_be_larger(visit)
        {
            if visit.block.abs_diff(self.from) < NEAR {
                self.near.push(visit)
            } else {
                self.due.push(visit)
            }
        }
    }

    /// Notes an edge unless the block has a better one. Returns the edge's rank, adjusted for its
    /// source.
    #[inline]
    pub(super) fn edge(
        &mut self,
        to: u32,
        label: u32,
        rank: Rank,
        owners: Option<u64>,
    ) -> Option<Rank> {
        let reached = self.blocks.all[to as usize].reached;
        let mut rank = match self.source {
            Source::Leak => return (reached == Rank::None).then_some(rank),
            Source::Heap if rank >= Rank::Pointer && self.singletons.has(to) => return None,
            Source::Argument if reached < Rank::Unnamed => return None,
            _ if rank >= Rank::Guess || rank == Rank::Member && self.floor > Rank::Guess => {
                rank.max(self.floor)
            }
            Source::Stack => rank.max(Rank::LocalOwner),
            _ => rank,
        };
        if self.settled.has(to) {
            rank = self.against_settled(rank, reached)?;
        }
        let label = if self.guests.prefix == 0 { label } else { self.guest_label(label) };
        let edge = Edge { from: self.from, to, label: edge_label(label, rank) };
        let may_be_moved = matches!(rank, Rank::MaybeOwner | Rank::LocalOwner);
        if to == self.from || self.edges.last() == Some(&edge) {
            return None;
        } else if let Some(owners) = owners.filter(|_| may_be_moved || rank == Rank::Unproven) {
            self.contenders.push(Contender { edge: self.edges.len(), rank, owners });
        } else if !rank.counts_beside(reached) || may_be_moved && rank == reached {
            return None;
        }
        self.blocks.all[to as usize].reached = rank.min(reached);
        self.edges.push(edge);
        Some(rank)
    }

    /// The rank of an edge that was found by way of a guess, to a block that a surer way has reached.
    /// It takes nothing from an owner or a field. It competes with a pointer that may be stale, or if
    /// it is an owner itself.
    fn against_settled(&self, rank: Rank, reached: Rank) -> Option<Rank> {
        match rank {
            _ if reached == Rank::Owner || self.phase >= Rank::Spare => None,
            Rank::Owner | Rank::MaybeOwner | Rank::LocalOwner | Rank::Unproven => {
                Some(Rank::Unproven)
            }
            Rank::Pointer | Rank::Slot | Rank::Member | Rank::Guess
                if reached == Rank::Slot && self.phase < Rank::StackGuess =>
            {
                Some(rank.max(Rank::Slot))
            }
            _ => None,
        }
    }

    /// Claims a block now if `rank` is a sure owner's, and otherwise once nothing better can come.
    #[inline]
    pub(super) fn propose(&mut self, visit: Visit, rank: Rank) {
        if rank == Rank::Owner {
            self.claim(visit, rank);
        } else if rank < self.blocks.all[visit.block as usize].claimed {
            self.claims[rank as usize].push(visit);
        }
    }

    /// Takes doubtful owners of a reference-counted block as real while the count has room for
    /// them.
    pub(super) fn admit_contenders(&mut self) {
        let mut contenders = std::mem::take(&mut self.contenders);
        let mut room: FxHashMap<u32, u64> =
            contenders.iter().map(|it| (self.edges[it.edge].to, it.owners)).collect();
        for edge in self.edges.iter().filter(|edge| rank_of(edge.label) == Rank::Owner) {
            room.entry(edge.to).and_modify(|room| *room = room.saturating_sub(1));
        }
        // A future has each argument twice, and a library's frame keeps the closure that it has called.
        let (mut seen, blocks) = (FxHashSet::default(), self.blocks.len() as u32);
        contenders.sort_by_cached_key(|it| {
            let Edge { from, to, .. } = self.edges[it.edge];
            let is_nameless = |root: &Retainer| root.detail.is_empty() || is_plumbing(&root.name);
            let root = from.checked_sub(blocks).map(|root| &self.roots[root]);
            (root.is_none() && !seen.insert((from, to)), root.is_some_and(is_nameless), it.rank)
        });
        for contender in contenders {
            let edge = &mut self.edges[contender.edge];
            let room = room.entry(edge.to).or_default();
            let best = self.blocks.all[edge.to as usize].reached.min(contender.rank);
            edge.label =
                edge_label(label_of(edge.label), if *room > 0 { best } else { Rank::Borrow });
            *room = room.saturating_sub(1);
        }
    }

    /// Chooses between two locals that own the same block. The stale one is taken to be the one
    /// that accounts for fewer pointers, or a `Vec` beside the iterator that it has become. Call
    /// this before `edge`.
    pub(super) fn outbid_local(&mut self, visit: Visit, is_iterator: bool) {
        let bid = if is_iterator {
            u32::MAX
        } else if self.shape(visit.kind).steps.is_empty() {
            0
        } else {
            visit.count
        };
        let block = &mut self.blocks.all[visit.block as usize];
        match self.local_owners.get(&visit.block) {
            Some(&(rival, edge)) if rival < bid && block.reached == Rank::LocalOwner => {
                self.edges[edge].label = edge_label(label_of(self.edges[edge].label), Rank::Borrow);
                (block.reached, block.claimed) = (Rank::Borrow, Rank::Borrow);
            }
            None if block.reached > Rank::LocalOwner => {}
            _ => return,
        }
        self.local_owners.insert(visit.block, (bid, self.edges.len()));
    }
}
