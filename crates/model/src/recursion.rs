//! GHC's rule for recursion: pushing a centre that is on the stack already cuts the stack back to it.

use crate::{Call, CallId};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The stack that pushing `centre` on `stack` cuts back to, if the centre is on it. `split` gives a
/// stack's parent and top centre, and the root is its own parent.
pub fn cut_back<S: Copy + Eq, C: Eq>(
    stack: S,
    centre: C,
    split: impl Fn(S) -> (S, C),
) -> Option<S> {
    let parent = |&stack: &S| Some(split(stack).0).filter(|&parent| parent != stack);
    std::iter::successors(Some(stack), parent).find(|&stack| split(stack).1 == centre)
}

/// A table of stacks that follows the recursion rule.
pub trait StackTable {
    type Stack: Copy + Eq + Hash;

    fn call(&self, call: CallId) -> Call;
    /// The stack that the centre of `call` leads to when it is pushed on `parent`.
    fn push(&mut self, parent: Self::Stack, call: CallId) -> Self::Stack;
    /// The result of [`Self::join`] for each base and call so far.
    fn joined(&mut self) -> &mut FxHashMap<(Self::Stack, CallId), Self::Stack>;

    /// A thread's own stack, pushed centre by centre on the `base` that the thread hangs under.
    fn join(&mut self, base: Self::Stack, mut call: CallId) -> Self::Stack {
        let mut unjoined = Vec::new();
        let mut stack = loop {
            match self.joined().get(&(base, call)) {
                Some(&stack) => break stack,
                None if call == CallId::ROOT => break base,
                None => unjoined.push(call),
            }
            call = self.call(call).parent;
        };
        for call in unjoined.into_iter().rev() {
            stack = self.push(stack, call);
            self.joined().insert((base, call), stack);
        }
        stack
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_cut_back_to_a_centre_that_it_has() {
        let stacks = [(0, "MAIN"), (0, "main"), (1, "even"), (2, "odd"), (1, "other")];
        let cut = |stack, centre| cut_back(stack, centre, |stack: usize| stacks[stack]);
        assert_eq!(cut(3, "even"), Some(2));
        assert_eq!(cut(3, "odd"), Some(3));
        assert_eq!(cut(3, "MAIN"), Some(0));
        assert_eq!(cut(3, "other"), None);
    }
}
