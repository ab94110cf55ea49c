//! The `costscope` command: arguments, messages and exit codes.

mod export;
mod heap;
mod reading;
mod report;
mod run;

use clap::{Parser, Subcommand};
use std::io::{self, Write};
use std::process::ExitCode;

/// A profiler for Linux programs: exact entries and allocation, and sampled time, for each stack of
/// cost centres, and who holds the heap. It needs no rebuild and no root.
#[derive(Parser)]
#[command(name = "costscope", version, max_term_width = 100)]
#[command(
    after_help = "Start with:\n  costscope run -o app.costscope -- ./app ARGS\n  costscope report app.costscope\n\nFor memory that grows:\n  costscope run --retainers -o app.costscope -- ./app ARGS\n  costscope why app.costscope"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program, and record its cost-centre profile
    Run(run::Arguments),
    /// Print a recording as GHC's time and allocation report
    Report(report::Arguments),
    /// Show the live heap over time, by stack, module, type or retainer
    Heap(heap::HeapArguments),
    /// Say who holds the memory, with the path from a root
    Why(heap::WhyArguments),
    /// Ask a running recording for a census of the heap now
    Census(heap::CensusArguments),
    /// Write a recording in another tool's format
    Export(export::Arguments),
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
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::run(arguments),
        Command::Report(arguments) => report::report(arguments).map(|()| ExitCode::SUCCESS),
        Command::Heap(arguments) => heap::heap(arguments).map(|()| ExitCode::SUCCESS),
        Command::Why(arguments) => heap::why(arguments).map(|()| ExitCode::SUCCESS),
        Command::Census(arguments) => heap::census(arguments).map(|()| ExitCode::SUCCESS),
        Command::Export(arguments) => export::export(arguments).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            usage.exit();
        }
        tell(&error.to_string());
        ExitCode::FAILURE
    })
}
