//! The log of a simulated run. It is in order of time only within a processor.

use crate::{TaskId, TaskSiteId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub processor: u32,
    /// The time of the entry, in cycles.
    pub time: u64,
    /// The thread's number, in the order that threads are made. It means nothing for a spark.
    pub thread: u32,
    pub what: EntryKind,
}

/// What an entry records. A `node` is the task whose result or data is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryKind {
    Start {
        task: TaskId,
        site: TaskSiteId,
        is_queued: bool,
    },
    Resume {
        is_queued: bool,
    },
    Schedule,
    Deschedule,
    Block {
        node: Option<TaskId>,
        from: u32,
    },
    Fetch {
        node: TaskId,
        from: u32,
    },
    Reply {
        node: TaskId,
        from: u32,
    },
    Stealing {
        by: u32,
    },
    Stolen {
        from: u32,
        is_queued: bool,
    },
    /// An event of a spark. `sparks` is the length of the pool just before.
    Spark {
        fate: SparkFate,
        task: TaskId,
        sparks: u32,
    },
    Allocate {
        words: u64,
    },
    /// Work of a task that was spawned at `site`, from the entry's time on.
    Work {
        task: TaskId,
        site: TaskSiteId,
        cycles: u64,
    },
    End(ThreadSummary),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SparkFate {
    Made,
    Posted,
    Used,
    Pruned,
    Exported,
    Acquired,
}

/// The totals of one thread's life. Times are in cycles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ThreadSummary {
    pub site: u32,
    pub start: u64,
    pub was_stolen: bool,
    pub is_mandatory: bool,
    pub work_steps: u32,
    pub heap_words: u64,
    pub run_time: u64,
    pub blocked_time: u64,
    pub blocks: u32,
    pub fetch_time: u64,
    pub fetches: u32,
    pub local_sparks: u32,
    pub global_sparks: u32,
}
