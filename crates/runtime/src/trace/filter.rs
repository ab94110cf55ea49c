//! Leaving out functions by name, before the clock is read. The recorder has matched the names.

use crate::modules;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{Filter, Tracing};

/// A cache of the filter's verdicts. Each is twice a function's address, plus one if it is wanted.
static VERDICTS: [AtomicU64; 1 << 13] = [const { AtomicU64::new(0) }; 1 << 13];

#[inline]
pub fn wants(tracing: &Tracing, function: u64) -> bool {
    let filter = tracing.filter.load(Relaxed);
    if filter == Filter::Off as u32 {
        return true;
    }
    let hash = function.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let cell = &VERDICTS[(hash >> (u64::BITS - VERDICTS.len().ilog2())) as usize];
    let mut verdict = cell.load(Relaxed);
    if verdict / 2 != function {
        let is_wanted =
            modules::is_listed(function as usize) == (filter == Filter::OnlyListed as u32);
        verdict = function << 1 | u64::from(is_wanted);
        cell.store(verdict, Relaxed);
    }
    verdict % 2 == 1
}

/// Clears the cache of verdicts, since another library may come to the same addresses.
pub fn forget_verdicts() {
    let known = VERDICTS.iter().filter(|cell| cell.load(Relaxed) != 0);
    known.for_each(|cell| cell.store(0, Relaxed));
}
