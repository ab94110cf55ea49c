//! Whose each resident byte of a process is.
//!
//! The kernel says how much of each area is resident, and which pages. The live blocks take theirs, and
//! the rest goes to whoever mapped it. Each area's parts are scaled to the kernel's figure, so that they
//! add up to RSS even if the process runs on meanwhile.

mod areas;
mod stretches;
#[cfg(test)]
mod tests;

pub use areas::{Area, Contents, areas, resident_ranges};
pub use stretches::{Claim, Owner};

use costscope_model::{CallId, Live, Part, PartKind};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use stretches::Stretch;

/// Counts the resident bytes below addresses that never fall.
struct Ruler<'a> {
    ahead: &'a [Range<u64>],
    passed: u64,
}

impl Ruler<'_> {
    #[inline]
    fn below(&mut self, address: u64) -> u64 {
        while let [first, rest @ ..] = self.ahead
            && first.end <= address
        {
            (self.passed, self.ahead) = (self.passed + (first.end - first.start), rest);
        }
        self.passed + self.ahead.first().map_or(0, |next| address.saturating_sub(next.start))
    }
}

/// How an allocator lays out its blocks.
#[derive(Clone, Copy, Default, PartialEq)]
enum Layout {
    /// One after another, each behind its header. Only the end of a heap is given back.
    Chunks,
    /// By size, in slabs of up to this many bytes, which are given back once empty.
    Slabs(u64),
    #[default]
    Unknown,
}

impl Layout {
    fn of(allocator: &str) -> Self {
        match allocator {
            Part::GLIBC | Part::GLIBC_ARENAS => Self::Chunks,
            Part::JEMALLOC => Self::Slabs(32 << 10),
            Part::MIMALLOC => Self::Slabs(128 << 10),
            _ => Self::Unknown,
        }
    }

    /// The most bytes after a block that are no free space.
    #[inline]
    fn overhead(self, size: u64) -> u64 {
        const MAPPED_ALONE: u64 = 128 << 10;
        let taken = match self {
            Self::Chunks if size >= MAPPED_ALONE => size + 4096 + 16,
            Self::Chunks => (size + 8).next_multiple_of(16).max(32),
            // There are four sizes to each doubling.
            _ => size.max(8).next_multiple_of((size.next_power_of_two() / 8).max(if size > 8 {
                16
            } else {
                8
            })),
        };
        taken - size
    }

    /// Whether a block is all that keeps the free bytes before it from being given back.
    #[inline]
    fn pins(self, size: u64, free: u64) -> bool {
        free >= 2 * size.max(128)
            && matches!(self, Self::Chunks) | matches!(self, Self::Slabs(most) if free < most)
    }
}

/// The sums for the stretch that the blocks have come to.
#[derive(Default)]
struct Progress {
    layout: Layout,
    /// How far the stretch has been counted, and the resident bytes below that.
    address: u64,
    below: u64,
    /// What may follow the last block as overhead.
    slack: u64,
    blocks: Live,
    overhead: u64,
    rest: u64,
    pinned: FxHashMap<CallId, Live>,
}

/// Takes a process's live blocks in order of address, and then gives the parts of its RSS.
pub struct Divider<'a> {
    areas: &'a [Area],
    stretches: std::vec::IntoIter<Stretch>,
    stretch: Option<Stretch>,
    ruler: Ruler<'a>,
    progress: Progress,
    /// The parts of each area, before they are scaled.
    parts: Vec<Vec<(Owner, Live)>>,
    untouched: FxHashMap<CallId, Live>,
}

impl<'a> Divider<'a> {
    pub fn new(areas: &'a [Area], resident: &'a [Range<u64>], claims: Vec<Claim>) -> Self {
        let mut divider = Self {
            areas,
            stretches: stretches::stretches(areas, claims).into_iter(),
            stretch: None,
            ruler: Ruler { ahead: resident, passed: 0 },
            progress: Progress::default(),
            parts: vec![Vec::new(); areas.len()],
            untouched: FxHashMap::default(),
        };
        divider.next_stretch();
        divider
    }

    /// The resident bytes from where counting has come to, up to an address.
    #[inline]
    fn advance(&mut self, address: u64) -> u64 {
        let Progress { address: from, below, .. } = &mut self.progress;
        *from = address.max(*from);
        let now = self.ruler.below(*from);
        now - std::mem::replace(below, now)
    }

    /// Counts the overhead after the last block, and gives the resident bytes from there to an address.
    #[inline]
    fn gap_to(&mut self, address: u64) -> u64 {
        self.progress.overhead +=
            self.advance(address.min(self.progress.address + self.progress.slack));
        self.advance(address)
    }

