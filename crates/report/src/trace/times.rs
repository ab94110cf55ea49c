//! One row for each traced function, with the spread of its durations.

use super::{duration, duration_of_call};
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

    let mut table = Table::new(
        &["calls", "self", "total", "min", "median", "p99", "max"],
        &["FUNCTION", "SRC"],
    );
    for (centre, times, longest) in &rows {
        let sums = [with_commas(times.calls), duration(times.self_ns), duration(times.total_ns)];
        let spread = [0, 50, 99]
            .map(|percent| times.durations.percentile(percent).map_or("-".into(), duration));
        let max = duration_of_call(longest.ns, longest.is_whole);
        table.push(sums.into_iter().chain(spread).chain([max]).chain(label_and_place(centre)));
    }
    table.write(out, layout.width)?;
    write_pruned(rows.len(), all, out)
}
