//! Threads and processes, as tasks that always run by themselves.

use super::log::StepLog;
use super::runner::{Now, Object, RunState, Runner, Runners, RunningTask};
use costscope_model::tasks::{Action, Spawn};
use costscope_model::{TaskId, TaskSiteId};
use costscope_wire::{TaskEvent, TaskEventKind};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

const MAIN: TaskSiteId = TaskSiteId(0);

struct ThreadTask {
    own: RunningTask,
    parent: Option<u32>,
    /// Whether the thread has reached its end. Its thread-local destructors may yet run.
    is_ending: bool,
    has_slept: bool,
    /// The thread's children that have ended, and that nothing has waited for.
    orphans: Vec<u32>,
}

struct ProcessTasks {
    pid: u64,
    main: RunningTask,
    threads: Vec<u32>,
    /// The site that has the process's command line for a name, if it has one.
    job: Option<TaskSiteId>,
    /// Whether its children are parts of the same job.
    is_driver: bool,
}

#[derive(Default)]
pub struct Threads {
    /// The threads that nothing has joined.
    all: FxHashMap<u32, ThreadTask>,
    processes: BTreeMap<u32, ProcessTasks>,
    /// The threads that have yet to start, by token, each with its parent.
    starting: FxHashMap<Object, (RunningTask, u32)>,
    by_handle: FxHashMap<Object, u32>,
    /// By process id, the first task and the process's block since its last `exec`.
    by_pid: FxHashMap<u64, (RunningTask, u32)>,
    /// By process id, the tasks of children that have yet to start.
    forking: FxHashMap<u64, VecDeque<RunningTask>>,
    has_root: bool,
}

impl Threads {
    /// The start of a program has the site of its command line, and in `extra` whether that is a compiler's driver.
    pub fn start(&mut self, event: TaskEvent, runners: &mut Runners, log: &mut StepLog) {
        let TaskEvent { process, thread, object, value, .. } = event;
        let (own, parent) = if event.kind == TaskEventKind::ProcessStart {
            let parent = self.by_pid.get(&value).and_then(|it| self.processes.get(&it.1));
            let (job, is_driver) = match parent.filter(|it| it.is_driver || event.site == 0) {
                Some(parent) => (parent.job, parent.is_driver),
                None => ((event.site != 0).then_some(TaskSiteId(event.site)), event.extra != 0),
            };
            let mut main = self.first_task(event, runners, log);
            if event.site != 0 && main.task != TaskId(0) {
                main.site = job.unwrap_or(main.site);
            }
            self.by_pid.insert(object, (main, process));
            self.processes.insert(
                process,
                ProcessTasks { pid: object, main, threads: Vec::new(), job, is_driver },
            );
            (main, None)
        } else {
            self.by_handle.insert((process, value), thread);
            let known =
                self.starting.remove(&(process, object)).map(|(own, parent)| (own, Some(parent)));
            let main = self.processes.get(&process).map_or(TaskId(0), |it| it.main.task);
            known.unwrap_or_else(|| (spawn(main, MAIN, log), None))
        };
        self.processes.get_mut(&process).into_iter().for_each(|it| it.threads.push(thread));
        let (is_ending, has_slept, orphans) = Default::default();
        self.all.insert(thread, ThreadTask { own, parent, is_ending, has_slept, orphans });
        runners.insert(thread, Runner::new(own));
    }

    fn first_task(
        &mut self,
        event: TaskEvent,
        runners: &mut Runners,
        log: &mut StepLog,
    ) -> RunningTask {
        if !std::mem::replace(&mut self.has_root, true) {
            return RunningTask::new(log.new_task(), 0, MAIN);
        }
        // After `exec`, the process goes on in the same task.
        let known = self.by_pid.get(&event.object).filter(|_| event.object != 0);
        if let Some(old) = known.and_then(|(_, block)| self.processes.remove(block)) {
            old.threads
                .iter()
                .for_each(|thread| drop((self.all.remove(thread), runners.remove(thread))));
            return old.main;
        }
        log.approximate("The program has several processes. What they pass through pipes or shared memory is not in the graph.");
        let forked = self.forking.get_mut(&event.value).and_then(VecDeque::pop_front);
        let parent = self.by_pid.get(&event.value).map_or(TaskId(0), |(main, _)| main.task);
        forked.unwrap_or_else(|| spawn(parent, MAIN, log))
    }

