//! Narrow records: a 16-bit slot for every 32 bytes of address space, so a sixteenth of the heap.
//!
//! A block uses as many slots as it covers. The first has a mark, which half of the 32 bytes the block
//! starts in, and a *code*.
//!
//! | Size | The code is | Further slots |
//! |---|---|---|
//! | Up to 48 | A *class*: the index of its site and size in a table of such pairs | None |
//! | Up to 254 | The high bits of its site | One: the rest of its site, and its size |
//! | More | The same | That one, and three for its size |
//!
//! After its slots, a leaf has a word for the [`Birth`] of one block in each KiB. That block's code moves
//! there, and [`SAMPLED`] takes its place.

use super::{LARGE, LEAF_SPAN};
use core::hint::select_unpredictable;
use core::sync::atomic::{AtomicU16, AtomicU64};

pub const STEP: u64 = 32;
pub const LEAF_SLOTS: usize = (LEAF_SPAN / STEP) as usize;
pub const PAGE_SLOTS: usize = crate::PAGE / size_of::<u16>();
/// The most slots that a record has after its first.
pub const REST: usize = 4;

pub const BIRTH_SPAN: u64 = 1 << 10;
pub const LEAF_BIRTHS: usize = (LEAF_SPAN / BIRTH_SPAN) as usize;
pub const PAGE_BIRTHS: usize = crate::PAGE / size_of::<u64>();
/// The number of a leaf's first page of births.
pub const BIRTHS_PAGE: usize = LEAF_SLOTS / PAGE_SLOTS;

/// The codes below this are classes, but for the last.
pub const CLASSES: usize = 0x3000;
pub const SAMPLED: u16 = CLASSES as u16 - 1;

const STARTS: u16 = 1 << 15;
const SECOND_HALF: u16 = 1 << 14;
const CODE: u16 = SECOND_HALF - 1;
const MAX_SHORT: u64 = 48;
const MAX_SITE: u32 = (1 << 19) - 1;

#[repr(C)]
pub struct Leaf {
    pub slots: [AtomicU16; LEAF_SLOTS],
    pub births: [AtomicU64; LEAF_BIRTHS],
}

/// The leaf and slot numbers for an address, if a block there can have a narrow record.
#[inline]
pub fn locate(address: u64) -> Option<(usize, usize)> {
    let leaf = super::leaf_of(address, 0).filter(|_| address.is_multiple_of(16))?;
    Some((leaf, (address % LEAF_SPAN / STEP) as usize))
}

#[inline]
pub fn address_of(leaf: usize, slot: usize, first: u16) -> u64 {
    super::start_of(leaf) + slot as u64 * STEP + u64::from(first & SECOND_HALF != 0) * 16
}

/// Whether a block's record has room. `is_spaced` says that the next block is 32 bytes away or more,
/// however small this one is.
#[inline]
pub fn fits(site: u32, size: u64, is_spaced: bool) -> bool {
    (size > 16) | is_spaced && site <= MAX_SITE && size >> 45 == 0
}

#[inline]
pub fn needs_class(size: u64) -> bool {
    size <= MAX_SHORT
}

#[inline]
pub fn is_large(size: u64) -> bool {
    size >= LARGE
}

/// A pair as the table of classes has it. That is never 0.
#[inline]
pub fn pair(site: u32, size: u64) -> u32 {
    1 << 31 | site << 8 | size.min(LARGE) as u32
}

/// The code of a block that needs no class, and its further slots.
#[inline]
pub fn encode(site: u32, size: u64) -> (u16, [u16; REST]) {
    let rest = [pair(site, size).into(), size, size >> 15, size >> 30];
    (CLASSES as u16 | (site >> 7) as u16, rest.map(|it| it as u16 & !STARTS))
}

#[inline]
pub fn first_slot(address: u64, code: u16) -> u16 {
    STARTS | (address as u16 & 16) << 10 | code
}

#[inline]
pub fn is_start(slot: u16) -> bool {
    slot & STARTS != 0
}

#[inline]
pub fn code_in(first: u16) -> u16 {
    first & CODE
}

