//! Doubly linked lists. Each node reaches every other, so all hang under the first that is found, its
//! *anchor*, and a pointer to any counts as one to that. A list is then one flat step of a path.

use super::pointers::Target;
use super::{Visit, Walker, rank_of};
use crate::layout::{KindId, Pointer, Rank};
use crate::marks::Marks;
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
pub(super) struct Chains {
    /// The nodes other than anchors.
    members: Marks,
    /// For each kind of node, where the links of its list lie. Other links are plain pointers.
    offsets: FxHashMap<KindId, u64>,
    /// The edges that were noted while each list was followed, with its anchor.
    spans: Vec<(Range<usize>, u32)>,
}

impl Walker<'_> {
    /// The node that a link leads to, if it links back, is like the anchor and has no claim yet.
    fn neighbour(
        &mut self,
        anchor: Target,
        here: u64,
        [on, back]: [&(u64, Pointer); 2],
    ) -> Option<Target> {
        let address = self.beside(here, on.0);
        let next = self.target(address).filter(|it| it.offset == anchor.offset)?;
        let [own, other] = [anchor.block, next.block].map(|it| it as usize);
        let (kind, calls) = (self.blocks.all[own].kind, &self.blocks.calls);
        let is_twin = calls[own] == calls[other] && anchor.size == next.size;
        (self.blocks.all[other].claimed > Rank::Slot
            && self.beside(address, back.0) == here
            && (is_twin
                || self.loose(next, on.1.kind, false).is_some_and(|(visit, _)| visit.kind == kind)))
        .then_some(next)
    }

    /// Follows the links that lie at `place`.
    pub(super) fn follow_links(&mut self, place: u64, links: &[(u64, Pointer); 2]) {
        let (block, Range { start, end }) = (self.from, self.value.clone());
        let anchor =
            Target { block, offset: place.wrapping_sub(start), start, size: end - start, slack: 0 };
        let kind = self.value.contains(&place).then(|| self.blocks.all[block as usize].kind);
        let is_own =
            |kind: &KindId| self.chains.offsets.get(kind).is_none_or(|&it| it == anchor.offset);
        let Some(kind) = kind.filter(is_own) else {
            return links
                .iter()
                .for_each(|(at, pointer)| self.follow(place.wrapping_add(*at), pointer));
        };
        if self.chains.members.has(block) {
            return;
        }
        let (first_edge, has_more) = (self.edges.len(), self.shape(kind).has_more_than_links());
        for pair @ [on, _] in [[&links[0], &links[1]], [&links[1], &links[0]]] {
            let mut here = place;
            while let Some(next) = self.neighbour(anchor, here, pair)
                && self.edge(next.block, on.1.label, Rank::Pointer, None).is_some()
            {
                if here == place {
                    self.chains.offsets.insert(kind, anchor.offset);
                }
                let found = &mut self.blocks.all[next.block as usize];
                (found.claimed, found.kind, here) = (Rank::Pointer, kind, next.start + next.offset);
                self.chains.members.add(next.block);
                if has_more {
                    self.visit(Visit::one(next.block, kind));
                    (self.from, self.anchor, self.value) = (block, block, start..end);
                }
            }
            self.follow(here.wrapping_add(on.0), &on.1);
        }
        if self.edges.len() > first_edge + 2
            || self.edges[first_edge..].iter().any(|it| self.chains.members.has(it.to))
        {
            self.chains.spans.push((first_edge..self.edges.len(), block));
        }
    }

    /// Makes each raw pointer to a list's node, but for the one that made it a member, lead to its anchor.
    pub(super) fn lead_to_anchors(&mut self) {
        let Chains { members, spans, .. } = std::mem::take(&mut self.chains);
        if members.is_empty() {
            return;
        }
        // For each member, the edge from its anchor.
        let mut links = vec![u32::MAX; self.blocks.len()];
        for (span, anchor) in spans {
            for (index, edge) in span.clone().zip(&self.edges[span]) {
                let link = &mut links[edge.to as usize];
                if edge.from == anchor && *link == u32::MAX && members.has(edge.to) {
                    *link = index as u32;
                }
            }
        }
        for index in 0..self.edges.len() {
            let edge = self.edges[index];
            let link = links[edge.to as usize] as usize;
            if link != index && link < self.edges.len() && rank_of(edge.label) >= Rank::Pointer {
                self.edges[index].to = self.edges[link].from;
            }
        }
    }
}
