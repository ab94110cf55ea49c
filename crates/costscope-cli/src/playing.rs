//! What the commands that go through a trace's events share.

use crate::part::Part;
use crate::units;
use anyhow::{Context, ensure};
use costscope_formats::recording::Player;
use costscope_model::{CallFilter, Profile};
use costscope_report::Playback;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::fs::File;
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

/// Opens the events of the chosen part of a trace.
pub fn open(part: &Part, profile: &Profile) -> anyhow::Result<Playback> {
    let name = part.file.display();
    ensure!(profile.is_trace(), "{name} is no trace; record one with `costscope trace -- PROGRAM`");
    ensure!(part.file.is_file(), "a trace cannot be read from a pipe; save {name} to a file first");
    let file = File::open(&part.file).with_context(|| format!("cannot read {name} again"))?;
    let threads = part.choice().threads(profile)?;
    let player = Player::new(file, &profile.trace, part.window(profile)?);
    Ok(Playback { player, threads, meter: progress_bar })
}

/// Shows a bar on a terminal, once a pass over the events has taken a while.
fn progress_bar(events: u64) -> Box<dyn FnMut(u64)> {
    const QUIET: Duration = Duration::from_millis(500);
    let style =
        ProgressStyle::with_template("{wide_bar} {percent}% of {human_len} events, {eta} left");
    let bar = ProgressBar::with_draw_target(Some(events), ProgressDrawTarget::hidden())
        .with_style(style.unwrap_or(ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear);
    Box::new(move |events| {
        if bar.is_hidden() && bar.elapsed() > QUIET {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.inc(events);
    })
}
