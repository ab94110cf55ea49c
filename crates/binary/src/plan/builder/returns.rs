//! Letting a trace see each function's end, with no return address changed.
//!
//! Each `ret` gets a tap. A function *leaks* if it can end otherwise: it jumps to code that is
//! not traced, or has a `ret` with no room for a jump. Then the calls of it get a tap after them.

use super::Builder;
use crate::arch::{Exit, Tap, Transfer};
use rustc_hash::FxHashMap;

impl Builder<'_> {
    pub(super) fn tap_returns(&mut self, traced: &[bool]) {
        let (parts, slots, functions) =
            (self.parts(), self.elf.local_got_entries(), self.functions);
        let reached = |to: &Transfer| {
            let address = to.target.or_else(|| slots.get(&to.slot?).copied())?;
            Some(functions.whole(functions.containing(address)?)).filter(|&it| traced[it])
        };
        let (mut pending, mut jumpers) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
        for whole in (0..traced.len()).filter(|&it| traced[it]) {
            for (index, listing) in self.listings(whole, &parts) {
                let Some(listing) = listing else {
                    pending.push(whole);
                    continue;
                };
                for exit in listing.exits() {
                    match exit {
                        Exit::Return(at) if self.tap(index, &listing, at, Tap::Return) => {}
                        Exit::Return(_) => pending.push(whole),
                        Exit::Transfer(to) if to.is_call => {}
                        Exit::Transfer(to) => match reached(&to) {
                            Some(callee) => jumpers.entry(callee).or_default().push(whole),
                            None => pending.push(whole),
                        },
                    }
                }
            }
        }
        if pending.is_empty() {
            return;
        }
        let mut leaks = vec![false; traced.len()];
        while let Some(index) = pending.pop() {
            leaks[index] = true;
            pending.extend(jumpers.remove(&index).into_iter().flatten());
        }
        let is_caller = |&index: &usize| {
            functions.all[index].part_of.is_none()
                && self.survey.objection(functions, index).is_none()
        };
        for whole in Vec::from_iter((0..traced.len()).filter(is_caller)) {
            for (index, listing) in self.listings(whole, &parts) {
                let Some(listing) = listing else { continue };
                for exit in listing.exits() {
                    if let Exit::Transfer(to) = exit
                        && to.is_call
                        && reached(&to).is_some_and(|it| leaks[it])
                        && to.end < functions.all[index].end()
                        && listing.has_dead_flags(to.end)
                    {
                        self.tap(index, &listing, to.end, Tap::Returned);
                    }
                }
            }
        }
    }
}
