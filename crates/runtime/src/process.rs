//! This process image's part in the recording.

use crate::arena::{Arena, Block, Stock};
use crate::identity::Identity;
use crate::memory::{AtomicRef, Pool};
use crate::{attached, heap, sys, thread, trace};
use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};
use costscope_wire::{self as wire, BlockKind, HeapMode, Trouble};

static PROCESS: AtomicRef<Process> = AtomicRef::none();

pub struct Process {
    pub arena: Arena,
    /// Memory for the records of modules, used under [`Process::with_code_lock`].
    pub pool: &'static Pool,
    pub thread_blocks: Stock,
    offset: AtomicU64,
    shared: AtomicRef<wire::Process>,
    identity: Cell<Identity>,
    /// A word that is nonzero until a `fork` of any kind wipes it.
    pub same_process: &'static AtomicU32,
    /// The lock on patching and the list of modules. A fork wipes it, as the thread that held it is
    /// gone.
    code_lock: &'static AtomicU32,
}

pub fn get() -> Option<&'static Process> {
    PROCESS.get()
}

pub fn report(trouble: Trouble) {
    if let Some(process) = get() {
        process.arena.session.report(trouble);
    }
}

/// Passes `made` on and, if it is `None`, tells the recorder that counts are incomplete.
pub fn or_out_of_memory<T>(made: Option<T>) -> Option<T> {
    if made.is_none() {
        report(Trouble::OutOfMemory);
    }
    made
}

pub fn start(
    arena: Arena,
    identity: Identity,
    command: impl Iterator<Item = u8>,
) -> Option<&'static Process> {
    sys::MARKS_MAPPINGS.store(arena.session.wants(HeapMode::Census), Relaxed);
    let pool = Pool::create()?;
    let [same_process, code_lock] = pool.wiped_on_fork(2)? else { return None };
    let (offset, identity) = (AtomicU64::new(0), Cell::new(identity));
    let (shared, thread_blocks) = (AtomicRef::none(), Stock(pool.wiped_on_fork(1)?.first()?));
    let process = pool.place(Process {
        arena,
        pool,
        thread_blocks,
        offset,
        shared,
        identity,
        same_process,
        code_lock,
    })?;
    PROCESS.set(Some(process));
    process.announce(command)?;
    Some(process)
}

pub extern "C" fn forking() {
    if let Some(process) = get() {
        process.arena.session.forks_begun.fetch_add(1, Relaxed);
    }
}

/// Sets up the child of a `fork`: at once or, if glibc was bypassed, at the child's first event.
pub extern "C" fn forked() {
    let Some(process) = get() else { return };
    sys::without_signals(|| {
        process.identity.set(process.identity.get().of_child(process.arena));
        process.code_lock.store(0, Relaxed);
        heap::stop();
        or_out_of_memory(process.announce(core::iter::empty()));
        trace::forked();
        thread::forked(process);
    });
}

impl Process {
    fn announce(&self, command: impl Iterator<Item = u8>) -> Option<()> {
        self.same_process.store(1, Relaxed);
        let block: Block = self.arena.take(size_of::<wire::Process>())?;
        let shared: &wire::Process = block.head()?;
        shared.link.kind.store(BlockKind::Process as u32, Relaxed);
        shared.pid.store(self.pid(), Relaxed);
        shared.parent_pid.store(self.identity().parent_pid, Relaxed);
        shared.forked_from.store(self.offset.swap(block.offset, Relaxed), Relaxed);
        shared.started_ns.store(sys::now_ns(sys::Clock::Monotonic), Relaxed);
        shared.command.set(command);
        let session = self.arena.session;
        let is_paused = self.shared().map_or(&session.begins_paused, |parent| &parent.is_paused);
        shared.is_paused.store(is_paused.load(Relaxed), Relaxed);
        shared.began_paused.store(shared.is_paused.load(Relaxed), Relaxed);
        self.shared.set(Some(shared));
        session.announced.push(block.offset, &shared.link);
        if session.wants(HeapMode::Census) {
            shared.heap.store(or_out_of_memory(heap::begin(self)).unwrap_or(0), Release);
        }
        Some(())
    }

    pub fn offset(&self) -> u64 {
        self.offset.load(Relaxed)
    }

    pub fn shared(&self) -> Option<&'static wire::Process> {
        self.shared.get()
    }

    /// The id that the recorder knows this process by, or 0.
    pub fn pid(&self) -> u32 {
        self.identity().pid
    }

    pub fn identity(&self) -> Identity {
        self.identity.get()
    }

    /// Under Yama's usual policy the recorder needs leave to read the memory of a daemon, or of a snapshot.
    pub fn admit_recorder(&self) {
        if !self.identity().is_nested && !attached::is_on() {
            sys::allow_tracer(self.arena.session.recorder_pid.load(Relaxed));
        }
    }

    /// Asks the recorder for something that concerns the whole process, and waits.
    pub fn ask(&self, kind: BlockKind) {
        self.arena.ask(kind, self.pid(), &[], self.offset() as usize);
    }

    pub fn has_forked(&self) -> bool {
        self.same_process.load(Relaxed) == 0
    }

    /// Runs `work` if no other thread is changing code or the list of modules.
    pub fn with_code_lock<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        (self.code_lock.swap(1, Acquire) == 0).then(|| {
            let result = work();
            self.code_lock.store(0, Release);
            result
        })
    }
}
