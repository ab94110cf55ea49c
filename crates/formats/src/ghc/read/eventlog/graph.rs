//! A task graph from an eventlog's threads and wake-ups.

use super::super::invalid;
use super::super::texts::short_text;
use super::kinds::*;
use super::stream::Event;
use crate::reading::Error;
use costscope_model::tasks::{Action, Spawn, StepLog, TaskGraph, TaskSite, TasksUpdate, Work};
use costscope_model::{EventId, TaskId, TaskSiteId};
use rustc_hash::FxHashMap;

/// The most events of threads. All must be held in memory, since the file is not in order of time.
const MAX_EVENTS: usize = 40_000_000;

const APPROXIMATIONS: [&str; 3] = [
    "An eventlog has no task graph. This one has its threads and wake-ups, so an MVar or transaction that did not block leaves no edge, and the prediction is optimistic.",
    "Sparks have no ids. Those that a thread ran are that thread's work, so the prediction cannot use more processors for them than the run had.",
    "Garbage collection is left out. Work is wall time on a capability, and a foreign call counts as sleep.",
];

#[derive(Clone, Copy)]
enum What {
    Created,
    Runs,
    Stops(Stop),
    Woken,
}

#[derive(Clone, Copy)]
struct ThreadEvent {
    time_ns: u64,
    thread: u32,
    capability: u16,
    what: What,
}

#[derive(Default)]
pub struct ThreadEvents {
    all: Vec<ThreadEvent>,
    labels: FxHashMap<u32, String>,
}

