//! From the hooks that ran to calls that nest, with the exits that never ran put in.
//!
//! The runtime tells where each `longjmp` and exception leads, so those calls end on time. Jumps that
//! it cannot see are found at the next event, from where that lies on the stack.

use costscope_model::{Event, SiteId};
use costscope_wire::{RawEvent, RawKind};
use std::collections::BTreeMap;
use std::ops::Range;

/// How far apart two frames may be on a stack whose bounds are unknown. Few fibers have under 16 KiB.
const NEAR: u64 = 12 << 10;
const MOST_PARKED: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Stack {
    Signal,
    Fiber,
}

pub trait Program {
    /// The site of an entry, and the length of its function's own code.
    fn site(&mut self, entry: &RawEvent) -> (SiteId, u32);
    /// Whether this return address is that of the first function on a stack.
    fn begins(&self, call_site: u64) -> Option<Stack>;
    /// How many calls are open in the machine frame of a `catch` block, if some may have ended unseen.
    fn open_in_catch(&mut self, address: u64) -> Option<usize>;
    fn emit(&mut self, event: Event);
}

#[derive(Clone, Copy)]
struct Frame {
    function: u64,
    call_site: u64,
    /// These two are the machine frame's, which inlined calls share: its slot, and its entry hook.
    slot: u64,
    hook: u64,
    site: SiteId,
    is_inlined: bool,
}

impl Frame {
    #[inline(always)]
    fn hosts(&self, entry: &RawEvent, code_len: u32) -> bool {
        let is_entered_again = (entry.reach != u16::MAX) & (hook_of(entry) == self.hook);
        let is_inside = if entry.slot == self.slot {
            !is_entered_again
        } else {
            (entry.slot < self.slot) & (u32::from(entry.reach) >= code_len)
        };
        (entry.call_site == self.call_site) & is_inside
    }
}

fn hook_of(entry: &RawEvent) -> u64 {
    entry.function.wrapping_add(entry.reach.into())
}

/// The frames from `start` on lie on another stack than those before.
#[derive(Clone, Copy)]
struct Segment {
    start: usize,
    stack: Stack,
}

#[derive(Clone)]
pub struct Balancer {
    /// The first stands for the thread itself.
    frames: Vec<Frame>,
    segments: Vec<Segment>,
    /// The frames of fibers that are not running, by the slot of the newest.
    parked: BTreeMap<u64, Vec<Frame>>,
    own: Range<u64>,
    pub has_parked: bool,
}

impl Balancer {
    pub fn new(own: Range<u64>) -> Self {
        let function = u64::MAX;
        let root = Frame {
            function,
            call_site: function,
            slot: own.end,
            hook: 0,
            site: SiteId(0),
            is_inlined: false,
        };
        Self {
            frames: vec![root],
            segments: Vec::new(),
            parked: BTreeMap::new(),
            own,
            has_parked: false,
        }
    }

    /// Oldest first.
    pub fn open(&self) -> impl Iterator<Item = SiteId> {
        self.frames[1..].iter().map(|frame| frame.site)
    }

    #[inline(always)]
    fn top(&self) -> &Frame {
        &self.frames[self.frames.len() - 1]
    }

    #[inline(always)]
    pub fn take(&mut self, event: &RawEvent, program: &mut impl Program) {
        let top = *self.top();
        let below_top = top.slot.wrapping_sub(event.slot);
        if event.kind == RawKind::Enter {
            let (site, code_len) = program.site(event);
            let is_inlined = top.hosts(event, code_len);
            if (below_top.wrapping_sub(1) < NEAR) | (is_inlined & (below_top == 0)) {
                self.push(event, site, is_inlined, program);
            } else {
                self.enter_afar(*event, site, code_len, program);
            }
        } else if (event.kind == RawKind::Exit)
            & (event.function == top.function)
            & (below_top.wrapping_add(NEAR) < 2 * NEAR)
        {
            self.pop(Event::Return, program);
        } else {
            self.take_rare(*event, program);
        }
    }

    #[inline(always)]
    fn push(
        &mut self,
        entry: &RawEvent,
        site: SiteId,
        is_inlined: bool,
        program: &mut impl Program,
    ) {
        let top = self.top();
        let (slot, hook) = std::hint::select_unpredictable(
            is_inlined,
            (top.slot, top.hook),
            (entry.slot, hook_of(entry)),
        );
        self.frames.push(Frame {
            function: entry.function,
            call_site: entry.call_site,
            slot,
            hook,
            site,
            is_inlined,
        });
        program.emit(Event::Enter(site));
    }

    #[inline(always)]
    fn pop(&mut self, how: Event, program: &mut impl Program) {
        self.frames.pop();
        self.segments.pop_if(|segment| segment.start == self.frames.len());
        program.emit(how);
    }

    /// The index of the first frame on the current stack.
    fn floor(&self) -> usize {
        self.segments.last().map_or(1, |segment| segment.start)
    }

    fn unwind_while(&mut self, program: &mut impl Program, is_dead: impl Fn(&Frame) -> bool) {
        let floor = self.floor();
        while self.frames.len() > floor && is_dead(self.top()) {
            self.pop(Event::Unwind, program);
        }
    }

