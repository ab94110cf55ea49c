//! glibc's malloc, from 2.28 on.
//!
//! A chunk starts with the size of the one before it, if that is free, and then its own size and flags.
//! Its block follows. A chunk in a fast bin or a thread's cache looks live, so those lists are read too.

use super::{Heap, PAGE, Reader};
use crate::ranges::Ranges;
use costscope_model::Part;
use costscope_retain::Rounding;
use rustc_hash::FxHashSet;
use std::ops::Range;

const HEADER: u64 = 16;
const MIN_CHUNK: u64 = 32;
const PREVIOUS_IN_USE: u64 = 1;
const IS_MAPPED: u64 = 2;
const IN_OTHER_ARENA: u64 = 4;
/// An arena's flag for a heap in several pieces, as after `brk` has failed.
const IS_SCATTERED: u64 = 2;
/// The size and alignment of the heaps of all arenas but the main one. With huge pages, it is four of those.
const HEAP_SPANS: [u64; 3] = [64 << 20, 8 << 20, 4 << 30];

/// Offsets from an arena's first bin.
const LAST_BIN: u64 = 126 * 16;
const NEXT_ARENA: u64 = LAST_BIN + 32;
const SYSTEM_BYTES: u64 = LAST_BIN + 56;
const ARENA_END: u64 = LAST_BIN + 72;
/// Where the bins lie in an arena. glibc 2.43 dropped the fast bins that came before them.
const BINS_AFTER_FAST_BINS: u64 = 112;
const BINS_ALONE: u64 = 24;

#[derive(Clone, Copy)]
struct Arena {
    start: u64,
    bins: u64,
}

struct Glibc<'a, 'b> {
    reader: &'a mut Reader<'b>,
    heap: Heap,
    /// The blocks in fast bins and threads' caches, and those caches themselves.
    cached: FxHashSet<u64>,
    unread_bytes: u64,
    broken_lists: u64,
}

/// The arenas, main one first, if the ring of them starts in these statics. The last bin is never used, and
/// so always leads to itself.
fn arenas(reader: &mut Reader, statics: &Range<u64>) -> Option<Vec<Arena>> {
    const MAX_ARENAS: usize = 1 << 14;
    let inward = reader.find(statics.clone(), |word| statics.contains(&word));
    inward.into_iter().filter(|&(at, word)| word + HEADER == at).find_map(|(last, word)| {
        (reader.word(last, 8) == word && reader.word(last, 16) != last).then_some(())?;
        let bins = last.checked_sub(LAST_BIN + BINS_AFTER_FAST_BINS)? + BINS_AFTER_FAST_BINS;
        [BINS_AFTER_FAST_BINS, BINS_ALONE].into_iter().find_map(|offset| {
            let mut all = vec![Arena { start: bins - offset, bins }];
            loop {
                let start = reader.word(all.last()?.bins, NEXT_ARENA);
                if start == all[0].start {
                    return Some(all);
                }
                (reader.is_anonymous(start, PAGE) && all.len() < MAX_ARENAS).then_some(())?;
                all.push(Arena { start, bins: start + offset });
            }
        })
    })
}

pub fn read(reader: &mut Reader, taken: Ranges) -> Option<Heap> {
    let places = reader.places;
    let (statics, arenas) =
        places.statics.iter().find_map(|it| Some((&it.0, arenas(reader, &it.0)?)))?;
    let heap = Heap::new(Part::GLIBC, Rounding::Chunks);
    let mut glibc =
        Glibc { reader, heap, cached: FxHashSet::default(), unread_bytes: 0, broken_lists: 0 };
    glibc.heap.bookkeeping.push(arenas[0].start..arenas[0].bins + ARENA_END);
    let is_scattered = glibc.reader.number(arenas[0].start, 4, 4) & IS_SCATTERED != 0;
    let base = (!is_scattered).then(|| glibc.read_main_heap(arenas[0])).flatten();
    arenas[1..].iter().for_each(|&arena| glibc.read_other_heaps(arena));
    if is_scattered {
        glibc.read_scattered_heaps(arenas[0], glibc.unowned(&taken));
    }
    arenas.iter().for_each(|&arena| glibc.read_fast_bins(arena));
    places.thread_storage.iter().for_each(|storage| glibc.read_thread_cache(storage.clone()));
    let (count, mut bytes) = (glibc.heap.blocks.len(), 0);
    for gap in glibc.unowned(&taken) {
        bytes += glibc.read_mapped_chunks(gap);
    }
    if let Some(counters) = base.and_then(|base| glibc.counters(statics.clone(), base)) {
        glibc.heap.check("mapped chunks", (glibc.heap.blocks.len() - count) as u64, counters[0]);
        glibc.heap.check("bytes of mapped chunks", bytes, counters[1]);
    }
    let Glibc { reader, mut heap, cached, unread_bytes, broken_lists } = glibc;
    heap.faults.extend(
        (unread_bytes > 0)
            .then(|| format!("{unread_bytes} bytes of the heap are no chain of chunks")),
    );
    heap.faults.extend((broken_lists > 0).then(|| "a list of free chunks is broken".into()));
    let is_locked = arenas.iter().any(|it| reader.number(it.start, 0, 4) != 0);
    heap.faults.extend(is_locked.then(|| "a thread was changing an arena".into()));
    heap.sort();
    heap.remove(cached);
    Some(heap)
}

