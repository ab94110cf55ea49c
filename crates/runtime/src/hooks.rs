//! Handles the calls of the C library and the loader that the runtime must hear of.

use crate::arch::{self, Caller, Entry, Registers};
use crate::thread::{self, Routine, Thread};
use crate::{
    environment, glibc, heap, modules, process, promotion, sandbox, signals, sys, tasks, trace,
};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::plan::{Hook, SystemCall};
use costscope_wire::{Impatience, RawKind, TaskEventKind, Trouble};

pub fn hooked(hook: Hook, entry: Entry, registers: &mut Registers) {
    let [first, second, third, fourth, fifth, sixth] = registers.arguments;
    let exec = |directory, path, arguments, variables| {
        _ = thread::current().map(|it| before_exec(it, directory, path, arguments, variables));
    };
    let wait = |mask, timeout_ns: &dyn Fn() -> Option<u64>| {
        signals::note_wait(entry, mask);
        heap::note_wait(entry, timeout_ns);
    };
    let epoll_timeout = || (fourth as i32 > 0).then(|| u64::from(fourth as u32) * 1_000_000);
    let lock = |kind| _ = tasks::at_lock(kind, [first, second], entry);
    match hook {
        Hook::Locked => lock(TaskEventKind::Locked),
        Hook::LockedShared => lock(TaskEventKind::LockedShared),
        Hook::Unlocking => lock(TaskEventKind::Unlocking),
        Hook::Execve => exec(None, first, second, &mut registers.arguments[2]),
        Hook::Execveat => exec(Some(first as i32), second, third, &mut registers.arguments[3]),
        Hook::Fexecve => {
            exec(Some(first as i32), c"".as_ptr() as usize, second, &mut registers.arguments[2]);
        }
        Hook::Sigsuspend => signals::note_wait(entry, first),
        Hook::Ppoll => wait(fourth, &|| timeout_at(third, 1)),
        Hook::Pselect => wait(sixth, &|| timeout_at(fifth, 1)),
        Hook::Select => wait(0, &|| timeout_at(fifth, 1000)),
        Hook::EpollPwait2 => signals::note_wait(entry, fifth),
        Hook::EpollPwait => wait(fifth, &epoll_timeout),
        Hook::EpollWait => wait(0, &epoll_timeout),
        Hook::Wake => _ = note_wake(first, entry),
        Hook::AnySystemCall if first == arch::number::FUTEX && matches!(third & 0x7f, 1 | 10) => {
            note_wake(second, entry);
        }
        Hook::AnySystemCall => {}
        Hook::SystemCall => {
            let result = thread::current().and_then(|thread| system_call(thread, registers));
            registers.answer_system_call(result);
        }
        _ => _ = thread::current().inspect(|thread| on_thread(thread, hook, entry, registers)),
    }
}

/// Tells the recorder which stack wakes a futex, if it wants to know. For a lock, that stack has held it.
fn note_wake(futex: usize, entry: Entry) -> Option<()> {
    let process = process::get().filter(|it| !it.has_forked())?;
    let watch = Some(process.arena.session.watches.of(process.pid(), futex as u64))
        .filter(|it| it.is_armed())?;
    let counting = arch::local().thread.get()?.counting()?;
    let thread::Caller { node, return_address, .. } = counting.calling(entry)?;
    let node = return_address.map_or(node, |address| counting.tree.detour(node, address));
    watch.fire(counting.tree.offset, counting.tree.index(node));
    Some(())
}

/// The nanoseconds in a `timespec` or `timeval`, whose smaller unit has `unit_ns`.
fn timeout_at(address: usize, unit_ns: u64) -> Option<u64> {
    let [seconds, rest] = sys::read_checked::<[usize; 2]>(address)?.map(|it| it as u64);
    Some(seconds.saturating_mul(1_000_000_000).saturating_add(rest.saturating_mul(unit_ns)))
}

/// Gives the result of a system call, or nothing if the program is to make the call itself.
fn system_call(thread: &Thread, registers: &mut Registers) -> Option<isize> {
    const PR_SET_CHILD_SUBREAPER: usize = 36;
    let (number, mut arguments) = registers.system_call();
    let [first, second, third, fourth, ..] = &mut arguments;
    match SystemCall::from_number(number)? {
        SystemCall::SignalAction => return signals::set_action(thread, arguments),
        SystemCall::SignalStack => return signals::set_stack(thread, arguments),
        SystemCall::Prctl if *first == PR_SET_CHILD_SUBREAPER && *second != 0 => {
            process::get()?.arena.session.has_reaper.store(1, Relaxed);
        }
        call @ (SystemCall::Prctl | SystemCall::Seccomp) => {
            return sandbox::install(thread, call, arguments);
        }
        SystemCall::SocketOption => _ = note_socket_option(*first, [*second, *third], *fourth),
        SystemCall::Execve => before_exec(thread, None, *first, *second, third),
        SystemCall::Execveat => before_exec(thread, Some(*first as i32), *second, *third, fourth),
    }
    registers.set_system_call(arguments);
    None
}

/// Notes a socket that gets a timeout for reading, or is to wait for more than a byte.
fn note_socket_option(socket: usize, option: [usize; 2], value: usize) -> Option<()> {
    const SOL_SOCKET: u32 = 1;
    const RCVLOWAT: u32 = 18;
    const RCVTIMEO: [u32; 2] = [20, 66];
    let session = process::get().filter(|_| heap::is_tracked())?.arena.session;
    let is_impatient = match option.map(|it| it as u32) {
        [SOL_SOCKET, RCVLOWAT] => true,
        [SOL_SOCKET, name] if RCVTIMEO.contains(&name) => timeout_at(value, 1000)? != 0,
        _ => false,
    };
    let is_connected = is_impatient.then(|| sys::sockets::is_connected(socket))?;
    let impatience = if is_connected { Impatience::Connections } else { Impatience::All };
    session.impatient_sockets.fetch_max(impatience as u32, Relaxed);
    Some(())
}

fn before_exec(
    thread: &Thread,
    directory: Option<i32>,
    path: usize,
    arguments: usize,
    variables: &mut usize,
) {
    let probe = tasks::Probe::of_caller(thread);
    environment::before_exec(thread, directory, path, arguments, variables);
    probe.inspect(|probe| probe.tell(TaskEventKind::Executing, 0, [0; 3]));
}

fn on_thread(thread: &Thread, hook: Hook, entry: Entry, registers: &mut Registers) {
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
        Hook::Free => _ = heap::freeing(arguments[0] as u64),
        Hook::Unmap => {
            heap::mappings::remove(heap::mappings::pages(arguments[0] as u64, arguments[1] as u64));
        }
        Hook::Protect => promotion::before_protecting(
            arguments[0]..arguments[0].saturating_add(arguments[1]),
            arguments[2],
        ),
        _ => {}
    }
}
