//! The diff view's data: the old and the new amounts of each stack, function and holder.

use crate::Page;
use crate::stacks::limit;
use costscope_model::{CaveatKind, Caveats, Change, Comparison, Measure, Profile, naming};
use costscope_report::{command_line, quoted};
use serde::Serialize;
use std::io;

#[derive(Serialize)]
struct Diff<'a> {
    /// Each centre's label and module.
    centres: Vec<[String; 2]>,
    depth: Vec<usize>,
    centre: Vec<usize>,
    measures: Vec<Compared>,
    holders: Vec<&'a str>,
    held: Pairs,
}

#[derive(Serialize)]
struct Compared {
    name: &'static str,
    /// Each node's amounts, with callees.
    stacks: Pairs,
    /// Each centre's own amounts. `total` has them with callees.
    own: Pairs,
    total: Pairs,
}

#[derive(Default, Serialize)]
struct Pairs {
    old: Vec<u64>,
    /// The new amount less the old. It is mostly 0, so it packs better than the new amount.
    change: Vec<i128>,
    /// 1 where the change is too small to mean anything.
    is_noise: Vec<u8>,
}

impl Pairs {
    fn new(both: &Comparison, measure: Measure, amounts: impl Iterator<Item = [u64; 2]>) -> Self {
        let mut pairs = Self::default();
        for [old, new] in amounts {
            pairs.old.push(old);
            pairs.change.push(i128::from(new) - i128::from(old));
            pairs.is_noise.push((old != new && !both.has_changed(measure, [old, new])).into());
        }
        pairs
    }

    /// The inherited amounts of each node. The root has the total's noise, as a total may be exact
    /// where its rows are rounded.
    fn of_stacks(both: &Comparison, measure: Measure, order: &[(usize, usize)]) -> Self {
        let mut pairs =
            Self::new(both, measure, order.iter().map(|it| both.nodes[it.0].inherited[measure]));
        let [old, new] = both.total[measure];
        pairs.is_noise[0] = (1..=both.total_noise(measure)).contains(&old.abs_diff(new)).into();
        pairs
    }
}

/// The nodes, each with its depth.
fn preorder(both: &Comparison) -> Vec<(usize, usize)> {
    let mut children = vec![Vec::new(); both.nodes.len()];
    both.nodes
        .iter()
        .enumerate()
        .skip(1)
        .for_each(|(index, node)| children[node.parent].push(index));
    let (mut order, mut pending) = (Vec::new(), vec![(0, 0)]);
    while let Some((node, depth)) = pending.pop() {
        order.push((node, depth));
        pending.extend(children[node].iter().map(|&child| (child, depth + 1)));
    }
    order
}

/// Each centre's amounts with its callees. A function that is twice on a stack counts once.
fn inherited_by_centre(both: &Comparison, order: &[(usize, usize)]) -> Vec<Change> {
    let mut sums = vec![Change::default(); both.centres.len()];
    let (mut stack, mut open) = (Vec::new(), vec![0u32; sums.len()]);
    for &(index, depth) in order {
        stack.drain(depth..).for_each(|centre: usize| open[centre] -= 1);
        let node = &both.nodes[index];
        if open[node.centre] == 0 {
            sums[node.centre] += node.inherited;
        }
        open[node.centre] += 1;
        stack.push(node.centre);
    }
    sums
}

/// A node's largest share of any total. No child's is greater than its parent's.
fn share(both: &Comparison, node: usize) -> f64 {
    let amounts = both
        .measures
        .iter()
        .flat_map(|&it| both.nodes[node].inherited[it].into_iter().zip(both.total[it]));
    amounts.map(|(part, whole)| part as f64 / whole.max(1) as f64).fold(0.0, f64::max)
}

impl Page {
    /// A page that compares two files, the old one first. Beyond `max_stacks`, the smallest stacks
    /// are left out.
    pub fn diff(
        files: [&str; 2],
        profiles: [&Profile; 2],
        both: &Comparison,
        max_stacks: usize,
    ) -> io::Result<Self> {
        let mut page = Self::new(files[1], profiles[1]);
        page.overview.old = Some([quoted(files[0]), command_line(&profiles[0].run.command)]);
        page.overview.caveats = caveats(profiles, both);
        page.add_diff(both, max_stacks)?;
        Ok(page)
    }

    fn add_diff(&mut self, both: &Comparison, max_stacks: usize) -> io::Result<()> {
        let mut order = preorder(both);
        let inherited = inherited_by_centre(both, &order);
        let shares: Vec<_> = (0..both.nodes.len()).map(|node| share(both, node)).collect();
        let limit = limit(&shares, max_stacks);
        order.retain(|&(node, _)| node == 0 || shares[node] > limit);
        if limit > 0.0 {
            self.add_caveat(CaveatKind::Omitted.says("To keep the page small, it leaves out the smallest stacks. Their costs are in their callers', and each function's figures are exact. `--max-stacks` sets the limit."));
        }
        let compared = |&measure: &Measure| Compared {
            name: measure.name(),
            stacks: Pairs::of_stacks(both, measure, &order),
            own: Pairs::new(both, measure, both.functions.iter().map(|it| it[measure])),
            total: Pairs::new(both, measure, inherited.iter().map(|it| it[measure])),
        };
        let diff = Diff {
            centres: both
                .centres
                .iter()
                .map(|it| [naming::readable(it), it.module.clone()])
                .collect(),
            depth: order.iter().map(|it| it.1).collect(),
            centre: order.iter().map(|it| both.nodes[it.0].centre).collect(),
            measures: both
                .measures
                .iter()
                .filter(|&&it| both.total[it] != [0, 0])
                .map(compared)
                .collect(),
            holders: both.holders.iter().map(|it| &*it.0).collect(),
            held: Pairs::new(both, Measure::Live, both.holders.iter().map(|it| it.1)),
        };
        if diff.measures.is_empty() { Ok(()) } else { self.add("diff", &diff) }
    }
}

fn caveats(profiles: [&Profile; 2], both: &Comparison) -> Caveats {
    let mut caveats = costscope_report::diff::caveats(profiles, both);
    if both.measures.contains(&Measure::Time) && both.accuracies.iter().any(|it| !it.is_timed) {
        caveats.add(CaveatKind::Hint.says("Time is sampled. A change of less than three standard deviations counts as noise, and stays grey. One run can differ from the next by more than that."));
    }
    if both.measures.contains(&Measure::Live) {
        caveats
            .add(CaveatKind::Hint.says("The live heap is that of each process's largest census."));
    }
    caveats
}
