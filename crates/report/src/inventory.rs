//! Lists of what a recording covers: its threads, and the functions that were left alone.

use crate::summary::quoted;
use crate::table::Table;
use costscope_model::{Accuracy, CentreKind, Counts, Measure, Profile, naming};
use costscope_text::{head_within, printable, with_commas};
use std::io::{self, Write};

/// The ticks, the counts and the microseconds of waiting of each thread.
pub(crate) fn thread_sums(profile: &Profile) -> Vec<(u64, Counts, u64)> {
    let mut sums = vec![(0u64, Counts::default(), 0u64); profile.threads.len()];
    for (&(thread, _), &counts) in &profile.counts {
        sums[thread.index()].1 += counts;
    }
    for tick in profile.ticks.sorted() {
        if profile.centres[profile.calls[tick.site.call.index()].centre.index()].kind
            != CentreKind::Overhead
        {
            let ticks = &mut sums[tick.site.thread.index()].0;
            *ticks = ticks.saturating_add(tick.count);
        }
    }
    for (wait, us) in profile.waits.iter() {
        let sum = &mut sums[wait.thread.index()].2;
        *sum = sum.saturating_add(us);
    }
    sums
}

pub fn write_threads(
    profile: &Profile,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    const MAX_COMMAND_LEN: usize = 60;
    let room = width.map_or(MAX_COMMAND_LEN, |width| MAX_COMMAND_LEN.min(width / 4));
    let mut rows: Vec<_> = profile.threads.iter().zip(thread_sums(profile)).collect();
    rows.sort_by_key(|(thread, _)| thread.process);
    let mut table =
        Table::new(&["pid", "tid", "secs", "bytes", "entries", "waits"], &["PROCESS", "THREAD"])
            .of_profile(Accuracy {
                has_waits: profile.measures(Measure::Wait),
                ..Accuracy::default()
            });
    for (thread, (ticks, counts, wait_us)) in rows {
        let process = &profile.processes[thread.process.index()];
        let arguments =
            process.command.iter().skip(1).map(|argument| format!(" {}", quoted(argument)));
        let command =
            arguments.fold(process.name().to_owned(), |command, argument| command + &argument);
        table.push([
            process.pid.to_string(),
            thread.tid.to_string(),
            format!("{:.3}", profile.run.seconds(ticks)),
            with_commas(counts.bytes),
            with_commas(counts.entries),
            format!("{:.3}", wait_us as f64 / 1e6),
            head_within(&command, room).into(),
            thread.name.clone(),
        ]);
    }
    table.write(out, width)
}

pub fn write_unpatched(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    for binary in profile
        .binaries
        .iter()
        .filter(|binary| !binary.patched.is_empty() || !binary.left_alone.is_empty())
    {
        let (patched, left_alone) = (binary.patched.len() as u64, binary.left_alone_count() as u64);
        writeln!(
            out,
            "{}: {} functions patched, {} left alone",
            printable(&binary.path),
            with_commas(patched),
            with_commas(left_alone)
        )?;
        for group in &binary.left_alone {
            for symbol in &group.functions {
                let centre = naming::centre(
                    CentreKind::Function,
                    &symbol.name,
                    &binary.name,
                    symbol.address.0,
                    None,
                );
                writeln!(out, "  {}: {}", printable(&centre.label), printable(&group.reason))?;
            }
        }
    }
    Ok(())
}
