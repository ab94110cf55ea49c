//! Giving nodes to frames that this thread did not enter: those that were open at an attach, and those
//! of a fiber that has moved or a stack that was copied.

use super::owner::{Owner, Place};
use super::{Shadow, Start};
use crate::arch::Frame;
use crate::tree::{Edge, Tree};
use crate::unwind::Memory;
use crate::{attached, modules, process};
use costscope_wire::{ROOT, Trouble};

impl Shadow {
    pub fn enter_open_frames(&self, frame: Frame, tree: &Tree) -> Option<()> {
        let memory = &Memory::new(&self.own_stack, frame);
        self.rebuild(memory, self.search(memory, frame, Start::Outer)?, tree)
    }

    /// Gives frames the nodes that their place on the stack calls for.
    #[cold]
    pub(super) fn rebuild(&self, memory: &Memory, innermost: Owner, tree: &Tree) -> Option<()> {
        const MAX_REBUILT: usize = 1 << 20;
        // Unwinding cannot bring back a fiber's tail calls and scopes.
        let is_fiber = innermost.frame().is_some_and(|it| !self.own_stack.contains(&it.0.sp));
        if is_fiber && !attached::is_on() {
            process::report(Trouble::Fibers);
        }
        let owners = core::iter::successors(Some(innermost), |owner| self.outer(memory, owner));
        let count = owners.take(MAX_REBUILT).take_while(|it| !it.is_sound()).count();
        self.rebuild_from_top(memory, innermost, count, tree)?;
        self.is_used.set(true);
        Some(())
    }

    /// Frames can be found only from the inside, and need their nodes from the outside. Halving takes no list of them.
    fn rebuild_from_top(
        &self,
        memory: &Memory,
        owner: Owner,
        count: usize,
        tree: &Tree,
    ) -> Option<()> {
        if count > 1 {
            let middle = (0..count / 2).try_fold(owner, |it, _| self.outer(memory, &it))?;
            self.rebuild_from_top(memory, middle, count - count / 2, tree)?;
            self.rebuild_from_top(memory, owner, count / 2, tree)?;
        } else if count == 1 {
            let outer = self.outer(memory, &owner).filter(Owner::is_sound);
            let parent = outer.map_or(tree.node(ROOT), |outer| outer.node(tree))?;
            let Place::Unwound(frame, _, slot) = owner.place else { return None };
            // The frame may have been reached by a tail call, so the site's own node is not known.
            let edge = Edge::beyond(modules::function_at(frame.code())?.key, memory.word(slot)?);
            let call_site = outer.and_then(|it| it.frame()).map(|it| it.0.pc);
            owner.cell.set(Some(tree.call_at(parent, edge, call_site)?));
        }
        Some(())
    }
}
