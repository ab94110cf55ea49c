//! From a captured process to a profile with one census of its heap.

use crate::allocators::{self, Heap, Places};
use crate::capture::Capture;
use crate::modules::Modules;
use crate::options::{Error, Options, Step, User};
use crate::proc::Backing;
use crate::ranges::Ranges;
use crate::resident::{Claim, Divider, Owner};
use crate::roots::{LINK_MAP_LEN, RootFinder};
use crate::{BlockSource, OwnMapping, backtraces, survey};
use costscope_binary::{Role, STACK_POINTER};
use costscope_model::{
    Accuracy, CallId, Caveat, CaveatKind, Census, Exit, FileAddr, Mode, Occasion, Part, PartKind,
    ProcessId, Profile, Resident, Run, Thread, Undescribed,
};
use costscope_retain::{AllocationStacks, Blocks, Level, Memory, Module, Rounding, Surveyor};
use std::cell::Cell;
use std::ops::Range;
use std::time::Instant;

const PAGE: u64 = 4096;

/// The heaps of a capture, and whose its other anonymous memory is.
pub struct Contents {
    pub heaps: Vec<Heap>,
    claims: Vec<Claim>,
    unclaimed: Vec<Range<u64>>,
}

fn loaded(module: &Module, range: &Range<u64>) -> Range<u64> {
    let [start, end] =
        [range.start, range.end].map(|it| FileAddr(it).loaded(module.bias).0.min(1 << 47));
    start..end
}

fn pages(range: Range<u64>) -> Range<u64> {
    range.start / PAGE * PAGE..range.end.min(1 << 47).next_multiple_of(PAGE)
}

/// Gives each thread that was left alone its thread pointer, from glibc's lists of threads.
pub fn find_thread_pointers(
    capture: &mut Capture,
    modules: &Modules,
    own_id: impl Fn(u32) -> Option<u32>,
) -> Option<()> {
    capture.threads.iter().any(|it| it.thread_pointer == 0).then_some(())?;
    let finder = RootFinder::new(capture, &modules.loaded)?;
    let (offset, memory) = (finder.constant("_thread_db_pthread_tid")?, capture.memory);
    let found = finder
        .descriptors()
        .into_iter()
        .filter_map(|it| Some((memory.word(it.wrapping_add(offset))? as u32, it)));
    let found = rustc_hash::FxHashMap::from_iter(found);
    for thread in capture.threads.iter_mut().filter(|it| it.thread_pointer == 0) {
        thread.thread_pointer =
            own_id(thread.tid).and_then(|it| found.get(&it).copied()).unwrap_or(0);
    }
    Some(())
}

impl Contents {
    pub fn read(capture: &Capture, modules: &Modules) -> Result<Self, Error> {
        let finder = RootFinder::new(capture, &modules.loaded).ok_or(Error::Ended)?;
        let is_anonymous = |backing: &Backing| match backing {
            Backing::Path(path) => ["/dev/zero", "/anon_hugepage"]
                .iter()
                .any(|it| path.to_string_lossy().starts_with(it)),
            other => matches!(other, Backing::Anonymous | Backing::Heap | Backing::Other(_)),
        };
        let mappings =
            capture.mappings.iter().filter(|it| it.is_writable && is_anonymous(&it.backing));
        let mappings = Vec::from_iter(mappings.map(|it| it.range.clone()));
        let all = || modules.loaded.iter().map(|it| &it.module);
        let statics = all().flat_map(|module| {
            let by_name = [Part::JEMALLOC, Part::MIMALLOC]
                .into_iter()
                .find(|it| module.image.name.contains(it));
            let mark = module.image.marked_allocator().or(by_name);
            module.image.writable.iter().map(move |it| (loaded(module, it), mark))
        });
        let pointers =
            capture.threads.iter().map(|it| it.thread_pointer).filter(|&it| it >> 47 == 0);
        let thread_storage = pointers
            .map(|it| it.saturating_sub(finder.storage_len()).max(finder.mapping_at(it).start)..it)
            .collect();
        let places = Places {
            anonymous: mappings.iter().cloned().collect(),
            mappings,
            statics: statics.collect(),
            thread_storage,
        };
        let heaps = allocators::heaps(capture.memory, &places);

        let claim = |range, kind, name: &str| Claim { range, owner: Owner::named(kind, name) };
        let owned = heaps.iter().flat_map(|it| &it.owned);
        let mut claims =
            Vec::from_iter(owned.map(|(range, name)| claim(range.clone(), PartKind::Free, name)));
        claims.extend(all().map(|it| {
            claim(pages(loaded(it, &it.image.span)), PartKind::KeptFile, &it.image.name)
        }));
        let taken = Ranges::from_iter(claims.iter().map(|it| it.range.clone()));
        for pointer in finder
            .descriptors()
            .into_iter()
            .filter(|&it| it >> 47 == 0 && taken.around(it).is_none())
        {
            let (around, end) = (finder.mapping_at(pointer), pointer + finder.descriptor_len());
            let end = pages(pointer..end).end.min(around.end);
            claims.push(match capture.threads.iter().find(|it| it.thread_pointer == pointer) {
                Some(thread) if thread.is_first => claim(
                    pages(pointer.saturating_sub(finder.storage_len())..end),
                    PartKind::Stack,
                    "",
                ),
                Some(_) => claim(around.start..end, PartKind::Stack, "other threads"),
                None => claim(around.start..end, PartKind::SpareStack, ""),
            });
        }
        for thread in capture.threads.iter().filter(|it| it.thread_pointer == 0) {
            let stack = thread.registers[STACK_POINTER].filter(|&it| taken.around(it).is_none());
            claims.extend(
                stack.map(|it| claim(finder.mapping_at(it), PartKind::Stack, "other threads")),
            );
        }
        let records = modules
            .loaded
            .iter()
            .map(|it| it.link_map)
            .filter(|&it| it >> 47 == 0 && taken.around(it).is_none());
        claims.extend(
            records.map(|it| claim(pages(it..it + LINK_MAP_LEN), PartKind::KeptFile, "[loader]")),
        );
        let taken = Ranges::from_iter(claims.iter().map(|it| it.range.clone()));
        let unclaimed = places.mappings.iter().flat_map(|it| taken.gaps(it.clone())).collect();
        Ok(Self { heaps, claims, unclaimed })
    }

