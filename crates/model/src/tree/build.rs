//! From a profile's per-thread calls to one tree.

use super::{Costs, Edge, Node, Placement, Tree, TreeOptions, WithWaits};
use crate::recursion::{Cutter, StackTable};
use crate::{
    BinaryId, Call, CallId, CentreId, CentreKind, CodeAddress, CostCentre, Measure, Profile,
    ThreadId, Tick, WaitReason, naming,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Nodes interned by parent and centre.
struct Nodes {
    nodes: Vec<Node>,
    children: FxHashMap<(u32, u32), u32>,
}

impl Nodes {
    fn new() -> Self {
        Self { nodes: vec![Node::default()], children: FxHashMap::default() }
    }

    /// The node that pushing `centre` on `parent` leads to: the one that `existing` finds, or a new one.
    fn push(
        &mut self,
        parent: usize,
        centre: usize,
        existing: impl FnOnce(&[Node]) -> Option<usize>,
    ) -> usize {
        *self.children.entry((parent as u32, centre as u32)).or_insert_with(|| {
            existing(&self.nodes).unwrap_or_else(|| {
                self.nodes.push(Node { parent, centre, ..Node::default() });
                self.nodes.len() - 1
            }) as u32
        }) as usize
    }
}

/// The stacks of functions, before any are merged for display.
struct StackBuilder<'a> {
    profile: &'a Profile,
    nodes: Nodes,
    /// The node of a call, given the node that its thread hangs under.
    placed: FxHashMap<(u32, CallId), u32>,
    /// The centres that the recursion rule could cut a stack back to.
    pushed: FxHashSet<usize>,
    cutter: Cutter<usize, usize>,
}

impl StackTable for StackBuilder<'_> {
    type Stack = u32;

    fn call(&self, call: CallId) -> Call {
        self.profile.calls[call.index()]
    }

    fn push(&mut self, parent: u32, call: CallId) -> u32 {
        self.push_centre(parent as usize, self.call(call).centre.index()) as u32
    }

    fn joined(&mut self) -> &mut FxHashMap<(u32, CallId), u32> {
        &mut self.placed
    }
}

impl StackBuilder<'_> {
    fn push_centre(&mut self, parent: usize, centre: usize) -> usize {
        let kind = self.profile.centres.get(centre).map(|it| it.kind);
        // What is inlined at two levels of a stack has not called itself.
        let is_entered = !matches!(kind, Some(CentreKind::Inlined | CentreKind::Line(_)));
        let may_be_on_stack = is_entered && !self.pushed.insert(centre);
        self.nodes.push(parent, centre, |nodes| {
            let split = |node: usize| (nodes[node].parent, nodes[node].centre);
            may_be_on_stack.then(|| self.cutter.cut_back(parent, centre, split))?
        })
    }

    fn place(&mut self, base: usize, call: CallId) -> usize {
        self.join(base as u32, call) as usize
    }

    /// The node that each thread's stacks hang under. Centres for threads' names go into `centres`.
    fn bases(&mut self, root_at_threads: bool, centres: &mut Vec<CostCentre>) -> Vec<usize> {
        let mut bases: Vec<usize> = Vec::new();
        let mut named = FxHashMap::default();
        for thread in &self.profile.threads {
            bases.push(match thread.origin {
                None => 0,
                Some((parent, call)) if !root_at_threads => self.place(bases[parent.index()], call),
                Some(_) => {
                    let centre = *named.entry(&thread.name).or_insert_with(|| {
                        centres.push(CostCentre::new(
                            CentreKind::BuiltIn,
                            format!("THREAD:{}", thread.name),
                            "MAIN",
                        ));
                        centres.len() - 1
                    });
                    self.push_centre(0, centre)
                }
            });
        }
        bases
    }
}

