//! Finds a function on a deep stack without a walk over all of it.
//!
//! The last stack that was asked about is kept, with its functions hashed. The next is mostly much
//! the same, so a question costs about as much as the calls and returns since the last one.

use crate::memory::{AtomicRef, Pool};
use crate::{arch, sys, tree};
use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::Node;
use costscope_wire::plan::KEY_STEP;

/// A walk of this many nodes is quicker than keeping the stack.
const SHALLOW: usize = 256;
const MAX_DEPTH: usize = 1 << 18;
const BUCKETS: usize = 1 << 16;

/// Depths count from 1, so that 0 can end a bucket.
#[derive(Default)]
pub struct DeepStack {
    nodes: Cell<&'static [AtomicRef<Node>]>,
    /// For each depth, the next lower one in its bucket. The buckets' deepest follow.
    links: Cell<&'static [AtomicU32]>,
    depth: Cell<usize>,
}

impl DeepStack {
    /// The nearest node with this function, from `top` up.
    #[inline]
    pub fn find(&self, top: &'static Node, function: u32, pool: &Pool) -> Option<&'static Node> {
        let is_it = |node: &&Node| node.function.load(Relaxed) == function;
        let mut stack = tree::stack(top);
        stack.by_ref().take(SHALLOW).find(is_it).or_else(|| {
            let rest = stack.next()?;
            arch::on_own_stack(|| match self.move_to(rest, pool) {
                Some(()) => self.with_function(function).next().map(|(_, node)| node),
                None => tree::stack(rest).find(is_it),
            })
        })
    }

    fn bucket(&self, function: u32) -> &AtomicU32 {
        &self.links.get()[MAX_DEPTH + (function / KEY_STEP) as usize % BUCKETS]
    }

    fn with_function(&self, function: u32) -> impl Iterator<Item = (usize, &'static Node)> {
        let next = |&depth: &usize| Some(self.links.get()[depth].load(Relaxed) as usize);
        let depths =
            core::iter::successors(Some(self.bucket(function).load(Relaxed) as usize), next);
        let nodes = depths.map_while(|depth| Some((depth, self.nodes.get()[depth].get()?)));
        nodes.filter(move |(_, node)| node.function.load(Relaxed) == function)
    }

    fn move_to(&self, top: &'static Node, pool: &Pool) -> Option<()> {
        if self.links.get().is_empty() {
            sys::without_signals(|| {
                self.nodes.set(pool.mapped(MAX_DEPTH, &[])?);
                pool.mapped(MAX_DEPTH + BUCKETS, &[]).map(|links| self.links.set(links))
            })?;
        }
        let (nodes, links) = (self.nodes.get(), self.links.get());
        let depth_of = |node: &Node| {
            let (depth, kept) = self.with_function(node.function.load(Relaxed)).next()?;
            core::ptr::eq(kept, node).then_some(depth)
        };
        let new = tree::stack(top).take_while(|node| depth_of(node).is_none()).count();
        let shared = tree::stack(top).nth(new).and_then(depth_of).unwrap_or(0);
        let depth = Some(shared + new).filter(|&depth| depth < MAX_DEPTH)?;
        let bucket_at = |at: usize| Some(self.bucket(nodes[at].get()?.function.load(Relaxed)));
        for at in (shared + 1..=self.depth.replace(depth)).rev() {
            bucket_at(at)?.store(links[at].load(Relaxed), Relaxed);
        }
        (shared + 1..=depth)
            .rev()
            .zip(tree::stack(top))
            .for_each(|(at, node)| nodes[at].set(Some(node)));
        for (at, link) in links.iter().enumerate().take(depth + 1).skip(shared + 1) {
            link.store(bucket_at(at)?.swap(at as u32, Relaxed), Relaxed);
        }
        Some(())
    }
}
