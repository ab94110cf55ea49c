//! `costscope inspect`

#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
mod session;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
mod session {
    pub fn is_core(_: &std::path::Path) -> bool {
        false
    }

    pub fn take(_: &super::Arguments) -> anyhow::Result<costscope_model::Profile> {
        anyhow::bail!("this needs Linux on x86-64; inspect there, and open the recording here")
    }
}

use crate::launch::pasteable;
use crate::style::Style;
use crate::walking::Walking;
use crate::{caveats, output};
use anyhow::ensure;
use costscope_formats::recording;
use costscope_model::{HeapFilter, Profile};
use costscope_report::{self as report, NoHeap, Question};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Args, Default)]
#[command(after_help = "\
The process needs no preparation and runs on, after a pause to fork a snapshot of it. \
For a core file whose name is a number, write ./NAME.

Examples:
  costscope inspect 4242
  costscope inspect 4242 -o later.costscope && costscope diff earlier.costscope later.costscope
  costscope inspect core.app.1000.zst
  costscope inspect core --exe build/app --sysroot /mnt/server")]
pub struct Arguments {
    /// The id of a running process, or a core file, which may be compressed
    #[arg(value_name = "PID|CORE")]
    target: PathBuf,
    /// Where to write the recording [default: PROGRAM.PID.costscope, numbered if that exists]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The executable, if it is not where the process had it
    #[arg(long, value_name = "FILE")]
    exe: Option<PathBuf>,
    /// A folder with the libraries as the process had them under /
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Another folder with separate debug files
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_directories: Vec<PathBuf>,
    /// If no snapshot can be forked, keep the process still while it is read, without asking
    #[arg(long)]
    pause: bool,
    /// Replace the output even if it is no recording
    #[arg(long)]
    force: bool,
    /// Leave nothing out, however small
    #[arg(long, short, help_heading = "Layout")]
    all: bool,
    /// Only write the recording
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    walking: Walking,
    #[command(flatten)]
    style: Style,
}

/// Inspects a file, if it is a core.
pub fn open_core(path: &Path) -> Option<anyhow::Result<Profile>> {
    session::is_core(path).then(|| {
        session::take(&Arguments { target: Path::new(".").join(path), ..Arguments::default() })
    })
}

/// A name that no file has yet, so that an earlier inspection stays for `diff`.
fn usual_path(profile: &Profile) -> PathBuf {
    let name = profile
        .run
        .program_name()
        .replace(|it: char| !it.is_alphanumeric() && !"._+-".contains(it), "");
    let (name, pid) = (name.trim_start_matches(['-', '.']), profile.processes[0].pid);
    let numbers = (1..).map(|it| if it == 1 { String::new() } else { format!(".{it}") });
    numbers
        .map(|it| PathBuf::from(format!("{name}.{pid}{it}.costscope")))
        .find(|it| !it.exists())
        .unwrap_or_default()
}

fn write_answer(profile: &Profile, Arguments { style, all, .. }: &Arguments) -> Result<(), NoHeap> {
    let (filter, out) = (HeapFilter::default(), &mut output::stdout(style.cuts_nothing()));
    let question = Question {
        pattern: None,
        census: None,
        since: None,
        is_limited: !all,
        sizes: style.sizes(),
        width: style.width(),
    };
    report::write_why(profile, &filter, &question, out)?;
    report::write_verdict(profile, &filter, style.width(), out)?;
    report::write_thread_summary(profile, style.width(), out)?;
    Ok(out.flush()?)
}

pub fn inspect(arguments: Arguments) -> anyhow::Result<()> {
    if let Some(path) = &arguments.output {
        ensure!(path != Path::new("-"), "a recording cannot go to standard output; give -o a file");
        output::chosen(Some(path), &[&arguments.target])?;
        ensure!(
            arguments.force || !path.exists() || recording::may_replace(path),
            "{} is no recording, so only --force replaces it",
            path.display()
        );
        // A place that cannot be written is found before the process is touched.
        let folder = path.parent().filter(|it| !path.exists() && !it.as_os_str().is_empty());
        folder
            .map(tempfile::tempfile_in)
            .transpose()
            .map_err(|it| output::cannot_write("-o", path, &it))?;
    }
    let profile = session::take(&arguments)?;
    let path = arguments.output.clone().unwrap_or_else(|| usual_path(&profile));
    let written =
        output::write(Some(&path), |out| recording::write_whole(&profile, Vec::new(), out));
    match (!arguments.quiet).then(|| write_answer(&profile, &arguments)) {
        Some(Err(NoHeap::Io(error))) => return written.and(Err(error.into())),
        answered => answered.transpose()?,
    };
    caveats::tell_all(&report::heap_caveats(&profile, &HeapFilter::default()));
    written?;
    if !arguments.quiet {
        let pause = profile
            .heap
            .censuses
            .iter()
            .flat_map(|it| &it.walk)
            .map(|it| it.pause_us)
            .find(|&it| it > 0);
        let pause = pause.map_or(String::new(), |it| {
            format!("The process stood still for {:.1} ms. ", it as f64 / 1000.0)
        });
        let file = pasteable(&path);
        let tasks = crate::launch::awaits_suggestion(&profile, &file);
        let _ = writeln!(
            io::stderr(),
            "{pause}Recorded in {file}. For all of RSS, and for each thread's stack:\n  costscope heap --by rss {file}\n  costscope report --threads {file}{tasks}"
        );
    }
    Ok(())
}