    pub fn has_faults(&self) -> bool {
        self.heaps.iter().any(|it| !it.faults.is_empty())
    }

    fn caveats(&self, modules: &Modules) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        for Heap { name, faults, .. } in self.heaps.iter().filter(|it| !it.faults.is_empty()) {
            caveats.push(CaveatKind::UntrackedBlocks.says(format!(
                "In {name}'s metadata, {}. It was caught half changed, or is damaged, so some blocks may be missing or wrongly live.",
                faults.join(", and ")
            )));
        }
        let mut unknown = Vec::new();
        for image in modules
            .loaded
            .iter()
            .map(|it| &it.module.image)
            .filter(|it| it.role != Role::Libc && it.role != Role::Loader)
        {
            let has_malloc =
                image.name.contains(".so") && image.symbols.iter().any(|it| it.name == "malloc");
            let name = image.marked_allocator().or(has_malloc.then_some("the allocator"));
            unknown.extend(
                name.filter(|name| self.heaps.iter().all(|it| it.name != *name))
                    .map(|name| format!("{name} in {}", image.name)),
            );
        }
        if unknown.is_empty() && self.heaps.is_empty() && !self.unclaimed.is_empty() {
            unknown.push("this program's allocator".into());
        }
        caveats.extend(unknown.iter().map(|it| CaveatKind::HiddenAllocator.says(format!(
            "The blocks of {it} cannot be read, as its kind or version is not known. Its memory is shown as mappings, with who points to them. `costscope run --retainers` follows any allocator."
        ))));
        let rounded = Vec::from_iter(
            self.heaps
                .iter()
                .filter(|it| it.rounding != Rounding::Exact && !it.blocks.is_empty())
                .map(|it| it.name),
        );
        caveats.extend((!rounded.is_empty()).then(|| {
            CaveatKind::RoundedSizes.says(format!(
                "Sizes are as {} rounded them up, not as the program asked.",
                rounded.join(" and ")
            ))
        }));
        caveats
    }

    /// The blocks of all heaps in order, and the parts of RSS.
    fn divide(self, capture: &Capture) -> (Blocks, Vec<Part>) {
        let count = self.heaps.iter().map(|it| it.blocks.len()).sum();
        let mut blocks = Blocks::of_allocators(
            self.heaps
                .iter()
                .map(|it| it.rounding)
                .chain(self.heaps.is_empty().then_some(Rounding::Exact))
                .collect(),
            count,
        );
        let mut divider = Divider::new(&capture.areas, &capture.resident, self.claims);
        let (mut lists, mut done) =
            (Vec::from_iter(self.heaps.into_iter().map(|it| it.blocks.into_iter().peekable())), 0);
        while let Some((_, index)) =
            (0..lists.len()).filter_map(|index| Some((lists[index].peek()?[0], index))).min()
            && let Some([start, size]) = lists[index].next()
        {
            if start >= done && (start | size) >> 47 == 0 {
                blocks.push(start, size, CallId(index as u32));
                divider.add_block(start, size, CallId::ROOT);
                done = start + size;
            }
        }
        (blocks, divider.finish().into_iter().map(|it| Part { call: None, ..it }).collect())
    }
}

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

/// Memory in which some ranges read as zeros.
struct Masked<'a>(&'a dyn Memory, Ranges);

impl Memory for Masked<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let len = self.0.read(address, bytes);
        for part in self.1.within(address..address.saturating_add(len as u64)) {
            bytes[(part.start - address) as usize..(part.end - address) as usize].fill(0);
        }
        len
    }

    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.0.touched(range)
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
    capture: Capture,
    modules: &Modules,
    contents: Contents,
    options: &Options,
    user: &dyn User,
) -> Result<Profile, Error> {
    let command = capture.process.command.clone();
    let mut profile = Profile::new(Run {
        command,
        start_unix_ms: capture.unix_ms,
        mode: Mode::Inspection,
        ..Run::default()
    });
    let loss = loss(&capture, &contents);
    let caveats = contents.caveats(modules);
    // The blocks of an unknown allocator are scanned as mappings, so they hide no root.
    let lacks_roots = loss.is_some() || contents.has_faults();
    let left =
        capture.threads.iter().find_map(|it| Some(format!("Thread {} {}.", it.name, it.obstacle?)));
    let left = left.map(|it| CaveatKind::IncompleteRoots.says(it + " Not all its registers are known, so what no known root reaches is UNKNOWN, not a leak."));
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

    let memory = Masked(
        capture.memory,
        contents.heaps.iter().flat_map(|it| it.bookkeeping.clone()).collect(),
    );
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
