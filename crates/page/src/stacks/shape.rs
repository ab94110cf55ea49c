//! The tree in preorder, with its smallest stacks summed if there are too many.

use super::rows::Rows;
use costscope_model::{CentreKind, CostCentre, Tree};
use serde::Serialize;

/// Amounts of ticks, bytes, blocks and entries, and then waits and wall time in nanoseconds.
type Weights = [f64; 6];

#[derive(Serialize)]
pub struct Shape {
    depth: Vec<u32>,
    centre: Vec<u32>,
    summed: Option<Summed>,
}

#[derive(Serialize)]
struct Summed {
    stacks: usize,
    /// Each centre's own and inherited amounts, which the page can no longer work out.
    exact: Vec<[Weights; 2]>,
}

/// The centre of the summed stacks. It comes after the tree's.
pub fn stand_in() -> CostCentre {
    CostCentre::new(CentreKind::BuiltIn, "(smaller stacks)", "MAIN")
}

fn add(sum: &mut Weights, more: Weights) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

fn own_and_inherited(tree: &Tree, rows: &Rows, tick_ns: u64) -> [Vec<Weights>; 2] {
    let mut own = vec![Weights::default(); tree.nodes.len()];
    for row in &rows.counts {
        let amounts = [0, row.counts.bytes, row.counts.blocks, row.counts.entries, 0, 0];
        add(&mut own[row.node as usize], amounts.map(|it| it as f64));
    }
    for row in &rows.samples {
        let wall_ns = if tree.has_waits { row.ticks as f64 * tick_ns as f64 } else { 0.0 };
        add(&mut own[row.node as usize], [row.ticks as f64, 0.0, 0.0, 0.0, 0.0, wall_ns]);
    }
    for row in &rows.waits {
        let amounts = [0, 0, 0, 0, row.wait_us, row.unsampled_us];
        add(&mut own[row.node as usize], amounts.map(|it| it as f64 * 1e3));
    }
    let mut inherited = own.clone();
    for (index, node) in tree.nodes.iter().enumerate().skip(1).rev() {
        let amounts = inherited[index];
        add(&mut inherited[node.parent], amounts);
    }
    [own, inherited]
}

fn by_centre(tree: &Tree, own: &[Weights], inherited: &[Weights]) -> Vec<[Weights; 2]> {
    let mut sums = vec![[Weights::default(); 2]; tree.centres.len()];
    for (index, is_outermost) in tree.outermost().into_iter().enumerate() {
        let [own_sum, inherited_sum] = &mut sums[tree.nodes[index].centre];
        add(own_sum, own[index]);
        add(inherited_sum, if is_outermost { inherited[index] } else { Weights::default() });
    }
    sums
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
        let [own, inherited] = own_and_inherited(tree, rows, tick_ns);
        // No child has a greater share than its parent, so those above any limit form a tree.
        let share = |amounts: &Weights| {
            amounts.iter().zip(inherited[0]).map(|(it, all)| it / all.max(1.0)).fold(0.0, f64::max)
        };
        let shares: Vec<f64> = inherited.iter().map(share).collect();
        let limit = limit(&shares, most);
        let is_kept = |index: usize| index == 0 || shares[index] > limit;

        let mut shape = Self { depth: Vec::new(), centre: Vec::new(), summed: None };
        let (mut numbers, mut stand_ins) = (vec![0; shares.len()], vec![None; shares.len()]);
        let mut stacks = 0;
        for (index, depth) in tree.in_order(|index| tree.nodes[index].centre) {
            let node = &tree.nodes[index];
            numbers[index] = if is_kept(index) {
                shape.push(depth, node.centre)
            } else if is_kept(node.parent) && shares[index] > 0.0 {
                *stand_ins[node.parent].get_or_insert_with(|| shape.push(depth, tree.centres.len()))
            } else {
                numbers[node.parent]
            };
            stacks += usize::from(!is_kept(index) && shares[index] > 0.0);
        }
        rows.counts.iter_mut().for_each(|row| row.node = numbers[row.node as usize]);
        rows.samples.iter_mut().for_each(|row| row.node = numbers[row.node as usize]);
        rows.waits.iter_mut().for_each(|row| row.node = numbers[row.node as usize]);
        shape.summed =
            (stacks > 0).then(|| Summed { stacks, exact: by_centre(tree, &own, &inherited) });
        shape
    }

    fn push(&mut self, depth: usize, centre: usize) -> u32 {
        self.depth.push(depth as u32);
        self.centre.push(centre as u32);
        self.depth.len() as u32 - 1
    }
}
