//! Where glibc keeps stacks and thread-local storage, and what else may hold blocks.

use super::memory::ProcessMemory;
use super::snapshot::Snapshot;
use super::stop::ThreadState;
use super::table;
use crate::linux::proc::{self, Mapping};
use costscope_binary::{Role, STACK_POINTER};
use costscope_model::{Retainer, RetainerKind};
use costscope_retain::{Memory, Module, Region, Thread};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

/// These are fixed by the ABI: a descriptor's table of modules' storage, and its own address.
const DESCRIPTOR_TABLE: u64 = 8;
const DESCRIPTOR_SELF: u64 = 16;
/// At least the sizes of glibc's `struct pthread` and `struct link_map`.
const DESCRIPTOR_LEN: u64 = 2304;
const LINK_MAP_LEN: u64 = 1216;

/// Allocators map memory for their own records outside of `malloc` too.
const ALLOCATOR_FUNCTIONS: [&str; 8] =
    ["je_", "_rjem_", "pages_", "os_pages_", "mi_", "_mi_", "unix_mmap", "tcmalloc"];

pub struct Finder<'a> {
    memory: &'a ProcessMemory<'a>,
    snapshot: &'a Snapshot,
    modules: &'a [Module],
    link_maps: &'a [u64],
    mappings: Vec<Mapping>,
}

impl<'a> Finder<'a> {
    pub fn new(
        memory: &'a ProcessMemory,
        snapshot: &'a Snapshot,
        modules: &'a [Module],
        link_maps: &'a [u64],
    ) -> Option<Self> {
        Some(Self {
            memory,
            snapshot,
            modules,
            link_maps,
            mappings: proc::mappings(snapshot.pid).ok()?,
        })
    }

    /// The last word of one of the constants that glibc keeps for debuggers: an offset or a size.
    fn constant(&self, name: &str) -> Option<u64> {
        let mut libraries = self.modules.iter().filter(|module| module.image.role == Role::Libc);
        let bytes = libraries.find_map(|module| module.image.constant(name))?;
        Some(u32::from_le_bytes(*bytes.last_chunk()?).into())
    }

