//! The heap as a graph: a spanning tree of shortest paths, retainer sets and dominators.

mod dominators;
mod sets;
#[cfg(test)]
mod tests;

pub use dominators::dominators;
pub use sets::{MANY, retainer_sets};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    pub label: u32,
}

const NONE: u32 = u32::MAX;

/// The reached nodes in breadth-first order. Most of a heap is a tree, which this keeps cheaply.
///
/// All numbers but those in `nodes` are positions in that order. Position 0 stands above the roots.
pub struct Spanning {
    pub nodes: Vec<u32>,
    /// These never decrease.
    pub parents: Vec<u32>,
    pub labels: Vec<u32>,
    /// The edges that are not the tree's, in order of `from`.
    pub others: Vec<Edge>,
}

/// Each node's edges, side by side.
struct Adjacency {
    starts: Vec<u32>,
    /// The node that each leads to, and its label.
    targets: Vec<[u32; 2]>,
}

impl Adjacency {
    fn new(nodes: usize, edges: impl DoubleEndedIterator<Item = Edge> + Clone) -> Self {
        let mut starts = vec![0u32; nodes + 1];
        edges.clone().for_each(|edge| starts[edge.from as usize] += 1);
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut targets = vec![[0; 2]; total as usize];
        for edge in edges.rev() {
            starts[edge.from as usize] -= 1;
            targets[starts[edge.from as usize] as usize] = [edge.to, edge.label];
        }
        Self { starts, targets }
    }

    fn range(&self, node: u32) -> std::ops::Range<usize> {
        self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize
    }

    fn of(&self, node: u32) -> &[[u32; 2]] {
        &self.targets[self.range(node)]
    }
}

impl Spanning {
    /// Nodes from `first_root` on are roots. `shortfall` says how far an edge, given by its target and
    /// label, is from the best that the target has. Lesser edges count only where a node needs one to
    /// be reached at all, as a cycle of owners does.
    pub fn new(
        nodes: usize,
        first_root: u32,
        edges: Vec<Edge>,
        shortfall: impl Fn(u32, u32) -> u8,
    ) -> Self {
        let graph = Adjacency::new(nodes, edges.iter().copied());
        drop(edges);
        let roots = first_root..nodes as u32;
        let (tree, is_whole) =
            Self::search(&graph, roots.clone(), |_, [to, label]| shortfall(to, label) == 0);
        if is_whole {
            return tree;
        }
        drop(tree);
        let needed = needed_edges(&graph, roots.clone(), &shortfall);
        Self::search(&graph, roots, |edge, [to, label]| needed[edge] || shortfall(to, label) == 0).0
    }

    /// Also says whether the edges that do not count lead only to nodes that were reached.
    fn search(
        graph: &Adjacency,
        roots: std::ops::Range<u32>,
        counts: impl Fn(usize, [u32; 2]) -> bool,
    ) -> (Self, bool) {
        let mut positions = vec![0u32; roots.end as usize];
        let list = || Vec::with_capacity(roots.end as usize + 1);
        let mut tree = Self { nodes: list(), parents: list(), labels: list(), others: Vec::new() };
        tree.push(NONE, 0, 0);
        roots.for_each(|root| positions[root as usize] = tree.push(root, 0, 0));
        let (mut from, mut passed_over) = (1, Vec::new());
        while let Some(&node) = tree.nodes.get(from as usize) {
            for (edge, &[to, label]) in graph.range(node).zip(graph.of(node)) {
                match positions[to as usize] {
                    0 if counts(edge, [to, label]) => {
                        positions[to as usize] = tree.push(to, from, label)
                    }
                    0 => passed_over.push(to),
                    position if counts(edge, [to, label]) => {
                        tree.others.push(Edge { from, to: position, label })
                    }
                    _ => {}
                }
            }
            from += 1;
        }
        let is_whole = passed_over.into_iter().all(|node| positions[node as usize] != 0);
        (tree, is_whole)
    }

    fn push(&mut self, node: u32, parent: u32, label: u32) -> u32 {
        self.nodes.push(node);
        self.parents.push(parent);
        self.labels.push(label);
        self.nodes.len() as u32 - 1
    }
}

/// For each edge, whether it is a lesser one that a node needs. Those of equal standing come together.
fn needed_edges(
    graph: &Adjacency,
    roots: std::ops::Range<u32>,
    shortfall: impl Fn(u32, u32) -> u8,
) -> Vec<bool> {
    let (mut needed, mut reached) =
        (vec![false; graph.targets.len()], vec![false; roots.end as usize]);
    let (mut pending, mut lesser): (Vec<u32>, std::collections::BTreeMap<u8, Vec<u32>>) =
        (roots.collect(), Default::default());
    loop {
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut reached[node as usize], true) {
                for (edge, &[to, label]) in
                    graph.range(node).zip(graph.of(node)).filter(|(_, it)| !reached[it[0] as usize])
                {
                    match shortfall(to, label) {
                        0 => pending.push(to),
                        shortfall => lesser.entry(shortfall).or_default().push(edge as u32),
                    }
                }
            }
        }
        let Some((_, edges)) = lesser.pop_first() else { return needed };
        for edge in edges {
            let to = graph.targets[edge as usize][0];
            needed[edge as usize] = !reached[to as usize];
            pending.push(to);
        }
    }
}
