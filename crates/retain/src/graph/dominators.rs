//! Immediate dominators: the nearest node that lies on every path to another.

use super::{Adjacency, Edge, NONE};

/// Gives each position's, from a [`Spanning`](super::Spanning) tree's parents and other edges. A
/// dominator always comes before what it dominates.
pub fn dominators(mut parents: Vec<u32>, mut others: Vec<Edge>) -> Vec<u32> {
    // A subtree that only its own links to parents lead out of, and nothing else into, is dominated
    // as it hangs. Only the rest, the core, needs the algorithm.
    let is_link_to_parent = |edge: &Edge| parents[edge.from as usize] == edge.to;
    let mut in_core = vec![false; parents.len()];
    for edge in others
        .iter()
        .filter(|edge| !is_link_to_parent(edge) && parents[edge.to as usize] != edge.from)
    {
        (in_core[edge.from as usize], in_core[edge.to as usize]) = (true, true);
    }
    for position in (1..parents.len()).rev() {
        in_core[parents[position] as usize] |= in_core[position];
    }
    if !in_core[0] {
        return parents;
    }
    let core: Vec<u32> =
        (0..parents.len() as u32).filter(|&position| in_core[position as usize]).collect();
    others.retain(|edge| in_core[edge.from as usize] && in_core[edge.to as usize]);
    let mut numbers = vec![0; parents.len()];
    core.iter().zip(0..).for_each(|(&position, number)| numbers[position as usize] = number);
    let tree_edges = core[1..].iter().map(|&to| (parents[to as usize], to));
    let edges = tree_edges.chain(others.iter().map(|edge| (edge.from, edge.to)));
    let edges: Vec<[u32; 2]> =
        edges.map(|(from, to)| [from, to].map(|it| numbers[it as usize])).collect();
    drop((numbers, others, in_core));
    for (node, dominator) in lengauer_tarjan(core.len(), edges) {
        parents[core[node as usize] as usize] = core[dominator as usize];
    }
    parents
}

/// The nodes in depth-first order from node 0, and the place of each one's parent in that order.
fn depth_first(nodes: usize, edges: &mut [[u32; 2]]) -> (Vec<u32>, Vec<u32>) {
    let mut graph =
        Adjacency::new(nodes, edges.iter().map(|&[from, to]| Edge { from, to, label: 0 }));
    let (mut order, mut parents, mut places) = (vec![0], vec![0], vec![NONE; nodes]);
    places[0] = 0;
    let mut current = 0;
    loop {
        // Each edge's label counts how many of its node's edges have been tried, in the first one.
        let range = graph.range(order[current as usize]);
        let next = graph.targets.get_mut(range.clone()).and_then(|targets| {
            let tried = targets.first()?[1] as usize;
            let skipped =
                targets[tried..].iter().position(|&[to, _]| places[to as usize] == NONE)?;
            targets[0][1] = (tried + skipped + 1) as u32;
            Some(targets[tried + skipped][0])
        });
        match next {
            Some(node) => {
                parents.push(current);
                current = order.len() as u32;
                places[node as usize] = current;
                order.push(node);
            }
            None if current == 0 => break,
            None => current = parents[current as usize],
        }
    }
    edges.iter_mut().flatten().for_each(|node| *node = places[*node as usize]);
    (order, parents)
}

/// The simple version, with path compression. Gives each node with its immediate dominator.
fn lengauer_tarjan(nodes: usize, mut edges: Vec<[u32; 2]>) -> impl Iterator<Item = (u32, u32)> {
    let (order, mut ancestors) = depth_first(nodes, &mut edges);
    edges.sort_unstable_by_key(|&[_, to]| to);
    let mut semi: Vec<u32> = (0..nodes as u32).collect();
    let (mut best, mut dominators) = (semi.clone(), vec![NONE; nodes]);
    // A node's entry in `dominators` links it into its semidominator's bucket until it is settled.
    let (mut buckets, mut path) = (vec![NONE; nodes], Vec::new());
    for node in (1..nodes as u32).rev() {
        let parent = ancestors[node as usize];
        // The least semidominator on the path from `from` up through the nodes from `linked` on.
        let mut evaluate = |semi: &[u32], from: u32, linked: u32| {
            let mut top = from;
            while top >= linked && ancestors[top as usize] >= linked {
                path.push(top);
                top = ancestors[top as usize];
            }
            for below in path.drain(..).rev() {
                let (below, above) = (below as usize, ancestors[below as usize] as usize);
                if semi[best[above] as usize] < semi[best[below] as usize] {
                    best[below] = best[above];
                }
                ancestors[below] = ancestors[above];
            }
            best[from as usize]
        };
        while let Some([from, _]) = edges.pop_if(|[_, to]| *to == node) {
            semi[node as usize] =
                semi[node as usize].min(semi[evaluate(&semi, from, node + 1) as usize]);
        }
        dominators[node as usize] =
            std::mem::replace(&mut buckets[semi[node as usize] as usize], node);
        let mut waiting = std::mem::replace(&mut buckets[parent as usize], NONE);
        while waiting != NONE {
            let least = evaluate(&semi, waiting, node);
            let dominator =
                if semi[least as usize] < semi[waiting as usize] { least } else { parent };
            waiting = std::mem::replace(&mut dominators[waiting as usize], dominator);
        }
    }
    for node in 1..nodes {
        if dominators[node] != semi[node] {
            dominators[node] = dominators[dominators[node] as usize];
        }
    }
    (1..nodes).map(move |node| (order[node], order[dominators[node] as usize]))
}
