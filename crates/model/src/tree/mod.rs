//! The tree of cost-centre stacks that reports show: summed over threads, with GHC's recursion rule.

mod build;
mod costs;
mod ghc;
mod libraries;
mod placement;
#[cfg(test)]
mod tests;

pub(crate) use build::first_lookalikes;
pub use costs::Costs;
pub use libraries::Inside;
pub use placement::Placement;

use crate::{
    Accuracy, CallId, CentreKind, CostCentre, HeapFilter, Live, Moment, Profile, ThreadId,
};

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// The parent's index. The root is its own parent, and every other node comes after its parent.
    pub parent: usize,
    pub centre: usize,
    pub entries: u64,
    pub individual: Costs,
    pub inherited: Costs,
    /// The node's own part of the census that [`TreeOptions::live`] asked for.
    pub live: Live,
    /// The `no.` that GHC's report gave the node.
    pub number: Option<u64>,
}

// Nodes number in the millions. Each measure in `Costs` adds 16 bytes to one.
const _: () = assert!(size_of::<Node>() <= 136);

impl Node {
    fn add(&mut self, entries: u64, costs: Costs) {
        self.entries = self.entries.saturating_add(entries);
        self.individual += costs;
    }

    fn is_idle(&self) -> bool {
        self.entries == 0 && self.individual == Costs::default() && self.live.bytes == 0
    }
}

/// All calls from one centre to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub caller: usize,
    pub callee: usize,
    pub calls: u64,
    /// How many of the calls the tree does not show, because the callee was on the stack already.
    pub recursive: u64,
}

/// Which waits a tree has. With any, it also has wall time, which leaves out none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WithWaits {
    #[default]
    None,
    /// Those that are not idle, less the waits for a core, which depend on what else the machine does.
    Blocking,
    /// Those that are not idle.
    Busy,
    /// All, each in a leaf that names its reason and says if it is idle.
    ByReason,
}

#[derive(Clone, Debug, Default)]
pub struct TreeOptions {
    /// The threads whose costs are summed; by default all.
    pub threads: Option<Vec<ThreadId>>,
    /// Hang a thread's stacks under its name, not under the stack that started it.
    pub root_at_threads: bool,
    /// Include the profiler's overhead, and centres that never ran, as GHC's `-pa` does.
    pub everything: bool,
    /// Also give each stack what it had live at this census of each chosen process.
    pub live: Option<Moment>,
    pub waits: WithWaits,
}

impl TreeOptions {
    /// For each thread, whether it is chosen.
    fn chosen(&self, profile: &Profile) -> Vec<bool> {
        let mut chosen = vec![self.threads.is_none(); profile.threads.len()];
        self.threads.iter().flatten().for_each(|thread| chosen[thread.index()] = true);
        chosen
    }

    /// The heaps of the chosen threads' processes.
    pub fn heap_filter(&self, profile: &Profile) -> HeapFilter {
        let process = |thread: &ThreadId| profile.threads[thread.index()].process;
        let processes = self.threads.as_ref().map(|threads| threads.iter().map(process).collect());
        HeapFilter { processes, ..HeapFilter::default() }
    }

    fn live_rows(&self, profile: &Profile) -> Vec<(CallId, Live)> {
        self.live.map_or(Vec::new(), |moment| profile.live_at(moment, &self.heap_filter(profile)))
    }
}

/// The stacks that a report shows. Functions with the same label, module and position, such as
/// generic instances, are one centre here.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub centres: Vec<CostCentre>,
    /// The stacks. Node 0 is `MAIN`.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
    /// The costs that percentages are of. A focus leaves them as they were.
    pub total: Costs,
    pub accuracy: Accuracy,
    pub is_focused: bool,
    pub has_waits: bool,
    /// The centres that GHC's summary listed, in its order. A focus drops them.
    pub stated: Vec<(usize, Costs)>,
    /// In a tree of own code, what the nodes went into.
    pub inside: Vec<Inside>,
}

