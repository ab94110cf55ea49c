//! mimalloc 2 and 3.
//!
//! A *page* has blocks of one size, and three lists of the free ones. Version 2 keeps its pages in aligned
//! segments, and version 3 finds them through a map of the address space. Their layouts have changed from
//! release to release, so each known one is tried, and checked against the pages' own counts.

use super::{Heap, PAGE, Reader};
use costscope_model::Part;
use costscope_retain::Rounding;
use rustc_hash::FxHashSet;
use std::ops::Range;

const SLICE: u64 = 64 << 10;
const SEGMENT: u64 = 32 << 20;

/// Where a page's metadata has its fields.
#[derive(Clone, Copy)]
struct Layout {
    len: u64,
    /// The count of blocks that have been set up, which that of all blocks follows.
    capacity: u64,
    used: u64,
    /// The offset and the length.
    block_size: (u64, u64),
    start: Start,
    /// The blocks that are ready, those that the owner has freed, and those that other threads have.
    lists: [u64; 3],
    /// Where a secure build may have the keys that it mixes links with.
    keys: &'static [u64],
}

#[derive(Clone, Copy)]
enum Start {
    Field(u64),
    /// The blocks start this far into the page's first slice, by their size.
    Rule(fn(u64) -> u64),
}

const fn early(len: u64, rule: fn(u64) -> u64) -> Layout {
    let lists = [16, 32, if len == 80 { 40 } else { 56 }];
    Layout {
        len,
        capacity: 10,
        used: 24,
        block_size: (28, 4),
        start: Start::Rule(rule),
        lists,
        keys: &[40],
    }
}

const fn later(len: u64) -> Layout {
    let lists = [16, 24, len - 40];
    Layout {
        len,
        capacity: 10,
        used: 32,
        block_size: (40, 8),
        start: Start::Field(48),
        lists,
        keys: &[56],
    }
}

const RULES: [fn(u64) -> u64; 4] = [
    |size| if size <= 1024 { 384 } else { 0 },
    |size| {
        if size <= 64 {
            3 * size
        } else if size <= 512 {
            size
        } else {
            0
        }
    },
    |size| if size <= 1024 { 128 } else { 0 },
    |_| 0,
];

/// From 2.1.4 on, and then before it. The longer of each pair is a secure build's.
fn layouts_of_version_2() -> impl Iterator<Item = Layout> {
    let early = RULES.into_iter().flat_map(|rule| [80, 96].map(|len| early(len, rule)));
    [96, 112].map(later).into_iter().chain(early)
}

const LAYOUTS_OF_VERSION_3: [Layout; 2] = [
    Layout {
        len: 0,
        capacity: 18,
        used: 16,
        block_size: (40, 8),
        start: Start::Field(48),
        lists: [8, 24, 32],
        keys: &[56, 64],
    },
    Layout {
        len: 0,
        capacity: 56,
        used: 40,
        block_size: (32, 8),
        start: Start::Field(8),
        lists: [16, 24, 64],
        keys: &[],
    },
];

struct Page {
    metadata: u64,
    start: u64,
    block_size: u64,
    capacity: u64,
    used: u64,
}

/// A secure build's link, by the two keys at an offset in its `owner`. A list ends at that owner.
fn unmix(reader: &mut Reader, link: u64, owner: u64, keys: u64) -> u64 {
    let [first, second] = [keys, keys + 8].map(|it| reader.word(owner, it));
    Some(link.wrapping_sub(first).rotate_right(first as u32 % 64) ^ second)
        .filter(|&it| it != owner)
        .unwrap_or(0)
}

impl Layout {
    /// The page with this metadata, if it is a possible one. `slices` is its memory, where that is known.
    fn page(&self, reader: &mut Reader, metadata: u64, slices: Option<Range<u64>>) -> Option<Page> {
        const HUGE: u64 = 1 << 31;
        let [used, capacity, reserved] =
            [self.used, self.capacity, self.capacity + 2].map(|it| reader.number(metadata, it, 2));
        let mut block_size = reader.number(metadata, self.block_size.0, self.block_size.1);
        let start = match self.start {
            Start::Field(offset) => reader.word(metadata, offset),
            Start::Rule(rule) => {
                let Range { start, end } = slices.clone()?;
                block_size = if block_size >= HUGE { end - start } else { block_size };
                let start = start + rule(block_size);
                ((end - start).checked_div(block_size)? == reserved).then_some(start)?
            }
        };
        let is_possible = block_size >= 8
            && (start | block_size).is_multiple_of(8)
            && used <= capacity
            && capacity <= reserved
            && slices.is_none_or(|it| it.contains(&start))
            && reader.is_anonymous(
                start,
                if capacity > 1 { capacity.checked_mul(block_size)? } else { 8 },
            );
        is_possible.then_some(Page { metadata, start, block_size, capacity, used })
    }

