//! Questions about a recording. A path is labels joined by `;`, as in folded stacks.

use super::Finished;
use costscope_model::{CostCentre, Measure, Node, Profile, Tree, TreeOptions};
use std::collections::BTreeMap;
use std::path::Path;

pub struct Recording {
    pub run: Finished,
    pub profile: Profile,
    pub tree: Tree,
}

impl Recording {
    #[track_caller]
    pub fn read(path: &Path, run: Finished) -> Self {
        let Some(profile) = Self::try_read(path) else { panic!("no recording was left: {run:?}") };
        for census in &profile.heap.censuses {
            assert_eq!(census.contradiction(&profile.heap.names), None);
        }
        Self { tree: Tree::new(&profile, &TreeOptions::default()), run, profile }
    }

    pub fn try_read(path: &Path) -> Option<Profile> {
        costscope_formats::recording::read(&*std::fs::read(path).ok()?).ok()
    }

    fn label(&self, node: &Node) -> &str {
        &self.tree.centres[node.centre].label
    }

    fn nodes_of(&self, label: &str) -> impl Iterator<Item = &Node> {
        self.tree.nodes.iter().filter(move |node| self.label(node) == label)
    }

    /// Every stack below a `root`, by its path from there.
    pub fn below(&self, root: &str) -> Vec<(String, &Node)> {
        let mut prefixes: Vec<Option<String>> = Vec::new();
        let mut found = Vec::new();
        for node in &self.tree.nodes {
            let prefix = prefixes.get(node.parent).cloned().flatten();
            let path = prefix.map(|prefix| prefix + self.label(node));
            prefixes.push(match &path {
                Some(path) => Some(format!("{path};")),
                None => (self.label(node) == root).then(String::new),
            });
            found.extend(path.map(|path| (path, node)));
        }
        found
    }

    fn outline(&self) -> String {
        let rows = self.below("MAIN").into_iter().take(100).map(|(path, node)| {
            let [ticks, bytes, blocks] =
                [Measure::Time, Measure::Bytes, Measure::Blocks].map(|it| node.individual[it]);
            format!("{path}: {} entries, {bytes} B in {blocks}, {ticks} ticks\n", node.entries)
        });
        format!("\n{}{:?}", rows.collect::<String>(), self.profile.notes())
    }

    /// These, and no others, are the stacks that were entered below `root`.
    #[track_caller]
    pub fn assert_entries(&self, root: &str, expected: &[(&str, u64)]) {
        let stacks = self.below(root);
        let mut found = BTreeMap::new();
        for (path, node) in stacks.iter().filter(|(_, node)| node.entries > 0) {
            *found.entry(&**path).or_default() += node.entries;
        }
        assert_eq!(found, BTreeMap::from_iter(expected.iter().copied()), "{}", self.outline());
    }

    /// These, and no others, are the stacks below `root` that allocated, with bytes and blocks.
    #[track_caller]
    pub fn assert_allocation(&self, root: &str, expected: &[(&str, u64, u64)]) {
        let stacks = self.below(root);
        let mut found: Vec<_> = stacks
            .iter()
            .map(|(path, node)| {
                (&**path, node.individual[Measure::Bytes], node.individual[Measure::Blocks])
            })
            .filter(|&(_, bytes, blocks)| bytes > 0 || blocks > 0)
            .collect();
        let mut expected = expected.to_vec();
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected, "{}", self.outline());
    }

    /// The entries of the stacks that end with `tail`.
    pub fn entries(&self, tail: &str) -> u64 {
        let ends_with_tail = |node: &&Node| {
            let stack = std::iter::successors(Some(*node), |node| self.tree.nodes.get(node.parent));
            stack.zip(tail.rsplit(';')).all(|(node, label)| self.label(node) == label)
        };
        self.tree.nodes.iter().filter(ends_with_tail).map(|node| node.entries).sum()
    }

    /// The bytes and blocks allocated in a function and below it.
    pub fn allocated(&self, label: &str) -> (u64, u64) {
        self.nodes_of(label).fold((0, 0), |(bytes, blocks), node| {
            (bytes + node.inherited[Measure::Bytes], blocks + node.inherited[Measure::Blocks])
        })
    }

    /// The CPU time sampled in a function and below it.
    pub fn seconds(&self, label: &str) -> f64 {
        self.profile
            .run
            .seconds(self.nodes_of(label).map(|node| node.inherited[Measure::Time]).sum())
    }

    /// The programs' `spin` burns 0.2 s of CPU time, however busy the machine is.
    #[track_caller]
    pub fn assert_spun(&self, label: &str) {
        let seconds = self.seconds(label);
        assert!((0.1..0.35).contains(&seconds), "{label} has {seconds} s{}", self.outline());
    }

    #[track_caller]
    pub fn centre(&self, label: &str) -> &CostCentre {
        match self.tree.centres.iter().find(|centre| centre.label == label) {
            Some(centre) => centre,
            None => panic!("there is no {label}{}", self.outline()),
        }
    }

    /// The calls along an edge, and how many of them the recursion rule cut.
    pub fn edge(&self, caller: &str, callee: &str) -> Option<(u64, u64)> {
        let label = |centre: usize| &*self.tree.centres[centre].label;
        let mut edges = self.tree.edges.iter();
        let edge = edges.find(|edge| (label(edge.caller), label(edge.callee)) == (caller, callee));
        edge.map(|edge| (edge.calls, edge.recursive))
    }
}
