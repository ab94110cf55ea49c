//! GHC's report: the summary, then the tree. For a terminal it is pruned and made to fit.

use crate::fit::shorten;
use crate::plumbing;
use crate::summary::command_line;
use crate::table::{INEXACT, ROUNDED, WIDEST_PADDING, marked_label, went_into, with_remark};
use costscope_formats::ghc::prof::{self, Detail, Names, Widths};
use costscope_model::{CentreKind, Costs, Measure, Profile, Tree, naming};
use costscope_text::{display_width, head_within, printable, with_commas};
use std::cmp::Reverse;
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort {
    Entries,
    Time,
    Alloc,
    Blocks,
    Name,
}

impl Sort {
    /// A key that sorts the largest first, or by name.
    pub(crate) fn key(self, entries: u64, costs: Costs, label: &str) -> impl Ord {
        let amounts = match self {
            Self::Entries => [entries, 0, 0],
            Self::Time => [costs[Measure::Time], costs[Measure::Bytes], entries],
            Self::Alloc => [costs[Measure::Bytes], costs[Measure::Time], entries],
            Self::Blocks => [costs[Measure::Blocks], costs[Measure::Bytes], entries],
            Self::Name => [0; 3],
        };
        (Reverse(amounts), label)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub detail: Detail,
    pub blocks: bool,
    /// The order of rows. By default each table has its own.
    pub sort: Option<Sort>,
    pub depth: Option<usize>,
    /// Leave out what has less than this share of the time and of the allocation.
    /// By default that is done only to fit a `width`.
    pub min_percent: Option<f64>,
    pub width: Option<usize>,
}

impl Layout {
    /// Cuts a name to its room, but only for a terminal.
    fn shorten(&self, name: &str, room: usize) -> String {
        shorten(name, if self.width.is_some() { room } else { usize::MAX })
    }

    /// The columns for rows with these names and indents. In a pipe a huge name overflows its
    /// column, so that it does not pad every other row.
    fn widths<'a>(&self, rows: impl Iterator<Item = (&'a Names, usize)>, last_id: u64) -> Widths {
        let sets_width =
            |label: &str| self.width.is_some() || display_width(label) <= WIDEST_PADDING;
        Widths::new(rows.filter(|it| sets_width(&it.0.label)), last_id, self.detail, display_width)
    }

    /// Writes a row that `write` makes, and then a remark.
    fn write_row(
        &self,
        out: &mut impl Write,
        remark: &str,
        write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut row = Vec::new();
        write(&mut row)?;
        if remark.is_empty() {
            return out.write_all(&row);
        }
        let row = String::from_utf8_lossy(&row);
        writeln!(out, "{}", with_remark(row.trim_end(), &printable(remark), self.width))
    }
}

/// A tree or table of this many rows is easy to take in, so it is not pruned.
pub(crate) const FEW_ROWS: usize = 60;

pub fn write_cost_centres(
    profile: &Profile,
    tree: &Tree,
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    const HEADER_INDENT: usize = 11;
    let command = command_line(&profile.run.command);
    let room = layout.width.map_or(usize::MAX, |width| width.saturating_sub(HEADER_INDENT + 1));
    let cut = if display_width(&command) > room { "…" } else { "" };
    let command = format!("{}{cut}", head_within(&command, room));
    let sees_bytes = !tree.accuracy.lacks_entries && !tree.accuracy.lacks_bytes;
    prof::write_header(
        out,
        profile,
        (tree.total[Measure::Time], sees_bytes.then_some(tree.total[Measure::Bytes])),
        if tree.accuracy.is_truncated { "Partial" } else { "Final" },
        &command,
    )?;
    if tree.accuracy.is_timed {
        writeln!(
            out,
            "\tThis is a trace: times are measured wall time, and allocation is not seen.\n"
        )?;
    } else if tree.accuracy.lacks_entries {
        writeln!(out, "\tThese are time samples: entries and allocation by stack are not seen.\n")?;
    }
    let mut names: Vec<_> = tree.centres.iter().map(Names::of).collect();
    // GHC's own layout, which tools read from a pipe, has each label as it is.
    let is_for_people = layout.width.is_some()
        || profile.is_own_code
        || tree.centres.iter().any(|it| it.is_inlined);
    if is_for_people {
        names.iter_mut().zip(&tree.centres).for_each(|(names, it)| names.label = marked_label(it));
    }
    if layout.width.is_some() {
        let unlocated =
            names.iter_mut().zip(&tree.centres).filter(|(_, centre)| centre.source.is_none());
        unlocated.for_each(|(names, _)| names.source = "-".into());
    }
    write_summary(tree, &names, layout, out)?;
    writeln!(out, "\n")?;
    write_tree(tree, &names, layout, is_for_people && profile.ghc.is_none(), out)
}