    /// The indices of the blocks in one of a page's lists.
    fn list(&self, reader: &mut Reader, page: &Page, head: u64) -> Option<Vec<usize>> {
        let index = |block: u64| {
            let offset = block.checked_sub(page.start)?;
            (offset.is_multiple_of(page.block_size) && offset / page.block_size < page.capacity)
                .then(|| (offset / page.block_size) as usize)
        };
        let (mut block, mut found) = (reader.word(page.metadata, head) & !3, Vec::new());
        while block != 0 {
            found.push(index(block).filter(|_| (found.len() as u64) < page.capacity)?);
            let (link, is_next) =
                (reader.word(block, 0), |it: &u64| *it == 0 || index(*it).is_some());
            let mut unmixed = self.keys.iter().map(|&at| unmix(reader, link, page.metadata, at));
            block = Some(link).filter(is_next).or_else(|| unmixed.find(is_next))?;
        }
        Some(found)
    }

    /// Which of a page's blocks are free, and whether its lists agree with its count.
    fn free_blocks(&self, reader: &mut Reader, page: &Page) -> (Vec<bool>, bool) {
        let (lists, mut is_free) =
            (self.lists.map(|it| self.list(reader, page, it)), vec![false; page.capacity as usize]);
        lists.iter().flatten().flatten().for_each(|&index| is_free[index] = true);
        // A block that another thread has freed counts as used until its owner takes it back.
        let agrees = matches!(&lists, [Some(ready), Some(own), Some(_)]
            if (ready.len() + own.len()) as u64 + page.used == page.capacity);
        (is_free, agrees)
    }

    /// Adds a page's live blocks, and says whether its lists agree with its count.
    fn read_page(&self, reader: &mut Reader, page: &Page, blocks: &mut Vec<[u64; 2]>) -> bool {
        if page.used == 0 {
            return true;
        }
        let (is_free, agrees) = self.free_blocks(reader, page);
        let live = (0..).zip(is_free).filter(|it| !it.1);
        blocks
            .extend(live.map(|(index, _)| [page.start + index * page.block_size, page.block_size]));
        agrees
    }
}

/// One way to read the heap.
struct Reading {
    layout: Layout,
    pages: Vec<Page>,
    /// How many segments the layout does not fit.
    misfits: u64,
    /// The memory of version 3's map.
    map: Vec<u64>,
    /// About how many of the pages agree with their counts.
    score: usize,
}

impl Reading {
    fn new(reader: &mut Reader, layout: Layout, pages: Vec<Page>) -> Self {
        const SAMPLE: usize = 64;
        let sample = pages.iter().step_by(pages.len().div_ceil(SAMPLE).max(1));
        // Any memory with enough zeros would pass for a page that has no blocks.
        let agreeing =
            sample.clone().filter(|it| it.capacity > 0 && layout.free_blocks(reader, it).1).count();
        let score = agreeing * pages.len() / sample.count().max(1);
        Self { layout, pages, misfits: 0, map: Vec::new(), score }
    }
}

/// Where a segment's list of slices starts, and how many entries and slices it has. Its first entry is
/// for the segment's own header, whose length is stated just before.
fn segment_header(reader: &mut Reader, segment: u64) -> Option<(u64, u64, u64)> {
    (segment + 200..segment + 400).step_by(8).find_map(|list| {
        let [slices, own, kind, entries] = [40, 32, 24, 16].map(|it| reader.word(list - it, 0));
        let is_header = (1..=3).contains(&own)
            && own == reader.word(list, 0)
            && kind <= 1
            && (1..=512).contains(&entries)
            && (entries..1 << 31).contains(&slices);
        is_header.then_some((list, entries, slices))
    })
}

