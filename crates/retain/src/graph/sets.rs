//! Retainer sets: each retainer that reaches a node with no other retainer in between.

use super::Spanning;
use crate::interner::Interner;
use rustc_hash::FxHashMap;

/// The set that has more members than the limit, and so stands for all.
pub const MANY: u32 = 1;
const EMPTY: u32 = 0;

struct Sets {
    members: Interner<Vec<u32>>,
    singles: Vec<u32>,
    unions: FxHashMap<(u32, u32), u32>,
    most_members: usize,
}

impl Sets {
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

    fn union(&mut self, a: u32, b: u32) -> u32 {
        if a == b || a == MANY || b == MANY {
            return if a == b { a } else { MANY };
        }
        *self.unions.entry((a, b)).or_insert_with(|| {
            let mut members = [&self.members[a][..], &self.members[b]].concat();
            members.sort_unstable();
            members.dedup();
            if members.len() > self.most_members { MANY } else { self.members.add(&members) }
        })
    }
}

/// Gives each position's set, and each set's members. `retainer` says which one an edge leaves, if
/// any, given the position and the label. It must name one for every edge from a root.
pub fn retainer_sets(
    tree: &Spanning,
    most_members: usize,
    mut retainer: impl FnMut(u32, u32) -> Option<u32>,
) -> (Vec<u32>, Vec<Vec<u32>>) {
    let mut table = Sets {
        members: Interner::default(),
        singles: Vec::new(),
        unions: FxHashMap::default(),
        most_members,
    };
    table.members.add(&Vec::new());
    table.members.add(&vec![u32::MAX]);
    let mut passed = |table: &mut Sets, sets: &[u32], from: u32, label| {
        retainer(from, label).map_or(sets[from as usize], |retainer| table.single(retainer))
    };
    let mut sets = Vec::with_capacity(tree.nodes.len());
    for (&parent, &label) in tree.parents.iter().zip(&tree.labels) {
        sets.push(if parent == 0 { EMPTY } else { passed(&mut table, &sets, parent, label) });
    }

    // Sets only grow, and so each changes at most once for each member.
    let mut changed: Vec<u32> = Vec::new();
    let mut is_queued = vec![false; if tree.others.is_empty() { 0 } else { sets.len() }];
    let mut relax =
        |sets: &mut [u32], changed: &mut Vec<u32>, is_queued: &mut [bool], from, to: u32, label| {
            let passed = passed(&mut table, sets, from, label);
            let union = table.union(sets[to as usize], passed);
            if std::mem::replace(&mut sets[to as usize], union) != union
                && !std::mem::replace(&mut is_queued[to as usize], true)
            {
                changed.push(to);
            }
        };
    tree.others.iter().for_each(|edge| {
        relax(&mut sets, &mut changed, &mut is_queued, edge.from, edge.to, edge.label)
    });
    while !changed.is_empty() {
        let mut batch = std::mem::take(&mut changed);
        batch.sort_unstable();
        let (mut child, mut other) = (0, 0);
        for from in batch {
            is_queued[from as usize] = false;
            child += gallop(&tree.parents[child..], |&parent| parent < from);
            for to in (child..sets.len()).take_while(|&to| tree.parents[to] == from) {
                relax(&mut sets, &mut changed, &mut is_queued, from, to as u32, tree.labels[to]);
            }
            other += gallop(&tree.others[other..], |edge| edge.from < from);
            for edge in tree.others[other..].iter().take_while(|edge| edge.from == from) {
                relax(&mut sets, &mut changed, &mut is_queued, from, edge.to, edge.label);
            }
        }
    }
    (sets, table.members.values)
}

/// `partition_point`, in a time that depends on the answer and not on the length.
fn gallop<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    let mut end = 1;
    while items.get(end).is_some_and(&is_before) {
        end *= 2;
    }
    end / 2 + items[end / 2..end.min(items.len())].partition_point(is_before)
}
