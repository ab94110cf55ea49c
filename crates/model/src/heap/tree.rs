//! The tree of what holds what: roots, their fields, the blocks in those, and so on.

use super::{HeapFilter, HeapNames, Holding, Live, Moment, Path, Row, Sieve};
use crate::{
    Accuracy, Call, CallId, Census, CentreId, CentreKind, CostCentre, Interner, PathId, Profile,
    SetId, TypeId,
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

#[derive(Clone, Debug, Default)]
pub struct Branch {
    pub parent: usize,
    /// The children, largest first.
    pub children: Vec<usize>,
    /// A root, a set without members, or one segment of a field. Empty for blocks.
    pub label: String,
    /// The type of the blocks, if the branch stands for blocks.
    pub block_type: Option<TypeId>,
    /// The path of a root or of blocks.
    pub path: Option<PathId>,
    /// The set, if the branch stands for all that nothing is taken to hold.
    pub unheld: Option<SetId>,
    /// Whether the pointers to the blocks are guesses.
    pub is_guessed: bool,
    /// The indices of the holdings that lie here.
    pub holdings: Vec<usize>,
    pub own: Live,
    /// What lies here or further on.
    pub total: Live,
}

/// Branch 0 stands above the roots, and each other comes after its parent.
pub struct HolderTree {
    pub branches: Vec<Branch>,
}

/// Splits the field of a step, as `.cache.entries[*] .body` into `.cache`, `.entries[*]` and `.body`.
pub fn field_segments(field: &str) -> Vec<&str> {
    let starts = field.match_indices(['.', '{', '…']).map(|(at, _)| at);
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([field.len()]).collect();
    bounds.windows(2).map(|it| field[it[0]..it[1]].trim()).filter(|it| !it.is_empty()).collect()
}

struct Builder<'a> {
    names: &'a HeapNames,
    branches: Vec<Branch>,
    children: FxHashMap<(usize, String, Option<TypeId>, Option<PathId>), usize>,
    paths: FxHashMap<PathId, usize>,
}

impl Builder<'_> {
    fn child(&mut self, parent: usize, branch: Branch) -> usize {
        let key = (parent, branch.label.clone(), branch.block_type, branch.path);
        *self.children.entry(key).or_insert_with(|| {
            self.branches.push(Branch { parent, ..branch });
            self.branches.len() - 1
        })
    }

    fn labelled(&mut self, parent: usize, label: &str) -> usize {
        self.child(parent, Branch { label: label.into(), ..Branch::default() })
    }

    fn at_path(&mut self, path: PathId) -> usize {
        let names = self.names;
        let new = names.steps(path).take_while(|(id, _)| !self.paths.contains_key(id));
        for (id, step) in new.collect::<Vec<_>>().into_iter().rev() {
            let own = Branch { path: Some(id), ..Branch::default() };
            let branch = match step {
                Path::Root(root) => self
                    .child(0, Branch { label: names.retainers[root.index()].to_string(), ..own }),
                &Path::Step { parent, ref field, block_type, guessed: is_guessed } => {
                    let (segments, parent) = (field_segments(field), self.paths[&parent]);
                    let field = segments.iter().fold(parent, |at, it| self.labelled(at, it));
                    self.child(field, Branch { block_type: Some(block_type), is_guessed, ..own })
                }
            };
            self.paths.insert(id, branch);
        }
        self.paths[&path]
    }

    fn place_of(&mut self, Holding { block_type, set, path, beyond, .. }: Holding) -> usize {
        let above = match path.filter(|_| self.names.sets[set.index()].is_held()) {
            Some(path) if !beyond => return self.at_path(path),
            Some(path) => {
                let end = self.at_path(path);
                self.labelled(end, "…")
            }
            None => {
                let label = self.names.set_label(set);
                self.child(0, Branch { label, unheld: Some(set), ..Branch::default() })
            }
        };
        self.child(above, Branch { block_type: Some(block_type), ..Branch::default() })
    }
}

impl HolderTree {
    pub fn new(names: &HeapNames, holdings: impl Iterator<Item = (Holding, Live)>) -> Self {
        let (children, paths) = Default::default();
        let mut builder = Builder { names, branches: vec![Branch::default()], children, paths };
        for (index, (holding, live)) in holdings.enumerate() {
            let place = builder.place_of(holding);
            builder.branches[place].own += live;
            builder.branches[place].holdings.push(index);
        }
        let mut branches = builder.branches;
        for index in (0..branches.len()).rev() {
            let mut children = std::mem::take(&mut branches[index].children);
            children.sort_by_key(|&child| (Reverse(branches[child].total.bytes), child));
            let below = children.iter().map(|&child| branches[child].total);
            branches[index].total = below.chain([branches[index].own]).sum();
            branches[index].children = children;
            let parent = branches[index].parent;
            branches[parent].children.extend((index > 0).then_some(index));
        }
        Self { branches }
    }

