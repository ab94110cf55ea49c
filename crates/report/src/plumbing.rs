//! Folds the rows of a tree that only pass control on.

use costscope_model::{Tree, naming};

/// A row of a tree: a node, its depth and, if the row stands for a chain of nodes, their label.
pub type Row = (usize, usize, Option<String>);

/// Makes one row of each chain of polls, calls of closures and starts of runtimes, in which each
/// costs next to nothing and has one callee. `rows` are nodes with their depths, in preorder.
pub fn fold(tree: &Tree, rows: &[(usize, usize)]) -> Vec<Row> {
    const MOST_NAMED: usize = 3;
    let is_plumbing: Vec<_> =
        tree.centres.iter().map(|it| naming::is_plumbing(&it.label)).collect();
    let mut callees = vec![0u32; tree.nodes.len()];
    rows.iter().skip(1).for_each(|&(node, _)| callees[tree.nodes[node].parent] += 1);
    let is_link = |node: usize| {
        callees[node] == 1
            && is_plumbing[tree.nodes[node].centre]
            && !tree.nodes[node].individual.stands_out_in(tree.total)
    };
    let (mut depths, mut folded) = (vec![0; tree.nodes.len()], Vec::new());
    for chain in rows.chunk_by(|a, b| is_link(a.0) && is_link(b.0)) {
        let first = chain[0].0;
        let depth = if first == 0 { 0 } else { depths[tree.nodes[first].parent] + 1 };
        let mut methods = Vec::new();
        for &(node, _) in chain {
            depths[node] = depth;
            if chain.len() > 1 {
                let brief = naming::brief(&tree.centres[tree.nodes[node].centre].label);
                let method =
                    brief.trim_end_matches("::{closure}").rsplit("::").next().map(String::from);
                methods.extend(method.filter(|it| !methods.contains(it)));
            }
        }
        let more = if methods.len() > MOST_NAMED { ", …" } else { "" };
        methods.truncate(MOST_NAMED);
        let label = (chain.len() > 1)
            .then(|| format!("[{} frames: {}{more}]", chain.len(), methods.join(", ")));
        folded.push((first, depth, label));
    }
    folded
}
