//! From a captured process to a census of its heap, and to a profile with that census.

use crate::capture::Capture;
use crate::contents::{Contents, Newer};
use crate::modules::{self, Modules};
use crate::options::{Error, Options, Step, User};
use crate::ranges::Ranges;
use crate::{BlockSource, LoadedModule, Obstacle, OwnMapping, backtraces, survey};
use costscope_binary::{PROGRAM_COUNTER, Registers, Role};
use costscope_model::{
    Accuracy, CallId, Caveat, CaveatKind, Census, Exit, HeapNames, Mode, Occasion, Part, PartKind,
    ProcessAddr, ProcessId, Profile, Resident, Row, Run, Thread, Undescribed, Walk,
};
use costscope_retain::{AllocationStacks, Blocks, FoundFrame, Level, Memory, Survey, Surveyor};
use std::cell::Cell;
use std::ops::Range;
use std::time::Instant;

struct Found {
    blocks: Cell<Blocks>,
    unclaimed: Vec<Range<u64>>,
}

impl BlockSource for Found {
    fn blocks(&self, _: &dyn Memory) -> Blocks {
        self.blocks.take()
    }

    fn own_mappings(&self, _: &dyn Memory) -> Vec<OwnMapping> {
        self.unclaimed.iter().cloned().map(OwnMapping::Found).collect()
    }
}

struct NoStacks;

impl AllocationStacks for NoStacks {
    fn levels(&self, _: CallId) -> Vec<Level> {
        Vec::new()
    }

    fn allocator(&self, _: CallId, _: usize) -> String {
        String::new()
    }
}

/// A capture's memory as the walk is to see it.
struct Prepared<'a> {
    memory: &'a dyn Memory,
    /// What reads as zeros.
    masked: Ranges,
    shared: Ranges,
}

impl Memory for Prepared<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let len = self.memory.read(address, bytes);
        for part in self.masked.within(address..address.saturating_add(len as u64)) {
            bytes[(part.start - address) as usize..(part.end - address) as usize].fill(0);
        }
        len
    }

    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        Ranges::from_iter(self.shared.within(range.clone()).chain(self.memory.touched(range)))
            .to_vec()
    }
}

/// The caveat for lost memory, unless none of it can have held a pointer.
fn loss(capture: &Capture, contents: &Contents) -> Option<Caveat> {
    let (lost, why) = capture.lost.as_ref()?;
    let unused = contents
        .claims
        .iter()
        .filter(|it| matches!(it.owner.kind, PartKind::SpareStack))
        .map(|it| it.range.clone());
    let unused = Ranges::from_iter(unused);
    let bytes = Ranges::from_iter(lost.iter().flat_map(|it| unused.gaps(it.clone()))).bytes();
    (bytes > 0).then(|| CaveatKind::IncompleteRoots.says(format!(
        "The core lacks {} KiB of writable memory. {why} Blocks there are missing, and what no known root reaches is UNKNOWN, not a leak.",
        bytes >> 10
    )))
}

#[derive(Default)]
pub struct Findings {
    pub rows: Vec<Row>,
    pub parts: Vec<Part>,
    pub resident_bytes: u64,
    pub walk: Option<Walk>,
    pub names: HeapNames,
    pub caveats: Vec<Caveat>,
    backtraces: Vec<Vec<FoundFrame>>,
}

/// The caveats on what may be missing from a walk's roots.
fn root_caveats(capture: &Capture, contents: &Contents) -> impl Iterator<Item = Caveat> {
    let left = capture.threads.iter().find_map(|it| {
        Some(format!(
            "Thread {} {}. So what no known root reaches is UNKNOWN, not a leak.",
            it.name, it.obstacle?
        ))
    });
    let unsure = contents.has_faults().then(|| "A block that was missed may hold others, so what no known root reaches is UNKNOWN, not a leak.".into());
    left.into_iter().chain(unsure).map(|it| CaveatKind::IncompleteRoots.says(it))
}

/// Where a thread is, and then where its callers are, for as long as it is in the C library. An allocator
/// takes locks and copies lists there. A wait on a condition is its background thread's, and leads nowhere.
fn through_libc(
    registers: Registers,
    modules: &[LoadedModule],
    memory: &dyn Memory,
) -> impl Iterator<Item = u64> {
    const MAX_FRAMES: usize = 8;
    let caller = move |(registers, back): &(Registers, u64)| {
        let pc = ProcessAddr(registers[PROGRAM_COUNTER]?.wrapping_sub(*back));
        let mut all = modules.iter().map(|it| &it.module);
        let (module, own) = all.find_map(|it| Some((it, it.own_address(pc)?)))?;
        let is_systems = module.image.role == Role::Libc || module.image.name.contains("vdso");
        (is_systems && !module.label_at(own).contains("pthread_cond")).then_some(())?;
        Some((module.unwind(own, registers, memory)?.caller, 1))
    };
    let frames = std::iter::successors(Some((registers, 0)), caller).take(MAX_FRAMES);
    frames.filter_map(|it| it.0[PROGRAM_COUNTER])
}

