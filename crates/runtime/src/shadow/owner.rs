//! Finds the *owner* of running code: the nearest frame above it that is a cost centre's.

use super::gap::Roof;
use super::{NodeCell, Shadow};
use crate::arch::{Frame, WORD};
use crate::tree::{self, Tree};
use crate::unwind::{self, Memory, Rule, Slot};
use crate::{annotations, modules};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{Node, ROOT, scope_key};

/// How many frames of unpatched code are unwound before a known gap is trusted.
const FRAMES_BEFORE_GAP: usize = 8;
/// A wrong unwind table could lead round in a circle.
const MAX_FRAMES: usize = 1 << 22;
const MAX_FOREIGN_FRAMES: usize = 256;

/// What a search for an owner starts from.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// The caller of a cost centre that is being entered.
    Entry,
    /// The caller of unpatched code, which a cost centre may have reached by a tail call.
    Unpatched,
    /// The code that a tick has interrupted.
    Tick,
    /// The caller of another owner.
    Outer,
}

#[derive(Clone, Copy)]
pub struct Owner {
    pub cell: &'static NodeCell,
    pub(super) place: Place,
    /// Whether the search started in the owner's own code.
    pub is_direct: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    /// A frame that the unwind tables led to, with its rule and its return slot.
    Unwound(Frame, Rule, usize),
    /// A frame of which only the caller is known.
    CalledBy(Frame),
    /// No frame: the cell is that of a whole stack.
    Base,
}

impl Owner {
    /// The owner's frame, if it is known where in its code that is.
    pub fn frame(&self) -> Option<(Frame, Rule)> {
        if let Place::Unwound(frame, rule, _) = self.place { Some((frame, rule)) } else { None }
    }

    /// The address that the owner's running call returns to, if that is known.
    #[inline(always)]
    pub fn return_address(&self) -> Option<usize> {
        self.frame().filter(|it| !it.0.is_interrupted).map(|it| it.0.pc)
    }

    /// The node that is charged for what runs under the owner.
    #[inline(always)]
    pub fn node(&self, tree: &Tree) -> Option<&'static Node> {
        // A fiber's base is a cell like any other, which may once have been a function's.
        let is_right = |node: &&Node| {
            !matches!(self.place, Place::Base) || scope_key::is_scope(node.function.load(Relaxed))
        };
        self.cell.get().filter(is_right).map(tree::target).or_else(|| tree.node(ROOT))
    }

    /// Whether the cell holds a node of the frame's function, or a scope. It does not after the program
    /// has moved a fiber to another thread, or copied a stack.
    pub(super) fn is_sound(&self) -> bool {
        let Some((frame, _)) = self.frame() else { return true };
        self.cell.get().is_some_and(|node| is_node_of(node, frame))
    }
}

fn is_node_of(node: &Node, frame: Frame) -> bool {
    let key = node.function.load(Relaxed);
    scope_key::is_scope(key) || modules::is_in_function(frame.code(), key)
}

impl Shadow {
    /// The cell and [return address](Owner::return_address) of the owner of a call of unpatched
    /// code, if that takes no unwinding.
    #[inline(always)]
    pub fn quick_owner(&self, frame: Frame) -> Option<(&'static NodeCell, Option<usize>)> {
        let rule = Rule::of_call(frame.pc);
        if let Some(cell) = self.jumped_from(frame, rule) {
            return Some((cell, None));
        }
        let slot = match rule.slot() {
            _ if !rule.is_counted() => return self.quick_owner_above(frame),
            Slot::AboveStackPointer(offset) => frame.sp + offset,
            Slot::AboveFramePointer(offset) => frame.frame_pointer.wrapping_add(offset),
            _ => return None,
        };
        Some((self.own.cell(slot)?, Some(frame.pc)))
    }

    #[inline(always)]
    fn quick_owner_above(&self, frame: Frame) -> Option<(&'static NodeCell, Option<usize>)> {
        if self.is_used.get() {
            self.confirmed_owner(frame).map(|owner| (owner.cell, owner.return_address()))
        } else {
            self.own_stack.contains(&frame.sp).then_some((self.base, None))
        }
    }

