//! The arguments that name a file, and choose a part of it.

use crate::{units, usage_error};
use costscope_model::{Pattern, Window};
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
    /// In a trace, only from this time on: seconds since the start, or with a unit, such as 250ms
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Choosing")]
    pub since: Option<Duration>,
    /// In a trace, only up to this time
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Choosing")]
    pub until: Option<Duration>,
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

    pub fn window(&self) -> anyhow::Result<Window> {
        let ns = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let window = self.since.map_or(0, ns)..=self.until.map_or(u64::MAX, ns);
        if window.is_empty() {
            Err(usage_error("--since is later than --until"))
        } else {
            Ok(window)
        }
    }
}
