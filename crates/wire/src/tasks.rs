//! What a program's tasks tell the recorder: one ring of events for the whole recording, whose order
//! is therefore one in which they could have happened.

use crate::Apart;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The part of the [`Session`](crate::Session) that only `tasks` uses.
#[repr(C)]
pub struct Tasking {
    /// The offset of the [`TaskRing`], or 0 if no tasks are recorded.
    pub ring: AtomicU64,
    /// The number of cores that the program is told the machine has, or 0 for the real number.
    pub cores: AtomicU32,
}

pub const MAX_CORES: u32 = 1024;
pub const TASK_RING: u64 = 1 << 15;

/// The ring of task events that all threads write to. Event `n` lies in slot `n % TASK_RING`.
#[repr(C)]
pub struct TaskRing {
    pub claimed: Apart<AtomicU64>,
    pub read: Apart<AtomicU64>,
    /// The last key that was given to a task, group or team.
    pub last_key: Apart<AtomicU32>,
    /// A futex that changes when the ring has room again.
    pub room: AtomicU32,
    pub slots: [TaskSlot; TASK_RING as usize],
}

numbered! {
    /// The kind of a [`TaskEvent`], which decides what its `object`, `value` and `extra` hold.
    TaskEventKind {
        /// Reports only the work done since the thread's last event.
        Progress,
        /// A process starts. `object` is its id, and `value` its parent's.
        ProcessStart,
        /// The thread is about to start a process.
        Forking,
        Executing,
        /// The child process whose id is `object` has ended and been waited for.
        Reaped,
        ProcessEnd,
        /// The thread is about to create a thread. `object` is a token for the new thread.
        Creating,
        /// A thread starts. `object` is the token from `Creating`, and `value` the thread's
        /// `pthread_t`.
        ThreadStart,
        ThreadEnd,
        /// The thread has joined the thread whose `pthread_t` is `object`.
        Joined,
        /// The thread has taken the lock at address `object`. `value` is a [`LockSource`], as for the next two.
        Locked,
        /// The thread has taken a shared hold on the lock at address `object`.
        LockedShared,
        /// The thread is about to release the lock at address `object`.
        Unlocking,
        /// A wait begins. `object` and `value` are a condition variable and its mutex, or a futex
        /// and 0. `extra` is the futex's value.
        Waiting,
        /// A wait has ended after `value` nanoseconds.
        Woken,
        /// A wait has timed out after `value` nanoseconds.
        TimedOut,
        /// The thread has slept for `value` nanoseconds.
        Slept,
        /// As `Slept`, in a call for input or output, and perhaps with a lock held.
        Blocked,
        /// The thread wakes up to `value` waiters on the condition variable or futex at `object`.
        Waking,
        /// A barrier is set up at address `object`, for `value` threads.
        NewBarrier,
        /// A semaphore is set up at address `object`, with a count of `value`.
        NewSemaphore,
        /// The thread arrives at the barrier at address `object`.
        Arriving,
        /// The thread posts the semaphore at address `object`.
        Posting,
        /// The thread has acquired the semaphore at address `object`.
        Acquired,
        /// A task is sparked. `object` has its new key, and a group's key in the upper half.
        /// `value` is its bytes of data, and `extra` its priority.
        Spark,
        /// The current task gets the new key in `object`.
        Lend,
        /// Until `Leave`, the thread runs the task whose key is `object` or, for 0, waits.
        Enter,
        Leave,
        /// The task whose key is `object` has finished.
        Finish,
        /// The current task joins the task or group whose key is `object`.
        Join,
        /// The OpenMP team whose key is `object` starts.
        TeamStart,
        /// The OpenMP team whose key is `object` ends.
        TeamEnd,
        /// A member of an OpenMP team starts. `object` is its key, `value` the team's key, and
        /// `extra` the team's size.
        MemberStart,
        MemberEnd,
        /// An OpenMP task is created. `object` is its key; `value` is 1 if its parent waits for it
        /// at once.
        OpenTask,
        /// The OpenMP task whose key is `extra` depends on address `object`; `value` is 1 if it
        /// only reads.
        Depends,
        /// The thread switches from OpenMP task `object` to task `value`. `extra` is 1 if the first
        /// has ended.
        Switch,
        GroupStart,
        /// The thread waits at an OpenMP barrier, until `WaitEnd`.
        AtBarrier,
        /// The thread waits at an OpenMP `taskwait`, until `WaitEnd`.
        AtTaskWait,
        /// The thread waits at the end of an OpenMP `taskgroup`, until `WaitEnd`.
        AtGroupEnd,
        WaitEnd,
        ChunkStart,
        ChunkEnd,
        /// As `OpenTask`, for a task that only stands for the tasks of a `taskloop`.
        OpenLoop,
        /// The task with the new key in `object` is one of the loop whose key is `value`.
        LoopTask,
    }
}

/// How a lock was seen.
#[derive(Clone, Copy, PartialEq)]
pub enum LockSource {
    Library,
    /// A lock of Rust's, whose taking or release may be told twice.
    Rust,
    Marker,
}

