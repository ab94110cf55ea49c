//! The totals of the heap.

use super::{Sizes, by_function, seconds, sums};
use crate::cost_centres::FEW_ROWS;
use crate::table::Table;
use costscope_formats::ghc::prof::write_retainer_sets;
use costscope_model::{
    Bands, Breakdown, Census, HeapFilter, HeapNames, Live, MergedStacks, Occasion, PartKind,
    Profile, Resident, Shares,
};
use costscope_text::{counted, printable, with_commas};
use std::io::{self, Write};

/// How much of a walked census has a known type, and how much a certain holder.
pub(super) fn shares(census: &Census, names: &HeapNames) -> Option<String> {
    let Shares { total, typed, guessed_type, certain, guessed } =
        census.shares(names).filter(|it| it.total > 0)?;
    let list = |[first, second]: [u64; 2], words: [&str; 3]| {
        let parts = [first, second, total.saturating_sub(first).saturating_sub(second)]
            .into_iter()
            .zip(words);
        let parts = parts.enumerate().filter(|(at, part)| *at == 0 || part.0 > total / 2000);
        let percent = |part: u64| 100.0 * part as f64 / total as f64;
        parts
            .map(|(_, (part, word))| format!("{:.1}% {word}", percent(part)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let types = list([typed, guessed_type], ["typed", "of a guessed type", "untyped"]);
    Some(format!(
        "{types}; holders {}",
        list([certain, guessed], ["certain", "guessed", "not found"])
    ))
}

pub(crate) fn largest_walked<'a>(profile: &'a Profile, filter: &HeapFilter) -> Option<&'a Census> {
    let mapped = |it: &Census| {
        it.walk.iter().flat_map(|walk| &walk.mappings).map(|row| row.live).sum::<Live>().bytes
    };
    profile
        .censuses(filter, true)
        .into_iter()
        .max_by_key(|it| it.total().bytes.saturating_add(mapped(it)))
}

/// The functions that allocated most of a census.
pub(super) fn peak_makers(profile: &Profile, census: &Census, sizes: Sizes) -> String {
    let all = by_function(census.rows.iter(), &mut MergedStacks::new(profile, false));
    let most = all
        .iter()
        .enumerate()
        .take(3)
        .take_while(|(at, it)| *at == 0 || it.1.bytes >= census.total().bytes / 10);
    Vec::from_iter(most.map(|(_, (name, live))| format!("{} from {name}", sizes.of(live.bytes))))
        .join(", ")
}

/// The line on the RSS of a sample, which has its parts if it is of just this census.
fn resident(resident: Option<Resident>, census: Option<&Census>, sizes: Sizes) -> String {
    let Some(Resident { bytes, table_bytes }) = resident else { return String::new() };
    let parts = census.filter(|it| it.resident == resident).into_iter().flat_map(|it| &it.parts);
    let (inside, beside): (Vec<_>, Vec<_>) = parts.partition(|it| it.kind.is_resident());
    let groups = sums(inside.into_iter().map(|it| (it.kind.group(), it.live)));
    let groups = groups
        .iter()
        .filter(|it| it.1.bytes >= bytes / 50)
        .map(|(name, live)| format!("{} {name}", sizes.of(live.bytes)));
    let mut line = format!("\n           RSS {}", sizes.of(bytes));
    if groups.clone().next().is_none() && table_bytes > 0 {
        line += &format!(", of which {} is our table of blocks", sizes.of(table_bytes));
    }
    for (at, group) in groups.enumerate() {
        line += &format!("{} {group}", if at == 0 { ":" } else { "," });
    }
    for (kind, words) in
        [(PartKind::Untouched, "of blocks is not resident"), (PartKind::Swap, "is in swap")]
    {
        let amount =
            beside.iter().filter(|it| it.kind == kind).map(|it| it.live).sum::<Live>().bytes;
        line.extend((amount > 0).then(|| format!("; {} {words}", sizes.of(amount))));
    }
    line
}

/// The figures for the whole heap of the chosen processes.
pub fn write_heap_overview(
    profile: &Profile,
    filter: &HeapFilter,
    sizes: Sizes,
    out: &mut impl Write,
) -> io::Result<()> {
    let filter = &HeapFilter { processes: filter.processes.clone(), ..HeapFilter::default() };
    let by = profile.ghc_heap().map_or(Breakdown::Module, |heap| heap.by);
    let whole = Bands::new(profile, by, filter);
    let censuses = profile.censuses(filter, false);
    let taken =
        whole.samples.iter().enumerate().map(|(at, sample)| (sample, censuses.get(at).copied()));
    let mut taken =
        taken.filter(|(_, census)| census.is_none_or(|it| it.occasion != Occasion::Peak));
    let Some((largest, census)) = taken.clone().max_by_key(|it| it.0.total().bytes) else {
        return Ok(());
    };
    if let Some(census) = census.filter(|_| profile.is_inspection()) {
        writeln!(
            out,
            "  live     {}{}",
            sizes.with_blocks(largest.total()),
            resident(largest.resident, Some(census), sizes)
        )?;
        return shares(census, &profile.heap.names)
            .map_or(Ok(()), |it| writeln!(out, "  walk     {it}"));
    }
    let peaks: Vec<_> =
        profile.heap.peaks.iter().filter(|&(&process, _)| filter.has_process(process)).collect();
    if let Some((process, peak)) = peaks.iter().max_by_key(|(_, peak)| peak.bytes) {
        let tolerance = if peak.tolerance > 0 {
            format!(" ± {}", sizes.of(peak.tolerance))
        } else {
            String::new()
        };
        let (at_peak, process) =
            (profile.heap.at_peak.get(process), &profile.processes[process.index()]);
        let name = printable(process.name());
        let whose = if peaks.len() > 1 {
            format!(" of one process ({name}, {})", process.pid)
        } else {
            String::new()
        };
        writeln!(
            out,
            "  peak     {}{tolerance}{whose}, between censuses too",
            sizes.of(peak.bytes)
        )?;
        if let Some(census) = at_peak.filter(|it| !it.rows.is_empty()) {
            writeln!(
                out,
                "           at {}: {}",
                seconds(census.time_ms),
                printable(&peak_makers(profile, census, sizes))
            )?;
        }
    }
    let (total, at) = (largest.total(), seconds(largest.time_ms));
    writeln!(
        out,
        "  largest  {} at {at}{}",
        sizes.with_blocks(total),
        resident(largest.resident, census, sizes)
    )?;
    let last: Live = whole.bands.iter().map(|band| band.last).sum();
    let rest = match taken.next_back() {
        _ if peaks.len() > 1 => ", summed over each process's last census".into(),
        Some((sample, census)) => {
            format!(" at {}{}", seconds(sample.time_ms), resident(sample.resident, census, sizes))
        }
        None => String::new(),
    };
    writeln!(out, "  final    {}{rest}", sizes.with_blocks(last))?;
    if let Some((census, shares)) =
        largest_walked(profile, filter).and_then(|it| Some((it, shares(it, &profile.heap.names)?)))
    {
        let (at, sets) = (seconds(census.time_ms), counted(census.sets().len(), "retainer set"));
        writeln!(out, "  walk     at {at}: {shares}; {sets}")?;
    }
    Ok(())
}

/// What `report` adds for a recording with censuses. A terminal gets no long lists.
pub fn write_heap_appendix(
    profile: &Profile,
    filter: &HeapFilter,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    if let Some(file) = &profile.ghc {
        if file.heap.as_ref().is_some_and(|heap| heap.by != Breakdown::Whole)
            && (profile.has_costs() || file.runtime.is_some())
        {
            writeln!(out, "\nLive heap (`costscope heap` has more):")?;
            write_heap_overview(profile, filter, Sizes::Rounded, out)?;
        }
        return write_retainer_sets(profile, out);
    } else if profile.censuses(filter, false).is_empty() {
        return Ok(());
    }
    writeln!(out, "\nLive heap (`costscope heap` has more):")?;
    write_heap_overview(profile, filter, Sizes::Rounded, out)?;
    if width.is_none() && !profile.censuses(filter, true).is_empty() {
        writeln!(out)?;
        write_censuses(profile, filter, Sizes::Exact, None, out)?;
    }
    match profile.heap.names.sets.len() {
        sets if width.is_some() && sets > FEW_ROWS => {
            writeln!(out, "\nWith --width 0, this lists the members of all {sets} retainer sets.")
        }
        _ => write_retainer_sets(profile, out),
    }
}

pub fn write_censuses(
    profile: &Profile,
    filter: &HeapFilter,
    sizes: Sizes,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    if let Some(heap) = profile.ghc_heap() {
        return super::ghc::write_censuses(heap, sizes, width, out);
    }
    let numbers = ["census", "time", "pid", "live", "blocks", "RSS", "sets", "pause", "walk"];
    let mut table = Table::new(&numbers, &["TAKEN"]);
    let milliseconds = |microseconds: u64| format!("{:.1} ms", microseconds as f64 / 1000.0);
    for census in profile.censuses(filter, false) {
        let (total, walk) = (census.total(), census.walk.as_ref());
        let occasion = match census.occasion {
            Occasion::Timer => "on the timer",
            Occasion::Request => "on request",
            Occasion::Exit => "at exit",
            Occasion::High => "near a high",
            Occasion::Peak => "at the peak",
        };
        let caveat = if walk.is_some_and(|walk| walk.threads_not_stopped > 0) {
            ", roots incomplete"
        } else {
            ""
        };
        let optional = [
            census.resident.map(|resident| sizes.of(resident.bytes)),
            walk.map(|_| census.sets().len().to_string()),
            walk.map(|walk| milliseconds(walk.pause_us)),
            walk.map(|walk| milliseconds(walk.walk_us)),
        ];
        let pid = profile.processes[census.process.index()].pid;
        let cells = [
            census.number.to_string(),
            seconds(census.time_ms),
            pid.to_string(),
            sizes.of(total.bytes),
            with_commas(total.blocks),
        ];
        table.push(
            cells
                .into_iter()
                .chain(optional.map(|it| it.unwrap_or("-".into())))
                .chain([format!("{occasion}{caveat}")]),
        );
    }
    table.write(out, width)
}
