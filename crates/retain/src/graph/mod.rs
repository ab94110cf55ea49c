//! The heap as a graph: a spanning tree, retainer sets and dominators.

mod dominators;
mod paths;
mod sets;
#[cfg(test)]
mod tests;

pub use dominators::dominators;
pub use sets::{MANY, retainer_sets};

use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, VecDeque};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    pub label: u32,
}

const NONE: u32 = u32::MAX;

/// The reached nodes, each at a *position* after its parent's. Position 0 stands above the roots.
///
/// Most of a heap is a tree. That part is kept in the order of the walk, which is close to the
/// order of address, and in the very memory that the walk's edges took.
pub struct Spanning {
    /// The tree's edges, indexed by position. `from` is the parent's position, and `to` is the
    /// node.
    pub tree: Vec<Edge>,
    /// The remaining edges, from position to position.
    pub others: Vec<Edge>,
}

/// A compact multimap: each key's values lie side by side in one array.
struct Adjacency {
    starts: Vec<u32>,
    values: Vec<u32>,
}

impl Adjacency {
    fn new(keys: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut starts = vec![0u32; keys + 2];
        pairs.clone().for_each(|(key, _)| starts[key as usize + 2] += 1);
        (2..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
        let mut values = vec![0; starts[keys + 1] as usize];
        pairs.for_each(|(key, value)| {
            values[starts[key as usize + 1] as usize] = value;
            starts[key as usize + 1] += 1;
        });
        Self { starts, values }
    }

    fn range(&self, key: u32) -> std::ops::Range<usize> {
        self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize
    }

    fn of(&self, key: u32) -> &[u32] {
        &self.values[self.range(key)]
    }
}

impl Spanning {
    /// Builds the spanning tree. Nodes from `first_root` on are roots. `shortfall` says how far an
    /// edge is from the best that its target has. Lesser edges count only where a node needs one to
    /// be reached at all, as a cycle of owners does.
    pub fn new(
        nodes: usize,
        first_root: u32,
        mut edges: Vec<Edge>,
        shortfall: impl Fn(&Edge) -> u8,
    ) -> Self {
        let mut positions = vec![0u32; nodes];
        positions[first_root as usize..]
            .iter_mut()
            .zip(1..)
            .for_each(|(position, own)| *position = own);
        let tops = [NONE].into_iter().chain(first_root..nodes as u32);
        edges.splice(..0, tops.map(|to| Edge { from: 0, to, label: 0 }).collect::<Vec<_>>());

        let mut len = 1 + nodes - first_root as usize;
        let (mut others, mut unplaced) =
            (Vec::with_capacity(edges.len().saturating_sub(nodes)), Vec::new());
        for index in 1 + nodes - first_root as usize..edges.len() {
            let edge = edges[index];
            match (positions[edge.from as usize], positions[edge.to as usize], shortfall(&edge)) {
                (_, 1.., 1..) => {}
                (0, _, _) | (_, _, 1..) => unplaced.push(edge),
                (from, 0, _) => {
                    (edges[len], positions[edge.to as usize]) = (Edge { from, ..edge }, len as u32);
                    len += 1;
                }
                (from, to, _) => others.push(Edge { from, to, ..edge }),
            }
        }
        edges.truncate(len);
        edges.shrink_to(nodes + 1);
        let mut spanning = Self { tree: edges, others };
        spanning.place(&unplaced, positions, shortfall);
        spanning
    }

    /// Adds the lesser edges, and the edges that came before a best edge had reached their source.
    fn place(&mut self, edges: &[Edge], mut positions: Vec<u32>, shortfall: impl Fn(&Edge) -> u8) {
        if edges.is_empty() {
            return;
        }
        let waiting = edges.iter().zip(0..).filter(|(edge, _)| positions[edge.from as usize] == 0);
        let waiting =
            Adjacency::new(positions.len(), waiting.map(|(edge, index)| (edge.from, index)));
        let mut ready: VecDeque<_> = edges
            .iter()
            .filter(|it| positions[it.from as usize] != 0)
            .map(|it| (it, false))
            .collect();
        let (mut lesser, mut admitted) = (BTreeMap::<u8, Vec<&Edge>>::new(), Vec::new());
        loop {
            while let Some((edge, is_needed)) = ready.pop_front() {
                let from = positions[edge.from as usize];
                match positions[edge.to as usize] {
                    _ if !is_needed && shortfall(edge) > 0 => {
                        lesser.entry(shortfall(edge)).or_default().push(edge)
                    }
                    0 => {
                        positions[edge.to as usize] = self.tree.len() as u32;
                        self.tree.push(Edge { from, ..*edge });
                        ready.extend(
                            waiting
                                .of(edge.to)
                                .iter()
                                .map(|&index| (&edges[index as usize], false)),
                        );
                    }
                    to => self.others.push(Edge { from, to, ..*edge }),
                }
            }
            let is_needed = |group: &Vec<&Edge>| positions[group[0].to as usize] == 0;
            while ready.is_empty() {
                if let Some(group) = admitted.pop() {
                    ready.extend(
                        Some(group)
                            .filter(is_needed)
                            .into_iter()
                            .flatten()
                            .map(|edge| (edge, true)),
                    );
                    continue;
                }
                let Some((_, next)) = lesser.pop_first() else { return };
                let leads_on = |node: u32| {
                    let onward = waiting.of(node).iter().map(|&index| &edges[index as usize]);
                    onward.filter(|edge| shortfall(edge) == 0).map(|edge| edge.to)
                };
                admitted = entrances(next, |node| positions[node as usize] == 0, leads_on);
            }
        }
    }
}

/// Groups lesser edges by their target, in such an order that no target is reached from an earlier
/// one. Taken from the end, the fewest of them reach all.
fn entrances<I: Iterator<Item = u32>>(
    mut edges: Vec<&Edge>,
    is_unplaced: impl Fn(u32) -> bool,
    leads_on: impl Fn(u32) -> I,
) -> Vec<Vec<&Edge>> {
    edges.retain(|edge| is_unplaced(edge.to));
    edges.sort_by_key(|edge| edge.to);
    let (mut groups, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), Vec::new());
    let is_single = edges.first().map(|it| it.to) == edges.last().map(|it| it.to);
    for group in edges.chunk_by(|a, b| a.to == b.to) {
        if seen.insert(group[0].to) {
            groups.push(group.to_vec());
            pending.extend((!is_single).then_some(group[0].to));
        }
        while let Some(node) = pending.pop() {
            pending.extend(leads_on(node).filter(|&to| is_unplaced(to) && seen.insert(to)));
        }
    }
    groups
}