numbered! {
    /// A kind of function that the runtime sees both before and after it runs.
    Watched {
        Lock,
        LockShared,
        Unlock,
        /// This and the next two are for Rust's locks. They return nothing.
        RustLock,
        RustLockShared,
        RustUnlock,
        /// A function that writes a guard through its first argument, for the lock in its second.
        RustGuard,
        /// The slow paths of parking_lot, which return whether they have the lock.
        ParkingLock,
        ParkingLockShared,
        ConditionWait,
        Signal,
        Broadcast,
        BarrierInit,
        BarrierWait,
        SemaphoreInit,
        SemaphoreWait,
        SemaphorePost,
        Join,
        Sleep,
        /// `nanosleep`, which lacks the first two arguments of [`Watched::Sleep`].
        RelativeSleep,
        Yield,
        Syscall,
        Fork,
        Wait4,
        Wait,
        WaitId,
        GetAffinity,
        SetAffinity,
        OnlineCores,
        ConfiguredCores,
        StartTool,
        NextChunk,
        /// This and the next are watched only in a process that was attached to.
        ThreadStart,
        FindUnwindEntry,
        /// This and the rest are entry points of gcc's OpenMP runtime.
        GompRegion,
        GompReducingRegion,
        GompTask,
        GompTaskLoop,
        GompDependences,
        GompBarrier,
        GompTaskWait,
        GompGroupStart,
        GompGroupEnd,
        GompChunk,
        GompSection,
        GompLock,
        GompTryLock,
        GompUnlock,
        GompCritical,
        GompCriticalEnd,
        GompAtomic,
        GompAtomicEnd,
        /// A wait that leaves no edge.
        GompWait,
    }
}

impl Watched {
    pub fn is_of_gomp(self) -> bool {
        self as u32 >= Self::GompRegion as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TaskEvent {
    pub kind: TaskEventKind,
    /// The number of the arena's page that holds the event's [`Process`](crate::Process).
    pub process: u32,
    /// The number of the arena's page that holds the event's [`Thread`](crate::Thread).
    pub thread: u32,
    /// The call's [`CodeFacts::site`], perhaps with [`IN_LOCK`].
    pub site: u32,
    /// The CPU time worked since the thread's last event.
    pub work_ns: u64,
    /// The bytes allocated since the thread's last event.
    pub bytes: u64,
    /// The blocks allocated since the thread's last event.
    pub blocks: u32,
    pub object: u64,
    pub value: u64,
    pub extra: u32,
}

#[repr(C, align(64))]
pub struct TaskSlot {
    /// The event's number plus one, once it is written.
    stamp: AtomicU64,
    words: [AtomicU64; 7],
}

impl TaskSlot {
    #[inline]
    pub fn set(&self, number: u64, event: &TaskEvent) {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let words = [
            pair(event.kind as u32, event.site),
            pair(event.process, event.thread),
            pair(event.blocks, event.extra),
            event.work_ns,
            event.bytes,
            event.object,
            event.value,
        ];
        self.words.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        self.stamp.store(number + 1, Release);
    }

    #[inline]
    pub fn get(&self, number: u64) -> Option<TaskEvent> {
        (self.stamp.load(Acquire) == number + 1).then_some(())?;
        let [kind, owner, small, work_ns, bytes, object, value] =
            self.words.each_ref().map(|word| word.load(Relaxed));
        let [(kind, site), (process, thread), (blocks, extra)] =
            [kind, owner, small].map(|word| (word as u32, (word >> 32) as u32));
        let kind = TaskEventKind::from_number(kind)?;
        Some(TaskEvent {
            kind,
            process,
            thread,
            site,
            work_ns,
            bytes,
            blocks,
            object,
            value,
            extra,
        })
    }
}

pub const MAX_TASK_SITES: u32 = 1 << 20;
/// Added to a site if the call came from a lock that is left out: the loader's, or the slow path of one of Rust's.
pub const IN_LOCK: u32 = 1 << 31;

/// What the recorder knows of a return address. With it, the runtime unwinds out of libraries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CodeFacts {
    pub site: u32,
    pub is_library: bool,
    pub is_in_lock: bool,
    /// Whether the site is a package's, with its line. That says more than one in a standard library.
    pub is_in_package: bool,
    /// The frame ends this many words above the stack or frame pointer. 0 if that is not known.
    pub frame_words: u16,
    pub uses_frame_pointer: bool,
    /// The caller's frame pointer lies this many words below the frame's end. 0 if it is not saved.
    pub saved_words: u8,
}

impl CodeFacts {
    /// Packs the facts into one word, which is never 0.
    pub fn pack(self) -> u64 {
        let flags =
            [self.is_library, self.is_in_lock, self.uses_frame_pointer, self.is_in_package, true];
        let flags = flags.into_iter().rfold(0, |all, flag| all << 1 | u64::from(flag));
        u64::from(self.site)
            | u64::from(self.frame_words) << 32
            | u64::from(self.saved_words) << 48
            | flags << 56
    }

    pub fn unpack(word: u64) -> Self {
        let flag = |bit: u32| word >> (56 + bit) & 1 != 0;
        Self {
            site: word as u32,
            is_library: flag(0),
            is_in_lock: flag(1),
            is_in_package: flag(3),
            frame_words: (word >> 32) as u16,
            uses_frame_pointer: flag(2),
            saved_words: (word >> 48) as u8,
        }
    }
}
