//! What the commands that read a recording share.

use crate::part::Part;
use crate::seeing::Seeing;
use crate::{caveats, playing, tell};
use anyhow::{anyhow, bail, ensure};
use costscope_formats::ghc::prof::Detail;
use costscope_formats::input::{self, Purpose};
use costscope_model::{Comparison, FunctionTimes, Lens, Moment, Profile};
use costscope_record::{Recording, Request, RequestError, request};
use costscope_report::Choice;
use std::io::ErrorKind;
use std::path::Path;

impl Part {
    /// Reads this part of this file and of a newer one.
    pub fn read_both(&self, new: &Path, seeing: &Seeing) -> anyhow::Result<[Profile; 2]> {
        let mut profiles = [self.read_stacks(1)?, self.of(new).read_stacks(1)?];
        profiles.iter_mut().for_each(|profile| seeing.complete(profile, false));
        Ok(profiles)
    }

    /// Compares what [`Self::read_both`] gave for a `new` file.
    pub fn compare(
        &self,
        (profiles, new): (&[Profile; 2], &Path),
        lens: &Lens,
        moment: Moment,
    ) -> anyhow::Result<Comparison> {
        let comparison = self.choice().compare(profiles.each_ref(), lens, moment)?;
        ensure!(
            !comparison.measures.is_empty(),
            "{} and {} have nothing that can be compared; record both in the same way",
            self.file.display(),
            new.display()
        );
        Ok(comparison)
    }

    /// Reads a file of any kind. A profile is cut to the window here, and a trace as it is played.
    pub fn read_window(&self, purpose: Purpose) -> anyhow::Result<Profile> {
        if !self.has_window() {
            return read_any(&self.file, purpose);
        }
        let (name, read) = (self.file.display(), input::open_periods(&self.file));
        let Some((mut profile, periods)) =
            read.map_err(|error| cannot_read(&self.file, purpose, &error))?
        else {
            bail!(
                "{name} is no recording of costscope's, so --since and --until cannot cut it; leave them out"
            );
        };
        if profile.is_trace() {
            return if self.file.is_file() { read_any(&self.file, purpose) } else { Ok(profile) };
        }
        let window = self.window(&profile)?;
        profile.restrict(&periods, window.start() / 1_000_000..=window.end() / 1_000_000);
        Ok(profile)
    }

    /// Reads the recording, and leaves the focus to its tree.
    pub fn read_stacks(&self, tick_ns: u64) -> anyhow::Result<Profile> {
        Ok(Self { focus: Vec::new(), ..self.clone() }.read(tick_ns)?.0)
    }

    /// Reads the recording. A trace is summed up in ticks of this length, and gives its functions' times.
    pub fn read(&self, tick_ns: u64) -> anyhow::Result<(Profile, Option<Vec<FunctionTimes>>)> {
        let mut profile = with_stacks(self.read_window(Purpose::Reports)?, &self.file)?;
        if !profile.is_trace() {
            return Ok((profile, None));
        }
        let playback = playing::open(self, &profile)?;
        let functions = playback.sum(&mut profile, &self.focus, tick_ns).map_err(caveats::cause)?;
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
    #[command(flatten)]
    pub seeing: Seeing,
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
    with_stacks(read_any(path, Purpose::Reports)?, path)
}

fn with_stacks(profile: Profile, path: &Path) -> anyhow::Result<Profile> {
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
    crate::inspect::open_core(path).unwrap_or_else(|| {
        input::open(path, purpose).map_err(|error| cannot_read(path, purpose, &error))
    })
}

fn cannot_read(path: &Path, purpose: Purpose, error: &input::Error) -> anyhow::Error {
    let verb = if purpose == Purpose::Simulation { "tasks" } else { "run" };
    let remedy = match error {
        input::Error::Io(error) if error.kind() == ErrorKind::NotFound => {
            format!("; check the path, or record with `costscope {verb} -o FILE -- PROGRAM`")
        }
        input::Error::Unknown => format!("; make one with `costscope {verb} -- PROGRAM`"),
        _ => String::new(),
    };
    anyhow!("cannot read {}: {error}{remedy}", path.display())
}
