//! The retainer sets that `-hr` lists in a `.prof` file, and which bands they belong to.

use super::lines::Lines;
use super::text;
use crate::input::Error;
use costscope_model::{Breakdown, ListedSet, Profile};
use rustc_hash::FxHashMap;
use std::io::BufRead;

/// From `SET 84 = {<Main.holdLeft,Main.main>, <>}`.
pub(super) fn parse(line: &str) -> Option<ListedSet> {
    let (id, members) = line.trim().strip_prefix("SET ")?.split_once(" = {<")?;
    let members = members.strip_suffix(">}")?.split(">, <").map(String::from).collect();
    Some(ListedSet { id: id.parse().ok()?, members })
}

pub fn read(reader: impl BufRead) -> Result<Vec<ListedSet>, Error> {
    let (mut lines, mut sets) = (Lines::new(reader), Vec::new());
    while let Some(line) = lines.next()? {
        if line.starts_with(b"SET ") {
            sets.extend(parse(&text(line)));
        }
    }
    Ok(sets)
}

/// The label that GHC gives a set, before it is cut: each member's top centre, without its module.
fn label(set: &ListedSet) -> String {
    let tops = set.members.iter().map(|stack| {
        let mut top = stack.split(',').next().filter(|top| !top.is_empty()).unwrap_or("MAIN");
        while let Some((module, rest)) = top.split_once('.')
            && module.starts_with(char::is_uppercase)
            && !module.contains(':')
        {
            top = rest;
        }
        top
    });
    tops.collect::<Vec<_>>().join(",")
}

/// Whether the profile has retainer bands, whose members only a `.prof` file knows.
pub fn are_wanted(profile: &Profile) -> bool {
    profile.ghc_heap().is_some_and(|heap| heap.by == Breakdown::Retainer)
}

/// Ids can change with each census and the file may be of another run, so the label must agree too.
pub fn attach(profile: &mut Profile, sets: Vec<ListedSet>) {
    let Some(file) = &mut profile.ghc else { return };
    let labelled: FxHashMap<_, _> = sets.iter().map(|set| (set.id, (label(set), set))).collect();
    let mut by_label = FxHashMap::<&str, Option<&ListedSet>>::default();
    for (label, set) in labelled.values() {
        by_label.entry(label).and_modify(|only| *only = None).or_insert(Some(set));
    }
    let bands = file.heap.as_mut().map_or(&mut [][..], |heap| &mut heap.bands);
    let mut uses = FxHashMap::<String, u32>::default();
    bands.iter().for_each(|band| *uses.entry(band.label.clone()).or_default() += 1);
    let mut unknown = 0;
    for band in bands.iter_mut().filter(|band| band.id.is_some()) {
        let by_id = band.id.and_then(|id| labelled.get(&id));
        let by_id = by_id.filter(|(label, _)| label.starts_with(&band.label)).map(|it| it.1);
        let only = || by_label.get(&*band.label).copied()?.filter(|_| uses[&band.label] == 1);
        match by_id.or_else(only) {
            Some(set) => {
                band.members = set.members.clone();
                band.label = labelled[&set.id].0.clone();
            }
            None => unknown += 1,
        }
    }
    if sets.is_empty() {
        profile.notes.push("The members of the retainer sets are in the run's .prof file. Put it beside this one, under the same name.".into());
    } else if unknown > 0 {
        profile.notes.push(format!("The .prof file lacks the members of {unknown} of the retainer sets: from 8.10, GHC lists only those of the last census."));
    }
    file.retainer_sets = sets;
}
