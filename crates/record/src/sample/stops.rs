//! Samples from stopping each running thread now and then. Each stands for the thread's CPU time since its last.

use super::event::{self, Event, Source};
use crate::arena::{monotonic_ns, thread_cpu_time};
use crate::stacks::{Files, Task};
use costscope_inspect::stop::Sampler;
use costscope_inspect::{Refusal, proc};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::{Duration, Instant};

/// The least time between two stops of a thread.
pub const PERIOD: Duration = Duration::from_millis(10);
const STACK_LEN: usize = 64 << 10;

#[derive(Default)]
struct Thread {
    /// The thread's CPU time when it was last looked at, and how much of that no sample stands for.
    seen_ns: u64,
    owed_ns: u64,
    name: String,
}

#[derive(Default)]
struct Process {
    sampler: Option<Sampler>,
    threads: FxHashMap<u32, Thread>,
    /// The start and the file of each mapping that has been reported.
    mapped: FxHashSet<(u64, u64)>,
    /// When the mappings are next read, and how long is waited then.
    next_look: Option<(Instant, Duration)>,
}

pub struct Stops {
    processes: FxHashMap<u32, Process>,
    /// Children from before an attach, which are not followed.
    strangers: FxHashSet<u32>,
    files: Files,
    tick_ns: u64,
    cpu_ns: u64,
    rest: Duration,
}

fn cpu_ns(task: Task) -> Option<u64> {
    let text =
        std::fs::read_to_string(format!("/proc/{}/task/{}/schedstat", task.pid, task.tid)).ok()?;
    text.split(' ').next()?.parse().ok()
}

fn children(task: Task) -> Vec<u32> {
    proc::children(task.pid, task.tid)
}

impl Process {
    /// Reports what is new of the program and its mappings. A young one is looked at more often.
    fn refresh(
        &mut self,
        task: Task,
        files: &mut Files,
        events: &mut Vec<Event>,
    ) -> Result<(), Refusal> {
        const LONGEST: Duration = Duration::from_millis(500);
        if self.sampler.take_if(|it| !it.is_current()).is_some() || self.next_look.is_none() {
            events.push(event::began(task.pid));
            (self.mapped, self.next_look) = Default::default();
            self.threads.values_mut().for_each(|it| it.name.clear());
        }
        if self.next_look.is_some_and(|it| Instant::now() < it.0) {
            return Ok(());
        }
        let wait = self.next_look.map_or(PERIOD / 2, |it| LONGEST.min(2 * it.1));
        self.next_look = Some((Instant::now() + wait, wait));
        let mappings = proc::mappings(task.tid).unwrap_or_default();
        let new = files.already_mapped(
            task.pid,
            mappings
                .iter()
                .filter(|it| it.is_code && self.mapped.insert((it.range.start, it.inode))),
        );
        if !new.is_empty() || self.sampler.is_none() {
            events.extend(new.into_iter().map(|it| Event::Mapped(task.pid, it)));
            self.sampler = Some(Sampler::new(task.pid, task.tid, &mappings)?);
        }
        Ok(())
    }
}

impl Stops {
    /// Follows a process that has only just started, or else one whose past is left out.
    pub fn new(pid: u32, is_new: bool, tick: Duration, files: Files) -> Result<Self, Refusal> {
        let tasks = Vec::from_iter(
            proc::threads(pid).into_iter().filter(|_| !is_new).map(|tid| Task { pid, tid }),
        );
        if let Some((tid, _)) = proc::memory(pid).filter(|_| !is_new) {
            Sampler::new(pid, tid, &[])?;
        }
        let threads = tasks
            .iter()
            .filter_map(|&it| Some((it.tid, Thread { seen_ns: cpu_ns(it)?, ..Thread::default() })));
        let processes = FxHashMap::from_iter([(
            pid,
            Process { threads: threads.collect(), ..Process::default() },
        )]);
        let strangers = tasks.into_iter().flat_map(children).collect();
        Ok(Self {
            processes,
            strangers,
            files,
            tick_ns: tick.as_nanos() as u64,
            cpu_ns: 0,
            rest: PERIOD,
        })
    }

    /// Samples a thread if it is running. Gives nothing if it has not run since the last look.
    fn look(&mut self, task: Task, process: &mut Process, events: &mut Vec<Event>) -> Option<()> {
        let (now, thread) = (cpu_ns(task)?, process.threads.entry(task.tid).or_default());
        let used = Some(now.saturating_sub(std::mem::replace(&mut thread.seen_ns, now)))
            .filter(|&it| it > 0)?;
        (thread.owed_ns, self.cpu_ns) = (thread.owed_ns + used, self.cpu_ns + used);
        let (ticks, status) =
            (thread.owed_ns / self.tick_ns, proc::stat(format!("{}/task/{}", task.pid, task.tid))?);
        if status.state == 'R'
            && ticks > 0
            && process.refresh(task, &mut self.files, events).is_ok()
            && let Some(Ok(Some((registers, stack)))) =
                process.sampler.as_mut().map(|it| it.sample(task.tid, STACK_LEN))
        {
            let thread = process.threads.get_mut(&task.tid)?;
            thread.owed_ns %= self.tick_ns;
            if thread.name != status.comm {
                thread.name = status.comm;
                events.push(Event::Named(task, thread.name.clone()));
            }
            events.push(Event::Sample {
                task,
                ticks,
                registers: registers.into(),
                is_stack_whole: stack.len() < STACK_LEN,
                stack,
            });
        }
        Some(())
    }
}

impl Source for Stops {
    fn take(&mut self, is_last: bool) -> Vec<(u64, Event)> {
        std::thread::sleep(if is_last { Duration::ZERO } else { self.rest });
        // The usual slack of a sleep would double each stop.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
        let (used, mut events, mut found) = (thread_cpu_time(), Vec::new(), Vec::new());
        for (pid, mut process) in std::mem::take(&mut self.processes) {
            let tids = FxHashSet::from_iter(proc::threads(pid));
            events.extend(
                process
                    .threads
                    .extract_if(|tid, _| !tids.contains(tid))
                    .map(|(tid, _)| Event::Ended(Task { pid, tid })),
            );
            for task in tids.iter().map(|&tid| Task { pid, tid }) {
                found.extend(
                    self.look(task, &mut process, &mut events)
                        .map(|()| children(task))
                        .into_iter()
                        .flatten(),
                );
            }
            self.processes.extend((!tids.is_empty()).then_some((pid, process)));
        }
        for pid in found.into_iter().filter(|it| !self.strangers.contains(it)) {
            self.processes.entry(pid).or_default();
        }
        // Very many threads are looked at less often. Time spent waiting for a core is no reason for that.
        self.rest = PERIOD.max(4 * (thread_cpu_time() - used)).min(25 * PERIOD);
        let now = monotonic_ns();
        events.into_iter().map(|it| (now, it)).collect()
    }

    fn has_processes(&mut self) -> bool {
        self.processes.keys().any(|&pid| proc::is_running(pid))
    }

    fn cpu_ns(&self) -> u64 {
        self.cpu_ns
    }
}
