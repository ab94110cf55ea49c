//! `heap --json`

use super::begin;
use crate::heap::lifetime_rows;
use crate::{heap_caveats, verdict};
use costscope_model::{
    BUCKETS, Bands, Census, GhcCensus, HeapFilter, Lifetimes, Occasion, PartKind, Profile, Sieve,
};
use serde::Serialize;
use serde_json::{Value, json};
use std::io::{self, Write};

#[derive(Serialize)]
struct SampleRow {
    time_s: f64,
    bytes: u64,
    rss_bytes: Option<u64>,
    bands: Vec<(usize, u64)>,
}

pub fn census_row(profile: &Profile, census: &Census) -> Value {
    let (total, walk) = (census.total(), census.walk.as_ref());
    let shares = census.shares(&profile.heap.names);
    let beside = |kind| (!census.parts.is_empty()).then(|| census.bytes_in(|it| it == kind));
    json!({
        "number": census.number,
        "time_s": census.time_ms as f64 / 1e3,
        "bytes": total.bytes,
        "blocks": total.blocks,
        "pid": profile.processes[census.process.index()].pid,
        "taken": match census.occasion {
            Occasion::Timer => "timer",
            Occasion::Request => "request",
            Occasion::Exit => "exit",
            Occasion::High => "high",
            Occasion::Peak => "peak",
        },
        "guessed_bytes": shares.map(|it| it.guessed),
        "certain_bytes": shares.map(|it| it.certain),
        "typed_bytes": shares.map(|it| it.typed),
        "swap_bytes": beside(PartKind::Swap),
        "not_resident_bytes": beside(PartKind::Untouched),
        "roots_complete": walk.map(|walk| walk.threads_not_stopped == 0),
    })
}

pub fn ghc_census_row(census: &GhcCensus) -> Value {
    json!({"number": census.number, "time_s": census.time_us as f64 / 1e6, "bytes": census.total()})
}

pub fn write_heap(
    profile: &Profile,
    bands: &Bands,
    filter: &HeapFilter,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut object = begin(profile, &heap_caveats(profile, filter), out)?;
    object.field("by", bands.by.name().replace(' ', "-"))?;
    object.field("verdict", verdict(profile, filter))?;
    let peaks = profile.heap.peaks.iter().filter(|&(&process, _)| filter.has_process(process));
    let peaks = peaks.map(|(process, it)| {
        json!({"pid": profile.processes[process.index()].pid, "bytes": it.bytes, "tolerance_bytes": it.tolerance})
    });
    object.rows("peaks", peaks)?;
    let has_blocks = !profile.accuracy().lacks_blocks;
    let rows = bands.bands.iter().map(|band| {
        json!({
            "id": band.id,
            "label": band.label,
            "members": band.members,
            "peak_bytes": band.peak.bytes,
            "peak_blocks": has_blocks.then_some(band.peak.blocks),
            "first_bytes": band.first.bytes,
            "final_bytes": band.last.bytes,
        })
    });
    object.rows("bands", rows)?;
    let samples = bands.samples.iter().map(|sample| SampleRow {
        time_s: (sample.exact_ms() * 1e3).round() / 1e6,
        bytes: sample.total().bytes,
        rss_bytes: sample.resident.map(|it| it.bytes),
        bands: sample.bands.iter().map(|&(band, live)| (band, live.bytes)).collect(),
    });
    object.rows("samples", samples)?;
    let own = profile.censuses(filter, false).into_iter().map(|it| census_row(profile, it));
    let ghcs = profile.ghc_heap().into_iter().flat_map(|heap| &heap.censuses).map(ghc_census_row);
    object.rows("censuses", own.chain(ghcs))?;
    let marks =
        bands.marks.iter().map(|(ms, text)| json!({"time_s": *ms as f64 / 1e3, "text": text}));
    object.rows("marks", marks)?;
    object.end()
}

pub fn write_lifetimes(
    profile: &Profile,
    filter: &HeapFilter,
    out: &mut impl Write,
) -> io::Result<()> {
    let (mut object, mut sieve) =
        (begin(profile, &heap_caveats(profile, filter), out)?, Sieve::new(profile, filter));
    let rows = lifetime_rows(profile, filter, &mut sieve).into_iter().map(|row| {
        let Lifetimes { bytes, sizes, size_range: [least, most], ages, short_lived, copied } = row.lifetimes;
        let filled = |counts: [u64; BUCKETS]| counts.into_iter().enumerate().filter(|it| it.1 > 0);
        let sizes = filled(sizes).map(|(bucket, blocks)| json!({"up_to_bytes": Lifetimes::size_limit(bucket), "blocks": blocks}));
        let ages = filled(ages).map(|(bucket, blocks)| json!({"under_s": Lifetimes::age_limit(bucket).map(|us| us as f64 / 1e6), "blocks": blocks}));
        json!({
            "stack": Vec::from_iter(sieve.stacks.centres(row.stack).map(|it| &it.label)),
            "blocks": row.lifetimes.blocks(),
            "bytes": bytes,
            "short_lived_blocks": short_lived,
            "final_blocks": row.left.blocks,
            "copied_bytes": copied,
            "least_bytes": least,
            "most_bytes": most,
            "sizes": Vec::from_iter(sizes),
            "ages": Vec::from_iter(ages),
        })
    });
    object.rows("sites", rows)?;
    object.end()
}
