//! `report --lines`: the hottest lines, and the source of their functions with its costs.

use crate::functions::prune_rows;
use crate::table::{Table, label_and_place, marked_label, percentages, went_into};
use crate::{Layout, Sort, fit};
use costscope_formats::ghc::prof::Detail;
use costscope_model::{Costs, Measure, Source, Tree};
use costscope_text::{counted, head_within, printable, with_commas};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// Gives the text of a source file, if it is at hand, and whether it is still what was compiled.
pub type Sources<'a> = &'a dyn Fn(&Source) -> Option<(String, bool)>;

pub struct Line<'a> {
    pub centre: usize,
    pub source: &'a Source,
    pub individual: Costs,
    pub inherited: Costs,
}

/// The lines that have costs, in a tree that was made by line.
pub fn lines(tree: &Tree, sort: Sort) -> Vec<Line<'_>> {
    let costs = tree.by_centre().into_iter().zip(tree.inherited_by_centre()).enumerate();
    let lines = costs.filter_map(|(centre, ((_, individual), inherited))| {
        let source =
            tree.centres[centre].source.as_ref().filter(|_| tree.function_of(centre) != centre)?;
        (inherited != Costs::default()).then_some(Line { centre, source, individual, inherited })
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_cached_key(|it| {
        let file = &it.source.file;
        (sort.key(0, it.individual, ""), sort.key(0, it.inherited, file), it.source.line)
    });
    lines
}

const SHARES: [&str; 4] = ["%time", "%alloc", "inh.%time", "inh.%alloc"];

fn shares(individual: Costs, inherited: Costs, tree: &Tree) -> impl Iterator<Item = String> {
    [individual, inherited].map(|it| percentages(it, tree.total)).into_iter().flatten()
}

/// Writes the table of lines, and then the source of the `chosen` functions, or else of the hottest.
pub fn write_lines(
    tree: &Tree,
    chosen: Option<&[bool]>,
    sources: Sources,
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    const ROWS_ON_TERMINAL: usize = 20;
    const MOST_LISTED: usize = 5;
    let sort = layout.sort.unwrap_or(Sort::Time);
    let all = lines(tree, sort);
    let mut rows: Vec<_> = all.iter().collect();
    // Every line of every caller inherits something.
    let shows_all = layout.detail == Detail::Everything || layout.min_percent == Some(0.0);
    rows.retain(|line| shows_all || line.individual != Costs::default());
    prune_rows(&mut rows, layout, |line| {
        let (time, alloc) = line.inherited.percent_of(tree.total);
        time.max(alloc)
    });
    if layout.width.is_some() && layout.min_percent.is_none() && layout.detail != Detail::Everything
    {
        rows.truncate(ROWS_ON_TERMINAL);
    }
    let amounts = if layout.detail != Detail::Percentages || layout.blocks { 3 } else { 0 };
    let headings = [&SHARES[..], &["ticks", "bytes", "blocks"][..amounts]].concat();
    let mut table =
        Table::new(&headings, &["COST CENTRE", "LINE"]).of_profile(tree.accuracy).sorted_by(Some(
            if sort == Sort::Blocks && amounts > 0 { 6 } else { usize::from(sort == Sort::Alloc) },
        ));
    let libraries = tree.libraries_by(|node| tree.nodes[node].centre);
    for &&Line { centre, source, individual, inherited } in &rows {
        let amounts = [Measure::Time, Measure::Bytes, Measure::Blocks]
            .into_iter()
            .take(amounts)
            .map(|it| with_commas(individual[it]));
        let line = if source.line == 0 { format!("{source}:?") } else { source.to_string() };
        let names = [marked_label(&tree.centres[tree.function_of(centre)]), line];
        table.push(shares(individual, inherited, tree).chain(amounts).chain(names));
        table.remark(&went_into(libraries.get(&centre), individual, tree.total));
    }
    table.write(out, layout.width)?;
    if rows.len() < all.len() {
        writeln!(
            out,
            "\nPruned {}; --min-percent 0 shows all.",
            counted(all.len() - rows.len(), "line")
        )?;
    }
    let mut unplaced = tree.nodes[0].inherited;
    for measure in Costs::MEASURES {
        unplaced[measure] = all
            .iter()
            .fold(unplaced[measure], |rest, it| rest.saturating_sub(it.individual[measure]));
    }
    if unplaced.stands_out_in(tree.total) {
        let (time, alloc) = unplaced.percent_of(tree.total);
        writeln!(
            out,
            "\n{time:.1}% of time and {alloc:.1}% of allocation are in code with no lines. That needs debug info (-g)."
        )?;
    }

    let mut functions = Vec::new();
    let is_worth_listing =
        |line: &&Line| chosen.is_some() || line.individual.stands_out_in(tree.total);
    for function in all.iter().filter(is_worth_listing).map(|line| tree.function_of(line.centre)) {
        if functions.len() < chosen.map_or(1, |_| MOST_LISTED)
            && chosen.is_none_or(|it| it[function])
            && !functions.contains(&function)
        {
            functions.push(function);
        }
    }
    for function in functions {
        let own: Vec<_> =
            all.iter().filter(|line| tree.function_of(line.centre) == function).collect();
        write_listing(tree, function, &own, sources, layout, out)?;
    }
    Ok(())
}

/// Writes a function's source around the lines that have costs, which come hottest first.
fn write_listing(
    tree: &Tree,
    function: usize,
    lines: &[&Line],
    sources: Sources,
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    const CONTEXT: u32 = 2;
    let (source, limit) = (lines[0].source, layout.width.unwrap_or(usize::MAX));
    let [label, _] = label_and_place(&tree.centres[function]);
    let (label, file) =
        (fit::shorten(&label, limit / 2), fit::shorten(&printable(&source.file), limit / 3));
    let text = match sources(source) {
        Some((text, true)) => text,
        Some(_) => {
            return writeln!(
                out,
                "\n{file} has changed since it was compiled, so it is not shown."
            );
        }
        None => return writeln!(out, "\n{file} is not at hand, so it is not shown."),
    };
    let is_here = |it: &&Source| it.path() == source.path() && it.line > 0;
    let costs: BTreeMap<_, _> =
        lines.iter().filter(|it| is_here(&it.source)).map(|it| (it.source.line, it)).collect();
    let start = tree.centres[function].source.as_ref().filter(is_here).map(|it| it.line);
    let around = |line: u32| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT);
    let mut shown: BTreeSet<_> = costs.keys().copied().flat_map(around).chain(start).collect();
    shown.retain(|&line| Some(line) >= start.min(costs.keys().next().copied()));
    writeln!(out, "\n{label} in {file}\n\n{}", SHARES.join("  "))?;
    let mut last = None;
    for (number, line) in (1..).zip(text.lines()).filter(|it| shown.contains(&it.0)) {
        if last.replace(number).is_some_and(|last| last + 1 < number) {
            writeln!(out, "{:>43}", "…")?;
        }
        let amounts =
            costs.get(&number).map(|it| [it.individual, it.inherited]).unwrap_or_default();
        let amounts = amounts.into_iter().flat_map(|it| {
            [it[Measure::Time], it[Measure::Bytes]].into_iter().zip(percentages(it, tree.total))
        });
        let cells = amounts.zip(SHARES).map(|((amount, share), heading)| {
            format!("{:>1$}", if amount == 0 { "." } else { &share }, heading.len())
        });
        let row = format!(
            "{} {number:>6}  {}",
            cells.collect::<Vec<_>>().join("  "),
            printable(&line.replace('\t', "    "))
        );
        writeln!(out, "{}", head_within(row.trim_end(), limit))?;
    }
    Ok(())
}
