//! The report that `+RTS -p`, `-P` and `-pa` write.

use crate::marked_label;
use costscope_model::{CostCentre, Costs, Measure, Profile, SetId, Tree};
use costscope_text::{printable, with_commas};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Detail {
    #[default]
    Percentages,
    /// Percentages, ticks and bytes.
    Amounts,
    /// Amounts, and every cost centre in the summary.
    Everything,
}

/// The text columns of a cost centre.
#[derive(Clone, Debug)]
pub struct Names {
    pub label: String,
    pub module: String,
    pub source: String,
}

impl Names {
    pub fn of(centre: &CostCentre) -> Self {
        let text = |text: &str| printable(text).into_owned();
        Self {
            label: text(&centre.label),
            module: text(&centre.module),
            source: text(&centre.position()),
        }
    }
}

/// The widths of the columns that are not fixed. A width of 0 leaves the column out.
#[derive(Clone, Copy, Debug)]
pub struct Widths {
    pub label: usize,
    pub module: usize,
    pub source: usize,
    pub id: usize,
    pub entries: usize,
    pub ticks: usize,
    pub bytes: usize,
    /// The width of the column of blocks, which GHC does not have.
    pub blocks: usize,
    /// What goes before ticks and bytes, to say that they are not exact.
    pub mark: &'static str,
    /// Whether a dash stands for each share of the allocation, which was not seen.
    pub lacks_bytes: bool,
    /// Gives the number of columns that a name takes.
    pub ruler: fn(&str) -> usize,
}

impl Widths {
    /// GHC's widths for rows with these names and indents.
    pub fn new<'a>(
        rows: impl Iterator<Item = (&'a Names, usize)>,
        last_id: u64,
        detail: Detail,
        ruler: fn(&str) -> usize,
    ) -> Self {
        let (ticks, bytes) = if detail == Detail::Percentages { (0, 0) } else { (5, 9) };
        let id = last_id.to_string().len().max(3);
        let headings = Self {
            label: 11,
            module: 6,
            source: 3,
            id,
            entries: 11,
            ticks,
            bytes,
            blocks: 0,
            mark: "",
            lacks_bytes: false,
            ruler,
        };
        rows.fold(headings, |widths, (names, indent)| Self {
            label: widths.label.max(indent + ruler(&names.label)),
            module: widths.module.max(ruler(&names.module)),
            source: widths.source.max(ruler(&names.source)),
            ..widths
        })
    }

    fn write_names(
        &self,
        out: &mut impl Write,
        label: &str,
        module: &str,
        source: &str,
    ) -> io::Result<()> {
        // `{:width$}` cannot pad beyond 65,535, and C++ names do get longer than that.
        let pad = |text: &str, width: usize| " ".repeat(width.saturating_sub((self.ruler)(text)));
        write!(out, "{label}{}", pad(label, self.label))?;
        let mut others = [(module, self.module), (source, self.source)]
            .into_iter()
            .filter(|&(_, width)| width > 0);
        others.try_for_each(|(text, width)| write!(out, " {text}{}", pad(text, width)))
    }

    fn write_amounts(
        &self,
        out: &mut impl Write,
        [ticks, bytes, blocks]: [&dyn std::fmt::Display; 3],
    ) -> io::Result<()> {
        for (gap, amount, width) in
            [("  ", ticks, self.ticks), (" ", bytes, self.bytes), (" ", blocks, self.blocks)]
        {
            if width > 0 {
                write!(out, "{gap}{amount:>width$}")?;
            }
        }
        writeln!(out)
    }

    fn write_costs(&self, out: &mut impl Write, costs: Costs) -> io::Result<()> {
        if self.mark.is_empty() {
            return self.write_amounts(
                out,
                [&costs[Measure::Time], &costs[Measure::Bytes], &costs[Measure::Blocks]],
            );
        }
        let [ticks, bytes] =
            [costs[Measure::Time], costs[Measure::Bytes]].map(|it| format!("{}{it}", self.mark));
        self.write_amounts(out, [&ticks, &bytes, &costs[Measure::Blocks]])
    }

