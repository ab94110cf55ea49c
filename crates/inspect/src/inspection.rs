//! From a captured process to a profile with one census of its heap.

use crate::capture::Capture;
use crate::contents::Contents;
use crate::modules::Modules;
use crate::options::{Error, Options, Step, User};
use crate::ranges::Ranges;
use crate::{BlockSource, Obstacle, OwnMapping, backtraces, survey};
use costscope_binary::PROGRAM_COUNTER;
use costscope_model::{
    Accuracy, CallId, Caveat, CaveatKind, Census, Exit, Mode, Occasion, PartKind, ProcessId,
    Profile, Resident, Run, Thread, Undescribed,
};
use costscope_retain::{AllocationStacks, Blocks, Level, Memory, Surveyor};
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

pub fn profile(
    mut capture: Capture,
    modules: &Modules,
    contents: Contents,
    options: &Options,
    user: &dyn User,
) -> Result<Profile, Error> {
    let allocator = modules.allocator_code(false);
    for thread in capture.threads.iter_mut().filter(|it| it.call.is_none() && it.obstacle.is_none())
    {
        thread.obstacle = thread.registers[PROGRAM_COUNTER]
            .and_then(|it| allocator.around(it))
            .map(|_| Obstacle::Allocating);
    }
    let command = capture.process.command.clone();
    let mut profile = Profile::new(Run {
        command,
        start_unix_ms: capture.unix_ms,
        mode: Mode::Inspection,
        ..Run::default()
    });
    let loss = loss(&capture, &contents);
    let caveats = contents.caveats(&capture, modules);
    let lacks_roots = loss.is_some() || contents.has_faults();
    let left =
        capture.threads.iter().find_map(|it| Some(format!("Thread {} {}.", it.name, it.obstacle?)));
    let left = left.map(|it| {
        CaveatKind::IncompleteRoots
            .says(it + " So what no known root reaches is UNKNOWN, not a leak.")
    });
    let unsure = contents.has_faults().then(|| CaveatKind::IncompleteRoots.says("A block that was missed may hold others, so what no known root reaches is UNKNOWN, not a leak."));
    profile.caveats.extend(
        [&capture.caveats, &modules.caveats, &caveats]
            .into_iter()
            .flatten()
            .cloned()
            .chain(loss)
            .chain(left)
            .chain(unsure),
    );

    let masked = contents.heaps.iter().flat_map(|it| it.bookkeeping.clone()).collect();
    let memory = Prepared {
        memory: capture.memory,
        masked,
        shared: capture.shared.iter().cloned().collect(),
    };
    let (count, unclaimed) =
        (contents.heaps.iter().map(|it| it.blocks.len() as u64).sum(), contents.unclaimed.clone());
    let (blocks, parts) = contents.divide(&capture);
    let (capture, source) =
        (Capture { memory: &memory, ..capture }, Found { blocks: Cell::new(blocks), unclaimed });
    let mut surveyor =
        Surveyor::new(options.chosen.clone(), options.max_members, options.descriptions.clone());
    user.progress(Step::Walking(count, surveyor.progress.clone()));
    let started = Instant::now();
    let mut found =
        survey(&capture, &source, (&modules.loaded, lacks_roots), &NoStacks, &mut surveyor)
            .ok_or(Error::Ended)?;
    found.walk.walk_us = started.elapsed().as_micros() as u64;
    let program = &modules.loaded[0].module.image;
    found.walk.undescribed = program
        .debug
        .as_ref()
        .is_none_or(|it| it.statics.is_empty())
        .then(|| Undescribed { file: program.name.clone(), has_lines: program.debug.is_some() });
    profile.caveats.extend(surveyor.caveats());

    let process = ProcessId(0);
    let resident =
        Some(Resident { bytes: capture.areas.iter().map(|it| it.resident).sum(), table_bytes: 0 });
    let census = Census {
        resident,
        parts,
        walk: Some(found.walk),
        ..Census::plain(process, 0, Occasion::Request, found.rows)
    };
    (profile.heap.names, profile.heap.censuses) = (found.names, vec![census]);
    profile.threads = capture
        .threads
        .iter()
        .map(|it| Thread { process, tid: it.tid, name: it.name.clone(), origin: None })
        .collect();
    profile.backtraces = backtraces::named(&capture, found.backtraces, modules);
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
