//! What a source of samples reports.

use costscope_binary::{BinaryFile, Registers};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

/// Code in a process: its addresses and, unless it was generated, its file and the offset there.
#[derive(Clone)]
pub struct Mapped {
    pub range: Range<u64>,
    pub file: Option<(Arc<BinaryFile>, u64)>,
}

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
