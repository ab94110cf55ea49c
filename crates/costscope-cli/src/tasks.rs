//! `costscope tasks`

use crate::caveats;
use crate::launch::{self, Launch, Recorder, pasteable};
use costscope_model::CaveatKind;
use costscope_record::{MAX_CORES, ModeOptions, Recorded, TaskOptions};
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(
    next_display_order = 1,
    mut_arg("linger", |it| it.help("How long to wait for processes that outlive the program")),
    after_help = "\
Examples:
  costscope tasks --cores 16 -o app.costscope -- ./app input.txt
  costscope sim app.costscope --procs 1,2,4,8,16"
)]
pub struct Arguments {
    /// Make the program believe that it has N cores, so that it makes the threads and chunks that it would there
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CORES)))]
    cores: Option<u32>,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    recorder: Recorder,
}

pub fn tasks(Arguments { cores, launch, recorder }: Arguments) -> anyhow::Result<ExitCode> {
    let options = recorder.options(launch, ModeOptions::Tasks(TaskOptions { cores }));
    let Recorded { profile, exit, path, .. } = &launch::record(&options)?;
    if !recorder.quiet {
        let _ = writeln!(io::stderr())
            .and_then(|()| costscope_report::write_task_summary(profile, &mut io::stderr()));
    }
    let mut caveats = profile.caveats.clone();
    if profile.tasks.task_count() == 1 {
        caveats.add(CaveatKind::Hint.says(match cores {
            None => {
                "The program started no thread or task. If it goes by the number of cores, record with --cores N."
            }
            Some(_) => {
                "The program started no thread or task. To try a parallel version of it, mark sparks with the costscope crate or header."
            }
        }));
    }
    caveats::tell_all(&caveats);
    if let Some(file) = path.as_deref().filter(|_| !recorder.quiet).map(pasteable) {
        let _ = writeln!(
            io::stderr(),
            "Recorded in {file}. For how it would scale:\n  costscope sim {file}"
        );
    }
    Ok(exit.status().into())
}