    #[inline(always)]
    fn confirmed_owner(&self, frame: Frame) -> Option<Owner> {
        let roof = self.gap.above(frame.sp).filter(|&roof| self.gap.is_confirmed(frame, roof))?;
        self.under_roof(&Memory::new(&self.own_stack, frame), frame.sp, roof)
    }

    /// The cell of the cost centre that `frame` called, if that has since jumped to unpatched code.
    #[inline(always)]
    fn jumped_from(&self, frame: Frame, rule: Rule) -> Option<&'static NodeCell> {
        let cell = self.known_cell(frame.sp.wrapping_sub(WORD))?;
        let node = cell.get()?;
        // A call through a pointer is taken to have gone where it went last.
        let went_there = || {
            let first = tree::before_tail_calls(node);
            first.site.load(Relaxed) == frame.pc as u32
                && !modules::is_throttled(first.function.load(Relaxed))
        };
        (rule.calls_counted() || went_there()).then_some(cell)
    }

    /// The owner of the code in `frame`, whose cell is made right if it was not.
    pub fn owner(&self, frame: Frame, start: Start, tree: &Tree) -> Option<Owner> {
        if start == Start::Entry
            && !Rule::of_call(frame.pc).is_counted()
            && let Some(owner) = self.confirmed_owner(frame)
        {
            return Some(owner);
        }
        let memory = &Memory::new(&self.own_stack, frame);
        let owner = self.search(memory, frame, start)?;
        if owner.is_sound() {
            Some(owner)
        } else if start == Start::Tick || owner.frame().is_some_and(|it| it.0.is_interrupted) {
            // Unwind tables are often wrong in the middle of an epilogue.
            self.by_scan(memory, frame.sp, frame.sp)
        } else {
            self.rebuild(memory, owner, tree).map(|()| owner)
        }
    }

    /// An owner and those above it, up to the base of their stack.
    pub fn owners_from(&self, frame: Frame, first: Owner) -> impl Iterator<Item = Owner> {
        let memory = Memory::new(&self.own_stack, frame);
        core::iter::successors(Some(first), move |owner| self.outer(&memory, owner))
    }

    pub(super) fn outer(&self, memory: &Memory, owner: &Owner) -> Option<Owner> {
        let caller = match owner.place {
            Place::Unwound(frame, rule, slot) => memory.caller(frame, rule, slot)?,
            Place::CalledBy(caller) => caller,
            Place::Base => return None,
        };
        self.search(memory, caller, Start::Outer)
    }

    pub(super) fn search(&self, memory: &Memory, first: Frame, start: Start) -> Option<Owner> {
        let (mut frame, mut may_have_jumped) = (first, start == Start::Unpatched);
        let is_own = self.own_stack.contains(&first.sp);
        let has_nothing = !self.is_used.get() && (is_own || !annotations::is_in_use());
        if has_nothing && (start == Start::Tick || !Rule::of_call(first.pc).is_counted()) {
            return Some(Owner { cell: self.base, place: Place::Base, is_direct: false });
        }
        // A tick may come in the middle of another search, whose gap it must leave alone.
        let notes_gap = is_own && matches!(start, Start::Entry | Start::Unpatched);
        for depth in 0..if is_own { MAX_FRAMES } else { MAX_FOREIGN_FRAMES } {
            if let Some(interrupted) = memory.interrupted(frame) {
                (frame, may_have_jumped) = (interrupted, false);
            }
            let rule = unwind::rule_of(frame);
            let slot = memory.slot(frame, rule);
            let is_far = depth >= FRAMES_BEFORE_GAP;
            let found = if may_have_jumped && let Some(cell) = self.jumped_from(frame, rule) {
                Owner { cell, place: Place::CalledBy(frame), is_direct: false }
            } else if rule.is_counted()
                && let Some(slot) = slot
            {
                let is_direct = depth == 0 && !frame.is_interrupted;
                Owner {
                    cell: self.cell(slot)?,
                    place: Place::Unwound(frame, rule, slot),
                    is_direct,
                }
            } else if rule.slot() == Slot::None {
                self.base_above(frame.sp)?
            } else if (is_far || slot.is_none() && !rule.is_counted())
                && let Some(roof) = self.gap.above(frame.sp)
                && let Some(owner) = self.under_roof(memory, frame.sp, roof)
            {
                owner
            } else if let Some(caller) = slot.and_then(|slot| memory.caller(frame, rule, slot)) {
                (frame, may_have_jumped) = (caller, true);
                continue;
            } else {
                return self.past_unknown_code(memory, first, (frame, rule), depth, notes_gap);
            };
            if depth > 0 && notes_gap {
                self.note_gap(memory, first, found);
            }
            return Some(found);
        }
        self.base_above(frame.sp)
    }

    #[cold]
    fn past_unknown_code(
        &self,
        memory: &Memory,
        first: Frame,
        (frame, rule): (Frame, Rule),
        depth: usize,
        notes_gap: bool,
    ) -> Option<Owner> {
        // The first step from an interrupted frame is the likeliest to have gone astray.
        let sp = if first.is_interrupted && depth == 1 { first.sp } else { frame.sp };
        let own_slot = || self.scan(memory, sp, |node| is_node_of(node, frame));
        if rule.is_counted()
            && !frame.is_interrupted
            && let Some(slot) = own_slot()
        {
            rule.infer(frame, slot);
            let (cell, place) = (self.known_cell(slot)?, Place::Unwound(frame, rule, slot));
            return Some(Owner { cell, place, is_direct: depth == 0 });
        }
        let owner = self.by_scan(memory, sp, frame.sp)?;
        if notes_gap {
            self.note_gap(memory, first, owner);
        }
        Some(owner)
    }

    fn by_scan(&self, memory: &Memory, sp: usize, outermost_sp: usize) -> Option<Owner> {
        self.scan(memory, sp, |_| true)
            .and_then(|slot| self.owner_in(memory, slot))
            .or_else(|| self.base_above(outermost_sp))
    }

    fn owner_in(&self, memory: &Memory, slot: usize) -> Option<Owner> {
        let caller = Frame {
            pc: memory.word(slot)?,
            sp: slot + WORD,
            frame_pointer: 0,
            is_interrupted: false,
        };
        Some(Owner {
            cell: self.known_cell(slot)?,
            place: Place::CalledBy(caller),
            is_direct: false,
        })
    }

    /// The base of the stack whose outermost frame has the stack pointer `sp`.
    fn base_above(&self, sp: usize) -> Option<Owner> {
        let cell = if self.own_stack.contains(&sp) { self.base } else { self.cell(sp)? };
        Some(Owner { cell, place: Place::Base, is_direct: false })
    }

    fn note_gap(&self, memory: &Memory, first: Frame, owner: Owner) -> Option<()> {
        let witness = match owner.place {
            Place::Unwound(frame, ..) | Place::CalledBy(frame) => {
                Some((!frame.is_interrupted).then(|| frame.sp - WORD)?)
            }
            Place::Base => None,
        };
        let roof = match witness {
            Some(slot) => {
                Some(Roof { owner, node: owner.cell.get()?, witness: (slot, memory.word(slot)?) })
            }
            None => None,
        };
        self.gap.confirm(first, roof);
        Some(())
    }

    /// The owner of the code at `sp` in a gap, unless the roof has changed.
    #[inline(always)]
    fn under_roof(&self, memory: &Memory, sp: usize, roof: Option<Roof>) -> Option<Owner> {
        self.own_stack.contains(&sp).then_some(())?;
        let Some(Roof { owner, node, witness }) = roof else { return self.base_above(sp) };
        let pc = memory
            .word(witness.0)
            .filter(|_| owner.cell.get().is_some_and(|it| core::ptr::eq(it, node)))?;
        let Place::Unwound(frame, rule, slot) = owner.place else {
            return (pc == witness.1).then_some(owner);
        };
        // The owner may have gone on to another call, which must also be one of unpatched code.
        let (frame, now) = (Frame { pc, ..frame }, Rule::of_call(pc));
        let is_same =
            now.is_counted() && now.slot() == rule.slot() && self.jumped_from(frame, now).is_none();
        is_same.then_some(Owner { place: Place::Unwound(frame, now, slot), ..owner })
    }
}
