//! Retainer sets: each retainer that reaches a node with no other retainer in between.

use super::{Edge, Spanning};
use crate::memo::Memo;
use costscope_model::Interner;

/// The id that stands for every set with more members than the limit.
pub const MANY: u32 = 1;
const EMPTY: u32 = 0;

struct Sets {
    members: Interner<Vec<u32>>,
    singles: Vec<u32>,
    unions: Memo<u32>,
    max_members: usize,
}

impl Sets {
    #[inline]
    fn single(&mut self, retainer: u32) -> u32 {
        let index = retainer as usize;
        if self.singles.len() <= index {
            self.singles.resize(index + 1, EMPTY);
        }
        if self.singles[index] == EMPTY {
            self.singles[index] = self.members.add(&vec![retainer]);
        }
        self.singles[index]
    }

    #[inline]
    fn union(&mut self, a: u32, b: u32) -> u32 {
        if a == b || a == MANY || b == MANY {
            return if a == b { a } else { MANY };
        }
        self.unions.get([a, b], || {
            let mut members = [&self.members[a][..], &self.members[b]].concat();
            members.sort_unstable();
            members.dedup();
            if members.len() > self.max_members { MANY } else { self.members.add(&members) }
        })
    }
}

/// Gives each position's set, and each set's members. Given an edge's source position and label,
/// `retainer` names the retainer that the edge leaves, if any. It must for every edge from a root.
pub fn retainer_sets(
    graph: &Spanning,
    max_members: usize,
    mut retainer: impl FnMut(u32, u32) -> Option<u32>,
) -> (Vec<u32>, Vec<Vec<u32>>) {
    let mut table = Sets {
        members: Interner::default(),
        singles: Vec::new(),
        unions: Memo::default(),
        max_members,
    };
    table.members.add(&Vec::new());
    table.members.add(&vec![u32::MAX]);
    let mut passed = |table: &mut Sets, sets: &[u32], from: u32, label| {
        retainer(from, label).map_or(sets[from as usize], |retainer| table.single(retainer))
    };
    let mut sets = Vec::with_capacity(graph.tree.len());
    for &Edge { from, label, .. } in &graph.tree {
        sets.push(if from == 0 { EMPTY } else { passed(&mut table, &sets, from, label) });
    }

    // Sets only grow, and so each changes at most once for each member.
    let mut has_grown = |Edge { from, to, label }: Edge| {
        let passed = passed(&mut table, &sets, from, label);
        let union = table.union(sets[to as usize], passed);
        (std::mem::replace(&mut sets[to as usize], union) != union).then_some(to)
    };
    let mut changed: Vec<u32> = graph.others.iter().copied().filter_map(&mut has_grown).collect();
    if !changed.is_empty() {
        let outgoing = graph.outgoing();
        // A node with many edges must not go through them again for each time that it was queued.
        let mut is_due = vec![false; graph.tree.len()];
        changed.iter().for_each(|&position| is_due[position as usize] = true);
        while let Some(from) = changed.pop() {
            if std::mem::take(&mut is_due[from as usize]) {
                for to in
                    outgoing.of(from).iter().filter_map(|&number| has_grown(graph.edge(number)))
                {
                    is_due[to as usize] = true;
                    changed.push(to);
                }
            }
        }
    }
    (sets, table.members.into_values())
}
