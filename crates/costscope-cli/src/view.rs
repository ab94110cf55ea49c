//! `costscope view`

use crate::part::Part;
use crate::playing;
use crate::seeing::{Seeing, Usual};
use crate::sim::Simulation;
use crate::{browser, output, tell};
use anyhow::anyhow;
use costscope_binary::SourceFiles;
use costscope_formats::input::Purpose;
use costscope_model::{CaveatKind, HeapFilter, Moment, Profile};
use costscope_page::{Page, StackOptions, Traced};
use costscope_report::{Playback, Sources, check_heap, matching_processes};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(
    mut_arg("file", |it| it.index(1).help("Any file that costscope reads")),
    mut_arg("procs", |it| it.help_heading("Machine")),
    after_help = "\
The page needs no server and no network, so it can be sent to others. Press ? in it for the keys.

Examples:
  costscope view app.costscope
  costscope view app.costscope --source --no-open -o report.html
  costscope view trace.costscope --since 1.2s --until 1.3s
  costscope view old.costscope new.costscope"
)]
pub struct Arguments {
    #[command(flatten)]
    part: Part,
    /// A newer file, to show what has grown and what has shrunk since FILE
    #[arg(index = 2)]
    new: Option<PathBuf>,
    /// Where to write the page; - is standard output [default: FILE's name with .html added, in this folder]
    #[arg(short, long, value_name = "PAGE.html")]
    output: Option<PathBuf>,
    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
    /// Embed the source text around each function's start and each sampled line
    #[arg(long)]
    source: bool,
    #[command(flatten)]
    seeing: Seeing,
    /// Sum the smallest stacks beyond this many
    #[arg(long, value_name = "N", default_value = "1000000", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Size")]
    max_stacks: u32,
    /// Merge the timeline's shortest spans beyond this many
    #[arg(long, value_name = "N", default_value = "600000", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Size")]
    max_spans: u32,
    #[command(flatten)]
    simulation: Simulation,
}

/// A file's name without its folder, which a shared page should not reveal.
fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

impl Arguments {
    /// The file to write the page to, or `None` for standard output.
    fn output(&self) -> anyhow::Result<Option<PathBuf>> {
        let usual = match &self.new {
            Some(new) => format!("{}.diff.html", file_name(new)),
            None => format!("{}.html", file_name(&self.part.file)),
        };
        let path = self.output.clone().unwrap_or(usual.into());
        let inputs: Vec<&Path> =
            self.new.as_deref().into_iter().chain([&*self.part.file]).collect();
        Ok(output::chosen(Some(&path), &inputs)?.map(PathBuf::from))
    }

    fn is_of_a_part(&self) -> bool {
        let Part { focus, thread, process, .. } = &self.part;
        self.part.has_window() || [focus, thread, process].iter().any(|it| !it.is_empty())
    }

    fn diff_page(&self, new: &Path) -> anyhow::Result<Page> {
        let profiles = self.part.read_both(new, &self.seeing)?;
        let comparison = self.part.compare(
            (&profiles, new),
            &self.seeing.lens(Usual::Inlined),
            Moment::Largest,
        )?;
        let names = [&*file_name(&self.part.file), &file_name(new)];
        Ok(Page::diff(names, profiles.each_ref(), &comparison, self.max_stacks as usize)?)
    }

    fn page(&self) -> anyhow::Result<Page> {
        let (part, machine) = (&self.part, self.simulation.machine()?);
        // An eventlog's graph of threads can be huge, and says nothing of most programs.
        let purpose =
            if self.simulation.has_counts() { Purpose::Simulation } else { Purpose::Reports };
        let mut profile = part.read_window(purpose)?;
        self.seeing.complete(&mut profile, true);
        let mut page = Page::new(&file_name(&part.file), &profile);
        let files = SourceFiles::of(&profile);
        let text = |source: &_| files.text(source);
        let options = StackOptions {
            choice: part.choice(),
            max_stacks: self.max_stacks as usize,
            lens: self.seeing.lens(Usual::Inlined),
            own: self.seeing.lens(Usual::Own).own,
            sources: self.source.then_some::<Sources>(&text),
        };
        if profile.is_trace() {
            self.add_trace(&mut page, &mut profile, &options)?;
        } else {
            page.add_cost_centres(&profile, &options, None)?;
        }
        let processes = matching_processes(&profile, &part.process)?;
        let filter = HeapFilter { processes, stacks: part.focus.clone(), ..HeapFilter::default() };
        if let Some(heap) = profile.ghc_heap() {
            check_heap(&profile, &filter, heap.by)?;
        }
        if profile.heap.censuses.is_empty() {
            page.add_heap(&profile, &filter)?;
        } else {
            page.add_heap(
                &profile.through(&self.seeing.lens(Usual::Own).showing(&part.focus, &profile)),
                &filter,
            )?;
        }
        page.add_eventlog(&profile)?;
        page.add_scaling(&profile.tasks, &self.simulation.question(machine, &profile.tasks))
            .map_err(|error| anyhow!("cannot show {}: {error}", part.file.display()))?;
        Ok(page)
    }

    fn add_trace(
        &self,
        page: &mut Page,
        profile: &mut Profile,
        options: &StackOptions,
    ) -> anyhow::Result<()> {
        let mut playback = playing::open(&self.part, profile)?;
        playback.focus(&self.part.focus, profile, None)?;
        let functions = &playback.time(profile, 1)?;
        playback.show_progress();
        let Playback { player, threads, .. } = &mut playback;
        let traced = Traced { player, threads, functions, max_calls: self.max_spans as usize };
        page.add_cost_centres(profile, options, Some(traced))?;
        playback.finish(profile);
        profile.caveats.iter().for_each(|caveat| page.add_caveat(caveat.clone()));
        Ok(())
    }
}

pub fn view(arguments: Arguments) -> anyhow::Result<()> {
    let path = arguments.output()?;
    let mut page = match &arguments.new {
        Some(new) => arguments.diff_page(new)?,
        None => arguments.page()?,
    };
    if arguments.is_of_a_part() {
        page.add_caveat(CaveatKind::Hint.says("This page has only the part that was chosen on the command line, and its shares are of that part."));
    }
    output::write(path.as_deref(), |out| page.write(out))?;
    let Some(path) = path else { return Ok(()) };
    let path = std::path::absolute(path)?;
    writeln!(io::stdout(), "{}", path.display())?;
    if !arguments.no_open
        && browser::has_display()
        && let Err(error) = browser::open(&path)
    {
        tell(&format!("no browser was opened, as {error}; open the page yourself, or set BROWSER"));
    }
    Ok(())
}
