//! Capturing a process that is running.

use super::copy::Copied;
use super::headroom::headroom;
use super::tracer::{Frozen, Tracer, Way};
use crate::capture::Capture;
use crate::memory::NEVER;
use crate::options::Error;
use crate::proc::Mapping;
use crate::ranges::Ranges;
use crate::resident::{self, Area};
use crate::stop::{Code, NoFork};
use crate::{Obstacle, ProcessMemory, Refusal, kernel_words, proc};
use costscope_model::{CaveatKind, Process};
use costscope_retain::Memory;
use procfs_core::process::Status;
use std::ops::Range;
use std::time::{Duration, SystemTime};

pub fn open_memory(tid: u32) -> Result<ProcessMemory<'static>, Error> {
    ProcessMemory::open(tid, &NEVER).map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied => Error::Refused(Refusal::of_reading(tid)),
        _ => Error::NoProcess,
    })
}

/// A process, and what is read of it before any stop.
pub struct Running {
    pub pid: u32,
    /// A thread that is alive.
    pub tid: u32,
    pub memory: ProcessMemory<'static>,
    /// The address at which the executable starts to run.
    pub entry: u64,
    status: Status,
    areas: Vec<Area>,
    /// The writable memory that a fork would not get as it is.
    uninherited: Vec<Mapping>,
    shared: Vec<Range<u64>>,
    resident: (Vec<Range<u64>>, bool),
}

impl Running {
    pub fn open(pid: u32) -> Result<Self, Error> {
        let (tid, _) = proc::memory(pid).ok_or(Error::NoProcess)?;
        let status = proc::read::<Status>(tid, "status").or(Err(Error::NoProcess))?;
        (status.tgid as u32 == pid).then_some(()).ok_or(Error::Thread(status.tgid as u32))?;
        (status.tracerpid == 0)
            .then_some(())
            .ok_or(Error::Refused(Refusal::Traced(status.tracerpid as u32)))?;
        let (memory, vector) = (open_memory(tid)?, std::fs::read(format!("/proc/{tid}/auxv"))?);
        let entry = crate::core::auxiliary(&vector, libc::AT_ENTRY).ok_or(Error::OtherProcessor)?;
        let (areas, uninherited, shared, resident) = Default::default();
        Ok(Self { pid, tid, memory, entry, status, areas, uninherited, shared, resident })
    }

    /// Reads what is resident. `ours` is the memory of a runtime of ours, if the process has one.
    pub fn measure(&mut self, ours: &Ranges) -> Result<(), Error> {
        // Neither advice nor written code is a sign of our runtime by itself.
        let plain = |area: Area| match area.contents {
            _ if ours.around(area.range.start).is_some() => {
                Area { contents: resident::Contents::Profiler, is_inherited: true, ..area }
            }
            resident::Contents::Marked => Area { contents: resident::Contents::Anonymous, ..area },
            _ => Area { is_code: area.is_code && !ours.is_empty(), ..area },
        };
        self.areas = resident::areas(self.tid)?.into_iter().map(plain).collect();
        let uninherited = self.areas.iter().filter(|it| !it.is_inherited);
        let uninherited = Ranges::from_iter(uninherited.map(|it| it.range.clone()));
        self.uninherited = proc::mappings(self.tid)?;
        self.uninherited.retain(|it| {
            it.is_writable && !it.is_shared && uninherited.around(it.range.start).is_some()
        });
        let shared = self
            .areas
            .iter()
            .filter(|it| matches!(it.contents, resident::Contents::Shared(_)) && it.resident > 0);
        self.shared = shared.flat_map(|it| self.memory.touched(it.range.clone())).collect();
        self.resident = resident::resident_ranges(&self.areas, &self.memory);
        Ok(())
    }

    /// The bytes that a copy of the process could come to need.
    pub fn private_bytes(&self) -> u64 {
        let bytes: u64 = self.areas.iter().map(|it| it.anonymous + it.swapped).sum();
        bytes + bytes / 16
    }

    /// What speaks against a fork, as far as that shows without a stop.
    pub fn against_fork(&self) -> Option<NoFork> {
        let (needed, free) =
            (self.private_bytes(), headroom(self.tid, self.status.vmdata.unwrap_or(0) << 10));
        // A little can be copied beside the fork. The watcher of a userfaultfd might have to answer it, and is stopped.
        let uninherited: u64 =
            self.uninherited.iter().map(|it| it.range.end - it.range.start).sum();
        let is_watched = self.areas.iter().any(|it| it.is_watched);
        (needed > free)
            .then_some(NoFork::Memory(needed, free))
            .or((uninherited > 1 << 20 || is_watched).then_some(NoFork::Uninherited))
    }

    /// Gives `look` the process at one moment. Returns its result, and how long the process stood still.
    pub fn capture<T>(
        &self,
        way: Way,
        code: &Code,
        look: impl FnOnce(Capture) -> Result<T, Error>,
    ) -> Result<Result<(T, Duration), NoFork>, Error> {
        let &Self { pid, tid, .. } = self;
        let (tracer, moment) =
            Tracer::start(pid, tid, way, code.clone(), self.uninherited.clone())?;
        (self.memory.has_lasted(self.entry) && !moment.threads.is_empty())
            .then_some(())
            .ok_or(Error::Ended)?;
        let mut obstacles = moment.threads.iter().filter_map(|it| it.obstacle);
        if let Some(Obstacle::Refused(why)) =
            obstacles.find(|it| matches!(it, Obstacle::Refused(_)))
        {
            return Err(Error::Refused(why));
        }
        let (forked, copied);
        let memory: &dyn Memory = match &moment.frozen {
            &Err(why) => return Ok(Err(why)),
            &Ok(Frozen::Fork(snapshot, ref copy)) => {
                forked = open_memory(snapshot).or(Err(Error::SnapshotLost))?;
                copied = Copied(copy, &forked);
                &copied
            }
            Ok(Frozen::Copy(copy)) => {
                copied = Copied(copy, &self.memory);
                &copied
            }
            Ok(Frozen::Held) => &self.memory,
        };
        let guess = CaveatKind::UnexplainedRss
            .says("Where the pages of a large, sparse mapping lie is a guess before Linux 6.7.");
        let found = look(Capture {
            process: Process {
                pid,
                parent_pid: self.status.ppid as u32,
                command: proc::command(tid),
            },
            unix_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
            memory,
            mappings: moment.mappings,
            threads: moment.threads,
            signalled: None,
            kernel_words: kernel_words(tid),
            areas: self.areas.clone(),
            resident: self.resident.0.clone(),
            shared: self.shared.clone(),
            lost: None,
            caveats: Vec::from_iter((!self.resident.1).then_some(guess)),
        })?;
        let lost = if way == Way::Fork { Error::SnapshotLost } else { Error::Ended };
        Ok(Ok((found, tracer.finish().ok_or(lost)?)))
    }
}
