//! Conditions, futexes, barriers and semaphores, as events that tasks wait for.

use super::locks::{Locks, Section};
use super::log::StepLog;
use super::runner::{Now, Object};
use costscope_model::tasks::{Access, Action};
use costscope_model::{EventId, LockId, TaskId, TaskSiteId};
use costscope_wire::TaskEventKind;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const WAKES_ARE_EDGES: &str = "Threads wait on conditions or futexes. A wait is in the graph only if it blocked in the recording, and each thread keeps the share of a queue's work that it took there.";

#[derive(Clone, Copy)]
struct Wake {
    by: u32,
    event: EventId,
    countdown: Option<EventId>,
}

struct Waiter {
    object: Object,
    task: TaskId,
    site: TaskSiteId,
    mutex: Option<Section>,
    /// The latest wake that the waiter could have had, until one is surely its own.
    wake: Option<Wake>,
    is_woken: bool,
}

/// A semaphore that each thread gives back as it took it is a set of locks. Otherwise, each wait follows
/// a post of its own.
#[derive(Default)]
struct Semaphore {
    free: VecDeque<LockId>,
    held: Vec<(TaskId, LockId)>,
    spare: u64,
    posts: VecDeque<EventId>,
}

#[derive(Default)]
pub struct Waits {
    by_thread: FxHashMap<u32, Waiter>,
    queues: FxHashMap<Object, Vec<u32>>,
    /// By thread, waits that have run out. If a wake follows on the same object, they were only polling.
    timeouts: FxHashMap<u32, (Object, TaskId, TaskSiteId, u64)>,
    /// Each barrier's count, and the event and arrivals of its round.
    barriers: FxHashMap<Object, (u64, Option<EventId>, u64)>,
    semaphores: FxHashMap<Object, Semaphore>,
}

impl Waits {
    pub fn is_waiting(&self, thread: u32) -> bool {
        self.by_thread.contains_key(&thread)
    }

    pub fn has_waiters(&self, now: &Now) -> bool {
        self.queues.contains_key(&now.object())
    }

    /// Takes an event that is no step.
    pub fn skip(&mut self, now: &Now, locks: &mut Locks) {
        if now.event.kind == TaskEventKind::Waking {
            locks.signalling(now.event.thread);
        }
    }

    pub fn forget(&mut self, thread: u32) {
        self.take_waiter(thread);
        self.timeouts.remove(&thread);
    }

    fn take_waiter(&mut self, thread: u32) -> Option<Waiter> {
        let waiter = self.by_thread.remove(&thread)?;
        let queue = self.queues.get_mut(&waiter.object)?;
        queue.retain(|&it| it != thread);
        if queue.is_empty() {
            self.queues.remove(&waiter.object);
        }
        Some(waiter)
    }

    pub fn write_timeouts(&mut self, thread: u32, log: &mut StepLog) {
        if !self.timeouts.is_empty()
            && let Some((_, task, site, ns)) = self.timeouts.remove(&thread)
        {
            log.push(task, site, Action::Sleep(ns));
        }
    }

    pub fn add(&mut self, now: &Now, locks: &mut Locks, log: &mut StepLog) {
        let (Now { task, site, event }, object) = (*now, now.object());
        match event.kind {
            TaskEventKind::Waiting => {
                self.take_waiter(event.thread);
                let mutex = locks.suspend((event.process, event.value), now, log);
                self.by_thread.insert(
                    event.thread,
                    Waiter { object, task, site, mutex, wake: None, is_woken: false },
                );
                self.queues.entry(object).or_default().push(event.thread);
            }
            TaskEventKind::Waking => self.wake(now, locks, log),
            TaskEventKind::NewBarrier => _ = self.barriers.insert(object, (event.value, None, 0)),
            TaskEventKind::Arriving => {
                let Some((count, round, arrivals)) = self.barriers.get_mut(&object) else { return };
                let event = *round.get_or_insert_with(|| log.new_event());
                log.signal(task, site, event);
                log.wait(task, site, event);
                *arrivals += 1;
                if arrivals >= count {
                    (*round, *arrivals) = (None, 0);
                }
            }
            TaskEventKind::NewSemaphore => {
                const MAX_LOCKS: u64 = 256;
                let locks = if event.value <= MAX_LOCKS { event.value } else { 0 };
                let free = (0..locks).map(|_| log.new_lock()).collect();
                self.semaphores.insert(
                    object,
                    Semaphore { free, spare: event.value - locks, ..Semaphore::default() },
                );
            }
            TaskEventKind::Posting => self.semaphores.entry(object).or_default().post(now, log),
            _ => self.semaphores.entry(object).or_default().acquire(now, log),
        }
    }

