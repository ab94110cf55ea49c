//! From the hooks that ran to calls that nest, with the exits that never ran put in.
//!
//! The runtime tells where each `longjmp` and exception leads, so those calls end on time. Jumps that
//! it cannot see are found at the next event, from where that lies on the stack.
//!
//! A scope is like a call that is inlined into the frame below it, and has its token for a function.

mod patched;
mod stacks;
mod usual;

pub use usual::Batch;

use costscope_model::{Event, TraceSiteId};
use costscope_wire::{RawEvent, RawKind, TOKEN_ADDRESS, TOKEN_BIT};
use std::collections::BTreeMap;
use std::ops::Range;

/// How far apart two frames may be on a stack whose bounds are unknown. Few fibers have under 16 KiB.
const NEAR: u64 = 12 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum ForeignStack {
    Signal,
    Fiber,
}

pub trait Program {
    /// The site of an entry, and the length of its function's own code.
    fn site(&mut self, entry: &RawEvent) -> (TraceSiteId, u32);
    /// Whether this return address is that of the first function on a stack.
    fn begins(&self, call_site: u64) -> Option<ForeignStack>;
    /// Whether the entry of a patched function is that of `main`.
    fn is_main(&mut self, entry: &RawEvent) -> bool;
    /// How many calls are open in the machine frame of a `catch` block, if some may have ended unseen.
    fn open_in_catch(&mut self, address: u64) -> Option<usize>;
    fn emit(&mut self, event: Event);
}

#[derive(Clone, Copy, Default)]
struct OpenCall {
    function: u64,
    call_site: u64,
    /// The slot of the machine frame, which inlined calls share.
    slot: u64,
    /// The low half of the address of that frame's entry hook.
    hook: u32,
    site: u32,
}

impl OpenCall {
    #[inline(always)]
    fn hosts(&self, entry: &RawEvent, code_len: u32) -> bool {
        let is_same_hook = hook_of(entry) == self.hook;
        // Each function's own hook is the first in its code.
        let is_in_other_code = || {
            u32::from(entry.reach) >= code_len
                || !is_same_hook && self.hook.wrapping_sub(entry.function as u32) < code_len
        };
        entry.call_site == self.call_site
            && if entry.slot == self.slot {
                !is_same_hook || entry.reach == RawEvent::FAR
            } else {
                entry.slot < self.slot && is_in_other_code()
            }
    }

    #[inline(always)]
    fn new(entry: &RawEvent, site: TraceSiteId, host: Option<&Self>) -> Self {
        let (slot, hook) = host.map_or((entry.slot, hook_of(entry)), |host| (host.slot, host.hook));
        Self { function: entry.function, call_site: entry.call_site, slot, hook, site: site.0 }
    }

    #[inline(always)]
    fn scope(&self, opening: &RawEvent, site: TraceSiteId) -> Self {
        Self { function: opening.call_site, site: site.0, ..*self }
    }

    /// For a scope, the slot of the frame that opened it.
    fn opener(&self) -> Option<u64> {
        (self.function & TOKEN_BIT != 0).then_some(self.function & TOKEN_ADDRESS)
    }

    /// Whether an entry plainly lies inside this call.
    #[inline(always)]
    fn encloses(&self, entry: &RawEvent) -> bool {
        let below = self.slot.wrapping_sub(entry.slot);
        below < NEAR && (below > 0 || self.hosts(entry, 0))
    }

    #[inline(always)]
    fn callee(&self, entry: &RawEvent, (site, code_len): (TraceSiteId, u32)) -> Self {
        Self::new(entry, site, self.hosts(entry, code_len).then_some(self))
    }

    /// Whether an event is plainly this call's exit. The hook is called from the frame or, as a tail
    /// call, from its caller's. From any higher, the exit may be that of an outer recursive call.
    #[inline(always)]
    fn is_left_by(&self, event: &RawEvent, caller: &Self) -> bool {
        let highest = if event.reach == RawEvent::TAIL_CALL { caller.slot } else { self.slot };
        event.kind == RawKind::Exit
            && event.function == self.function
            && event.slot <= highest
            && self.slot.wrapping_sub(event.slot).wrapping_add(NEAR) < 2 * NEAR
    }
}

fn hook_of(entry: &RawEvent) -> u32 {
    (entry.function as u32).wrapping_add(entry.reach.into())
}

/// The frames from `start` on lie on another stack than the earlier frames.
#[derive(Clone, Copy)]
struct Segment {
    start: usize,
    stack: ForeignStack,
}

