//! Two profiles side by side, matched by name so that they may come from different builds.

use crate::{Accuracy, Breakdown, CostCentre, Measure, Profile, Tree, matching};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::{AddAssign, Index};

/// The old and the new amount of each measure. Durations are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change([[u64; 2]; Measure::ALL.len()]);

impl Index<Measure> for Change {
    type Output = [u64; 2];

    fn index(&self, measure: Measure) -> &[u64; 2] {
        &self.0[measure as usize]
    }
}

impl AddAssign for Change {
    fn add_assign(&mut self, more: Self) {
        let pairs = self.0.as_flattened_mut().iter_mut().zip(more.0.as_flattened());
        pairs.for_each(|(sum, &more)| *sum = sum.saturating_add(more));
    }
}

#[derive(Clone, Debug, Default)]
pub struct ComparedNode {
    /// The parent's index. The root is its own parent, and every other node comes after its parent.
    pub parent: usize,
    pub centre: usize,
    pub individual: Change,
    pub inherited: Change,
}

pub struct Side<'a> {
    pub profile: &'a Profile,
    pub tree: &'a Tree,
    /// Bytes by retainer set, from [`Profile::held_at`].
    pub held: BTreeMap<String, u64>,
    /// Bytes by path, from [`Profile::placed_at`].
    pub placed: BTreeMap<String, u64>,
}

#[derive(Clone, Debug)]
pub struct Comparison {
    /// The centres of both profiles. A centre that both have is as the new profile describes it.
    pub centres: Vec<CostCentre>,
    /// The stacks of both profiles. Node 0 is `MAIN`.
    pub nodes: Vec<ComparedNode>,
    /// For each centre, its individual amounts over all its stacks.
    pub functions: Vec<Change>,
    /// For each centre, whether only one build has inlined it, so that its entries cannot be compared.
    pub inlining_differs: Vec<bool>,
    /// Bytes by retainer set. Empty unless both profiles have them.
    pub holders: Vec<(String, [u64; 2])>,
    /// Bytes by path. Only a comparison with an inspection has them, in place of functions and stacks.
    pub paths: Vec<(String, [u64; 2])>,
    pub total: Change,
    /// The measures that both profiles have. The other measures are 0 throughout.
    pub measures: Vec<Measure>,
    pub accuracies: [Accuracy; 2],
    /// Whether a focus left some stacks out, so that the totals depend on where costs were placed.
    pub is_focused: bool,
    pub is_own_code: bool,
    /// What the centres with live bytes stand for.
    pub live_breakdown: Breakdown,
    /// The most time that one sample stands for, or 0 if time was not sampled.
    sample_ns: [u64; 2],
    /// How far rounding may have moved a figure, for each measure and side.
    rounding: Change,
    /// Whether the total is rounded. A report states its totals exactly, but a focus takes a sum of
    /// its rounded rows.
    has_rounded_total: bool,
}

impl Comparison {
    pub fn new(old: Side, new: Side) -> Self {
        let sides = [old, new];
        let [old, new] = &sides;
        let is_shared = |measure: &Measure| {
            sides.iter().all(|side| side.profile.measures(*measure))
                && (*measure != Measure::Live
                    || old.profile.live_breakdown() == new.profile.live_breakdown())
        };
        let sample_ns = |Side { profile, tree, .. }: &Side| match tree.accuracy.is_timed {
            true => 0,
            false => profile.run.sample_ns.max(profile.run.tick_ns),
        };
        let mut both = Self {
            centres: Vec::new(),
            nodes: vec![ComparedNode::default()],
            functions: Vec::new(),
            inlining_differs: Vec::new(),
            holders: holders(&old.held, &new.held),
            paths: holders(&old.placed, &new.placed),
            total: Change::default(),
            measures: Measure::ALL.into_iter().filter(is_shared).collect(),
            accuracies: [old.tree.accuracy, new.tree.accuracy],
            is_focused: sides.iter().any(|side| side.tree.is_focused),
            is_own_code: new.profile.is_own_code,
            live_breakdown: new.profile.live_breakdown(),
            sample_ns: [sample_ns(old), sample_ns(new)],
            rounding: Change::default(),
            has_rounded_total: sides.iter().any(|Side { tree, .. }| {
                tree.accuracy.is_rounded && tree.nodes[0].inherited != tree.total
            }),
        };
        let identities = matching::identities(&sides);
        let (mut centres, mut children) = (FxHashMap::default(), FxHashMap::default());
        let mut inlining: Vec<[Option<bool>; 2]> = Vec::new();
        for (at, side) in sides.iter().enumerate().rev() {
            let shared = side.tree.centres.iter().zip(&identities[at]).map(|(centre, identity)| {
                *centres.entry(identity).or_insert_with(|| {
                    both.centres.push(CostCentre { label: identity.0.clone(), ..centre.clone() });
                    both.centres.len() - 1
                })
            });
            let shared: Vec<usize> = shared.collect();
            both.add(at, side, &shared, &mut children);
            inlining.resize(both.centres.len(), [None; 2]);
            for node in &side.tree.nodes {
                *inlining[shared[node.centre]][at].get_or_insert(false) |=
                    side.tree.centres[node.centre].is_inlined;
            }
        }
        // In one build, it is chance whether a sample lands in an inlined copy.
        let is_rebuilt = |centre: &CostCentre| {
            let id = centre.code.and_then(|it| new.profile.binaries.get(it.binary.index()));
            let id = id.map(|it| &it.build_id).filter(|it| !it.is_empty());
            id.is_none_or(|id| old.profile.binaries.iter().all(|it| it.build_id != *id))
        };
        let differs = |([old, new], centre): (&[Option<bool>; 2], _)| {
            old.zip(*new).is_some_and(|it| it.0 != it.1) && is_rebuilt(centre)
        };
        both.inlining_differs = inlining.iter().zip(&both.centres).map(differs).collect();
        both.nodes.iter_mut().for_each(|node| node.inherited = node.individual);
        for index in (1..both.nodes.len()).rev() {
            let ComparedNode { parent, inherited, .. } = both.nodes[index];
            both.nodes[parent].inherited += inherited;
        }
        both.total = both.nodes[0].inherited;
        if sides.iter().any(|side| side.profile.is_inspection()) {
            both.functions.fill(Change::default());
            both.nodes.truncate(1);
            both.nodes[0].individual = Change::default();
        }
        both
    }

