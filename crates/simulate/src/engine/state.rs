//! Processors, threads and tasks, as a run finds them.

use super::pool::Pool;
use crate::waiters::Waiters;
use costscope_model::TaskId;
use costscope_model::simulation::ThreadSummary;
use costscope_model::tasks::Cursor;

/// A processor's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pe(pub u32);

/// A thread's index in the table of threads. A later thread reuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u32);

impl Pe {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Slot {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
pub struct Processor {
    /// The time up to which the processor is accounted for. It lags behind while a thread works,
    /// and runs ahead while the processor pays a cost.
    pub clock: u64,
    pub running: Option<Slot>,
    /// Whether the processor is held up by a synchronous fetch.
    pub is_stalled: bool,
    /// Whether the processor has yet to look for something to run.
    pub is_looking: bool,
    /// Whether going on to a queued thread would be a context switch.
    pub owes_switch: bool,
    /// The work that the running thread has done since it was scheduled.
    pub stint: u64,
    pub queue: Pool,
    pub sparks: Pool,
    /// How many of the processor's steals are under way.
    pub steals: u32,
    /// How many of the processor's fetches are under way.
    pub fetches: u32,
    pub working: u64,
    pub overhead: u64,
    pub communication: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doing {
    /// On its way to its first processor.
    Starting,
    /// Running, queued or migrating.
    Active,
    Blocked,
    Fetching,
    Ended,
}

pub struct Thread {
    pub number: u32,
    /// The innermost of the tasks that the thread runs.
    pub task: TaskId,
    pub pe: Pe,
    pub doing: Doing,
    /// The cycles that are left of the thread's current step of work.
    pub remaining: u64,
    pub priority: u32,
    pub is_pinned: bool,
    /// Whether the thread's task has only just started, and may have data to fetch.
    pub is_fresh: bool,
    /// When the thread began to wait for the lock that it wants.
    pub lock_wait: Option<u64>,
    /// Whether the thread may take the lock that it wants from its holder, as only a recording's
    /// can.
    pub may_force_lock: bool,
    pub blocked_since: u64,
    pub summary: ThreadSummary,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Unspawned,
    /// Held back until the events that the task needs have fired.
    Held,
    /// Below the priority cut-off, so in no pool.
    Dropped,
    Pooled,
    InSharedPool,
    Travelling,
    Started,
    Ended,
}

#[derive(Clone, Copy)]
pub struct Task {
    /// The position before the step that the task does next, or is blocked at.
    pub cursor: Cursor,
    pub stage: Stage,
    pub was_stolen: bool,
    /// The processor where the task waits, runs or has left its result.
    pub pe: Pe,
    /// The processor where the task was spawned. Once it has ended, the last to fetch its result.
    pub home: Pe,
    pub thread: Slot,
    /// The task that runs this one inline, or else this task itself.
    pub caller: TaskId,
    pub joiners: Waiters,
}

const _: () = assert!(size_of::<Task>() == 28);
