//! Stacks by number, which mean the same in every thread of a process and outlive the thread that made them.
//!
//! Each stack starts at `MAIN`, number 0. A thread that resumes a stack copies it into its own
//! tree.

use super::interface;
use crate::memory::{Pool, on_demand};
use crate::thread::Thread;
use crate::tree::{self, Edge};
use crate::{process, sys};
use core::cell::Cell;
use core::iter::successors;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};
use costscope_wire::{CHUNKS, Node, ROOT, Trouble, chunk_nodes, locate_node, scope_key};

const MAX_STACKS: usize = 1 << 20;

/// A row for each stack: its parent, its key, its newest child and its next older sibling.
type DeferredStacks = [[AtomicU32; 4]; MAX_STACKS];
const PARENT: usize = 0;
const KEY: usize = 1;
const CHILD: usize = 2;
const SIBLING: usize = 3;

static STACKS: AtomicU64 = AtomicU64::new(0);
static NEXT: AtomicU32 = AtomicU32::new(1);

fn stacks() -> Option<&'static DeferredStacks> {
    process::or_out_of_memory(on_demand::get_or_map(&STACKS))
}

/// A stack and its ancestors, without `MAIN`.
fn lineage(stacks: &DeferredStacks, stack: u32) -> impl Iterator<Item = (u32, &[AtomicU32; 4])> {
    let row = |stack: u32| Some((stack, stacks.get(stack as usize).filter(|_| stack != 0)?));
    successors(row(stack), move |(_, child)| row(child[PARENT].load(Relaxed)))
}

/// The number of the stack that is `parent` with `key` on top, which is added if it is new. Two
/// threads may add the same stack at once, which does no harm.
fn push(parent: u32, key: u32) -> Option<u32> {
    match key {
        scope_key::MAIN => return Some(0),
        scope_key::RESUMED => return Some(parent),
        _ => {}
    }
    let stacks = stacks()?;
    let row = |stack: u32| Some((stack, stacks.get(stack as usize).filter(|_| stack != 0)?));
    let newest = &stacks.get(parent as usize)?[CHILD];
    let children = successors(row(newest.load(Acquire)), |it| row(it.1[SIBLING].load(Relaxed)));
    let mut known = lineage(stacks, parent).chain(children);
    if let Some((stack, _)) = known.find(|(_, row)| row[KEY].load(Relaxed) == key) {
        return Some(stack);
    }
    let next = |stack: u32| ((stack as usize) < MAX_STACKS).then_some(stack + 1);
    let Some((stack, row)) = NEXT.fetch_update(Relaxed, Relaxed, next).ok().and_then(row) else {
        process::report(Trouble::TooManyDeferredStacks);
        return Some(parent);
    };
    row[PARENT].store(parent, Relaxed);
    row[KEY].store(key, Relaxed);
    let _ = newest.fetch_update(Release, Relaxed, |older| {
        row[SIBLING].store(older, Relaxed);
        Some(stack)
    });
    Some(stack)
}

/// A sparse array of numbers, whose chunks are allocated when first written.
#[derive(Default)]
struct Column([Cell<&'static [AtomicU32]>; CHUNKS]);

impl Column {
    #[inline]
    fn get(&self, index: u32) -> Option<u32> {
        let (chunk, place) = locate_node(index);
        self.0.get(chunk)?.get().get(place)?.load(Relaxed).checked_sub(1)
    }

    fn set(&self, index: u32, number: u32, pool: &Pool) -> Option<()> {
        let (chunk, place) = locate_node(index);
        let cells = self.0.get(chunk)?;
        if cells.get().is_empty() {
            let fill = || pool.zeroed(chunk_nodes(chunk)).map(|new| cells.set(new));
            process::or_out_of_memory(sys::without_signals(fill))?;
        }
        cells.get().get(place).map(|cell| cell.store(number + 1, Relaxed))
    }
}

/// A thread's cache of the mapping between its nodes and the numbers of deferred stacks.
#[derive(Default)]
pub struct Translations {
    stack_of_node: Column,
    node_of_stack: Column,
}

#[inline]
pub fn stack_of(thread: &Thread, node: &'static Node) -> Option<u32> {
    let tree = thread.counting()?.tree;
    let column = &tree.translations.stack_of_node;
    let known = |node: &Node| match tree.index(node) {
        ROOT => Some(thread.base_stack()),
        index => column.get(index),
    };
    loop {
        if let Some(stack) = known(node) {
            return Some(stack);
        }
        let path = successors(Some(node), |node| tree.parent(node));
        let oldest = path.take_while(|node| known(node).is_none()).last()?;
        let stack = push(known(tree.parent(oldest)?)?, oldest.function.load(Relaxed))?;
        column.set(tree.index(oldest), stack, thread.pool)?;
    }
}

/// The stack that a new thread is started from. A program without annotations has no use for it.
pub fn stack_for_thread(parent: &Thread, node: &'static Node) -> Option<u32> {
    interface::is_in_use().then(|| stack_of(parent, node))?
}

/// The node that a resumed scope's frame holds, so that its costs go to the deferred `stack`.
#[inline]
pub fn node_of(thread: &Thread, stack: u32) -> Option<&'static Node> {
    let tree = thread.counting()?.tree;
    let index = tree.translations.node_of_stack.get(stack).or_else(|| copy_in(thread, stack))?;
    let node = tree.node(index)?;
    if scope_key::is_scope(node.function.load(Relaxed)) {
        return Some(node);
    }
    tree.call(node, Edge::without_site(scope_key::RESUMED))
}

#[cold]
fn copy_in(thread: &Thread, stack: u32) -> Option<u32> {
    let (tree, stacks) = (thread.counting()?.tree, stacks()?);
    let column = &tree.translations.node_of_stack;
    let copy = |stack, parent, key| {
        let node = tree::target(tree.call(tree.node(parent)?, Edge::without_site(key))?);
        column.set(stack, tree.index(node), thread.pool)
    };
    copy(0, ROOT, scope_key::MAIN)?;
    while let Some((oldest, row)) =
        lineage(stacks, stack).take_while(|&(stack, _)| column.get(stack).is_none()).last()
    {
        copy(oldest, column.get(row[PARENT].load(Relaxed))?, row[KEY].load(Relaxed))?;
    }
    column.get(stack)
}
