//! `costscope heap`, `why` and `census`

use crate::by::HeapBy;
use crate::seeing::{Seeing, Usual};
use crate::style::Style;
use crate::{caveats, output, reading};
use costscope_model::{Bands, Breakdown, HeapFilter, Lens, Pattern, Profile};
use costscope_report::{self as report, CensusChoice, HeapLayout, NoHeap, Question};
use std::borrow::Cow;
use std::io::Write;
use std::path::PathBuf;

/// The filters on heap blocks. Several of one option mean "or", and different options mean "and".
#[derive(clap::Args)]
#[group(skip)]
pub struct Filters {
    /// Only the blocks that a matching retainer holds, or UNREACHABLE or MANY
    #[arg(
        long,
        visible_alias = "retained-by",
        value_name = "PAT",
        help_heading = "Choosing blocks"
    )]
    retainer: Vec<Pattern>,
    /// Only the blocks of a matching type
    #[arg(long = "type", value_name = "PAT", help_heading = "Choosing blocks")]
    types: Vec<Pattern>,
    /// Only the blocks that a matching function allocated itself
    #[arg(long, alias = "cost-center", value_name = "PAT", help_heading = "Choosing blocks")]
    cost_centre: Vec<Pattern>,
    /// Only the blocks that a matching module allocated itself
    #[arg(long, value_name = "PAT", help_heading = "Choosing blocks")]
    module: Vec<Pattern>,
    /// Let stacks go on into standard containers, instead of ending with the function that used one
    #[arg(long, help_heading = "Choosing blocks")]
    containers: bool,
}

impl Filters {
    pub fn are_given(&self) -> bool {
        self.containers
            || [&self.retainer, &self.types, &self.cost_centre, &self.module]
                .iter()
                .any(|it| !it.is_empty())
    }

    /// A profile in the terms for its heap, with what the filters and other `subjects` ask about in sight.
    pub fn see(
        &self,
        profile: Profile,
        (seeing, usual): (&Seeing, Usual),
        subjects: &[Pattern],
        lines: bool,
    ) -> Profile {
        let subjects = [subjects, &self.cost_centre, &self.module].concat();
        let lens =
            Lens { lines, ..seeing.lens(if self.containers { Usual::Counted } else { usual }) };
        match profile.through(&lens.showing(&subjects, &profile)) {
            Cow::Owned(seen) => seen,
            Cow::Borrowed(_) => profile,
        }
    }

    pub fn for_profile(
        &self,
        profile: &Profile,
        focus: &[Pattern],
        processes: &[Pattern],
    ) -> anyhow::Result<HeapFilter> {
        Ok(HeapFilter {
            processes: report::matching_processes(profile, processes)?,
            centres: self.cost_centre.clone(),
            stacks: focus.to_vec(),
            modules: self.module.clone(),
            types: self.types.clone(),
            retainers: self.retainer.clone(),
            with_containers: self.containers,
        })
    }
}

#[derive(clap::Args)]
#[group(skip)]
struct Input {
    /// A recording made by `costscope run --heap` or `--retainers` or by `inspect`, a core file, or GHC's .hp or .eventlog file
    file: PathBuf,
    #[command(flatten)]
    filters: Filters,
    /// Only the blocks whose allocating stack passes through a matching function or module
    #[arg(long, value_name = "PAT", help_heading = "Choosing blocks")]
    focus: Vec<Pattern>,
    /// Only this process
    #[arg(long, visible_alias = "pid", value_name = "PID|NAME", help_heading = "Choosing blocks")]
    process: Vec<Pattern>,
    /// Leave nothing out, however small
    #[arg(long, short, help_heading = "Layout")]
    all: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    seeing: Seeing,
    /// Print all of it as JSON
    #[arg(long, help_heading = "Layout")]
    json: bool,
}

impl Input {
    fn usual(&self) -> Usual {
        if self.json { Usual::Counted } else { Usual::Own }
    }

    fn read(
        &self,
        subject: Option<&Pattern>,
        (usual, lines): (Usual, bool),
    ) -> anyhow::Result<(Profile, HeapFilter)> {
        let mut profile = reading::read(&self.file)?;
        self.seeing.complete(&mut profile, false);
        let subjects: Vec<_> = self.focus.iter().chain(subject).cloned().collect();
        let profile = self.filters.see(profile, (&self.seeing, usual), &subjects, lines);
        let filter = self.filters.for_profile(&profile, &self.focus, &self.process)?;
        Ok((profile, filter))
    }
}

