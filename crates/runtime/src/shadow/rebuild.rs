//! Making cells right again, after the program has moved a fiber to another thread or copied a stack.

use super::Shadow;
use super::owner::{Owner, Place};
use crate::tree::{Edge, Tree};
use crate::unwind::Memory;
use crate::{modules, process};
use costscope_wire::{ROOT, Trouble};

impl Shadow {
    /// Gives frames that this thread did not enter the nodes that their place on the stack calls for.
    #[cold]
    pub(super) fn rebuild(&self, memory: &Memory, innermost: Owner, tree: &Tree) -> Option<()> {
        const MAX_REBUILT: usize = 64;
        // Unwinding cannot bring back a fiber's tail calls and scopes.
        if innermost.frame().is_some_and(|(frame, _)| !self.own_stack.contains(&frame.sp)) {
            process::report(Trouble::Fibers);
        }
        let owners = || core::iter::successors(Some(innermost), |owner| self.outer(memory, owner));
        // This is quadratic, but needs no room on the program's stack.
        for depth in (0..owners().take(MAX_REBUILT).take_while(|it| !it.is_sound()).count()).rev() {
            let owner = owners().nth(depth)?;
            let outer = self.outer(memory, &owner).filter(Owner::is_sound);
            let parent = outer.map_or(tree.node(ROOT), |outer| outer.node(tree))?;
            let Place::Unwound(frame, _, slot) = owner.place else { return None };
            // The frame may have been reached by a tail call, so the site's own node is not known.
            let edge = Edge::beyond(modules::function_at(frame.code())?.key, memory.word(slot)?);
            let call_site = outer.and_then(|it| it.frame()).map(|it| it.0.pc);
            owner.cell.set(Some(tree.call_at(parent, edge, call_site)?));
        }
        self.is_used.set(true);
        Some(())
    }
}