pub fn build(profile: &Profile, options: &TreeOptions) -> (Tree, Placement) {
    let chosen = options.chosen(profile);
    let is_chosen = |thread: ThreadId| chosen[thread.index()];

    let mut centres = profile.centres.clone();
    let mut stacks = StackBuilder {
        profile,
        nodes: Nodes::new(),
        placed: FxHashMap::default(),
        cutter: Cutter::default(),
        pushed: FxHashSet::from_iter([CentreId::MAIN.index()]),
    };
    let bases = stacks.bases(options.root_at_threads, &mut centres);
    if options.everything && !profile.is_own_code {
        centres.extend(never_run(profile));
    }
    let waits = (options.waits != WithWaits::None).then(|| profile.judged_waits());
    let waits = Vec::from_iter(waits.into_iter().flatten().filter(|it| is_chosen(it.0.thread)));
    let mut reasons = FxHashMap::default();
    for (wait, _) in waits.iter().filter(|_| options.waits == WithWaits::ByReason) {
        reasons.entry((wait.reason, wait.is_idle)).or_insert_with(|| {
            centres.push(wait.reason.centre(wait.is_idle));
            centres.len() - 1
        });
    }
    let (shown, centres) = merge_centres(centres);

    let mut edges: FxHashMap<(usize, usize), (u64, u64)> = FxHashMap::default();
    for (thread, call, counts) in profile.sorted_counts().into_iter().filter(|row| is_chosen(row.0))
    {
        let base = bases[thread.index()];
        let (caller, index) =
            (stacks.place(base, profile.calls[call.index()].parent), stacks.place(base, call));
        let caller_centre = shown[stacks.nodes.nodes[caller].centre];
        let node = &mut stacks.nodes.nodes[index];
        node.add(counts.entries, counts.into());
        if counts.entries > 0 {
            let (calls, recursive) = edges.entry((caller_centre, shown[node.centre])).or_default();
            *calls = calls.saturating_add(counts.entries);
            if index <= caller {
                *recursive = recursive.saturating_add(counts.entries);
            }
        }
    }
    for tick in profile.ticks.sorted().into_iter().filter(|tick| is_chosen(tick.site.thread)) {
        let centre = profile.calls[tick.site.call.index()].centre.index();
        let index = match profile.centres[centre].kind {
            CentreKind::Overhead if !options.everything => continue,
            CentreKind::Overhead => stacks.push_centre(0, centre),
            _ => stacks.place(bases[tick.site.thread.index()], tick.site.call),
        };
        let has_wall = options.waits != WithWaits::None;
        let wall_us =
            if has_wall { tick.count.saturating_mul(profile.run.tick_ns) / 1000 } else { 0 };
        stacks.nodes.nodes[index].individual +=
            Costs::of(Measure::Time, tick.count).with(Measure::Wall, wall_us);
    }
    let mut placed_waits = FxHashMap::default();
    for (wait, us) in waits {
        let mut index = stacks.place(bases[wait.thread.index()], wait.call);
        if let Some(&centre) = reasons.get(&(wait.reason, wait.is_idle)) {
            index = stacks.push_centre(index, centre);
        }
        placed_waits.insert(wait, index);
        let counts = match options.waits {
            WithWaits::Blocking => !wait.is_idle && wait.reason != WaitReason::NoFreeCore,
            WithWaits::Busy => !wait.is_idle,
            _ => true,
        };
        // A trace's ticks are wall time already.
        let wall_us = if profile.accuracy().is_timed { 0 } else { us };
        stacks.nodes.nodes[index].individual +=
            Costs::of(Measure::Wall, wall_us).with(Measure::Wait, if counts { us } else { 0 });
    }
    for (call, live) in options.live_rows(profile) {
        let index = stacks.place(0, call);
        stacks.nodes.nodes[index].live += live;
    }

    let edges = edges.into_iter().map(|((caller, callee), (calls, recursive))| Edge {
        caller,
        callee,
        calls,
        recursive,
    });
    let mut edges: Vec<_> = edges.collect();
    edges.sort_unstable_by_key(|edge| (edge.caller, edge.callee));
    let (nodes, merged) = merge_nodes(stacks.nodes.nodes, &shown);
    let placement = Placement { bases, placed: stacks.placed, merged, shown, waits: placed_waits };
    (Tree { centres, nodes, edges, ..Tree::default() }, placement)
}