/// The site and size that a code stands for. Gives nothing if another block has overwritten the record,
/// as happens after a whole heap was freed at once.
#[inline]
pub fn decode(
    code: u16,
    class: impl FnOnce(usize) -> u32,
    rest: [u16; REST],
) -> Option<(u32, u64)> {
    let is_short = usize::from(code) < CLASSES;
    let [second, low, middle, high] = rest.map(u64::from);
    let class = class(select_unpredictable(is_short, code.into(), 0));
    let own = u32::from(code & !(CLASSES as u16)) << 15 | second as u32;
    let pair = select_unpredictable(is_short, class & !(1 << 31), own);
    let short = u64::from(pair) & LARGE;
    let size = select_unpredictable(short == LARGE, high << 30 | middle << 15 | low, short);
    (is_short | (!is_start(second as u16) & (short > MAX_SHORT))).then_some((pair >> 8, size))
}

/// When one of the sampled blocks was allocated. 0 stands for none.
#[derive(Clone, Copy, PartialEq)]
pub struct Birth(pub u64);

impl Birth {
    const TIME_SHIFT: u32 = 22;

    /// `stands_for_many` says that the block is one in [`SAMPLE_EVERY`](crate::SAMPLE_EVERY).
    pub fn new(address: u64, code: u16, now_us: u64, stands_for_many: bool) -> Self {
        let place = (address % BIRTH_SPAN / 8) << 15 | u64::from(stands_for_many) << 14;
        Self((now_us << Self::TIME_SHIFT).max(1 << Self::TIME_SHIFT) | place | u64::from(code))
    }

    pub fn is_of(self, address: u64) -> bool {
        self.0 != 0 && self.0 >> 15 & 0x7f == address % BIRTH_SPAN / 8
    }

    pub fn code(self) -> u16 {
        code_in(self.0 as u16)
    }

    pub fn weight(self) -> u32 {
        if self.0 & 1 << 14 == 0 { 1 } else { crate::SAMPLE_EVERY }
    }

    /// The age, which wraps after 49 days. A birth just after `now_us` has none.
    pub fn age_us(self, now_us: u64) -> u64 {
        const RANGE: u64 = 1 << (64 - Birth::TIME_SHIFT);
        let age = now_us.wrapping_sub(self.0 >> Self::TIME_SHIFT) % RANGE;
        if age > RANGE - RANGE / 32 { 0 } else { age }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_and_sizes_come_back_from_no_more_slots_than_the_block_covers() {
        for site in [0, 1, 127, 128, MAX_SITE] {
            assert_eq!(
                decode(7, |class| pair(site, 41 + class as u64), [u16::MAX; REST]),
                Some((site, 48))
            );
            for size in [49, 254, 255, 256, 1 << 15, (1 << 45) - 1] {
                let (code, mut rest) = encode(site, size);
                assert!(fits(site, size, false) && !rest.into_iter().any(is_start));
                let used = if is_large(size) { REST } else { 1 };
                assert!((1 + used as u64) * STEP <= size.next_multiple_of(16));
                rest[used..].fill(u16::MAX);
                assert_eq!(decode(code, |_| 0, rest), Some((site, size)));
            }
        }
    }

    #[test]
    fn a_record_that_another_has_overwritten_is_no_block() {
        let (code, _) = encode(300, 100);
        assert_eq!([0, first_slot(0, 99)].map(|it| decode(code, |_| 0, [it; REST])), [None; 2]);
    }

    #[test]
    fn an_address_comes_back_from_its_slot() {
        for address in [16, 32, LEAF_SPAN - 16, (1 << 47) - 16] {
            let (leaf, slot) = locate(address).unwrap();
            assert_eq!(address_of(leaf, slot, first_slot(address, CODE)), address);
        }
        assert_eq!([locate(8), locate(1 << 47)], [None, None]);
    }

    #[test]
    fn a_birth_keeps_its_block_code_weight_and_time() {
        let birth = Birth::new(0x7ff8, CODE, (1 << 50) - 5, true);
        assert!(birth.is_of(0x7ff8) && !birth.is_of(0x7ff0) && !Birth(0).is_of(0));
        assert_eq!((birth.code(), birth.weight()), (CODE, crate::SAMPLE_EVERY));
        assert_eq!([(1 << 50) + 5, (1 << 50) - 6].map(|now| birth.age_us(now)), [10, 0]);
    }
}
