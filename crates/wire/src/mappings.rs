//! The anonymous memory that a program has mapped for itself.
//!
//! The recorder reads the rows as they lie. The runtime finds them through a treap, ordered by
//! address, so a change takes logarithmic time.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// A row, which is unused while `end` is 0.
#[repr(C)]
#[derive(Default)]
pub struct Mapping {
    pub start: AtomicU64,
    pub end: AtomicU64,
    /// The words of a [`Maker`].
    maker: [AtomicU64; 2],
    /// The rows of lower and of higher addresses, or 0. An unused row has the next such first.
    children: [AtomicU32; 2],
}

numbered! {
    MappingKind {
        /// Covers only the argument of a thread that has yet to start.
        ThreadArgument,
        Plain,
        /// Made with `MAP_STACK`.
        Stack,
        /// Made inside a call of an allocator.
        Allocator,
    }
}

/// Who made a mapping, and for what.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Maker {
    pub kind: MappingKind,
    /// The return address of the call to `mmap`, and its allocation site or 0.
    pub caller: u64,
    pub site: u32,
}

impl Maker {
    pub const THREAD_ARGUMENT: Self =
        Self { kind: MappingKind::ThreadArgument, caller: 0, site: 0 };

    pub fn from_words([caller, rest]: [u64; 2]) -> Self {
        let kind = MappingKind::from_number((rest >> 32) as u32).unwrap_or(MappingKind::Plain);
        Self { kind, caller, site: rest as u32 }
    }
}

impl Mapping {
    fn maker(&self) -> Maker {
        Maker::from_words(self.maker.each_ref().map(|word| word.load(Relaxed)))
    }

    fn fill(&self, range: Range<u64>, Maker { kind, caller, site }: Maker) {
        self.start.store(range.start, Relaxed);
        self.maker[0].store(caller, Relaxed);
        self.maker[1].store((kind as u64) << 32 | u64::from(site), Relaxed);
        self.end.store(range.end, Release);
    }
}

/// Rows that do not overlap. Row 0 is none: its children are the root and the first unused row.
pub struct Mappings<'a> {
    pub rows: &'a [Mapping],
    /// How many rows, from the first on, have ever been used.
    pub used: &'a AtomicU64,
    /// Hears of each row that comes or goes, as 1 or -1.
    pub count: fn(Maker, i32),
}

