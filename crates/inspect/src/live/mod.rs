//! Inspecting a process that is running.

mod copy;
mod headroom;
mod tracer;

use crate::capture::Capture;
use crate::inspection::{self, Contents};
use crate::modules::Modules;
use crate::options::{Error, Options, Step, User};
use crate::resident::{self, Area};
use crate::stop::{DETOUR_LEN, NoFork};
use crate::{Obstacle, ProcessMemory, Refusal, kernel_words, namespaces, proc};
use copy::Copied;
use costscope_model::{CaveatKind, FileAddr, Process, Profile};
use costscope_retain::Memory;
use headroom::headroom;
use procfs_core::process::Status;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};
use tracer::{Frozen, Tracer, Way};

static NEVER: AtomicBool = AtomicBool::new(false);

fn open_memory(tid: u32) -> Result<ProcessMemory<'static>, Error> {
    ProcessMemory::open(tid, &NEVER).map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied => Error::Refused(Refusal::of_reading(tid)),
        _ => Error::NoProcess,
    })
}

/// The address at which the executable starts to run.
fn entry_point(tid: u32) -> Result<u64, Error> {
    let vector = std::fs::read(format!("/proc/{tid}/auxv"))?;
    crate::core::auxiliary(&vector, libc::AT_ENTRY).ok_or(Error::OtherProcessor)
}

fn process(pid: u32, tid: u32, status: &Status) -> Process {
    let line = std::fs::read(format!("/proc/{tid}/cmdline")).unwrap_or_default();
    let words = line
        .split(|&it| it == 0)
        .filter(|it| !it.is_empty())
        .map(|it| String::from_utf8_lossy(it).into_owned());
    let mut command = Vec::from_iter(words);
    // A server may have put its state in place of its name.
    if let Some(title) =
        command.first().filter(|it| it.contains(' ') && !it.ends_with(&status.name))
    {
        command.splice(..1, Vec::from_iter(title.split_whitespace().map(String::from)));
    }
    Process { pid, parent_pid: status.ppid as u32, command }
}

/// The bytes that a copy of the process could come to need.
fn private_bytes(areas: &[Area]) -> u64 {
    let bytes: u64 = areas.iter().map(|it| it.anonymous + it.swapped).sum();
    bytes + bytes / 16
}

/// What speaks against a fork, as far as that shows without a stop.
fn against_fork(tid: u32, areas: &[Area], status: &Status) -> Option<NoFork> {
    let (needed, free) = (private_bytes(areas), headroom(tid, status.vmdata.unwrap_or(0) << 10));
    // glibc keeps the state of `getrandom` in a page that a fork wipes.
    let uninherited: u64 = areas
        .iter()
        .filter(|it| !it.is_inherited && it.is_divided())
        .map(|it| it.range.end - it.range.start)
        .sum();
    (needed > free)
        .then_some(NoFork::Memory(needed, free))
        .or((uninherited > 1 << 20).then_some(NoFork::Uninherited))
}

/// The way to read a process that cannot be forked, if the user agrees to it.
fn in_place(why: NoFork, areas: &[Area], user: &dyn User) -> Result<Way, Error> {
    const COPY_PER_GIB: Duration = Duration::from_millis(600);
    const WALK_PER_GIB: Duration = Duration::from_secs(6);
    let bytes = private_bytes(areas);
    let gibs = bytes as f64 / f64::from(1 << 30);
    // The walk needs room beside the copy.
    let (way, pause) = match bytes * 2 < headroom("self", 0) {
        true => (Way::Copy, COPY_PER_GIB.mul_f64(gibs) + Duration::from_millis(2)),
        false => (Way::Hold, WALK_PER_GIB.mul_f64(gibs) + Duration::from_secs(1)),
    };
    user.allows(pause, why).then_some(way).ok_or(Error::Declined)
}

/// The unused ends of pages of code that are long enough for a detour.
fn rooms(modules: &Modules) -> Vec<u64> {
    let of_modules = modules.loaded.iter().rev().map(|it| &it.module).flat_map(|module| {
        let long = module.image.after_code.iter().filter(|it| it.end - it.start >= DETOUR_LEN);
        long.map(|it| FileAddr(it.end - DETOUR_LEN).loaded(module.bias).0)
    });
    of_modules.collect()
}

