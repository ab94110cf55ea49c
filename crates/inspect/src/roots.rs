//! Where glibc keeps stacks and thread-local storage, and what else may hold blocks.

use crate::proc::{Backing, Mapping};
use crate::target::{LoadedModule, OwnMapping, Target, ThreadState};
use costscope_binary::{Role, STACK_POINTER};
use costscope_model::{CallId, FileAddr, ProcessAddr, Retainer, RetainerKind};
use costscope_retain::{Mapped, Memory, Module, Region, Thread};
use std::collections::BTreeSet;
use std::ops::Range;

/// The ABI fixes where a thread's descriptor has its table of modules' storage, and its own address.
/// One such word alone also turns up by chance on a stack.
const DESCRIPTOR_TABLE: u64 = 8;
const DESCRIPTOR_SELF: [u64; 2] = [0, 16];
/// At least the sizes of glibc's `struct pthread` and `struct link_map`.
const DESCRIPTOR_LEN: u64 = 2304;
pub const LINK_MAP_LEN: u64 = 1216;

/// Whether a function is an allocator's own. Those map memory outside of `malloc` too.
pub fn is_allocator_function(name: &str) -> bool {
    const PREFIXES: [&str; 8] =
        ["je_", "_rjem_", "pages_", "os_pages_", "mi_", "_mi_", "unix_mmap", "tcmalloc"];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub struct RootFinder<'a> {
    memory: &'a dyn Memory,
    threads: &'a [ThreadState],
    loaded: &'a [LoadedModule],
    mappings: Vec<Mapping>,
}

impl<'a> RootFinder<'a> {
    pub fn new(target: &'a dyn Target, loaded: &'a [LoadedModule]) -> Option<Self> {
        let (memory, threads) = (target.memory(), target.threads());
        Some(Self { memory, threads, loaded, mappings: target.mappings()? })
    }

