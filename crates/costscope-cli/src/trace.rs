//! `costscope trace` and `preload-path`, and the recorder that a preloaded library starts.

use crate::launch::{Launch, Recorder, pasteable};
use crate::playing::Limits;
use crate::{caveats, style, tell, units};
use anyhow::{Context, anyhow};
use clap::{Parser, ValueEnum};
use costscope_model::Pattern;
use costscope_record::{
    self as record, Auto, ModeOptions, Options, Patches, Recorded, Selection, TraceOptions,
};
use costscope_report::write_trace_summary;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// The settings that both ways of tracing take.
#[derive(Parser)]
#[command(name = "COSTSCOPE_OPTIONS", no_binary_name = true)]
struct Settings {
    /// Patch the functions even if the program has hooks or annotations, or is a shell or a child process
    #[arg(long)]
    patch: bool,
    /// Record each call's return address too, as LTTng's verbose library does
    #[arg(long)]
    call_sites: bool,
    /// Keep only the last MIB of the trace, and write it on a crash, at exit or on `costscope save`
    #[arg(long, value_name = "MIB", value_parser = |text: &str| units::mebibytes(text, 1 << 20))]
    flight: Option<u64>,
    /// Record nothing until the program calls resume(), from the costscope crate or header
    #[arg(long)]
    paused: bool,
    /// When a thread's buffer is full, drop calls and count them, rather than wait
    #[arg(long)]
    drop: bool,
    /// The size of a thread's buffer
    #[arg(long, value_name = "MIB", default_value = "4", value_parser = |text: &str| units::mebibytes(text, 1024))]
    buffer: u64,
    /// Read CLOCK_MONOTONIC for each event, even where the cycle counter is steady; this is slower
    #[arg(long)]
    system_clock: bool,
    #[command(flatten)]
    recorder: Recorder,
    /// Trace only matching functions, modules or libraries
    #[arg(long, value_name = "PAT", help_heading = "Filters")]
    include: Vec<Pattern>,
    /// Leave out matching functions, modules or libraries
    #[arg(long, value_name = "PAT", help_heading = "Filters")]
    exclude: Vec<Pattern>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
#[command(
    mut_arg("output", |it| it.help("Where to write the trace [default: PROGRAM.PID.costscope]")),
    after_help = "\
Your own functions are traced, with the waits inside them; --include chooses others. A program that was compiled with -finstrument-functions, or has annotations, is traced by those. Patterns are those of `run`.

Examples:
  costscope trace -o app.costscope -- ./app input.txt
  costscope trace --exclude 'std::*' --min-duration 10us -- ./app
  costscope trace --flight 16 -- ./server"
)]
pub struct Arguments {
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    settings: Settings,
}

impl Settings {
    fn into_options(self, launch: Launch) -> Options {
        let Self { include, exclude, limits, .. } = self;
        let auto = if include.is_empty() { Auto::All } else { Auto::None };
        let patches = match () {
            _ if self.patch => Patches::Always,
            // A preloaded library stands in for LTTng's.
            _ if launch.command.is_empty() => Patches::Never,
            _ => Patches::WithoutHooks,
        };
        let trace = TraceOptions {
            patches,
            call_sites: self.call_sites,
            depth: limits.depth.map(|depth| depth as usize),
            min_duration: limits.min_duration.unwrap_or_default(),
            drops: self.drop,
            buffer_bytes: self.buffer,
            flight_bytes: self.flight,
            uses_system_clock: self.system_clock,
        };
        Options {
            selection: Selection { auto, include, exclude },
            begins_paused: self.paused,
            ..self.recorder.options(launch, ModeOptions::Trace(trace))
        }
    }
}

pub fn trace(Arguments { launch, settings }: Arguments) -> anyhow::Result<ExitCode> {
    let is_quiet = settings.recorder.quiet;
    let recorded = crate::launch::record(&settings.into_options(launch))?;
    if is_quiet {
        caveats::tell_all(&recorded.profile.caveats);
    } else {
        let _ = summarise(&recorded);
    }
    Ok(recorded.exit.status().into())
}

fn summarise(Recorded { profile, path, calls, .. }: &Recorded) -> io::Result<()> {
    let file_len = path.as_ref().and_then(|path| path.metadata().ok()).map_or(0, |it| it.len());
    let mut out = io::BufWriter::new(io::stderr());
    writeln!(out)?;
    write_trace_summary(profile, calls, file_len, style::summary_width(), &mut out)?;
    writeln!(out)?;
    out.flush()?;
    caveats::tell_all(&profile.caveats);
    if let Some(file) = path.as_deref().filter(|_| !calls.is_empty()).map(pasteable) {
        writeln!(out, "Recorded in {file}. For each function's times, and the calls in order:")?;
        writeln!(out, "  costscope report {file}\n  costscope replay {file} --depth 3")?;
    }
    out.flush()
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// The function's address on entry, as liblttng-ust-cyg-profile-fast.so
    Fast,
    /// Address and call site, as liblttng-ust-cyg-profile.so
    Verbose,
}

#[derive(clap::Args)]
#[command(after_help = "\
The trace goes to PROGRAM.PID.costscope, or to the file in COSTSCOPE_OUTPUT. \
COSTSCOPE_OPTIONS takes the options of `costscope trace`.

Example:
  LD_PRELOAD=$(costscope preload-path fast) ./app")]
pub struct PreloadArguments {
    kind: Kind,
}

pub fn preload_path(PreloadArguments { kind }: PreloadArguments) -> anyhow::Result<()> {
    let path = record::preload_path(kind.to_possible_value().unwrap_or_default().get_name())?;
    Ok(io::stdout().write_all(&[path.as_os_str().as_bytes(), b"\n"].concat())?)
}

#[derive(clap::Args)]
pub struct PreloadedArguments {
    kind: Kind,
    pid: u32,
    library: PathBuf,
}

pub fn preloaded(
    PreloadedArguments { kind, pid, library }: PreloadedArguments,
) -> anyhow::Result<()> {
    let untraced = |why: String| anyhow!("the program runs untraced, since {why}");
    let words = std::env::var_os("COSTSCOPE_OPTIONS").unwrap_or_default();
    let words = shlex::split(&words.to_string_lossy())
        .with_context(|| untraced("COSTSCOPE_OPTIONS has an unclosed quote".into()))?;
    let mut settings = Settings::try_parse_from(words).map_err(|error| {
        let text = error.to_string();
        let fault = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        untraced(format!("COSTSCOPE_OPTIONS is wrong: {fault}; see `costscope trace --help`"))
    })?;
    settings.call_sites |= kind == Kind::Verbose;
    let output =
        std::env::var_os("COSTSCOPE_OUTPUT").filter(|name| !name.is_empty()).map(PathBuf::from);
    let tells_name = output.is_none() && !settings.recorder.quiet;
    let finished = |Recorded { profile, path, .. }: &Recorded| {
        caveats::tell_all(&profile.caveats);
        let file = path.as_deref().filter(|_| tells_name).map(pasteable);
        file.inspect(|file| tell(&format!("Traced. Go on with: costscope report {file}")));
    };
    let options =
        settings.into_options(Launch { output, linger: Duration::MAX, command: Vec::new() });
    record::record_preloaded(options, (pid, &library), &tell, &finished)
        .map_err(|error| anyhow!("{error}. The program runs untraced."))
}
