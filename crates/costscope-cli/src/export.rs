//! `costscope export`

use crate::playing::{Limits, Playing};
use crate::{heap, reading, usage_error};
use anyhow::{anyhow, ensure};
use costscope_formats::{ctf, folded, ghc, perfetto};
use costscope_model::{Bands, Breakdown, Node, Profile};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// GHC's .prof text (+RTS -p, or with -P or --all those reports)
    GhcProf,
    /// GHC's JSON (+RTS -pj), which has the overhead and every cost centre
    GhcJson,
    /// One line for each stack, for flame graph tools
    Folded,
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
enum By {
    /// Folded stacks by ticks or, from a trace, nanoseconds
    Time,
    /// Folded stacks by bytes allocated
    Alloc,
    /// Folded stacks by blocks allocated
    Blocks,
    /// Folded stacks by entries
    Entries,
    /// The heap by allocating stack
    #[value(alias = "cost-center", alias = "stack")]
    CostCentre,
    /// The heap by allocating module
    Module,
    /// The heap by type
    Type,
    /// The heap by retainer set
    Retainer,
}

impl By {
    fn breakdown(self) -> Option<Breakdown> {
        match self {
            Self::CostCentre => Some(Breakdown::CostCentre),
            Self::Module => Some(Breakdown::Module),
            Self::Type => Some(Breakdown::Type),
            Self::Retainer => Some(Breakdown::Retainer),
            Self::Time | Self::Alloc | Self::Blocks | Self::Entries => None,
        }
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
    /// What folded stacks count [default: time], or what the heap's bands are [default: retainer if the recording has that, else cost-centre]
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    /// Cut the labels of a .hp file to this many bytes, as GHC's -L does [default: no limit]
    #[arg(short = 'L', long = "label-length", value_name = "N", value_parser = clap::value_parser!(u32).range(5..))]
    label_length: Option<u32>,
    /// Draw this many bands, the last of which sums the rest
    #[arg(long, value_name = "N", default_value = "16", value_parser = clap::value_parser!(u32).range(1..))]
    bands: u32,
    #[command(flatten)]
    input: reading::Arguments,
    #[command(flatten)]
    filters: heap::Filters,
    #[command(flatten)]
    limits: Limits,
}

pub fn export(arguments: Arguments) -> anyhow::Result<()> {
    let is_heap = matches!(arguments.to, Format::Hp | Format::Svg);
    let is_events = matches!(arguments.to, Format::Ctf | Format::Perfetto);
    let breakdown = arguments.by.and_then(By::breakdown);
    if is_heap && arguments.by.is_some() && breakdown.is_none() {
        return Err(usage_error(
            "the heap can be broken down --by cost-centre, module, type or retainer",
        ));
    } else if is_heap && !arguments.input.part.thread.is_empty() {
        return Err(usage_error(
            "the heap belongs to a process, not a thread; choose with --process or --focus",
        ));
    } else if !is_heap && (breakdown.is_some() || arguments.filters.are_given()) {
        return Err(usage_error("breakdowns and filters of the heap go with --to hp or --to svg"));
    } else if !is_events && arguments.limits.filter().is_some() {
        return Err(usage_error("--depth and --min-duration go with --to ctf or --to perfetto"));
    } else if is_events {
        return export_events(&arguments);
    }
    let tick_ns = if arguments.to == Format::Folded { 1 } else { reading::GHC_TICK_NS };
    let (profile, _) = arguments.input.part.read(tick_ns)?;
    if is_heap {
        export_heap(&arguments, &profile, breakdown)
    } else {
        export_stacks(&arguments, &profile)
    }
}

fn export_events(arguments: &Arguments) -> anyhow::Result<()> {
    let (part, output) = (&arguments.input.part, arguments.output()?);
    if output.is_none() && arguments.to == Format::Ctf {
        return Err(usage_error("a CTF trace is a folder; name it with -o"));
    } else if output.is_none() && io::stdout().is_terminal() {
        return Err(usage_error("Perfetto's format is not text; name a file with -o"));
    }
    let profile = reading::read(&part.file)?;
    let mut playing = Playing::new(part, &profile)?;
    playing.focus(part, &profile, arguments.limits.filter())?;
    playing.show_progress();
    let Playing { player, threads } = &mut playing;
    match output.filter(|_| arguments.to == Format::Ctf) {
        Some(folder) => clear_for_ctf(folder)
            .and_then(|()| {
                ctf::write(&profile, player, threads, |name| File::create(folder.join(name)))
            })
            .map_err(|error| cannot_write(folder, &error))?,
        None => write_output(arguments, |out| perfetto::write(&profile, player, threads, out))?,
    }
    playing.finish();
    reading::tell_recorded_notes(&profile);
    Ok(())
}

/// Replaces a file or an earlier export, and nothing else. Readers take all in the folder for streams.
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
    let by = by.unwrap_or_else(|| heap::usual_breakdown(profile));
    heap::check(profile, &filter, by.needs_walk())?;
    let bands = Bands::new(profile, by, &filter);
    write_output(arguments, |out| match arguments.to {
        Format::Hp => {
            ghc::hp::write(profile, &bands, arguments.label_length.map(|it| it as usize), out)
        }
        _ => costscope_report::write_svg(
            profile,
            &bands,
            arguments.bands as usize,
            !filter.picks_rows(),
            out,
        ),
    })?;
    heap::tell_notes(profile, &filter);
    Ok(())
}

fn export_stacks(arguments: &Arguments, profile: &Profile) -> anyhow::Result<()> {
    ensure!(
        !(profile.is_trace() && matches!(arguments.by, Some(By::Alloc | By::Blocks))),
        "a trace does not see allocation; record that with `costscope run -- PROGRAM`"
    );
    let tree = arguments.input.tree(profile, arguments.to == Format::GhcJson)?;
    let weight = |node: &Node| match arguments.by {
        Some(By::Alloc) => node.individual.bytes,
        Some(By::Blocks) => node.individual.blocks,
        Some(By::Entries) => node.entries,
        _ => node.individual.ticks,
    };
    write_output(arguments, |out| match arguments.to {
        Format::GhcProf => ghc::prof::write(profile, &tree, arguments.input.detail(), out),
        Format::GhcJson => ghc::json::write(profile, &tree, out),
        _ => folded::write(&tree, weight, out),
    })?;
    reading::tell_notes(profile, &tree);
    Ok(())
}

type Output = BufWriter<Box<dyn Write>>;

fn write_output(
    arguments: &Arguments,
    write: impl FnOnce(&mut Output) -> io::Result<()>,
) -> anyhow::Result<()> {
    let write_to = |target: Box<dyn Write>| {
        let out = &mut BufWriter::with_capacity(1 << 16, target);
        write(out).and_then(|()| out.flush())
    };
    let Some(path) = arguments.output()? else {
        return Ok(write_to(Box::new(io::stdout().lock()))?);
    };
    File::create(path)
        .and_then(|file| write_to(Box::new(file)))
        .map_err(|error| cannot_write(path, &error))
}

fn cannot_write(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {error}; choose another place with -o", path.display())
}

impl Arguments {
    /// Nothing means standard output.
    fn output(&self) -> anyhow::Result<Option<&Path>> {
        let Some(path) = self.output.as_deref().filter(|&path| path != Path::new("-")) else {
            return Ok(None);
        };
        let input = self.input.part.file.canonicalize();
        let is_input = path.canonicalize().is_ok_and(|path| input.is_ok_and(|input| input == path));
        ensure!(
            !is_input,
            "{} is the recording itself; choose another name with -o",
            path.display()
        );
        Ok(Some(path))
    }
}
