//! The slow path of an entry: the stack is new, or the caller is no cost centre, or a site has become hot.

use crate::arch::{self, DirectCall, Entry};
use crate::promotion::{self, Way};
use crate::shadow::Start;
use crate::thread::{self, Counting, Thread};
use crate::tree::{self, Edge};
use crate::unwind::Rule;
use crate::unwind::jumps::JUMPS;
use crate::{modules, process};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::{Node, scope_key};

/// Counts an entry of `function`. A direct tail call gives the address after the call in its own stub.
pub fn entered(function: u32, entry: Entry, tail_stub: Option<usize>) {
    let Some(counting) = thread::current().and_then(Thread::counting) else { return };
    if let Some(stub) = tail_stub
        && modules::is_throttled(function)
    {
        return promotion::skip_tail_stub(stub);
    }
    let has_jumped = tail_stub.is_some() || has_jumped_indirectly(function, entry);
    let found = match tail_stub {
        Some(stub) => by_direct_jump(counting, function, entry, stub),
        None => has_jumped.then(|| by_indirect_jump(counting, function, entry)).flatten(),
    };
    let counted =
        found.or_else(|| by_call(counting, function, entry, has_jumped)).and_then(|(node, way)| {
            counting.shadow.enter(entry.slot, node)?;
            arch::add_on_this_thread(&node.entries, 1);
            Some(way)
        });
    let way = process::or_out_of_memory(counted).flatten();
    if promotion::is_due()
        && let Some(way) = way
    {
        promotion::promote(function, entry, way, counting);
    }
}

/// The node that counts an entry, and the way in, if a stub could find that node.
type Found = Option<(&'static Node, Option<Way>)>;

/// After a jump from a function that has no node, the callee hangs under that function's caller.
fn by_call(
    Counting { tree, shadow }: Counting,
    function: u32,
    entry: Entry,
    has_jumped: bool,
) -> Found {
    let owner = shadow.owner(entry.caller(), Start::Entry, tree)?;
    let (mut parent, frame) = (owner.node(tree)?, owner.frame());
    let call_site = frame.map(|(frame, _)| frame.code() + 1);
    // A callback's return address is the same wherever the owner made the call that led to it.
    if let Some((frame, _)) = frame.filter(|it| !owner.is_direct && !it.0.is_interrupted) {
        parent = tree.detour(parent, frame.pc);
    }
    let call_site = call_site.filter(|_| frame.is_some_and(|it| !it.0.is_interrupted));
    // A site's stub takes any node with its site to be that of its callee.
    let edge = if has_jumped {
        Edge::beyond(function, entry.return_address)
    } else {
        Edge::call(function, entry.return_address)
    };
    let way = frame.filter(|_| owner.is_direct && !has_jumped).map(|(_, rule)| Way::Call(rule));
    Some((tree.call_at(parent, edge, call_site)?, way))
}

fn by_direct_jump(counting: Counting, function: u32, entry: Entry, stub: usize) -> Found {
    let jump_end = modules::around_stub(stub)?.tail_call_site(stub)?;
    let jumper = modules::function_at(jump_end - 1).filter(|it| it.is_counted())?;
    let is_jumpers = |node: &&Node| {
        let key = node.function.load(Relaxed);
        key == jumper.key || scope_key::is_scope(key)
    };
    let parent = tree::target(counting.shadow.node_in(entry.slot).filter(is_jumpers)?);
    let node = counting.tree.call_at(parent, Edge::tail_call(function, stub), Some(jump_end))?;
    Some((node, Some(Way::DirectJump(stub))))
}

/// A function that finds the return address of a call of another has been jumped to, through a
/// pointer or a PLT, by whichever function has the slot.
fn has_jumped_indirectly(function: u32, entry: Entry) -> bool {
    let is_another = |callee| !modules::is_in_function(callee, function);
    Rule::of_call(entry.return_address).calls_counted()
        && DirectCall::callee_before(entry.return_address).is_some_and(is_another)
}

fn by_indirect_jump(counting: Counting, function: u32, entry: Entry) -> Found {
    let parent = tree::target(counting.shadow.node_in(entry.slot)?);
    JUMPS.insert(function, entry.return_address);
    let node = counting.tree.call_at(parent, Edge::indirect_tail_call(function), None)?;
    Some((node, Some(Way::IndirectJump)))
}
