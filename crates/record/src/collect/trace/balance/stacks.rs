//! Following a thread between its own stack and those of fibers and signal handlers.

use super::{Balancer, ForeignStack, NEAR, Program, Segment};
use costscope_model::{Event, TraceSiteId};

const MAX_PARKED: usize = 1 << 16;

impl Balancer {
    pub(super) fn is_current(&self, slot: u64) -> bool {
        let Some(&Segment { start, stack }) = self.segments.last() else {
            return self.own.contains(&slot);
        };
        // A handler may run on the stack that it interrupted, just below that code.
        let headroom =
            if stack == ForeignStack::Signal && self.own.contains(&slot) { 0 } else { NEAR };
        (self.top().slot.saturating_sub(NEAR)..=self.frames[start].slot + headroom).contains(&slot)
    }

    pub(super) fn parked_near(&self, slot: u64) -> Option<u64> {
        let above = self.parked.range(slot..slot + NEAR).next();
        let below = self
            .parked
            .range(..slot)
            .next_back()
            .filter(|(_, frames)| slot < frames[0].slot + NEAR);
        above.into_iter().chain(below).map(|(&top, _)| top).min_by_key(|top| top.abs_diff(slot))
    }

    /// Makes the stack of this slot the current one, and says whether it is a known one.
    pub(super) fn switch_to(&mut self, slot: u64, program: &mut impl Program) -> bool {
        while !self.segments.is_empty() && !self.is_current(slot) {
            self.leave_stack(program);
        }
        if self.segments.is_empty()
            && let Some(frames) = self.parked_near(slot).and_then(|top| self.parked.remove(&top))
        {
            self.segments.push(Segment { start: self.frames.len(), stack: ForeignStack::Fiber });
            frames.iter().for_each(|frame| program.emit(Event::Resume(TraceSiteId(frame.site))));
            self.frames.extend(frames);
        }
        self.is_current(slot)
    }

    pub(super) fn leave_foreign_stacks(&mut self, program: &mut impl Program) {
        while !self.segments.is_empty() {
            self.leave_stack(program);
        }
    }

    /// Leaves the newest foreign stack: a handler for good, and a fiber until it comes back.
    fn leave_stack(&mut self, program: &mut impl Program) {
        let Some(Segment { start, stack }) = self.segments.pop() else { return };
        let (top, frames) = (self.top().slot, self.frames.split_off(start));
        frames.iter().for_each(|_| {
            program.emit(if stack == ForeignStack::Signal { Event::Unwind } else { Event::Cut })
        });
        if stack == ForeignStack::Fiber {
            self.has_parked = true;
            self.parked.insert(top, frames);
            if self.parked.len() > MAX_PARKED {
                self.parked.pop_first();
            }
        }
    }
}
