//! Recording tasks: the work between one thread's events, and the ring that takes them to the recorder.

mod blocked;
mod cores;
mod gomp;
pub mod markers;
mod openmp;
mod sites;
mod stopwatch;
pub mod watched;

pub use sites::forget_code;
pub use stopwatch::Stopwatch;

use crate::arch::{self, Caller, Entry, local};
use crate::memory::AtomicRef;
use crate::process::{self, Process};
use crate::sys;
use crate::thread::{self, Thread};
use crate::tree::Tree;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::plan::LOCK_TAP_PUSHES;
use costscope_wire::{
    LockSource, PAGE, ROOT, Session, TASK_RING, TaskEvent, TaskEventKind, TaskRing,
};

static RING: AtomicRef<TaskRing> = AtomicRef::none();

pub fn is_wanted() -> bool {
    process::get().is_some_and(|it| it.arena.session.tasking.ring.load(Relaxed) != 0)
}

/// Reports the start of a new thread, or of the thread that a fork leaves, and resets its
/// stopwatch.
pub fn begin(process: &Process, thread: &Thread, tree: &Tree, is_first: bool) -> Option<()> {
    let session = is_wanted().then_some(process.arena.session)?;
    if RING.get().is_none() {
        let block = process.arena.map(session.tasking.ring.load(Relaxed), size_of::<TaskRing>());
        RING.set(process::or_out_of_memory(block)?.head());
    }
    let (kind, words) = match is_first {
        true => (
            TaskEventKind::ProcessStart,
            [process.pid().into(), process.identity().parent_pid.into(), 0],
        ),
        false => {
            let token = core::ptr::from_ref(thread) as u64;
            (TaskEventKind::ThreadStart, [token, arch::thread_pointer() as u64, 0])
        }
    };
    push(session, RING.get()?, &event(process, tree, kind, 0, words));
    thread.stopwatch.reset(session.cycle_ns.load(Relaxed));
    Some(())
}

fn event(
    process: &Process,
    tree: &Tree,
    kind: TaskEventKind,
    site: u32,
    words: [u64; 3],
) -> TaskEvent {
    let [process, thread] = [process.offset(), tree.offset].map(|it| (it / PAGE as u64) as u32);
    let [object, value, extra] = words;
    let (work_ns, bytes, blocks, extra) = (0, 0, 0, extra as u32);
    TaskEvent { kind, process, thread, site, work_ns, bytes, blocks, object, value, extra }
}

#[inline]
fn push(session: &Session, ring: &TaskRing, event: &TaskEvent) {
    let number = ring.claimed.0.fetch_add(1, Relaxed);
    let ring_bell = || {
        session.tracing.bell.fetch_add(1, Release);
        sys::futex_wake(&session.tracing.bell);
    };
    if number.is_multiple_of(TASK_RING / 2) {
        ring_bell();
    }
    loop {
        let room = ring.room.load(Acquire);
        match number.checked_sub(ring.read.0.load(Acquire)) {
            Some(..TASK_RING) => {
                return ring.slots[(number % TASK_RING) as usize].set(number, event);
            }
            Some(_) if session.recorder_is_alive() => ring_bell(),
            _ => return,
        }
        sys::futex_wait(&ring.room, room);
    }
}

/// A stretch of the runtime's own code. The thread's stopwatch stands still until the probe is
/// dropped.
pub struct Probe {
    process: &'static Process,
    thread: &'static Thread,
    ring: &'static TaskRing,
    /// Whether a signal handler has interrupted another probe, which then still owns the stopwatch.
    is_in_handler: bool,
}

impl Probe {
    #[inline]
    fn with(is_work: impl FnOnce(u64) -> bool) -> Option<Self> {
        let (ring, process, thread) = (RING.get()?, process::get()?, thread::current()?);
        Some(Self { process, thread, ring, is_in_handler: !thread.stopwatch.stop(is_work) })
    }

    /// Starts a probe, and counts the time since the last one as work.
    #[inline]
    fn after_work() -> Option<Self> {
        Self::with(|_| true)
    }

    #[inline]
    fn after_waiting() -> Option<Self> {
        Self::with(|_| false)
    }

    /// Starts a probe after work, unless the caller is a child of `vfork`.
    pub fn of_caller(thread: &Thread) -> Option<Self> {
        RING.get().filter(|_| thread.is_the_caller()).and_then(|_| Self::after_work())
    }

    fn new_key(&self) -> u64 {
        u64::from(self.ring.last_key.0.fetch_add(1, Relaxed) % u32::MAX) + 1
    }

    /// Sends an event to the recorder. The `words` are its `object`, `value` and `extra`.
    #[inline]
    pub fn tell(&self, kind: TaskEventKind, site: u32, words: [u64; 3]) {
        let Some(tree) = self.thread.counting().map(|counting| counting.tree) else { return };
        self.thread.stopwatch.count_lock(kind);
        let mut event = event(self.process, tree, kind, site, words);
        // No function is counted, so all allocation is the root's.
        if let Some(root) = tree.node(ROOT).filter(|_| !self.is_in_handler) {
            let allocated = (root.bytes.load(Relaxed), root.blocks.load(Relaxed));
            (event.work_ns, event.bytes, event.blocks) = self.thread.stopwatch.take(allocated);
        }
        push(self.process.arena.session, self.ring, &event);
    }

    #[inline]
    pub fn tell_from(&self, kind: TaskEventKind, caller: Caller, object: u64, value: u64) {
        self.tell(kind, sites::of_caller(self.thread, caller), [object, value, 0]);
    }
}

impl Drop for Probe {
    #[inline]
    fn drop(&mut self) {
        if !self.is_in_handler {
            self.thread.stopwatch.start();
        }
    }
}

/// Reports what the instruction that ends at `code` does to a lock of Rust's.
pub fn at_lock(kind: TaskEventKind, [lock, code]: [usize; 2], entry: Entry) -> Option<()> {
    let (sp, frame_pointer) = (entry.slot + usize::from(LOCK_TAP_PUSHES), entry.frame_pointer);
    let caller = Caller { return_address: code, sp, frame_pointer };
    Probe::after_work().map(|it| it.tell_from(kind, caller, lock as u64, LockSource::Rust as u64))
}

/// Reports a long stretch of work now, in case the program is killed before its end.
pub fn on_tick() {
    if RING.get().is_some()
        && local().thread.get().is_some_and(|thread| thread.stopwatch.counts_tick())
        && let Some(probe) = Probe::after_work()
    {
        probe.tell(TaskEventKind::Progress, 0, [0; 3]);
    }
}
