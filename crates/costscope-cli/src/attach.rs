//! `costscope attach`

use crate::counting::Counting;
use crate::launch::{self, Launch, Recorder};
use crate::{run, tell, units, usage_error};
use costscope_record::{
    Attach, HeapOptions, ModeOptions, Options, ProfileOptions, Rotation, Subject,
};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(
    mut_arg("interval", |it| it.help("Wall time between censuses; `off` keeps only the last [default: 0.1, or more if they take long]")),
    after_help = "\
The process needs no preparation, and runs on. Its threads, and the processes that it forks meanwhile, are recorded too. \
By itself, attach only samples, and changes no code. --count, --heap and --retainers patch the process, and restore it at the end.

Examples:
  costscope attach 4242 -d 10
  costscope attach 4242 --count -d 10
  costscope attach $(pidof server) --retainers -d 60 -o server.costscope"
)]
pub struct Arguments {
    /// The id of a running process
    pid: u32,
    /// How long to record [default: until Ctrl-C, or the process's end]
    #[arg(short, long, value_name = "SECS", value_parser = units::seconds)]
    duration: Option<Duration>,
    /// Where to write the recording [default: PROGRAM.PID.costscope]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also count entries and allocation exactly, as `run` does. --heap and --retainers imply this
    #[arg(long)]
    count: bool,
    /// Cut the recording into a file every so many seconds, each named after its start
    #[arg(long, value_name = "SECS", value_parser = every, help_heading = "Long recordings")]
    every: Option<Duration>,
    /// How many of those files to keep; older ones are deleted
    #[arg(long, value_name = "N", default_value = "10", requires = "every", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Long recordings")]
    keep: u32,
    /// End when the parent does, as it is `top`.
    #[arg(long, hide = true)]
    with_parent: bool,
    #[command(flatten)]
    counting: Counting,
    #[command(flatten)]
    recorder: Recorder,
}

fn every(text: &str) -> Result<Duration, String> {
    Some(units::seconds(text)?)
        .filter(|it| it.as_secs() >= 1)
        .ok_or("give at least a second".into())
}

pub fn attach(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { pid, duration, output, count, every, keep, with_parent, counting, recorder } =
        arguments;
    #[cfg(target_os = "linux")]
    if with_parent {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?;
    }
    let rotation = every.map(|every| Rotation { every, keep: keep as usize });
    let (attach, tick) =
        (Attach { pid, duration: duration.unwrap_or(Duration::MAX), rotation }, counting.tick);
    // Every census takes a fork, and reads all of the allocator's metadata.
    let heap =
        counting.heap()?.map(|it| HeapOptions { is_paced: counting.interval.is_none(), ..it });
    let recorded = if count || heap.is_some() {
        let mode = ModeOptions::Profile(ProfileOptions { light: false, tick, heap });
        let plain =
            recorder.options(Launch { output, linger: Duration::ZERO, command: Vec::new() }, mode);
        launch::record(&Options { attach: Some(attach), selection: counting.selection(), ..plain })?
    } else if counting.chooses_functions() {
        return Err(usage_error(
            "--auto, --include and --exclude choose the functions to count; add --count",
        ));
    } else {
        costscope_record::sample(
            &recorder.sampling(Subject::Process(attach), output, tick)?,
            &tell,
        )?
    };
    run::conclude(&recorded, &recorder);
    Ok(())
}
