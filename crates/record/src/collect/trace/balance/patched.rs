//! The calls of patched functions, which their return slots alone tell apart.
//!
//! A tail call nests in its caller, and both end at one return. A call that has returned unseen
//! ends at the next event from its slot or above.

use super::{Balancer, NEAR, OpenCall, Program};
use costscope_model::Event;
use costscope_wire::{RawEvent, RawKind};

/// Tail calls can go on for ever. Beyond this many, each ends its caller.
const MAX_TAIL_CALLS: usize = 16;

impl OpenCall {
    /// Whether an event plainly comes from inside this call.
    #[inline(always)]
    pub(super) fn is_above(&self, event: &RawEvent) -> bool {
        self.slot.wrapping_sub(event.slot).wrapping_sub(1) < NEAR
    }
}

impl Balancer {
    pub(super) fn call(&mut self, entry: &RawEvent, program: &mut impl Program) {
        let (site, _) = program.site(entry);
        let is_tail_call = entry.kind == RawKind::TailCall;
        if is_tail_call && self.top().slot == entry.slot {
            let oldest = self.frames.iter().nth_back(MAX_TAIL_CALLS);
            if oldest.is_some_and(|it| it.slot == entry.slot) {
                self.pop(Event::Return, program);
            }
        } else if !self.top().is_above(entry) {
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