/// Without a `surveyor`, the blocks are only summed by stack. `walking` hears of their number before a walk.
pub fn census(
    capture: &mut Capture,
    (modules, lacks_modules): (&[LoadedModule], bool),
    contents: Contents,
    newer: Newer,
    surveyor: Option<&mut Surveyor>,
    walking: &dyn Fn(u64, &Surveyor),
) -> Result<Findings, Error> {
    let allocator = modules::allocator_code(modules, false);
    let threads = capture.threads.iter_mut().filter(|it| it.obstacle.is_none());
    for thread in threads.filter(|_| !allocator.is_empty()) {
        let mut places = through_libc(thread.registers, modules, capture.memory);
        thread.obstacle =
            places.any(|it| allocator.around(it).is_some()).then_some(Obstacle::Allocating);
    }
    let loss = loss(capture, &contents);
    let lacks_roots = lacks_modules || loss.is_some() || contents.has_faults();
    let mut caveats = capture.caveats.clone();
    caveats.extend(contents.caveats(capture, modules).into_iter().chain(loss));
    caveats.extend(root_caveats(capture, &contents).filter(|_| surveyor.is_some()));

    let masked = contents.heaps.iter().flat_map(|it| it.bookkeeping.clone()).collect();
    let memory = Prepared {
        memory: capture.memory,
        masked,
        shared: capture.shared.iter().cloned().collect(),
    };
    let (count, unclaimed) =
        (contents.heaps.iter().map(|it| it.blocks.len() as u64).sum(), contents.unclaimed.clone());
    let ((blocks, parts), stacks) = (contents.divide(capture, &newer), newer.stacks);
    drop(newer);
    let resident_bytes = capture.areas.iter().map(|it| it.resident).sum();
    let findings = Findings { parts, resident_bytes, caveats, ..Findings::default() };
    let Some(surveyor) = surveyor else {
        return Ok(Findings { rows: blocks.rows_by_stack(), ..findings });
    };

    walking(count, surveyor);
    let (started, source) = (Instant::now(), Found { blocks: Cell::new(blocks), unclaimed });
    let target = Capture { memory: &memory, ..capture.clone() };
    let Survey { rows, mut walk, names, backtraces } =
        survey(&target, &source, (modules, lacks_roots), stacks, surveyor).ok_or(Error::Ended)?;
    walk.walk_us = started.elapsed().as_micros() as u64;
    let program = &modules.first().ok_or(Error::Ended)?.module.image;
    walk.undescribed = program
        .debug
        .as_ref()
        .is_none_or(|it| it.statics.is_empty())
        .then(|| Undescribed { file: program.name.clone(), has_lines: program.debug.is_some() });
    Ok(Findings { rows, walk: Some(walk), names, backtraces, ..findings })
}

pub fn profile(
    mut capture: Capture,
    modules: &Modules,
    contents: Contents,
    options: &Options,
    user: &dyn User,
) -> Result<Profile, Error> {
    let mut surveyor =
        Surveyor::new(options.chosen.clone(), options.max_members, options.descriptions.clone());
    let newer = Newer { blocks: Vec::new(), earlier: CallId::ROOT, stacks: &NoStacks };
    let walking =
        |count, surveyor: &Surveyor| user.progress(Step::Walking(count, surveyor.progress.clone()));
    let found = census(
        &mut capture,
        (&modules.loaded, false),
        contents,
        newer,
        Some(&mut surveyor),
        &walking,
    )?;
    let mut profile = Profile::new(Run {
        command: capture.process.command.clone(),
        start_unix_ms: capture.unix_ms,
        mode: Mode::Inspection,
        ..Run::default()
    });
    profile
        .caveats
        .extend(modules.caveats.iter().cloned().chain(found.caveats).chain(surveyor.caveats()));
    let process = ProcessId(0);
    let census = Census {
        resident: Some(Resident { bytes: found.resident_bytes, table_bytes: 0 }),
        parts: found.parts,
        walk: found.walk,
        ..Census::plain(process, 0, Occasion::Request, found.rows)
    };
    (profile.heap.names, profile.heap.censuses) = (found.names, vec![census]);
    profile.threads = capture
        .threads
        .iter()
        .map(|it| Thread { process, tid: it.tid, name: it.name.clone(), origin: None })
        .collect();
    profile.backtraces = backtraces::named(&capture, found.backtraces, modules);
    profile.deadlocks = crate::deadlocks::find(&capture, &mut profile.backtraces);
    profile.stated_accuracy = Accuracy {
        lacks_entries: true,
        lacks_bytes: true,
        lacks_blocks: true,
        ..Accuracy::default()
    };
    profile.exit = Some(Exit::Code(0));
    profile.processes.push(capture.process);
    Ok(profile)
}
