//! The totals, and then the largest changes of each measure.

use super::{amount, percent};
use crate::Sizes;
use crate::fit::shorten;
use crate::table::{ROUNDED, Table, label_and_place};
use costscope_model::{Breakdown, Comparison, Measure, naming};
use costscope_text::{counted, display_width, printable};
use std::cmp::Reverse;
use std::io::{self, Write};

#[derive(Clone, Copy)]
pub struct DiffLayout {
    /// The most rows in each table.
    pub top: usize,
    pub sizes: Sizes,
    pub width: Option<usize>,
}

const HEADINGS: [&str; 4] = ["old", "new", "change", "%"];

fn cells(
    measure: Measure,
    amounts @ [old, new]: [u64; 2],
    sizes: Sizes,
    mark: &str,
) -> [String; 4] {
    let sign = crate::table::sign(old, new);
    let share = match percent(amounts) {
        _ if old == new => "0%".into(),
        None => "new".into(),
        Some(_) if new == 0 => "gone".into(),
        Some(percent) if percent.abs() < 0.05 => format!("{sign}<0.1%"),
        Some(percent) => format!("{percent:+.1}%"),
    };
    let [old, new, change] = [old, new, old.abs_diff(new)].map(|it| amount(measure, it, sizes));
    [format!("{mark}{old}"), format!("{mark}{new}"), format!("{mark}{sign}{change}"), share]
}

fn title(measure: Measure) -> &'static str {
    match measure {
        Measure::Time => "Time",
        Measure::Entries => "Entries",
        Measure::Bytes => "Allocation",
        Measure::Blocks => "Blocks allocated",
        Measure::Live => "Retained bytes",
        Measure::Wait => "Waits",
        Measure::Wall => "Wall time",
    }
}

struct Section<'a> {
    comparison: &'a Comparison,
    measure: Measure,
    layout: &'a DiffLayout,
}

impl Section<'_> {
    /// Writes a table of the rows that changed by more than noise, and says whether there were any.
    fn write(
        &self,
        noun: &str,
        headings: &[&str],
        amounts: impl Iterator<Item = [u64; 2]>,
        names: impl Fn(usize) -> Vec<String>,
        out: &mut impl Write,
    ) -> io::Result<bool> {
        let &Self { comparison, measure, layout } = self;
        let differing = amounts.enumerate().filter(|(_, [old, new])| old != new);
        let (mut rows, noisy): (Vec<_>, Vec<_>) =
            differing.partition(|row| comparison.has_changed(measure, row.1));
        if rows.is_empty() {
            return Ok(false);
        }
        rows.sort_by_key(|&(_, [old, new])| Reverse(old.abs_diff(new)));
        let is_rounded = comparison.accuracies.iter().any(|it| it.is_rounded)
            && matches!(measure, Measure::Time | Measure::Bytes);
        let mut table = Table::new(&HEADINGS, headings);
        for &(index, amounts) in rows.iter().take(layout.top) {
            let mark = if is_rounded { ROUNDED } else { "" };
            table.push(cells(measure, amounts, layout.sizes, mark).into_iter().chain(names(index)));
        }
        writeln!(out, "\n{} by {noun}", title(measure))?;
        table.write(out, layout.width)?;
        if let more @ 1.. = rows.len().saturating_sub(layout.top) {
            writeln!(out, "And {}; --all lists them.", counted(more, "smaller change"))?;
        }
        if !noisy.is_empty() {
            writeln!(out, "Left out as noise: {}.", counted(noisy.len(), "difference"))?;
        }
        Ok(true)
    }

    /// A node's stack, innermost first, and without the outer end if it is long.
    fn stack(&self, node: usize) -> String {
        const NUMBERS: usize = 46;
        let most = self.layout.width.map_or(usize::MAX, |width| (width / 30).max(2));
        let room =
            self.layout.width.map_or(usize::MAX, |width| width.saturating_sub(NUMBERS).max(20));
        let mut centres = self.comparison.stack(node).peekable();
        let mut text = centres
            .next()
            .map(|it| shorten(&naming::readable(it), room.saturating_sub(4)))
            .unwrap_or_default();
        for _ in 1..most {
            let label = centres.peek().map(|it| shorten(&naming::readable(it), room / 2));
            let Some(label) =
                label.filter(|it| display_width(&text) + display_width(it) + 7 <= room)
            else {
                break;
            };
            text += &format!(" < {label}");
            centres.next();
        }
        text + if centres.peek().is_some() { " < …" } else { "" }
    }
}

