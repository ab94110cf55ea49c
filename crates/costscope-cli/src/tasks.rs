//! `costscope tasks`

use crate::run::pasteable;
use crate::units::seconds;
use crate::{notes, tell};
use costscope_record::{self as record, Auto, MOST_CORES, Options, Recorded, Selection, Tasks};
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  costscope tasks --cores 16 -o app.costscope -- ./app input.txt
  costscope sim app.costscope --procs 1,2,4,8,16")]
pub struct Arguments {
    /// Where to write the recording [default: PROGRAM.PID.costscope]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Make the program believe that it has N cores, so that it makes the threads and chunks that it would there
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_CORES)))]
    cores: Option<u32>,
    /// How long to wait for processes that outlive the program
    #[arg(long, value_name = "SECS", default_value = "3", value_parser = seconds)]
    linger: Duration,
    /// Another folder with separate debug files
    #[arg(long = "debug-dir", value_name = "DIR")]
    debug_directories: Vec<PathBuf>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn tasks(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { output, cores, linger, debug_directories, quiet, command } = arguments;
    let options = Options {
        command,
        output,
        selection: Selection { auto: Auto::None, include: Vec::new(), exclude: Vec::new() },
        light: false,
        begins_paused: false,
        tick: Duration::from_millis(4),
        linger,
        debug_directories,
        heap: None,
        trace: None,
        tasks: Some(Tasks { cores }),
    };
    let Recorded { profile, exit, path, .. } = &record::record(&options, &tell)?;
    if !quiet {
        let _ = writeln!(io::stderr())
            .and_then(|()| costscope_report::write_task_summary(profile, &mut io::stderr()));
    }
    notes::tell_all(&profile.notes);
    if profile.tasks.task_count() == 1 {
        notes::tell_all([match cores {
            None => {
                "The program started no thread or task. If it goes by the number of cores, record with --cores N."
            }
            Some(_) => {
                "The program started no thread or task. To try a parallel version of it, mark sparks with the costscope crate or header."
            }
        }]);
    }
    if let Some(file) = path.as_deref().filter(|_| !quiet).map(pasteable) {
        let _ = writeln!(
            io::stderr(),
            "Recorded in {file}. For how it would scale:\n  costscope sim {file}"
        );
    }
    Ok(exit.status().into())
}
