//! jemalloc 5.
//!
//! A radix tree leads from each page to its *extent*, which is one large block or a slab of small ones.
//! A block in a cache looks live in its slab, so the caches are read too: each thread's, and those of `tcache.create`.

use super::{Heap, PAGE, Reader};
use costscope_model::Part;
use costscope_retain::Rounding;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// The bytes of a node of the tree, and also what metadata is mapped in multiples of.
const NODE_LEN: u64 = 2 << 20;
/// A leaf covers 1 GiB.
const LEAF_BITS: u32 = 30;
const IS_SLAB: u64 = 1 << 12;
const SLAB_BITMAP: u64 = 64;

struct Extent {
    metadata: u64,
    bits: u64,
    /// The first block, which for a large one lies a little into the extent.
    start: u64,
    end: u64,
    /// The size class that the tree has for the extent.
    class: u64,
}

/// The size of each class, from the table that jemalloc fills as it starts.
fn classes(reader: &mut Reader, statics: Range<u64>) -> Option<Vec<u64>> {
    const LARGEST: u64 = 7 << 60;
    reader.find(statics, |word| word == LARGEST).into_iter().find_map(|(mut at, _)| {
        let mut sizes = vec![LARGEST];
        while let smaller @ 1.. = reader.word(at.wrapping_sub(8), 0)
            && smaller < *sizes.last()?
            && sizes.last() != Some(&8)
        {
            sizes.push(smaller);
            at -= 8;
        }
        sizes.reverse();
        (sizes.len() > 200 && sizes[0] == 8).then_some(sizes)
    })
}

/// The extent that an element of a leaf leads to, if it has its first page at such an element.
fn extent(reader: &mut Reader, index: u64, element: u64) -> Option<Extent> {
    let metadata = element & ((1 << 48) - 64);
    let (start, len) = (reader.word(metadata, 8), reader.word(metadata, 16) / PAGE * PAGE);
    let is_first = start % (1 << LEAF_BITS) / PAGE == index && len > 0 && (start | len) >> 47 == 0;
    let (bits, class) = (reader.word(metadata, 0), element >> 48);
    is_first.then(|| Extent { metadata, bits, start, end: start / PAGE * PAGE + len, class })
}

fn extents_of_leaf(reader: &mut Reader, leaf: u64) -> Vec<Extent> {
    let mut elements = if reader.is_anonymous(leaf, NODE_LEN) {
        reader.find(leaf..leaf + NODE_LEN, |it| it != 0)
    } else {
        Vec::new()
    };
    // What a merged extent has left behind may stand before the one that now has the same metadata.
    elements.dedup_by(|next, last| next.1 == last.1 && next.0 == last.0 + 8 && next.1 & 1 == 1);
    elements
        .into_iter()
        .filter_map(|(at, element)| extent(reader, (at - leaf) / 8, element))
        .collect()
}

/// The leaves, each with its number. The upper half of the root is for the kernel's addresses, and so empty.
fn leaves(reader: &mut Reader, statics: Range<u64>) -> Option<Vec<(u64, u64)>> {
    let words = reader.find(statics.clone(), |it| it != 0);
    let ends = words.iter().skip(1).map(|it| it.0).chain([statics.end]);
    let before_gaps = words.iter().zip(ends).filter(|(word, end)| end - word.0 > NODE_LEN / 2);
    let root = before_gaps.into_iter().find_map(|(&(at, leaf), _)| {
        at.checked_sub(8 * (extents_of_leaf(reader, leaf).first()?.start >> LEAF_BITS))
    })?;
    let inside = words.into_iter().filter(|it| (root..root + NODE_LEN / 2).contains(&it.0));
    Some(inside.map(|(at, leaf)| ((at - root) / 8, leaf)).collect())
}

