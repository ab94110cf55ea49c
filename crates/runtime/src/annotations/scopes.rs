//! Scopes on the shadow stack, among the frames of functions.

use super::{Annotation, FLOATING, deferred, key_of, new_token};
use crate::arch::{self, Entry, local};
use crate::thread::{self, Thread};
use crate::tree::{self, Tree};
use crate::{modules, process};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{Node, scope_key};

/// Opens an annotation's scope, counts the entry, and gives the scope's token.
#[inline(always)]
pub fn enter(annotation: &Annotation, _: u64, entry: Entry) -> Option<u64> {
    if let Some(caller) = local().top.get()?.surely_calling(entry)
        && let Some(call) = tree::known_call(caller.node()?, annotation.key.load(Relaxed))
        && let Some(frame) = caller.above()
        && tree::runs(tree::target(call), entry.return_address)
    {
        let token = new_token(entry.return_address);
        frame.open_scope((token, false), tree::target(call), &local().top);
        arch::add_on_this_thread(&call.entries, 1);
        return Some(token);
    }
    enter_slowly(annotation, entry)
}

#[inline(never)]
fn enter_slowly(annotation: &Annotation, entry: Entry) -> Option<u64> {
    let (key, thread) = (key_in_overhead(annotation, entry)?, thread::current()?);
    open(thread, entry, false, |parent| count_entry(thread, parent, key))
}

/// As [`key_of`], but charges the first lookup to overhead: finding a label runs code in the
/// program that is not the user's.
fn key_in_overhead(annotation: &Annotation, entry: Entry) -> Option<u32> {
    if annotation.key.load(Relaxed) == 0 {
        let thread = thread::current()?;
        let token =
            open(thread, entry, false, |parent| count_entry(thread, parent, scope_key::OVERHEAD))?;
        key_of(annotation, entry);
        leave(token, 0, entry);
    }
    key_of(annotation, entry)
}

fn count_entry(thread: &Thread, parent: &'static Node, key: u32) -> Option<&'static Node> {
    let call = thread.counting()?.tree.call(parent, key, thread.pool)?;
    arch::add_on_this_thread(&call.entries, 1);
    Some(tree::target(call))
}

/// Opens a scope's frame for the node that `choose` derives from the current node.
fn open(
    thread: &Thread,
    entry: Entry,
    floats: bool,
    choose: impl FnOnce(&'static Node) -> Option<&'static Node>,
) -> Option<u64> {
    let counting = thread.counting()?;
    let opened = || {
        let caller = counting.caller(entry, false)?;
        let (node, frame) = (choose(caller.node()?)?, counting.room_above(caller)?);
        // A scope is closed explicitly, so a call from anywhere in its module may trust it.
        if !tree::runs(node, entry.return_address)
            && !counting.stacks.has_foreign()
            && let Some(span) = modules::span_around(entry.return_address)
        {
            node.start.store(span.start as u32, Relaxed);
            node.len.store(span.len() as u32, Relaxed);
        }
        let token = new_token(entry.return_address);
        frame.open_scope((token, floats), node, frame.stack()?.top_in_use());
        Some(token)
    };
    process::or_out_of_memory(opened())
}

/// Clears the code bounds of a tree's scope nodes. Once a thread has other stacks, a call from a
/// scope's module may come from any of them.
#[cold]
pub fn distrust_scopes(tree: &Tree) {
    let nodes = (0..tree.len()).filter_map(|index| tree.node(index));
    for node in nodes.filter(|node| scope_key::is_scope(node.function.load(Relaxed))) {
        node.len.store(0, Relaxed);
    }
}

/// Ends a scope and all frames above it. A scope that has died with its function is not found.
#[inline(always)]
pub fn leave(token: u64, _: u64, entry: Entry) -> Option<u64> {
    match local().top.get()?.outside_scope(token) {
        Some(outside) => local().top.set(Some(outside)),
        None => leave_other_stack(token, entry)?,
    }
    None
}

#[cold]
fn leave_other_stack(token: u64, entry: Entry) -> Option<()> {
    let running = thread::current()?.counting()?.stacks.running(entry.caller())?;
    let outside = running.outside_scope(token)?;
    outside.stack().map(|stack| stack.set_top(outside))
}

/// Gives the current stack's number plus one. With an annotation, first counts an entry of its cost
/// centre and pushes that on the stack.
pub fn defer(annotation: Option<&Annotation>, _: u64, entry: Entry) -> Option<u64> {
    let (key, thread) =
        (annotation.and_then(|annotation| key_in_overhead(annotation, entry)), thread::current()?);
    let current = crate::allocation::node_calling(entry)?;
    let node = key.map_or(Some(current), |key| count_entry(thread, current, key))?;
    Some(u64::from(deferred::stack_of(thread, node)?) + 1)
}

/// Resumes work under a stack that `defer` gave, perhaps on another thread.
#[inline(always)]
pub fn resume(stack: u64, flags: u64, entry: Entry) -> Option<u64> {
    let (thread, floats) = (thread::current()?, flags & FLOATING != 0);
    let node = deferred::node_of(thread, stack.checked_sub(1)? as u32)?;
    if let Some(caller) = local().top.get()?.surely_calling(entry)
        && let Some(frame) = caller.above()
        && tree::runs(node, entry.return_address)
    {
        let token = new_token(entry.return_address);
        frame.open_scope((token, floats), node, &local().top);
        return Some(token);
    }
    open(thread, entry, floats, |_| Some(node))
}
