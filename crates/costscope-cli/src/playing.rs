//! What the commands that go through a trace's events share.

use crate::part::Part;
use crate::units;
use anyhow::{Context, ensure};
use costscope_formats::recording::Player;
use costscope_model::{CallFilter, CaveatKind, FunctionTimes, Profile, ThreadId, Timings};
use costscope_report::matching_traced;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::fs::File;
use std::io;
use std::time::Duration;

/// Limits on the calls that are shown or written.
#[derive(clap::Args)]
#[group(skip)]
pub struct Limits {
    /// Only this many levels of calls
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Filters")]
    pub depth: Option<u32>,
    /// Only the calls that take at least this long, such as 10us
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Filters")]
    pub min_duration: Option<Duration>,
}

impl Limits {
    pub fn filter(&self) -> Option<CallFilter> {
        let depth = self.depth.map(|depth| depth as usize);
        (depth.is_some() || self.min_duration.is_some())
            .then(|| CallFilter::new(depth, self.min_duration.unwrap_or_default()))
    }
}

pub struct Playing {
    pub player: Player<'static>,
    pub threads: Vec<ThreadId>,
}

impl Playing {
    pub fn new(part: &Part, profile: &Profile) -> anyhow::Result<Self> {
        let name = part.file.display();
        ensure!(
            profile.is_trace(),
            "{name} is no trace; compile with -finstrument-functions, and record with `costscope trace -- PROGRAM`"
        );
        ensure!(
            part.file.is_file(),
            "a trace cannot be read from a pipe; save {name} to a file first"
        );
        let file = File::open(&part.file).with_context(|| format!("cannot read {name} again"))?;
        let threads = part.choice().threads(profile)?;
        Ok(Self { player: Player::new(file, &profile.trace, part.window()?), threads })
    }

    /// Shows a bar on a terminal, once a pass over the chosen events has taken a while.
    pub fn show_progress(&mut self) {
        const QUIET: Duration = Duration::from_millis(500);
        let chunks = self.threads.iter().flat_map(|&thread| self.player.chunks(thread));
        let events = chunks.fold(0u64, |sum, chunk| sum.saturating_add(chunk.events));
        let style =
            ProgressStyle::with_template("{wide_bar} {percent}% of {human_len} events, {eta} left");
        let bar = ProgressBar::with_draw_target(Some(events), ProgressDrawTarget::hidden())
            .with_style(style.unwrap_or(ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        self.player.set_progress(move |events| {
            if bar.is_hidden() && bar.elapsed() > QUIET {
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            bar.inc(events);
        });
    }

    /// Leaves out the calls outside the focus, and those that `filter` does.
    pub fn focus(
        &mut self,
        part: &Part,
        profile: &Profile,
        filter: Option<CallFilter>,
    ) -> anyhow::Result<()> {
        if !part.focus.is_empty() {
            let centres = matching_traced(profile, &part.focus)?;
            let sites = profile.trace.sites.iter().map(|site| centres[site.centre.index()]);
            self.player.set_filter(filter.unwrap_or_default().focused_on(sites.collect()));
        } else if let Some(filter) = filter {
            self.player.set_filter(filter);
        }
        Ok(())
    }

    /// Gives the profile its stacks, in ticks of this length.
    pub fn time(&mut self, profile: &mut Profile, tick_ns: u64) -> io::Result<Vec<FunctionTimes>> {
        let mut timings = Timings::new(profile);
        self.show_progress();
        for &thread in &self.threads {
            timings.begin_thread(thread);
            self.player.play(
                thread,
                #[inline(always)]
                |time_ns, event| {
                    timings.add(time_ns, event);
                    Ok(())
                },
            )?;
        }
        self.player.set_progress(|_| ());
        Ok(timings.finish(profile, tick_ns))
    }

    /// Takes the bar away, and gives the profile a caveat on what could not be read.
    pub fn finish(self, profile: &mut Profile) {
        if let damaged @ 1.. = self.player.damaged() {
            profile.caveats.add(CaveatKind::LostEvents.says(format!(
                "The file is damaged, and {damaged} of its chunks of events were left out. All figures are of the rest."
            )));
        }
    }
}
