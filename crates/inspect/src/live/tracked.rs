//! A census of a process in which a runtime of ours has tracked the newer blocks.

use super::process::Running;
use super::tracer::Way;
use super::{TRIES, code, contents_of};
use crate::capture::Capture;
use crate::contents::Newer;
use crate::inspection::{self, Findings};
use crate::options::Error;
use crate::proc::{self, Mapping};
use crate::ranges::Ranges;
use crate::stop::NoFork;
use crate::{LoadedModule, ThreadState};
use costscope_retain::{Memory, Surveyor};

/// What the recorder knows of a process through its runtime.
pub trait Tracker {
    /// The modules, with the executable first, and whether any could not be read.
    fn modules(&mut self, memory: &dyn Memory) -> (Vec<LoadedModule>, bool);
    /// The runtime's own memory.
    fn footprint(&self, memory: &dyn Memory, mappings: &[Mapping]) -> Ranges;
    /// Gives a thread that is at work in the runtime the registers that the program has.
    fn mend(&self, memory: &dyn Memory, thread: &mut ThreadState);
    /// The tracked blocks of a snapshot and, if it is to be walked, the surveyor.
    fn newer(&mut self, memory: &dyn Memory) -> (Newer<'_>, Option<&mut Surveyor>);
}

/// The process goes on while its snapshot is read. It is never read in place.
pub fn census_beside(
    pid: u32,
    tracker: &mut dyn Tracker,
) -> Result<Result<Findings, NoFork>, Error> {
    let mut process = Running::open(pid)?;
    let mut code = code(&tracker.modules(&process.memory).0, &process.memory);
    let ours = tracker.footprint(&process.memory, &proc::mappings(process.tid)?);
    code.allocator = code.allocator.iter().chain(ours.iter()).cloned().collect();
    process.measure(&ours)?;
    if let Some(why) = process.against_fork() {
        return Ok(Err(why));
    }
    for is_last in (1..=TRIES).map(|it| it == TRIES) {
        let look = |mut capture: Capture| {
            let memory = capture.memory;
            let ((modules, lacks_modules), ours) =
                (tracker.modules(memory), tracker.footprint(memory, &capture.mappings));
            let pieces = |it: &Mapping| {
                Vec::from_iter(
                    ours.gaps(it.range.clone()).map(|range| Mapping { range, ..it.clone() }),
                )
            };
            capture.mappings = capture.mappings.iter().flat_map(pieces).collect();
            capture.threads.iter_mut().for_each(|it| tracker.mend(memory, it));
            let contents = contents_of(&mut capture, &modules)?;
            if !is_last && contents.has_faults() {
                return Ok(None);
            }
            let (newer, surveyor) = tracker.newer(memory);
            inspection::census(
                &mut capture,
                (&modules, lacks_modules),
                contents,
                newer,
                surveyor,
                &|_, _| (),
            )
            .map(Some)
        };
        match process.capture(Way::Fork, &code, look)? {
            Ok((Some(mut found), pause)) => {
                found.walk.iter_mut().for_each(|it| it.pause_us = pause.as_micros() as u64);
                return Ok(Ok(found));
            }
            Ok((None, _)) | Err(NoFork::Signalled) => {}
            Err(why) => return Ok(Err(why)),
        }
    }
    Ok(Err(NoFork::Signalled))
}
