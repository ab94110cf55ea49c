//! Chooses, of the ways to each node, the one that costs least.

use super::{Adjacency, Edge, Spanning};
use std::collections::BTreeMap;

impl Spanning {
    /// Makes the tree one of cheapest paths. `cost` takes an edge's source node and its label, and
    /// is at least 1. Of equal paths, the one in the tree stays.
    pub fn prefer(&mut self, cost: impl Fn(u32, u32) -> u32) {
        if self.others.is_empty() {
            return;
        }
        let step = |edge: &Edge| cost(self.tree[edge.from as usize].to, edge.label);
        let mut totals = vec![0u32; self.tree.len()];
        for (position, edge) in self.tree.iter().enumerate().filter(|(_, edge)| edge.from != 0) {
            totals[position] = totals[edge.from as usize].saturating_add(step(edge));
        }
        let through =
            |totals: &[u32], edge: &Edge| totals[edge.from as usize].saturating_add(step(edge));
        let mut pending = BTreeMap::<u32, Vec<u32>>::new();
        for edge in self.others.iter().filter(|it| through(&totals, it) < totals[it.to as usize]) {
            pending.entry(totals[edge.from as usize]).or_default().push(edge.from);
        }
        if pending.is_empty() {
            return;
        }
        let (outgoing, mut chosen) = (self.outgoing(), Vec::from_iter(0..self.tree.len() as u32));
        while let Some((total, mut positions)) = pending.pop_first() {
            positions.sort_unstable();
            positions.dedup();
            positions.retain(|&position| totals[position as usize] == total);
            for &number in positions.iter().flat_map(|&position| outgoing.of(position)) {
                let edge = self.edge(number);
                let total = through(&totals, &edge);
                if total < totals[edge.to as usize] {
                    (totals[edge.to as usize], chosen[edge.to as usize]) = (total, number);
                    pending.entry(total).or_default().push(edge.to);
                }
            }
        }
        drop((outgoing, totals));
        for (position, number) in (0..).zip(chosen) {
            if let Some(other) = (number as usize).checked_sub(self.tree.len()) {
                let (new, old) = (self.others[other], self.tree[position as usize]);
                self.tree[position as usize] = Edge { to: old.to, ..new };
                self.others[other] = Edge { to: position, ..old };
            }
        }
        self.restore_order();
    }

    /// An edge from position to position. The tree's edges are numbered first, and then the others.
    pub(super) fn edge(&self, number: u32) -> Edge {
        match self.tree.get(number as usize) {
            Some(&edge) => Edge { to: number, ..edge },
            None => self.others[number as usize - self.tree.len()],
        }
    }

    /// The numbers of the edges that leave each position.
    pub(super) fn outgoing(&self) -> Adjacency {
        let all = self.tree.iter().chain(&self.others).zip(0..);
        Adjacency::new(self.tree.len(), all.map(|(edge, number)| (edge.from, number)))
    }

    /// Puts each node after its parent again, and moves as few as that allows.
    fn restore_order(&mut self) {
        const UNPLACED: u32 = u32::MAX;
        let (mut places, mut tree) =
            (vec![UNPLACED; self.tree.len()], Vec::with_capacity(self.tree.len()));
        let mut unplaced = Vec::new();
        places[0] = 0;
        tree.push(self.tree[0]);
        for mut position in 1..self.tree.len() {
            while places[position] == UNPLACED {
                unplaced.push(position);
                position = self.tree[position].from as usize;
            }
            while let Some(position) = unplaced.pop() {
                let edge = self.tree[position];
                places[position] = tree.len() as u32;
                tree.push(Edge { from: places[edge.from as usize], ..edge });
            }
        }
        self.tree = tree;
        for edge in &mut self.others {
            (edge.from, edge.to) = (places[edge.from as usize], places[edge.to as usize]);
        }
    }
}
