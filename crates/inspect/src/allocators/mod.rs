//! The live blocks of a process that nobody watched, from its allocators' own metadata.
//!
//! Each allocator is found by the shape of its data, so none needs symbols. Nothing that is read is trusted.

mod glibc;
mod jemalloc;
mod mimalloc;
mod musl;

use crate::ranges::Ranges;
use costscope_model::Part;
use costscope_retain::{Cache, Memory, Rounding};
use std::ops::Range;

const PAGE: u64 = 4096;

/// Where to look for allocators.
pub struct Places {
    /// The writable memory that is no file's.
    pub anonymous: Ranges,
    /// The same memory, as the kernel has divided it.
    pub mappings: Vec<Range<u64>>,
    /// The data of each module, with the allocator that its messages name.
    pub statics: Vec<(Range<u64>, Option<&'static str>)>,
    /// The thread-local storage of each thread.
    pub thread_storage: Vec<Range<u64>>,
}

/// What one allocator has handed out.
pub struct Heap {
    pub name: &'static str,
    pub rounding: Rounding,
    /// The start and the size of each live block, in order of address once the heap is read.
    pub blocks: Vec<[u64; 2]>,
    /// The allocator's memory, each range with its name among the parts of RSS.
    pub owned: Vec<(Range<u64>, &'static str)>,
    /// Statics whose pointers into the heap hold nothing.
    pub bookkeeping: Vec<Range<u64>>,
    /// What did not add up. Each goes on from "In NAME's metadata,".
    pub faults: Vec<String>,
}

impl Heap {
    fn new(name: &'static str, rounding: Rounding) -> Self {
        let (blocks, owned, bookkeeping, faults) = Default::default();
        Self { name, rounding, blocks, owned, bookkeeping, faults }
    }

    fn own(&mut self, range: Range<u64>) {
        self.owned.push((range, self.name));
    }

    /// Notes a total that differs from the allocator's own counter.
    fn check(&mut self, what: &str, found: u64, counted: u64) {
        if found != counted {
            self.faults
                .push(format!("{found} {what} were found where its counters have {counted}"));
        }
    }

    fn sort(&mut self) {
        self.blocks.sort_unstable_by_key(|it| it[0]);
    }

    /// The block that holds an address. The blocks must be in order.
    fn block_at(&self, address: u64) -> Option<[u64; 2]> {
        let last = self.blocks.partition_point(|it| it[0] <= address).checked_sub(1)?;
        Some(self.blocks[last]).filter(|&[start, size]| address - start < size)
    }

    /// Takes out the blocks that start at these addresses, as they are free or the allocator's own.
    fn remove(&mut self, starts: impl IntoIterator<Item = u64>) {
        let mut starts = Vec::from_iter(starts);
        starts.sort_unstable();
        let mut starts = starts.into_iter().peekable();
        self.blocks.retain(|&[start, _]| {
            while starts.next_if(|&it| it < start).is_some() {}
            starts.peek() != Some(&start)
        });
    }
}

/// Memory with the means to search it.
struct Reader<'a> {
    cache: Cache<'a>,
    places: &'a Places,
}

impl Reader<'_> {
    #[inline]
    fn word(&mut self, base: u64, offset: u64) -> u64 {
        self.cache.word(base.wrapping_add(offset))
    }

    #[inline]
    fn number(&mut self, base: u64, offset: u64, len: u64) -> u64 {
        self.cache.number(base.wrapping_add(offset), len)
    }

    /// The words of a range that are wanted, each after its address. Untouched pages are passed over.
    fn find(&mut self, range: Range<u64>, is_wanted: impl Fn(u64) -> bool) -> Vec<(u64, u64)> {
        let mut found = Vec::new();
        for part in self.cache.memory.touched(range) {
            let mut from = part.start.next_multiple_of(8);
            while let Some((at, word)) = self.cache.find_word(from, part.end, &is_wanted) {
                found.push((at, word));
                from = at + 8;
            }
        }
        found
    }

    fn mapping_at(&self, address: u64) -> Option<Range<u64>> {
        let all = &self.places.mappings;
        all.get(all.partition_point(|it| it.end <= address))
            .filter(|it| it.start <= address)
            .cloned()
    }

    fn is_anonymous(&self, start: u64, len: u64) -> bool {
        self.places.anonymous.around(start).is_some_and(|it| len <= it.end - start)
    }
}

/// Reads the heap of each allocator that the process has used.
pub fn heaps(memory: &dyn Memory, places: &Places) -> Vec<Heap> {
    let (reader, mut heaps) =
        (&mut Reader { cache: Cache::new(memory, 32 << 20), places }, Vec::new());
    for (statics, mark) in &places.statics {
        heaps.extend(match *mark {
            Some(Part::JEMALLOC) => jemalloc::read(reader, statics.clone()),
            Some(Part::MIMALLOC) => mimalloc::read(reader, statics.clone()),
            _ => None,
        });
        heaps.extend(musl::read(reader, statics.clone()));
    }
    // glibc has no list of its mapped chunks, so they are looked for in what no other allocator has.
    let taken = heaps.iter().flat_map(|it| &it.owned).map(|it| it.0.clone()).collect();
    heaps.extend(glibc::read(reader, taken));
    heaps
}
