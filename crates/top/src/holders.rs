//! The heap as a tree of holders or, where no census has those, by the functions that allocated it.

use costscope_model::{
    Census, HeapFilter, HolderTree, Live, MergedStacks, Moment, Occasion, Profile,
};
use costscope_report::label_and_place;
use costscope_text::printable;
use rustc_hash::FxHashMap;

/// How far back a live view looks for growth.
const GROWTH_MS: u64 = 30_000;

#[derive(Default)]
pub struct Holder {
    pub label: String,
    /// What tells the holder from all others, in any census.
    pub path: String,
    pub live: Live,
    /// Bytes a second.
    pub growth: f64,
    pub children: Vec<usize>,
}

/// Adds bytes under some labels, outermost first.
fn add(
    all: &mut Vec<Holder>,
    known: &mut FxHashMap<String, usize>,
    labels: &[String],
    live: Live,
    growth: f64,
) {
    let mut at = 0;
    for label in [None].into_iter().chain(labels.iter().map(Some)) {
        if let Some(label) = label {
            let (parent, path) = (at, format!("{}\n{label}", all[at].path));
            at = *known.entry(path.clone()).or_insert_with(|| {
                let index = all.len();
                all[parent].children.push(index);
                all.push(Holder { label: printable(label).into(), path, ..Holder::default() });
                index
            });
        }
        all[at].live += live;
        all[at].growth += growth;
    }
}

/// Each place of a census, with the labels that lead to it.
fn places(profile: &Profile, census: &Census) -> Vec<(Vec<String>, Live)> {
    const MAX_DEPTH: usize = 64;
    if census.walk.is_none() {
        let mut stacks = MergedStacks::new(profile, false);
        let labels = |call| {
            let number = stacks.number(call);
            Vec::from_iter(
                stacks.centres(number).take(MAX_DEPTH).map(|it| label_and_place(it)[0].clone()),
            )
        };
        return census
            .rows
            .iter()
            .map(|it| it.call)
            .map(labels)
            .zip(census.rows.iter().map(|it| it.live))
            .collect();
    }
    let names = &profile.heap.names;
    let holdings = census.rows.iter().filter_map(|it| Some((it.holding?, it.live)));
    let branches = HolderTree::new(names, holdings).branches;
    let labels = |first: usize| {
        let way = std::iter::successors(Some(first), |&it| Some(branches[it].parent))
            .take_while(|&it| it != 0);
        let label = |index: usize| {
            let (branch, guess) =
                (&branches[index], if branches[index].is_guessed { " (guess)" } else { "" });
            branch
                .block_type
                .map_or(branch.label.clone(), |it| format!("{}{guess}", names.types[it.index()]))
        };
        Vec::from_iter(way.map(label)).into_iter().rev().take(MAX_DEPTH).collect()
    };
    let own = (0..branches.len()).filter(|&it| branches[it].own.blocks > 0);
    own.map(|it| (labels(it), branches[it].own)).collect()
}

/// The latest census of each process. Growth is since its first or, if `is_live`, over the last half minute.
pub fn tree(profile: &Profile, is_live: bool) -> Vec<Holder> {
    let (mut all, mut known) = (vec![Holder::default()], FxHashMap::default());
    let latest = profile.censuses_at(Moment::Last, &HeapFilter::default());
    for census in &latest {
        let is_alike = |it: &&Census| {
            (it.process, it.walk.is_some()) == (census.process, census.walk.is_some())
                && it.time_ms < census.time_ms
                && it.occasion != Occasion::Peak
        };
        let wanted_ms = if is_live { census.time_ms.saturating_sub(GROWTH_MS) } else { 0 };
        let earlier = profile
            .heap
            .censuses
            .iter()
            .filter(is_alike)
            .min_by_key(|it| it.time_ms.abs_diff(wanted_ms));
        let rate = earlier.map_or(0.0, |it| 1e3 / (census.time_ms - it.time_ms) as f64);
        for (labels, live) in places(profile, census) {
            add(&mut all, &mut known, &labels, live, rate * live.bytes as f64);
        }
        for (labels, live) in earlier.map(|it| places(profile, it)).unwrap_or_default() {
            add(&mut all, &mut known, &labels, Live::default(), -rate * live.bytes as f64);
        }
    }
    if latest.is_empty() { Vec::new() } else { all }
}