impl Glibc<'_, '_> {
    fn size(&mut self, chunk: u64) -> u64 {
        self.reader.word(chunk, 8) & !7
    }

    /// The anonymous memory that neither another allocator has, nor this one so far.
    fn unowned(&self, taken: &Ranges) -> Vec<Range<u64>> {
        let owned = self.heap.owned.iter().map(|it| it.0.clone());
        let taken: Ranges = taken.iter().cloned().chain(owned).collect();
        self.reader.places.anonymous.iter().flat_map(|it| taken.gaps(it.clone())).collect()
    }

    /// The size of a chunk, if it is a possible one in a heap with this flag that ends at `end`.
    #[inline]
    fn checked_size(&mut self, chunk: u64, end: u64, flag: u64) -> Option<u64> {
        let word = self.reader.word(chunk, 8);
        let size = word & !15;
        // A free chunk need not have its arena's flag.
        (word & 14 & !flag == 0 && (MIN_CHUNK..=end - chunk).contains(&size)).then_some(size)
    }

    /// Whether several chunks in a row start here, so that it is no accident.
    fn starts_chain(&mut self, mut chunk: u64, end: u64, flag: u64) -> bool {
        const ENOUGH: usize = 8;
        self.reader.word(chunk, 8) & PREVIOUS_IN_USE != 0
            && (0..ENOUGH).all(|_| {
                chunk == end
                    || self.checked_size(chunk, end, flag).map(|size| chunk += size).is_some()
            })
    }

    /// Reads the chunks up to `end`, where the next chunk starts. Gives the gaps, which damage or the
    /// program's own `sbrk` has left.
    fn read_chunks(&mut self, Range { start: mut chunk, end }: Range<u64>, flag: u64) -> Ranges {
        let mut gaps = Vec::new();
        while chunk < end {
            let Some(size) = self.checked_size(chunk, end, flag) else {
                let parts = self.reader.cache.memory.touched(chunk + HEADER..end);
                let mut starts = parts
                    .into_iter()
                    .flat_map(|it| (it.start.next_multiple_of(16)..it.end).step_by(16));
                let next = starts.find(|&it| self.starts_chain(it, end, flag)).unwrap_or(end);
                // Two empty chunks end a stretch of the heap when another has moved the break.
                let is_fenced = self.size(chunk) == HEADER;
                self.unread_bytes += if is_fenced { 0 } else { next - chunk };
                gaps.push(std::mem::replace(&mut chunk, next)..next);
                continue;
            };
            if self.reader.word(chunk + size, 8) & PREVIOUS_IN_USE != 0
                || self.reader.word(chunk + size, 0) != size
            {
                self.heap.blocks.push([chunk + HEADER, size - 8]);
            }
            chunk += size;
        }
        gaps.into_iter().collect()
    }

    /// Gives the address at which the heap starts.
    fn read_main_heap(&mut self, arena: Arena) -> Option<u64> {
        let (top, bytes) =
            (self.reader.word(arena.bins - 16, 0), self.reader.word(arena.bins, SYSTEM_BYTES));
        (bytes > 0).then_some(())?;
        let Some(around) = self.reader.places.anonymous.around(top) else {
            self.heap.check("bytes of the main arena", 0, bytes);
            return None;
        };
        let end = top.saturating_add(self.size(top)).min(around.end);
        let start = end.saturating_sub(bytes).max(around.start);
        self.heap.check("bytes of the main arena", end - start, bytes);
        let gaps = self.read_chunks(start.next_multiple_of(16)..top, 0);
        gaps.gaps(start..end).for_each(|part| self.heap.own(part));
        Some(start)
    }

