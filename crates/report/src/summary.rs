//! The few lines that end a recording.

use crate::table::{INEXACT, Table, entries, label_and_place, percentages};
use crate::{Sizes, Sort, all_caveats, write_heap_overview};
use bytesize::ByteSize;
use costscope_model::{Caveats, Costs, Exit, HeapFilter, Measure, Profile, Tree};
use costscope_text::{counted, printable, with_commas};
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

/// Writes the hottest functions and the live heap, and returns the caveats that go with them.
pub fn write_run_summary(
    profile: &Profile,
    width: usize,
    out: &mut impl Write,
) -> io::Result<Caveats> {
    let tree = Tree::flat(profile);
    writeln!(out)?;
    write_summary(profile, &tree, width, out)?;
    if !profile.heap.censuses.is_empty() {
        writeln!(out, "\nLive heap:")?;
        write_heap_overview(profile, &HeapFilter::default(), Sizes::Rounded, out)?;
    }
    writeln!(out)?;
    Ok(all_caveats(profile, &tree))
}

pub fn write_summary(
    profile: &Profile,
    tree: &Tree,
    width: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    const BY_TIME: usize = 8;
    const ROWS: usize = 10;
    write_ending(profile, out)?;
    let cpu = profile.run.seconds(tree.total[Measure::Time]);
    let mut rows: Vec<_> = tree.by_centre().into_iter().enumerate().collect();
    let calls = rows.iter().fold(0u64, |sum, (_, (entries, _))| sum.saturating_add(*entries));
    let bound = if tree.centres.iter().any(|centre| centre.throttled) { INEXACT } else { "" };
    let (bytes, blocks) = (
        ByteSize(tree.total[Measure::Bytes]),
        counted(tree.total[Measure::Blocks] as usize, "block"),
    );
    writeln!(
        out,
        "  {cpu:.2} s of CPU time sampled, {bound}{} entries, {bytes} allocated in {blocks}",
        with_commas(calls)
    )?;
    let patched: usize = profile.binaries.iter().map(|binary| binary.patched.len()).sum();
    let left_alone: usize = profile.binaries.iter().map(|binary| binary.left_alone_count()).sum();
    let hint = if left_alone > 0 { " (report --unpatched says why)" } else { "" };
    writeln!(
        out,
        "  {} patched, {} left alone{hint}\n",
        counted(patched, "function"),
        with_commas(left_alone as u64)
    )?;

    // List the hottest centres, then the greatest allocators among the rest.
    rows.retain(|&(_, (entries, costs))| entries > 0 || costs != Costs::default());
    let sort_by = |rows: &mut [(usize, (u64, Costs))], sort: Sort| {
        rows.sort_by_cached_key(|&(centre, (entries, costs))| {
            sort.key(entries, costs, &tree.centres[centre].label)
        });
    };
    sort_by(&mut rows, Sort::Time);
    sort_by(rows.get_mut(BY_TIME..).unwrap_or_default(), Sort::Alloc);
    let mut table = Table::new(&["  %time", "%alloc", "entries"], &["COST CENTRE", "SRC"]);
    for &(index, (count, costs)) in rows.iter().take(ROWS) {
        let centre = &tree.centres[index];
        table.push(
            percentages(costs, tree.total)
                .into_iter()
                .chain([entries(centre, count)])
                .chain(label_and_place(centre)),
        );
    }
    table.write(out, Some(width))
}
