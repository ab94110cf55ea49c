//! The entries that are known to be indirect tail calls, so that the shared routine can count them.

use crate::sys;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// The bits of a return address, XORed with a function's key, that give a word's offset in the table.
pub const OFFSET_BITS: u32 = 0x1_fff8;
const LEN: usize = OFFSET_BITS as usize / 8 + 1;

/// Each word has a function's key above the low half of a return address that is not of a call of it.
#[repr(C, align(4096))]
pub struct Jumps([AtomicU64; LEN]);

pub static JUMPS: Jumps = Jumps([const { AtomicU64::new(0) }; LEN]);

impl Jumps {
    pub fn insert(&self, function: u32, return_address: usize) {
        let index = ((return_address as u32 ^ function) & OFFSET_BITS) as usize / 8;
        self.0[index].store(u64::from(function) << 32 | u64::from(return_address as u32), Relaxed);
    }

    pub fn clear(&self) {
        sys::zero_pages(&self.0);
    }
}
