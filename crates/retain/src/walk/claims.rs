//! Which of the pointers to a block hold it, and which one tells its kind.

use super::{Source, Visit, Walker};
use crate::graph::Edge;
use crate::layout::Rank;
use rustc_hash::FxHashMap;

const RANK_BITS: u32 = 3;
const _: () = assert!(Rank::None as u32 <= 1 << RANK_BITS);

pub fn label_of(edge_label: u32) -> u32 {
    edge_label >> RANK_BITS
}

fn has_rank(edge_label: u32, rank: Rank) -> bool {
    edge_label % (1 << RANK_BITS) == rank as u32
}

pub fn is_guessed(edge_label: u32) -> bool {
    edge_label % (1 << RANK_BITS) >= Rank::Guess as u32
}

/// How far an edge falls short of its block's `best` rank: 0 if not at all, and more for a weaker
/// edge.
pub fn shortfall(edge_label: u32, best: Rank) -> u8 {
    if has_rank(edge_label, best) { 0 } else { 1 + (edge_label % (1 << RANK_BITS)) as u8 }
}

fn edge_label(label: u32, rank: Rank) -> u32 {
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
        (block.claimed, block.kind) = (rank, visit.kind);
        let shape = self.shape(visit.kind);
        if shape.is_last_resort {
            self.last_resorts.push(visit);
        } else if shape.is_scanned || !shape.steps.is_empty() && visit.count > 0 {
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
        let rank = match (self.source, rank) {
            (Source::Stack, _) if rank.is_guess() => Rank::StackGuess,
            (Source::Stack, _) => rank.max(Rank::LocalOwner),
            _ => rank,
        };
        let reached = &mut self.blocks.all[to as usize].reached;
        if self.source == Source::Leak {
            return (*reached == Rank::None).then_some(rank);
        } else if self.source == Source::LastResort && *reached != Rank::None {
            return None;
        }
        let edge = Edge { from: self.from, to, label: edge_label(label, rank) };
        let is_doubtful = matches!(rank, Rank::MaybeOwner | Rank::LocalOwner);
        if to == self.from || self.edges.last() == Some(&edge) {
            return None;
        } else if let Some(owners) = owners.filter(|_| is_doubtful) {
            self.contenders.push(Contender { edge: self.edges.len(), rank, owners });
        } else if rank > *reached || is_doubtful && rank == *reached {
            return None;
        }
        *reached = rank.min(*reached);
        self.edges.push(edge);
        Some(rank)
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
        for edge in self.edges.iter().filter(|edge| has_rank(edge.label, Rank::Owner)) {
            room.entry(edge.to).and_modify(|room| *room = room.saturating_sub(1));
        }
        contenders.sort_by_key(|contender| contender.rank);
        for contender in contenders {
            let edge = &mut self.edges[contender.edge];
            let room = room.entry(edge.to).or_default();
            let best = self.blocks.all[edge.to as usize].reached;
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
