//! `costscope export`

use crate::by::{By, Census};
use crate::playing::{self, Limits};
use crate::seeing::Usual;
use crate::{caveats, heap, output, reading, units, usage_error};
use costscope_formats::{
    Export, callgrind, ctf, firefox, folded, ghc, perfetto, pprof, speedscope,
};
use costscope_model::{Bands, Breakdown, Lens, Measure, Profile, Tree, TreeOptions, WithWaits};
use costscope_report::{Choice, Layering, Playback, chosen_measure, usual_breakdown};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// GHC's .prof text (+RTS -p, or with -P or --all those reports)
    GhcProf,
    /// GHC's JSON (+RTS -pj), which has the overhead and every cost centre
    GhcJson,
    /// One line for each stack, for flame graph tools
    Folded,
    /// Gzipped protobuf, for go tool pprof, Pyroscope and Parca
    Pprof,
    /// For profiler.firefox.com, with a track for each thread
    Firefox,
    /// For speedscope.app
    Speedscope,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// GHC's heap profile, for hp2ps
    Hp,
    /// The heap as a stacked chart
    Svg,
    /// A trace as a CTF 1.8 folder with LTTng's events, for babeltrace2 and Trace Compass
    Ctf,
    /// A trace as Perfetto's protobuf, for ui.perfetto.dev
    Perfetto,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// The band with the highest peak at the bottom
    Peak,
    /// The largest on top, as hp2ps has it
    #[value(alias = "size")]
    Area,
    /// The roughest on top (hp2ps -d)
    Deviation,
    /// By label, from the top (hp2ps -i-)
    Name,
}

/// The options of the heap's chart, which follow those of hp2ps.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Chart")]
struct Chart {
    /// Draw this many bands, the last of which sums the rest; 0 draws all
    #[arg(long, short = 'm', value_name = "N", default_value = "16")]
    bands: usize,
    /// Count among the rest the smallest bands that together stay under this share of the area
    #[arg(long, short = 't', value_name = "PERCENT", default_value = "0", value_parser = units::percent)]
    threshold: f64,
    /// How to stack the bands [default: area for GHC's files, else peak]
    #[arg(long, value_name = "BY")]
    order: Option<Order>,
    /// Stack them the other way up
    #[arg(long)]
    reverse: bool,
}

