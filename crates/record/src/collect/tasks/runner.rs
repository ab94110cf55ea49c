//! What each thread is running at an event.

use super::log::StepLog;
use costscope_model::tasks::{Action, Amount, Work};
use costscope_model::{TaskId, TaskSiteId};
use costscope_wire::TaskEvent;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq)]
pub enum RunState {
    Working,
    /// The thread is in a pool's own waiting, which the markers describe better. Its work still counts.
    Muted,
    /// The thread is in OpenMP's waiting, where all work is spinning.
    Idle,
}

/// A task that a thread is running, perhaps inside another.
#[derive(Clone, Copy)]
pub struct RunningTask {
    pub task: TaskId,
    /// The runtime's key for the task, or 0 for the thread's own.
    pub key: u32,
    /// Where the task was spawned.
    pub site: TaskSiteId,
    pub mode: RunState,
    pub is_chunk: bool,
}

impl RunningTask {
    pub fn new(task: TaskId, key: u32, site: TaskSiteId) -> Self {
        Self { task, key, site, mode: RunState::Working, is_chunk: false }
    }
}

/// What a thread is doing.
pub struct Runner {
    pub own: RunningTask,
    pub nested: Vec<RunningTask>,
    /// Nanoseconds, blocks and bytes that are in no step yet.
    unwritten: [u64; 3],
}

impl Runner {
    pub fn new(own: RunningTask) -> Self {
        Self { own, nested: Vec::new(), unwritten: [0; 3] }
    }

    pub fn top(&mut self) -> &mut RunningTask {
        self.nested.last_mut().unwrap_or(&mut self.own)
    }

    /// Notes the work that the thread did before an event.
    pub fn add_work(&mut self, event: &TaskEvent) {
        let more = [event.work_ns, event.blocks.into(), event.bytes];
        self.unwritten.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(more));
    }

    pub fn write_work(&mut self, site: TaskSiteId, log: &mut StepLog) {
        if self.unwritten != [0; 3] {
            let ([ns, allocations, bytes], top) = (std::mem::take(&mut self.unwritten), self.top());
            let site = if site.0 == 0 { top.site } else { site };
            log.push(
                top.task,
                site,
                Action::Work(Work { amount: Amount::Time(ns), allocations, bytes }),
            );
        }
    }
}

/// An event, with the task that it is a step of.
#[derive(Clone, Copy)]
pub struct Now {
    pub event: TaskEvent,
    pub task: TaskId,
    pub site: TaskSiteId,
}

/// An address in a process.
pub type Object = (u32, u64);

impl Now {
    pub fn object(&self) -> Object {
        (self.event.process, self.event.object)
    }
}

pub type Runners = FxHashMap<u32, Runner>;
