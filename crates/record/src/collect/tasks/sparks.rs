//! Tasks that any thread may run, and the markers that tell of them.

use super::log::StepLog;
use super::runner::{Now, RunState, Runner, RunningTask};
use costscope_model::tasks::{Action, Spawn};
use costscope_model::{EventId, TaskId, TaskSiteId};
use costscope_wire::TaskEventKind;
use rustc_hash::FxHashMap;

pub struct Spark {
    pub running: RunningTask,
    process: u32,
    /// The events that the spark signals as it ends.
    pub signals: [Option<EventId>; 3],
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Something will wait for the spark's signals, or has joined the spark.
    Awaited,
    Open,
    Ended,
    /// The key stands for a task that goes on afterwards.
    Lent,
}

/// The sparks, and the event of each group, by key.
#[derive(Default)]
pub struct Sparks {
    all: FxHashMap<u32, Spark>,
    groups: FxHashMap<u32, EventId>,
}

impl Sparks {
    pub fn get_mut(&mut self, key: u32) -> Option<&mut Spark> {
        self.all.get_mut(&key)
    }

    /// Adds a spark, whose `signals` are expected from now on.
    pub fn spawn(
        &mut self,
        key: u32,
        now: &Now,
        spawn: impl FnOnce(TaskId) -> Spawn,
        signals: [Option<EventId>; 3],
        log: &mut StepLog,
    ) -> RunningTask {
        let running = RunningTask::new(log.new_task(), key, now.site);
        log.push(now.task, now.site, Action::Spawn(spawn(running.task)));
        signals.iter().flatten().for_each(|&event| _ = log.expect(event));
        let state = if signals == [None; 3] { State::Open } else { State::Awaited };
        self.all.insert(key, Spark { running, process: now.event.process, signals, state });
        running
    }

    pub fn finish(&mut self, key: u32, log: &mut StepLog) {
        let Some(Spark { running, signals, state, .. }) = self.all.get_mut(&key) else { return };
        if *state != State::Lent {
            let signals = std::mem::take(signals).into_iter().flatten().map(Action::Signal);
            signals
                .chain([Action::End])
                .for_each(|action| log.push(running.task, running.site, action));
        }
        match state {
            State::Open | State::Ended => *state = State::Ended,
            State::Awaited | State::Lent => _ = self.all.remove(&key),
        }
    }

    pub fn join(&mut self, key: u32, task: TaskId, site: TaskSiteId, log: &mut StepLog) {
        match self.all.get_mut(&key) {
            Some(Spark { state: State::Lent, .. }) => {}
            Some(Spark { running, state, .. }) => {
                log.push(task, site, Action::Join(running.task));
                if std::mem::replace(state, State::Awaited) == State::Ended {
                    self.all.remove(&key);
                }
            }
            None => {
                self.groups.remove(&key).into_iter().for_each(|event| log.wait(task, site, event))
            }
        }
    }

    pub fn add(&mut self, now: &Now, runner: &mut Runner, log: &mut StepLog) {
        let (key, group) = (now.event.object as u32, (now.event.object >> 32) as u32);
        match now.event.kind {
            TaskEventKind::Spark => {
                let (priority, data_bytes) = (now.event.extra, now.event.value);
                let group = (group != 0)
                    .then(|| *self.groups.entry(group).or_insert_with(|| log.new_event()));
                let spawn = |task| Spawn { priority, data_bytes, ..Spawn::spark(task) };
                self.spawn(key, now, spawn, [group, None, None], log);
            }
            TaskEventKind::Lend => {
                let running = RunningTask::new(now.task, key, runner.top().site);
                self.all.insert(
                    key,
                    Spark {
                        running,
                        process: now.event.process,
                        signals: [None; 3],
                        state: State::Lent,
                    },
                );
            }
            TaskEventKind::Enter => {
                let waiting = RunningTask { key, mode: RunState::Muted, ..runner.own };
                runner.nested.push(self.all.get(&key).map_or(waiting, |spark| spark.running));
            }
            TaskEventKind::Leave | TaskEventKind::Finish => {
                if let Some(depth) = runner.nested.iter().rposition(|running| running.key == key) {
                    runner.nested.truncate(depth);
                }
                if now.event.kind == TaskEventKind::Finish {
                    self.finish(key, log);
                }
            }
            _ => self.join(key, now.task, now.site, log),
        }
    }

    /// A spark that ran, and that nothing joined, is still part of the run.
    pub fn end_process(&mut self, process: u32, main: TaskId, log: &mut StepLog) {
        let own = self.all.iter().filter(|(_, spark)| spark.process == process);
        let mut keys: Vec<_> = own.map(|(&key, spark)| (key, spark.state)).collect();
        keys.sort_unstable_by_key(|&(key, _)| key);
        for (key, state) in keys {
            if state == State::Ended {
                self.join(key, main, TaskSiteId(0), log);
            }
            self.finish(key, log);
            self.all.remove(&key);
        }
    }
}
