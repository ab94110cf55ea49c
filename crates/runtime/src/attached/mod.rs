//! The commands of a recorder that has put the runtime into a running process.
//!
//! They run on a stopped thread with its signals blocked, and may meet any lock held. If the recorder
//! is killed, the other threads go on at once, so each step leaves the process fit to run.

#![allow(unsafe_code)]

pub mod code;
pub mod mappings;
pub mod threads;

use crate::arch::{self, Frame, WatchedCall, local};
use crate::arena::Arena;
use crate::identity::Identity;
use crate::memory::AtomicRef;
use crate::tasks::watched::Verdict;
use crate::{glibc, loader, modules, process, sandbox, signals, sys, thread};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use costscope_wire::{Chain, Command, Foothold, Outcome, Session};

static FOOTHOLD: AtomicRef<Foothold> = AtomicRef::none();
static SESSION: AtomicRef<Session> = AtomicRef::none();
/// Whether the recorder that gives this command is the session's own, whose death can be seen.
static IS_OWN_RECORDER: AtomicBool = AtomicBool::new(false);

pub fn is_on() -> bool {
    FOOTHOLD.get().is_some()
}

fn recorder_has_died() -> bool {
    IS_OWN_RECORDER.load(Relaxed) && SESSION.get().is_some_and(|it| !it.recorder_is_alive())
}

/// What the door calls.
pub extern "C" fn obey() {
    let address = arch::runtime_image().bias() - size_of::<Foothold>();
    // SAFETY: the recorder maps a foothold just below the image.
    let foothold = unsafe { &*(address as *const Foothold) };
    FOOTHOLD.set(Some(foothold));
    IS_OWN_RECORDER.store(foothold.waits.load(Relaxed) != 0, Relaxed);
    let words = foothold.words.get(..foothold.len.load(Relaxed) as usize).unwrap_or_default();
    // The thread may be using its work stack, or have the stale state of a dead one.
    let work_stack = local().work_stack.take();
    let command = Command::from_number(foothold.command.load(Relaxed) as u32);
    let outcome = command.map_or(Outcome::Refused, |it| carry_out(it, words));
    if !matches!(command, Some(Command::Begin | Command::Clear | Command::Join | Command::Leave)) {
        local().work_stack.set(work_stack);
    }
    foothold.command.store(outcome as u64, Release);
    if foothold.waits.compare_exchange(2, 1, Release, Relaxed).is_ok() {
        let is_awaited = || SESSION.get().is_some_and(Session::recorder_is_alive);
        while foothold.waits.load(Acquire) == 1 && is_awaited() {
            sys::yield_now();
        }
    }
}

fn carry_out(command: Command, words: &[AtomicU64]) -> Outcome {
    let word = |index: usize| words.get(index).map_or(0, |it| it.load(Relaxed) as usize);
    let change_each = |change: fn(usize) -> Option<usize>| {
        for word in words {
            change(word.load(Relaxed) as usize).inspect(|&it| word.store(it as u64, Relaxed));
        }
    };
    if matches!(command, Command::MoveOut | Command::Unpatch) && loader::modules().is_none() {
        return Outcome::Busy;
    }
    match command {
        Command::Begin => return begin(core::array::from_fn(word), words),
        // SAFETY: the recorder gives the pointers of threads that stand still.
        Command::Clear => (0..words.len()).for_each(|it| unsafe { threads::clear(word(it)) }),
        Command::MoveIn => change_each(code::moved_in),
        Command::Patch => {
            let outcome = code::patch();
            if outcome == Outcome::Done {
                signals::wrap_all();
            }
            return outcome;
        }
        Command::Join => {
            let (pc, sp, frame_pointer) = (word(0), word(1), word(2));
            threads::join(Frame { pc, sp, frame_pointer, is_interrupted: true });
        }
        Command::MoveOut => change_each(code::moved_out),
        Command::Unpatch => {
            let outcome = code::unpatch();
            if outcome != Outcome::Refused {
                thread::stop_all_timers();
                signals::unwrap_all(false);
            }
            return outcome;
        }
        Command::MoveBack => change_each(code::moved_back),
        Command::Leave => threads::leave(),
        Command::Finish => {
            signals::unwrap_all(true);
            mappings::free_all();
            for index in (0..words.len()).step_by(2) {
                // SAFETY: the recorder has found these blocks of the arena, and no thread in our code.
                unsafe { sys::unmap(word(index), word(index + 1)) };
            }
            FOOTHOLD.get().inspect(|it| it.version.store(0, Release));
        }
    }
    Outcome::Done
}

fn begin(
    [session, pid, parent_pid, is_nested, chain, stack_end]: [usize; 6],
    words: &[AtomicU64],
) -> Outcome {
    // SAFETY: the caller is this thread, and the recorder has mapped a session at that address.
    let session = unsafe {
        threads::clear(arch::thread_pointer());
        &*(session as *const Session)
    };
    SESSION.set(Some(session));
    sandbox::begin_in_all_threads(session, Chain(chain as u32));
    if loader::modules().is_none() {
        return Outcome::Busy;
    } else if process::get().is_none() {
        threads::set_first_stack(stack_end);
        let identity =
            Identity { pid: pid as u32, parent_pid: parent_pid as u32, is_nested: is_nested != 0 };
        let command = words.iter().skip(6).flat_map(|it| it.load(Relaxed).to_le_bytes());
        let command = command.take_while(|&byte| byte != u8::MAX);
        if process::start(Arena { session }, identity, command).is_none() {
            return Outcome::Refused;
        }
        thread::note_creation();
        glibc::learn_signal_return();
    }
    modules::update();
    Outcome::Done
}

/// Answers libgcc's `_Unwind_Find_FDE` for our own code, which is in none of the loader's lists.
pub fn find_unwind_entry(call: &mut WatchedCall) -> Option<Verdict> {
    let [pc, bases, ..] = call.arguments;
    let (entry, function) = arch::is_runtime_code(pc).then(|| arch::runtime_image().fde(pc))??;
    // SAFETY: the second argument is a `struct dwarf_eh_bases`, for the callee to fill in.
    unsafe { (bases as *mut [usize; 3]).write([0, 0, function]) };
    call.result = entry;
    Some(Verdict::Answer)
}
