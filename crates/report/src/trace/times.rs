//! One row for each traced function, with the spread of its durations.

use super::{AT_MOST, duration, duration_of_call};
use crate::functions::{prune_rows, write_pruned};
use crate::table::{Table, label_and_place};
use crate::{Layout, Sort};
use costscope_model::{Costs, FunctionTimes, Measure, Profile};
use costscope_text::with_commas;
use std::io::{self, Write};

pub fn write_times(
    profile: &Profile,
    functions: &[FunctionTimes],
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    let ran = profile.centres.iter().zip(functions);
    let mut rows: Vec<_> =
        ran.filter_map(|(centre, times)| Some((centre, times, times.longest?))).collect();
    let sort = layout.sort.unwrap_or(Sort::Time);
    rows.sort_by_cached_key(|(centre, times, _)| {
        sort.key(times.calls, Costs::of(Measure::Time, times.self_ns), &centre.label)
    });
    let whole_ns: f64 = functions.iter().map(|times| times.self_ns as f64).sum();
    let all = rows.len();
    prune_rows(&mut rows, layout, |(_, times, _)| {
        100.0 * times.total_ns as f64 / whole_ns.max(1.0)
    });

    let has_futures = rows.iter().any(|it| it.1.waiting_ns > 0);
    let mut headings = vec!["calls", "self", "total", "min", "median", "p99", "max"];
    headings.extend(has_futures.then_some("waiting"));
    let mut table = Table::new(&headings, &["FUNCTION", "SRC"]);
    for (centre, times, longest) in &rows {
        let mark = if times.inferred > 0 { AT_MOST } else { "" };
        let [own, total] =
            [times.self_ns, times.total_ns].map(|ns| format!("{mark}{}", duration(ns)));
        let sums = [with_commas(times.calls), own, total];
        let spread = [0, 50, 99]
            .map(|percent| times.durations.percentile(percent).map_or("-".into(), duration));
        let max = duration_of_call(longest.ns, longest.is_whole, longest.is_inferred);
        let waiting = if times.waiting_ns > 0 { duration(times.waiting_ns) } else { "-".into() };
        let cells =
            sums.into_iter().chain(spread).chain([max]).chain(has_futures.then_some(waiting));
        table.push(cells.chain(label_and_place(centre)));
    }
    table.write(out, layout.width)?;
    if has_futures {
        writeln!(
            out,
            "\nA future's call lasts from its first poll to its end. Its total is the time in its polls."
        )?;
    }
    if rows.iter().any(|it| it.1.inferred > 0) {
        writeln!(
            out,
            "\n{AT_MOST} Some calls returned unseen, and count until the thread's next event."
        )?;
    }
    write_pruned(rows.len(), all, out)
}
