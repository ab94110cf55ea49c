//! Follows the processes and threads that events tell of, and unwinds their samples.

use super::event::{self, Event};
use crate::stacks::{Space, Stack, Task, Unwinder};
use crate::waits::Taken;
use costscope_binary::{BinaryFile, STACK_POINTER};
use costscope_inspect::{NEVER, ProcessMemory, StackReader};
use costscope_model::Process;
use costscope_retain::Memory;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

/// A thread under one name, in one program. Numbers are never used again.
pub struct Who {
    pub thread: u64,
    pub tid: u32,
    pub name: String,
    pub process: Arc<(u64, Process)>,
}

pub enum Finding {
    /// The next file's number is given to this one.
    File(Arc<BinaryFile>),
    Sample {
        time_ns: u64,
        who: Arc<Who>,
        ticks: u64,
        stack: Stack,
        was_read_late: bool,
    },
    Lost(u64),
    Used(u64),
    /// Waits, their threads, and our number for each of their files.
    Waited(Taken, FxHashMap<Task, Arc<Who>>, Vec<u32>),
}

struct Running {
    process: Arc<(u64, Process)>,
    space: Space,
    threads: FxHashMap<u32, Arc<Who>>,
}

#[derive(Default)]
pub struct Tracker {
    unwinder: Unwinder,
    running: FxHashMap<u32, Running>,
    numbers: u64,
    /// The threads that have ended since the last waits, and before those.
    ended: [FxHashMap<Task, Arc<Who>>; 2],
}

fn word_in(bytes: &[u8], start: u64, address: u64) -> Option<u64> {
    Some(u64::from_le_bytes(
        *bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..)?.first_chunk()?,
    ))
}

/// The kernel's copy of a stack ends at the first page that was never touched, as in a large buffer.
/// Reading maps the shared page of zeros there, so that later copies go on.
fn map_hole(memory: &dyn Memory, hole: Range<u64>) {
    const LONGEST_COPY: u64 = 64 << 10;
    if let Some(len @ ..LONGEST_COPY) = hole.end.checked_sub(hole.start) {
        memory.read(hole.start, &mut vec![0; len as usize]);
    }
}

impl Tracker {
    fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    fn begin(&mut self, process: Process, space: Space) {
        let (pid, process) = (process.pid, Arc::new((self.number(), process)));
        self.running.insert(pid, Running { process, space, threads: FxHashMap::default() });
    }

    fn name(&mut self, Task { pid, tid }: Task, name: String) -> Option<Arc<Who>> {
        let (number, running) = (self.number(), self.running.get_mut(&pid)?);
        let thread = running.threads.get(&tid).map_or(number, |it| it.thread);
        let who = Arc::new(Who { thread, tid, name, process: running.process.clone() });
        running.threads.insert(tid, who.clone());
        Some(who)
    }

    fn who(&self, task: Task) -> Option<Arc<Who>> {
        self.running.get(&task.pid)?.threads.get(&task.tid).cloned()
    }

    /// A thread that has only waited has had no event.
    fn waiter(&mut self, task: Task, name: &str) -> Option<Arc<Who>> {
        let ended = || self.ended.iter().find_map(|it| it.get(&task)).cloned();
        self.who(task).or_else(ended).or_else(|| {
            if !self.running.contains_key(&task.pid)
                && costscope_inspect::proc::is_running(task.pid)
            {
                self.take(0, event::began(task.pid));
            }
            self.name(task, name.into())
        })
    }

    fn waited(&mut self, taken: Taken) -> Finding {
        let waiters = taken.waits.iter().map(|it| (it.task, &*it.name));
        let holders = taken.waits.iter().filter_map(|it| it.hold.as_ref()?.owner);
        let stuck = taken.deadlocks.iter().flat_map(|it| &it.0).map(|it| it.0);
        let tasks = waiters.chain(holders.chain(stuck).map(|it| (it, "")));
        let threads =
            tasks.filter_map(|(task, name)| Some((task, self.waiter(task, name)?))).collect();
        self.ended = [FxHashMap::default(), std::mem::take(&mut self.ended[0])];
        let files = taken.files.iter().map(|it| self.unwinder.number(it.clone())).collect();
        Finding::Waited(taken, threads, files)
    }

