//! The consistency checks of `--debug`, made after each event.

use super::agenda::{Event, Message};
use super::pool::PINNED;
use super::{Doing, Engine, Processor, Stage};
use crate::{DebugFlag, Error, EventKind};
use costscope_model::TaskId;
use costscope_model::simulation::SparkPriorities;

type Check = fn(&Engine, &Processor) -> bool;

const CHECKS: [(DebugFlag, Check); 6] = [
    (DebugFlag::WaitQueues, only_active_threads_are_queued),
    (DebugFlag::SparkPools, pool_is_counted_rightly),
    (DebugFlag::Light, light_threads_never_queue),
    (DebugFlag::SortedQueues, entries_have_their_ranks),
    (DebugFlag::BlockOnFetch, stalls_only_for_a_fetch),
    (DebugFlag::FetchSanity, fetching_threads_are_counted),
];

fn only_active_threads_are_queued(engine: &Engine, it: &Processor) -> bool {
    let is_waiting = |task: TaskId| {
        let task = &engine.tasks[task.index()];
        task.stage == Stage::Held || engine.threads[task.thread.index()].doing == Doing::Blocked
    };
    let joiners =
        it.running.map(|slot| engine.tasks[engine.threads[slot.index()].task.index()].joiners);
    let lockers = engine.contended.iter().map(|lock| engine.locks[lock.index()].waiters);
    joiners.into_iter().chain(lockers).filter_map(|queue| engine.links.front(queue)).all(is_waiting)
        && it.queue.entries().all(|(slot, ..)| engine.threads[slot as usize].doing == Doing::Active)
}

fn pool_is_counted_rightly(engine: &Engine, it: &Processor) -> bool {
    let live = it.sparks.entries().filter(|it| engine.tasks[it.0 as usize].stage == Stage::Pooled);
    let counts = live.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + u32::from(it.1 & PINNED == 0)));
    counts == (it.sparks.len, it.sparks.movable)
}

fn light_threads_never_queue(engine: &Engine, it: &Processor) -> bool {
    !engine.is_light || engine.os_queue.is_empty() && it.queue.len + it.sparks.len + it.fetches == 0
}

fn entries_have_their_ranks(engine: &Engine, it: &Processor) -> bool {
    let machine = &engine.machine;
    let thread_fits = |(slot, _, rank): (u32, usize, u32)| {
        rank == engine.threads[slot as usize].priority * u32::from(machine.priority_scheduling)
    };
    let spark_fits = |(task, _, rank)| {
        let priority = engine.program.spawn_of(TaskId(task)).priority;
        match machine.spark_priorities {
            SparkPriorities::Highest => rank == priority,
            SparkPriorities::Inverted => rank == u32::MAX - priority,
            SparkPriorities::Off | SparkPriorities::Ignored => rank == 0,
            SparkPriorities::Random => true,
        }
    };
    it.queue.entries().all(thread_fits) && it.sparks.entries().all(spark_fits)
}

fn stalls_only_for_a_fetch(engine: &Engine, it: &Processor) -> bool {
    let is_fetching =
        it.running.is_some_and(|it| engine.threads[it.index()].doing == Doing::Fetching);
    it.is_stalled == is_fetching
        && it.is_stalled == (engine.machine.stalls_on_fetch() && it.fetches > 0)
}

fn fetching_threads_are_counted(engine: &Engine, it: &Processor) -> bool {
    let fetching = engine.threads.iter().filter(|thread| thread.doing == Doing::Fetching);
    let here = fetching.filter(|thread| std::ptr::eq(&engine.processors[thread.pe.index()], it));
    here.count() == it.fetches as usize
}

impl Engine<'_, '_> {
    /// Checks the processor that the event was for.
    pub(super) fn check(&mut self, event: Event) -> Result<(), Error> {
        let pe = match event {
            Event::Continue(pe) | Event::FindWork(pe) => pe,
            Event::Message(message) => match message {
                Message::Start(thread) | Message::Unblock(thread) | Message::Resume(thread) => {
                    self.thread(thread).pe
                }
                Message::Spark { to, .. } | Message::Thread { to, .. } => to,
                Message::Fetch { owner, .. } => owner,
                Message::Reply { request, .. } => self.thread(request.thread).pe,
                Message::StealRequest { victim, .. } => victim,
                Message::Refusal { thief } => thief,
                Message::Preempt => self.last_preempted,
            },
        };
        self.checks_made += 1;
        let mut checks = CHECKS.into_iter().filter(|it| self.watchers.debug.has(it.0));
        let failed = checks.find(|(_, holds)| !holds(self, &self.processors[pe.index()]));
        failed.map_or(Ok(()), |(flag, _)| Err(Error::CheckFailed(flag.name(), self.now)))
    }

    pub(super) fn trace_summary(&mut self) {
        for (kind, count) in EventKind::ALL.into_iter().zip(self.outcome.statistics.events) {
            self.trace(DebugFlag::EventStats, format_args!("{kind:?} {count}"));
        }
        let checks = self.checks_made;
        for (flag, _) in CHECKS {
            self.trace(flag, format_args!("held after each of {checks} events"));
        }
    }
}
