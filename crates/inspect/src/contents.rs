//! Whose the anonymous memory of a captured process is: an allocator's, a module's, a thread's, or nobody's that we know.

use crate::LoadedModule;
use crate::allocators::{self, Heap, Places};
use crate::capture::Capture;
use crate::options::Error;
use crate::proc::{Backing, Mapping};
use crate::ranges::Ranges;
use crate::resident::{Claim, Divider, Owner};
use crate::roots::{LINK_MAP_LEN, RootFinder};
use costscope_binary::{Role, STACK_POINTER};
use costscope_model::{CallId, Caveat, CaveatKind, FileAddr, Part, PartKind};
use costscope_retain::{AllocationStacks, Blocks, Module, Rounding};
use std::ops::Range;

const PAGE: u64 = 4096;
/// Above this size, what is neither writable nor resident is a reservation, and no guard.
pub const MAX_GUARD: u64 = 1 << 20;

/// The heaps of a capture, and whose its other anonymous memory is.
pub struct Contents {
    pub heaps: Vec<Heap>,
    pub claims: Vec<Claim>,
    pub unclaimed: Vec<Range<u64>>,
}

/// A block that a runtime has seen being allocated.
pub struct TrackedBlock {
    pub start: u64,
    pub size: u64,
    pub call: CallId,
    /// The block's age in milliseconds, and how many blocks that stands for.
    pub age: Option<(u64, u32)>,
}

/// The blocks that have been allocated since an attach.
pub struct Newer<'a> {
    /// In order of address.
    pub blocks: Vec<TrackedBlock>,
    /// The stack that all other blocks are charged to.
    pub earlier: CallId,
    pub stacks: &'a dyn AllocationStacks,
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
    modules: &[LoadedModule],
    own_id: impl Fn(u32) -> Option<u32>,
) -> Option<()> {
    capture.threads.iter().any(|it| it.thread_pointer == 0).then_some(())?;
    let finder = RootFinder::new(capture, modules)?;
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

fn is_anonymous(mapping: &Mapping) -> bool {
    match &mapping.backing {
        Backing::Path(path) => {
            ["/dev/zero", "/anon_hugepage"].iter().any(|it| path.to_string_lossy().starts_with(it))
        }
        other => matches!(other, Backing::Anonymous | Backing::Heap | Backing::Other(_)),
    }
}

/// The mappings that may hold blocks. A block may have a guard page in it, or have been made constant.
fn anonymous_mappings(capture: &Capture) -> Vec<Range<u64>> {
    let resident = Ranges::from_iter(capture.resident.iter().cloned());
    let is_in_use = |it: &&Mapping| {
        it.is_writable
            || it.range.end - it.range.start <= MAX_GUARD
            || resident.within(it.range.clone()).next().is_some()
    };
    capture
        .mappings
        .iter()
        .filter(|it| is_anonymous(it))
        .filter(is_in_use)
        .map(|it| it.range.clone())
        .collect()
}

impl Contents {
    pub fn read(capture: &Capture, modules: &[LoadedModule]) -> Result<Self, Error> {
        let finder = RootFinder::new(capture, modules).ok_or(Error::Ended)?;
        let mappings = anonymous_mappings(capture);
        let all = || modules.iter().map(|it| &it.module);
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
            .iter()
            .map(|it| it.link_map)
            .filter(|&it| it >> 47 == 0 && taken.around(it).is_none());
        claims.extend(
            records.map(|it| claim(pages(it..it + LINK_MAP_LEN), PartKind::KeptFile, "[loader]")),
        );
        let taken = Ranges::from_iter(claims.iter().map(|it| it.range.clone()));
        // Written pages of files, and shared memory, may have pointers too. A file on disk that is shared has none.
        let shared = Ranges::from_iter(capture.shared.iter().cloned());
        let is_data = |it: &&Mapping| {
            it.is_writable
                && !is_anonymous(it)
                && matches!(it.backing, Backing::Path(_) | Backing::Vsys(_))
                && (!it.is_shared || shared.within(it.range.clone()).next().is_some())
        };
        let others = capture.mappings.iter().filter(is_data).map(|it| &it.range);
        let unclaimed =
            places.mappings.iter().chain(others).flat_map(|it| taken.gaps(it.clone())).collect();
        Ok(Self { heaps, claims, unclaimed })
    }

    pub fn has_faults(&self) -> bool {
        self.heaps.iter().any(|it| !it.faults.is_empty())
    }

    pub fn caveats(&self, capture: &Capture, modules: &[LoadedModule]) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        for Heap { name, faults, .. } in self.heaps.iter().filter(|it| !it.faults.is_empty()) {
            caveats.push(CaveatKind::UntrackedBlocks.says(format!(
                "In {name}'s metadata, {}. It was caught half changed, or is damaged, so some blocks may be missing or wrongly live.",
                faults.join(", and ")
            )));
        }
        let mut unknown = Vec::new();
        for image in modules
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
        // A program that has yet to allocate has no heap either.
        let resident = Ranges::from_iter(capture.resident.iter().cloned());
        let unexplained =
            Ranges::from_iter(self.unclaimed.iter().flat_map(|it| resident.within(it.clone())));
        if unknown.is_empty()
            && self.heaps.is_empty()
            && unexplained.bytes() > 256 << 10
            && capture.lost.as_ref().is_none_or(|it| it.0.is_empty())
        {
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

    /// The blocks of all heaps in order, and the parts of RSS. A block that has been tracked takes the place of
    /// the one that its allocator lists.
    pub fn divide(self, capture: &Capture, newer: &Newer) -> (Blocks, Vec<Part>) {
        let count = self.heaps.iter().map(|it| it.blocks.len()).sum();
        let mut blocks = Blocks::of_allocators(
            self.heaps
                .iter()
                .map(|it| it.rounding)
                .chain(self.heaps.is_empty().then_some(Rounding::Exact))
                .collect(),
            newer.earlier,
            count,
        );
        let mut divider = Divider::new(&capture.areas, &capture.resident, self.claims);
        let (mut lists, mut done) =
            (Vec::from_iter(self.heaps.into_iter().map(|it| it.blocks.into_iter().peekable())), 0);
        let mut tracked = newer.blocks.iter().peekable();
        loop {
            let next =
                (0..lists.len()).filter_map(|index| Some((*lists[index].peek()?, index))).min();
            // An aligned block may start some way into the allocator's.
            let reach = next
                .map_or(u64::MAX, |([start, size], _)| start.saturating_add(size.min(PAGE + 1)));
            let (start, size, call) = if let Some(block) = tracked.next_if(|it| it.start < reach) {
                if block.start < done {
                    continue;
                }
                blocks.push(block.start, block.size, block.call);
                block.age.inspect(|&(ms, weight)| blocks.date_last(ms, weight));
                (block.start, block.size, block.call)
            } else if let Some(([start, size], index)) = next {
                lists[index].next();
                if start < done || (start | size) >> 47 != 0 {
                    continue;
                }
                blocks.push_found(start, size, index as u8);
                (start, size, newer.earlier)
            } else {
                break;
            };
            divider.add_block(start, size, call);
            done = start + size.max(1);
        }
        (blocks, divider.finish().into_iter().map(|it| Part { call: None, ..it }).collect())
    }
}