    fn wake(&mut self, now: &Now, locks: &mut Locks, log: &mut StepLog) {
        let (section, countdown) = locks.signalling(now.event.thread).unzip();
        let queue = self.queues.get(&now.object()).map_or(&[][..], Vec::as_slice);
        // Whoever wakes all from the code that they wait in is the last at a barrier, and waits for them too.
        let mut arrivals = None;
        for waiter in queue.iter().filter_map(|thread| self.by_thread.get(thread)) {
            let is_peer = match (waiter.mutex, section) {
                (Some(theirs), Some(ours)) => {
                    (theirs.lock, theirs.site) == (ours.lock, ours.site)
                        && log.are_in_one_function([waiter.site, now.site])
                }
                _ => waiter.mutex.is_none() && waiter.site == now.site,
            };
            if is_peer && now.event.value > 1 && !waiter.is_woken {
                let event = *arrivals.get_or_insert_with(|| log.new_event());
                log.signal(waiter.task, waiter.site, event);
            }
        }
        if let Some(arrivals) = arrivals {
            let held = section.and_then(|it| locks.suspend(it.lock, now, log));
            log.wait(now.task, now.site, arrivals);
            held.into_iter().for_each(|it| locks.enter(it, log));
        }
        let (event, mut left) = (log.signal_new(now.task, now.site), now.event.value);
        for thread in queue {
            let Some(waiter) = self.by_thread.get_mut(thread).filter(|it| !it.is_woken) else {
                continue;
            };
            let countdown = countdown
                .flatten()
                .filter(|_| waiter.mutex.map(|it| it.lock) == section.map(|it| it.lock));
            waiter.wake = Some(Wake { by: now.event.thread, event, countdown });
            waiter.is_woken = left > 0;
            left = left.saturating_sub(1);
        }
    }

    /// Ends the wait of the event's thread. `woken_by` hears of the waker, and may add to what is waited for
    /// before the mutex is taken again.
    pub fn wake_up(
        &mut self,
        now: &Now,
        locks: &mut Locks,
        log: &mut StepLog,
        woken_by: impl FnOnce(u32, &mut StepLog),
    ) -> Option<()> {
        let thread = now.event.thread;
        let Waiter { object, task, site, mutex, wake, .. } = self.take_waiter(thread)?;
        if self.timeouts.get(&thread).is_some_and(|it| it.0 != object) {
            self.write_timeouts(thread, log);
        }
        let wake = wake.filter(|_| now.event.kind == TaskEventKind::Woken);
        if let Some(Wake { by, event, countdown }) = wake {
            self.timeouts.remove(&thread);
            log.approximate(WAKES_ARE_EDGES);
            countdown.into_iter().chain([event]).for_each(|event| log.wait(task, site, event));
            woken_by(by, log);
        } else if now.event.kind == TaskEventKind::TimedOut && locks.holds_any(thread) {
            log.push(task, site, Action::Sleep(now.event.value));
        } else if now.event.kind == TaskEventKind::TimedOut {
            let (.., ns) = self.timeouts.entry(thread).or_insert((object, task, site, 0));
            *ns = ns.saturating_add(now.event.value);
        }
        mutex.map(|it| locks.enter(it, log))
    }
}

impl Semaphore {
    fn acquire(&mut self, now: &Now, log: &mut StepLog) {
        if let Some(lock) = self.free.pop_front() {
            self.held.push((now.task, lock));
            log.push(now.task, now.site, Action::Lock(lock, Access::Exclusive));
        } else if self.spare > 0 {
            self.spare -= 1;
        } else if let Some(post) = self.posts.pop_front() {
            log.wait(now.task, now.site, post);
        }
    }

    fn post(&mut self, now: &Now, log: &mut StepLog) {
        if let Some(index) = self.held.iter().position(|held| held.0 == now.task) {
            let (_, lock) = self.held.remove(index);
            self.free.push_back(lock);
            return log.push(now.task, now.site, Action::Unlock(lock));
        }
        self.held.drain(..).for_each(|(task, lock)| log.push(task, now.site, Action::Unlock(lock)));
        self.spare += self.free.drain(..).len() as u64;
        self.posts.push_back(log.signal_new(now.task, now.site));
    }
}