impl Tree {
    pub fn new(profile: &Profile, options: &TreeOptions) -> Self {
        Self::placed(profile, options).0
    }

    /// The tree, and where the profile's calls lie in it.
    pub fn placed(profile: &Profile, options: &TreeOptions) -> (Self, Placement) {
        let (mut tree, mut placement) = match &profile.ghc {
            Some(file) => ghc::build(profile, file, options),
            None => build::build(profile, options),
        };
        if profile.is_own_code {
            let nodes = tree.fold_libraries();
            placement.merged.iter_mut().for_each(|node| *node = nodes[*node]);
        }
        let has_waits = profile.accuracy().has_waits;
        tree.has_waits = has_waits && options.waits != WithWaits::None;
        let centres = tree.drop_unused_centres(|it| {
            profile.is_own_code
                || it.kind == CentreKind::Inlined
                || has_waits && it.kind == CentreKind::Leaf
        });
        placement.shown.iter_mut().for_each(|centre| *centre = centres[*centre]);
        tree.stated.iter_mut().for_each(|(centre, _)| *centre = centres[*centre]);
        (Self::summed(tree, profile), placement)
    }

    /// A tree with every centre directly under `MAIN`. It has the full tree's sums by centre, and
    /// is far quicker to make.
    pub fn flat(profile: &Profile) -> Self {
        let mut tree = build::flat(profile);
        tree.fold_libraries();
        Self::summed(tree, profile)
    }

    fn summed(mut tree: Self, profile: &Profile) -> Self {
        tree.sum_inherited();
        tree.total =
            profile.ghc.as_ref().and_then(|it| it.total).unwrap_or(tree.nodes[0].inherited);
        tree.accuracy = profile.accuracy();
        tree
    }

