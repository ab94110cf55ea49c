//! The centres of a profile that is seen through a lens: its own, and then its inlined functions.

use super::OwnRules;
use crate::tree::first_lookalikes;
use crate::{CallId, CostCentre, PositionId, Profile, naming};
use rustc_hash::FxHashMap;

/// The profile's inlined functions. Line tables alone give them no path, so one that also has a
/// copy of its own takes that copy's names, and the two are shown as one.
pub fn inlined(profile: &Profile) -> Vec<CostCentre> {
    /// Line tables put a function at its first instruction, which may follow a long signature.
    const NEAR: u32 = 8;
    let key = |it: &CostCentre| Some((it.source.as_ref()?.path(), naming::brief(&it.label)));
    let mut copies = FxHashMap::<_, Vec<&CostCentre>>::default();
    for centre in profile.centres.iter().filter(|_| !profile.lines.inlined.is_empty()) {
        if let Some(key) = key(centre) {
            copies.entry(key).or_default().push(centre);
        }
    }
    let line = |it: &CostCentre| it.source.as_ref().map_or(0, |it| it.line);
    let named = |function: &CostCentre| {
        let has_no_path = !function.label.contains(&format!("{}::", function.module));
        let is_same = |copy: &&&CostCentre| {
            (has_no_path || copy.label == function.label)
                && line(copy).wrapping_sub(line(function)) <= NEAR
        };
        let copies = key(function).and_then(|key| copies.get(&key));
        let copy = copies.into_iter().flatten().filter(is_same).min_by_key(|it| line(it));
        let CostCentre { label, module, source, .. } = copy.copied().unwrap_or(function).clone();
        let is_wrapper = function.is_wrapper || copy.is_some_and(|it| it.is_wrapper);
        CostCentre { label, module, source, is_wrapper, ..function.clone() }
    };
    profile.lines.inlined.iter().map(named).collect()
}

/// Leaves `is_wrapper` on only those inlined functions that did call an allocator or a wrapper.
/// `sites` has the position of each call site.
pub fn confirm_wrappers(
    profile: &Profile,
    rules: &OwnRules,
    sites: &[Option<PositionId>],
    inlined: &mut [CostCentre],
) {
    let is_wrapper = |it: &CostCentre| it.is_wrapper || rules.names_allocator(it);
    let (counted, suspected): (Vec<_>, Vec<_>) = (
        profile.centres.iter().map(is_wrapper).collect(),
        inlined.iter().map(is_wrapper).collect(),
    );
    inlined.iter_mut().for_each(|function| function.is_wrapper = false);
    for (id, call) in (0..).map(CallId).zip(&profile.calls) {
        if let Some(site) = sites[call.site.index()]
            && (counted[call.centre.index()] || profile.is_spot(id))
        {
            let functions =
                profile.lines.outwards(site).filter_map(|it| Some(it.inlined?.0.index()));
            functions.take_while(|&it| suspected[it]).for_each(|it| inlined[it].is_wrapper = true);
        }
    }
}

/// Gives a label of its own to each instance of a generic function whose instances differ in cost.
pub fn tell_instances_apart(profile: &Profile, centres: &mut [CostCentre]) {
    let mut costs = vec![[0u64; 3]; centres.len()];
    let mut add = |call: CallId, measure: usize, amount: u64| {
        let sum = &mut costs[profile.calls[call.index()].centre.index()][measure];
        *sum = sum.saturating_add(amount);
    };
    for (&(_, call), counts) in &profile.counts {
        add(call, 0, counts.entries);
        add(call, 1, counts.bytes);
    }
    profile.ticks.sorted().into_iter().for_each(|tick| add(tick.site.call, 2, tick.count));
    let mut groups = FxHashMap::<_, Vec<usize>>::default();
    for (index, first) in first_lookalikes(centres).into_iter().enumerate() {
        groups.entry(first).or_default().push(index);
    }
    for group in groups.values().filter(|it| it.iter().any(|&one| costs[one] != costs[it[0]])) {
        for (number, &index) in (1..).zip(group) {
            let centre = &mut centres[index];
            centre.label += &centre.arguments.take().unwrap_or(format!("<#{number}>"));
        }
    }
}
