//! The head of the arena, and the questions that the runtime puts to the recorder.

use crate::{Filters, HeapMode, PAGE, Tasking, Text, Tracing};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The start of the environment entry that holds the arena's path. If the process inherits seccomp
/// filters, the number of their [`Chain`](crate::Chain) comes first.
pub const SESSION_VARIABLE: &[u8] = b"COSTSCOPE_SESSION=";
/// The start of the environment entry that loads the runtime.
pub const PRELOAD_VARIABLE: &[u8] = b"LD_PRELOAD=";

/// How a path starts if its descriptor was handed over for one `exec`. The loader knows a library by its
/// path, and the dots keep the program from naming another file in the same way.
pub const HANDED_OVER: &str = "/proc/self/./fd/./";

/// Tells an arena from any other file. Another build may come with a request, so this changes
/// whenever the fields up to [`Session::tracing`] do.
pub const SESSION_MAGIC: u64 = u64::from_le_bytes(*b"cscope\0\x03");

/// The block at offset 0.
#[repr(C)]
pub struct Session {
    pub magic: AtomicU64,
    /// A robust `pthread_mutex_t` that the recorder holds. The kernel marks it if the recorder dies.
    pub recorder_lock: [AtomicU32; 16],
    pub recorder_pid: AtomicU32,
    /// The [`HeapMode`], as a number.
    pub heap_mode: AtomicU32,
    /// Counts the requests from outside, each for a census or for the trace so far.
    pub asked: AtomicU32,
    /// Counts the requests from outside whose answer is in the file.
    pub answered: AtomicU32,
    /// Set with a request if a flight recorder is to save what it holds.
    pub save_wanted: AtomicU32,
    pub tracing: Tracing,
    pub tasking: Tasking,
    pub arena_len: AtomicU64,
    pub next_free: AtomicU64,
    /// New [`Process`](crate::Process), [`Thread`](crate::Thread), [`Modules`](crate::Modules) and
    /// [`Mark`](crate::Mark) blocks.
    pub announced: List,
    /// Unanswered [`Request`]s.
    pub requests: List,
    /// A futex that changes with each request.
    pub doorbell: AtomicU32,
    /// A set of [`Trouble`] bits.
    pub troubles: AtomicU32,
    /// The forks so far. Parents count them, so that the recorder waits for an unannounced child.
    pub forks_begun: AtomicU32,
    pub marks: AtomicU32,
    /// Nonzero if each program records nothing until it resumes recording itself.
    pub begins_paused: AtomicU32,
    pub tick_ns: AtomicU64,
    /// The CPU timers' interval. Threads stop for a snapshot when their timer fires, so with
    /// snapshots it may be less than a tick.
    pub timer_ns: AtomicU64,
    /// `CLOCK_MONOTONIC` when the recording began.
    pub start_ns: AtomicU64,
    pub arena_path: Text<64>,
    pub library_path: Text<4000>,
    pub library_inode: AtomicU64,
    /// The keys of functions that `--light` wants unpatched. The list only grows.
    pub throttled_len: AtomicU32,
    pub throttled: [AtomicU32; 8000],
    /// The CPU time that threads had used before their ticks began, less that of the images that
    /// an `exec` has replaced, whose clock goes on. It wraps.
    pub start_up_ns: AtomicU64,
    /// Nonzero once a process has made itself the parent of its descendants' orphans.
    pub has_reaper: AtomicU32,
    pub filters: Filters,
    /// When the recorder last looked at the arena, by `CLOCK_MONOTONIC`. It serves as a clock for
    /// threads whose filters forbid any other.
    pub polled_ns: AtomicU64,
    /// Nanoseconds a cycle, times 2^32, or 0 if the cycle counter is not to be used.
    pub cycle_ns: AtomicU64,
    /// Nonzero if a process is to ask for walks near its highs.
    pub walks_highs: AtomicU32,
    /// The inode of the recorder's PID namespace.
    pub pid_namespace: AtomicU64,
    /// A bit for each allocating function of no known kind that has been called.
    pub unknown_allocators: AtomicU64,
    /// The [`Impatience`] of the sockets so far, for when the recorder may not look at them.
    pub impatient_sockets: AtomicU32,
    /// For each of the first files: [`Session::PATCHED`] and [`Session::NOT_PATCHED`], as processes have fared.
    pub patch_outcomes: [AtomicU8; 2048],
    pub watches: crate::Watches,
}

impl Session {
    /// The bits of the lock's first word that have its holder's id.
    pub const LOCK_OWNER: u32 = 0x3fff_ffff;
    pub const PATCHED: u8 = 1;
    pub const NOT_PATCHED: u8 = 2;