    fn sum_inherited(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.inherited = node.individual);
        for index in (1..self.nodes.len()).rev() {
            let Node { parent, inherited, .. } = self.nodes[index];
            self.nodes[parent].inherited += inherited;
        }
    }

    /// For each node, whether its centre or that of an ancestor is chosen.
    pub fn within(&self, chosen: &[bool]) -> Vec<bool> {
        let mut within = vec![false; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            within[index] = chosen[node.centre] || within[node.parent];
        }
        within
    }

    /// Keeps the stacks that pass through a chosen centre, and the bare paths that lead to them.
    pub fn focus(&mut self, chosen: &[bool]) {
        let within = self.within(chosen);
        let mut kept = within.clone();
        for index in (0..self.nodes.len()).rev() {
            kept[self.nodes[index].parent] |= kept[index];
        }
        kept[0] = true;
        let mut new_index = vec![0; self.nodes.len()];
        for (index, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            if kept[index] {
                new_index[index] = self.nodes.len();
                node.parent = new_index[node.parent];
                if !within[index] {
                    (node.individual, node.live) = Default::default();
                }
                self.nodes.push(node);
            }
        }
        self.inside.retain(|it| within[it.node]);
        self.inside.iter_mut().for_each(|it| it.node = new_index[it.node]);
        self.stated.clear();
        self.is_focused = true;
        self.sum_inherited();
    }

    pub fn counts_ghcs_runtime(&self) -> bool {
        self.nodes.iter().any(|node| self.centres[node.centre].is_ghcs_runtime())
    }

    /// Makes a `-pa` or `-pj` report like one of `-P`.
    pub fn leave_out_ghcs_runtime(&mut self) {
        let within =
            self.within(&self.centres.iter().map(CostCentre::is_ghcs_runtime).collect::<Vec<_>>());
        let runtimes = self.nodes.iter_mut().zip(within).filter(|&(_, is_within)| is_within);
        runtimes.for_each(|(node, _)| node.individual = Costs::default());
        self.sum_inherited();
        self.total = self.nodes[0].inherited;
    }

    /// The entries and individual costs of each centre, over all its stacks.
    pub fn by_centre(&self) -> Vec<(u64, Costs)> {
        let mut sums = vec![(0u64, Costs::default()); self.centres.len()];
        for node in &self.nodes {
            let (entries, costs) = &mut sums[node.centre];
            *entries = entries.saturating_add(node.entries);
            *costs += node.individual;
        }
        // A summary's percentage is rounded once, and a sum over stacks many times.
        if self.accuracy.is_rounded {
            self.stated.iter().for_each(|&(centre, _)| sums[centre].1 = Costs::default());
            self.stated.iter().for_each(|&(centre, costs)| sums[centre].1 += costs);
        }
        sums
    }

    /// The costs of each centre together with all that it calls.
    pub fn inherited_by_centre(&self) -> Vec<Costs> {
        let mut inherited = vec![Costs::default(); self.centres.len()];
        for (node, _) in self.nodes.iter().zip(self.outermost()).filter(|&(_, is_it)| is_it) {
            inherited[node.centre] += node.inherited;
        }
        inherited
    }

    /// Whether a node is an inlined copy of its function.
    pub fn is_inlined(&self, node: usize) -> bool {
        self.centres[self.nodes[node].centre].is_inlined && self.nodes[node].entries == 0
    }

    /// The function that a centre is a line of, or else the centre itself.
    pub fn function_of(&self, centre: usize) -> usize {
        if let CentreKind::Line(function) = self.centres[centre].kind {
            function.index()
        } else {
            centre
        }
    }

    /// The node of the frame that called a node's own. A line and its function are one frame.
    pub fn caller(&self, node: usize) -> Option<usize> {
        Some(self.function_node(node)).filter(|&it| it != 0).map(|it| self.nodes[it].parent)
    }

    /// The parent of a line, or else the node itself.
    pub fn function_node(&self, node: usize) -> usize {
        let Node { centre, parent, .. } = self.nodes[node];
        if self.function_of(centre) == centre { node } else { parent }
    }

    /// The number that a report gives the node.
    pub fn number(&self, node: usize) -> u64 {
        self.nodes[node].number.unwrap_or(node as u64 + 1)
    }

    pub fn last_number(&self) -> u64 {
        (0..self.nodes.len()).map(|node| self.number(node)).max().unwrap_or(0)
    }

    /// A node's centres, innermost first.
    pub fn stack(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |&node| (node != 0).then(|| self.nodes[node].parent))
            .map(|node| self.nodes[node].centre)
    }

    /// For each node, whether no ancestor has the same centre. Only these may be summed for a centre's
    /// inherited costs, as instances of one generic function can nest.
    pub fn outermost(&self) -> Vec<bool> {
        let (mut outermost, mut open) =
            (vec![false; self.nodes.len()], vec![0u32; self.centres.len()]);
        let mut path = Vec::new();
        for (index, depth) in self.in_order(|_| ()) {
            path.drain(depth..).for_each(|centre: usize| open[centre] -= 1);
            let centre = self.nodes[index].centre;
            outermost[index] = open[centre] == 0;
            open[centre] += 1;
            path.push(centre);
        }
        outermost
    }

    /// Each node with its depth, parents first, and siblings in the order of `key`.
    pub fn in_order<K: Ord>(&self, key: impl Fn(usize) -> K) -> Vec<(usize, usize)> {
        let mut children: Vec<usize> = (1..self.nodes.len()).collect();
        children.sort_by_cached_key(|&index| (self.nodes[index].parent, key(index)));
        let mut order = Vec::with_capacity(self.nodes.len());
        let mut pending = vec![(0, 0)];
        while let Some((index, depth)) = pending.pop() {
            order.push((index, depth));
            let first = children.partition_point(|&child| self.nodes[child].parent < index);
            let count = children[first..]
                .iter()
                .take_while(|&&child| self.nodes[child].parent == index)
                .count();
            pending.extend(
                children[first..first + count].iter().rev().map(|&child| (child, depth + 1)),
            );
        }
        order
    }
}
