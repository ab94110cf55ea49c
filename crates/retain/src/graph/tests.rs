use super::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::collections::BTreeSet;

const ROOTS: u32 = 3;

/// A random heap: blocks, then roots. Each block may be a retainer, and several can share a name.
#[derive(Debug)]
struct Heap {
    retainers: Vec<Option<u32>>,
    edges: Vec<Edge>,
}

fn heaps() -> impl Strategy<Value = Heap> {
    (1..40u32, 1..4usize).prop_flat_map(|(blocks, density)| {
        let retainer = proptest::option::weighted(0.25, 0..6u32);
        let edge = (0..blocks + ROOTS, 0..blocks, any::<bool>());
        let edges = proptest::collection::vec(edge, 0..=density * blocks as usize);
        (proptest::collection::vec(retainer, blocks as usize), edges).prop_map(
            move |(retainers, edges)| {
                let both_ways = |(from, to, back): (u32, u32, bool)| {
                    [Some((from, to)), Some((to, from)).filter(|_| back && from < blocks)]
                };
                let edges = edges.into_iter().flat_map(both_ways).flatten();
                Heap {
                    retainers: retainers.into_iter().chain((10..10 + ROOTS).map(Some)).collect(),
                    edges: edges.map(|(from, to)| Edge { from, to, label: 0 }).collect(),
                }
            },
        )
    })
}

fn nodes(graph: &Spanning) -> Vec<u32> {
    graph.tree.iter().map(|edge| edge.to).collect()
}

fn dominators_of(graph: Spanning) -> Vec<u32> {
    dominators(graph.tree.iter().map(|edge| edge.from).collect(), graph.others)
}

impl Heap {
    fn roots(&self) -> std::ops::Range<u32> {
        self.retainers.len() as u32 - ROOTS..self.retainers.len() as u32
    }

    fn tree(&self) -> Spanning {
        Spanning::new(self.retainers.len(), self.roots().start, self.edges.clone(), |_| 0)
    }

    /// The nodes that `starts` reach without going on from a node that `stops`.
    fn reach(
        &self,
        starts: impl Iterator<Item = u32>,
        stops: impl Fn(u32) -> bool,
    ) -> BTreeSet<u32> {
        let (mut reached, mut pending): (BTreeSet<_>, Vec<_>) = (BTreeSet::new(), starts.collect());
        while let Some(node) = pending.pop() {
            if reached.insert(node) && !stops(node) {
                pending
                    .extend(self.edges.iter().filter(|edge| edge.from == node).map(|edge| edge.to));
            }
        }
        reached
    }
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn retainer_sets_are_those_of_the_definition(heap in heaps(), limit in 1..5usize) {
        let (tree, live) = (heap.tree(), heap.reach(heap.roots(), |_| false));
        let nodes = nodes(&tree);
        prop_assert_eq!(&nodes[1..].iter().copied().collect::<BTreeSet<_>>(), &live);
        let mut expected = vec![BTreeSet::new(); heap.retainers.len()];
        for (&holder, name) in live.iter().filter_map(|node| Some((node, heap.retainers[*node as usize]?))) {
            let children = heap.edges.iter().filter(|edge| edge.from == holder).map(|edge| edge.to);
            for node in heap.reach(children, |node| heap.retainers[node as usize].is_some()) {
                expected[node as usize].insert(name);
            }
        }
        let (sets, members) = retainer_sets(&tree, limit, |from, _| heap.retainers[nodes[from as usize] as usize]);
        for (&node, &set) in nodes.iter().zip(&sets).skip(1) {
            let expected: Vec<_> = expected[node as usize].iter().copied().collect();
            if expected.len() > limit {
                prop_assert_eq!(set, MANY);
            } else {
                prop_assert_eq!(&members[set as usize], &expected);
            }
        }
    }

