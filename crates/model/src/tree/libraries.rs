//! The tree of a profile that is seen as own code: what a function went into becomes part of it.

use super::{Costs, Node, Tree};
use crate::{CentreKind, CostCentre};
use rustc_hash::FxHashMap;

/// The part of a node's individual costs that arose in one library.
#[derive(Clone, Debug, PartialEq)]
pub struct Inside {
    pub node: usize,
    pub library: String,
    pub costs: Costs,
}

impl Tree {
    /// Moves each library's costs into its caller, and gives each node's new index. A library
    /// with no own caller stays.
    pub(super) fn fold_libraries(&mut self) -> Vec<usize> {
        let mut new_index: Vec<usize> = Vec::with_capacity(self.nodes.len());
        for node in std::mem::take(&mut self.nodes) {
            let parent = new_index.get(node.parent).copied().unwrap_or(0);
            let kind = |node: &Node| self.centres[node.centre].kind;
            if kind(&node) == CentreKind::Library
                && kind(&self.nodes[parent]) != CentreKind::BuiltIn
            {
                let library = self.centres[node.centre].module.clone();
                self.inside.push(Inside { node: parent, library, costs: node.individual });
                self.nodes[parent].individual += node.individual;
                self.nodes[parent].live += node.live;
                new_index.push(parent);
            } else {
                new_index.push(self.nodes.len());
                self.nodes.push(Node { parent, ..node });
            }
        }
        new_index
    }

    /// Drops the centres that `may_go` and that nothing refers to, and gives each centre's new index.
    pub(super) fn drop_unused_centres(
        &mut self,
        may_go: impl Fn(&CostCentre) -> bool,
    ) -> Vec<usize> {
        let mut used: Vec<_> = self.centres.iter().map(|it| !may_go(it)).collect();
        let ends = self.edges.iter().flat_map(|edge| [edge.caller, edge.callee]);
        self.nodes.iter().map(|node| node.centre).chain(ends).for_each(|it| used[it] = true);
        for (index, centre) in self.centres.iter().enumerate() {
            if let CentreKind::Line(function) = centre.kind {
                used[function.index()] |= used[index];
            }
        }
        let mut new_index = Vec::with_capacity(used.len());
        for (mut centre, is_used) in std::mem::take(&mut self.centres).into_iter().zip(used) {
            if let CentreKind::Line(function) = &mut centre.kind {
                function.0 = new_index[function.index()] as u32;
            }
            new_index.push(if is_used { self.centres.len() } else { 0 });
            self.centres.extend(is_used.then_some(centre));
        }
        self.nodes.iter_mut().for_each(|node| node.centre = new_index[node.centre]);
        for edge in &mut self.edges {
            (edge.caller, edge.callee) = (new_index[edge.caller], new_index[edge.callee]);
        }
        new_index
    }

    /// The libraries that each group of nodes went into, with their costs. `group` gives a node's.
    pub fn libraries_by(
        &self,
        group: impl Fn(usize) -> usize,
    ) -> FxHashMap<usize, Vec<(&str, Costs)>> {
        let mut sums = std::collections::BTreeMap::<_, Costs>::new();
        for Inside { node, library, costs } in &self.inside {
            *sums.entry((group(*node), &**library)).or_default() += *costs;
        }
        let mut groups = FxHashMap::<_, Vec<_>>::default();
        for ((group, library), costs) in sums {
            groups.entry(group).or_default().push((library, costs));
        }
        groups
    }
}