/// The pages of a segment, unless one of them does not fit the layout.
fn pages_of_segment(reader: &mut Reader, segment: u64, layout: &Layout) -> Option<Vec<Page>> {
    let (list, entries, _) = segment_header(reader, segment)?;
    let (mut index, mut pages) = (reader.word(list, 0), Vec::new());
    while index < entries {
        let metadata = list + index * layout.len;
        let count = Some(reader.word(metadata, 0)).filter(|it| (1..1 << 31).contains(it))?;
        // A slice that is just being set up has its length for a size, and no blocks.
        if reader.number(metadata, layout.block_size.0, layout.block_size.1) > 1
            && reader.number(metadata, layout.used, 2) > 0
        {
            pages.push(layout.page(
                reader,
                metadata,
                Some(segment + index * SLICE..segment + (index + count) * SLICE),
            )?);
        }
        index += count;
    }
    Some(pages)
}

fn version_2(reader: &mut Reader) -> Vec<Reading> {
    let (places, mut segments, mut next) = (reader.places, Vec::new(), 0);
    for part in places
        .anonymous
        .iter()
        .flat_map(|it| reader.cache.memory.touched(it.clone()))
        .collect::<Vec<_>>()
    {
        next = part.start.next_multiple_of(SEGMENT).max(next);
        while next < part.end {
            let slices =
                segment_header(reader, next).inspect(|_| segments.push(next)).map_or(1, |it| it.2);
            next = (next + slices * SLICE).next_multiple_of(SEGMENT);
        }
    }
    let readings = layouts_of_version_2().map(|layout| {
        let all = Vec::from_iter(segments.iter().map(|&it| pages_of_segment(reader, it, &layout)));
        let misfits = all.iter().filter(|it| it.is_none()).count() as u64;
        let pages = all.into_iter().flatten().flatten().collect();
        Reading { misfits, ..Reading::new(reader, layout, pages) }
    });
    readings.collect()
}

/// The map has a table for each 512 MiB, with the page of each slice. Any static may lead to it.
fn version_3(reader: &mut Reader, statics: Range<u64>) -> Vec<Reading> {
    const TABLE_BITS: u32 = 29;
    const MAX_MAP_HEADER: u64 = 256;
    let places = reader.places;
    let mut numbers = Vec::from_iter(
        places.anonymous.iter().flat_map(|it| it.start >> TABLE_BITS..=(it.end - 1) >> TABLE_BITS),
    );
    numbers.dedup();
    let mut maps = Vec::from_iter(
        reader
            .find(statics, |it| it.is_multiple_of(PAGE) && places.anonymous.around(it).is_some())
            .into_iter()
            .map(|it| it.1),
    );
    maps.sort_unstable();
    maps.dedup();
    let mut readings = Vec::new();
    for map in maps.into_iter().flat_map(|it| (it..it + MAX_MAP_HEADER).step_by(8)) {
        let tables = numbers.iter().map(|&number| (number, reader.word(map, 8 * number)));
        let tables = Vec::from_iter(
            tables
                .filter(|it| it.1.is_multiple_of(PAGE) && places.anonymous.around(it.1).is_some()),
        );
        let mut entries = Vec::new();
        for &(number, table) in &tables {
            let found = reader.find(table..table + SLICE, |it| it != 0).into_iter();
            entries.extend(found.map(|(at, metadata)| {
                ((number << TABLE_BITS) + (at - table) / 8 * SLICE, metadata)
            }));
        }
        // A page is taken at the slice in which its blocks start.
        for layout in LAYOUTS_OF_VERSION_3 {
            let pages = Vec::from_iter(entries.iter().filter_map(|&(slice, metadata)| {
                layout.page(reader, metadata, Some(slice..slice + SLICE))
            }));
            if !pages.is_empty() {
                let map = tables.iter().map(|it| it.1).chain([map]).collect();
                readings.push(Reading { map, ..Reading::new(reader, layout, pages) });
            }
        }
    }
    readings
}

/// Version 2 hands the first block that another thread frees in a full page to the page's heap.
fn delayed_blocks(
    reader: &mut Reader,
    heap: &Heap,
    layout: &Layout,
    pages: &[Page],
) -> FxHashSet<u64> {
    let owners =
        FxHashSet::from_iter(pages.iter().map(|it| reader.word(it.metadata, layout.lists[2] + 8)));
    let mut found = FxHashSet::default();
    for (owner, offset) in
        owners.into_iter().flat_map(|it| [8, 2840, 2848].map(|offset| (it, offset)))
    {
        let mut block = reader.word(owner, offset);
        while heap.block_at(block).is_some_and(|it| it[0] == block) && found.insert(block) {
            let link = reader.word(block, 0);
            block = if link >> 47 == 0 { link } else { unmix(reader, link, owner, offset + 32) };
        }
    }
    found
}

