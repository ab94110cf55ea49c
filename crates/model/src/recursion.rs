//! GHC's rule for recursion: pushing a centre that is on the stack already cuts the stack back to it.

use crate::{Call, CallId};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// Applies the rule to the stacks of one table. It keeps the last deep stack that it was asked about,
/// since the next is mostly much the same.
pub struct Cutter<S, C> {
    /// From the root on: a stack, its top centre, and that centre's next lower place.
    kept: Vec<(S, C, Option<usize>)>,
    /// The highest place of each centre.
    places: FxHashMap<C, usize>,
}

impl<S, C> Default for Cutter<S, C> {
    fn default() -> Self {
        Self { kept: Vec::new(), places: FxHashMap::default() }
    }
}

impl<S: Copy + Eq, C: Copy + Eq + Hash> Cutter<S, C> {
    /// The stack that pushing `centre` on `stack` cuts back to, if the centre is on it. `split` gives a
    /// stack's parent and top centre, and the root is its own parent.
    pub fn cut_back(&mut self, stack: S, centre: C, split: impl Fn(S) -> (S, C)) -> Option<S> {
        /// A walk of this many stacks is quicker than keeping them.
        const SHALLOW: usize = 128;
        let parent = |&stack: &S| Some(split(stack).0).filter(|&parent| parent != stack);
        let mut outwards = std::iter::successors(Some(stack), parent).map(|it| (it, split(it).1));
        if let Some((found, _)) = outwards.by_ref().take(SHALLOW).find(|it| it.1 == centre) {
            return Some(found);
        }
        let mut outwards = outwards.peekable();
        outwards.peek()?;
        let place_of = |&(stack, centre): &(S, C)| {
            self.places.get(&centre).copied().filter(|&place| self.kept[place].0 == stack)
        };
        let new: Vec<_> =
            std::iter::from_fn(|| outwards.next_if(|it| place_of(it).is_none())).collect();
        let shared = outwards.peek().and_then(place_of).map_or(0, |place| place + 1);
        for (_, centre, lower) in self.kept.drain(shared..).rev() {
            match lower {
                Some(place) => self.places.insert(centre, place),
                None => self.places.remove(&centre),
            };
        }
        for (stack, centre) in new.into_iter().rev() {
            self.kept.push((stack, centre, self.places.insert(centre, self.kept.len())));
        }
        Some(self.kept[*self.places.get(&centre)?].0)
    }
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
        let cut =
            |stack, centre| Cutter::default().cut_back(stack, centre, |stack: usize| stacks[stack]);
        assert_eq!(cut(3, "even"), Some(2));
        assert_eq!(cut(3, "odd"), Some(3));
        assert_eq!(cut(3, "MAIN"), Some(0));
        assert_eq!(cut(3, "other"), None);
    }

    #[test]
    fn deep_stacks_are_cut_as_a_walk_would_cut_them_with_few_steps() {
        // Two branches of 2,000 each on a trunk of 1,000. They have the same centres.
        let split = |stack: usize| match stack {
            3000 => (999, 1000),
            _ => (stack.saturating_sub(1), if stack > 3000 { stack - 2000 } else { stack }),
        };
        let (mut cutter, steps) = (Cutter::default(), std::cell::Cell::new(0));
        for stack in 0..5000 {
            let centre = stack * 7919 % 3000;
            let outwards = std::iter::successors(Some(stack), |&it| (it > 0).then(|| split(it).0));
            let walked = outwards.into_iter().find(|&it| split(it).1 == centre);
            let counted = |stack| (steps.set(steps.get() + 1), split(stack)).1;
            assert_eq!(cutter.cut_back(stack, centre, counted), walked);
        }
        assert!(steps.get() < 5000 * 300, "{steps:?}");
    }
}
