//! What is new in each allocation site's counts of sizes and ages.

use costscope_model::Lifetimes;
use costscope_wire::{AllocationSite, BUCKETS};
use std::sync::atomic::Ordering::Relaxed;

/// A site's counters, as they were last read.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Counters {
    /// The bytes, the short-lived blocks and the bytes copied.
    sums: [u64; 3],
    sizes: [u32; BUCKETS],
    ages: [u32; BUCKETS],
}

impl Counters {
    /// Reads the counters again, and gives what has been added, if anything.
    pub fn update(&mut self, site: &AllocationSite) -> Option<Lifetimes> {
        let [sizes, ages] =
            [&site.sizes, &site.ages].map(|all| all.each_ref().map(|it| it.load(Relaxed)));
        let sums = [&site.allocated, &site.short_lived, &site.copied].map(|it| it.load(Relaxed));
        let (new, old) =
            (Self { sums, sizes, ages }, std::mem::replace(self, Self { sums, sizes, ages }));
        let added = |new: [u32; BUCKETS], old: [u32; BUCKETS]| {
            std::array::from_fn(|at| new[at].wrapping_sub(old[at]).into())
        };
        let [bytes, short_lived, copied] =
            std::array::from_fn(|at| sums[at].wrapping_sub(old.sums[at]));
        (new != old).then(|| Lifetimes {
            bytes,
            sizes: added(sizes, old.sizes),
            size_range: site.size_range.each_ref().map(|it| it.load(Relaxed).into()),
            ages: added(ages, old.ages),
            short_lived,
            copied,
        })
    }
}