impl Mappings<'_> {
    /// The most rows that one [`Self::add`] or [`Self::remove`] needs.
    pub const ROWS_PER_CHANGE: usize = 3;

    fn child(&self, row: u32, side: usize) -> &AtomicU32 {
        &self.rows[row as usize].children[side]
    }

    fn side_of(&self, row: u32, address: u64) -> usize {
        usize::from(self.rows[row as usize].start.load(Relaxed) < address)
    }

    fn priority(row: u32) -> u64 {
        let mixed = u64::from(row).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    }

    /// The first link on the way to `start` whose row is none, or is one that `stops`.
    fn descend(&self, start: u64, stops: impl Fn(u32) -> bool) -> &AtomicU32 {
        let mut link = self.child(0, 0);
        while let row @ 1.. = link.load(Relaxed)
            && !stops(row)
        {
            link = self.child(row, self.side_of(row, start));
        }
        link
    }

    fn link(&self, row: u32) {
        let start = self.rows[row as usize].start.load(Relaxed);
        let link = self.descend(start, |it| Self::priority(it) < Self::priority(row));
        // What hung there is split into the rows below and above the new one.
        let (mut rest, mut ends) = (link.swap(row, Relaxed), [0, 1].map(|it| self.child(row, it)));
        while rest != 0 {
            let side = self.side_of(rest, start);
            ends[1 - side].store(rest, Relaxed);
            ends[1 - side] = self.child(rest, side);
            rest = ends[1 - side].load(Relaxed);
        }
        ends.iter().for_each(|end| end.store(0, Relaxed));
    }

    fn unlink(&self, row: u32) {
        let mut link = self.descend(self.rows[row as usize].start.load(Relaxed), |it| it == row);
        let mut halves = [0, 1].map(|side| self.child(row, side).load(Relaxed));
        while !halves.contains(&0) {
            let top = usize::from(Self::priority(halves[0]) < Self::priority(halves[1]));
            link.store(halves[top], Relaxed);
            link = self.child(halves[top], 1 - top);
            halves[top] = link.load(Relaxed);
        }
        link.store(halves[0] | halves[1], Relaxed);
    }

    fn free(&self, row: u32) {
        self.rows[row as usize].end.store(0, Relaxed);
        self.child(row, 0).store(self.child(0, 1).swap(row, Relaxed), Relaxed);
    }

    fn insert(&self, range: Range<u64>, maker: Maker) {
        let row = match self.child(0, 1).load(Relaxed) {
            0 => self.used.swap(self.used.load(Relaxed).max(1) + 1, Relaxed).max(1) as u32,
            row => {
                self.child(0, 1).store(self.child(row, 0).load(Relaxed), Relaxed);
                row
            }
        };
        self.rows[row as usize].fill(range, maker);
        (self.count)(maker, 1);
        self.link(row);
    }

    /// The row that starts last before `address`.
    fn before(&self, address: u64) -> Option<u32> {
        let next = |&row: &u32| Some(self.child(row, self.side_of(row, address)).load(Relaxed));
        let path = core::iter::successors(Some(self.child(0, 0).load(Relaxed)), next);
        path.take_while(|&row| row != 0).filter(|&row| self.side_of(row, address) == 1).last()
    }

    pub fn add(&self, range: Range<u64>, maker: Maker) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.insert(range, maker);
        }
    }

    /// Forgets a range, and returns the maker of a mapping that it overlaps.
    pub fn remove(&self, gone: Range<u64>) -> Option<Maker> {
        let mut found = None;
        while let Some(row) = self.before(gone.end).filter(|_| !gone.is_empty())
            && let mapping @ Mapping { start, end, .. } = &self.rows[row as usize]
            && let range = (start.load(Relaxed)..end.load(Relaxed))
            && range.end > gone.start
        {
            let maker = *found.insert(mapping.maker());
            if gone.end < range.end {
                self.insert(gone.end..range.end, maker);
            }
            if range.start < gone.start {
                end.store(gone.start, Relaxed);
            } else {
                self.unlink(row);
                self.free(row);
                (self.count)(maker, -1);
            }
        }
        found
    }

    /// Builds the treap anew from the rows, after a change was cut short.
    pub fn mend(&self) {
        [0, 1].into_iter().for_each(|side| self.child(0, side).store(0, Relaxed));
        for row in 1..self.used.load(Relaxed) as u32 {
            if self.rows[row as usize].end.load(Relaxed) == 0 {
                self.free(row)
            } else {
                self.link(row)
            }
        }
    }

    /// Copies the rows to a larger array.
    pub fn copy_to(&self, larger: &[Mapping]) {
        for (new, old) in larger.iter().zip(self.rows) {
            new.fill(old.start.load(Relaxed)..old.end.load(Relaxed), old.maker());
            new.children
                .iter()
                .zip(&old.children)
                .for_each(|(new, old)| new.store(old.load(Relaxed), Relaxed));
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use std::vec::Vec;

    fn rows(len: usize) -> Vec<Mapping> {
        (0..len).map(|_| Mapping::default()).collect()
    }

    fn by(caller: u64) -> Maker {
        Maker { kind: MappingKind::Stack, caller, site: 5 }
    }

    #[test]
    fn the_rows_say_what_a_table_of_every_address_would() {
        let (rows, used) = (rows(300), AtomicU64::new(0));
        let (mappings, mut table) =
            (Mappings { rows: &rows, used: &used, count: |_, _| () }, [0u64; 256]);
        for turn in 1..5000 {
            let [start, len, kind, ..] = Mappings::priority(turn).to_be_bytes().map(usize::from);
            let end = (start + len % 12).min(table.len());
            let (range, caller) = (start as u64..end as u64, u64::from(turn) * (kind as u64 % 2));
            if caller == 0 {
                let overlapped = table[start..end].iter().find(|&&it| it != 0).copied();
                assert_eq!(mappings.remove(range), overlapped.map(by));
            } else {
                mappings.add(range, by(caller));
            }
            table[start..end].fill(caller);
            if turn % 100 == 0 {
                mappings.mend();
            }
            let mut found = [0u64; 256];
            for row in &rows {
                let [start, end] = [&row.start, &row.end].map(|it| it.load(Relaxed) as usize);
                (start..end).for_each(|at| found[at] += row.maker().caller);
            }
            assert_eq!(found, table);
        }
    }

    #[test]
    fn mappings_in_order_of_address_make_a_shallow_tree() {
        let (rows, used) = (rows(100_010), AtomicU64::new(0));
        let mappings = Mappings { rows: &rows, used: &used, count: |_, _| () };
        (1..100_000).for_each(|page| mappings.add(page..page + 1, by(1)));
        let depth = |page| {
            let steps = core::cell::Cell::new(0);
            mappings.descend(page, |_| steps.replace(steps.get() + 1) == u32::MAX);
            steps.get()
        };
        assert!((1..100_000).map(depth).max() < Some(60));
    }
}