impl Chart {
    fn layering(&self, profile: &Profile) -> Layering {
        use costscope_report::Order::*;
        let order = match self.order {
            None if profile.ghc.is_some() => Area,
            None | Some(Order::Peak) => Peak,
            Some(Order::Area) => Area,
            Some(Order::Deviation) => Deviation,
            Some(Order::Name) => Name,
        };
        let max_bands = Some(self.bands).filter(|&most| most > 0);
        Layering { max_bands, threshold_percent: self.threshold, order, is_reversed: self.reverse }
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The format to write
    #[arg(long, value_name = "FORMAT")]
    to: Format,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// What stacks are weighed by [default: time], or what the heap's bands are [default: as for `heap`].
    /// By retainer, stacks are the ways from the roots to the blocks
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    /// Cut the labels of a .hp file to this many bytes, as GHC's -L does [default: no limit]
    #[arg(short = 'L', long = "label-length", value_name = "N", value_parser = clap::value_parser!(u32).range(5..))]
    label_length: Option<u32>,
    /// Which census of each process gives the live bytes of stacks
    #[arg(long, value_name = "WHICH", default_value = "largest")]
    census: Census,
    #[command(flatten)]
    input: reading::Arguments,
    #[command(flatten)]
    filters: heap::Filters,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    chart: Chart,
}

pub fn export(arguments: Arguments) -> anyhow::Result<()> {
    let is_heap = matches!(arguments.to, Format::Hp | Format::Svg);
    let is_events = matches!(arguments.to, Format::Ctf | Format::Perfetto);
    let (measure, breakdown) = match arguments.by {
        Some(By::Stacks(measure)) => (Some(measure), None),
        Some(By::Heap(by)) => (None, Some(Breakdown::from(by))),
        None => (None, None),
    };
    let takes_holders = matches!(arguments.to, Format::Folded | Format::Pprof | Format::Speedscope);
    let is_holders = takes_holders && breakdown == Some(Breakdown::Retainer);
    if is_heap && measure.is_some() {
        return Err(usage_error(
            "the heap can be broken down --by cost-centre, module, type or retainer",
        ));
    } else if (is_heap || is_holders) && !arguments.input.part.thread.is_empty() {
        return Err(usage_error(
            "the heap belongs to a process, not a thread; choose with --process or --focus",
        ));
    } else if !is_heap && !is_holders && (breakdown.is_some() || arguments.filters.are_given()) {
        return Err(usage_error(
            "breakdowns and filters of the heap go with --to hp or --to svg; folded, pprof and speedscope take --by retainer",
        ));
    } else if !is_events && arguments.limits.filter().is_some() {
        return Err(usage_error("--depth and --min-duration go with --to ctf or --to perfetto"));
    } else if is_events {
        return export_events(&arguments);
    } else if arguments.to == Format::Pprof
        && arguments.output()?.is_none()
        && io::stdout().is_terminal()
    {
        return Err(usage_error("pprof's format is not text; name a file with -o"));
    }
    let is_in_ticks = matches!(arguments.to, Format::GhcProf | Format::GhcJson | Format::Firefox);
    let tick_ns = if is_in_ticks { reading::GHC_TICK_NS } else { 1 };
    let reading::Arguments { part, seeing, .. } = &arguments.input;
    let (mut profile, _) = part.read(tick_ns)?;
    seeing.complete(&mut profile, false);
    let usual = match arguments.to {
        Format::GhcProf | Format::GhcJson | Format::Folded | Format::Hp => Usual::Counted,
        Format::Svg => Usual::Own,
        _ => Usual::Inlined,
    };
    // An inspection has no other stacks than the ways to its blocks.
    if is_holders || takes_holders && profile.is_inspection() {
        return export_holders(
            &arguments,
            &arguments.filters.see(profile, (seeing, usual), &part.focus, false),
        );
    } else if is_heap {
        return export_heap(
            &arguments,
            &arguments.filters.see(profile, (seeing, usual), &part.focus, false),
            breakdown,
        );
    }
    anyhow::ensure!(
        !profile.is_inspection(),
        "an inspection has no costs by function; export it --to folded, pprof, speedscope, hp or svg"
    );
    let lines = matches!(arguments.to, Format::Pprof | Format::Firefox | Format::Callgrind);
    let lens = Lens { lines, ..seeing.lens(usual) }.showing(&part.focus, &profile);
    export_stacks(&arguments, &profile.through(&lens), measure)
}

fn export_events(arguments: &Arguments) -> anyhow::Result<()> {
    let (part, output) = (&arguments.input.part, arguments.output()?);
    if output.is_none() && arguments.to == Format::Ctf {
        return Err(usage_error("a CTF trace is a folder; name it with -o"));
    } else if output.is_none() && io::stdout().is_terminal() {
        return Err(usage_error("Perfetto's format is not text; name a file with -o"));
    }
    let mut profile = reading::read(&part.file)?;
    let mut playback = playing::open(part, &profile)?;
    playback.focus(&part.focus, &profile, arguments.limits.filter())?;
    playback.show_progress();
    let Playback { player, threads, .. } = &mut playback;
    match output.filter(|_| arguments.to == Format::Ctf) {
        Some(folder) => clear_for_ctf(folder)
            .and_then(|()| {
                ctf::write(&profile, player, threads, |name| File::create(folder.join(name)))
            })
            .map_err(|error| output::cannot_write("-o", folder, &error))?,
        None => output::write(arguments.output()?, |out| {
            perfetto::write(&profile, player, threads, out)
        })?,
    }
    playback.finish(&mut profile);
    caveats::tell_all(&profile.caveats);
    Ok(())
}

/// Empties the folder for a CTF trace, whose readers take every file in it for a stream. Only a
/// file or an earlier export is replaced.
fn clear_for_ctf(folder: &Path) -> io::Result<()> {
    if folder.is_file() {
        std::fs::remove_file(folder)?;
    }
    std::fs::create_dir_all(folder)?;
    let names =
        folder.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    if let Some(other) = names.iter().find(|name| !name.to_str().is_some_and(ctf::is_own_file)) {
        return Err(io::Error::other(format!("it holds other files, such as {}", other.display())));
    }
    names.iter().try_for_each(|name| std::fs::remove_file(folder.join(name)))
}

fn export_heap(
    arguments: &Arguments,
    profile: &Profile,
    by: Option<Breakdown>,
) -> anyhow::Result<()> {
    let filter = arguments.filters.for_profile(
        profile,
        &arguments.input.part.focus,
        &arguments.input.part.process,
    )?;
    let by = by.unwrap_or_else(|| usual_breakdown(profile));
    heap::check(profile, &filter, by)?;
    let bands = Bands::new(profile, by, &filter);
    output::write(arguments.output()?, |out| match arguments.to {
        Format::Hp => {
            ghc::hp::write(profile, &bands, arguments.label_length.map(|it| it as usize), out)
        }
        _ => costscope_report::write_svg(
            profile,
            &bands,
            &arguments.chart.layering(profile),
            !filter.picks_rows(),
            out,
        ),
    })?;
    caveats::tell_all(&costscope_report::heap_caveats(profile, &filter));
    Ok(())
}

/// Writes the ways from the roots to the blocks as stacks.
fn export_holders(arguments: &Arguments, profile: &Profile) -> anyhow::Result<()> {
    let part = &arguments.input.part;
    let filter = arguments.filters.for_profile(profile, &part.focus, &part.process)?;
    heap::check(profile, &filter, Breakdown::Retainer)?;
    if profile.ghc.is_some() {
        return Err(usage_error(
            "GHC's retainer sets have no paths; export them with --to hp or --to svg",
        ));
    }
    let (moment, caveats) =
        (arguments.census.into(), &costscope_report::heap_caveats(profile, &filter));
    let profile = &profile.by_holder(moment, &filter);
    let tree = &Tree::new(profile, &TreeOptions { live: Some(moment), ..TreeOptions::default() });
    let export = &Export { profile, tree, measure: Measure::Live, caveats };
    output::write(arguments.output()?, |out| match arguments.to {
        Format::Pprof => pprof::write(export, out),
        Format::Speedscope => speedscope::write(export, out),
        _ => folded::write(tree, |node| Measure::Live.of(node), out),
    })?;
    caveats::tell_all(caveats);
    Ok(())
}

fn export_stacks(
    arguments: &Arguments,
    profile: &Profile,
    asked: Option<Measure>,
) -> anyhow::Result<()> {
    let (to, input) = (arguments.to, &arguments.input);
    let is_ghcs = matches!(to, Format::GhcProf | Format::GhcJson);
    let measure = chosen_measure(profile, asked.or(is_ghcs.then_some(Measure::Time)))?;
    let live = (!is_ghcs).then_some(arguments.census.into());
    let waits =
        if measure.needs_waits() && !is_ghcs { WithWaits::ByReason } else { WithWaits::None };
    let choice = Choice { live, waits, ..input.choice() };
    let options =
        choice.options(profile, input.all && to != Format::Firefox || to == Format::GhcJson)?;
    let (mut tree, placement) = Tree::placed(profile, &options);
    let (focus, threads) = (choice.focused_centres(&tree)?, choice.threads(profile)?);
    if !choice.focus.is_empty() && to != Format::Firefox {
        tree.focus(&focus);
    }
    let caveats = &costscope_report::all_caveats(profile, &tree);
    let export = &Export { profile, tree: &tree, measure, caveats };
    output::write(arguments.output()?, |out| match to {
        Format::GhcProf => ghc::prof::write(profile, &tree, input.detail(), out),
        Format::GhcJson => ghc::json::write(profile, &tree, out),
        Format::Pprof => pprof::write(export, out),
        Format::Speedscope => speedscope::write(export, out),
        Format::Callgrind => callgrind::write(export, out),
        Format::Firefox => {
            let is_within_focus = &tree.within(&focus);
            firefox::write(
                export,
                &firefox::Part { placement: &placement, threads: &threads, is_within_focus },
                out,
            )
        }
        _ => folded::write(&tree, |node| measure.of(node), out),
    })?;
    caveats::tell_all(caveats);
    Ok(())
}

impl Arguments {
    fn output(&self) -> anyhow::Result<Option<&Path>> {
        output::chosen(self.output.as_deref(), &[&self.input.part.file])
    }
}