fn write_summary(
    tree: &Tree,
    names: &[Names],
    layout: &Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    const PERCENTAGES: usize = 14;
    let mut rows = prof::summary(tree, layout.detail);
    if let Some(sort) = layout.sort {
        let sums = tree.by_centre();
        rows.sort_by_cached_key(|&(centre, costs)| {
            sort.key(sums[centre].0, costs, &names[centre].label)
        });
    }
    let widths = layout.widths(rows.iter().map(|&(centre, _)| (&names[centre], 0)), 0);
    let widths = fit(Widths { id: 0, entries: 0, ..widths }, PERCENTAGES, tree, layout);
    widths.write_summary_heading(out)?;
    let libraries = tree.libraries_by(|node| tree.nodes[node].centre);
    for (centre, costs) in rows {
        let Names { label, module, source } = &names[centre];
        let names = Names {
            label: layout.shorten(label, widths.label),
            module: layout.shorten(module, widths.module),
            source: layout.shorten(source, widths.source),
        };
        let remark = went_into(libraries.get(&centre), costs, tree.total);
        layout.write_row(out, &remark, |row| {
            widths.write_summary_row(row, &names, costs, tree.total)
        })?;
    }
    Ok(())
}

fn write_tree(
    tree: &Tree,
    names: &[Names],
    layout: &Layout,
    may_fold: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    const PERCENTAGES: usize = 29;
    let mut rows = match layout.sort {
        None | Some(Sort::Entries) => prof::ghc_order(tree),
        Some(sort) => tree.in_order(|index| {
            let node = &tree.nodes[index];
            sort.key(node.entries, node.inherited, &names[node.centre].label)
        }),
    };
    let footnote = prune(tree, &mut rows, layout);
    let rows =
        match may_fold && layout.detail != Detail::Everything && layout.min_percent != Some(0.0) {
            true => plumbing::fold(tree, &rows),
            false => rows.into_iter().map(|(index, depth)| (index, depth, None)).collect(),
        };
    let entries = |index: usize| {
        if tree.accuracy.lacks_entries || tree.is_inlined(index) {
            return "-".into();
        }
        let node = &tree.nodes[index];
        format!(
            "{}{}",
            if tree.centres[node.centre].throttled { INEXACT } else { "" },
            node.entries
        )
    };
    let mut widths = layout.widths(
        rows.iter().map(|&(index, depth, _)| (&names[tree.nodes[index].centre], depth)),
        tree.last_number(),
    );
    if layout.width.is_some() {
        widths.entries =
            rows.iter().map(|&(index, ..)| entries(index).len()).fold("entries".len(), usize::max);
    }
    let widths = fit(widths, PERCENTAGES, tree, layout);
    widths.write_tree_heading(out)?;
    let deepest_indent = if layout.width.is_some() { widths.label / 2 } else { usize::MAX };
    let libraries = tree.libraries_by(|node| node);
    for (index, depth, chain) in rows {
        let (centre, is_chain) = (tree.nodes[index].centre, chain.is_some());
        let Names { label, module, source } = &names[centre];
        let [module, source] = [module, source].map(|it| if is_chain { "-" } else { it });
        // Of a function that is partly inlined, each row is one or the other.
        let is_mixed =
            tree.centres[centre].is_inlined && tree.centres[centre].kind != CentreKind::Inlined;
        let mark = if tree.is_inlined(index) { naming::INLINED } else { "" };
        let mixed = || {
            is_mixed
                .then(|| printable(&naming::readable(&tree.centres[centre])).into_owned() + mark)
        };
        let label = &chain.or_else(mixed).unwrap_or_else(|| label.clone());
        // Where there is no room to indent further, the depth is given as a number.
        let fits = depth <= deepest_indent || depth + display_width(label) <= widths.label;
        let indent = if fits {
            " ".repeat(depth)
        } else {
            format!("{:>deepest_indent$}", format!("[{depth}] "))
        };
        let room = widths.label.saturating_sub(indent.len());
        let label = if is_chain && layout.width.is_some() {
            plumbing::fitted(label, room)
        } else {
            layout.shorten(label, room)
        };
        let cells = [
            &*(indent + &label),
            &layout.shorten(module, widths.module),
            &layout.shorten(source, widths.source),
            &entries(index),
        ];
        let remark = went_into(libraries.get(&index), tree.nodes[index].individual, tree.total);
        layout.write_row(out, &remark, |row| widths.write_tree_row(row, tree, index, cells))?;
    }
    footnote.into_iter().try_for_each(|footnote| writeln!(out, "\n{footnote}"))
}

