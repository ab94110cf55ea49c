//! What `run`, `trace` and `tasks` share.

use crate::progress::Reading;
use crate::{tell, units};
use costscope_record::{Auto, ModeOptions, Options, Recorded, SampleOptions, Selection, Subject};
use costscope_report::quoted;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
#[group(skip)]
pub struct Launch {
    /// Where to write the recording [default: PROGRAM.PID.costscope]
    #[arg(short, long, value_name = "FILE", display_order = 0)]
    pub output: Option<PathBuf>,
    /// How long to wait for processes that outlive the program; `inf` waits for a daemon to end
    #[arg(long, value_name = "SECS", default_value = "3", value_parser = units::seconds)]
    pub linger: Duration,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

// The recorder's options are apart from `Launch`, since a trace with no launcher takes them too.
#[derive(clap::Args)]
#[group(skip)]
pub struct Recorder {
    /// Replace the output even if it is no recording
    #[arg(long)]
    force: bool,
    /// Another folder with separate debug files
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_directories: Vec<PathBuf>,
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,
}

impl Recorder {
    pub fn sampling(
        &self,
        subject: Subject,
        output: Option<PathBuf>,
        tick: Duration,
    ) -> anyhow::Result<SampleOptions> {
        if tick.is_zero() {
            return Err(crate::usage_error("with -V 0 there would be no samples; give a time"));
        }
        Ok(SampleOptions {
            subject,
            output,
            is_forced: self.force,
            tick,
            debug_directories: self.debug_directories.clone(),
        })
    }

    /// The options of a recording in this mode that counts no function and begins at once.
    pub fn options(
        &self,
        Launch { output, linger, command }: Launch,
        mode: ModeOptions,
    ) -> Options {
        Options {
            command,
            attach: None,
            output,
            is_forced: self.force,
            selection: Selection { auto: Auto::None, include: Vec::new(), exclude: Vec::new() },
            mode,
            begins_paused: false,
            linger,
            debug_directories: self.debug_directories.clone(),
        }
    }
}

pub fn record(options: &Options) -> Result<Recorded, costscope_record::Error> {
    let reading = Reading::start();
    costscope_record::record(options, &tell, &|file| reading.show(file))
}

/// A path as an argument in a shell.
pub fn pasteable(path: &Path) -> String {
    let path = path.to_string_lossy();
    quoted(&if path.starts_with('-') { format!("./{path}") } else { path.into_owned() })
}

/// What to add to the commands that are suggested for a new recording, if it has tasks.
pub fn awaits_suggestion(profile: &costscope_model::Profile, file: &str) -> String {
    let mut all = profile.heap.censuses.iter().filter_map(|it| it.walk.as_ref()?.awaits.as_ref());
    match all.any(|it| !it.groups.is_empty()) {
        true => format!("\nFor where its async tasks wait:\n  costscope awaits {file}"),
        false => String::new(),
    }
}
