//! `report --waits`: where threads were off the CPU, why, and who had the locks.

mod cell;
mod rows;

pub use rows::{Frames, HolderRow, WaitRow, frames, place, wait_rows};

use crate::table::Table;
use crate::trace::duration;
use crate::{Choice, Layout};
use cell::StackCell;
use costscope_model::{CallId, Deadlock, Measure, Profile, ThreadId, Tree, WaitReason};
use costscope_text::{counted, head_within, printable};
use std::io::{self, Write};

/// How many frames of a stack the text shows.
pub const SHOWN_FRAMES: usize = 4;

fn total(rows: &[WaitRow]) -> u64 {
    rows.iter().map(|it| it.us).fold(0, u64::saturating_add)
}

fn time(us: u64) -> String {
    duration(us.saturating_mul(1000))
}

fn thread_name(profile: &Profile, thread: ThreadId) -> String {
    let thread = &profile.threads[thread.index()];
    format!("thread {} {}", thread.tid, thread.name).trim_end().into()
}

fn write_table(
    profile: &Profile,
    rows: &[WaitRow],
    shown: usize,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    const MOST_HOLDERS: usize = 3;
    let mut table = Table::new(&["  waited", "%wait", "threads"], &["REASON     WHERE", "SRC"])
        .sorted_by(Some(0))
        .of_profile(profile.accuracy());
    let all = total(rows).max(1);
    for row in rows.iter().take(shown) {
        let (names, source) = match row.reason {
            WaitReason::NoFreeCore => (Vec::new(), String::new()),
            _ if row.stack.is_empty() => {
                let process =
                    &profile.processes[profile.threads[row.thread.index()].process.index()];
                (vec![format!("MAIN of {} ({})", process.name(), process.pid)], String::new())
            }
            _ => (cell::names(&row.stack), place(&row.stack)[1].clone()),
        };
        let share = format!("{:.1}", 100.0 * row.us as f64 / all as f64);
        let cell =
            StackCell { before: format!("{:10} ", row.reason.name()), names, after: String::new() };
        table.push([time(row.us), share, row.threads.to_string(), cell.whole(), source]);
        table.narrow_by(move |width| cell.narrowed(width));
        for holder in row.holders.iter().take(MOST_HOLDERS).filter(|it| it.us >= row.us / 20) {
            let names = match holder.stack.is_empty() {
                true => vec![thread_name(profile, holder.thread)],
                false => cell::names(&holder.stack),
            };
            let mark = if holder.is_guess && !holder.stack.is_empty() { "probably " } else { "" };
            let (before, after) =
                (format!("  held by  {mark}"), format!(", for {}", time(holder.us)));
            let (cell, [_, source]) = (StackCell { before, names, after }, place(&holder.stack));
            table.push([String::new(), String::new(), String::new(), cell.whole(), source]);
            table.narrow_by(move |width| cell.narrowed(width));
        }
    }
    table.write(out, width)
}

/// Writes each deadlock as its circle. `place` says where a thread waits.
pub(crate) fn write_deadlocks(
    profile: &Profile,
    place: impl Fn(ThreadId, CallId) -> String,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    for Deadlock { members, is_guess } in &profile.deadlocks {
        let heading = match (is_guess, members.len()) {
            (false, _) => {
                "Deadlock: each of these threads waits for the next, and the last for the first."
            }
            (true, 1) => "Probably a deadlock: this thread waits for a lock, and no other goes on.",
            (true, _) => {
                "Probably a deadlock: each of these threads waits for another lock, and none goes on."
            }
        };
        writeln!(out, "\n{heading}")?;
        for (&(thread, call, reason), next) in members.iter().zip(members.iter().cycle().skip(1)) {
            let next = profile.threads[next.0.index()].tid;
            let what = match reason {
                _ if *is_guess => String::new(),
                WaitReason::Join => format!(" for {next} to end"),
                _ => format!(" for a lock that {next} holds"),
            };
            let line = format!(
                "  {} waits{what}, in {}",
                thread_name(profile, thread),
                place(thread, call)
            );
            writeln!(out, "{}", head_within(&printable(&line), width.unwrap_or(usize::MAX)))?;
        }
    }
    Ok(())
}

fn write_recorded_deadlocks(
    profile: &Profile,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let describe = |thread, call| {
        let [label, source] = place(&frames(profile, thread, call));
        format!("{label} ({source})")
    };
    write_deadlocks(profile, describe, width, out)
}