    /// A branch and all below it.
    pub fn below(&self, branch: usize) -> impl Iterator<Item = &Branch> {
        let mut pending = vec![branch];
        std::iter::from_fn(move || {
            let branch = &self.branches[pending.pop()?];
            pending.extend(&branch.children);
            Some(branch)
        })
    }
}

impl Profile {
    /// A profile whose stacks are the ways from the roots to the blocks, at one census of each
    /// process. Its only measure is the live bytes. Blocks whose holding is in doubt end in `[guess]`.
    pub fn by_holder(&self, moment: Moment, filter: &HeapFilter) -> Self {
        let (names, mut sieve) = (&self.heap.names, Sieve::new(self, filter));
        let mut profile = Self::new(crate::Run { tick_ns: 0, ..self.run.clone() });
        let (lacks_entries, lacks_bytes, lacks_blocks) = (true, true, true);
        profile.stated_accuracy =
            Accuracy { lacks_entries, lacks_bytes, lacks_blocks, ..self.stated_accuracy };
        (profile.processes, profile.threads) = (self.processes.clone(), self.threads.clone());
        profile.threads.iter_mut().for_each(|thread| thread.origin = None);
        (profile.elapsed_ms, profile.exit) = (self.elapsed_ms, self.exit);
        let (mut labels, mut calls) = (Interner::<String>::default(), Interner::default());
        let mut push = |parent, label: String| {
            let centre = CentreId(1 + labels.number(label));
            CallId(1 + calls.number(Call::new(parent, centre)))
        };
        for census in self.censuses_at(moment, filter) {
            let rows = census.rows.iter().filter(|row| sieve.pass(row).is_some());
            let held: Vec<_> = rows.filter_map(|row| Some((row.holding?, row.live))).collect();
            let (mut stacks, mut rows) = (vec![CallId::ROOT], Vec::new());
            for branch in &HolderTree::new(names, held.iter().copied()).branches[1..] {
                let label = branch.block_type.map(|it| names.types[it.index()].to_string());
                let stack = push(stacks[branch.parent], label.unwrap_or(branch.label.clone()));
                stacks.push(stack);
                for &(holding, live) in branch.holdings.iter().map(|&index| &held[index]) {
                    let is_certain = names.is_certain(holding);
                    let call = if is_certain { stack } else { push(stack, "[guess]".into()) };
                    rows.push(Row::unwalked(call, live));
                }
            }
            profile.heap.censuses.push(Census::plain(
                census.process,
                census.time_ms,
                crate::Occasion::Request,
                rows,
            ));
        }
        let centre = |label: String| CostCentre::new(CentreKind::Function, &label, "");
        profile.centres.extend(labels.into_values().into_iter().map(centre));
        profile.calls.extend(calls.into_values());
        profile
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BlockType, Retainer, RetainerId, RetainerKind, RetainerSet};

    #[test]
    fn a_field_has_the_total_of_all_steps_that_start_with_it() {
        let step = |parent, field: &str| Path::Step {
            parent: PathId(parent),
            field: field.into(),
            block_type: TypeId(0),
            guessed: false,
        };
        let steps = [step(0, ".log"), step(0, ".db.keys"), step(0, ".db.rows"), step(3, "[*] .a")];
        let names = HeapNames {
            types: vec![BlockType::known("T")],
            retainers: vec![Retainer::new(RetainerKind::Static, "app")],
            sets: vec![RetainerSet::Members(vec![RetainerId(0)])],
            paths: [Path::Root(RetainerId(0))].into_iter().chain(steps).collect(),
            points: Vec::new(),
        };
        let holdings = [(1, 50), (2, 30), (3, 1), (4, 40)].map(|(path, bytes)| {
            let (block_type, set, path) = (TypeId(0), SetId(0), Some(PathId(path)));
            (
                Holding { block_type, set, path, beyond: false, is_guess: false },
                Live { bytes, blocks: 1 },
            )
        });
        let tree = HolderTree::new(&names, holdings.into_iter());
        let children = |branch: usize| -> Vec<_> {
            let all = tree.branches[branch].children.iter().map(|&it| &tree.branches[it]);
            all.map(|it| (&*it.label, it.total.bytes)).collect()
        };
        assert_eq!(children(0), [("static app", 121)]);
        assert_eq!(children(1), [(".db", 71), (".log", 50)]);
        assert_eq!(children(tree.branches[1].children[0]), [(".rows", 41), (".keys", 30)]);
    }
}
