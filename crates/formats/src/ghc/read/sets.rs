//! The retainer sets that `-hr` lists in a `.prof` file, and which bands they belong to.

use super::builder::centre;
use super::labels::cut_length;
use super::lines::LineReader;
use super::text;
use crate::reading::Error;
use costscope_model::{
    Breakdown, Call, CallId, CaveatKind, CentreId, GhcBand, GhcHeap, ListedSet, Profile,
};
use rustc_hash::FxHashMap;
use std::io::BufRead;

/// Parses a line such as `SET 84 = {<Main.holdLeft,Main.main>, <>}`.
pub(super) fn parse(line: &str) -> Option<ListedSet> {
    let (id, members) = line.trim().strip_prefix("SET ")?.split_once(" = {<")?;
    let members = members.strip_suffix(">}")?.split(">, <").map(String::from).collect();
    Some(ListedSet { id: id.parse().ok()?, members })
}

pub fn read(reader: impl BufRead) -> Result<Vec<ListedSet>, Error> {
    let (mut lines, mut sets) = (LineReader::new(reader), Vec::new());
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

/// For each band, its set, if that is sure. Ids can change with each census and the file may be of another
/// run, so the label must agree too.
fn match_bands<'a>(
    heap: &GhcHeap,
    sets: &'a [ListedSet],
    cut_length: usize,
) -> Vec<Option<&'a ListedSet>> {
    let mut by_id: FxHashMap<_, _> = sets.iter().map(|set| (set.id, set)).collect();
    let length =
        |band: &GhcBand| band.id.map_or(0, |id| format!("({id})").len()) + band.label.len();
    let cut_length = heap.bands.iter().map(length).fold(cut_length, usize::max);
    let agrees = |band: &GhcBand, set: &ListedSet| {
        let whole = label(set);
        whole == band.label || length(band) >= cut_length && whole.starts_with(&band.label)
    };
    // The ids of the last census are those of the list.
    let latest = heap.censuses.last().into_iter().flat_map(|it| &it.rows).map(|row| row.0 as usize);
    let mut found = vec![None; heap.bands.len()];
    for at in latest.chain(0..heap.bands.len()) {
        let band = &heap.bands[at];
        let id = band.id.filter(|id| by_id.get(id).is_some_and(|set| agrees(band, set)));
        found[at] = found[at].or_else(|| by_id.remove(&id?));
    }
    found
}

pub fn attach(profile: &mut Profile, sets: Vec<ListedSet>) {
    let Some((file, heap)) =
        profile.ghc.as_mut().and_then(|it| Some((&mut it.retainer_sets, it.heap.as_mut()?)))
    else {
        return;
    };
    let (found, mut unknown) = (match_bands(heap, &sets, cut_length(&profile.run.options)), 0);
    for (band, set) in heap.bands.iter_mut().zip(found) {
        unknown += usize::from(set.is_none() && band.id.is_some());
        let Some(set) = set else { continue };
        band.members = set.members.clone();
        if std::mem::replace(&mut band.label, label(set)) != band.label {
            // Other files' bands are matched by this name, wherever their own ids had it cut.
            profile.centres.push(centre(&band.label, "", ""));
            let centre = CentreId(profile.centres.len() as u32 - 1);
            profile.calls.push(Call::new(CallId::ROOT, centre));
            band.call = CallId(profile.calls.len() as u32 - 1);
        }
    }
    if sets.is_empty() {
        profile.caveats.add(CaveatKind::NoHolders.says("The members of the retainer sets are in the run's .prof file. Put it beside this one, under the same name."));
    } else if unknown > 0 {
        profile.caveats.add(CaveatKind::NoHolders.says(format!("The .prof file lacks the members of {unknown} of the retainer sets: from 8.10, GHC lists only those of the last census.")));
    }
    *file = sets;
}
