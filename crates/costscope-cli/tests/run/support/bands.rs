//! The bands of a recording's last census.

use super::Recording;
use costscope_model::{Bands, Breakdown, HeapFilter, Live, Pattern, Sieve};
use std::collections::BTreeMap;

pub fn last(recording: &Recording, by: Breakdown, filter: &HeapFilter) -> BTreeMap<String, Live> {
    let bands = Bands::new(&recording.profile, by, filter).bands.into_iter();
    bands.filter(|band| band.last.blocks > 0).map(|band| (band.label, band.last)).collect()
}

/// The KiB from the function `make` that each retainer set holds.
pub fn payloads(recording: &Recording) -> BTreeMap<String, u64> {
    let filter = HeapFilter { stacks: vec![Pattern::new("make")], ..HeapFilter::default() };
    let bands = last(recording, Breakdown::Retainer, &filter).into_iter();
    bands.map(|(set, live)| (set, live.bytes >> 10)).collect()
}

/// The program has printed what each set is to hold. Besides, each has only its containers.
#[track_caller]
pub fn assert_as_printed(recording: &Recording) {
    let lines = recording.run.stdout.lines().filter_map(|line| line.split_once('\t'));
    let expected: BTreeMap<String, u64> =
        lines.map(|(set, kib)| (set.into(), kib.parse().unwrap())).collect();
    assert!(!expected.is_empty());
    assert_eq!(payloads(recording), expected);
    let whole = last(recording, Breakdown::Retainer, &HeapFilter::default());
    for (set, kib) in expected {
        assert!(whole[&set].bytes >> 10 <= kib + kib / 5, "{set} holds {:?}", whole[&set]);
    }
}

/// A line for each path, type and certainty in the last census, with the blocks and bytes there, in
/// order of path. It has only what the stacks through `focus` allocated.
pub fn holdings(recording: &Recording, focus: &str) -> Vec<String> {
    let (profile, mut sums) = (&recording.profile, BTreeMap::<String, Live>::new());
    let filter = HeapFilter { stacks: vec![Pattern::new(focus)], ..HeapFilter::default() };
    let (names, mut sieve) = (&profile.heap.names, Sieve::new(profile, &filter));
    for row in
        profile.heap.censuses.last().unwrap().rows.iter().filter(|row| sieve.pass(row).is_some())
    {
        let holding = row.holding.unwrap();
        let path = holding.path.filter(|_| names.sets[holding.set.index()].is_held());
        let place = path.map_or(names.set_label(holding.set), |path| names.path_label(path));
        let mark = if names.is_certain(holding) { "" } else { " (guess)" };
        *sums
            .entry(format!("{place}: {}{mark}", names.types[holding.block_type.index()]))
            .or_default() += row.live;
    }
    sums.into_iter()
        .map(|(what, live)| format!("{what}, {} B in {}", live.bytes, live.blocks))
        .collect()
}
