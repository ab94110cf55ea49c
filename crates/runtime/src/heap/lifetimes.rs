//! Counts each site's sizes, and takes the ages of a sample of its blocks.

use super::{Block, table};
use crate::{arch, process, sys};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{AllocationSite, SAMPLE_EVERY, Tally, age_bucket, microseconds, size_bucket};

/// A block of this size costs far more than its sample does, so it always is one.
const ALWAYS_SAMPLED: u64 = 64 << 10;

fn now_us() -> u64 {
    match process::get().map_or(0, |it| it.arena.session.cycle_ns.load(Relaxed)) {
        0 => sys::now_ns(sys::Clock::Monotonic) / 1000,
        cycle_ns => microseconds(arch::cycles(), cycle_ns),
    }
}

/// Makes a site, which another thread may have had, start anew with what is no sum.
pub fn reset(site: &AllocationSite) {
    site.size_range[0].store(u32::MAX, Relaxed);
    site.size_range[1].store(0, Relaxed);
    site.sampled.store(0, Relaxed);
    site.until_sample.store(0, Relaxed);
}

#[inline(always)]
pub fn is_busy(site: &AllocationSite) -> bool {
    u32::from(site.sampled.load(Relaxed)) >= SAMPLE_EVERY
}

/// Counts a block that this thread has just put in the table.
#[inline(always)]
pub fn allocated(Block { address, size, .. }: Block, site: &AllocationSite, tally: &Tally) {
    tally.last_block.store(address, Relaxed);
    arch::add_on_this_thread(&site.allocated, size);
    arch::increment_on_this_thread(&site.sizes[size_bucket(size)]);
    let ([least, most], short) = (&site.size_range, size.min(u32::MAX.into()) as u32);
    least.store(least.load(Relaxed).min(short), Relaxed);
    most.store(most.load(Relaxed).max(short), Relaxed);
    match site.until_sample.load(Relaxed) {
        left @ 1.. if size < ALWAYS_SAMPLED => site.until_sample.store(left - 1, Relaxed),
        _ => sample(address, size, site),
    }
}

#[cold]
fn sample(address: u64, size: u64, site: &AllocationSite) {
    let (now_us, is_busy) = (now_us(), is_busy(site));
    table::note_birth(address, now_us, is_busy && size < ALWAYS_SAMPLED);
    if size >= ALWAYS_SAMPLED {
        return;
    } else if !is_busy {
        site.sampled.store(site.sampled.load(Relaxed) + 1, Relaxed);
    }
    if self::is_busy(site) {
        // A fixed step could keep time with the program's own pattern.
        let chance = ((now_us ^ address).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
            % (SAMPLE_EVERY - 1);
        site.until_sample.store((SAMPLE_EVERY / 2 + chance) as u16, Relaxed);
    }
}

/// Counts a block that has just left the table as short-lived, if it is its owner's latest.
#[inline(always)]
pub fn freed(address: u64, site: &AllocationSite, owner: &Tally) {
    arch::add_on_this_thread(&site.short_lived, (owner.last_block.load(Relaxed) == address).into());
}

/// Counts the age of a block that has just left the table, if it was sampled.
pub fn count_age(address: u64, site: &AllocationSite) {
    if let Some(birth) = table::take_birth(address) {
        site.ages[age_bucket(birth.age_us(now_us()))].fetch_add(birth.weight(), Relaxed);
    }
}
