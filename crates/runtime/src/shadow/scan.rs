//! Finds the nearest cost centre's frame above code that has no unwind table, as a JIT's has none.

use super::Shadow;
use crate::arch::WORD;
use crate::unwind::{Memory, Rule, Slot};
use crate::{modules, tree};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{Node, PAGE, scope_key};

/// How many callers of a frame must look live too. A dead frame's slot often survives inside
/// another frame, while that of its outermost dead caller is overwritten.
const CALLERS_CHECKED: usize = 32;

impl Shadow {
    /// The lowest slot from `sp` up whose frame looks live, and has a node that `is_wanted`.
    #[inline(never)]
    pub(super) fn scan(
        &self,
        memory: &Memory,
        sp: usize,
        is_wanted: impl Fn(&Node) -> bool,
    ) -> Option<usize> {
        // Nothing tells where a fiber's stack ends and the next one begins.
        let end =
            if self.own_stack.contains(&sp) { self.own_stack.end } else { sp.checked_add(PAGE)? };
        let is_written =
            |slot| self.known_cell(slot).is_some_and(|cell| cell.get().is_some_and(&is_wanted));
        (sp..end).step_by(WORD).find(|&slot| is_written(slot) && self.looks_live(memory, slot))
    }

    fn looks_live(&self, memory: &Memory, mut slot: usize) -> bool {
        for _ in 0..CALLERS_CHECKED {
            let Some((node, return_address)) = self.node_in(slot).zip(memory.word(slot)) else {
                return false;
            };
            if !fits(node, return_address) {
                return false;
            }
            let rule = Rule::of_call(return_address);
            match rule.slot() {
                Slot::AboveStackPointer(offset) if rule.is_counted() => slot += WORD + offset,
                _ => break,
            }
        }
        true
    }
}

/// Whether a frame with this node can have this return address.
fn fits(node: &Node, return_address: usize) -> bool {
    let site = node.site.load(Relaxed);
    // These nodes took over the cell of another, and do not know its site.
    if tree::is_tail_call(node) || scope_key::is_scope(node.function.load(Relaxed)) {
        modules::function_at(return_address.wrapping_sub(1)).is_some()
    } else {
        site == return_address as u32
    }
}
