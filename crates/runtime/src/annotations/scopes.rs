//! Opening and closing scopes, among the frames of functions.

use super::{Annotation, FLOATING, deferred, key_of, new_token};
use crate::arch::{self, Entry};
use crate::process;
use crate::shadow::Start;
use crate::thread::{self, Thread};
use crate::tree::{self, Edge, Tree};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{Node, scope_key};

/// How many of its callers a floating scope holds for. Whoever keeps it open is seldom further up.
const FLOATS_OVER: usize = 64;

/// Opens an annotation's scope, counts the entry, and gives the scope's token.
#[inline(always)]
pub fn enter(annotation: &Annotation, _: u64, entry: Entry) -> Option<u64> {
    let (key, thread) = (key_in_overhead(annotation, entry)?, thread::current()?);
    open(thread, entry, |tree, parent| count_entry(tree, parent, key))
}

/// As [`key_of`], but charges the first lookup to overhead: finding a label runs code in the
/// program that is not the user's.
#[inline(always)]
fn key_in_overhead(annotation: &Annotation, entry: Entry) -> Option<u32> {
    if annotation.key.load(Relaxed) == 0 {
        look_up_in_overhead(annotation, entry)?;
    }
    key_of(annotation, entry)
}

#[cold]
fn look_up_in_overhead(annotation: &Annotation, entry: Entry) -> Option<()> {
    let token = open(thread::current()?, entry, |tree, parent| {
        count_entry(tree, parent, scope_key::OVERHEAD)
    })?;
    key_of(annotation, entry);
    leave(token, 0, entry);
    Some(())
}

#[inline(always)]
fn count_entry(tree: &Tree, parent: &'static Node, key: u32) -> Option<&'static Node> {
    let call = tree.call(parent, Edge::without_site(key))?;
    arch::add_on_this_thread(&call.entries, 1);
    Some(tree::target(call))
}

/// Opens a scope for the node that `choose` derives from the current node.
#[inline(always)]
fn open(
    thread: &Thread,
    entry: Entry,
    choose: impl FnOnce(&Tree, &'static Node) -> Option<&'static Node>,
) -> Option<u64> {
    let (counting, token) = (thread.counting()?, new_token(entry.return_address));
    let opened = || {
        let thread::Caller { cell, node: parent, .. } = counting.calling(entry)?;
        thread.scopes.open(token, cell, choose(counting.tree, parent)?, thread.pool)
    };
    process::or_out_of_memory(opened()).map(|()| token)
}

/// Opens a scope that outlives the function which opens it, by giving its node to the callers too.
fn open_floating(thread: &Thread, entry: Entry, node: &'static Node) -> Option<u64> {
    let (counting, token) = (thread.counting()?, new_token(entry.return_address));
    let first = counting.shadow.owner(entry.caller(), Start::Unpatched, counting.tree)?;
    let mut owners = counting.shadow.owners_from(entry.caller(), first).take(FLOATS_OVER);
    let opened =
        owners.try_for_each(|owner| thread.scopes.open(token, owner.cell, node, thread.pool));
    process::or_out_of_memory(opened);
    Some(token)
}

#[inline(always)]
pub fn leave(token: u64, _: u64, _: Entry) -> Option<u64> {
    let thread = thread::current()?;
    thread.scopes.close(token, thread.counting()?.shadow);
    None
}

/// Gives the current stack's number plus one. With an annotation, first counts an entry of its cost
/// centre and pushes that on the stack.
pub fn defer(annotation: Option<&Annotation>, _: u64, entry: Entry) -> Option<u64> {
    let (key, thread) =
        (annotation.and_then(|annotation| key_in_overhead(annotation, entry)), thread::current()?);
    let counting = thread.counting()?;
    let current = counting.calling(entry)?.node;
    let node = key.map_or(Some(current), |key| count_entry(counting.tree, current, key))?;
    Some(u64::from(deferred::stack_of(thread, node)?) + 1)
}

/// Resumes work under a stack that `defer` gave, perhaps on another thread.
#[inline(always)]
pub fn resume(stack: u64, flags: u64, entry: Entry) -> Option<u64> {
    let thread = thread::current()?;
    let node = deferred::node_of(thread, stack.checked_sub(1)? as u32)?;
    if flags & FLOATING != 0 {
        open_floating(thread, entry, node)
    } else {
        open(thread, entry, |_, _| Some(node))
    }
}
