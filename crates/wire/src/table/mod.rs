//! The table of live blocks. It mirrors the address space, so there is no lock, no search and no
//! rehashing. Most blocks have a [`narrow`] record, and those that do not fit one have a [`wide`] one.

pub mod narrow;
pub mod wide;

use core::sync::atomic::AtomicU64;

/// A leaf has the slots of one plane for this much address space.
pub const LEAF_SPAN: u64 = 1 << 20;
/// Each span has this many leaf numbers: the narrow plane's, two wide ones, and one that is unused.
pub const PLANES: usize = 4;
/// The number of [`LeafRef`]s in a branch, and of branches in the directory.
pub const FAN_OUT: usize = 1 << 14;
pub const BRANCHES: usize = 1 << 15;
pub const MAX_SITES: u32 = 1 << 23;

const ADDRESS_BITS: u32 = 47;
/// A size of this many bytes or more is kept in further slots, where no other block can start.
const LARGE: u64 = 0xff;

#[repr(C)]
pub struct LeafRef {
    pub address: AtomicU64,
    /// A bit for each of the leaf's pages that is in use.
    pub touched: AtomicU64,
}

#[inline]
fn leaf_of(address: u64, plane: u64) -> Option<usize> {
    (address >> ADDRESS_BITS == 0)
        .then_some(PLANES * (address / LEAF_SPAN) as usize + plane as usize)
}

pub fn is_narrow(leaf: usize) -> bool {
    leaf.is_multiple_of(PLANES)
}

fn start_of(leaf: usize) -> u64 {
    (leaf / PLANES) as u64 * LEAF_SPAN
}