#[derive(Clone, Copy)]
struct Poll {
    token: u64,
    work: u32,
    is_first: bool,
}

#[derive(Clone)]
pub struct Balancer {
    /// The open calls. The first stands for the thread itself.
    frames: Vec<OpenCall>,
    segments: Vec<Segment>,
    /// The frames of fibers that are not running, by the slot of the newest.
    parked: BTreeMap<u64, Vec<OpenCall>>,
    /// The open scopes that are polls of deferred work.
    polls: Vec<Poll>,
    own: Range<u64>,
    pub has_parked: bool,
}

impl Balancer {
    pub fn new(own: Range<u64>) -> Self {
        let root = OpenCall {
            function: u64::MAX,
            call_site: u64::MAX,
            slot: own.end,
            ..OpenCall::default()
        };
        Self {
            frames: vec![root],
            segments: Vec::new(),
            parked: BTreeMap::new(),
            polls: Vec::new(),
            own,
            has_parked: false,
        }
    }

    /// The sites of the open calls, oldest first.
    pub fn open(&self) -> impl Iterator<Item = TraceSiteId> {
        self.frames[1..].iter().map(|frame| TraceSiteId(frame.site))
    }

    fn top(&self) -> &OpenCall {
        &self.frames[self.frames.len() - 1]
    }

    pub fn take(&mut self, event: &RawEvent, program: &mut impl Program) {
        if event.kind == RawKind::Enter {
            let (site, code_len) = program.site(event);
            let callee = match self.top().encloses(event) {
                true => self.top().callee(event, (site, code_len)),
                false => self.enter_afar(event, site, code_len, program),
            };
            self.frames.push(callee);
            program.emit(Event::Enter(site));
        } else if matches!(event.kind, RawKind::Call | RawKind::TailCall) {
            self.call(event, program);
        } else if event.kind == RawKind::Return {
            self.return_from(event.slot, program);
        } else if let [.., caller, callee] = &self.frames[..]
            && callee.is_left_by(event, caller)
        {
            self.pop(Event::Return, program);
        } else if event.kind == RawKind::Exit {
            self.exit_afar(event, program);
        } else if matches!(event.kind, RawKind::Open | RawKind::Reopen) {
            self.open_scope(event, program);
        } else if matches!(event.kind, RawKind::Close | RawKind::Suspend) {
            self.close_scope(event, program);
        } else {
            self.unwind_to(event, program);
        }
    }

    fn open_scope(&mut self, event: &RawEvent, program: &mut impl Program) {
        let (site, _) = program.site(event);
        let token = event.call_site;
        self.switch_to(token & TOKEN_ADDRESS, program);
        self.frames.push(self.top().scope(event, site));
        let poll = Poll { token, work: event.slot as u32, is_first: event.kind == RawKind::Open };
        self.polls.extend((event.reach == RawEvent::DEFERRED).then_some(poll));
        program.emit(if event.kind == RawKind::Open {
            Event::Enter(site)
        } else {
            Event::Resume(site)
        });
    }

    /// A scope that has ended with its function is not found, and its close is dropped.
    fn close_scope(&mut self, event: &RawEvent, program: &mut impl Program) {
        if !self.parked.is_empty() {
            self.switch_to(event.slot, program);
        }
        let mut open = self.frames[1..].iter().rev();
        if let Some(inner) = open.position(|frame| frame.function == event.call_site) {
            (0..inner).for_each(|_| self.pop(Event::Unwind, program));
            let poll = self.polls.last().filter(|it| it.token == event.call_site);
            let how = match (event.kind, poll) {
                (RawKind::Close, Some(poll)) if !poll.is_first => Event::Finish(poll.work),
                (RawKind::Close, _) => Event::Return,
                (_, Some(poll)) => Event::Suspend(poll.work),
                (_, None) => Event::Cut,
            };
            self.pop(how, program);
        }
    }

    fn pop(&mut self, how: Event, program: &mut impl Program) {
        let function = self.frames.pop().map(|it| it.function);
        self.polls.pop_if(|it| Some(it.token) == function);
        self.segments.pop_if(|segment| segment.start == self.frames.len());
        program.emit(how);
    }

    /// The index of the first frame on the current stack.
    fn floor(&self) -> usize {
        self.segments.last().map_or(1, |segment| segment.start)
    }

    fn unwind_while(&mut self, program: &mut impl Program, is_dead: impl Fn(&OpenCall) -> bool) {
        self.end_while(Event::Unwind, program, is_dead);
    }

