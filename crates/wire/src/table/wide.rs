//! Wide records: a 32-bit slot for every 16 bytes of address space, which any block fits.
//!
//! A block's first slot holds its site and, if it is small, its size. A larger one has its size in the
//! next two slots. Blocks that start at an odd multiple of 8 have a plane of their own.

use super::{LARGE, LEAF_SPAN, PLANES};

pub const STEP: u64 = 16;
pub const LEAF_SLOTS: usize = (LEAF_SPAN / STEP) as usize;
pub const PAGE_SLOTS: usize = crate::PAGE / size_of::<u32>();

const STARTS: u32 = 1 << 31;

/// The leaf and slot numbers for an address, unless it is out of the table's reach.
#[inline]
pub fn locate(address: u64) -> Option<(usize, usize)> {
    let leaf =
        super::leaf_of(address, 1 + address / 8 % 2).filter(|_| address.is_multiple_of(8))?;
    Some((leaf, (address % LEAF_SPAN / STEP) as usize))
}

#[inline]
pub fn address_of(leaf: usize, slot: usize) -> u64 {
    super::start_of(leaf) + slot as u64 * STEP + u64::from(leaf % PLANES == 2) * 8
}

/// Encodes a block as its first slot, the next two slots, and whether its size needs the two.
#[inline]
pub fn encode(site: u32, size: u64) -> (u32, [u32; 2], bool) {
    let rest = [size as u32 & !STARTS, (size >> 31) as u32 & !STARTS];
    (STARTS | site << 8 | size.min(LARGE) as u32, rest, size >= LARGE)
}

#[inline]
pub fn is_start(slot: u32) -> bool {
    slot & STARTS != 0
}

/// The site and size of the block that starts at a slot, if one does.
#[inline]
pub fn decode(first: u32, rest: impl FnOnce() -> [u32; 2]) -> Option<(u32, u64)> {
    is_start(first).then(|| {
        let ([low, high], short) =
            (rest().map(|slot| u64::from(slot & !STARTS)), u64::from(first) & LARGE);
        let size = core::hint::select_unpredictable(short == LARGE, high << 31 | low, short);
        ((first & !STARTS) >> 8, size)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{BRANCHES, FAN_OUT, MAX_SITES};

    #[test]
    fn sizes_come_back_and_no_size_slot_looks_like_a_block() {
        for size in [0, 1, 254, 255, 256, (1 << 31) - 1, 1 << 31, u32::MAX.into(), 5 << 40] {
            let (first, rest, is_large) = encode(MAX_SITES - 1, size);
            let stored = if is_large { rest } else { [u32::MAX; 2] };
            assert_eq!(decode(first, || stored), Some((MAX_SITES - 1, size)));
            assert!(rest.iter().all(|&slot| decode(slot, || [0; 2]).is_none()));
        }
    }

    #[test]
    fn every_aligned_address_has_a_slot_of_its_own() {
        for address in [8, 16, LEAF_SPAN - 8, LEAF_SPAN, (1 << 47) - 8] {
            let (leaf, slot) = locate(address).unwrap();
            assert!(leaf < BRANCHES * FAN_OUT && slot < LEAF_SLOTS);
            assert_eq!(address_of(leaf, slot), address);
        }
        assert_eq!([locate(4), locate(1 << 47)], [None, None]);
    }
}