    fn next_stretch(&mut self) {
        if let Some(Stretch { area, range, mut owner }) = self.stretch.take() {
            self.progress.rest += self.gap_to(range.end);
            let Progress { blocks, mut overhead, mut rest, pinned, .. } =
                std::mem::take(&mut self.progress);
            // Whatever has blocks in it is an allocator's, however it was mapped.
            if owner.kind == PartKind::Mapping && blocks.blocks > 0 {
                owner = Owner::named(PartKind::Free, "");
            } else if owner.kind != PartKind::Free {
                rest += std::mem::take(&mut overhead);
            }
            let pinned = pinned.into_iter().map(|(call, live)| {
                (Owner { kind: PartKind::Pinned, call: Some(call), ..owner.clone() }, live)
            });
            let count = u64::from(owner.kind != PartKind::Free && owner.kind != PartKind::Profiler);
            let own = [
                (Owner::named(PartKind::Blocks, ""), blocks),
                (
                    Owner::named(PartKind::Overhead, &owner.name),
                    Live { bytes: overhead, blocks: 0 },
                ),
                (owner.clone(), Live { bytes: rest, blocks: count }),
            ];
            self.parts[area].extend(pinned.chain(own).filter(|it| it.1.bytes > 0));
        }
        self.stretch = self.stretches.next();
        if let Some(Stretch { range, owner, .. }) = &self.stretch {
            let (layout, below) = (Layout::of(&owner.name), self.ruler.below(range.start));
            self.progress =
                Progress { layout, address: range.start, below, slack: 16, ..Progress::default() };
        }
    }

    #[inline]
    pub fn add_block(&mut self, start: u64, size: u64, call: CallId) {
        let (size, mut resident) = (size.min(1 << 47), 0);
        let end = start.saturating_add(size.max(1));
        while let Some(Range { start: first, end: last }) =
            self.stretch.as_ref().map(|it| it.range.clone()).filter(|it| it.start < end)
        {
            if start < last {
                let free = self.gap_to(start);
                let (own, progress) = (self.advance(last.min(start + size)), &mut self.progress);
                if progress.layout.pins(size, free) {
                    *progress.pinned.entry(call).or_default() += Live { bytes: free, blocks: 1 };
                } else {
                    progress.rest += free;
                }
                progress.blocks += Live { bytes: own, blocks: (start >= first).into() };
                (progress.slack, resident) = (progress.layout.overhead(size), resident + own);
                if end <= last {
                    if size - resident >= 4096 {
                        *self.untouched.entry(call).or_default() +=
                            Live { bytes: size - resident, blocks: 1 };
                    }
                    return;
                }
            }
            self.next_stretch();
        }
    }

    pub fn finish(mut self) -> Vec<Part> {
        while self.stretch.is_some() {
            self.next_stretch();
        }
        let mut sums = BTreeMap::<Owner, Live>::new();
        for (area, found) in self.areas.iter().zip(self.parts) {
            for (owner, live) in
                scaled(if area.is_divided() { found } else { undivided(area) }, area.resident)
            {
                *sums.entry(owner).or_default() += live;
            }
            sums.entry(Owner::named(PartKind::Swap, "")).or_default().bytes += area.swapped;
        }
        sums.extend(
            self.untouched
                .into_iter()
                .map(|(call, live)| (Owner::made_by(PartKind::Untouched, Some(call)), live)),
        );
        without_the_small(sums, self.areas.iter().map(|area| area.resident).sum())
    }
}

fn undivided(area: &Area) -> Vec<(Owner, Live)> {
    let part = |kind, name: &str, bytes| (Owner::named(kind, name), Live { bytes, blocks: 0 });
    let (kind, name) = match &area.contents {
        Contents::File(name) => {
            (if area.is_locked { PartKind::KeptFile } else { PartKind::File }, name)
        }
        Contents::Shared(name) => (PartKind::Shared, name),
        Contents::FirstStack => return vec![part(PartKind::Stack, "", area.resident)],
        _ => return vec![part(PartKind::Profiler, "", area.resident)],
    };
    // Code is written to only as we patch it.
    let written = if area.is_code {
        part(PartKind::Profiler, "", area.anonymous)
    } else {
        part(PartKind::KeptFile, name, area.anonymous)
    };
    vec![part(kind, name, area.resident - area.anonymous), written]
}

/// An area's parts, made to add up to what the kernel has for it.
fn scaled(mut parts: Vec<(Owner, Live)>, resident: u64) -> Vec<(Owner, Live)> {
    let found = parts.iter().map(|it| it.1).sum::<Live>().bytes;
    if found == 0 {
        return vec![(Owner::named(PartKind::Mapping, ""), Live { bytes: resident, blocks: 0 })];
    }
    let (mut counted, mut given) = (0, 0);
    for (_, live) in &mut parts {
        counted += u128::from(live.bytes);
        let due = (counted * u128::from(resident) / u128::from(found)) as u64;
        live.bytes = due - std::mem::replace(&mut given, due);
    }
    parts
}

/// Sums what is too small to be worth a name.
fn without_the_small(sums: BTreeMap<Owner, Live>, rss: u64) -> Vec<Part> {
    let mut kept = BTreeMap::<Owner, Live>::new();
    for (mut owner, mut live) in sums.into_iter().filter(|it| it.1.bytes > 0) {
        let is_under = |least: u64, share: u64| live.bytes < least.max(rss / share);
        match owner.kind {
            PartKind::Untouched if is_under(1 << 20, 100) => continue,
            PartKind::Pinned if is_under(256 << 10, 100) => {
                (owner.kind, owner.call, live.blocks) = (PartKind::Free, None, 0)
            }
            PartKind::File | PartKind::KeptFile | PartKind::Shared if is_under(128 << 10, 1000) => {
                owner.name = "[small ones]".into()
            }
            _ => {}
        }
        *kept.entry(owner).or_default() += live;
    }
    kept.into_iter()
        .map(|(Owner { kind, name, call }, live)| Part { kind, name, call, live })
        .collect()
}
