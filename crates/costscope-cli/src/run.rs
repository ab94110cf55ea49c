//! `costscope run`

use crate::launch::{self, Launch, Recorder, pasteable};
use crate::units::seconds;
use crate::walking::Walking;
use crate::{caveats, style, tell, usage_error};
use costscope_model::{Exit, HeapFilter, Pattern};
use costscope_record::{
    self as record, HeapOptions, ModeOptions, Options, ProfileOptions, Recorded, Selection,
};
use costscope_report::write_run_summary;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Auto {
    /// Every function that was not inlined
    All,
    /// Functions in the dynamic symbol table
    Exported,
    /// No function: only time and allocation are recorded
    None,
}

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
    /// Which functions are cost centres [default: all, or none if --include is given]
    #[arg(long, value_name = "WHICH")]
    auto: Option<Auto>,
    /// Make matching functions, modules or libraries cost centres
    #[arg(long, value_name = "PAT")]
    include: Vec<Pattern>,
    /// Leave matching functions, modules or libraries alone
    #[arg(long, value_name = "PAT")]
    exclude: Vec<Pattern>,
    /// Stop counting the hottest functions, for long runs; their counts are marked as lower bounds
    #[arg(long)]
    light: bool,
    /// Record nothing until the program calls resume(), from the costscope crate or header
    #[arg(long)]
    paused: bool,
    /// CPU time between samples; 0 takes none
    #[arg(short = 'V', long, value_name = "SECS", default_value = "0.001", value_parser = tick)]
    tick: Duration,
    /// Take censuses of the live heap, by stack and module
    #[arg(long, help_heading = "Heap")]
    heap: bool,
    /// As --heap, and find each block's type and who holds it. --retainer and --describe imply this
    #[arg(long, help_heading = "Heap")]
    retainers: bool,
    /// Wall time between censuses; `off` keeps only the one at exit [default: 0.1, or more if walks take long]
    #[arg(short, long, value_name = "SECS|off", value_parser = interval, help_heading = "Heap")]
    interval: Option<Duration>,
    #[command(flatten)]
    walking: Walking,
    #[command(flatten)]
    pub launch: Launch,
    #[command(flatten)]
    recorder: Recorder,
}

fn tick(text: &str) -> Result<Duration, String> {
    let tick = seconds(text)?;
    if tick.is_zero() || (Duration::from_micros(10)..=Duration::from_secs(60)).contains(&tick) {
        // GHC's reports give the interval in whole microseconds.
        Ok(Duration::from_micros((tick.as_secs_f64() * 1e6).round() as u64))
    } else {
        Err("give between 0.00001 and 60 seconds, or 0 for no samples".into())
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = if text == "off" {
        Duration::MAX
    } else {
        seconds(text).map_err(|error| error + ", or `off`")?
    };
    let is_sane = interval >= Duration::from_millis(1);
    is_sane
        .then_some(interval)
        .ok_or("give at least 0.001 seconds, or `off` for a census only at exit".into())
}

impl Arguments {
    pub fn finds_retainers(&self) -> bool {
        self.retainers || self.walking.asks_for_a_walk()
    }

    pub fn heap(&self) -> anyhow::Result<Option<HeapOptions>> {
        const USUAL_INTERVAL: Duration = Duration::from_millis(100);
        let retainers = self.finds_retainers().then(|| self.walking.options()).transpose()?;
        let is_wanted = self.heap || retainers.is_some();
        if self.walking.max_members.is_some() && retainers.is_none() {
            return Err(usage_error("-R limits retainer sets; add --retainers"));
        } else if self.interval.is_some() && !is_wanted {
            return Err(usage_error("-i is the time between censuses; add --heap or --retainers"));
        }
        let interval =
            Some(self.interval.unwrap_or(USUAL_INTERVAL)).filter(|&it| it != Duration::MAX);
        let is_paced = self.interval.is_none() && retainers.is_some();
        Ok(is_wanted.then_some(HeapOptions { interval, is_paced, retainers }))
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let heap = arguments.heap()?;
    let Arguments { auto, include, exclude, light, paused, tick, launch, recorder, .. } = arguments;
    if light && tick.is_zero() {
        return Err(usage_error(
            "--light does its throttling on ticks, so it cannot go with -V 0; leave out one of them",
        ));
    }
    let auto = match auto.unwrap_or(if include.is_empty() { Auto::All } else { Auto::None }) {
        Auto::All => record::Auto::All,
        Auto::Exported => record::Auto::Exported,
        Auto::None => record::Auto::None,
    };
    let options = Options {
        selection: Selection { auto, include, exclude },
        begins_paused: paused,
        ..recorder.options(launch, ModeOptions::Profile(ProfileOptions { light, tick, heap }))
    };
    if !recorder.quiet {
        cargo_hint(&options.command).inspect(|hint| tell(hint));
    }
    let recorded = launch::record(&options)?;
    if recorder.quiet {
        caveats::tell_all(&costscope_report::heap_caveats(
            &recorded.profile,
            &HeapFilter::default(),
        ));
    } else {
        let _ = summarise(&recorded);
    }
    crash_hint(&recorded).inspect(|hint| tell(hint));
    let status = recorded.exit.status();
    // Freeing a large profile piece by piece would only keep the user waiting.
    std::mem::forget(recorded);
    Ok(status.into())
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
    let (caveats, has_own_code) = write_run_summary(profile, style::summary_width(), &mut out)?;
    out.flush()?;
    caveats::tell_all(&caveats);
    if let Some(file) = path.as_deref().map(pasteable) {
        let censuses = &profile.heap.censuses;
        let (purpose, command) = match censuses.iter().any(|census| census.walk.is_some()) {
            true => ("To see who holds the memory", "why"),
            false if !censuses.is_empty() => ("For the heap over time", "heap"),
            false if has_own_code => ("For the tree of your own code", "report --own"),
            false => ("For the whole tree", "report"),
        };
        writeln!(out, "Recorded in {file}. {purpose}:\n  costscope {command} {file}")?;
    }
    out.flush()
}