impl ThreadEvents {
    pub fn hear(&mut self, event: Event, has_shifted_stops: bool) -> Result<(), Error> {
        let Event { id, time_ns, capability, mut fields } = event;
        let Some((thread, capability)) = fields.u32().zip(capability) else { return Ok(()) };
        let what = match id {
            THREAD_CREATED => What::Created,
            THREAD_RUNS => What::Runs,
            THREAD_STOPS => What::Stops(Stop::new(fields.u16().unwrap_or(0), has_shifted_stops)),
            THREAD_WOKEN => What::Woken,
            THREAD_LABEL | SPARK_THREAD_CREATED => {
                let label = if id == THREAD_LABEL {
                    short_text(fields.string())
                } else {
                    SPARK_THREAD_LABEL.into()
                };
                self.labels.insert(thread, label);
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.all.push(ThreadEvent { time_ns, thread, capability, what });
        if self.all.len() > MAX_EVENTS {
            return invalid(
                "it has more than the limit of 40 million events of threads for a simulation; log a shorter run",
            );
        }
        Ok(())
    }

    /// The task graph of the log's threads, which is empty if the log has no events of threads.
    pub fn into_graph(mut self) -> Result<TaskGraph, Error> {
        let mut graph = TaskGraph::default();
        if self.all.is_empty() {
            return Ok(graph);
        }
        self.all.sort_by_key(|it| (it.time_ns, !matches!(it.what, What::Created)));
        let mut weaver = Weaver { labels: self.labels, ..Weaver::default() };
        self.all.into_iter().for_each(|event| weaver.hear(event));
        graph
            .apply(weaver.finish())
            .or_else(|_| invalid("its graph of threads is too large; log a shorter run"))?;
        Ok(graph)
    }
}

struct Thread {
    site: TaskSiteId,
    /// Whether the thread is one of the runtime's own, which stand for timers and the outside world.
    is_manager: bool,
    unlogged_ns: u64,
    blocked: Option<(u64, Stop)>,
}

#[derive(Clone, Copy)]
struct Turn {
    task: TaskId,
    /// When the turn began, or `None` once it is over.
    since_ns: Option<u64>,
}

/// Makes a task graph of threads. Main stands for the runtime: it starts the first thread, and
/// waits for all. Thread n is task n + 1.
#[derive(Default)]
struct Weaver {
    labels: FxHashMap<u32, String>,
    tasks: FxHashMap<u32, TaskId>,
    threads: Vec<Thread>,
    /// The latest turn on each capability.
    turns: FxHashMap<u16, Turn>,
    latest: Option<TaskId>,
    sites: FxHashMap<String, TaskSiteId>,
    events: u32,
    update: TasksUpdate,
}

impl Weaver {
    fn hear(&mut self, ThreadEvent { time_ns, thread, capability, what }: ThreadEvent) {
        let turn = self.turns.get_mut(&capability).map(|turn| {
            let worked_ns = turn.since_ns.map_or(0, |since_ns| time_ns - since_ns);
            turn.since_ns = turn.since_ns.and(Some(time_ns));
            let unlogged_ns = &mut self.threads[turn.task.index() - 1].unlogged_ns;
            *unlogged_ns = unlogged_ns.saturating_add(worked_ns);
            *turn
        });
        let cause = turn.map(|turn| turn.task).or(self.latest);
        let task = self.task(thread, cause);
        match what {
            What::Created => {}
            What::Runs => {
                self.unblock(task, None, time_ns);
                self.turns.insert(capability, Turn { task, since_ns: Some(time_ns) });
                self.latest = Some(task);
            }
            What::Stops(why) => {
                self.turns.insert(capability, Turn { task, since_ns: None });
                self.thread(task).blocked = Some((time_ns, why));
            }
            What::Woken => self.unblock(task, cause.filter(|&waker| waker != task), time_ns),
        }
    }

    fn thread(&mut self, task: TaskId) -> &mut Thread {
        &mut self.threads[task.index() - 1]
    }

    /// The task of a thread. A thread that is new is started by `parent`.
    fn task(&mut self, thread: u32, parent: Option<TaskId>) -> TaskId {
        if let Some(&task) = self.tasks.get(&thread) {
            return task;
        }
        let label = self.labels.remove(&thread).unwrap_or("unlabelled thread".into());
        let is_manager = label.starts_with("IOManager") || label.starts_with("TimerManager");
        let site = *self.sites.entry(label).or_insert_with_key(|label| {
            self.update.sites.push(TaskSite::named(label));
            TaskSiteId(self.update.sites.len() as u32)
        });
        self.threads.push(Thread { site, is_manager, unlogged_ns: 0, blocked: None });
        let task = TaskId(self.threads.len() as u32);
        self.tasks.insert(thread, task);
        parent.inspect(|&parent| self.log_work(parent));
        self.steps().push(parent.unwrap_or(TaskId::MAIN), site, Action::Spawn(Spawn::thread(task)));
        task
    }

    fn steps(&mut self) -> &mut StepLog {
        &mut self.update.steps
    }

    fn log_work(&mut self, task: TaskId) {
        let Thread { site, unlogged_ns, .. } = self.thread(task);
        if let (site, ns @ 1..) = (*site, std::mem::take(unlogged_ns)) {
            self.steps().push(task, site, Action::Work(Work::time(ns)));
        }
    }

    fn log(&mut self, task: TaskId, action: Action) {
        self.log_work(task);
        let site = self.thread(task).site;
        self.steps().push(task, site, action);
    }

    fn unblock(&mut self, task: TaskId, waker: Option<TaskId>, time_ns: u64) {
        let blocked = self.thread(task).blocked.take().filter(|_| !self.thread(task).is_manager);
        let Some((since_ns, why)) = blocked else { return };
        let is_outside = matches!(why, Stop::ForeignCall | Stop::Delay | Stop::InputOutput);
        if is_outside || waker.is_some_and(|waker| self.thread(waker).is_manager) {
            self.log(task, Action::Sleep(time_ns - since_ns));
        } else if let Some(waker) = waker {
            let event = EventId(self.events);
            self.events += 1;
            self.log(waker, Action::Signal(event));
            self.log(task, Action::Wait(event));
        }
    }

    fn finish(mut self) -> TasksUpdate {
        for task in (1..=self.threads.len() as u32).map(TaskId) {
            self.log(task, Action::End);
        }
        for task in (1..=self.threads.len() as u32).map(TaskId) {
            self.steps().push(TaskId::MAIN, TaskSiteId::MAIN, Action::Join(task));
        }
        self.steps().push(TaskId::MAIN, TaskSiteId::MAIN, Action::End);
        TasksUpdate { approximations: APPROXIMATIONS.map(String::from).into(), ..self.update }
    }
}
