//! Reads a recording again whenever it has grown.

use crate::part::Part;
use costscope_formats::{input, recording};
use costscope_model::{Exit, Periods, Profile};
use rustix::fs::{FlockOperation, flock};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant, SystemTime};

/// A recording as it was at one moment. It has its periods if it was still being written.
pub struct Seen(pub Profile, pub Option<Periods>);

/// A recorder keeps its file locked.
fn is_being_written(path: &Path) -> bool {
    path.is_file()
        && File::open(path).is_ok_and(|it| {
            flock(it, FlockOperation::NonBlockingLockShared) == Err(rustix::io::Errno::WOULDBLOCK)
        })
}

impl Seen {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let live = is_being_written(path).then(|| input::open_periods(path).ok()?).flatten();
        Ok(match live.filter(|it| it.0.exit.is_none() && !it.0.is_trace()) {
            Some((profile, periods)) => Self(profile, Some(periods)),
            None => Self(Part::default().of(path).read_stacks(1000)?, None),
        })
    }

    /// Writes a recording to a new file in this folder, and gives its name.
    pub fn save(&self) -> anyhow::Result<PathBuf> {
        let (mut profile, periods) = (self.0.clone(), self.1.as_ref().map(|it| it.all.clone()));
        anyhow::ensure!(
            profile.ghc.is_none() && !profile.is_trace(),
            "this file has all of it already"
        );
        if periods.is_some() {
            profile.exit = Some(Exit::Code(0));
            let kept = profile
                .caveats
                .iter()
                .filter(|it| it.kind != costscope_model::CaveatKind::Truncated);
            profile.caveats = kept.cloned().collect();
        }
        let name = |number: u32| {
            format!("{}.top.{number}.costscope", profile.run.program_name().trim_start_matches('-'))
        };
        let path =
            PathBuf::from((1..).map(name).find(|it| !Path::new(it).exists()).unwrap_or_default());
        recording::write_whole(
            &profile,
            periods.unwrap_or_default(),
            &mut File::create_new(&path)?,
        )?;
        Ok(path)
    }
}

/// Sends the recording each time that it has changed.
pub fn follow(path: PathBuf) -> Receiver<Seen> {
    const LEAST_REST: Duration = Duration::from_millis(100);
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        let mut read: Option<(Option<(u64, SystemTime)>, bool)> = None;
        loop {
            let started = Instant::now();
            let state = (
                path.metadata().ok().and_then(|it| Some((it.len(), it.modified().ok()?))),
                is_being_written(&path),
            );
            if read.replace(state) != Some(state)
                && let Ok(seen) = Seen::read(&path)
                && sender.send(seen).is_err()
            {
                return;
            }
            std::thread::sleep(LEAST_REST.max(4 * started.elapsed()).min(30 * LEAST_REST));
        }
    });
    receiver
}
