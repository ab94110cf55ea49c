//! Handles the calls of the C library and the loader that the runtime must hear of.

use crate::arch::{self, Caller, Entry, Registers};
use crate::thread::{self, Routine};
use crate::{environment, glibc, heap, modules, process, promotion, tasks, trace};
use costscope_wire::plan::Hook;
use costscope_wire::{RawKind, TaskEventKind, Trouble};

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
        Hook::Protect => promotion::before_protecting(
            arguments[0]..arguments[0].saturating_add(arguments[1]),
            arguments[2],
        ),
        Hook::Prctl => {
            const PR_SET_SECCOMP: u32 = 22;
            // This comes before the system call `seccomp` too, which has no function to hook.
            const PR_SET_NO_NEW_PRIVS: u32 = 38;
            if matches!(arguments[0] as u32, PR_SET_SECCOMP | PR_SET_NO_NEW_PRIVS) {
                promotion::stop();
            }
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
