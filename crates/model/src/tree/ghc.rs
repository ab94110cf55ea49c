//! The tree of one of GHC's own profiles, in which each call is a node already.

use super::build::merge_centres;
use super::{Costs, Edge, Node, Placement, Tree, TreeOptions};
use crate::{CallId, CentreKind, Ghc, Measure, Profile};
use std::collections::BTreeMap;

pub fn build(profile: &Profile, file: &Ghc, options: &TreeOptions) -> (Tree, Placement) {
    let (shown, centres) = merge_centres(profile.centres.clone());
    let nodes = profile.calls.iter().enumerate().map(|(index, call)| Node {
        parent: call.parent.index(),
        centre: shown[call.centre.index()],
        number: file.stack_numbers.get(index).copied(),
        ..Node::default()
    });
    let (mut nodes, chosen): (Vec<_>, _) = (nodes.collect(), options.chosen(profile));
    for (&(_, call), counts) in profile.counts.iter().filter(|(key, _)| chosen[key.0.index()]) {
        nodes[call.index()].add(counts.entries, Costs::of(Measure::Bytes, counts.bytes));
    }
    for tick in profile.ticks.sorted().into_iter().filter(|tick| chosen[tick.site.thread.index()]) {
        let node = &mut nodes[tick.site.call.index()];
        if options.everything || centres[node.centre].kind != CentreKind::Overhead {
            node.individual += Costs::of(Measure::Time, tick.count);
        }
    }
    options
        .live_rows(profile)
        .into_iter()
        .for_each(|(call, live)| nodes[call.index()].live += live);

    // A row that rounds to nothing still had something, or GHC would not have written it.
    let keeps_all = profile.accuracy().is_rounded || options.everything && file.total.is_some();
    let (nodes, merged) = without_idle(nodes, keeps_all);
    let calls = (0..profile.calls.len() as u32).map(|call| ((0, CallId(call)), call));
    let stated = file.summary.iter().map(|&(centre, costs)| (shown[centre.index()], costs));
    let tree =
        Tree { centres, edges: edges(&nodes), nodes, stated: stated.collect(), ..Tree::default() };
    (
        tree,
        Placement {
            bases: vec![0; chosen.len()],
            placed: calls.collect(),
            merged,
            shown,
            waits: Default::default(),
        },
    )
}

/// Drops the subtrees in which nothing happened, and gives each node's new index.
fn without_idle(nodes: Vec<Node>, keeps_all: bool) -> (Vec<Node>, Vec<usize>) {
    let mut used: Vec<_> = nodes.iter().map(|node| keeps_all || !node.is_idle()).collect();
    nodes.iter().enumerate().rev().for_each(|(index, node)| used[node.parent] |= used[index]);
    let (mut kept, mut new_index) = (Vec::new(), vec![0; nodes.len()]);
    for (index, node) in nodes.into_iter().enumerate().filter(|it| it.0 == 0 || used[it.0]) {
        new_index[index] = kept.len();
        kept.push(Node { parent: new_index[node.parent], ..node });
    }
    (kept, new_index)
}

/// The calls between centres. GHC counts a recursive call at the older node, so the edges hold those too.
fn edges(nodes: &[Node]) -> Vec<Edge> {
    let mut calls = BTreeMap::<_, u64>::new();
    for node in nodes[1..].iter().filter(|node| node.entries > 0) {
        let sum = calls.entry((nodes[node.parent].centre, node.centre)).or_default();
        *sum = sum.saturating_add(node.entries);
    }
    let edge = |((caller, callee), calls)| Edge { caller, callee, calls, recursive: 0 };
    calls.into_iter().map(edge).collect()
}
