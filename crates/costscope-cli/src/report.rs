//! `costscope report`

use crate::seeing::Usual;
use crate::{caveats, output, reading, style, units};
use anyhow::ensure;
use costscope_model::{Lens, Pattern};
use costscope_report::{self as report, Direction, Layout, Report, View};
use std::io::Write;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    Entries,
    Time,
    Alloc,
    Blocks,
    Name,
}

#[derive(clap::Args)]
#[command(after_help = "\
On a terminal the report fits the width and leaves out subtrees under 1%. In a pipe or file it has every row.

Examples:
  costscope report app.costscope --own
  costscope report app.costscope --waits
  costscope report app.costscope --lines --focus render
  costscope report app.costscope --sort time --depth 6
  costscope report app.costscope --focus parse -P
  costscope report app.costscope --callers memcpy")]
pub struct Arguments {
    #[command(flatten)]
    input: reading::Arguments,
    /// Add the number of blocks allocated
    #[arg(long, help_heading = "Layout")]
    blocks: bool,
    /// The order of rows [default: time, but entries within the tree]
    #[arg(long, value_name = "BY", help_heading = "Layout")]
    sort: Option<Sort>,
    /// Show the tree down to this many levels below MAIN
    #[arg(long, value_name = "N", help_heading = "Layout")]
    depth: Option<usize>,
    /// Prune subtrees with less than this share of both time and allocation
    #[arg(long, value_name = "PERCENT", value_parser = units::percent, help_heading = "Layout")]
    min_percent: Option<f64>,
    /// Lay out as for a terminal this wide; 0 cuts and prunes nothing
    #[arg(long, value_name = "COLUMNS", help_heading = "Layout")]
    width: Option<u16>,
    /// One row for each cost centre, with its entries and inherited costs; in a trace, with the spread of its durations
    #[arg(long, group = "view", help_heading = "Other views")]
    functions: bool,
    /// The hottest source lines, and the source of the hottest or the focused functions
    #[arg(long, group = "view", help_heading = "Other views")]
    lines: bool,
    /// Who calls the matching functions, and how often
    #[arg(long, value_name = "PAT", conflicts_with = "view", help_heading = "Other views")]
    callers: Option<Pattern>,
    /// What the matching functions call, and how often
    #[arg(long, value_name = "PAT", conflicts_with = "view", help_heading = "Other views")]
    callees: Option<Pattern>,
    /// Where threads were off the CPU and why, in your own code, with the holders of locks and any deadlock
    #[arg(long, group = "view", help_heading = "Other views")]
    waits: bool,
    /// The processes and threads, with their costs or, in an inspection, their stacks
    #[arg(long, group = "view", help_heading = "Other views")]
    threads: bool,
    /// The functions that could not be patched safely, each with its reason
    #[arg(long, group = "view", help_heading = "Other views")]
    unpatched: bool,
    /// Print the data of all these views as JSON, unpruned
    #[arg(long, conflicts_with_all = ["callers", "callees"], help_heading = "Other views")]
    json: bool,
}

impl Arguments {
    fn layout(&self) -> Layout {
        Layout {
            detail: self.input.detail(),
            blocks: self.blocks || matches!(self.sort, Some(Sort::Blocks)),
            sort: self.sort.map(|sort| match sort {
                Sort::Entries => report::Sort::Entries,
                Sort::Time => report::Sort::Time,
                Sort::Alloc => report::Sort::Alloc,
                Sort::Blocks => report::Sort::Blocks,
                Sort::Name => report::Sort::Name,
            }),
            depth: self.depth,
            min_percent: self.min_percent,
            width: style::width(self.width),
        }
    }

    fn view(&self) -> View {
        let neighbours = [(&self.callers, Direction::Callers), (&self.callees, Direction::Callees)];
        let neighbours: Vec<_> = neighbours
            .into_iter()
            .filter_map(|(pattern, direction)| Some((pattern.clone()?, direction)))
            .collect();
        match self {
            Self { json: true, .. } => View::Json { with_lines: self.lines },
            Self { lines: true, .. } => View::Lines,
            Self { waits: true, .. } => View::Waits,
            Self { threads: true, .. } => View::Threads,
            Self { unpatched: true, .. } => View::Unpatched,
            Self { functions: true, .. } => View::Functions,
            _ if neighbours.is_empty() => View::Overview,
            _ => View::Neighbours(neighbours),
        }
    }
}

pub fn report(arguments: Arguments) -> anyhow::Result<()> {
    let (input, view) = (&arguments.input, arguments.view());
    let (mut profile, times) = input.part.read(reading::GHC_TICK_NS)?;
    input.seeing.complete(&mut profile, arguments.lines);
    let view = if profile.is_inspection() && matches!(view, View::Overview) {
        View::Threads
    } else {
        view
    };
    ensure!(
        !profile.is_inspection() || !view.needs_costs(),
        "{} is an inspection, which has no time or allocation by function; use `why`, `heap` or `report --threads`",
        input.part.file.display()
    );
    ensure!(
        profile.has_costs() || !view.needs_costs(),
        "{} has no time or allocation by cost centre; run the program with +RTS -p for that",
        input.part.file.display()
    );
    let files = costscope_binary::SourceFiles::of(&profile);
    let is_a_table = matches!(view, View::Functions | View::Neighbours(_));
    let report = Report {
        profile: &profile,
        times: times.as_deref(),
        choice: input.choice(),
        lens: input.seeing.lens(if is_a_table { Usual::Inlined } else { Usual::Counted }),
        line_lens: Lens { lines: true, ..input.seeing.lens(Usual::Inlined) },
        wait_lens: Lens { lines: true, ..input.seeing.lens(Usual::Own) },
        sources: &|source| files.text(source),
        layout: arguments.layout(),
    };
    let out = &mut output::stdout(arguments.json || arguments.width == Some(0));
    let caveats = report.write(&view, out).map_err(caveats::cause)?;
    out.flush()?;
    caveats::tell_all(&caveats);
    Ok(())
}
