//! Going from a frame of the machine stack to its caller's, by the modules' own unwind tables.

#![allow(unsafe_code)]

pub mod cfi;
pub mod jumps;
pub mod rule;

pub use rule::{Rule, Slot};

use crate::arch::{self, Frame, Parked, SignalContext, WORD};
use crate::{glibc, sys};
use cfi::Saved;
use core::cell::Cell;
use core::ops::Range;
use costscope_wire::PAGE;

/// Reads a thread's stacks. An unwind table can be wrong, and a fiber's stack can end anywhere, so
/// no address is read until its page is known to be there.
pub struct Memory {
    /// The part of the thread's own stack that is in use, if the thread is on that.
    own: Range<usize>,
    last_page: Cell<usize>,
}

impl Memory {
    /// `innermost` is the thread's running frame.
    #[inline(always)]
    pub fn new(own_stack: &Range<usize>, innermost: Frame) -> Self {
        let sp = innermost.sp;
        let own = if own_stack.contains(&sp) { sp..own_stack.end } else { 0..0 };
        // A call has just pushed its return address, but interrupted code may have any value in `sp`.
        let last_page =
            if innermost.is_interrupted { usize::MAX } else { sp.wrapping_sub(WORD) / PAGE };
        Self { own, last_page: Cell::new(last_page) }
    }

    #[inline(always)]
    pub fn word(&self, address: usize) -> Option<usize> {
        let is_readable =
            address.is_multiple_of(WORD) && (self.own.contains(&address) || self.has_page(address));
        // SAFETY: the word is aligned, and its page is mapped.
        is_readable.then(|| unsafe { (address as *const usize).read_volatile() })
    }

    #[inline(never)]
    fn has_page(&self, address: usize) -> bool {
        let is_there =
            address / PAGE == self.last_page.get() || sys::is_readable(address) == Some(true);
        if is_there {
            self.last_page.set(address / PAGE);
        }
        is_there
    }

    /// The address of a frame's return slot.
    #[inline(always)]
    pub fn slot(&self, frame: Frame, rule: Rule) -> Option<usize> {
        let slot = match rule.slot() {
            Slot::AboveStackPointer(offset) => return frame.sp.checked_add(offset),
            Slot::AboveFramePointer(offset) => frame.frame_pointer.checked_add(offset)?,
            Slot::Stored(offset) => {
                self.word(frame.frame_pointer.checked_sub(offset)?)?.checked_sub(WORD)?
            }
            Slot::None | Slot::Unknown => return None,
        };
        // A frame pointer may lead to another stack, but never down the thread's own.
        (slot % WORD == 0 && slot >= PAGE && (slot >= frame.sp || !self.own.contains(&frame.sp)))
            .then_some(slot)
    }

    /// The frame that called the one whose return slot is `slot`.
    #[inline(always)]
    pub fn caller(&self, frame: Frame, rule: Rule, slot: usize) -> Option<Frame> {
        let sp = slot.checked_add(WORD)?;
        let frame_pointer = match rule.frame_pointer() {
            Saved::Unchanged => frame.frame_pointer,
            Saved::AtCfa(offset) => self.word(sp.wrapping_add(offset as usize))?,
            Saved::AtFramePointer => self.word(frame.frame_pointer)?,
            Saved::Undefined | Saved::Unknown => 0,
        };
        Some(Frame { pc: self.word(slot)?, sp, frame_pointer, is_interrupted: false })
    }

    /// The frame that a signal interrupted, if `frame` is the one that its handler returns to.
    #[inline(always)]
    pub fn interrupted(&self, frame: Frame) -> Option<Frame> {
        if frame.pc != glibc::signal_return() && frame.pc != arch::mending_return() {
            return None;
        }
        let [pc, sp, frame_pointer] =
            SignalContext::FRAME_OFFSETS.map(|offset| self.word(frame.sp + offset));
        let frame = Frame { pc: pc?, sp: sp?, frame_pointer: frame_pointer?, is_interrupted: true };
        let Some([pc, sp]) = Parked::words_of(frame) else { return Some(frame) };
        Some(Frame { pc: self.word(pc)?.wrapping_sub(1), sp: self.word(sp)?, ..frame })
    }
}

#[inline(always)]
pub fn rule_of(frame: Frame) -> Rule {
    if frame.is_interrupted { Rule::interrupted_at(frame.pc) } else { Rule::of_call(frame.pc) }
}

/// Forgets what is known of return addresses, when one may have come to mean something else.
pub fn forget_code() {
    rule::CACHE.clear();
    jumps::JUMPS.clear();
}