    fn shares(&self, costs: Costs, total: Costs) -> [String; 2] {
        let (time, alloc) = costs.percent_of(total);
        [format!("{time:.1}"), if self.lacks_bytes { "-".into() } else { format!("{alloc:.1}") }]
    }

    pub fn write_summary_heading(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_names(out, "COST CENTRE", "MODULE", "SRC")?;
        write!(out, " {:>6} {:>6}", "%time", "%alloc")?;
        self.write_amounts(out, [&"ticks", &"bytes", &"blocks"])?;
        writeln!(out)
    }

    pub fn write_summary_row(
        &self,
        out: &mut impl Write,
        names: &Names,
        costs: Costs,
        total: Costs,
    ) -> io::Result<()> {
        self.write_names(out, &names.label, &names.module, &names.source)?;
        let [time, alloc] = self.shares(costs, total);
        write!(out, " {time:>6} {alloc:>6}")?;
        self.write_costs(out, costs)
    }

    fn write_id_and_entries(
        &self,
        out: &mut impl Write,
        id: &str,
        entries: &str,
    ) -> io::Result<()> {
        if self.id > 0 {
            write!(out, " {id:>0$}", self.id)?;
        }
        write!(out, " {entries:>0$}", self.entries)
    }

    pub fn write_tree_heading(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_names(out, "", "", "")?;
        self.write_id_and_entries(out, "", "")?;
        writeln!(out, "  {:>12}   {:>12}", "individual", "inherited")?;
        self.write_names(out, "COST CENTRE", "MODULE", "SRC")?;
        self.write_id_and_entries(out, &format!("{:<1$}", "no.", self.id), "entries")?;
        write!(out, "  %time %alloc   %time %alloc")?;
        self.write_amounts(out, [&"ticks", &"bytes", &"blocks"])?;
        writeln!(out)
    }

    /// Writes one row of the tree. `label` includes the indent.
    pub fn write_tree_row(
        &self,
        out: &mut impl Write,
        tree: &Tree,
        index: usize,
        [label, module, source, entries]: [&str; 4],
    ) -> io::Result<()> {
        let node = &tree.nodes[index];
        self.write_names(out, label, module, source)?;
        self.write_id_and_entries(out, &tree.number(index).to_string(), entries)?;
        let [time, alloc] = self.shares(node.individual, tree.total);
        let [all_time, all_alloc] = self.shares(node.inherited, tree.total);
        write!(out, "  {time:>5}  {alloc:>5}   {all_time:>5}  {all_alloc:>5}")?;
        self.write_costs(out, node.individual)
    }
}

/// Writes the title and totals. `state` is `Final` in all of GHC's reports. Without `bytes`, the
/// allocation is said to be unknown.
pub fn write_header(
    out: &mut impl Write,
    profile: &Profile,
    (ticks, bytes): (u64, Option<u64>),
    state: &str,
    command: &str,
) -> io::Result<()> {
    writeln!(
        out,
        "\t{} Time and Allocation Profiling Report  ({state})\n",
        super::end_time(profile)
    )?;
    writeln!(out, "\t   {command}\n")?;
    let processors = profile.ghc.as_ref().map_or(1, |file| file.processors.max(1));
    let seconds = profile.run.seconds(ticks) / f64::from(processors);
    let (interval, plural) = (profile.run.tick_ns / 1000, if processors > 1 { "s" } else { "" });
    writeln!(
        out,
        "\ttotal time  = {seconds:11.2} secs   ({} ticks @ {interval} us, {processors} processor{plural})",
        ticks
    )?;
    let Some(bytes) = bytes else { return writeln!(out, "\ttotal alloc = {:>11}\n", "not seen") };
    writeln!(
        out,
        "\ttotal alloc = {:>11} bytes  (excludes profiling overheads)\n",
        with_commas(bytes)
    )
}

