//! What the commands that read a recording share.

use crate::tell;
use anyhow::anyhow;
use costscope_formats::ghc::prof::Detail;
use costscope_formats::recording;
use costscope_model::{HeapFilter, Pattern, Profile, Tree};
use costscope_report::Choice;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A recording made by `costscope run`
    pub file: PathBuf,
    /// Add ticks and bytes, as GHC's -P does
    #[arg(short = 'P', long = "amounts")]
    amounts: bool,
    /// As -P, with the profiler's overhead and every cost centre, even those that never ran (GHC's -pa)
    #[arg(long, short)]
    all: bool,
    /// Only the stacks that pass through a matching function or module
    #[arg(long, value_name = "PAT", help_heading = "Choosing")]
    pub focus: Vec<Pattern>,
    /// Only this thread
    #[arg(long, value_name = "TID|NAME", help_heading = "Choosing")]
    pub thread: Vec<Pattern>,
    /// Only this process
    #[arg(long, visible_alias = "pid", value_name = "PID|NAME", help_heading = "Choosing")]
    pub process: Vec<Pattern>,
    /// Hang each thread's stacks under its name, not under the stack that started it; suits pools
    #[arg(long, help_heading = "Choosing")]
    root_at_threads: bool,
}

impl Arguments {
    pub fn detail(&self) -> Detail {
        match (self.all, self.amounts) {
            (true, _) => Detail::Everything,
            (false, true) => Detail::Amounts,
            (false, false) => Detail::Percentages,
        }
    }

    pub fn tree(&self, profile: &Profile, everything: bool) -> anyhow::Result<Tree> {
        let (threads, processes, focus) =
            (self.thread.clone(), self.process.clone(), self.focus.clone());
        Ok(Choice { threads, processes, focus, root_at_threads: self.root_at_threads }
            .tree(profile, everything || self.all)?)
    }
}

pub fn read(path: &Path) -> anyhow::Result<Profile> {
    let profile = File::open(path)
        .map_err(recording::Error::Io)
        .and_then(|file| recording::read(BufReader::new(file)));
    profile.map_err(|error| {
        let is_missing =
            matches!(&error, recording::Error::Io(error) if error.kind() == ErrorKind::NotFound);
        let remedy = if is_missing {
            "; check the path, or record with `costscope run -o FILE -- PROGRAM`"
        } else {
            ""
        };
        anyhow!("cannot read {}: {error}{remedy}", path.display())
    })
}

/// The width to fit: the one that was asked for, or the terminal's.
pub fn width(asked: Option<u16>) -> Option<usize> {
    const USUAL_WIDTH: u16 = 80;
    let terminal = || {
        let size = terminal_size::terminal_size_of(io::stdout());
        io::stdout().is_terminal().then(|| size.map_or(USUAL_WIDTH, |(width, _)| width.0))
    };
    asked.or_else(terminal).filter(|&width| width > 0).map(usize::from)
}

pub fn tell_notes(profile: &Profile, tree: &Tree) {
    let heap_notes = costscope_report::heap_notes(profile, &HeapFilter::default());
    costscope_report::notes(profile, tree)
        .iter()
        .chain(&heap_notes)
        .for_each(|note| tell(&format!("note: {note}")));
}