fn write_totals(
    comparison: &Comparison,
    layout: &DiffLayout,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut totals = Table::new(&HEADINGS, &["TOTAL"]);
    for &measure in &comparison.measures {
        let (amounts @ [old, new], noise) =
            (comparison.total[measure], comparison.total_noise(measure));
        let remark = match old.abs_diff(new) {
            _ if noise == 0 => String::new(),
            change => {
                let side = if change > noise { "beyond" } else { "within" };
                let cause = if measure.is_duration() { "sampling" } else { "rounding" };
                format!(", {side} {cause} noise of ±{}", amount(measure, noise, layout.sizes))
            }
        };
        totals.push(
            cells(measure, amounts, layout.sizes, "")
                .into_iter()
                .chain([format!("{}{remark}", measure.name())]),
        );
    }
    totals.write(out, layout.width)
}

/// Writes the totals of `whole`, and the tables of `comparison`, which may be of own code only.
pub fn write_text(
    whole: &Comparison,
    comparison: &Comparison,
    layout: &DiffLayout,
    out: &mut impl Write,
) -> io::Result<()> {
    write_totals(whole, layout, out)?;
    let mut has_changes = false;
    // Blocks mostly say what bytes do.
    let bytes_are_same =
        comparison.functions.iter().all(|it| it[Measure::Bytes][0] == it[Measure::Bytes][1]);
    // Wall time is that of the two other sections, and of idle threads.
    let has_section =
        |&&it: &&Measure| it != Measure::Wall && (it != Measure::Blocks || bytes_are_same);
    for &measure in comparison.measures.iter().filter(has_section) {
        let section = Section { comparison, measure, layout };
        let compared = |centre: usize, amounts: [u64; 2]| {
            if measure == Measure::Entries && comparison.inlining_differs[centre] {
                [0; 2]
            } else {
                amounts
            }
        };
        let functions =
            comparison.functions.iter().enumerate().map(|(at, it)| compared(at, it[measure]));
        if measure == Measure::Live && comparison.live_breakdown != Breakdown::CostCentre {
            let name = |centre: usize| vec![comparison.centres[centre].label.clone()];
            has_changes |=
                section.write(comparison.live_breakdown.name(), &["BAND"], functions, name, out)?;
            continue;
        }
        let names = |centre: usize| label_and_place(&comparison.centres[centre]).into();
        let has_rows = section.write("function", &["COST CENTRE", "SRC"], functions, names, out)?;
        let [old, new] = whole.total[measure];
        let are_all_compared = !comparison.inlining_differs.contains(&true);
        if !has_rows
            && are_all_compared
            && comparison.is_own_code
            && measure == Measure::Entries
            && old != new
        {
            writeln!(
                out,
                "\nEntries changed only outside your own functions; --all-code says where."
            )?;
            has_changes = true;
        }
        has_changes |= has_rows;
        let stacks = comparison.nodes.iter().map(|it| compared(it.centre, it.individual[measure]));
        has_changes |=
            section.write("stack", &["STACK"], stacks, |node| vec![section.stack(node)], out)?;
    }
    let (section, holders) =
        (Section { comparison, measure: Measure::Live, layout }, &comparison.holders);
    let name = |at: usize| vec![holders[at].0.clone()];
    has_changes |=
        section.write("holder", &["RETAINER SET"], holders.iter().map(|it| it.1), name, out)?;
    let (paths, name) = (&comparison.paths, |at: usize| vec![comparison.paths[at].0.clone()]);
    has_changes |= section.write("path", &["PATH"], paths.iter().map(|it| it.1), name, out)?;
    if !has_changes && !paths.is_empty() {
        writeln!(out, "\nNo holder has changed.")?;
    } else if !has_changes {
        writeln!(out, "\nNo function or stack has changed by more than noise.")?;
    }
    let moved: Vec<_> =
        comparison.centres.iter().zip(&comparison.inlining_differs).filter(|it| *it.1).collect();
    if let Some((first, _)) = moved.first() {
        let (label, count) =
            (shorten(&printable(&naming::readable(first)), 60), counted(moved.len(), "function"));
        writeln!(
            out,
            "\nEntries are not compared for {count} that only one build inlines, such as {label}."
        )?;
    }
    if comparison.is_own_code {
        writeln!(
            out,
            "\nLibrary code is charged to its nearest own caller; --all-code lists it apart."
        )?;
        if has_changes {
            writeln!(
                out,
                "For a function's lines: costscope report FILE --own --lines --focus NAME"
            )?;
        }
    }
    Ok(())
}
