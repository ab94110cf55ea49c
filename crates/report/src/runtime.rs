//! What an eventlog says of garbage collection, sparks and threads.

use crate::fit::shorten;
use crate::table::Table;
use crate::trace::duration;
use bytesize::ByteSize;
use costscope_model::{Maxima, Profile, Runtime, Stalls};
use costscope_text::{counted, printable, with_commas};
use std::io::{self, Write};

const MAX_ROWS: usize = 10;

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn bytes(count: u64) -> String {
    format!("{} bytes ({})", with_commas(count), ByteSize(count))
}

fn share_of_run(Stalls { total_ns, longest_ns, .. }: Stalls, runtime: &Runtime) -> String {
    let share = percent(total_ns, runtime.end_ns);
    format!("{}, {share} of the run, longest {}", duration(total_ns), duration(longest_ns))
}

/// Writes the runtime's statistics, or nothing unless the profile is an eventlog.
pub fn write_runtime(
    profile: &Profile,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let Some(runtime) = profile.ghc_runtime() else { return Ok(()) };
    let program = Some(profile.run.program_name()).filter(|it| !it.is_empty());
    let names: Vec<_> =
        program.into_iter().chain(Some(&*runtime.name).filter(|it| !it.is_empty())).collect();
    let (events, capabilities) =
        (runtime.events.values().map(|it| it.1).sum::<u64>(), runtime.capabilities.len());
    writeln!(
        out,
        "Eventlog{}{}: {} in {}, on {capabilities} {}",
        if names.is_empty() { "" } else { " of " },
        printable(&names.join(", ")),
        counted(events as usize, "event"),
        duration(runtime.end_ns),
        if capabilities == 1 { "capability" } else { "capabilities" },
    )?;
    write_collections(runtime, width, out)?;
    if let syncs @ Stalls { count: 1.., .. } = runtime.nonmoving_syncs {
        let (count, time) = (counted(syncs.count as usize, "pause"), share_of_run(syncs, runtime));
        writeln!(out, "\nNon-moving GC: {count} to finish marking, for {time}")?;
    }
    write_sparks(runtime, out)?;
    write_threads(runtime, profile.exit.is_none(), width, out)?;
    let marks = profile.marks_where(|_| true).into_iter().map(|it| (it.time_ns, &*it.text));
    write_texts("marker", runtime.markers, marks, width, out)?;
    let messages = runtime.first_messages.iter().map(|(time_ns, text)| (*time_ns, &**text));
    write_texts("message", runtime.messages, messages, width, out)
}

fn write_collections(
    runtime: &Runtime,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    if runtime.generations.is_empty() {
        return writeln!(out, "\nGC: no collection is logged");
    }
    let collections = runtime.generations.values().map(|it| it.collections).sum::<u64>();
    writeln!(
        out,
        "\nGC: {}, with pauses of {} in all, {} of the run",
        counted(collections as usize, "collection"),
        duration(runtime.pause_ns()),
        percent(runtime.pause_ns(), runtime.end_ns)
    )?;
    if runtime.capabilities.len() > 1 && runtime.sync.total_ns > 0 {
        let sync = share_of_run(runtime.sync, runtime);
        writeln!(out, "  waits for capabilities to stop: another {sync}")?;
        if let Some(stopped) = runtime.stopped {
            writeln!(
                out,
                "  in pauses and waits, no thread ran for {}",
                share_of_run(stopped, runtime)
            )?;
        }
    }
    let headings =
        ["  generation", "collections", "parallel", "pauses", "mean", "longest", "copied"];
    let mut table = Table::new(&headings, &[""]);
    for (generation, it) in &runtime.generations {
        table.push([
            generation.map_or("any".into(), |it| it.to_string()),
            with_commas(it.collections),
            with_commas(it.parallel),
            duration(it.pause_ns),
            duration(it.pause_ns / it.collections),
            duration(it.longest_ns),
            generation.map_or("-".into(), |_| ByteSize(it.copied_bytes).to_string()),
            String::new(),
        ]);
    }
    table.write(out, width)?;
    if let allocated @ 1.. = runtime.allocated_bytes() {
        writeln!(out, "  allocated  {}", bytes(allocated))?;
    }
    let mut write_peak = |name, series: &Maxima<u64>| {
        series.largest().map_or(Ok(()), |(time_ns, peak)| {
            writeln!(out, "  {name}  at most {}, at {}", bytes(peak), duration(time_ns))
        })
    };
    write_peak("live heap", &runtime.live)?;
    write_peak("heap size", &runtime.heap_size)
}