    fn modules(&self) -> impl Iterator<Item = &'a Module> {
        self.loaded.iter().map(|loaded| &loaded.module)
    }

    /// The last word of one of the constants that glibc keeps for debuggers: an offset or a size.
    pub fn constant(&self, name: &str) -> Option<u64> {
        let mut libraries = self.modules().filter(|module| module.image.role == Role::Libc);
        let bytes = libraries.find_map(|module| module.image.constant(name))?;
        Some(u32::from_le_bytes(*bytes.last_chunk()?).into())
    }

    pub fn mapping_at(&self, address: u64) -> Range<u64> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        let found =
            self.mappings.get(index).filter(|it| it.is_writable && it.range.contains(&address));
        found.map_or(0..0, |mapping| mapping.range.clone())
    }

    /// For each module with thread-local storage, its fixed offset, and its place in a thread's table.
    fn storage_places(&self) -> Option<Vec<Option<[u64; 2]>>> {
        let fields = ["_thread_db_link_map_l_tls_offset", "_thread_db_link_map_l_tls_modid"];
        let (offset, id) = (self.constant(fields[0])?, self.constant(fields[1])?);
        let place = |LoadedModule { module, link_map, .. }: &LoadedModule| {
            let field = |offset| self.memory.word(link_map.wrapping_add(offset));
            (module.image.thread_storage_len > 0).then(|| Some([field(offset)?, field(id)?]))?
        };
        Some(self.loaded.iter().map(place).collect())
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
        // With no loader to ask, only the executable's storage has a known place.
        let own =
            self.modules().next().map(|it| it.image.thread_storage_offset).filter(|&it| it > 0);
        let places = self.storage_places().unwrap_or(vec![own.map(|offset| [offset, 1])]);
        let first_stack = self.mappings.iter().find(|mapping| mapping.backing == Backing::Stack);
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
                freeing: state.freeing,
                is_incomplete: state.obstacle.is_some(),
                stack,
                running_on: self.mapping_at(sp),
                storage,
            }
        };
        self.threads.iter().map(thread).collect()
    }

    /// The addresses of the threads' descriptors. Those of threads that have ended still hold blocks,
    /// while glibc keeps their stacks for reuse.
    pub fn descriptors(&self) -> BTreeSet<u64> {
        const MAX_THREADS: usize = 1 << 20;
        let mut found: BTreeSet<u64> = self.threads.iter().map(|it| it.thread_pointer).collect();
        let Some(list) = self.constant("_thread_db_pthread_list") else { return found };
        let keepers = self
            .modules()
            .filter(|it| it.image.role == Role::Loader || it.image.name.starts_with("libpthread"));
        let data = keepers.flat_map(|module| {
            let words = |range: &Range<u64>| {
                self.memory.words(
                    FileAddr(range.start & !7).loaded(module.bias).0,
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
                && DESCRIPTOR_SELF
                    .iter()
                    .all(|&at| self.memory.word(descriptor.wrapping_add(at)) == Some(descriptor))
            {
                found.insert(descriptor);
                links.extend(self.memory.word(link));
            }
        }
        found
    }

    pub fn descriptor_len(&self) -> u64 {
        self.constant("_thread_db_sizeof_pthread").unwrap_or(DESCRIPTOR_LEN)
    }

    /// At least the bytes of thread-local storage that lie just below each thread pointer.
    pub fn storage_len(&self) -> u64 {
        let lens = self
            .modules()
            .map(|it| it.image.thread_storage_offset.min(1 << 30).next_multiple_of(64));
        lens.sum()
    }

    /// The memory that may hold blocks, and the mappings among it that the program has made for itself.
    pub fn regions(&self, own_mappings: Vec<OwnMapping>) -> (Vec<Region>, Vec<Mapped>) {
        let region = |kind, name: &str, start: u64, len: u64| Region {
            holder: Retainer::new(kind, name),
            range: start..start.saturating_add(len),
        };
        // musl has the first thread's among its statics.
        let is_static =
            |at: &u64| self.modules().any(|it| it.own_address(ProcessAddr(*at)).is_some());
        let descriptors = self.descriptors().into_iter().filter(|it| !is_static(it));
        let mut regions: Vec<_> = descriptors
            .map(|start| {
                region(RetainerKind::ThreadLocal, "[pthread]", start, self.descriptor_len())
            })
            .collect();
        regions.extend(
            self.loaded
                .iter()
                .map(|it| it.link_map)
                .map(|start| region(RetainerKind::Static, "[loader]", start, LINK_MAP_LEN)),
        );
        if self.storage_places().is_none() {
            let named = self.modules().next().map_or(0, |it| it.image.thread_storage_offset);
            let (whole, pointers) =
                (self.storage_len(), self.threads.iter().map(|it| it.thread_pointer));
            let starts = pointers.filter(|it| !is_static(it)).map(|it| it.saturating_sub(whole));
            regions.extend(starts.map(|start| {
                region(RetainerKind::ThreadLocal, "[unnamed]", start, whole.saturating_sub(named))
            }));
        }
        let mut mapped = Vec::new();
        for mapping in own_mappings {
            match mapping {
                OwnMapping::ThreadArgument(range) => regions.push(Region {
                    holder: Retainer::new(RetainerKind::Stack, "[new thread]"),
                    range,
                }),
                OwnMapping::Found(range) => {
                    let holder = Retainer::new(RetainerKind::Mapping, "[unknown]");
                    regions.push(Region { holder: holder.clone(), range: range.clone() });
                    mapped.push(Mapped { range, call: CallId::ROOT, holder });
                }
                OwnMapping::Mapped { range, caller, call } => {
                    let holder = self.add_mapped(range.clone(), caller, &mut regions);
                    mapped.extend(holder.map(|holder| Mapped { range, call, holder }));
                }
            }
        }
        mapped.sort_by_key(|it| it.range.start);
        (regions, mapped)
    }

    /// Adds the writable parts of what the program mapped, unless a library did so for itself. Gives their root.
    fn add_mapped(
        &self,
        range: Range<u64>,
        caller: ProcessAddr,
        regions: &mut Vec<Region>,
    ) -> Option<Retainer> {
        let mut loaded = self.loaded.iter();
        let code = loaded.find_map(|it| Some((it, it.module.own_address(caller.inside_call())?)));
        let name =
            code.map_or_else(|| "[generated-code]".into(), |(it, own)| it.module.label_at(own));
        if code.is_some_and(|(it, _)| it.module.image.role != Role::Program || it.is_allocator)
            || is_allocator_function(&name)
        {
            return None;
        }
        let first = self.mappings.partition_point(|mapping| mapping.range.end <= range.start);
        let overlapping = self.mappings[first..].iter().take_while(|it| it.range.start < range.end);
        regions.extend(overlapping.filter(|mapping| mapping.is_writable).map(|mapping| Region {
            holder: Retainer::new(RetainerKind::Mapping, &name),
            range: range.start.max(mapping.range.start)..range.end.min(mapping.range.end),
        }));
        Some(Retainer::new(RetainerKind::Mapping, name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A process that is only a list of mappings and threads.
    struct Sketch(Vec<Mapping>, Vec<ThreadState>);

    impl Memory for Sketch {
        fn read(&self, _: u64, _: &mut [u8]) -> usize {
            0
        }
    }

    impl Target for Sketch {
        fn memory(&self) -> &dyn Memory {
            self
        }

        fn mappings(&self) -> Option<Vec<Mapping>> {
            Some(self.0.clone())
        }

        fn threads(&self) -> &[ThreadState] {
            &self.1
        }
    }

    fn mapping(range: Range<u64>, is_writable: bool, backing: Backing) -> Mapping {
        Mapping {
            range,
            is_writable,
            is_shared: false,
            is_code: false,
            inode: 0,
            offset: 0,
            backing,
        }
    }

    fn thread(is_first: bool, thread_pointer: u64, sp: u64) -> ThreadState {
        let mut state = ThreadState { is_first, thread_pointer, ..ThreadState::default() };
        state.registers[STACK_POINTER] = Some(sp);
        state
    }

    #[test]
    fn a_thread_on_a_fiber_keeps_its_own_stack_as_a_root() {
        let [heap, worker, first] = [0x1000..0x2000, 0x4000..0x6000, 0x8000..0x9000];
        let mappings = vec![
            mapping(heap.clone(), true, Backing::Heap),
            mapping(worker, true, Backing::Anonymous),
            mapping(first.clone(), true, Backing::Stack),
        ];
        let target =
            Sketch(mappings, vec![thread(true, 0x1100, 0x8800), thread(false, 0x5800, 0x1800)]);
        let threads = RootFinder::new(&target, &[]).unwrap().threads();
        let ranges: Vec<_> = threads.into_iter().map(|it| (it.stack, it.running_on)).collect();
        assert_eq!(ranges, [(first.clone(), first), (0x4000..0x5800, heap)]);
    }

    #[test]
    fn only_the_writable_parts_of_a_mapping_are_roots() {
        let parts = [(0x1000..0x3000, true), (0x3000..0x4000, false), (0x4000..0x9000, true)];
        let target = Sketch(parts.map(|it| mapping(it.0, it.1, Backing::Anonymous)).into(), vec![]);
        let own = OwnMapping::Mapped {
            range: 0x2000..0x5000,
            caller: ProcessAddr(0x77),
            call: CallId::ROOT,
        };
        let regions = RootFinder::new(&target, &[]).unwrap().regions(vec![own]).0;
        let ranges: Vec<_> = regions.into_iter().map(|region| region.range).collect();
        assert_eq!(ranges, [0x2000..0x3000, 0x4000..0x5000]);
    }
}
