//! The calls of patched functions, which their return slots alone tell apart.
//!
//! A tail call nests in its caller, and both end at one return. A call that has returned unseen
//! ends at the next event from its slot or above.

use super::{Balancer, NEAR, OpenCall, Program};
use costscope_model::Event;
use costscope_wire::{RawEvent, RawKind};

/// Tail calls can go on for ever. Beyond this many, each ends its caller.
pub const MAX_TAIL_CALLS: usize = 16;

impl OpenCall {
    /// Whether an event plainly comes from inside this call.
    #[inline(always)]
    fn is_above(&self, event: &RawEvent) -> bool {
        self.slot.wrapping_sub(event.slot).wrapping_sub(1) < NEAR
    }
}

/// Whether an entry plainly lies inside the newest of these calls.
#[inline(always)]
pub(super) fn nests(open: &[OpenCall], entry: &RawEvent) -> bool {
    let shares_slot = |back| open.iter().nth_back(back).is_some_and(|it| it.slot == entry.slot);
    open.last().is_some_and(|it| it.is_above(entry))
        || entry.kind == RawKind::TailCall && shares_slot(0) && !shares_slot(MAX_TAIL_CALLS)
}

/// How many of these calls a return ends, if that is plain. One that was seen already ends none.
#[inline(always)]
pub(super) fn ended_by(open: &[OpenCall], exit: &RawEvent) -> Option<usize> {
    let mut newest = open.iter().rev().take(MAX_TAIL_CALLS).enumerate();
    newest
        .find(|it| it.1.slot != exit.slot)
        .filter(|it| it.0 > 0 || it.1.is_above(exit))
        .map(|it| it.0)
}

impl Balancer {
    pub(super) fn call(&mut self, entry: &RawEvent, program: &mut impl Program) {
        let (site, _) = program.site(entry);
        let is_tail_call = entry.kind == RawKind::TailCall;
        // A constructor may have returned unseen, from higher on the stack than `main` begins.
        if self.frames.len() > 1 && program.is_main(entry) && self.open().all(|it| it != site) {
            self.close_all(Event::Inferred, program);
        }
        let is_plain = nests(&self.frames, entry);
        if !is_plain && is_tail_call && self.top().slot == entry.slot {
            self.pop(Event::Return, program);
        } else if !is_plain {
            let is_dead = |top: &OpenCall| top.slot < entry.slot + u64::from(!is_tail_call);
            self.make_way(entry, (Event::Inferred, is_dead), program);
        }
        self.frames.push(OpenCall::new(entry, site, None));
        program.emit(Event::Enter(site));
    }

    pub(super) fn return_from(&mut self, slot: u64, program: &mut impl Program) {
        if self.top().slot == slot || self.switch_to(slot, program) {
            self.end_while(Event::Inferred, program, |top| top.slot < slot);
            self.end_while(Event::Return, program, |top| top.slot == slot);
        }
    }

    /// Ends the calls that a wait lies outside of, and says whether any is left for it to lie in.
    pub fn begin_wait(&mut self, wait: &RawEvent, program: &mut impl Program) -> bool {
        // A function that has jumped to the C library shares its slot and return address with it.
        let is_dead =
            |top: &OpenCall| top.slot < wait.slot + u64::from(top.call_site != wait.call_site);
        if self.is_current(wait.slot) {
            self.end_while(Event::Inferred, program, is_dead);
        }
        self.frames.len() > 1
    }
}
