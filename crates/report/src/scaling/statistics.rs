//! GranSim's global statistics of one run.

use super::processors;
use crate::table::Table;
use costscope_simulate::{EventKind, Prediction};
use costscope_text::{counted, with_commas};
use std::io::{self, Write};

fn mean(sum: u64, count: u64) -> String {
    if count == 0 { "-".into() } else { format!("{:.1}", sum as f64 / count as f64) }
}

pub fn write_totals(run: &Prediction, out: &mut impl Write) -> io::Result<()> {
    let [cycles, ignored] = [run.cycles, run.statistics.sparks_ignored].map(with_commas);
    let sparks = counted(run.statistics.sparks as usize, "spark");
    writeln!(
        out,
        "{cycles} cycles on {}; {sparks} created, {ignored} ignored",
        processors(run.procs)
    )
}

pub fn write_statistics(run: &Prediction, out: &mut impl Write) -> io::Result<()> {
    let it = &run.statistics;
    let mut counts = Table::new(&["count"], &["GLOBAL STATISTICS"]);
    let rows = [
        (with_commas(it.yields), "yields"),
        (with_commas(it.threads), "threads created"),
        (with_commas(it.sparks), if it.sparks == 1 { "spark created" } else { "sparks created" }),
        (with_commas(it.sparks_pruned), "sparks pruned"),
        (with_commas(it.sparks_moved), "sparks moved"),
        (with_commas(it.sparks_withered), "sparks withered on the way"),
        (with_commas(it.random_steals), "random steals"),
        (with_commas(it.failed_steals), "steal requests refused"),
        (with_commas(it.migrations), "migrations"),
        (mean(it.sorted_pool_lengths, it.sorted_sparks), "mean length of a sorted pool"),
        (mean(it.sorted_queue_lengths, it.sorted_threads), "mean length of a sorted run queue"),
        (with_commas(it.queues_woken), "wait queues woken"),
        (with_commas(it.waiters_woken), "waiters woken"),
        (mean(it.waiters_woken, it.queues_woken), "mean length of a woken queue"),
        (with_commas(it.waking_cycles), "cycles spent waking"),
        (with_commas(it.fetch_misses), "fetch misses"),
        (with_commas(it.packets), "packets"),
        (mean(it.packet_objects, it.packets), "objects per packet"),
        (mean(it.packet_thunks, it.packets), "thunks per packet"),
        (mean(it.packet_cuts, it.packets), "cuts per packet"),
    ];
    rows.into_iter().for_each(|(count, name)| counts.push([count, name.into()]));
    counts.write(out, None)?;

    let mut events = Table::new(&["count", "% of all", "% of the rest"], &["EVENT"]);
    let all: u64 = it.events.iter().sum();
    let rest = all - it.events[EventKind::ContinueThread as usize];
    for (kind, count) in EventKind::ALL.into_iter().zip(it.events) {
        let of_rest = mean(100 * count, if kind == EventKind::ContinueThread { 0 } else { rest });
        events.push([with_commas(count), mean(100 * count, all), of_rest, format!("{kind:?}")]);
    }
    writeln!(out)?;
    events.write(out, None)?;

    if run.procs > 0 {
        let mut made = Table::new(&["processor", "threads", "sparks"], &[]);
        for (number, (&threads, &sparks)) in
            (0..).zip(it.threads_by_processor.iter().zip(&it.sparks_by_processor))
        {
            made.push([number, threads, sparks].map(with_commas));
        }
        writeln!(out)?;
        made.write(out, None)?;
    }
    write_totals(run, out)
}
