//! `costscope replay`

use crate::part::Part;
use crate::playing::{self, Limits};
use crate::{caveats, output, reading, tell};
use costscope_model::Pattern;
use costscope_report::{Playback, Slowest, write_replay};
use std::io::Write;

#[derive(clap::Args)]
#[command(mut_arg("file", |it| it.help("A recording made by `costscope trace`")), after_help = "\
Examples:
  costscope replay app.costscope --depth 3
  costscope replay app.costscope --slowest handle_request --min-duration 10us
  costscope replay app.costscope --thread worker --since 1.5 --until 1.6")]
pub struct Arguments {
    #[command(flatten)]
    part: Part,
    /// Go straight to the slowest call of the matching functions
    #[arg(long, value_name = "PAT", conflicts_with = "focus", help_heading = "Choosing")]
    slowest: Option<Pattern>,
    #[command(flatten)]
    limits: Limits,
    /// Print the events as JSON
    #[arg(long)]
    json: bool,
}

pub fn replay(Arguments { part, slowest, limits, json }: Arguments) -> anyhow::Result<()> {
    let mut profile = reading::read(&part.file)?;
    let mut playback = playing::open(&part, &profile)?;
    let out = &mut output::stdout(json);
    if let Some(pattern) = slowest {
        let functions = playback.time(&mut profile, 1)?;
        let slowest = Slowest::find(&profile, &functions, &pattern)?;
        let (mut introduction, filter) = (Vec::new(), limits.filter().unwrap_or_default());
        playback.threads =
            slowest.introduce(&profile, &mut playback.player, filter, &mut introduction)?;
        out.write_all(if json { &[] } else { &introduction })?;
    } else {
        playback.focus(&part.focus, &profile, limits.filter())?;
    }
    // The bar would be drawn among the calls, or over a pager.
    if std::fs::metadata("/dev/stdout").is_ok_and(|metadata| metadata.is_file()) {
        playback.show_progress();
    }
    let Playback { player, threads, .. } = &mut playback;
    let has_calls = match json {
        true => {
            costscope_report::json::write_replay(&profile, player, threads, out).map(|()| true)?
        }
        false => write_replay(&profile, player, threads, out)?,
    };
    out.flush()?;
    playback.finish(&mut profile);
    if !has_calls && !profile.trace.chunks.is_empty() {
        let seconds = profile.elapsed_ms as f64 / 1000.0;
        tell(&format!("No call fits that choice. The trace covers {seconds:.3} s."));
    }
    caveats::tell_all(&profile.caveats);
    Ok(())
}