    /// Takes `len` zeroed bytes from the arena and returns their offset.
    pub fn take(&self, len: usize) -> Option<u64> {
        let len = len.next_multiple_of(PAGE) as u64;
        let offset = self.next_free.fetch_add(len, Relaxed);
        (offset.checked_add(len)? <= self.arena_len.load(Relaxed)).then_some(offset)
    }

    pub fn recorder_is_alive(&self) -> bool {
        self.recorder_lock[0].load(Relaxed) & Self::LOCK_OWNER != 0
    }

    pub fn wants(&self, mode: HeapMode) -> bool {
        self.heap_mode.load(Relaxed) >= mode as u32
    }

    pub fn impatience(&self) -> Impatience {
        let all = [Impatience::None, Impatience::Connections];
        *all.get(self.impatient_sockets.load(Relaxed) as usize).unwrap_or(&Impatience::All)
    }

    pub fn report(&self, trouble: Trouble) {
        self.troubles.fetch_or(trouble as u32, Relaxed);
    }

    pub fn has(&self, trouble: Trouble) -> bool {
        self.troubles.load(Relaxed) & trouble as u32 != 0
    }
}

/// Which sockets may have a timeout for reading, or wait for more than a byte.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Impatience {
    None,
    Connections,
    /// Also those that listen.
    All,
}

/// Something that the runtime met and the user should hear of.
#[derive(Clone, Copy)]
pub enum Trouble {
    OutOfMemory = 1,
    NoTimer = 2,
    Fibers = 4,
    PatchRefused = 8,
    TooManyStacks = 16,
    ChildOutOfReach = 32,
    SharedThreadStorage = 64,
    TooManySites = 128,
    TooManyMarks = 512,
    TooManyDeferredStacks = 1024,
    UnalignedBlock = 2048,
    CensusWithoutHeap = 4096,
    /// A seccomp filter has kept the runtime from making a system call.
    Sandboxed = 8192,
    NoClock = 16384,
    HooksInDoubt = 256,
    ExecWhileAttached = 32768,
}

/// A lock-free list of blocks, newest first. A process killed while pushing leaves it intact.
#[repr(C)]
pub struct List(AtomicU64);

impl List {
    pub fn push(&self, offset: u64, link: &Link) {
        let _ = self.0.fetch_update(Release, Relaxed, |head| {
            link.next.store(head, Relaxed);
            Some(offset)
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// Empties the list and returns the offset of its newest block, or 0.
    pub fn take(&self) -> u64 {
        self.0.swap(0, Acquire)
    }
}

/// The first field of every block that can be on a [`List`].
#[repr(C)]
pub struct Link {
    pub next: AtomicU64,
    /// The block's [`BlockKind`], as a number.
    pub kind: AtomicU32,
}

numbered! {
    BlockKind {
        /// What a block reads as until it is filled in, or once it is damaged.
        Unknown,
        Process,
        Thread,
        /// Asks for the plan of a module. The answer is the plan's offset, or 0.
        PlanRequest,
        /// Asks whether a program about to be executed can take the runtime. The answer is 1 or 0.
        ExecRequest,
        /// Asks for what is to be done at exit. The `address` is the offset of the [`Process`](crate::Process).
        EndRequest,
        /// Asks for the file to be opened, as the first event is about to be traced.
        BeginRequest,
        Modules,
        /// Asks for the key of a cost centre. The `path` has its label, module and file, each with a NUL.
        /// The `address` is in the code that opens it.
        ScopeRequest,
        /// Tells that the [`Process`](crate::Process) at offset `address` has changed its
        /// `is_paused`.
        PauseRequest,
        /// Asks for a census of the [`Process`](crate::Process) at offset `address`.
        CensusRequest,
        /// As `CensusRequest`, since the heap is just past a high. The recorder may decline.
        HighRequest,
        Mark,
        /// Asks for the [`CodeFacts`](crate::CodeFacts) of a return address or, if the `path` has a label and a
        /// file, each with a NUL, for the site of a task marker.
        SiteRequest,
        /// Asks who the asker is, whose `pid` is that in its own namespace. The answer has its id, and above
        /// that its parent's.
        IdentityRequest,
        /// Asks for the descriptors of the runtime and the arena, through the asker's socket number `address`.
        /// The answer is 1 or 0.
        HandoverRequest,
    }
}

#[repr(C)]
pub struct Request {
    pub link: Link,
    /// A futex that becomes 1 when `answer` is ready.
    pub answered: AtomicU32,
    /// The asker's process id, as the recorder sees it.
    pub pid: AtomicU32,
    pub answer: AtomicU64,
    /// An address inside the module, for when the loader has no path for it.
    pub address: AtomicU64,
    /// For a scope: the plan's file number that `address` goes with.
    pub file: AtomicU32,
    /// For a scope or a task marker: the source line.
    pub line: AtomicU32,
    pub path: Text<4000>,
}

const _: () = assert!(size_of::<Request>() <= PAGE);
