//! What a source of samples reports.

use crate::stacks::{Mapped, Task};
use crate::waits::Taken;
use costscope_binary::Registers;
use costscope_inspect::proc;

pub enum Event {
    /// A thread has used this many ticks. The stack's bytes start at the stack pointer.
    Sample {
        task: Task,
        ticks: u64,
        registers: Box<Registers>,
        stack: Vec<u8>,
        is_stack_whole: bool,
    },
    Mapped(u32, Mapped),
    /// A process is first seen, or has started another program.
    Began {
        pid: u32,
        parent: u32,
        command: Vec<String>,
    },
    /// A task has started, as a copy of another.
    Started {
        task: Task,
        parent: Task,
    },
    Named(Task, String),
    Ended(Task),
    /// So many samples found no room.
    Lost(u64),
    /// All the CPU time that has been used so far, sampled or not.
    Used(u64),
    Waited(Taken),
}

/// Where events come from.
pub trait Source: Send {
    /// Waits a moment, and gives what has happened, each event after its time by `CLOCK_MONOTONIC`.
    fn take(&mut self, is_last: bool) -> Vec<(u64, Event)>;
    /// Whether any process is still followed.
    fn has_processes(&mut self) -> bool;
    /// All the CPU time of those processes so far, sampled or not.
    fn cpu_ns(&self) -> u64;
}

/// The event for a process that is running already.
pub fn began(pid: u32) -> Event {
    let (status, command) = (proc::stat(pid), proc::memory(pid).map(|it| proc::command(it.0)));
    let command = command
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| Vec::from_iter(status.as_ref().map(|it| it.comm.clone())));
    Event::Began { pid, parent: status.map_or(0, |it| it.ppid as u32), command }
}

pub fn named(task: Task) -> Option<Event> {
    Some(Event::Named(task, proc::stat(format!("{}/task/{}", task.pid, task.tid))?.comm))
}
