//! Sparks or threads that wait for a processor, by class, priority and age.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

/// The class bit of an entry that must stay on its processor.
pub const PINNED: usize = 1;
/// The class bit of a spark whose data is elsewhere. It comes after the entries without the bit.
pub const FAR_FROM_DATA: usize = 2;
/// The class bit of a spark whose priority makes it a last resort. It comes after all others.
pub const LAST_RESORT: usize = 4;

#[derive(Clone, Copy)]
struct Entry {
    id: u32,
    serial: u32,
}

#[derive(Default)]
struct Line {
    /// The entries of priority 0, which most entries have.
    plain: VecDeque<Entry>,
    /// The entries of each higher priority. No queue here is empty.
    ranked: BTreeMap<u32, VecDeque<Entry>>,
}

impl Line {
    fn peek(&self, newest: bool) -> Option<(u32, Entry)> {
        let (&priority, band) = self.ranked.last_key_value().unwrap_or((&0, &self.plain));
        Some((priority, *if newest { band.back() } else { band.front() }?))
    }

    fn pop(&mut self, newest: bool) {
        let pop = |band: &mut VecDeque<_>| if newest { band.pop_back() } else { band.pop_front() };
        let Some(mut band) = self.ranked.last_entry() else {
            pop(&mut self.plain);
            return;
        };
        pop(band.get_mut());
        if band.get().is_empty() {
            band.remove();
        }
    }

    fn bands(&self) -> impl Iterator<Item = (u32, &VecDeque<Entry>)> {
        let ranked = self.ranked.iter().rev().map(|(&priority, band)| (priority, band));
        ranked.chain([(0, &self.plain)])
    }
}

/// The sparks or threads that wait for a processor. A spark that was run inline stays as a dead
/// entry, until it is next looked at.
#[derive(Default)]
pub struct Pool {
    lines: Vec<Line>,
    serial: u32,
    /// The number of live entries.
    pub len: u32,
    pub movable: u32,
}

impl Pool {
    #[inline]
    pub fn push(&mut self, id: u32, class: usize, priority: u32) {
        if self.lines.len() <= class {
            self.lines.resize_with(class + 1, Line::default);
        }
        let line = &mut self.lines[class];
        let band =
            if priority == 0 { &mut line.plain } else { line.ranked.entry(priority).or_default() };
        self.serial = self.serial.wrapping_add(1);
        band.push_back(Entry { id, serial: self.serial });
        self.len += 1;
        self.movable += u32::from(class & PINNED == 0);
    }

    /// How many entries a sorted insertion passes.
    pub fn ahead_of(&self, priority: u32) -> u64 {
        let bands = self.lines.iter().flat_map(|it| it.bands().take_while(|it| it.0 >= priority));
        bands.map(|(_, band)| band.len() as u64).sum()
    }

    /// Counts an entry as dead. If it was the last one in, as is usual, it is dropped at once.
    #[inline]
    pub fn prune(&mut self, id: u32, is_pinned: bool) {
        self.len -= 1;
        self.movable -= u32::from(!is_pinned);
        if self.lines[0].plain.back().is_some_and(|entry| entry.id == id) {
            self.lines[0].plain.pop_back();
        }
    }

    #[inline]
    pub fn take(&mut self, newest: bool, is_live: impl Fn(u32) -> bool) -> Option<u32> {
        if self.len == 0 { None } else { self.take_best(newest, 0, is_live) }
    }

    pub fn take_movable(&mut self, is_live: impl Fn(u32) -> bool) -> Option<u32> {
        self.take_best(false, PINNED, is_live)
    }

    fn take_best(
        &mut self,
        newest: bool,
        barred: usize,
        is_live: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        let now = self.serial;
        let lines = self.lines.iter_mut().enumerate().filter(|(class, _)| class & barred == 0);
        let heads = lines.filter_map(|(class, line)| {
            while !is_live(line.peek(newest)?.1.id) {
                line.pop(newest);
            }
            let (priority, entry) = line.peek(newest)?;
            let age = now.wrapping_sub(entry.serial);
            let rank = (class & !PINNED, Reverse(priority), if newest { age } else { !age });
            Some((rank, class, entry.id))
        });
        let (_, class, id) = heads.min()?;
        self.lines[class].pop(newest);
        self.len -= 1;
        self.movable -= u32::from(class & PINNED == 0);
        Some(id)
    }

    /// The id, class and priority of each entry, including dead entries.
    pub fn entries(&self) -> impl Iterator<Item = (u32, usize, u32)> {
        self.lines.iter().enumerate().flat_map(|(class, line)| {
            line.bands()
                .flat_map(move |(rank, band)| band.iter().map(move |it| (it.id, class, rank)))
        })
    }
}