    #[test]
    fn the_preferred_tree_has_the_same_edges_and_the_cheapest_paths(heap in heaps()) {
        let cost = |from: u32, _| 1 + from * 7 % 5;
        let edges = |graph: &Spanning| {
            let (all, nodes) = (1..(graph.tree.len() + graph.others.len()) as u32, nodes(graph));
            let all = all.map(|it| graph.edge(it)).map(|it| [it.from, it.to].map(|it| nodes[it as usize]));
            all.collect::<BTreeSet<_>>()
        };
        let mut graph = heap.tree();
        graph.prefer(cost);
        prop_assert_eq!(edges(&graph), edges(&heap.tree()));
        let (nodes, mut totals) = (nodes(&graph), vec![0]);
        for edge in &graph.tree[1..] {
            totals.push(if edge.from == 0 { 0 } else { totals[edge.from as usize] + cost(nodes[edge.from as usize], 0) });
        }
        for Edge { from, to, .. } in graph.others {
            prop_assert!(totals[from as usize] + cost(nodes[from as usize], 0) >= totals[to as usize]);
        }
    }

    #[test]
    fn a_node_is_dominated_by_just_those_that_it_cannot_be_reached_without(heap in heaps()) {
        let (nodes, dominators) = (nodes(&heap.tree()), dominators_of(heap.tree()));
        for (position, &node) in nodes.iter().enumerate().skip(1) {
            let chain = std::iter::successors(Some(dominators[position]), |&above| Some(dominators[above as usize]));
            let found: BTreeSet<_> = chain.take_while(|&above| above != 0).map(|above| nodes[above as usize]).collect();
            let is_needed = |&other: &u32| other != node && !heap.reach(heap.roots(), |it| it == other).contains(&node);
            prop_assert_eq!(found, nodes[1..].iter().copied().filter(is_needed).collect::<BTreeSet<_>>());
        }
    }
}

#[test]
fn a_lesser_edge_counts_only_where_nothing_better_reaches() {
    // Root 3 borrows 0, which root 4 owns. It also borrows 1, which is in a cycle of owners with 2.
    let edges = [(3, 0, 1), (4, 0, 0), (3, 1, 1), (1, 2, 0), (2, 1, 0)];
    let edges = edges.map(|(from, to, label)| Edge { from, to, label });
    let tree = Spanning::new(5, 3, edges.into(), |edge| edge.label as u8);
    let nodes = nodes(&tree);
    let (sets, members) =
        retainer_sets(&tree, 8, |from, _| Some(nodes[from as usize]).filter(|&node| node >= 3));
    let holders =
        |node| &members[sets[nodes.iter().position(|&it| it == node).unwrap()] as usize][..];
    assert_eq!([0, 1, 2].map(holders), [[4], [3], [3]]);
}

#[test]
fn a_million_nodes_in_a_ring_need_no_deep_recursion() {
    const NODES: u32 = 1_000_000;
    let ring = (0..NODES).flat_map(|node| [(node, (node + 1) % NODES), ((node + 1) % NODES, node)]);
    let edges = ring.chain([(NODES, 0)]).map(|(from, to)| Edge { from, to, label: 0 });
    let tree = Spanning::new(NODES as usize + 1, NODES, edges.collect(), |_| 0);
    let dominators = dominators_of(tree);
    assert!(dominators[3..].iter().all(|&dominator| dominator == 2));
}

#[test]
fn a_cycle_of_owners_is_entered_where_that_reaches_most() {
    // 1 and 2 own each other, and 2 owns 0. Root 3 points to 0, and root 4 to 1.
    let edges = [(3, 0, 1), (4, 1, 1), (1, 2, 0), (2, 1, 0), (2, 0, 0)];
    let edges = edges.map(|(from, to, label)| Edge { from, to, label });
    let tree = Spanning::new(5, 3, edges.into(), |edge| edge.label as u8);
    let nodes = nodes(&tree);
    let sources: BTreeSet<_> =
        tree.tree[3..].iter().chain(&tree.others).map(|it| nodes[it.from as usize]).collect();
    assert_eq!(sources, [1, 2, 4].into());
}