/// Takes one census of a running process's heap.
pub fn inspect_process(pid: u32, options: &Options, user: &dyn User) -> Result<Profile, Error> {
    /// How often a fork is made, if a signal or a change of the heap comes in between.
    const TRIES: usize = 5;
    let (tid, _) = proc::memory(pid).ok_or(Error::NoProcess)?;
    let status = proc::read::<Status>(tid, "status").or(Err(Error::NoProcess))?;
    (status.tgid as u32 == pid).then_some(()).ok_or(Error::Thread(status.tgid as u32))?;
    (status.tracerpid == 0)
        .then_some(())
        .ok_or(Error::Refused(Refusal::Traced(status.tracerpid as u32)))?;
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let (running, entry) = (open_memory(tid)?, entry_point(tid)?);
    let mut modules = Modules::new(options, user, Some(tid), entry);
    modules.load(&running, &proc::mappings(tid)?)?;
    let mut areas = resident::areas(tid)?;
    // Only under our runtime is that advice a mark.
    areas
        .iter_mut()
        .filter(|it| it.contents == resident::Contents::Marked)
        .for_each(|it| it.contents = resident::Contents::Anonymous);
    let (resident, is_exact) = resident::resident_ranges(&areas, &running);
    let mut way = against_fork(tid, &areas, &status)
        .map_or(Ok(Way::Fork), |why| in_place(why, &areas, user))?;
    let mut tries = 0;
    loop {
        tries += 1;
        let (tracer, moment) = Tracer::start(pid, tid, way, rooms(&modules))?;
        if let Some(Obstacle::Refused(why)) = moment
            .threads
            .iter()
            .filter_map(|it| it.obstacle)
            .find(|it| matches!(it, Obstacle::Refused(_)))
        {
            return Err(Error::Refused(why));
        }
        let (forked, copied);
        let (memory, source): (&dyn Memory, _) = match &moment.frozen {
            Err(NoFork::Signalled) if tries < TRIES => continue,
            &Err(why) => {
                drop(tracer);
                way = in_place(why, &areas, user)?;
                continue;
            }
            &Ok(Frozen::Fork(snapshot)) => {
                forked = open_memory(snapshot).or(Err(Error::SnapshotLost))?;
                (&forked, snapshot)
            }
            Ok(Frozen::Copy(copy)) => {
                copied = Copied(copy, &running);
                (&copied, tid)
            }
            Ok(Frozen::Held) => (&running, tid),
        };
        (entry_point(source).ok() == Some(entry) && !moment.threads.is_empty())
            .then_some(())
            .ok_or(Error::Ended)?;
        let guess = CaveatKind::UnexplainedRss
            .says("Where the pages of a large, sparse mapping lie is a guess before Linux 6.7.");
        let mut capture = Capture {
            process: process(pid, tid, &status),
            unix_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
            memory,
            mappings: moment.mappings,
            threads: moment.threads,
            signalled: None,
            kernel_words: kernel_words(tid),
            areas: areas.clone(),
            resident: resident.clone(),
            lost: None,
            caveats: Vec::from_iter((!is_exact).then_some(guess)),
        };
        modules.load(memory, &capture.mappings)?;
        inspection::find_thread_pointers(&mut capture, &modules, |tid| {
            namespaces::own_id(format!("{pid}/task/{tid}"))
        });
        user.progress(Step::FindingBlocks);
        let contents = Contents::read(&capture, &modules)?;
        if contents.has_faults() && way == Way::Fork && tries < TRIES {
            continue;
        }
        let mut profile = inspection::profile(capture, &modules, contents, options, user)?;
        let pause = tracer.finish().ok_or(if way == Way::Fork {
            Error::SnapshotLost
        } else {
            Error::Ended
        })?;
        profile
            .heap
            .censuses
            .iter_mut()
            .flat_map(|it| &mut it.walk)
            .for_each(|it| it.pause_us = pause.as_micros() as u64);
        return Ok(profile);
    }
}
