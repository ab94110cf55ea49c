//! `costscope run`

use crate::counting::Counting;
use crate::launch::{self, Launch, Recorder, pasteable};
use crate::{caveats, style, tell, usage_error};
use costscope_model::{Exit, HeapFilter};
use costscope_record::{self as record, ModeOptions, Options, ProfileOptions, Recorded};
use costscope_report::{Summarised, write_run_summary};
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(
    next_display_order = 1,
    after_help = "\
A pattern (PAT) matches a whole function, module, source file or library name, or whole segments of a :: path. \
* stands for any text and ? for one character.

Examples:
  costscope run -- ./app input.txt
  costscope run --retainers -i 1 -- ./app
  costscope run --light -o server.costscope -- ./server
  costscope run --include 'myapp::*' --exclude '*::fmt' -- target/release/myapp"
)]
pub struct Arguments {
    #[command(flatten)]
    pub counting: Counting,
    /// Only sample whole stacks: no function is changed, and static and musl programs work too. Gives time and waits, but no counts
    #[arg(long, conflicts_with_all = ["auto", "include", "exclude", "light", "paused", "heap", "retainers", "retainer", "describe"])]
    sample: bool,
    /// Stop counting the hottest functions, for long runs; their counts are marked as lower bounds
    #[arg(long)]
    light: bool,
    /// Record nothing until the program calls resume(), from the costscope crate or header
    #[arg(long)]
    paused: bool,
    #[command(flatten)]
    pub launch: Launch,
    #[command(flatten)]
    recorder: Recorder,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { counting, sample, light, paused, launch, recorder } = arguments;
    let (heap, tick) = (counting.heap()?, counting.tick);
    if sample {
        let subject = record::Subject::Command { words: launch.command, linger: launch.linger };
        let recorded = record::sample(&recorder.sampling(subject, launch.output, tick)?, &tell)?;
        conclude(&recorded, &recorder);
        return Ok(recorded.exit.status().into());
    }
    if light && tick.is_zero() {
        return Err(usage_error(
            "--light does its throttling on ticks, so it cannot go with -V 0; leave out one of them",
        ));
    }
    let options = Options {
        selection: counting.selection(),
        begins_paused: paused,
        ..recorder.options(launch, ModeOptions::Profile(ProfileOptions { light, tick, heap }))
    };
    if !recorder.quiet {
        cargo_hint(&options.command).inspect(|hint| tell(hint));
    }
    let recorded = launch::record(&options)?;
    conclude(&recorded, &recorder);
    crash_hint(&recorded).inspect(|hint| tell(hint));
    let status = recorded.exit.status();
    // Freeing a large profile piece by piece would only keep the user waiting.
    std::mem::forget(recorded);
    Ok(status.into())
}

/// Prints the summary or, if that is not wanted, only the caveats.
pub fn conclude(recorded: &Recorded, recorder: &Recorder) {
    if recorder.quiet {
        caveats::tell_all(&costscope_report::heap_caveats(
            &recorded.profile,
            &HeapFilter::default(),
        ));
    } else {
        let _ = summarise(recorded);
    }
}

pub const CARGO_VERBS: [&str; 3] = ["test", "run", "bench"];

/// What to tell a user who is about to profile Cargo and the compiler by mistake.
fn cargo_hint(command: &[OsString]) -> Option<String> {
    let verb = command.get(1).and_then(|it| it.to_str()).filter(|it| CARGO_VERBS.contains(it))?;
    Path::new(&command[0]).ends_with("cargo").then(|| {
        format!("This profiles Cargo and the compiler too. For only your own binaries, use `costscope cargo {verb}`.")
    })
}

/// How to find out whether patching has killed the program, if it may have.
fn crash_hint(Recorded { profile, exit, .. }: &Recorded) -> Option<String> {
    let signal = match exit {
        Exit::Signal(4) => "SIGILL",
        Exit::Signal(11) => "SIGSEGV",
        _ => return None,
    };
    profile.binaries.iter().any(|binary| !binary.patched.is_empty()).then(|| format!(
        "The program died of {signal}. To see whether costscope is the cause, add --auto none, which leaves its functions unchanged. If it then runs, --exclude the code that reads, copies or rewrites functions, and those functions."
    ))
}

fn summarise(Recorded { profile, path, .. }: &Recorded) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stderr());
    let Summarised { caveats, has_own_code, is_about_waits } =
        write_run_summary(profile, style::summary_width(), &mut out)?;
    out.flush()?;
    caveats::tell_all(&caveats);
    if let Some(file) = path.as_deref().map(pasteable) {
        let censuses = &profile.heap.censuses;
        let (purpose, command) = match censuses.iter().any(|census| census.walk.is_some()) {
            true => ("To see who holds the memory", "why"),
            false if !censuses.is_empty() => ("For the heap over time", "heap"),
            false if is_about_waits => ("For all that it waited for", "report --waits"),
            false if has_own_code => ("For the tree of your own code", "report --own"),
            false => ("For the whole tree", "report"),
        };
        let tasks = crate::launch::awaits_suggestion(profile, &file);
        writeln!(out, "Recorded in {file}. {purpose}:\n  costscope {command} {file}{tasks}")?;
    }
    out.flush()
}