    /// Nothing lists the pieces of a scattered heap. Each starts at a page, and ends at the top or with two empty chunks.
    fn read_scattered_heaps(&mut self, arena: Arena, places: Vec<Range<u64>>) {
        let (top, mut bytes) = (self.reader.word(arena.bins - 16, 0), 0);
        for Range { start: mut page, end } in places {
            while page < end {
                let mut last = page;
                let is_first = self.reader.word(page, 8) & PREVIOUS_IN_USE != 0;
                while let Some(size) =
                    self.checked_size(last, end, 0).filter(|_| is_first && last != top)
                {
                    last += size;
                }
                let mut stop = last;
                while self.size(stop) == HEADER && stop < end {
                    stop += HEADER;
                }
                let stop =
                    if last == top { top.saturating_add(self.size(top)).min(end) } else { stop };
                if stop > last && stop.is_multiple_of(PAGE) {
                    self.read_chunks(page..last, 0);
                    self.heap.own(page..stop);
                    bytes += stop - page;
                }
                page = stop.max(page + 1).next_multiple_of(PAGE);
            }
        }
        let counted = self.reader.word(arena.bins, SYSTEM_BYTES);
        self.heap.check("bytes of the main arena", bytes, counted);
    }

    fn read_other_heaps(&mut self, arena: Arena) {
        let (top, header_len) = (self.reader.word(arena.bins - 16, 0), arena.start % PAGE);
        let mut spans = HEAP_SPANS.into_iter();
        let span = spans.find(|span| {
            self.reader.word(top & !(span - 1), 0) == arena.start
                && top % span < self.reader.word(top & !(span - 1), 16)
        });
        let span = span.unwrap_or(HEAP_SPANS[0]);
        let (mut heap, mut bytes, mut seen) = (top & !(span - 1), 0, FxHashSet::default());
        while self.reader.word(heap, 0) == arena.start && seen.insert(heap) {
            let (earlier, len) = (self.reader.word(heap, 8), self.reader.word(heap, 16));
            if !(PAGE..=span).contains(&len) || !self.reader.is_anonymous(heap, len) {
                break;
            }
            let start = if earlier == 0 { arena.bins + ARENA_END } else { heap + header_len };
            // A full heap ends with an empty chunk, after one of 16 or 32 bytes that is no block.
            let last = heap + len - HEADER;
            let fence = if self.size(last - HEADER) == HEADER { HEADER } else { MIN_CHUNK };
            let end = if seen.len() == 1 { top } else { last - fence };
            self.read_chunks(start.next_multiple_of(16).max(heap)..end.min(last), IN_OTHER_ARENA);
            // What was given back is still mapped, and may not have been cleared.
            let mapped =
                self.reader.mapping_at(heap + len - 1).map_or(len, |it| (it.end - heap).min(span));
            self.heap.owned.push((heap..heap + mapped, Part::GLIBC_ARENAS));
            (heap, bytes) = (earlier, bytes + len);
        }
        let counted = self.reader.word(arena.bins, SYSTEM_BYTES);
        self.heap.check("bytes of a thread's arena", bytes, counted);
    }

    /// Follows a list of free blocks. Each link is `shift` bytes before its block, and from glibc 2.32 on it is
    /// mixed with its own address.
    fn read_list(&mut self, mut link: u64, shift: u64, sizes: Range<u64>) {
        while link != 0 {
            let block = link.wrapping_add(shift);
            if !self.is_block(block, &sizes) || !self.cached.insert(block) {
                self.broken_lists += 1;
                return;
            }
            let word = self.reader.word(block, 0);
            let unmixed = word ^ block >> 12;
            let is_mixed = unmixed == 0 || self.is_block(unmixed.wrapping_add(shift), &sizes);
            link = if is_mixed { unmixed } else { word };
        }
    }

    fn is_block(&mut self, block: u64, sizes: &Range<u64>) -> bool {
        block.is_multiple_of(16) && sizes.contains(&self.size(block.wrapping_sub(HEADER)))
    }

    fn read_fast_bins(&mut self, arena: Arena) {
        for bin in (0..10).filter(|_| arena.bins - arena.start == BINS_AFTER_FAST_BINS) {
            let (first, size) = (self.reader.word(arena.start, 16 + 8 * bin), MIN_CHUNK + 16 * bin);
            self.read_list(first, HEADER, size..size + 1);
        }
    }

