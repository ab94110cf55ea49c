//! Processors, threads and tasks, as a run finds them.

use super::pool::Pool;
use crate::waiters::Waiters;
use costscope_model::TaskId;
use costscope_model::simulation::ThreadSummary;
use costscope_model::tasks::Cursor;

/// A processor's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pe(pub u32);

/// A thread's place in the table. A later thread reuses it.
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
    /// Its time is accounted for up to here. That lags behind while a thread works, and runs ahead
    /// while the processor pays a cost.
    pub clock: u64,
    pub running: Option<Slot>,
    /// By a synchronous fetch.
    pub is_stalled: bool,
    /// Whether it is yet to look for something to run.
    pub is_looking: bool,
    /// Whether going on to a queued thread would be a context switch.
    pub owes_switch: bool,
    /// The work that the running thread has done since it was scheduled.
    pub stint: u64,
    pub queue: Pool,
    pub sparks: Pool,
    /// Those that are under way.
    pub steals: u32,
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
    /// The innermost of the tasks that it runs.
    pub task: TaskId,
    pub pe: Pe,
    pub doing: Doing,
    /// Of its current step of work.
    pub remaining: u64,
    pub priority: u32,
    pub is_pinned: bool,
    /// Whether its task has only just started, and may have data to fetch.
    pub is_fresh: bool,
    /// When it began to wait for the lock that it is at.
    pub lock_wait: Option<u64>,
    /// Whether it is a recording's thread that may take that lock from its holder.
    pub may_force_lock: bool,
    pub blocked_since: u64,
    pub summary: ThreadSummary,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Unspawned,
    /// Until the events that it needs have fired.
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
    /// Before the step that it does next, or is blocked at.
    pub cursor: Cursor,
    pub stage: Stage,
    pub was_stolen: bool,
    /// Where it waits, runs or has left its result.
    pub pe: Pe,
    /// Where it was spawned. Once it has ended, the last processor to fetch its result.
    pub home: Pe,
    pub thread: Slot,
    /// The task that runs it inline, or itself.
    pub caller: TaskId,
    pub joiners: Waiters,
}

const _: () = assert!(size_of::<Task>() == 28);
