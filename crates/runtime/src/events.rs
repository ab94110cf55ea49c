//! Handles the entries and hooks for which patched code calls into Rust.

use crate::arch::{self, Caller, Entry, Registers};
use crate::thread::{self, Counting, Routine};
use crate::{environment, glibc, heap, modules, process, tasks, trace, tree};
use costscope_wire::plan::Hook;
use costscope_wire::{RawKind, TaskEventKind, Trouble};

/// Counts an entry that the entry routine could not: its stack is new, or its caller is in doubt.
pub fn entered(function: u32, entry: Entry, by_tail_call: bool) {
    if let Some(counting) = thread::current().and_then(thread::Thread::counting) {
        process::or_out_of_memory(push(counting, function, entry, by_tail_call));
    }
}

fn push(counting: Counting, function: u32, entry: Entry, by_tail_call: bool) -> Option<()> {
    let (Counting { tree, pool, .. }, caller) = (counting, counting.caller(entry, by_tail_call)?);
    let call = if caller.slot() == entry.slot {
        let call = tree.call(caller.node()?, function, pool)?;
        caller.set_node(tree::target(call));
        call
    } else {
        modules::refresh_bounds(caller.call()?);
        // A leaf has no frame, but a signal handler that interrupts one belongs under it.
        let leaf =
            entry.signal_context().and_then(|context| modules::leaf_at(context.interrupted().pc));
        let parent = leaf.map_or(caller.node(), |leaf| {
            tree.call(caller.node()?, leaf, pool).map(tree::target)
        })?;
        let call = tree.call(parent, function, pool)?;
        let frame = counting.room_above(caller)?;
        frame.open(entry, tree::target(call), frame.stack()?.top_in_use());
        call
    };
    arch::add_on_this_thread(&call.entries, 1);
    Some(())
}

pub fn hooked(hook: Hook, entry: Entry, registers: &mut Registers) {
    let Some(thread) = thread::current() else { return };
    // What a hook does is not the program's work.
    let probe = tasks::Probe::of_caller(thread);
    let tell = |kind| probe.iter().for_each(|probe| probe.tell(kind, 0, [0; 3]));
    let arguments = &mut registers.arguments;
    match hook {
        Hook::ModulesChanged => modules::update(),
        Hook::ThreadCreate => {
            let [_, attributes, function, argument, ..] = arguments;
            let routine = Routine { function: *function, argument: *argument };
            if let Some(child) = thread.prepare_child(routine, glibc::stack_len(*attributes), entry)
            {
                *function = arch::thread_start();
                *argument = core::ptr::from_ref(child) as usize;
                let (sp, frame_pointer) =
                    (entry.slot + size_of::<usize>(), registers.frame_pointer);
                let caller = Caller { return_address: entry.return_address, sp, frame_pointer };
                let token = *argument as u64;
                probe.iter().for_each(|it| it.tell_from(TaskEventKind::Creating, caller, token, 0));
            }
        }
        Hook::MakeContext => {
            glibc::learn_context_return();
            trace::stacks_changed();
        }
        Hook::Fork => _ = trace::forking(thread),
        Hook::Vfork => trace::lending_thread(),
        Hook::LongJump => trace::unwound(RawKind::Jump, 0, registers.jump_slot()),
        Hook::Landing => trace::unwound(RawKind::Landing, 0, registers.landing_slot()),
        Hook::Catch => trace::unwound(RawKind::Catch, entry.return_address, entry.slot),
        Hook::Clone => {
            const CLONE_VM: usize = 0x100;
            const CLONE_VFORK_SETTLS: usize = 0x8_4000;
            if arguments[2] & (CLONE_VM | CLONE_VFORK_SETTLS) == CLONE_VM {
                process::report(Trouble::SharedThreadStorage);
            } else if arguments[2] & CLONE_VM != 0 {
                trace::lending_thread();
            }
        }
        Hook::ThreadEnd => {
            tell(TaskEventKind::ThreadEnd);
            thread.sign_off();
        }
        Hook::Exit => heap::ending(thread),
        Hook::ProcessEnd => {
            tell(TaskEventKind::ProcessEnd);
            heap::ending(thread);
            thread.sign_off();
            trace::ending(thread, arguments[0] as u8);
        }
        Hook::Free => drop(heap::retire(arguments[0] as u64)),
        Hook::Unmap => {
            heap::mappings::remove(heap::mappings::pages(arguments[0] as u64, arguments[1] as u64));
        }
        Hook::EpollWait => heap::note_wait(arguments[3] as i32, entry),
        Hook::Execve => {
            environment::before_exec(thread, None, arguments[0], arguments[1], &mut arguments[2])
        }
        Hook::Execveat => {
            environment::before_exec(
                thread,
                Some(arguments[0] as i32),
                arguments[1],
                arguments[2],
                &mut arguments[3],
            );
        }
        Hook::Fexecve => {
            let no_path = c"".as_ptr() as usize;
            environment::before_exec(
                thread,
                Some(arguments[0] as i32),
                no_path,
                arguments[1],
                &mut arguments[2],
            );
        }
    }
    if matches!(hook, Hook::Execve | Hook::Execveat | Hook::Fexecve) {
        tell(TaskEventKind::Executing);
    }
}
