//! `costscope report`

use crate::{caveats, heap, reading, style, units};
use anyhow::ensure;
use costscope_model::{Bands, HeapFilter, Pattern, Tree, TreeOptions};
use costscope_report::{self as report, Direction, Layout, Sizes};
use std::io::{self, BufWriter, Write};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    Entries,
    Time,
    Alloc,
    Name,
}

#[derive(clap::Args)]
#[command(after_help = "\
On a terminal the report fits the width and leaves out subtrees under 1%. In a pipe or file it is whole.

Examples:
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
    /// Who calls the matching functions, and how often
    #[arg(long, value_name = "PAT", conflicts_with = "view", help_heading = "Other views")]
    callers: Option<Pattern>,
    /// What the matching functions call, and how often
    #[arg(long, value_name = "PAT", conflicts_with = "view", help_heading = "Other views")]
    callees: Option<Pattern>,
    /// The processes and threads, with their costs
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
            blocks: self.blocks,
            sort: self.sort.map(|sort| match sort {
                Sort::Entries => report::Sort::Entries,
                Sort::Time => report::Sort::Time,
                Sort::Alloc => report::Sort::Alloc,
                Sort::Name => report::Sort::Name,
            }),
            depth: self.depth,
            min_percent: self.min_percent,
            width: style::width(self.width),
        }
    }
}

pub fn report(arguments: Arguments) -> anyhow::Result<()> {
    let (profile, times) = arguments.input.part.read(reading::GHC_TICK_NS)?;
    let tree = if profile.has_costs() {
        arguments.input.tree(&profile)?
    } else {
        Tree::new(&profile, &TreeOptions::default())
    };
    let layout = arguments.layout();
    let out = &mut BufWriter::new(io::stdout().lock());
    let neighbours =
        [(&arguments.callers, Direction::Callers), (&arguments.callees, Direction::Callees)];
    let neighbours: Vec<_> = neighbours
        .into_iter()
        .filter_map(|(pattern, direction)| Some((pattern.as_ref()?, direction)))
        .collect();
    let is_plain = !arguments.functions && neighbours.is_empty();
    ensure!(
        profile.has_costs() || is_plain || arguments.json,
        "{} has no time or allocation by cost centre; run the program with +RTS -p for that",
        arguments.input.part.file.display()
    );
    if arguments.json {
        report::json::write_report(&profile, &tree, times.as_deref().unwrap_or_default(), out)?;
    } else if arguments.threads {
        report::write_threads(&profile, layout.width, out)?;
    } else if arguments.unpatched {
        report::write_unpatched(&profile, out)?;
    } else if let Some(times) = times.as_ref().filter(|_| arguments.functions) {
        report::write_times(&profile, times, &layout, out)?;
    } else if arguments.functions {
        report::write_functions(&tree, &layout, out)?;
    } else if neighbours.is_empty() {
        let processes = report::matching_processes(&profile, &arguments.input.part.process)?;
        let filter = HeapFilter { processes, ..HeapFilter::default() };
        if profile.has_costs() {
            report::write_cost_centres(&profile, &tree, &layout, out)?;
        } else if let (Some(&by), None) = (profile.breakdowns().first(), profile.ghc_runtime()) {
            let filter =
                HeapFilter { stacks: arguments.input.part.focus.clone(), ..filter.clone() };
            heap::check(&profile, &filter, by)?;
            let layout = heap::layout(Sizes::Rounded, layout.width, arguments.input.all);
            report::write_bands(
                &profile,
                &Bands::new(&profile, by, &filter),
                &filter,
                &layout,
                out,
            )?;
        }
        if let Some(times) = &times {
            writeln!(out, "\n")?;
            report::write_times(&profile, times, &layout, out)?;
        }
        if profile.has_costs() && profile.ghc_runtime().is_some() {
            writeln!(out, "\n")?;
        }
        report::write_runtime(&profile, layout.width, out)?;
        report::write_heap_appendix(&profile, &filter, layout.width, out)?;
    }
    for (pattern, direction) in neighbours {
        let centres = report::matching_centres(&tree, pattern)?;
        report::write_neighbours(&tree, &centres, direction, &layout, out)?;
    }
    out.flush()?;
    caveats::tell_all(&report::all_caveats(&profile, &tree));
    Ok(())
}
