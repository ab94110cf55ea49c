//! musl's malloc, from 1.2.1 on.
//!
//! A *group* has up to 32 slots of one size, and a record in a list of pages says which are free. Each slot
//! also notes how much of it was not asked for, so these sizes are exact.

use super::{Heap, PAGE, Reader};
use costscope_retain::Rounding;
use rustc_hash::FxHashSet;
use std::ops::Range;

const UNIT: u64 = 16;
const RECORDS_PER_PAGE: u64 = 101;
const CLASSES: u64 = 48;
const IS_FREEABLE: u64 = 1 << 5;
/// Offsets in the allocator's statics, which start with a secret that each page of records repeats.
const FIRST_PAGE: u64 = 56;
const SLOT_COUNTS: u64 = 464;

/// The size of a class's slots, in units.
fn units(class: u64) -> u64 {
    const FIRST: [u64; 24] =
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127];
    const REST: [u64; 24] = [
        146, 170, 204, 255, 292, 340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340,
        2730, 3276, 4095, 4680, 5460, 6552, 8191,
    ];
    FIRST.into_iter().chain(REST).nth(class as usize).unwrap_or(0)
}

pub fn read(reader: &mut Reader, statics: Range<u64>) -> Option<Heap> {
    let places = reader.places;
    let pages =
        reader.find(statics, |it| it.is_multiple_of(PAGE) && places.anonymous.around(it).is_some());
    let (context, mut page) = pages
        .into_iter()
        .map(|(at, page)| (at.wrapping_sub(FIRST_PAGE), page))
        .find(|&(context, page)| {
            reader.number(page, 16, 4) == RECORDS_PER_PAGE
                && reader.word(page, 0) == reader.word(context, 0)
        })?;
    let (mut heap, mut seen, mut slots) =
        (Heap::new("musl", Rounding::Exact), FxHashSet::default(), 0);
    while reader.is_anonymous(page, PAGE) && seen.insert(page) {
        heap.own(page..page + PAGE);
        slots += (0..RECORDS_PER_PAGE)
            .filter_map(|index| read_group(reader, page + 24 + 40 * index, &mut heap))
            .sum::<u64>();
        page = reader.word(page, 8);
    }
    let counted = (0..CLASSES)
        .fold(0u64, |sum, class| sum.saturating_add(reader.word(context, SLOT_COUNTS + 8 * class)));
    heap.check("slots", slots, counted);
    heap.bookkeeping.push(context..context.saturating_add(SLOT_COUNTS));
    heap.sort();
    Some(heap)
}

/// Gives the number of slots that the allocator's statics count for the group.
fn read_group(reader: &mut Reader, record: u64, heap: &mut Heap) -> Option<u64> {
    /// What a slot has in place of its spare bytes: they are at its end, it holds a group, or its block lies further in.
    const AT_END: u64 = 5;
    const NESTED: u64 = 6;
    const MOVED: u64 = 7;
    let (group, masks, bits) =
        (reader.word(record, 16), reader.word(record, 24), reader.word(record, 32));
    let (count, class, mapped) = ((bits & 31) + 1, bits >> 6 & 63, bits & !(PAGE - 1));
    let stride = if count == 1 && mapped > 0 { mapped - UNIT } else { UNIT * units(class) };
    (group != 0 && (group | mapped) >> 47 == 0 && stride > 0 && reader.word(group, 0) == record)
        .then_some(())?;
    heap.own(group..group + mapped);
    for index in (0..count).filter(|index| (masks | masks >> 32) >> index & 1 == 0) {
        let (mut block, end) =
            (group + UNIT + stride * index, group + UNIT + stride * (index + 1) - 4);
        if reader.number(block - 3, 0, 1) >> 5 == MOVED {
            block += UNIT * reader.number(block - 2, 0, 2);
        }
        let spare = match reader.number(block - 3, 0, 1) >> 5 {
            NESTED => continue,
            AT_END => reader.number(end - 4, 0, 4),
            few => few,
        };
        heap.blocks.extend(end.checked_sub(block + spare).map(|size| [block, size]));
    }
    // The loader gives the allocator what is left of the libraries' pages, which is never freed or counted.
    (class < CLASSES && bits & IS_FREEABLE != 0).then_some(count)
}
