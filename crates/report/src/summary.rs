//! The few lines that end a recording.

use crate::table::{
    INEXACT, Table, entries, label_and_place, marked_label, percentages, went_into,
};
use crate::{Sizes, Sort, all_caveats, write_heap_overview, write_verdict};
use bytesize::ByteSize;
use costscope_model::{
    Caveat, CaveatKind, Caveats, CentreKind, Costs, Exit, HeapFilter, Lens, Measure, OwnRules,
    Profile, Tree,
};
use costscope_text::{counted, printable, with_commas};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::io::{self, Write};

/// A word as a shell must be given it.
pub fn quoted(word: &str) -> String {
    printable(&shlex::try_quote(word).unwrap_or(word.into())).into_owned()
}

pub fn command_line(words: &[String]) -> String {
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

pub(crate) fn write_ending(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let ending = match profile.exit {
        Some(Exit::Code(0)) | None => "ran for".into(),
        Some(exit) => format!("{exit} after"),
    };
    let wall = profile.elapsed_ms as f64 / 1000.0;
    let (processes, threads) =
        (counted(profile.processes.len(), "process"), counted(profile.threads.len(), "thread"));
    writeln!(
        out,
        "costscope: {} {ending} {wall:.2} s ({processes}, {threads})",
        printable(profile.run.program_name())
    )
}

pub fn write_task_summary(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    write_ending(profile, out)?;
    let graph = &profile.tasks;
    let (tasks, locks) = (counted(graph.task_count(), "task"), counted(graph.lock_count(), "lock"));
    writeln!(out, "  {tasks} and {locks} are in the graph")
}

/// What a summary leaves to be said.
pub struct Summarised {
    pub caveats: Caveats,
    pub has_own_code: bool,
    /// Whether waits explain the run better than CPU time does.
    pub is_about_waits: bool,
}

/// Writes the hottest functions, the longest waits and the live heap.
pub fn write_run_summary(
    profile: &Profile,
    width: usize,
    out: &mut impl Write,
) -> io::Result<Summarised> {
    let tree = Tree::flat(profile);
    writeln!(out)?;
    write_totals(profile, &tree, out)?;
    let lens =
        Lens { inlined: true, lines: true, own: Some(OwnRules::default()), ..Lens::default() };
    let seen = profile.through(&lens);
    match &seen {
        Cow::Borrowed(_) => write_hottest(&tree, width, out)?,
        Cow::Owned(seen) => write_hottest(&Tree::flat(seen), width, out)?,
    }
    if seen.is_own_code {
        writeln!(
            out,
            "\n  Library code is charged to its nearest own caller; report --functions lists all."
        )?;
    }
    let cpu_us = tree.total[Measure::Time].saturating_mul(profile.run.tick_ns) / 1000;
    let is_about_waits = crate::waits::write_summary(&seen, cpu_us, width, out)?;
    if !profile.heap.censuses.is_empty() {
        writeln!(out, "\nLive heap:")?;
        write_heap_overview(&seen, &HeapFilter::default(), Sizes::Rounded, out)?;
        write_verdict(&seen, &HeapFilter::default(), Some(width), out)?;
    }
    writeln!(out)?;
    let mut caveats = all_caveats(profile, &tree);
    caveats.extend(stripped_hint(profile, &tree));
    Ok(Summarised { caveats, has_own_code: seen.is_own_code, is_about_waits })
}

/// Says how to get names, if a file that has much of the time gives only addresses.
fn stripped_hint(profile: &Profile, tree: &Tree) -> Option<Caveat> {
    let mut ticks = FxHashMap::<_, u64>::default();
    for node in &tree.nodes {
        if let Some((file, _)) = tree.centres[node.centre].label.split_once("+0x") {
            let sum = ticks.entry(file).or_default();
            *sum = sum.saturating_add(node.individual[Measure::Time]);
        }
    }
    let (file, _) = ticks
        .into_iter()
        .max_by_key(|it| it.1)
        .filter(|it| it.1 > tree.total[Measure::Time] / 5)?;
    profile.binaries.iter().any(|it| it.name == file).then(|| CaveatKind::Hint.says(format!(
        "{file} is stripped, so some of its functions go by their addresses. For names, install its debug symbols or set DEBUGINFOD_URLS, or give --debug-dir to `report`."
    )))
}

fn write_totals(profile: &Profile, tree: &Tree, out: &mut impl Write) -> io::Result<()> {
    write_ending(profile, out)?;
    let cpu = profile.run.seconds(tree.total[Measure::Time]);
    if !profile.measures(Measure::Entries) {
        return writeln!(out, "  {cpu:.2} s of CPU time sampled\n");
    }
    let calls = tree.nodes.iter().map(|node| node.entries).fold(0, u64::saturating_add);
    let bound = if tree.centres.iter().any(|centre| centre.throttled) { INEXACT } else { "" };
    let (bytes, blocks) = (
        ByteSize(tree.total[Measure::Bytes]),
        counted(tree.total[Measure::Blocks] as usize, "block"),
    );
    writeln!(
        out,
        "  {cpu:.2} s of CPU time sampled, {bound}{} {}, {bytes} allocated in {blocks}",
        with_commas(calls),
        if calls == 1 { "entry" } else { "entries" }
    )?;
    let patched: usize = profile.binaries.iter().map(|binary| binary.patched.len()).sum();
    let left_alone: usize = profile.binaries.iter().map(|binary| binary.left_alone_count()).sum();
    let hint = if left_alone > 0 { " (report --unpatched says why)" } else { "" };
    writeln!(
        out,
        "  {} patched, {} left alone{hint}\n",
        counted(patched, "function"),
        with_commas(left_alone as u64)
    )
}

/// Lists the hottest functions, then the greatest allocators among the rest. In a tree by line,
/// each has its costliest line.
fn write_hottest(tree: &Tree, width: usize, out: &mut impl Write) -> io::Result<()> {
    const BY_TIME: usize = 8;
    const ROWS: usize = 10;
    let mut rows: Vec<_> = tree.by_centre().into_iter().enumerate().collect();
    let mut hottest_lines = FxHashMap::default();
    for line in (0..rows.len()).filter(|&it| tree.function_of(it) != it) {
        let (function, costs) = (tree.function_of(line), std::mem::take(&mut rows[line].1.1));
        rows[function].1.1 += costs;
        let (time, alloc) = costs.percent_of(tree.total);
        let is_line = tree.centres[line].source.as_ref().is_some_and(|it| it.line > 0);
        let hottest = hottest_lines.entry(function).or_insert((0.0, function));
        // Rows are in order of time, so that has most say.
        let weight = 4.0 * time + alloc;
        if is_line && weight > hottest.0 {
            *hottest = (weight, line);
        }
    }
    rows.retain(|&(_, (entries, costs))| entries > 0 || costs != Costs::default());
    rows.retain(|&(at, (_, costs))| {
        tree.centres[at].kind != CentreKind::Library || costs.stands_out_in(tree.total)
    });
    let sort_by = |rows: &mut [(usize, (u64, Costs))], sort: Sort| {
        rows.sort_by_cached_key(|&(centre, (entries, costs))| {
            sort.key(entries, costs, &tree.centres[centre].label)
        });
    };
    sort_by(&mut rows, Sort::Time);
    sort_by(
        rows.get_mut(BY_TIME..).filter(|_| !tree.accuracy.lacks_bytes).unwrap_or_default(),
        Sort::Alloc,
    );
    let mut table = Table::new(&["  %time", "%alloc", "entries"], &["COST CENTRE", "SRC"])
        .of_profile(tree.accuracy);
    let libraries = tree.libraries_by(|node| tree.function_of(tree.nodes[node].centre));
    for &(index, (count, costs)) in rows.iter().take(ROWS) {
        let (centre, line) =
            (&tree.centres[index], hottest_lines.get(&index).map_or(index, |it| it.1));
        let [_, place] = label_and_place(&tree.centres[line]);
        let numbers = percentages(costs, tree.total).into_iter().chain([entries(centre, count)]);
        table.push(numbers.chain([marked_label(centre), place]));
        table.remark(&went_into(libraries.get(&index), costs, tree.total));
    }
    table.write(out, Some(width))
}
