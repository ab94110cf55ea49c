//! The `costscope` command: arguments, messages and exit codes.

mod attach;
mod awaits;
mod browser;
mod by;
mod cargo;
mod caveats;
mod counting;
mod diff;
mod export;
mod heap;
mod help;
mod inspect;
mod launch;
mod manual;
mod memory;
mod merge;
mod output;
mod part;
mod playing;
mod progress;
mod reading;
mod replay;
mod report;
mod requests;
mod run;
mod seeing;
mod sim;
mod sim_files;
mod style;
mod tasks;
mod top;
mod trace;
mod units;
mod view;
mod walking;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use costscope_record::Request;
use std::io::{self, Write};
use std::process::ExitCode;

/// A profiler for Linux programs in Rust, C and C++: where the time goes, where threads wait, and
/// who holds the memory. It needs no rebuild and no root, and also opens GHC's own profiles.
#[derive(Parser)]
#[command(name = "costscope", version, max_term_width = 100)]
#[command(
    after_help = "Start with:\n  costscope run -o app.costscope -- ./app ARGS\n  costscope report --own app.costscope\n  costscope report --waits app.costscope\n\nFor memory that grows:\n  costscope run --retainers -o app.costscope -- ./app ARGS\n  costscope why app.costscope\n\nFor a process that has grown already:\n  costscope inspect PID"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program, and record its time, calls, allocation and waits
    Run(run::Arguments),
    /// Profile a process that is already running
    Attach(attach::Arguments),
    /// Watch a process or a recording in the terminal
    Top(top::Arguments),
    /// Profile your own binaries under `cargo test`, `run` or `bench`
    Cargo(cargo::Arguments),
    /// Run a program, and record each call with the waits inside it
    Trace(trace::Arguments),
    /// Run a program, and record its threads, tasks, locks and waits, for `sim`
    Tasks(tasks::Arguments),
    /// Say who holds the memory of a running process or a core file
    Inspect(inspect::Arguments),
    /// Print a recording's hottest functions, stacks, lines or waits
    Report(report::Arguments),
    /// Print the calls of a trace in order, indented
    Replay(replay::Arguments),
    /// Show the live heap over time, by stack, module, type or retainer
    Heap(heap::HeapArguments),
    /// Say who holds the memory, with the path from a root
    Why(heap::WhyArguments),
    /// List the async tasks and coroutines by where they are suspended
    Awaits(awaits::Arguments),
    /// Predict how a task graph, or a Cargo build, would run on more processors
    Sim(sim::Arguments),
    /// Write one HTML page that shows all that a file holds, and open it
    View(view::Arguments),
    /// Show what changed between two profiles, and fail if it grew too much
    Diff(diff::Arguments),
    /// Sum the profiles of many runs or hosts
    Merge(merge::Arguments),
    /// Ask a running recording for a census of the heap now
    Census(requests::Target),
    /// Ask a running trace or flight recorder to write what it holds
    Save(requests::Target),
    /// Write a recording in another tool's format
    Export(export::Arguments),
    /// Print the path of a library that traces a program through LD_PRELOAD
    PreloadPath(trace::PreloadArguments),
    /// Print the script that completes these commands in a shell
    Completions(manual::CompletionArguments),
    /// Write the man pages to a folder
    ManPages(manual::PageArguments),
    #[command(name = costscope_record::PRELOADED_COMMAND, hide = true)]
    Preloaded(trace::PreloadedArguments),
    #[command(name = cargo::RUNNER_COMMAND, hide = true)]
    CargoRunner(cargo::RunnerArguments),
}

/// Says something on stderr. A closed stderr is no reason to stop.
fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "costscope: {message}");
}

/// An error that exits as clap's own do.
fn usage_error(message: &str) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).into()
}

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let mut matches = help::grouped(Arguments::command()).get_matches();
    let command =
        Arguments::from_arg_matches_mut(&mut matches).unwrap_or_else(|it| it.exit()).command;
    // A recorder must outlive a failed `try_reserve`, or the program would lose its profile.
    if !matches!(
        command,
        Command::Run(_)
            | Command::Attach(_)
            | Command::CargoRunner(_)
            | Command::Trace(_)
            | Command::Tasks(_)
            | Command::Preloaded(_)
    ) {
        memory::refuse_when_exhausted();
    } else {
        #[cfg(target_os = "linux")]
        memory::explain_exhaustion();
    }
    let outcome = match command {
        Command::Run(arguments) => run::run(arguments),
        Command::Attach(arguments) => attach::attach(arguments).map(done),
        Command::Top(arguments) => top::top(arguments).map(done),
        Command::Cargo(arguments) => cargo::cargo(arguments),
        Command::CargoRunner(arguments) => cargo::runner(arguments),
        Command::Trace(arguments) => trace::trace(arguments),
        Command::Tasks(arguments) => tasks::tasks(arguments),
        Command::Inspect(arguments) => inspect::inspect(arguments).map(done),
        Command::Report(arguments) => report::report(arguments).map(done),
        Command::Replay(arguments) => replay::replay(arguments).map(done),
        Command::Heap(arguments) => heap::heap(arguments).map(done),
        Command::Why(arguments) => heap::why(arguments).map(done),
        Command::Awaits(arguments) => awaits::awaits(arguments).map(done),
        Command::Sim(arguments) => sim::sim(arguments).map(done),
        Command::View(arguments) => view::view(arguments).map(done),
        Command::Diff(arguments) => diff::diff(arguments),
        Command::Merge(arguments) => merge::merge(arguments).map(done),
        Command::Census(target) => target.ask(Request::Census).map(done),
        Command::Save(target) => target.ask(Request::Save).map(done),
        Command::Export(arguments) => export::export(arguments).map(done),
        Command::PreloadPath(arguments) => trace::preload_path(arguments).map(done),
        Command::Completions(arguments) => manual::completions(arguments).map(done),
        Command::ManPages(arguments) => manual::man_pages(arguments).map(done),
        Command::Preloaded(arguments) => trace::preloaded(arguments).map(done),
    };
    outcome.unwrap_or_else(|error| {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        if causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            usage.exit();
        }
        tell(&error.to_string());
        ExitCode::FAILURE
    })
}