    /// The first block of each list of a thread's cache, if the block at an address is one.
    fn cache_lists(&mut self, cache: u64) -> Option<Vec<(u64, Range<u64>)>> {
        const SMALL_BINS: u64 = 64;
        // The counts before the lists have one byte each up to glibc 2.29, and 2.42 added bins for large blocks.
        let (counts_len, bins) = match self.size(cache.wrapping_sub(HEADER)) & !0x1f {
            0x240 | 0x260 => (64, SMALL_BINS),
            0x280 | 0x2a0 => (128, SMALL_BINS),
            0x300 => (152, 76),
            _ => return None,
        };
        let mut lists = Vec::new();
        for bin in 0..bins {
            let (first, size) = (
                self.reader.word(cache, counts_len + 8 * bin),
                MIN_CHUNK + 16 * bin.min(SMALL_BINS),
            );
            let sizes = size..if bin < SMALL_BINS { size + 1 } else { HEAP_SPANS[0] };
            (first == 0 || self.is_block(first, &sizes)).then_some(())?;
            lists.extend((first != 0).then_some((first, sizes)));
        }
        Some(lists)
    }

    fn read_thread_cache(&mut self, storage: Range<u64>) {
        let places = self.reader.places;
        let pointers = self
            .reader
            .find(storage, |it| it.is_multiple_of(16) && places.anonymous.around(it).is_some());
        // Of equals the lowest wins, as the C library's storage lies below the program's.
        let caches =
            pointers.into_iter().rev().filter_map(|it| Some((it.1, self.cache_lists(it.1)?)));
        if let Some((cache, lists)) = caches.max_by_key(|it| it.1.len())
            && self.cached.insert(cache)
        {
            lists.into_iter().for_each(|(first, sizes)| self.read_list(first, 0, sizes));
        }
    }

    /// The block and the length of a chunk that was mapped by itself. An aligned block's header lies further in.
    fn mapped_chunk(&mut self, start: u64, room: u64) -> Option<([u64; 2], u64)> {
        (self.reader.word(start, 0) == 0 && self.reader.word(start, 8) & 15 == IS_MAPPED)
            .then_some(())?;
        let aligned =
            (5..=30).map(|bits| (start + HEADER + MIN_CHUNK).next_multiple_of(1 << bits) - HEADER);
        aligned.take_while(|&it| it - start < room).chain([start]).find_map(|chunk| {
            let (lead, word) = (self.reader.word(chunk, 0), self.reader.word(chunk, 8));
            (lead == chunk - start && word & 15 == IS_MAPPED && word < room + 16).then_some(())?;
            // From glibc 2.43 on, the size leaves out one header, of which the block has half.
            let size = word & !15;
            let mut ways = [(0, HEADER), (HEADER, 8)].into_iter();
            let (more, less) = ways.find(|it| (lead + size + it.0).is_multiple_of(PAGE))?;
            (size > HEADER && lead + size + more <= room)
                .then(|| ([chunk + HEADER, size - less], lead + size + more))
        })
    }

    /// Gives the bytes that the chunks take.
    fn read_mapped_chunks(&mut self, range: Range<u64>) -> u64 {
        let (mut page, mut bytes) = (0, 0);
        for part in self.reader.cache.memory.touched(range.clone()) {
            page = part.start.next_multiple_of(PAGE).max(page);
            while page < part.end {
                let found = self.mapped_chunk(page, range.end - page);
                if let Some((block, len)) = found {
                    self.heap.blocks.push(block);
                    self.heap.own(page..page + len);
                    bytes += len;
                }
                page += found.map_or(PAGE, |it| it.1);
            }
        }
        bytes
    }

    /// The number and the bytes of mapped chunks, which are counted just before the main heap's `base`.
    fn counters(&mut self, statics: Range<u64>, base: u64) -> Option<[u64; 2]> {
        self.reader.find(statics, |word| word == base).into_iter().find_map(|(at, _)| {
            let at = at.checked_sub(32)?;
            let [count, most_count] = [0, 8].map(|it| self.reader.number(at, it, 4));
            let [bytes, most_bytes] = [16, 24].map(|it| self.reader.word(at, it));
            let is_paged = (bytes | most_bytes).is_multiple_of(PAGE);
            self.heap.bookkeeping.extend(is_paged.then_some(at + 32..at + 40));
            (is_paged && count <= most_count && bytes <= most_bytes).then_some([count, bytes])
        })
    }
}
