use super::*;
use crate::{
    Call, CallId, CentreId, CentreKind, Counts, Measure, Process, ProcessId, Run, Thread, Update,
};
use proptest::prelude::*;
use std::collections::BTreeMap;

/// Builds a profile from whole call paths. Functions `a1` and `a2` are two instances labelled `a`.
struct Scenario {
    update: Update,
    functions: Vec<String>,
}

impl Scenario {
    fn new() -> Self {
        let processes = vec![Process { pid: 1, parent_pid: 0, command: vec![] }];
        let mut scenario =
            Self { update: Update { processes, ..Update::default() }, functions: vec![] };
        scenario.add_thread("main", None);
        scenario
    }

    fn add_thread(&mut self, name: &str, origin: Option<(ThreadId, CallId)>) {
        self.update.threads.push(Thread {
            process: ProcessId(0),
            tid: 1,
            name: name.into(),
            origin,
        });
    }

    fn path(&mut self, path: &str) -> CallId {
        path.split(' ').fold(CallId::ROOT, |parent, function| {
            if !self.functions.iter().any(|known| known == function) {
                self.functions.push(function.into());
                let label = function.trim_end_matches(char::is_numeric);
                self.update.centres.push(CostCentre::new(CentreKind::Function, label, "m"));
            }
            let centre = self.functions.iter().position(|known| known == function).unwrap() + 1;
            self.update.calls.push(Call::new(parent, CentreId(centre as u32)));
            CallId(self.update.calls.len() as u32)
        })
    }

    fn enters(mut self, path: &str, entries: u64) -> Self {
        let (call, thread) = (self.path(path), ThreadId(self.update.threads.len() as u32 - 1));
        self.update.counts.push((thread, call, Counts { entries, bytes: entries, blocks: 0 }));
        self
    }

    fn spawns(mut self, name: &str, from: &str) -> Self {
        let call = self.path(from);
        self.add_thread(name, Some((ThreadId(0), call)));
        self
    }

    fn tree(self, options: &TreeOptions) -> Tree {
        let mut profile = Profile::new(Run::default());
        profile.apply(self.update).unwrap();
        Tree::new(&profile, options)
    }
}

fn entries(tree: &Tree) -> BTreeMap<String, u64> {
    let mut paths = vec![String::new()];
    for node in &tree.nodes[1..] {
        paths.push(
            format!("{} {}", paths[node.parent], tree.centres[node.centre].label).trim().into(),
        );
    }
    paths
        .into_iter()
        .zip(&tree.nodes)
        .filter(|(_, node)| node.entries > 0)
        .map(|(path, node)| (path, node.entries))
        .collect()
}

fn map<const N: usize>(rows: [(&str, u64); N]) -> BTreeMap<String, u64> {
    rows.into_iter().map(|(path, entries)| (path.into(), entries)).collect()
}

#[test]
fn a_cycle_is_cut_and_its_edge_is_kept() {
    let cycle =
        Scenario::new().enters("ping", 1).enters("ping pong", 1000).enters("ping pong ping", 1000);
    let tree = cycle.tree(&TreeOptions::default());
    assert_eq!(entries(&tree), map([("ping", 1001), ("ping pong", 1000)]));
    assert!(tree.edges.contains(&Edge { caller: 2, callee: 1, calls: 1000, recursive: 1000 }));
    assert!(tree.edges.contains(&Edge { caller: 1, callee: 2, calls: 1000, recursive: 0 }));
}

#[test]
fn instances_merge_as_siblings_but_are_not_recursion() {
    let tree = Scenario::new()
        .enters("fold1", 2)
        .enters("fold2", 3)
        .enters("fold1 fold2", 7)
        .tree(&TreeOptions::default());
    assert_eq!(entries(&tree), map([("fold", 5), ("fold fold", 7)]));
}

#[test]
fn threads_hang_under_their_origin_or_their_name() {
    let pool = || Scenario::new().enters("main", 1).spawns("worker", "main start").enters("job", 4);
    assert_eq!(
        entries(&pool().tree(&TreeOptions::default())),
        map([("main", 1), ("main start job", 4)])
    );
    let options = TreeOptions {
        root_at_threads: true,
        threads: Some(vec![ThreadId(1)]),
        ..TreeOptions::default()
    };
    assert_eq!(entries(&pool().tree(&options)), map([("THREAD:worker job", 4)]));
}

#[test]
fn a_focus_keeps_the_path_and_the_total() {
    let mut tree = Scenario::new()
        .enters("a", 1)
        .enters("a b", 2)
        .enters("a b c", 3)
        .enters("a d", 4)
        .tree(&TreeOptions::default());
    let chosen: Vec<_> = tree.centres.iter().map(|centre| centre.label == "b").collect();
    tree.focus(&chosen);
    assert_eq!(entries(&tree), map([("a", 1), ("a b", 2), ("a b c", 3)]));
    assert_eq!((tree.nodes[0].inherited[Measure::Bytes], tree.total[Measure::Bytes]), (5, 10));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn stacks_equal_those_of_a_naive_push(paths in prop::collection::vec(prop::collection::vec(0..5usize, 1..9), 1..30)) {
        let mut scenario = Scenario::new();
        let mut expected = BTreeMap::new();
        for path in &paths {
            let names: Vec<_> = path.iter().map(|&function| ["a", "b", "c", "d", "e"][function]).collect();
            scenario = scenario.enters(&names.join(" "), 1);
            let mut stack = Vec::new();
            for name in names {
                stack.truncate(stack.iter().position(|&open| open == name).unwrap_or(stack.len()));
                stack.push(name);
            }
            *expected.entry(stack.join(" ")).or_default() += 1;
        }
        let tree = scenario.tree(&TreeOptions::default());
        prop_assert_eq!(entries(&tree), expected);
        prop_assert_eq!(tree.edges.iter().map(|edge| edge.calls).sum::<u64>(), paths.len() as u64);
    }
}