    /// What an event has shown, after the files that are new.
    pub fn findings(&mut self, time_ns: u64, event: Event) -> Vec<Finding> {
        let (known, finding) = (self.unwinder.files.len(), self.take(time_ns, event));
        self.unwinder.files[known..].iter().cloned().map(Finding::File).chain(finding).collect()
    }

    fn take(&mut self, time_ns: u64, event: Event) -> Option<Finding> {
        match event {
            Event::Began { pid, ref command, .. }
                if self
                    .running
                    .get(&pid)
                    .is_some_and(|it| it.space.is_empty() && it.process.1.command == *command) => {}
            Event::Began { pid, parent, command } => {
                let parent_pid =
                    self.running.get(&pid).map_or(parent, |it| it.process.1.parent_pid);
                self.begin(Process { pid, parent_pid, command }, Space::default());
            }
            Event::Started { task, parent } => {
                if task.pid != parent.pid {
                    let Running { process, space, .. } = self.running.get(&parent.pid)?;
                    self.begin(
                        Process {
                            pid: task.pid,
                            parent_pid: parent.pid,
                            command: process.1.command.clone(),
                        },
                        space.clone(),
                    );
                }
                self.name(task, self.who(parent).map(|it| it.name.clone()).unwrap_or_default());
            }
            Event::Named(task, name) => _ = self.name(task, name),
            Event::Ended(task) => {
                let threads = &mut self.running.get_mut(&task.pid)?.threads;
                if threads.remove(&task.tid).map(|it| self.ended[0].insert(task, it)).is_some()
                    && threads.is_empty()
                    && !costscope_inspect::proc::is_running(task.pid)
                {
                    self.running.remove(&task.pid);
                }
            }
            Event::Mapped(pid, mapped) => {
                self.unwinder.map(&mut self.running.get_mut(&pid)?.space, mapped)
            }
            Event::Waited(taken) => return Some(self.waited(taken)),
            Event::Lost(count) => return Some(Finding::Lost(count)),
            Event::Used(ns) => return Some(Finding::Used(ns)),
            Event::Sample { task, ticks, registers, stack, is_stack_whole } => {
                let (who, sp) = (
                    self.who(task).or_else(|| self.name(task, String::new()))?,
                    registers[STACK_POINTER]?,
                );
                let (memory, rest) = (OnceCell::new(), OnceCell::new());
                // A zero there is more likely a frame that has gone than the end of the stack.
                let read_late = |address| {
                    let memory = memory
                        .get_or_init(|| ProcessMemory::open(task.tid, &NEVER).ok())
                        .as_ref()?;
                    let begin = || {
                        map_hole(memory, sp.saturating_add(stack.len() as u64)..address);
                        StackReader::new(memory)
                    };
                    rest.get_or_init(begin).word(address).filter(|&it| it != 0)
                };
                // Outer frames change the least. A signal's stack, or a fiber's, leads to another altogether.
                let is_elsewhere = |address: u64| {
                    address.wrapping_sub(sp).wrapping_add(128) > stack.len() as u64 + 4096
                        || !is_stack_whole && address >= sp
                };
                let read = |address| {
                    word_in(&stack, sp, address)
                        .or_else(|| is_elsewhere(address).then(|| read_late(address))?)
                };
                let stack =
                    self.unwinder.unwind(&self.running.get(&task.pid)?.space, *registers, &read);
                return Some(Finding::Sample {
                    time_ns,
                    who,
                    ticks,
                    stack,
                    was_read_late: memory.get().is_some(),
                });
            }
        }
        None
    }
}