fn write_sparks(runtime: &Runtime, out: &mut impl Write) -> io::Result<()> {
    let sparks = runtime.sparks();
    let [converted, overflowed, dud, collected, fizzled] =
        [sparks.converted, sparks.overflowed, sparks.dud, sparks.collected, sparks.fizzled]
            .map(with_commas);
    match sparks.total() {
        0 if sparks.converted > 0 => writeln!(out, "\nSparks: {converted} converted"),
        0 => writeln!(out, "\nSparks: none made, or none logged"),
        total => writeln!(
            out,
            "\nSparks: {} ({converted} converted, {overflowed} overflowed, {dud} dud, {collected} GC'd, {fizzled} fizzled)",
            with_commas(total)
        ),
    }
}

fn write_threads(
    runtime: &Runtime,
    is_partial: bool,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    if runtime.running_ns() == 0 {
        return Ok(());
    }
    // Time without events is idle only if the log is whole and has the collections.
    let rest = match (is_partial, runtime.generations.is_empty()) {
        (true, _) => "idle or not logged",
        (false, true) => "idle or GC",
        (false, false) => "idle",
    };
    let mut table = Table::new(&["  capability", "running", "GC", rest], &[""]);
    for (number, it) in runtime.capabilities.iter().enumerate() {
        let idle_ns = runtime.end_ns.saturating_sub(it.running_ns + it.collecting_ns);
        let shares =
            [it.running_ns, it.collecting_ns, idle_ns].map(|ns| percent(ns, runtime.end_ns));
        table.push([number.to_string()].into_iter().chain(shares).chain([String::new()]));
    }
    let (created, running) = (with_commas(runtime.threads_created), duration(runtime.running_ns()));
    writeln!(out, "\nThreads: {created} created, running for {running} in all")?;
    table.write(out, width)?;
    let mut table = Table::new(&["      thread", "running"], &["LABEL"]);
    for thread in runtime.busiest_threads.iter().take(MAX_ROWS) {
        table.push([thread.id.to_string(), duration(thread.running_ns), thread.label.clone()]);
    }
    writeln!(out)?;
    table.write(out, width)?;
    let mut stops: Vec<_> = runtime.stops.iter().collect();
    stops.sort_by_key(|&(_, &count)| std::cmp::Reverse(count));
    let mut table = Table::new(&["       stops"], &["REASON"]);
    stops.into_iter().for_each(|(&why, &count)| table.push([with_commas(count), why.into()]));
    writeln!(out)?;
    table.write(out, width)
}

fn write_texts<'a>(
    noun: &str,
    count: u64,
    texts: impl Iterator<Item = (u64, &'a str)>,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    const TIME_WIDTH: usize = 14;
    if count > 0 {
        let cut = if count > MAX_ROWS as u64 { ", beginning with" } else { "" };
        writeln!(out, "\n{}{cut}:", counted(count as usize, noun))?;
    }
    let room = width.map_or(usize::MAX, |width| width.saturating_sub(TIME_WIDTH).max(TIME_WIDTH));
    texts.take(MAX_ROWS).try_for_each(|(time_ns, text)| {
        writeln!(out, "{:>12}  {}", duration(time_ns), shorten(&printable(text), room))
    })
}
