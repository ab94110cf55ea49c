//! The tree in preorder, with its smallest stacks summed if there are too many.

use super::rows::{Hidden, Rows};
use costscope_model::{CentreKind, CostCentre, Tree};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Amounts of ticks, bytes, blocks and entries, and then waits and wall time in nanoseconds.
pub type Weights = [f64; 6];

#[derive(Serialize)]
pub struct Shape {
    depth: Vec<u32>,
    centre: Vec<u32>,
    /// The number of stacks that are summed.
    summed: usize,
}

/// The centre of the summed stacks. It comes after the tree's.
pub fn stand_in() -> CostCentre {
    CostCentre::new(CentreKind::BuiltIn, "(smaller stacks)", "MAIN")
}

pub fn add(sum: &mut Weights, more: Weights) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// Each row's lane, node and amounts.
fn weighed(rows: &Rows, tree: &Tree, tick_ns: u64) -> impl Iterator<Item = (u32, usize, Weights)> {
    let counts = rows.counts.iter().map(|row| {
        let amounts = [0, row.counts.bytes, row.counts.blocks, row.counts.entries, 0, 0];
        (row.lane, row.node as usize, amounts.map(|it| it as f64))
    });
    let samples = rows.samples.iter().map(move |row| {
        let wall_ns = if tree.has_waits { row.ticks as f64 * tick_ns as f64 } else { 0.0 };
        (row.lane, row.node as usize, [row.ticks as f64, 0.0, 0.0, 0.0, 0.0, wall_ns])
    });
    let waits = rows.waits.iter().map(|row| {
        let amounts = [0, 0, 0, 0, row.wait_us, row.unsampled_us];
        (row.lane, row.node as usize, amounts.map(|it| it as f64 * 1e3))
    });
    counts.chain(samples).chain(waits)
}

fn inherited(tree: &Tree, rows: &Rows, tick_ns: u64) -> Vec<Weights> {
    let mut inherited = vec![Weights::default(); tree.nodes.len()];
    weighed(rows, tree, tick_ns).for_each(|(_, node, amounts)| add(&mut inherited[node], amounts));
    for (index, node) in tree.nodes.iter().enumerate().skip(1).rev() {
        let amounts = inherited[index];
        add(&mut inherited[node.parent], amounts);
    }
    inherited
}

/// What each centre has in the stacks that are not kept, in each lane.
fn hidden(tree: &Tree, rows: &Rows, tick_ns: u64, is_kept: impl Fn(usize) -> bool) -> Vec<Hidden> {
    let (mut sums, outermost) = (FxHashMap::<_, [Weights; 2]>::default(), tree.outermost());
    for (lane, start, amounts) in weighed(rows, tree, tick_ns) {
        let outwards = std::iter::successors(Some(start), |&it| Some(tree.nodes[it].parent));
        for node in outwards.take_while(|&it| !is_kept(it)) {
            let [own, total] = sums.entry((lane, tree.nodes[node].centre as u32)).or_default();
            add(own, if node == start { amounts } else { Weights::default() });
            add(total, if outermost[node] { amounts } else { Weights::default() });
        }
    }
    let rows = sums.into_iter();
    rows.map(|((lane, centre), [own, total])| Hidden { lane, centre, own, total }).collect()
}

/// A share that no more than `most` of the shares exceed.
pub fn limit(shares: &[f64], most: usize) -> f64 {
    if shares.len() > most {
        *shares.to_vec().select_nth_unstable_by(most, |a, b| b.total_cmp(a)).1
    } else {
        0.0
    }
}

impl Shape {
    /// Gives the rows their edges, and their nodes' new numbers.
    pub fn new(tree: &Tree, rows: &mut Rows, tick_ns: u64, most: usize) -> Self {
        rows.find_edges(tree);
        let inherited = inherited(tree, rows, tick_ns);
        // No child has a greater share than its parent, so those above any limit form a tree.
        let share = |amounts: &Weights| {
            amounts.iter().zip(inherited[0]).map(|(it, all)| it / all.max(1.0)).fold(0.0, f64::max)
        };
        let shares: Vec<f64> = inherited.iter().map(share).collect();
        let limit = limit(&shares, most);
        let is_kept = |index: usize| index == 0 || shares[index] > limit;

        let mut shape = Self { depth: Vec::new(), centre: Vec::new(), summed: 0 };
        let (mut numbers, mut stand_ins) = (vec![0; shares.len()], vec![None; shares.len()]);
        for (index, depth) in tree.in_order(|index| tree.nodes[index].centre) {
            let node = &tree.nodes[index];
            numbers[index] = if is_kept(index) {
                shape.push(depth, node.centre)
            } else if is_kept(node.parent) && shares[index] > 0.0 {
                *stand_ins[node.parent].get_or_insert_with(|| shape.push(depth, tree.centres.len()))
            } else {
                numbers[node.parent]
            };
            shape.summed += usize::from(!is_kept(index) && shares[index] > 0.0);
        }
        if shape.summed > 0 {
            rows.hidden = hidden(tree, rows, tick_ns, is_kept);
        }
        rows.counts.iter_mut().for_each(|row| row.node = numbers[row.node as usize]);
        rows.samples.iter_mut().for_each(|row| row.node = numbers[row.node as usize]);
        rows.waits.iter_mut().for_each(|row| row.node = numbers[row.node as usize]);
        shape
    }

    fn push(&mut self, depth: usize, centre: usize) -> u32 {
        self.depth.push(depth as u32);
        self.centre.push(centre as u32);
        self.depth.len() as u32 - 1
    }
}
