//! Moving an instruction in a function's middle to a stub, so that a tap can go before it.

use super::Builder;
use crate::Hooks;
use crate::arch::{JUMP_LEN, Listing, Prologue, Tap, Width};
use crate::plan::padding::short_reach;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The indices of each function's cold parts.
pub type Parts = FxHashMap<usize, Vec<usize>>;

impl<'a> Builder<'a> {
    pub(super) fn parts(&self) -> Parts {
        let mut parts = Parts::default();
        for (index, function) in self.functions.all.iter().enumerate() {
            if let Some(whole) = function.part_of.filter(|&it| it != index) {
                parts.entry(whole).or_default().push(index);
            }
        }
        parts
    }

    /// A function and its parts, each with its listing if its instructions are known.
    pub(super) fn listings(
        &self,
        whole: usize,
        parts: &Parts,
    ) -> Vec<(usize, Option<Listing<'a>>)> {
        let all = [whole].into_iter().chain(parts.get(&whole).into_iter().flatten().copied());
        let listing = |index: usize| {
            let function = &self.functions.all[index];
            let range = function.start..function.end();
            // A jump table is read only for the targets in the part that uses it.
            let is_known =
                !all.clone().any(|it| it != index && self.survey.bodies[it].jumps_indirectly);
            let outside = is_known.then(|| self.survey.targets_in(&range));
            (index, self.survey.is_readable(index).then(|| Listing::new(self.elf, range, outside)))
        };
        all.clone().map(listing).collect()
    }

    pub(super) fn tap_locks(&mut self, hooks: &Hooks) {
        let parts = if hooks.lockers.is_empty() { Parts::default() } else { self.parts() };
        for (&index, atomics) in &hooks.lockers {
            let listings = self.listings(self.functions.whole(index), &parts);
            if let Some((_, Some(listing))) = listings.iter().find(|it| it.0 == index) {
                atomics
                    .iter()
                    .for_each(|&(address, tap)| _ = self.tap(index, listing, address, tap));
            }
        }
    }

    /// Puts a tap before the instruction at `address`, and says whether there was room.
    pub(super) fn tap(&mut self, index: usize, listing: &Listing, address: u64, tap: Tap) -> bool {
        let entry_end = self.entry_end(index);
        let is_moved = address < entry_end
            || !self.is_free(&(address..address + 1))
            || self.move_around(index, listing, address, Width::Near).is_some()
            || self.move_with_entry(index, listing, address).is_some()
            || self.move_around(index, listing, address, Width::Short).is_some();
        self.taps.extend(is_moved.then_some((address, tap)));
        is_moved
    }

    fn decode(&self, run: &Range<u64>) -> Option<Prologue<'a>> {
        let code = &self.elf.code_from(run.start)[..(run.end - run.start) as usize];
        Prologue::decode_run(code, run.start).ok()
    }

    fn move_around(
        &mut self,
        index: usize,
        listing: &Listing,
        address: u64,
        width: Width,
    ) -> Option<()> {
        let end = self.functions.all[index].end();
        let entry_end = self.entry_end(index);
        listing.runs_around(address, width as u64).into_iter().find_map(|run| {
            let is_free = run.start >= entry_end && self.is_free(&run);
            let moved = self.decode(&run).filter(|_| is_free)?;
            let jump_end = run.start + width as u64;
            if jump_end > run.end && !(run.end == end && self.padding.extend(index, end, jump_end))
            {
                return None;
            }
            self.donors.insert(run.start, (index, moved));
            if width == Width::Short {
                let Some(island) =
                    self.island(jump_end).or_else(|| self.make_island(index, listing, jump_end))
                else {
                    return self.donors.remove(&run.start).and(None);
                };
                self.run_islands.insert(run.start, island);
            }
            Some(())
        })
    }

    /// Moves any run of a function that has room for two jumps, and gives the place of the second.
    fn make_island(&mut self, index: usize, listing: &Listing, from: u64) -> Option<u64> {
        let starts = short_reach(from).filter_map(|island| island.checked_sub(JUMP_LEN));
        let runs = starts.filter_map(|it| listing.runs_around(it, 2 * JUMP_LEN).into_iter().next());
        let fits = |run: &Range<u64>| {
            run.end - run.start >= 2 * JUMP_LEN
                && run.start >= self.entry_end(index)
                && self.is_free(run)
        };
        let moved = runs.filter(fits).find_map(|run| self.decode(&run))?;
        let island = moved.start + JUMP_LEN;
        self.donors.insert(moved.start, (index, moved));
        Some(island)
    }

    /// In a small function, the instruction goes with those that the entry's jump displaces.
    fn move_with_entry(&mut self, index: usize, listing: &Listing, address: u64) -> Option<()> {
        let old = &self.patches[index].as_ref()?.prologue;
        let run = old.start..listing.runs_around(address, 1).first()?.end;
        let fits = old.width == Width::Near
            && address < old.end + JUMP_LEN
            && listing.is_straight(old.start, address)
            && self.is_free(&run);
        let moved = self.decode(&run).filter(|it| fits && !it.is_entered_by_call())?;
        self.patches[index].as_mut()?.prologue = moved;
        Some(())
    }
}