    pub fn add(&mut self, now: &Now, mode: RunState, runners: &mut Runners, log: &mut StepLog) {
        let TaskEvent { process, thread, object, .. } = now.event;
        match now.event.kind {
            // A worker of OpenMP's does nothing outside its teams.
            TaskEventKind::Creating if mode == RunState::Idle => {
                let own = RunningTask { mode, ..RunningTask::new(now.task, 0, now.site) };
                self.starting.insert(now.object(), (own, thread));
            }
            TaskEventKind::Creating => {
                _ = self.starting.insert(now.object(), (spawn(now.task, now.site, log), thread))
            }
            TaskEventKind::Forking => {
                let pid = self.processes.get(&process).map_or(0, |it| it.pid);
                self.forking.entry(pid).or_default().push_back(spawn(now.task, now.site, log));
            }
            TaskEventKind::Reaped => {
                if let Some((child, _)) = self.by_pid.remove(&object) {
                    log.push(now.task, now.site, Action::Join(child.task));
                }
            }
            TaskEventKind::Joined => {
                if let Some(child) = self.by_handle.remove(&now.object()) {
                    self.join(child, now.task, now.site, log);
                    runners.remove(&child).inspect(|_| self.end(child, log));
                    self.all.remove(&child);
                }
            }
            TaskEventKind::ThreadEnd => {
                let parent = self.all.get_mut(&thread).and_then(|it| {
                    it.is_ending = true;
                    it.parent
                });
                parent
                    .and_then(|it| self.all.get_mut(&it))
                    .into_iter()
                    .for_each(|it| it.orphans.push(thread));
            }
            _ => {}
        }
    }

    /// The site of a process's command line. That says more than an address, unless it has threads.
    pub fn job(&self, process: u32) -> Option<TaskSiteId> {
        self.processes.get(&process).filter(|it| it.threads.len() == 1)?.job
    }

    fn own(&self, thread: u32) -> Option<RunningTask> {
        Some(self.all.get(&thread)?.own).filter(|own| own.mode != RunState::Idle)
    }

    fn join(&self, child: u32, task: TaskId, site: TaskSiteId, log: &mut StepLog) {
        self.own(child)
            .filter(|it| it.task != task)
            .inspect(|it| log.push(task, site, Action::Join(it.task)));
    }

    fn end(&self, thread: u32, log: &mut StepLog) {
        self.own(thread).inspect(|own| log.push(own.task, own.site, Action::End));
    }

    pub fn note_sleep(&mut self, thread: u32) {
        self.all.get_mut(&thread).into_iter().for_each(|it| it.has_slept = true);
    }

    /// The last child of a scope wakes its parent, who has then waited for the others too.
    pub fn woken_by(&mut self, waker: u32, now: &Now, log: &mut StepLog) -> Option<()> {
        let site = self.all.get(&waker).filter(|it| it.parent == Some(now.event.thread))?.own.site;
        let mut orphans = std::mem::take(&mut self.all.get_mut(&now.event.thread)?.orphans);
        orphans.retain(|&orphan| match self.own(orphan) {
            Some(own) if own.site == site && orphan != waker => {
                self.join(orphan, now.task, now.site, log);
                false
            }
            own => own.is_some(),
        });
        self.all.get_mut(&now.event.thread).map(|it| it.orphans = orphans)
    }

    pub fn members(&self, process: u32) -> Option<(TaskId, Vec<u32>)> {
        self.processes.get(&process).map(|it| (it.main.task, it.threads.clone()))
    }

    /// The processes that have not ended, children first.
    pub fn processes(&self) -> Vec<u32> {
        self.processes.keys().rev().copied().collect()
    }

    /// Work that was done by the end must be done by the end, though the wait for it went unseen.
    pub fn end_process(
        &mut self,
        process: u32,
        is_waiting: impl Fn(u32) -> bool,
        runners: &mut Runners,
        log: &mut StepLog,
    ) {
        let Some(ProcessTasks { main, threads, pid, .. }) = self.processes.remove(&process) else {
            return;
        };
        for thread in threads {
            let is_done = self
                .all
                .get(&thread)
                .is_some_and(|it| it.is_ending || is_waiting(thread) && !it.has_slept);
            if is_done && self.own(thread).is_some_and(|it| it.task != main.task) {
                self.end(thread, log);
                self.join(thread, main.task, MAIN, log);
            }
            drop((self.all.remove(&thread), runners.remove(&thread)));
        }
        self.forking.remove(&pid);
        log.push(main.task, main.site, Action::End);
    }
}

fn spawn(parent: TaskId, site: TaskSiteId, log: &mut StepLog) -> RunningTask {
    let task = log.new_task();
    log.push(parent, site, Action::Spawn(Spawn::thread(task)));
    RunningTask::new(task, 0, site)
}