/// `tree` has the CPU time of the chosen part.
pub fn write_waits(
    profile: &Profile,
    tree: &Tree,
    rows: &[WaitRow],
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    let (busy, idle) = rows.split_at(rows.partition_point(|it| !it.is_idle));
    let ticks_us =
        tree.nodes[0].inherited[Measure::Time].saturating_mul(profile.run.tick_ns) / 1000;
    let cpu_us =
        if tree.accuracy.is_timed { ticks_us.saturating_sub(total(rows)) } else { ticks_us };
    let [waited, idled, rest] = [total(busy), total(idle), cpu_us].map(time);
    // A trace sees neither the time between its calls nor the waits for a core.
    let rest = match tree.accuracy.is_timed {
        true => format!("spent another {rest} in traced calls"),
        false => format!("ran for {rest}"),
    };
    writeln!(out, "Threads waited for {waited}, were idle for {idled}, and {rest}.")?;
    write_recorded_deadlocks(profile, layout.width, out)?;
    let sections =
        [(busy, "Waiting", 20), (idle, "Idle: waiting for work, or for other threads to end", 8)];
    for (rows, title, most) in sections.into_iter().filter(|it| !it.0.is_empty()) {
        let least = layout.min_percent.unwrap_or(if layout.width.is_some() { 0.1 } else { 0.0 })
            / 100.0
            * total(rows) as f64;
        let most =
            if layout.width.is_some() && layout.min_percent.is_none() { most } else { usize::MAX };
        let shown = rows.partition_point(|it| it.us as f64 >= least).min(most);
        writeln!(out, "\n{title}")?;
        write_table(profile, rows, shown, layout.width, out)?;
        if shown < rows.len() {
            writeln!(
                out,
                "Pruned {}, with {}; --min-percent 0 shows all.",
                counted(rows.len() - shown, "row"),
                time(total(&rows[shown..]))
            )?;
        }
    }
    Ok(())
}

/// Writes the deadlocks and the longest waits, if those explain more than CPU time does. Says whether they do.
pub(crate) fn write_summary(
    profile: &Profile,
    cpu_us: u64,
    width: usize,
    out: &mut impl Write,
) -> io::Result<bool> {
    const LEAST_US: u64 = 100_000;
    const ROWS: usize = 4;
    write_recorded_deadlocks(profile, Some(width), out)?;
    let (mut rows, elapsed_us) = (
        wait_rows(profile, &Choice::default(), SHOWN_FRAMES).unwrap_or_default(),
        profile.elapsed_ms.saturating_mul(1000),
    );
    let idle_us = total(&rows[rows.partition_point(|it| !it.is_idle)..]);
    let queued_us =
        rows.iter().find(|it| it.reason == WaitReason::NoFreeCore).map_or(0, |it| it.us);
    rows.retain(|it| !it.is_idle && it.reason != WaitReason::NoFreeCore);
    let (waited_us, locked_us) = (
        total(&rows),
        rows.iter()
            .filter(|it| it.reason == WaitReason::Lock)
            .map(|it| it.us)
            .fold(0, u64::saturating_add),
    );
    let is_mostly_off = cpu_us < elapsed_us / 2;
    let is_starved = is_mostly_off && queued_us > LEAST_US.max(cpu_us).max(elapsed_us / 4);
    if is_starved {
        let queued = time(queued_us);
        writeln!(
            out,
            "\nThe machine was busy: threads that could run waited {queued} for a free core."
        )?;
    }
    let heading = if is_mostly_off && waited_us > LEAST_US.max(cpu_us).max(elapsed_us / 10) {
        format!(
            "The program mostly waited: {} in all threads, against {} on the CPU.",
            time(waited_us),
            time(cpu_us)
        )
    } else if locked_us > LEAST_US.max(cpu_us / 4) {
        format!(
            "Threads waited {} for locks, against {} on the CPU.",
            time(locked_us),
            time(cpu_us)
        )
    } else {
        if is_mostly_off && !is_starved && idle_us > LEAST_US.max(elapsed_us / 2) {
            writeln!(
                out,
                "\nThe program mostly waited, with its threads idle; report --waits says where."
            )?;
        }
        return Ok(!profile.deadlocks.is_empty());
    };
    writeln!(out, "\n{heading}\n")?;
    let shown = rows.partition_point(|it| it.us >= waited_us / 50).min(ROWS);
    write_table(profile, &rows, shown, Some(width), out).map(|()| true)
}