    fn end_while(
        &mut self,
        how: Event,
        program: &mut impl Program,
        is_dead: impl Fn(&OpenCall) -> bool,
    ) {
        let floor = self.floor();
        while self.frames.len() > floor && is_dead(self.top()) {
            self.pop(how, program);
        }
    }

    pub fn close_all(&mut self, how: Event, program: &mut impl Program) {
        (1..self.frames.len()).for_each(|_| self.pop(how, program));
    }

    fn enter_afar(
        &mut self,
        entry: &RawEvent,
        site: TraceSiteId,
        code_len: u32,
        program: &mut impl Program,
    ) -> OpenCall {
        let is_dead = |top: &OpenCall| top.slot <= entry.slot && !top.hosts(entry, code_len);
        let is_inlined = !self.make_way(entry, (Event::Unwind, is_dead), program)
            && self.top().hosts(entry, code_len);
        OpenCall::new(entry, site, is_inlined.then(|| self.top()))
    }

    /// Goes to the stack of an entry, and ends the calls that are dead there. Says whether the entry is a stack's first.
    fn make_way(
        &mut self,
        entry: &RawEvent,
        (how, is_dead): (Event, impl Fn(&OpenCall) -> bool),
        program: &mut impl Program,
    ) -> bool {
        let mut begins = program.begins(entry.call_site);
        if begins.is_none() && self.switch_to(entry.slot, program) {
            self.end_while(how, program, is_dead);
        }
        if begins.is_none() && !self.is_current(entry.slot) {
            begins = Some(ForeignStack::Fiber);
        }
        if begins == Some(ForeignStack::Fiber) {
            self.leave_foreign_stacks(program);
            self.parked_near(entry.slot).and_then(|stale| self.parked.remove(&stale));
        }
        self.segments.extend(begins.map(|stack| Segment { start: self.frames.len(), stack }));
        begins.is_some()
    }

    fn unwind_to(&mut self, event: &RawEvent, program: &mut impl Program) {
        let slot = event.slot;
        if !self.switch_to(slot, program) {
            return;
        }
        // An exception closes the scopes on its way itself.
        let is_jump = event.kind == RawKind::Jump;
        let is_skipped =
            |top: &OpenCall| is_jump && top.opener().is_some_and(|opener| opener < slot);
        self.unwind_while(program, |top| top.slot < slot || is_skipped(top));
        let stack = self.frames[self.floor()..].iter().rev();
        let same_frame = stack.take_while(|frame| frame.slot == slot);
        let inlined =
            same_frame.clone().filter(|it| it.opener().is_none()).count().saturating_sub(1);
        let above_scopes = same_frame.take_while(|frame| frame.opener().is_none()).count();
        let ended = match event.kind {
            // A function that calls `setjmp` is never inlined.
            RawKind::Jump => inlined,
            RawKind::Catch if inlined > 0 => program
                .open_in_catch(event.call_site)
                .map_or(0, |open| inlined.saturating_sub(open - 1)),
            _ => 0,
        };
        (0..ended.min(above_scopes)).for_each(|_| self.pop(Event::Unwind, program));
    }

    /// An exit that matches no open call is dropped.
    fn exit_afar(&mut self, exit: &RawEvent, program: &mut impl Program) {
        let has_huge_frame = (self.top().function, self.top().call_site)
            == (exit.function, exit.call_site)
            && self.parked_near(exit.slot).is_none()
            && !self.own.contains(&exit.slot);
        if has_huge_frame {
            return self.pop(Event::Return, program);
        } else if !self.switch_to(exit.slot, program) {
            return;
        }
        // The calls below the hook have ended. After a tail call the oldest of them is the one that
        // returns, and otherwise the newest of the rest should be.
        let floor = self.floor();
        let dead = self.frames[floor..].iter().rev().take_while(|it| it.slot < exit.slot).count();
        let live = self.frames.len() - dead;
        let mut same_frame = (floor..live)
            .rev()
            .take_while(|&it| self.frames[it].slot == self.frames[live - 1].slot);
        let matches = |&index: &usize| self.frames[index].function == exit.function;
        let among_live = same_frame.find(matches);
        let mut among_dead = (live..self.frames.len()).filter(matches);
        let found = if exit.reach == RawEvent::TAIL_CALL {
            among_dead.next().or(among_live)
        } else {
            among_live.or_else(|| among_dead.next_back())
        };
        match found {
            Some(index) => {
                (index + 1..self.frames.len()).for_each(|_| self.pop(Event::Unwind, program));
                self.pop(Event::Return, program);
            }
            None => self.unwind_while(program, |top| top.slot < exit.slot),
        }
    }
}

#[cfg(test)]
mod tests;
