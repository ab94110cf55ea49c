//! What the commands that read a recording share.

use crate::part::Part;
use crate::{playing, report, tell};
use anyhow::{anyhow, ensure};
use costscope_formats::ghc::prof::Detail;
use costscope_formats::input::{self, Purpose};
use costscope_model::{Comparison, FunctionTimes, Moment, Profile};
use costscope_record::{Recording, Request, RequestError, request};
use costscope_report::Choice;
use std::io::ErrorKind;
use std::path::Path;

impl Part {
    /// Reads this part of this file and of a newer one.
    pub fn compare(
        &self,
        new: &Path,
        moment: Moment,
    ) -> anyhow::Result<([Profile; 2], Comparison)> {
        let profiles = [self.read_stacks(1)?, self.of(new).read_stacks(1)?];
        let comparison = self.choice().compare(profiles.each_ref(), moment)?;
        ensure!(
            !comparison.measures.is_empty(),
            "{} and {} have nothing that can be compared; record both in the same way",
            self.file.display(),
            new.display()
        );
        Ok((profiles, comparison))
    }

    /// Reads the recording, and leaves the focus to its tree.
    pub fn read_stacks(&self, tick_ns: u64) -> anyhow::Result<Profile> {
        Ok(Self { focus: Vec::new(), ..self.clone() }.read(tick_ns)?.0)
    }

    /// Reads the recording. A trace is summed up in ticks of this length, and gives its functions' times.
    pub fn read(&self, tick_ns: u64) -> anyhow::Result<(Profile, Option<Vec<FunctionTimes>>)> {
        let mut profile = read(&self.file)?;
        if !profile.is_trace() && self.since.or(self.until).is_none() {
            return Ok((profile, None));
        }
        let playback = playing::open(self, &profile)?;
        let functions = playback.sum(&mut profile, &self.focus, tick_ns).map_err(report::cause)?;
        Ok((profile, Some(functions)))
    }
}

/// GHC's reports give the length of a tick in whole microseconds.
pub const GHC_TICK_NS: u64 = 1000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Add ticks and bytes, as GHC's -P does
    #[arg(short = 'P', long = "amounts")]
    amounts: bool,
    /// As -P, with the profiler's overhead and every cost centre, even those that never ran (GHC's -pa)
    #[arg(long, short)]
    pub all: bool,
    #[command(flatten)]
    pub part: Part,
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

    pub fn choice(&self) -> Choice {
        Choice { root_at_threads: self.root_at_threads, ..self.part.choice() }
    }
}

/// Reads a file, and refuses one that holds only a task graph.
pub fn read(path: &Path) -> anyhow::Result<Profile> {
    let profile = read_any(path, Purpose::Reports)?;
    ensure!(
        profile.tasks.is_empty() || profile.is_trace() || !profile.counts.is_empty(),
        "{0} holds only a task graph; use `costscope sim {0}`, or record a profile with `costscope run -- PROGRAM`",
        path.display()
    );
    Ok(profile)
}

/// Reads a file of any kind. A trace that is still being written is flushed first, so one that had
/// no launcher is whole as soon as its program is gone, even if that was killed.
pub fn read_any(path: &Path, purpose: Purpose) -> anyhow::Result<Profile> {
    let profile = open(path, purpose)?;
    if !profile.is_trace() || profile.exit.is_some() || !path.is_file() {
        return Ok(profile);
    }
    if let Err(error @ RequestError::Silent) =
        request(&Recording::File(path.into()), Request::Flush)
    {
        tell(&error.to_string());
    }
    open(path, purpose)
}

fn open(path: &Path, purpose: Purpose) -> anyhow::Result<Profile> {
    let verb = if purpose == Purpose::Simulation { "tasks" } else { "run" };
    input::open(path, purpose).map_err(|error| {
        let remedy = match &error {
            input::Error::Io(error) if error.kind() == ErrorKind::NotFound => {
                format!("; check the path, or record with `costscope {verb} -o FILE -- PROGRAM`")
            }
            input::Error::Unknown => format!("; make one with `costscope {verb} -- PROGRAM`"),
            _ => String::new(),
        };
        anyhow!("cannot read {}: {error}{remedy}", path.display())
    })
}