/// Checks that the file has this breakdown. If not, prints its caveats, which often say why.
pub fn check(profile: &Profile, filter: &HeapFilter, by: Breakdown) -> Result<(), NoHeap> {
    report::check_heap(profile, filter, by)
        .inspect_err(|_| caveats::tell_all(&report::heap_caveats(profile, filter)))
}

#[derive(clap::Args)]
#[command(after_help = "\
Several of one filter mean \"or\", and different filters mean \"and\". On a terminal the table has 20 bands. In a pipe or file it is whole.

Examples:
  costscope heap app.costscope --by retainer
  costscope heap app.costscope --by rss
  costscope heap app.costscope --lifetimes
  costscope heap app.costscope --by type --retainer CACHE
  costscope heap app.costscope --by cost-centre --retainer UNREACHABLE")]
pub struct HeapArguments {
    #[command(flatten)]
    input: Input,
    /// What the bands are [default: that of GHC's file; retainer if the recording has that; else cost-centre]
    #[arg(long, value_name = "WHAT")]
    by: Option<HeapBy>,
    /// List this many bands, the last of which sums the rest
    #[arg(long, value_name = "N", conflicts_with = "all", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Layout")]
    bands: Option<u32>,
    /// List the censuses instead, each with its total and its number of retainer sets
    #[arg(long, conflicts_with = "by")]
    censuses: bool,
    /// List each allocating stack's blocks instead: their sizes, their ages when freed, and what realloc copied
    #[arg(long, conflicts_with_all = ["by", "censuses"])]
    lifetimes: bool,
}

pub fn heap(
    HeapArguments { input, by, bands, censuses, lifetimes }: HeapArguments,
) -> anyhow::Result<()> {
    let (profile, filter) =
        input.read(None, (if lifetimes { Usual::Own } else { input.usual() }, false))?;
    let by = by.map_or(report::usual_breakdown(&profile), Breakdown::from);
    if lifetimes {
        report::check_lifetimes(&profile, &filter)?;
    } else {
        check(&profile, &filter, by)?;
    }
    let (out, width) =
        (&mut output::stdout(input.json || input.style.cuts_nothing()), input.style.width());
    let mut layout = HeapLayout::new(input.style.sizes(), width, input.all);
    layout.max_bands = bands.map(|most| most as usize).or(layout.max_bands);
    let bands = || Bands::new(&profile, by, &filter);
    match (input.json, lifetimes) {
        (true, true) => report::json::write_lifetimes(&profile, &filter, out)?,
        (true, false) => report::json::write_heap(&profile, &bands(), &filter, out)?,
        (false, true) => report::write_lifetimes(&profile, &filter, &layout, out)?,
        _ if censuses => report::write_censuses(&profile, &filter, layout.sizes, width, out)?,
        _ => report::write_bands(&profile, &bands(), &filter, &layout, out)?,
    }
    out.flush()?;
    caveats::tell_all(&report::heap_caveats(&profile, &filter));
    Ok(())
}

#[derive(clap::Args)]
#[command(after_help = "\
A root retains what would be freed without it. Each line starts with all that lies there or further on. \
In a path, [*] is any item, [key] any key, {f} the state of async fn f, and ? a guess.

Examples:
  costscope why app.costscope
  costscope why app.costscope CACHE
  costscope why app.costscope 'CACHE .entries[*] .body'
  costscope why app.costscope --since first --census last")]
pub struct WhyArguments {
    #[command(flatten)]
    input: Input,
    /// A holder, field, type or allocating function, or a branch's path [default: the largest holders]
    pattern: Option<Pattern>,
    /// Which census: largest, first, last, its number, or a time such as 2.5s [default: largest]
    #[arg(long, visible_alias = "at", value_name = "WHICH")]
    census: Option<CensusChoice>,
    /// Show what has grown since this census
    #[arg(long, value_name = "WHICH")]
    since: Option<CensusChoice>,
}

pub fn why(WhyArguments { input, pattern, census, since }: WhyArguments) -> anyhow::Result<()> {
    let (profile, filter) = input.read(pattern.as_ref(), (input.usual(), true))?;
    check(&profile, &filter, Breakdown::Retainer)?;
    let (sizes, width) = (input.style.sizes(), input.style.width());
    let question = Question { pattern, census, since, is_limited: !input.all, sizes, width };
    let out = &mut output::stdout(input.json || input.style.cuts_nothing());
    let write = if input.json { report::write_why_json } else { report::write_why };
    match write(&profile, &filter, &question, out) {
        Err(NoHeap::Io(error)) => return Err(error.into()),
        answered => answered?,
    }
    out.flush()?;
    caveats::tell_all(&report::heap_caveats(&profile, &filter));
    Ok(())
}