pub fn flat(profile: &Profile) -> Tree {
    let mut nodes = Nodes::new();
    (1..profile.centres.len()).for_each(|centre| _ = nodes.push(0, centre, |_| None));
    let centre_of = |call: CallId| profile.calls[call.index()].centre.index();
    let mut add = |mut thread: ThreadId, call: CallId, entries, costs| {
        let node = match profile.centres[centre_of(call)].kind {
            CentreKind::Overhead => return,
            CentreKind::Library => {
                let mut caller = profile.calls[call.index()].parent;
                while let (CallId::ROOT, Some(origin)) =
                    (caller, profile.threads[thread.index()].origin)
                {
                    (thread, caller) = origin;
                }
                nodes.push(centre_of(caller), centre_of(call), |_| None)
            }
            _ => centre_of(call),
        };
        nodes.nodes[node].add(entries, costs);
    };
    for (&(thread, call), &counts) in &profile.counts {
        add(thread, call, counts.entries, counts.into());
    }
    for Tick { site, count, .. } in profile.ticks.sorted() {
        add(site.thread, site.call, 0, Costs::of(Measure::Time, count));
    }
    let (shown, centres) = merge_centres(profile.centres.clone());
    Tree { centres, nodes: merge_nodes(nodes.nodes, &shown).0, ..Tree::default() }
}

/// The named functions that were patched and never seen.
fn never_run(profile: &Profile) -> Vec<CostCentre> {
    let seen: FxHashSet<_> = profile.centres.iter().filter_map(|centre| centre.code).collect();
    let binaries = (0..).map(BinaryId).zip(&profile.binaries);
    let symbols = binaries
        .flat_map(|(id, binary)| binary.patched.iter().map(move |symbol| (id, binary, symbol)));
    symbols
        .filter(|&(binary, _, symbol)| {
            !symbol.name.is_empty()
                && !seen.contains(&CodeAddress { binary, address: symbol.address })
        })
        .map(|(_, binary, symbol)| {
            naming::centre(CentreKind::Function, &symbol.name, &binary.name, symbol.address.0, None)
        })
        .collect()
}

/// For each centre, the first that looks like it.
pub fn first_lookalikes(centres: &[CostCentre]) -> Vec<CentreId> {
    let mut firsts = FxHashMap::default();
    let is_line = |centre: &CostCentre| matches!(centre.kind, CentreKind::Line(_));
    let looks = centres.iter().map(|it| (&it.label, &it.module, it.position(), is_line(it)));
    (0..).zip(looks).map(|(id, look)| *firsts.entry(look).or_insert(CentreId(id))).collect()
}

/// Gives the centres that look alike as one, and for each original the index of that one.
pub(super) fn merge_centres(centres: Vec<CostCentre>) -> (Vec<usize>, Vec<CostCentre>) {
    let (mut shown, mut merged) = (Vec::<usize>::new(), Vec::<CostCentre>::new());
    for (first, mut centre) in first_lookalikes(&centres).into_iter().zip(centres) {
        if let CentreKind::Line(function) = &mut centre.kind {
            function.0 = shown[function.index()] as u32;
        }
        let index = shown.get(first.index()).copied().unwrap_or(merged.len());
        shown.push(index);
        match merged.get_mut(index) {
            None => merged.push(centre),
            Some(first) => {
                first.throttled |= centre.throttled;
                first.is_inlined |= centre.is_inlined;
                first.is_async |= centre.is_async;
                first.folded.extend(centre.folded);
                if centre.kind == CentreKind::Function {
                    first.kind = centre.kind;
                }
            }
        }
    }
    (shown, merged)
}

/// Merges siblings that look alike, and drops the subtrees in which nothing happened. Also gives
/// each node's new index.
fn merge_nodes(nodes: Vec<Node>, shown: &[usize]) -> (Vec<Node>, Vec<usize>) {
    let mut used: Vec<bool> = nodes.iter().map(|node| !node.is_idle()).collect();
    for (index, node) in nodes.iter().enumerate().rev() {
        used[node.parent] |= used[index];
    }
    let mut merged = Nodes::new();
    let mut new_index = vec![0; nodes.len()];
    for (index, node) in nodes.into_iter().enumerate().filter(|&(index, _)| used[index]) {
        if index > 0 {
            new_index[index] = merged.push(new_index[node.parent], shown[node.centre], |_| None);
        }
        merged.nodes[new_index[index]].add(node.entries, node.individual);
        merged.nodes[new_index[index]].live += node.live;
    }
    (merged.nodes, new_index)
}