pub fn read(reader: &mut Reader, statics: Range<u64>) -> Option<Heap> {
    let sizes = classes(reader, statics.clone())?;
    let (mut heap, mut extents, mut windows) =
        (Heap::new(Part::JEMALLOC, Rounding::Classes), Vec::new(), FxHashSet::default());
    for (number, leaf) in leaves(reader, statics.clone())? {
        windows.extend([leaf / NODE_LEN, leaf.saturating_add(NODE_LEN - 1) / NODE_LEN]);
        extents.extend(
            extents_of_leaf(reader, leaf).into_iter().filter(|it| it.start >> LEAF_BITS == number),
        );
    }
    windows.extend(extents.iter().map(|it| it.metadata / NODE_LEN));
    windows
        .into_iter()
        .for_each(|it| heap.own(it * NODE_LEN..(it * NODE_LEN).saturating_add(NODE_LEN)));
    // An extent's state, class and count of free blocks follow one another. 5.3 moved them up.
    let agreeing =
        |shift: u32| extents.iter().filter(|it| it.bits >> shift & 0xff == it.class).count();
    let (state, class_shift) =
        if agreeing(18) > agreeing(20) { (3 << 16, 18) } else { (7 << 17, 20) };
    // A large block gets one more page, so that it can start anywhere in the first. 5.4 rounds it only to pages.
    let padding = if extents.iter().any(|it| it.start % PAGE != 0) { PAGE } else { 0 };
    let (mut free, mut counted_free, mut done) = (0, 0, 0);
    for Extent { metadata, bits, start, end, class } in extents {
        match heap.owned.last_mut().filter(|it| it.0.end == start / PAGE * PAGE) {
            Some(last) => last.0.end = end,
            None => heap.own(start / PAGE * PAGE..end),
        }
        let is_active = bits & state == 0 && bits >> class_shift & 0xff == class && start >= done;
        let Some(&size) = sizes
            .get(class as usize)
            .filter(|_| is_active && reader.is_anonymous(start, end - start))
        else {
            continue;
        };
        done = end;
        if bits & IS_SLAB == 0 {
            heap.blocks
                .push([start, size.min((end - start / PAGE * PAGE).saturating_sub(padding))]);
            continue;
        }
        counted_free += bits >> (class_shift + 8) & 0x3ff;
        for index in 0..((end - start) / size).min(512) {
            match reader.word(metadata, SLAB_BITMAP + index / 64 * 8) >> (index % 64) & 1 {
                0 => heap.blocks.push([start + index * size, size]),
                _ => free += 1,
            }
        }
    }
    heap.check("free blocks in slabs", free, counted_free);
    let places = reader.places;
    let bins = places
        .thread_storage
        .iter()
        .flat_map(|it| (it.start.next_multiple_of(8)..it.end).step_by(8));
    let is_before_5_3 = class_shift == 18;
    let mut cached =
        Vec::from_iter(bins.filter_map(|bin| cached(reader, &heap, bin, is_before_5_3)).flatten());
    cached.extend(explicitly_cached(reader, &heap, statics, is_before_5_3));
    heap.remove(cached);
    Some(heap)
}

/// The caches of `tcache.create`, and their blocks. A static leads to an array of them among the
/// metadata, and each is one block with both its bins and their lists.
fn explicitly_cached(
    reader: &mut Reader,
    heap: &Heap,
    statics: Range<u64>,
    is_before_5_3: bool,
) -> Vec<u64> {
    const MAX_CACHES: u64 = 4094;
    const BINS_LEN: u64 = 2048;
    let anonymous = &reader.places.anonymous;
    let may_be_array = |it: u64| {
        it.is_multiple_of(64) && anonymous.around(it).is_some() && heap.block_at(it).is_none()
    };
    let mut found = Vec::new();
    for (_, array) in reader.find(statics, may_be_array) {
        for index in 0..MAX_CACHES {
            let cache = reader.word(array, 8 * index);
            // A destroyed cache's slot is in a list of free ones, and a flushed one's has 1.
            if cache <= 1 || cache.wrapping_sub(array) < 8 * MAX_CACHES {
                continue;
            }
            let Some([start, size]) = heap.block_at(cache).filter(|it| it[1] > BINS_LEN) else {
                break;
            };
            let bins = (cache..(start + size).min(cache + BINS_LEN)).step_by(8);
            let lists = bins.filter_map(|bin| cached(reader, heap, bin, is_before_5_3));
            let before = found.len();
            found.extend(lists.filter(|it| it.last() == Some(&start)).flatten());
            if found.len() == before && !is_before_5_3 {
                break;
            }
        }
    }
    found
}

/// If a bin of a cache lies at an address, its blocks, and the block that has the list of them.
fn cached(reader: &mut Reader, heap: &Heap, bin: u64, is_before_5_3: bool) -> Option<Vec<u64>> {
    const MAX_CACHED: u64 = 8191;
    let (list, count, inside) = if is_before_5_3 {
        let (low_water, count) = (reader.number(bin, 0, 4) as i32, reader.number(bin, 4, 4));
        ((1..=MAX_CACHED).contains(&count) && (-1..=count as i32).contains(&low_water))
            .then_some(())?;
        let list = reader.word(bin, 16).checked_sub(8 * count)?;
        (list, count, list)
    } else {
        // The list grows down. Three of its levels are kept as the low bits of their addresses.
        let head = reader.word(bin, 0);
        let empty = reader.number(bin, 20, 2) as u16;
        let depth = |level: u64| u64::from(empty.wrapping_sub(level as u16));
        let [used, low_water, full] = [head, reader.word(bin, 16), reader.word(bin, 18)].map(depth);
        (full > 0
            && low_water <= used
            && used <= full
            && (full | used | low_water).is_multiple_of(8))
        .then_some(())?;
        (head, used / 8, head.checked_sub(full - used)?)
    };
    reader.is_anonymous(inside, 8).then_some(())?;
    let blocks = (0..count).map(|index| reader.word(list, 8 * index));
    let blocks: Vec<_> = blocks
        .map(|start| heap.block_at(start).filter(|it| it[0] == start))
        .collect::<Option<_>>()?;
    Some(blocks.into_iter().chain(heap.block_at(inside)).map(|it| it[0]).collect())
}
