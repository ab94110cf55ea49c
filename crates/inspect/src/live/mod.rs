//! Inspecting a process that is running.

mod copy;
mod headroom;
mod process;
mod tracer;
mod tracked;

pub use tracked::{Tracker, census_beside};

use crate::capture::Capture;
use crate::contents::{self, Contents};
use crate::modules::{self, Modules};
use crate::options::{Error, Options, Step, User};
use crate::ranges::Ranges;
use crate::stop::{Code, NoFork, Padding};
use crate::{LoadedModule, inspection, namespaces, proc};
use costscope_model::{FileAddr, Profile};
use costscope_retain::Memory;
use headroom::headroom;
use process::{Running, open_memory};
use std::time::Duration;
use tracer::Way;

/// How often a fork is made, if a signal or a change of the heap comes in between.
const TRIES: usize = 5;

/// The way to read a process that cannot be forked, if the user agrees to it.
fn in_place(why: NoFork, bytes: u64, user: &dyn User) -> Result<Way, Error> {
    const COPY_PER_GIB: Duration = Duration::from_millis(600);
    const WALK_PER_GIB: Duration = Duration::from_secs(6);
    let gibs = bytes as f64 / f64::from(1 << 30);
    // The walk needs room beside the copy.
    let (way, pause) = match bytes * 2 < headroom("self", 0) {
        true => (Way::Copy, COPY_PER_GIB.mul_f64(gibs) + Duration::from_millis(2)),
        false => (Way::Hold, WALK_PER_GIB.mul_f64(gibs) + Duration::from_secs(1)),
    };
    user.allows(pause, why).then_some(way).ok_or(Error::Declined)
}

fn code(modules: &[LoadedModule], memory: &dyn Memory) -> Code {
    let paddings = modules.iter().map(|it| &it.module).flat_map(|module| {
        let loaded = |address| FileAddr(address).loaded(module.bias).0;
        module
            .image
            .after_code
            .iter()
            .map(move |it| Padding::new(memory, loaded(it.start)..loaded(it.end)))
    });
    Code { paddings: paddings.collect(), allocator: modules::allocator_code(modules, true) }
}

fn contents_of(capture: &mut Capture, modules: &[LoadedModule]) -> Result<Contents, Error> {
    let pid = capture.process.pid;
    contents::find_thread_pointers(capture, modules, |tid| {
        namespaces::own_id(format!("{pid}/task/{tid}"))
    });
    Contents::read(capture, modules)
}

/// Takes one census of a running process's heap.
pub fn inspect_process(pid: u32, options: &Options, user: &dyn User) -> Result<Profile, Error> {
    let mut process = Running::open(pid)?;
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut modules = Modules::new(options, user, Some(process.tid), process.entry);
    modules.load(&process.memory, &proc::mappings(process.tid)?)?;
    process.measure(&Ranges::default())?;
    let (code, bytes) = (code(&modules.loaded, &process.memory), process.private_bytes());
    let mut way = process.against_fork().map_or(Ok(Way::Fork), |why| in_place(why, bytes, user))?;
    let mut tries = 0;
    loop {
        tries += 1;
        let look = |mut capture: Capture| {
            modules.load(capture.memory, &capture.mappings)?;
            user.progress(Step::FindingBlocks);
            let contents = contents_of(&mut capture, &modules.loaded)?;
            let is_final = !contents.has_faults() || way != Way::Fork || tries >= TRIES;
            is_final
                .then(|| inspection::profile(capture, &modules, contents, options, user))
                .transpose()
        };
        match process.capture(way, &code, look)? {
            Ok((Some(mut profile), pause)) => {
                let walks = profile.heap.censuses.iter_mut().flat_map(|it| &mut it.walk);
                walks.for_each(|it| it.pause_us = pause.as_micros() as u64);
                return Ok(profile);
            }
            Ok((None, _)) => {}
            Err(NoFork::Signalled) if tries < TRIES => {}
            Err(why) => way = in_place(why, bytes, user)?,
        }
    }
}