    fn mapping_at(&self, address: u64) -> Range<u64> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        let found =
            self.mappings.get(index).filter(|it| it.is_writable && it.range.contains(&address));
        found.map_or(0..0, |mapping| mapping.range.clone())
    }

    /// For each module with thread-local storage, its fixed offset, and its place in a thread's table.
    fn storage_places(&self) -> Option<Vec<Option<[u64; 2]>>> {
        let fields = ["_thread_db_link_map_l_tls_offset", "_thread_db_link_map_l_tls_modid"];
        let (offset, id) = (self.constant(fields[0])?, self.constant(fields[1])?);
        let place = |(module, link_map): (&Module, &u64)| {
            let field = |offset| self.memory.word(link_map.wrapping_add(offset));
            (module.image.thread_storage_len > 0).then(|| Some([field(offset)?, field(id)?]))?
        };
        Some(self.modules.iter().zip(self.link_maps).map(place).collect())
    }

    fn storage(&self, thread_pointer: u64, [offset, id]: [u64; 2]) -> Option<u64> {
        if offset as i64 > 0 {
            return Some(thread_pointer.wrapping_sub(offset));
        }
        // The table's length lies before it, and an entry is -1 until the thread uses that module.
        let table = self.memory.word(thread_pointer.wrapping_add(DESCRIPTOR_TABLE))?;
        let len = self.memory.word(table.wrapping_sub(16))?;
        self.memory
            .word(table.wrapping_add(id.checked_mul(16)?))
            .filter(|&start| id <= len && start as i64 > 0)
    }

    pub fn threads(&self) -> Vec<Thread> {
        let places = self.storage_places().unwrap_or_default();
        let first_stack = self.mappings.iter().find(|mapping| mapping.name == Path::new("[stack]"));
        let thread = |state: &ThreadState| {
            let (pointer, sp) = (state.thread_pointer, state.registers[STACK_POINTER].unwrap_or(0));
            let storage: Vec<_> =
                places.iter().map(|&place| self.storage(pointer, place?)).collect();
            // All but the first thread have their storage and descriptor at the top of their stack.
            let around = self.mapping_at(pointer);
            let fixed =
                places.iter().flatten().map(|&[offset, _]| (offset as i64).max(0) as u64).max();
            let stack = match first_stack.filter(|_| state.is_first && !around.contains(&sp)) {
                Some(first) => first.range.clone(),
                None => around.start..pointer.saturating_sub(fixed.unwrap_or(0)).min(around.end),
            };
            Thread {
                name: state.name.clone(),
                registers: state.registers,
                vector_words: state.vector_words.clone(),
                is_waiting: state.call.is_some(),
                is_in_futex: state.call == Some(libc::SYS_futex),
                stack,
                running_on: self.mapping_at(sp),
                storage,
            }
        };
        self.snapshot.threads.iter().map(thread).collect()
    }

    /// Those of threads that have ended still hold blocks, while glibc keeps their stacks for reuse.
    fn descriptors(&self) -> BTreeSet<u64> {
        const MAX_THREADS: usize = 1 << 20;
        let mut found: BTreeSet<u64> =
            self.snapshot.threads.iter().map(|it| it.thread_pointer).collect();
        let Some(list) = self.constant("_thread_db_pthread_list") else { return found };
        let keepers = self
            .modules
            .iter()
            .filter(|it| it.image.role == Role::Loader || it.image.name.starts_with("libpthread"));
        let data = keepers.flat_map(|module| {
            let words = |range: &Range<u64>| {
                self.memory.words(
                    (range.start & !7).wrapping_add(module.bias),
                    (range.end - range.start) as usize / 8,
                )
            };
            module.image.writable.iter().flat_map(words)
        });
        let (mut links, mut seen): (Vec<u64>, _) = (data.collect(), BTreeSet::new());
        while let Some(link) = links.pop().filter(|_| seen.len() < MAX_THREADS) {
            let descriptor = link.wrapping_sub(list);
            if descriptor.is_multiple_of(64)
                && seen.insert(descriptor)
                && self.memory.word(descriptor.wrapping_add(DESCRIPTOR_SELF)) == Some(descriptor)
            {
                found.insert(descriptor);
                links.extend(self.memory.word(link));
            }
        }
        found
    }

    pub fn regions(&self, is_allocator: impl Fn(&Module) -> bool) -> Vec<Region> {
        let region = |kind, name: &str, start: u64, len: u64| Region {
            holder: Retainer::new(kind, name),
            range: start..start.saturating_add(len),
        };
        let len = self.constant("_thread_db_sizeof_pthread").unwrap_or(DESCRIPTOR_LEN);
        let descriptors = self.descriptors().into_iter();
        let mut regions: Vec<_> = descriptors
            .map(|start| region(RetainerKind::ThreadLocal, "[pthread]", start, len))
            .collect();
        regions.extend(
            self.link_maps
                .iter()
                .map(|&start| region(RetainerKind::Static, "[loader]", start, LINK_MAP_LEN)),
        );
        if self.storage_places().is_none() {
            let len: u64 = self
                .modules
                .iter()
                .map(|it| it.image.thread_storage_len.next_multiple_of(64))
                .sum();
            let pointers = self
                .snapshot
                .threads
                .iter()
                .map(|thread| thread.thread_pointer.saturating_sub(len));
            regions.extend(
                pointers.map(|start| region(RetainerKind::ThreadLocal, "[unnamed]", start, len)),
            );
        }
        for (range, caller) in table::mappings(self.memory, self.snapshot.private) {
            if caller == costscope_wire::Mapping::THREAD_ARGUMENT {
                regions.push(Region {
                    holder: Retainer::new(RetainerKind::Stack, "[new thread]"),
                    range,
                });
                continue;
            }
            let code = self
                .modules
                .iter()
                .find_map(|module| Some((module, module.own_address(caller.wrapping_sub(1))?)));
            let name = code
                .map_or_else(|| "[generated-code]".into(), |(module, own)| module.label_at(own));
            if code.is_some_and(|(module, _)| {
                module.image.role != Role::Program || is_allocator(module)
            }) || ALLOCATOR_FUNCTIONS.iter().any(|prefix| name.starts_with(prefix))
            {
                continue;
            }
            let first = self.mappings.partition_point(|mapping| mapping.range.end <= range.start);
            let overlapping =
                self.mappings[first..].iter().take_while(|it| it.range.start < range.end);
            for Mapping { range: mapped, .. } in overlapping.filter(|mapping| mapping.is_writable) {
                let start = range.start.max(mapped.start);
                regions.push(region(
                    RetainerKind::Mapping,
                    &name,
                    start,
                    range.end.min(mapped.end) - start,
                ));
            }
        }
        regions
    }
}
