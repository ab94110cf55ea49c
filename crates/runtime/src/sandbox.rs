//! The program's seccomp filters. Each system call of ours is put to them first, and is left out
//! unless they allow it. They are never changed.

#![allow(unsafe_code)]

use crate::arch::{self, local, number};
use crate::memory::AtomicRef;
use crate::thread::Thread;
use crate::{keeper, process, sys, ticks};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};
use costscope_wire::plan::SystemCall;
use costscope_wire::{Attempt, Chain, Session, Trouble};

static SESSION: AtomicRef<Session> = AtomicRef::none();
/// Whether any thread has a filter.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);
/// The filters that every thread has.
static OF_ALL_THREADS: AtomicU32 = AtomicU32::new(0);
/// How many calls have been allowed, and may not have reached the kernel yet.
static UNDER_WAY: AtomicU32 = AtomicU32::new(0);

/// The calling thread's filters.
pub fn chain() -> Chain {
    if !IS_IN_USE.load(SeqCst) {
        return Chain::EMPTY;
    }
    keeper::own_chain()
        .unwrap_or_else(|| Chain(local().filters.load(Relaxed).max(OF_ALL_THREADS.load(SeqCst))))
}

pub fn begin(session: &'static Session, inherited: Chain) {
    SESSION.set(Some(session));
    inherit(inherited);
}

/// As [`begin`], in a process whose threads are all taken to have these filters.
pub fn begin_in_all_threads(session: &'static Session, chain: Chain) {
    OF_ALL_THREADS.store(chain.0, SeqCst);
    begin(session, chain);
}

/// Notes the filters that a new thread starts with.
pub fn inherit(chain: Chain) {
    if chain != Chain::EMPTY {
        local().filters.store(chain.0, Relaxed);
        IS_IN_USE.store(true, SeqCst);
    }
}

fn would_allow(chain: Chain, number: usize, arguments: &[usize; 6]) -> bool {
    let attempt = || Attempt::new(number, would_allow as *const () as usize, arguments);
    chain == Chain::EMPTY || SESSION.get().is_some_and(|it| it.filters.allow(chain, &attempt()))
}

pub fn allows(number: usize, arguments: &[usize; 6]) -> bool {
    let is_allowed = would_allow(chain(), number, arguments);
    if !is_allowed {
        process::report(Trouble::Sandboxed);
    }
    is_allowed
}

/// As [`allows`], for a call whose lack loses nothing from the recording.
pub fn allows_extra(number: usize, arguments: &[usize; 6]) -> bool {
    would_allow(chain(), number, arguments)
}

pub fn allows_signal_return() -> bool {
    allows(number::RT_SIGRETURN, &[0; 6])
}

/// Runs `call`, which makes this system call, if that is allowed.
pub fn if_allowed<T>(number: usize, arguments: &[usize; 6], call: impl FnOnce() -> T) -> Option<T> {
    // The keeper is no thread, and waits for most of its life.
    let counts = u32::from(keeper::own_chain().is_none());
    UNDER_WAY.fetch_add(counts, SeqCst);
    let result = allows(number, arguments).then(call);
    UNDER_WAY.fetch_sub(counts, Relaxed);
    result
}

/// The chain that a call of `prctl` or `seccomp` would leave, and its flags.
fn requested(call: SystemCall, [first, second, third, ..]: [usize; 6]) -> Option<(Chain, usize)> {
    const PR_SET_SECCOMP: u32 = 22;
    const MAX_FILTER_LEN: usize = 4096;
    let flags = match (call, first as u32, second) {
        (SystemCall::Prctl, PR_SET_SECCOMP, 1) | (SystemCall::Seccomp, 0, 0) => {
            return Some((Chain::STRICT, 0));
        }
        (SystemCall::Prctl, PR_SET_SECCOMP, 2) => 0,
        (SystemCall::Seccomp, 1, flags) => flags,
        _ => return None,
    };
    let [len, start]: [usize; 2] = sys::read_checked(third)?;
    let len = Some(usize::from(len as u16)).filter(|len| (1..=MAX_FILTER_LEN).contains(len))?;
    let mut pages = (0..len).step_by(512).chain([len - 1]);
    pages.try_for_each(|index| sys::read_checked::<u64>(start + 8 * index).map(drop))?;
    // SAFETY: each page of the filter can be read.
    let filter = (0..len).map(|index| unsafe { (start as *const u64).add(index).read_unaligned() });
    Some((SESSION.get()?.filters.add(chain(), filter), flags))
}

/// Makes the program's call of `prctl` or `seccomp`, if it installs a filter, and gives the result.
pub fn install(thread: &Thread, call: SystemCall, arguments: [usize; 6]) -> Option<isize> {
    const PR_SET_TSC_SIGSEGV: [usize; 2] = [26, 2];
    const FOR_ALL_THREADS: usize = 1;
    const GIVES_DESCRIPTOR: usize = 8;
    if call == SystemCall::Prctl && arguments[..2] == PR_SET_TSC_SIGSEGV {
        lose_cycle_counter();
    }
    let (old, (new, flags)) = (chain(), requested(call, arguments)?);
    let is_for_all = flags & FOR_ALL_THREADS != 0;
    prepare(thread, new);
    let stops_ticks = ticks::are_wanted() && !would_allow(new, number::RT_SIGRETURN, &[0; 6]);
    let stopped = stops_ticks.then(|| ticks::stop(thread, is_for_all));
    let word = if is_for_all { &OF_ALL_THREADS } else { &local().filters };
    let before = word.swap(new.0, SeqCst);
    IS_IN_USE.store(true, SeqCst);
    if is_for_all {
        wait_for_calls(old);
    }
    // SAFETY: this is the program's own call.
    let make = || unsafe { arch::syscall(call as usize, arguments) };
    // If an older filter has a say, the program must hear it, and the new one is taken to be there.
    let result = would_allow(old, call as usize, &arguments).then(make);
    if result.is_some_and(|it| it < 0 || it > 0 && flags & GIVES_DESCRIPTOR == 0) {
        word.store(before, SeqCst);
        stopped.inspect(|stopped| stopped.resume(thread));
    } else if stops_ticks {
        process::report(Trouble::Sandboxed);
        process::report(Trouble::NoTimer);
    }
    result
}

fn lose_cycle_counter() {
    arch::stop_reading_cycles();
    if crate::trace::is_on() || crate::tasks::is_wanted() {
        process::report(Trouble::NoClock);
    }
}

/// Does now what the filters would forbid later.
fn prepare(thread: &Thread, chain: Chain) {
    if chain == Chain::STRICT {
        lose_cycle_counter();
    }
    if let Some(counting) = thread.counting() {
        counting.tree.reserve();
    }
    thread.sign_off();
    SESSION.get().map(|it| it.polled_ns.fetch_max(sys::now_ns(sys::Clock::Monotonic), Relaxed));
}

/// Waits for other threads' calls that were allowed under the `old` filters. One that takes long
/// has passed them.
fn wait_for_calls(old: Chain) {
    const MAX_NAPS: usize = 200;
    let nap = [0usize, 1_000_000];
    let arguments = [&raw const nap as usize, 0, 0, 0, 0, 0];
    if would_allow(old, number::NANOSLEEP, &arguments) {
        for _ in (0..MAX_NAPS).take_while(|_| UNDER_WAY.load(SeqCst) != 0) {
            // SAFETY: the call only reads `nap`.
            unsafe { arch::syscall(number::NANOSLEEP, arguments) };
        }
    }
}
