//! The *keeper*: a task that shares the program's memory, and forks a snapshot of it on request.
//!
//! It is no thread or child of the program, so the program meets neither it nor the snapshots. It
//! takes no lock, needs no thread to be woken, and still has the memory once the program is killed.

#![allow(unsafe_code)]

use crate::arch::{self, number};
use crate::memory::AtomicRef;
use crate::{process, sandbox, sys};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use costscope_wire::{Chain, Keeper, PAGE, Session};

const STACK_LEN: usize = 8 * PAGE;
const SIGCHLD: usize = 17;
const CLONE_VM: usize = 0x100;
const CLONE_VFORK: usize = 0x4000;
const CLONE_UNTRACED: usize = 0x80_0000;
const GO_BETWEEN: usize = CLONE_VM | CLONE_VFORK | CLONE_UNTRACED;
const VISITOR: usize = CLONE_VM | CLONE_UNTRACED;
const KEEPER: usize = CLONE_VM | SIGCHLD;

static SESSION: AtomicRef<Session> = AtomicRef::none();
static ORDERS: AtomicRef<Keeper> = AtomicRef::none();

/// Where the keeper's stacks start, or 0, and the seccomp filters that it has inherited.
static STACKS: AtomicUsize = AtomicUsize::new(0);
static CHAIN: AtomicU32 = AtomicU32::new(0);
static IS_VISITED: AtomicBool = AtomicBool::new(false);

/// The filters of the calling task, if that is the keeper or a snapshot. Later ones do not reach them.
pub fn own_chain() -> Option<Chain> {
    let marker = 0u8;
    let height = (&raw const marker as usize).wrapping_sub(STACKS.load(Relaxed));
    (height < 2 * STACK_LEN).then(|| Chain(CHAIN.load(Relaxed)))
}

/// Starts the keeper, unless a process of the program's would get it as an orphan, as the first of a PID
/// namespace does.
pub fn start(session: &'static Session, orders: &'static Keeper) {
    IS_VISITED.store(false, Relaxed);
    let is_nested = process::get().is_some_and(|it| it.identity().is_nested);
    if session.has_reaper.load(Relaxed) != 0 || is_nested {
        orders.only_visits.store(1, Relaxed);
    } else {
        sys::without_signals(|| {
            spawn(session, orders, GO_BETWEEN, orphan_the_keeper).map(sys::reap)
        });
    }
}

/// Runs `ask` with a keeper that is a silent child of this process, and waits for its snapshot's end.
pub fn visit(session: &'static Session, orders: &'static Keeper, ask: impl FnOnce()) {
    const MAX_WAITS: usize = 50;
    sys::without_signals(|| {
        while IS_VISITED.swap(true, Acquire) {
            sys::nap(1_000_000);
        }
        let visitor = spawn(session, orders, VISITOR, keep_for_a_visit);
        for _ in (0..MAX_WAITS).take_while(|_| visitor.is_some() && orders.pid.load(Acquire) == 0) {
            sys::futex_wait(&orders.pid, 0);
        }
        ask();
        orders.pid.store(0, Release);
        sys::futex_wake(&orders.wanted);
        visitor.into_iter().for_each(sys::reap);
        IS_VISITED.store(false, Release);
    });
}

/// Starts a child that sends no signal when it ends. Call this with signals blocked.
fn spawn(
    session: &'static Session,
    orders: &'static Keeper,
    flags: usize,
    run: extern "C" fn(usize) -> !,
) -> Option<u32> {
    let needed = [flags, KEEPER, SIGCHLD].map(|flags| (number::CLONE, flags)).into_iter();
    let others = [number::EXIT, number::FUTEX, number::WAIT4, number::CLOSE, number::PRCTL];
    let mut needed = needed.chain(others.map(|number| (number, 0)));
    // After `unshare`, the first child would be the `init` of a new namespace, and end it.
    if sys::inode(c"/proc/self/ns/pid") != sys::inode(c"/proc/self/ns/pid_for_children")
        || !needed.all(|(number, first)| sandbox::allows(number, &[first, 0, 0, 0, 0, 0]))
    {
        return None;
    }
    SESSION.set(Some(session));
    ORDERS.set(Some(orders));
    CHAIN.store(sandbox::chain().0, Relaxed);
    let stacks = Some(STACKS.load(Relaxed)).filter(|&stacks| stacks != 0);
    let stacks = stacks.or_else(|| sys::map_private(2 * STACK_LEN))?;
    STACKS.store(stacks, Relaxed);
    // SAFETY: no other task of this process uses the stack, and this one uses no thread-local storage.
    u32::try_from(unsafe { arch::spawn(flags, stacks + STACK_LEN, run) }).ok()
}

fn shed_what_is_the_programs() {
    // A descriptor would delay an end of file or hold a lock, and a folder would keep a disk busy.
    sys::leave_descriptors_folder_and_session();
    sys::set_name(c"heap-keeper");
    let ignore = sys::SignalAction { handler: 1, ..Default::default() };
    // SAFETY: no handler is installed. Ignoring `SIGCHLD` reaps the snapshots as they end.
    unsafe { sys::set_signal_action(SIGCHLD as u32, &ignore) };
    // The program may give up privileges that this task keeps, and can still write to its memory.
    sys::allow_only(&[number::FUTEX, number::CLONE, number::PRCTL, number::WAIT4, number::EXIT]);
}

/// Spawns the keeper from a child that then ends at once.
extern "C" fn orphan_the_keeper(stack_top: usize) -> ! {
    shed_what_is_the_programs();
    // SAFETY: the second half of the mapping is unused, and the task uses no thread-local storage.
    let keeper = unsafe { arch::spawn(KEEPER, stack_top + STACK_LEN, keep) };
    ORDERS.get().inspect(|orders| orders.pid.store(keeper.max(0) as u32, Release));
    sys::exit()
}

extern "C" fn keep_for_a_visit(stack_top: usize) -> ! {
    let pid = sys::pid();
    shed_what_is_the_programs();
    if let Some(orders) = ORDERS.get() {
        orders.pid.store(pid, Release);
        sys::futex_wake(&orders.pid);
    }
    keep(stack_top)
}

extern "C" fn keep(_stack_top: usize) -> ! {
    let (Some(session), Some(orders)) = (SESSION.get(), ORDERS.get()) else { sys::exit() };
    let mut made = orders.made.load(Acquire);
    loop {
        sys::futex_wait(&orders.wanted, made);
        let wanted = orders.wanted.load(Acquire);
        if !session.recorder_is_alive() || orders.pid.load(Acquire) == 0 {
            // With `SIGCHLD` ignored, this waits for every snapshot, so none becomes an orphan.
            sys::reap(u32::MAX);
            sys::exit();
        }
        if wanted != made {
            let snapshot = sys::fork();
            if snapshot == 0 {
                stand_still(session, orders, wanted);
            }
            orders.snapshot.store(snapshot as i64, Relaxed);
            orders.made.store(wanted, Release);
            sys::futex_wake(&orders.made);
            made = wanted;
        }
    }
}

/// Runs in a snapshot, which waits for the recorder to read it and kill it.
fn stand_still(session: &Session, orders: &Keeper, number: u32) -> ! {
    sys::set_name(c"heap-snapshot");
    process::get().inspect(|process| process.admit_recorder());
    orders.readable.store(number, Release);
    sys::futex_wake(&orders.readable);
    while session.recorder_is_alive() {
        sys::futex_wait(&AtomicU32::new(0), 0);
    }
    sys::exit()
}
