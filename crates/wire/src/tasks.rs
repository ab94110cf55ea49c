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
    /// Nanoseconds a cycle, times 2^32; or 0 if the cycle counter is not to be used.
    pub cycle_ns: AtomicU64,
    /// The cores that the program is to believe in, or 0.
    pub cores: AtomicU32,
    /// The library that stands in for gcc's OpenMP runtime.
    pub openmp_path: crate::Text<200>,
}

pub const MAX_CORES: u32 = 1024;
pub const TASK_RING: u64 = 1 << 15;

/// Event number `n` lies in slot `n % TASK_RING`.
#[repr(C)]
pub struct TaskRing {
    pub claimed: Apart<AtomicU64>,
    pub read: Apart<AtomicU64>,
    /// The last key that was given to a task, group or team.
    pub last_key: Apart<AtomicU32>,
    /// A futex that changes when there is room again.
    pub room: AtomicU32,
    pub slots: [TaskSlot; TASK_RING as usize],
}

numbered! {
    /// What has happened. The comments give an event's `object` and `value`.
    TaskEventKind {
        /// Only work.
        Progress,
        /// Its id; its parent's.
        ProcessStart,
        /// The thread is about to start a process.
        Forking,
        Executing,
        /// The id of a child that has ended.
        Reaped,
        ProcessEnd,
        /// A token.
        Creating,
        /// That token; its `pthread_t`.
        ThreadStart,
        ThreadEnd,
        /// A `pthread_t`.
        Joined,
        /// These three have the lock's address.
        Locked,
        LockedShared,
        Unlocking,
        /// A condition and its mutex, or a futex and 0.
        Waiting,
        Woken,
        /// Nothing; the nanoseconds.
        TimedOut,
        Slept,
        /// A condition or futex; how many are to be woken.
        Waking,
        /// These two have its address; its count.
        NewBarrier,
        NewSemaphore,
        /// These three have its address.
        Arriving,
        Posting,
        Acquired,
        /// A new key; bytes of data. `extra` is the priority, and `object`'s upper half a group's key.
        Spark,
        /// A new key, for the current task.
        Lend,
        /// The thread runs the task with this key or, for 0, waits. That lasts until `Leave`.
        Enter,
        Leave,
        /// These two have a task's key, and the second may have a group's.
        Finish,
        Join,
        /// The rest are OpenMP's. These two have a team's key.
        TeamStart,
        TeamEnd,
        /// Its key; its team's. `extra` is the team's size.
        MemberStart,
        MemberEnd,
        /// Its key; 1 if its parent waits for it at once.
        OpenTask,
        /// An address; 1 if it is only read. `extra` is the task's key.
        Depends,
        /// The keys of the task that the thread leaves and of the next. `extra` is 1 if the first has ended.
        Switch,
        GroupStart,
        /// These three last until `WaitEnd`.
        AtBarrier,
        AtTaskWait,
        AtGroupEnd,
        WaitEnd,
        ChunkStart,
        ChunkEnd,
    }
}

numbered! {
    /// A kind of function that the runtime sees both before and after it runs.
    Watched {
        Lock,
        LockShared,
        Unlock,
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
        Yield,
        Syscall,
        Fork,
        Wait4,
        WaitId,
        GetAffinity,
        SetAffinity,
        OnlineCores,
        ConfiguredCores,
        StartTool,
        NextChunk,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TaskEvent {
    pub kind: TaskEventKind,
    /// The pages of the arena that have its [`Process`](crate::Process) and its [`Thread`](crate::Thread).
    pub process: u32,
    pub thread: u32,
    /// As in a [`CodeFacts`], perhaps with [`IN_LOCK`].
    pub site: u32,
    /// These three are since the thread's last event.
    pub work_ns: u64,
    pub bytes: u64,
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
    /// The frame ends this many words above the stack or frame pointer. 0 if that is not known.
    pub frame_words: u16,
    pub uses_frame_pointer: bool,
    /// The caller's frame pointer lies this many words below the frame's end. 0 if it is not saved.
    pub saved_words: u8,
}

impl CodeFacts {
    /// Never 0.
    pub fn pack(self) -> u64 {
        let flags = [self.is_library, self.is_in_lock, self.uses_frame_pointer, true];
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
            frame_words: (word >> 32) as u16,
            uses_frame_pointer: flag(2),
            saved_words: (word >> 48) as u8,
        }
    }
}
