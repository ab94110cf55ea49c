//! Folds the rows of a tree that only pass control on.

use costscope_model::{Tree, naming};
use costscope_text::{display_width, head_within};

/// A row of a tree: a node, its depth and, if the row stands for a chain of nodes, their label.
pub type Row = (usize, usize, Option<String>);

/// Makes one row of each chain of polls, calls of closures and starts of runtimes, in which each
/// costs next to nothing and has one callee. `rows` are nodes with their depths, in preorder.
pub fn fold(tree: &Tree, rows: &[(usize, usize)]) -> Vec<Row> {
    const MOST_NAMED: usize = 3;
    let is_plumbing: Vec<_> = tree.centres.iter().map(naming::is_plumbing).collect();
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
                let method = naming::method(&tree.centres[tree.nodes[node].centre].label);
                if !methods.contains(&method) {
                    methods.push(method);
                }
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

/// A chain's label in at most `width` columns.
pub fn fitted(label: &str, width: usize) -> String {
    let fewer = label.rmatch_indices(", ").map(|(at, _)| format!("{}, …]", &label[..at]));
    let bare = format!("{}]", label.split(':').next().unwrap_or_default());
    let fitting = [label.into()].into_iter().chain(fewer).find(|it| display_width(it) <= width);
    fitting.unwrap_or_else(|| head_within(&bare, width).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use costscope_model::{CentreKind, CostCentre, Node};

    #[test]
    fn a_chain_of_polls_is_one_row_and_its_callees_move_up() {
        let labels = [
            "MAIN",
            "a::Task::poll",
            "a::Map::poll",
            "call_once",
            "app::serve",
            "app::Job::poll",
            "app::work",
        ];
        let node = |at: usize| Node { parent: at.saturating_sub(1), centre: at, ..Node::default() };
        let tree = Tree {
            centres: labels.map(|it| CostCentre::new(CentreKind::Function, it, "")).into(),
            nodes: (0..labels.len()).map(node).collect(),
            ..Tree::default()
        };
        let chain = "[3 frames: poll, call_once]";
        assert_eq!(
            fold(&tree, &tree.in_order(|_| ())),
            [(0, 0, None), (1, 1, Some(chain.into())), (4, 2, None), (5, 3, None), (6, 4, None)]
        );
        assert_eq!(
            [20, 12].map(|width| fitted(chain, width)),
            ["[3 frames: poll, …]", "[3 frames]"]
        );
    }
}