/// Adds the column of blocks if asked, and narrows or drops columns to fit the layout's width.
fn fit(mut widths: Widths, percentages: usize, tree: &Tree, layout: &Layout) -> Widths {
    const ROOMY_LABEL: usize = 48;
    const NARROWEST: usize = 12;
    const WIDEST_COLUMN: usize = 200;
    let total = tree.total;
    let digits = |number: u64| number.to_string().len();
    if tree.accuracy.is_rounded {
        widths.mark = ROUNDED;
    }
    if layout.blocks && !tree.accuracy.lacks_blocks {
        widths.blocks = digits(total[Measure::Blocks]).max("blocks".len());
    }
    let Some(limit) = layout.width else {
        // Nor should one very deep stack pad every other row.
        return Widths {
            label: widths.label.min(WIDEST_COLUMN),
            module: widths.module.min(WIDEST_COLUMN),
            ..widths
        };
    };
    widths.lacks_bytes = tree.accuracy.lacks_bytes;
    for (width, largest) in
        [(&mut widths.ticks, total[Measure::Time]), (&mut widths.bytes, total[Measure::Bytes])]
    {
        if *width > 0 {
            *width = (digits(largest) + widths.mark.len()).max("ticks".len());
        }
    }
    let taken = |width: usize| if width > 0 { width + 1 } else { 0 };
    let numbers = percentages
        + taken(widths.entries)
        + taken(taken(widths.ticks))
        + taken(widths.bytes)
        + taken(widths.blocks);
    let for_remarks = if tree.inside.is_empty() { 0 } else { (limit / 5).min(32) };
    let mut room = limit.saturating_sub(numbers + for_remarks).max(NARROWEST);
    let label = widths.label.min(ROOMY_LABEL).min(room);
    room -= label;
    // The other columns get what the label leaves, in order of use to the reader.
    let located = tree.centres.iter().filter(|centre| centre.source.is_some()).count();
    let mut others =
        [(&mut widths.source, 32), (&mut widths.module, 24), (&mut widths.id, NARROWEST)];
    if 2 * located < tree.centres.len() {
        others.swap(0, 1);
    }
    for (width, widest) in others {
        let granted = (*width).min(widest).min(room.saturating_sub(1));
        *width = if granted >= NARROWEST.min(*width) { granted } else { 0 };
        room -= taken(*width);
    }
    Widths { label: widths.label.min(label + room), ..widths }
}

/// Removes the rows that are too deep or too small, and says what they held.
fn prune(tree: &Tree, rows: &mut Vec<(usize, usize)>, layout: &Layout) -> Option<String> {
    /// With fewer ticks than this, time cannot tell what matters, so entries have a say.
    const FEW_TICKS: u64 = 50;
    let automatic =
        layout.width.is_some() && rows.len() > FEW_ROWS && layout.detail != Detail::Everything;
    let least = layout.min_percent.unwrap_or(if automatic { 1.0 } else { 0.0 });
    let mut entries: Vec<_> = tree.nodes.iter().map(|node| node.entries as f64).collect();
    (1..entries.len()).rev().for_each(|index| entries[tree.nodes[index].parent] += entries[index]);
    // A share that the user gives is one of those printed. Our own is of what a focus has left.
    let whole = if layout.min_percent.is_some() { tree.total } else { tree.nodes[0].inherited };
    let by_entries = layout.sort == Some(Sort::Entries)
        || layout.min_percent.is_none() && whole[Measure::Time] < FEW_TICKS;

    let (mut pruned, mut costs) = (0, Costs::default());
    rows.retain(|&(index, depth)| {
        let node = &tree.nodes[index];
        let (time, alloc) = node.inherited.percent_of(whole);
        let matters = time.max(alloc) >= least
            || by_entries && 100.0 * entries[index] >= least * entries[0].max(1.0)
            || layout.sort == Some(Sort::Blocks)
                && 100.0 * node.inherited[Measure::Blocks] as f64
                    >= least * whole[Measure::Blocks].max(1) as f64;
        let keep = depth == 0 || matters && layout.depth.is_none_or(|deepest| depth <= deepest);
        if !keep {
            pruned += 1;
            costs += node.individual;
        }
        keep
    });
    let (time, alloc) = costs.percent_of(tree.total);
    let remedy = if least > 0.0 {
        format!("\nSubtrees under {least}% are pruned; --min-percent 0 shows them.")
    } else {
        String::new()
    };
    let (pruned_text, all) = (with_commas(pruned), with_commas(tree.nodes.len() as u64));
    let alloc = if tree.accuracy.lacks_bytes {
        String::new()
    } else {
        format!(", {alloc:.1}% of allocation")
    };
    (pruned > 0).then(|| {
        format!("Pruned {pruned_text} of {all} stacks: {time:.1}% of time{alloc}.{remedy}")
    })
}
