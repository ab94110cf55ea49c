//! What a task does, one step at a time.

use crate::{EventId, LockId, TaskId, TaskSiteId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// Where the step was taken. For work, the place of the step that ends it.
    pub site: TaskSiteId,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Work(Work),
    Spawn(Spawn),
    /// Waits for a task's end, or runs it inline if it is a spark that has not started.
    Join(TaskId),
    /// Takes a lock. The task that holds a lock exclusively may take it again.
    Lock(LockId, Access),
    Unlock(LockId),
    Signal(EventId),
    /// Waits until the event has had its number of signals.
    Wait(EventId),
    /// Before a task's other steps, keeps it from starting until the event fires. Later, a wait.
    Needs(EventId),
    /// Nanoseconds for which the task holds no processor.
    Sleep(u64),
    /// Ends the task. A task whose last step is any other was cut off.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Exclusive,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    pub amount: Amount,
    pub allocations: u64,
    pub bytes: u64,
}

impl Work {
    pub fn time(ns: u64) -> Self {
        Self { amount: Amount::Time(ns), allocations: 0, bytes: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    /// Nanoseconds of the thread's CPU time, which include its allocations.
    Time(u64),
    Counts(Instructions),
}

/// Counts of arithmetic, branch, load, store and float instructions, in that order.
pub type Instructions = [u64; 5];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spawn {
    pub task: TaskId,
    /// Whether the task is a thread of the operating system, which always runs by itself. Otherwise
    /// it is a spark.
    pub is_mandatory: bool,
    /// Whether the task must stay on the processor that it is first put on.
    pub is_local: bool,
    /// The task's priority. Higher goes first.
    pub priority: u32,
    /// The bytes that the task must fetch if it runs on another processor than its parent did.
    pub data_bytes: u64,
    /// The processor to put the task on, modulo the number of processors.
    pub processor: Option<u32>,
}

impl Spawn {
    pub fn spark(task: TaskId) -> Self {
        Self {
            task,
            is_mandatory: false,
            is_local: false,
            priority: 0,
            data_bytes: 0,
            processor: None,
        }
    }

    pub fn thread(task: TaskId) -> Self {
        Self { is_mandatory: true, ..Self::spark(task) }
    }
}
