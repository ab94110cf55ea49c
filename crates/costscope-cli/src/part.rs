//! The arguments that name a file, and choose a part of it.

use crate::{units, usage_error};
use costscope_model::{Pattern, Profile, Window};
use costscope_report::Choice;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A recording, and which part of it to take.
#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub struct Part {
    /// A recording made by `costscope run` or `trace`, or GHC's .prof, .hp or .eventlog file
    pub file: PathBuf,
    /// Only the stacks that pass through a matching function or module
    #[arg(long, value_name = "PAT", help_heading = "Choosing")]
    pub focus: Vec<Pattern>,
    /// Only this thread
    #[arg(long, value_name = "TID|NAME", help_heading = "Choosing")]
    pub thread: Vec<Pattern>,
    /// Only this process
    #[arg(long, visible_alias = "pid", value_name = "PID|NAME", help_heading = "Choosing")]
    pub process: Vec<Pattern>,
    /// Only from this time on: seconds since the start, with a unit such as 250ms, or before the end, such as -30s
    #[arg(long, value_name = "TIME", value_parser = units::instant, allow_hyphen_values = true, help_heading = "Choosing")]
    pub since: Option<units::Instant>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = units::instant, allow_hyphen_values = true, help_heading = "Choosing")]
    pub until: Option<units::Instant>,
}

impl Part {
    /// The same part of another file.
    pub fn of(&self, file: &Path) -> Self {
        Self { file: file.into(), ..self.clone() }
    }

    pub fn choice(&self) -> Choice {
        let (threads, processes, focus) =
            (self.thread.clone(), self.process.clone(), self.focus.clone());
        Choice { threads, processes, focus, ..Choice::default() }
    }

    pub fn has_window(&self) -> bool {
        self.since.or(self.until).is_some()
    }

    pub fn window(&self, profile: &Profile) -> anyhow::Result<Window> {
        let ns = |time: units::Instant| time.ns(Duration::from_millis(profile.elapsed_ms));
        let window = self.since.map_or(0, ns)..=self.until.map_or(u64::MAX, ns);
        if window.is_empty() {
            Err(usage_error("--since is later than --until"))
        } else {
            Ok(window)
        }
    }
}