/// The centres that the summary lists, with their individual costs, in its order.
pub fn summary(tree: &Tree, detail: Detail) -> Vec<(usize, Costs)> {
    let stated: FxHashMap<_, _> =
        tree.stated.iter().enumerate().map(|(at, row)| (row.0, at)).collect();
    let is_listed = |&(centre, costs): &(usize, Costs)| match detail {
        Detail::Everything => true,
        _ if tree.accuracy.is_rounded && !stated.is_empty() => stated.contains_key(&centre),
        _ => costs.stands_out_in(tree.total),
    };
    let all = tree.by_centre().into_iter().map(|(_, costs)| costs).enumerate();
    let mut rows: Vec<_> = all.filter(is_listed).collect();
    rows.sort_by_key(|&(centre, costs)| {
        (
            Reverse(costs[Measure::Time]),
            stated.get(&centre).copied().unwrap_or(usize::MAX),
            Reverse(centre),
        )
    });
    rows
}

/// Each node with its depth. Siblings go by entries, then by label, then newest first.
pub fn ghc_order(tree: &Tree) -> Vec<(usize, usize)> {
    tree.in_order(|index| {
        let node = &tree.nodes[index];
        (Reverse(node.entries), &tree.centres[node.centre].label, Reverse(tree.number(index)))
    })
}

/// GHC pads names by code points, however wide they look, and readers of its files count on that.
fn code_points(text: &str) -> usize {
    text.chars().count()
}

pub fn write(
    profile: &Profile,
    tree: &Tree,
    detail: Detail,
    out: &mut impl Write,
) -> io::Result<()> {
    let flag = match detail {
        Detail::Percentages => "-p",
        Detail::Amounts => "-P",
        Detail::Everything => "-pa",
    };
    let arguments: String =
        profile.run.command.iter().skip(1).map(|argument| format!(" {argument}")).collect();
    let command = format!("{} +RTS {flag} -RTS{arguments}", profile.run.program_name());
    write_header(
        out,
        profile,
        (tree.total[Measure::Time], Some(tree.total[Measure::Bytes])),
        "Final",
        &printable(&command),
    )?;

    // GHC's labels and modules have no spaces, and the tools that read this file split rows on them.
    let word = |text: &str| printable(text).replace(' ', "_");
    let names = tree.centres.iter().map(|centre| Names {
        label: word(&marked_label(centre)),
        module: word(&centre.module),
        ..Names::of(centre)
    });
    let names: Vec<_> = names.collect();

    let rows = summary(tree, detail);
    let widths =
        Widths::new(rows.iter().map(|&(centre, _)| (&names[centre], 0)), 0, detail, code_points);
    widths.write_summary_heading(out)?;
    for (centre, costs) in rows {
        widths.write_summary_row(out, &names[centre], costs, tree.total)?;
    }
    writeln!(out, "\n")?;

    let rows = ghc_order(tree);
    let widths = Widths::new(
        rows.iter().map(|&(index, depth)| (&names[tree.nodes[index].centre], depth)),
        tree.last_number(),
        detail,
        code_points,
    );
    widths.write_tree_heading(out)?;
    for (index, depth) in rows {
        let node = &tree.nodes[index];
        let Names { label, module, source } = &names[node.centre];
        widths.write_tree_row(
            out,
            tree,
            index,
            [&(" ".repeat(depth) + label), module, source, &node.entries.to_string()],
        )?;
    }
    write_retainer_sets(profile, out)
}

/// The members of every set that has held bytes, as `+RTS -hr` ends its report.
pub fn write_retainer_sets(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let names = &profile.heap.names;
    let listed = profile.ghc.as_ref().map_or(&[][..], |file| &file.retainer_sets);
    if !names.sets.is_empty() || !listed.is_empty() {
        writeln!(out, "\nRetainer sets created during profiling:")?;
    }
    for set in listed {
        writeln!(out, "SET {} = {{<{}>}}", set.id, printable(&set.members.join(">, <")))?;
    }
    for (set, id) in names.sets.iter().zip((0..).map(SetId)) {
        let members =
            set.members().iter().map(|member| names.retainers[member.index()].to_string());
        let members = members.chain(set.special_name().map(String::from));
        let members: Vec<_> = members.map(|member| format!("<{}>", printable(&member))).collect();
        writeln!(out, "SET {} = {{{}}}", id.number(), members.join(", "))?;
    }
    Ok(())
}