    fn add(
        &mut self,
        at: usize,
        Side { profile, tree, .. }: &Side,
        shared: &[usize],
        children: &mut FxHashMap<(usize, usize), usize>,
    ) {
        let measures = self.measures.clone();
        let change = |node: &crate::Node| {
            let mut change = Change::default();
            for &measure in &measures {
                let unit = measure.unit(&profile.run);
                change.0[measure as usize][at] = measure.of(node).saturating_mul(unit);
            }
            change
        };
        let mut functions: Vec<_> = tree
            .by_centre()
            .into_iter()
            .map(|(entries, individual)| crate::Node { entries, individual, ..Default::default() })
            .collect();
        let mut placed = vec![0; tree.nodes.len()];
        for (index, node) in tree.nodes.iter().enumerate() {
            if index > 0 {
                let (parent, centre) = (placed[node.parent], shared[node.centre]);
                placed[index] = *children.entry((parent, centre)).or_insert_with(|| {
                    self.nodes.push(ComparedNode { parent, centre, ..ComparedNode::default() });
                    self.nodes.len() - 1
                });
            }
            self.nodes[placed[index]].individual += change(node);
            functions[node.centre].live += node.live;
        }
        self.functions.resize(self.centres.len(), Change::default());
        for ((function, centre), &shared) in functions.iter().zip(&tree.centres).zip(shared) {
            self.functions[shared] += change(function);
            self.centres[shared].throttled |= centre.throttled;
        }
        if tree.accuracy.is_rounded {
            let whole = change(&crate::Node { individual: tree.total, ..Default::default() });
            self.rounding += Change(whole.0.map(|pair| pair.map(|amount| amount / 1000)));
        }
    }

    /// How large a difference between these amounts must be to mean anything.
    ///
    /// Samples fall as a Poisson process does, and three standard deviations are allowed for.
    pub fn noise(&self, measure: Measure, amounts: [u64; 2]) -> u64 {
        self.rounding[measure]
            .into_iter()
            .fold(self.sampling_noise(measure, amounts), u64::saturating_add)
    }

    /// How large a difference between the totals must be to mean anything.
    pub fn total_noise(&self, measure: Measure) -> u64 {
        let noise = if self.has_rounded_total { Self::noise } else { Self::sampling_noise };
        noise(self, measure, self.total[measure])
    }

    fn sampling_noise(&self, measure: Measure, amounts: [u64; 2]) -> u64 {
        /// The usual time between two looks at a waiting thread, and how late a wait may end.
        const WAIT_SAMPLE_NS: u64 = 4_000_000;
        let deviations = |sample_ns: [u64; 2]| {
            let variance: f64 = (0..2).map(|at| amounts[at] as f64 * sample_ns[at] as f64).sum();
            (3.0 * variance.sqrt()) as u64
        };
        match measure {
            Measure::Time => deviations(self.sample_ns),
            Measure::Wait | Measure::Wall => {
                deviations(self.sample_ns.map(|it| it.max(WAIT_SAMPLE_NS)))
            }
            _ => 0,
        }
    }

    pub fn has_changed(&self, measure: Measure, amounts: [u64; 2]) -> bool {
        amounts[0].abs_diff(amounts[1]) > self.noise(measure, amounts)
    }

    /// A node's centres, innermost first.
    pub fn stack(&self, node: usize) -> impl Iterator<Item = &CostCentre> {
        std::iter::successors(Some(node), |&node| (node != 0).then(|| self.nodes[node].parent))
            .map(|node| &self.centres[self.nodes[node].centre])
    }
}

fn holders(old: &BTreeMap<String, u64>, new: &BTreeMap<String, u64>) -> Vec<(String, [u64; 2])> {
    let mut both = BTreeMap::<&String, [u64; 2]>::new();
    for (at, side) in [old, new].into_iter().enumerate() {
        side.iter().for_each(|(label, &bytes)| both.entry(label).or_default()[at] = bytes);
    }
    let rows = both.into_iter().filter(|_| !old.is_empty() && !new.is_empty());
    rows.map(|(label, bytes)| (label.clone(), bytes)).collect()
}
