//! Runs an inspection, shows its progress, and asks before a long pause.

pub use costscope_inspect::is_core;

use super::Arguments;
use crate::tell;
use anyhow::anyhow;
use costscope_inspect::stop::NoFork;
use costscope_inspect::{Options, Step, User, inspect_core, inspect_process};
use costscope_model::Profile;
use costscope_text::{printable, with_commas};
use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

struct Terminal {
    spinner: ProgressBar,
    may_pause: bool,
    is_quiet: bool,
}

impl User for Terminal {
    fn progress(&self, step: Step) {
        /// A log is told of the steps only if they will take a while.
        const MANY_BLOCKS: u64 = 1_000_000;
        let mut style = ProgressStyle::with_template("{spinner} {msg}{share}, {elapsed} so far")
            .unwrap_or(ProgressStyle::default_spinner());
        let is_long = self.spinner.elapsed() > Duration::from_secs(2)
            || matches!(step, Step::Walking(MANY_BLOCKS.., _));
        let text = match step {
            Step::Unpacking => "Unpacking the core".into(),
            Step::Scanning => "Scanning the core".into(),
            Step::Reading(file) => format!("Reading the debug info of {}", printable(file)),
            Step::FindingBlocks => "Finding the live blocks".into(),
            Step::Walking(blocks, followed) => {
                style = style.with_key(
                    "share",
                    move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
                        let _ = write!(
                            out,
                            ": {}%",
                            (100 * followed.load(Relaxed) / blocks.max(1)).min(99)
                        );
                    },
                );
                format!("Finding who holds {} blocks", with_commas(blocks))
            }
        };
        if is_long && self.spinner.is_hidden() && !self.is_quiet {
            tell(&text);
        }
        self.spinner.set_style(style);
        self.spinner.set_message(text);
        self.spinner.enable_steady_tick(Duration::from_millis(100));
    }

    fn allows(&self, pause: Duration, why: NoFork) -> bool {
        /// A fork may take as long.
        const UNASKED: Duration = Duration::from_millis(50);
        let length = match pause.as_millis() {
            short @ ..1000 => format!("{short} ms"),
            _ => format!("{:.0} s", pause.as_secs_f64().ceil()),
        };
        let ask = || {
            let (_, mut answer) = (write!(io::stderr(), "Go on? [y/N] "), String::new());
            io::stdin().read_line(&mut answer).is_ok()
                && answer.trim_start().starts_with(['y', 'Y'])
        };
        self.spinner.suspend(|| {
            tell(&format!("The process is not forked, since {why}. To read it in place, it must stand still for about {length}."));
            self.may_pause || pause <= UNASKED || io::stdin().is_terminal() && ask()
        })
    }
}

pub fn take(arguments: &Arguments) -> anyhow::Result<Profile> {
    let costscope_record::RetainerOptions { max_members, chosen, descriptions } =
        arguments.walking.options()?;
    let (executable, sysroot, debug_directories) =
        (arguments.exe.clone(), arguments.sysroot.clone(), arguments.debug_directories.clone());
    if let Some(folder) = sysroot.as_ref().filter(|it| !it.is_dir()) {
        anyhow::bail!(
            "{} is no folder; --sysroot takes one that has the process's files as they were under /",
            folder.display()
        );
    }
    let options =
        Options { executable, sysroot, debug_directories, chosen, max_members, descriptions };
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let (user, target) = (
        Terminal { spinner, may_pause: arguments.pause, is_quiet: arguments.quiet },
        &arguments.target,
    );
    let failure = |what: &str, error: costscope_inspect::Error| {
        anyhow!("cannot inspect {what}{}: {}", target.display(), printable(&error.to_string()))
    };
    match target.to_str().and_then(|it| it.parse().ok()) {
        Some(pid) => inspect_process(pid, &options, &user).map_err(|it| failure("process ", it)),
        None => inspect_core(target, &options, &user).map_err(|it| failure("", it)),
    }
}