pub fn read(reader: &mut Reader, statics: Range<u64>) -> Option<Heap> {
    // Other data can pass for a map with a page or two, so all readings are compared. Of equals, the first wins.
    let readings = version_3(reader, statics).into_iter().chain(version_2(reader));
    let Reading { layout, pages, mut misfits, map, .. } =
        readings.rev().filter(|it| it.score > 0).max_by_key(|it| it.score)?;
    let mut heap = Heap::new(Part::MIMALLOC, Rounding::Slices);
    misfits +=
        pages.iter().filter(|it| !layout.read_page(reader, it, &mut heap.blocks)).count() as u64;
    heap.faults.extend(
        (misfits > 0)
            .then(|| format!("{misfits} of {} pages disagree with their own counts", pages.len())),
    );
    heap.sort();
    if map.is_empty() {
        heap.remove(delayed_blocks(reader, &heap, &layout, &pages));
    }
    // Its arenas have much that is in no page. They are mapped with flags that keep them apart from others' memory.
    let addresses = pages.iter().flat_map(|it| [it.start, it.metadata]).chain(map);
    let mappings = FxHashSet::from_iter(addresses.filter_map(|it| reader.mapping_at(it)));
    mappings.into_iter().for_each(|it| heap.own(it));
    Some(heap)
}

#[cfg(test)]
mod tests {
    use super::super::{Places, heaps};
    use super::*;
    use costscope_retain::Memory;
    use std::collections::BTreeMap;

    const STATICS: Range<u64> = 0x10_0000..0x10_1000;
    const BASE: u64 = 1 << 29;

    /// Memory that is all zeros but for these words.
    #[derive(Default)]
    struct Words(BTreeMap<u64, u64>);

    impl Memory for Words {
        fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
            bytes.fill(0);
            let end = address.saturating_add(bytes.len() as u64);
            for (&at, word) in self.0.range(address..end) {
                bytes[(at - address) as usize..][..8].copy_from_slice(&word.to_le_bytes());
            }
            bytes.len()
        }
    }

    impl Words {
        /// Adds a map of version 3, whose pages are each a slice and a count of blocks, all live.
        fn with_map(mut self, number: u64, pages: &[(u64, u64)]) -> Self {
            let map = BASE + number * 4 * SLICE;
            let table = map + SLICE;
            self.0.extend([(STATICS.start + 8 * number, map), (map + 8, table)]);
            for &(slice, count) in pages {
                let metadata = table + SLICE + 128 * slice;
                self.0.insert(table + 8 * slice, metadata);
                let fields = [(16, count * 0x1_0001_0001), (40, 64), (48, BASE + slice * SLICE)];
                self.0.extend(fields.map(|(offset, word)| (metadata + offset, word)));
            }
            self
        }

        fn block_counts(&self) -> Vec<usize> {
            let all = BASE..BASE + SEGMENT;
            let places = Places {
                anonymous: [all.clone()].into_iter().collect(),
                mappings: vec![all],
                statics: vec![(STATICS, Some(Part::MIMALLOC))],
                thread_storage: Vec::new(),
            };
            heaps(self, &places).iter().map(|it| it.blocks.len()).collect()
        }
    }

    #[test]
    fn the_true_map_wins_over_data_that_leads_to_one_of_its_pages() {
        for (decoy, real) in [(0, 1), (1, 0)] {
            let memory = Words::default().with_map(decoy, &[(20, 5)]);
            assert_eq!(memory.with_map(real, &[(20, 5), (21, 7)]).block_counts(), [12]);
        }
    }

    #[test]
    fn pages_without_blocks_are_no_sign_of_a_heap() {
        let memory = Words::default().with_map(0, &[(20, 0), (21, 0), (22, 0)]);
        assert_eq!(memory.block_counts(), [0; 0]);
        assert_eq!(memory.with_map(1, &[(23, 5)]).block_counts(), [5]);
    }
}