    pub fn close_all(&mut self, how: Event, program: &mut impl Program) {
        (1..self.frames.len()).for_each(|_| self.pop(how, program));
    }

    #[cold]
    fn enter_afar(
        &mut self,
        entry: RawEvent,
        site: SiteId,
        code_len: u32,
        program: &mut impl Program,
    ) {
        let mut begins = program.begins(entry.call_site);
        if begins.is_none() && self.switch_to(entry.slot, program) {
            self.unwind_while(program, |top| {
                top.slot <= entry.slot && !top.hosts(&entry, code_len)
            });
        }
        if begins.is_none() && !self.is_current(entry.slot) {
            begins = Some(Stack::Fiber);
        }
        if begins == Some(Stack::Fiber) {
            self.leave_foreign_stacks(program);
            self.parked_near(entry.slot).and_then(|stale| self.parked.remove(&stale));
        }
        let is_inlined = begins.is_none() && self.top().hosts(&entry, code_len);
        self.segments.extend(begins.map(|stack| Segment { start: self.frames.len(), stack }));
        self.push(&entry, site, is_inlined, program);
    }

    #[cold]
    fn take_rare(&mut self, event: RawEvent, program: &mut impl Program) {
        let slot = event.slot;
        if event.kind == RawKind::Exit {
            return self.exit_afar(event, program);
        } else if !self.switch_to(slot, program) {
            return;
        }
        self.unwind_while(program, |top| top.slot < slot);
        let inlined =
            self.frames.iter().rev().take_while(|it| it.slot == slot && it.is_inlined).count();
        let ended = match event.kind {
            // A function that calls `setjmp` is never inlined.
            RawKind::Jump => inlined,
            RawKind::Catch if inlined > 0 => program
                .open_in_catch(event.call_site)
                .map_or(0, |open| inlined.saturating_sub(open - 1)),
            _ => 0,
        };
        (0..ended).for_each(|_| self.pop(Event::Unwind, program));
    }

    /// An exit that matches no open call is dropped.
    fn exit_afar(&mut self, exit: RawEvent, program: &mut impl Program) {
        let has_huge_frame = (self.top().function, self.top().call_site)
            == (exit.function, exit.call_site)
            && self.parked_near(exit.slot).is_none()
            && !self.own.contains(&exit.slot);
        if has_huge_frame {
            return self.pop(Event::Return, program);
        } else if !self.switch_to(exit.slot, program) {
            return;
        }
        let stack = self.frames.iter().enumerate().skip(self.floor()).rev();
        let found =
            { stack }.find(|(_, frame)| frame.function == exit.function || frame.slot > exit.slot);
        match found.filter(|(_, frame)| frame.function == exit.function) {
            Some((index, _)) => {
                (index + 1..self.frames.len()).for_each(|_| self.pop(Event::Unwind, program));
                self.pop(Event::Return, program);
            }
            None => self.unwind_while(program, |top| top.slot < exit.slot),
        }
    }

    fn is_current(&self, slot: u64) -> bool {
        let Some(&Segment { start, stack }) = self.segments.last() else {
            return self.own.contains(&slot);
        };
        // A handler may run on the stack that it interrupted, just below that code.
        let headroom = if stack == Stack::Signal && self.own.contains(&slot) { 0 } else { NEAR };
        (self.top().slot.saturating_sub(NEAR)..=self.frames[start].slot + headroom).contains(&slot)
    }

    fn parked_near(&self, slot: u64) -> Option<u64> {
        let above = self.parked.range(slot..slot + NEAR).next();
        let below = self
            .parked
            .range(..slot)
            .next_back()
            .filter(|(_, frames)| slot < frames[0].slot + NEAR);
        above.into_iter().chain(below).map(|(&top, _)| top).min_by_key(|top| top.abs_diff(slot))
    }

    /// Makes the stack of this slot the current one, and says whether it is a known one.
    fn switch_to(&mut self, slot: u64, program: &mut impl Program) -> bool {
        while !self.segments.is_empty() && !self.is_current(slot) {
            self.leave_stack(program);
        }
        if self.segments.is_empty()
            && let Some(frames) = self.parked_near(slot).and_then(|top| self.parked.remove(&top))
        {
            self.segments.push(Segment { start: self.frames.len(), stack: Stack::Fiber });
            frames.iter().for_each(|frame| program.emit(Event::Resume(frame.site)));
            self.frames.extend(frames);
        }
        self.is_current(slot)
    }

    fn leave_foreign_stacks(&mut self, program: &mut impl Program) {
        while !self.segments.is_empty() {
            self.leave_stack(program);
        }
    }

    /// A handler is left for good. A fiber may come back.
    fn leave_stack(&mut self, program: &mut impl Program) {
        let Some(Segment { start, stack }) = self.segments.pop() else { return };
        let (top, frames) = (self.top().slot, self.frames.split_off(start));
        frames.iter().for_each(|_| {
            program.emit(if stack == Stack::Signal { Event::Unwind } else { Event::Cut })
        });
        if stack == Stack::Fiber {
            self.has_parked = true;
            self.parked.insert(top, frames);
            if self.parked.len() > MOST_PARKED {
                self.parked.pop_first();
            }
        }
    }
}

#[cfg(test)]
mod tests;
