//! Immediate dominators: the nearest node that lies on every path to another.

use super::{Adjacency, Edge, NONE};

/// Each position's immediate dominator, from a [`Spanning`](super::Spanning) tree's parents and
/// other edges. A dominator always comes before what it dominates.
pub fn dominators(mut parents: Vec<u32>, others: Vec<Edge>) -> Vec<u32> {
    // If no other edge enters a subtree, and only links to parents leave it, its nodes' parents are
    // their dominators. Only the rest of the graph, the core, needs the algorithm.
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
    // A position's number in the core, by counting the marks before it.
    let count = |marks: &[bool]| marks.iter().filter(|&&mark| mark).count();
    let numbers = in_core
        .iter()
        .scan(0, |next, &mark| Some(std::mem::replace(next, *next + u32::from(mark))));
    let numbers: Vec<u32> = numbers.collect();
    let tree_edges = parents.iter().zip(0u32..).skip(1).map(|(&from, to)| (from, to));
    let edges = tree_edges.chain(others.iter().map(|edge| (edge.from, edge.to)));
    let edges = edges.filter(|&(from, to)| in_core[from as usize] && in_core[to as usize]);
    let successors = Adjacency::new(
        count(&in_core),
        edges.map(|(from, to)| (numbers[from as usize], numbers[to as usize])),
    );
    drop((numbers, others));

    let (order, found) = lengauer_tarjan(successors);
    let core: Vec<u32> =
        (0..).zip(in_core).filter(|&(_, mark)| mark).map(|(position, _)| position).collect();
    let position = |place: u32| core[order[place as usize] as usize];
    for (place, &dominator) in (0..).zip(&found).skip(1) {
        parents[position(place) as usize] = position(dominator);
    }
    parents
}

/// The nodes in depth-first order from node 0 and, indexed by that order, their parents and their
/// other predecessors.
fn depth_first(successors: Adjacency) -> (Vec<u32>, Vec<u32>, Adjacency) {
    let nodes = successors.starts.len() - 2;
    let (mut order, mut parents) = (Vec::with_capacity(nodes), Vec::with_capacity(nodes));
    let (mut places, mut tried) = (vec![NONE; nodes], vec![0u32; nodes]);
    let (mut next, mut current) = (Some(0), 0);
    loop {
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
        let (all, tried) = (successors.of(order[current as usize]), &mut tried[current as usize]);
        next = all[*tried as usize..]
            .iter()
            .copied()
            .inspect(|_| *tried += 1)
            .find(|&to| places[to as usize] == NONE);
    }
    drop(tried);
    let places = &places;
    let edges = (0..nodes as u32).flat_map(|from| {
        successors.of(from).iter().map(move |&to| (places[to as usize], places[from as usize]))
    });
    let others = Adjacency::new(nodes, edges.filter(|&(to, from)| parents[to as usize] != from));
    (order, parents, others)
}

/// Lengauer and Tarjan's algorithm in its simple version, with path compression. Gives the nodes in
/// some order and, indexed by that order, their immediate dominators.
fn lengauer_tarjan(successors: Adjacency) -> (Vec<u32>, Vec<u32>) {
    let (order, mut ancestors, predecessors) = depth_first(successors);
    let nodes = order.len();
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
        semi[node as usize] = parent;
        for &from in predecessors.of(node) {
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
    (order, dominators)
}
