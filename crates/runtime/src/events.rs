//! What happens when patched code calls in.

use crate::arch::{self, Entry, local};
use crate::thread::{self, Counting, Routine};
use crate::{environment, glibc, modules, process, sys, tree};
use costscope_wire::plan::Hook;
use costscope_wire::{Node, Trouble};

/// Counts an entry that the entry routine could not: its stack is new, or its caller is in doubt.
pub fn entered(function: u32, entry: Entry, by_tail_call: bool) {
    if let Some(counting) = thread::current().and_then(thread::Thread::counting) {
        process::or_out_of_memory(push(counting, function, entry, by_tail_call));
    }
}

fn push(counting: Counting, function: u32, entry: Entry, by_tail_call: bool) -> Option<()> {
    let Counting { tree, stacks, pool } = counting;
    let caller = stacks.caller(entry, by_tail_call, pool)?;
    let call = if caller.slot() == entry.slot {
        let call = tree.call(caller.node()?, function, pool)?;
        caller.set_node(tree::target(call));
        call
    } else {
        modules::refresh_bounds(caller.node()?);
        // A leaf has no frame, but a signal handler that interrupts one belongs under it.
        let leaf =
            entry.signal_context().and_then(|context| modules::leaf_at(context.interrupted().pc));
        let parent = leaf.map_or(caller.node(), |leaf| {
            tree.call(caller.node()?, leaf, pool).map(tree::target)
        })?;
        let call = tree.call(parent, function, pool)?;
        let frame =
            caller.above().or_else(|| sys::without_signals(|| caller.grow(pool))?.above())?;
        frame.open(entry, tree::target(call), frame.stack()?.top_in_use());
        call
    };
    arch::add_on_this_thread(&call.entries, 1);
    Some(())
}

#[inline]
pub fn allocated(bytes: u64, entry: Entry) {
    let is_settled = process::get().is_some_and(|process| !process.has_forked());
    match local().top.get().filter(|_| is_settled).and_then(|top| top.surely_calling(entry)?.node())
    {
        Some(node) => charge(node, bytes),
        None => allocated_in_doubt(bytes, entry),
    }
}

#[inline(never)]
fn allocated_in_doubt(bytes: u64, entry: Entry) {
    let counting = thread::current().and_then(thread::Thread::counting);
    if let Some(node) = counting.and_then(|counting| counting.node_calling(entry)) {
        charge(node, bytes);
    }
}

fn charge(node: &Node, bytes: u64) {
    arch::add_on_this_thread(&node.bytes, bytes);
    arch::add_on_this_thread(&node.blocks, 1);
}

pub fn hooked(hook: Hook, entry: Entry, arguments: &mut [usize; 6]) {
    let Some(thread) = thread::current() else { return };
    match hook {
        Hook::ModulesChanged => modules::update(),
        Hook::ThreadCreate => {
            let [_, attributes, function, argument, ..] = arguments;
            let routine = Routine { function: *function, argument: *argument };
            if let Some(child) = thread.prepare_child(routine, glibc::stack_len(*attributes), entry)
            {
                *function = arch::thread_start();
                *argument = core::ptr::from_ref(child) as usize;
            }
        }
        Hook::MakeContext => glibc::learn_context_return(),
        Hook::Clone => {
            const CLONE_VM: usize = 0x100;
            const CLONE_VFORK_SETTLS: usize = 0x8_4000;
            if arguments[2] & (CLONE_VM | CLONE_VFORK_SETTLS) == CLONE_VM {
                process::report(Trouble::SharedThreadStorage);
            }
        }
        Hook::ThreadEnd | Hook::ProcessEnd => thread.sign_off(),
        Hook::Execve => environment::before_exec(thread, None, arguments[0], &mut arguments[2]),
        Hook::Execveat => {
            environment::before_exec(
                thread,
                Some(arguments[0] as i32),
                arguments[1],
                &mut arguments[3],
            );
        }
        Hook::Fexecve => {
            let no_path = c"".as_ptr() as usize;
            environment::before_exec(thread, Some(arguments[0] as i32), no_path, &mut arguments[2]);
        }
    }
}
