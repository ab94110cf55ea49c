//! Inspecting a process that is running.

mod copy;
mod headroom;
mod tracer;

use crate::capture::Capture;
use crate::contents::{self, Contents};
use crate::inspection;
use crate::modules::Modules;
use crate::options::{Error, Options, Step, User};
use crate::proc::Mapping;
use crate::ranges::Ranges;
use crate::resident::{self, Area};
use crate::stop::{Code, NoFork, Padding};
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
        command.splice(
            ..1,
            Vec::from_iter(title.replacen(": ", " ", 1).split_whitespace().map(String::from)),
        );
    }
    Process { pid, parent_pid: status.ppid as u32, command }
}

/// The bytes that a copy of the process could come to need.
fn private_bytes(areas: &[Area]) -> u64 {
    let bytes: u64 = areas.iter().map(|it| it.anonymous + it.swapped).sum();
    bytes + bytes / 16
}

/// What speaks against a fork, as far as that shows without a stop.
fn against_fork(
    tid: u32,
    areas: &[Area],
    uninherited: &[Mapping],
    status: &Status,
) -> Option<NoFork> {
    let (needed, free) = (private_bytes(areas), headroom(tid, status.vmdata.unwrap_or(0) << 10));
    // A little can be copied beside the fork. The watcher of a userfaultfd might have to answer it, and is stopped.
    let uninherited: u64 = uninherited.iter().map(|it| it.range.end - it.range.start).sum();
    let is_watched = areas.iter().any(|it| it.is_watched);
    (needed > free)
        .then_some(NoFork::Memory(needed, free))
        .or((uninherited > 1 << 20 || is_watched).then_some(NoFork::Uninherited))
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

fn code(modules: &Modules, memory: &dyn Memory) -> Code {
    let paddings = modules.loaded.iter().map(|it| &it.module).flat_map(|module| {
        let loaded = |address| FileAddr(address).loaded(module.bias).0;
        module
            .image
            .after_code
            .iter()
            .map(move |it| Padding::new(memory, loaded(it.start)..loaded(it.end)))
    });
    Code { paddings: paddings.collect(), allocator: modules.allocator_code(true) }
}

/// The areas as they are to be shown. Neither advice nor written code is a sign of our runtime here.
fn areas(tid: u32) -> std::io::Result<Vec<Area>> {
    let plain = |area: Area| match area.contents {
        resident::Contents::Marked => Area { contents: resident::Contents::Anonymous, ..area },
        _ => Area { is_code: false, ..area },
    };
    Ok(resident::areas(tid)?.into_iter().map(plain).collect())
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
    let mappings = proc::mappings(tid)?;
    modules.load(&running, &mappings)?;
    let (areas, code) = (areas(tid)?, code(&modules, &running));
    let uninherited =
        Ranges::from_iter(areas.iter().filter(|it| !it.is_inherited).map(|it| it.range.clone()));
    let uninherited = Vec::from_iter(mappings.into_iter().filter(|it| {
        it.is_writable && !it.is_shared && uninherited.around(it.range.start).is_some()
    }));
    let shared = areas
        .iter()
        .filter(|it| matches!(it.contents, resident::Contents::Shared(_)) && it.resident > 0);
    let shared = Vec::from_iter(shared.flat_map(|it| running.touched(it.range.clone())));
    let (resident, is_exact) = resident::resident_ranges(&areas, &running);
    let mut way = against_fork(tid, &areas, &uninherited, &status)
        .map_or(Ok(Way::Fork), |why| in_place(why, &areas, user))?;
    let mut tries = 0;
    loop {
        tries += 1;
        let (tracer, moment) = Tracer::start(pid, tid, way, code.clone(), uninherited.clone())?;
        (running.has_lasted(entry) && !moment.threads.is_empty())
            .then_some(())
            .ok_or(Error::Ended)?;
        if let Some(Obstacle::Refused(why)) = moment
            .threads
            .iter()
            .filter_map(|it| it.obstacle)
            .find(|it| matches!(it, Obstacle::Refused(_)))
        {
            return Err(Error::Refused(why));
        }
        let (forked, copied);
        let memory: &dyn Memory = match &moment.frozen {
            Err(NoFork::Signalled) if tries < TRIES => continue,
            &Err(why) => {
                drop(tracer);
                way = in_place(why, &areas, user)?;
                continue;
            }
            &Ok(Frozen::Fork(snapshot, ref copy)) => {
                forked = open_memory(snapshot).or(Err(Error::SnapshotLost))?;
                copied = Copied(copy, &forked);
                &copied
            }
            Ok(Frozen::Copy(copy)) => {
                copied = Copied(copy, &running);
                &copied
            }
            Ok(Frozen::Held) => &running,
        };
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
            shared: shared.clone(),
            lost: None,
            caveats: Vec::from_iter((!is_exact).then_some(guess)),
        };
        modules.load(memory, &capture.mappings)?;
        contents::find_thread_pointers(&mut capture, &modules, |tid| {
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
