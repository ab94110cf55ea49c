//! Threads start, queue, block, wake and take turns.

use super::agenda::Message;
use super::pool::PINNED;
use super::roles::Role;
use super::{Doing, Engine, Pe, Slot, Stage, Thread};
use crate::waiters::Waiters;
use crate::{DebugFlag, EventKind};
use costscope_model::TaskId;
use costscope_model::simulation::{EntryKind, ThreadSummary};
use costscope_model::tasks::Spawn;

const MAIN_PRIORITY: u32 = 10_000;

#[derive(Clone, Copy)]
pub enum Arrival {
    Start,
    Resume,
    Stolen { from: Pe },
}

impl Engine<'_, '_> {
    pub(super) fn start_main(&mut self) {
        let spawn = Spawn { priority: MAIN_PRIORITY, ..Spawn::thread(TaskId::MAIN) };
        let thread = self.new_thread(Pe(0), &spawn);
        self.log_arrival(Pe(0), thread, Arrival::Start, false);
        self.schedule(Pe(0), thread);
        self.plan(Pe(0));
    }

    fn new_thread(&mut self, pe: Pe, spawn: &Spawn) -> Slot {
        let (task, statistics) =
            (&mut self.tasks[spawn.task.index()], &mut self.outcome.statistics);
        let is_placed = spawn.is_local || spawn.is_mandatory && spawn.processor.is_some();
        let thread = Thread {
            number: statistics.threads as u32,
            task: spawn.task,
            pe,
            doing: Doing::Starting,
            remaining: 0,
            priority: spawn.priority,
            is_pinned: is_placed && !self.is_light,
            is_fresh: spawn.data_bytes > 0,
            lock_wait: None,
            may_force_lock: false,
            blocked_since: 0,
            summary: ThreadSummary {
                site: self.program.births[spawn.task.index()].site.0,
                was_stolen: task.was_stolen,
                is_mandatory: spawn.is_mandatory,
                ..ThreadSummary::default()
            },
        };
        statistics.threads += 1;
        statistics.threads_by_processor[pe.index()] += 1;
        let slot = self.free_slots.pop().unwrap_or(Slot(self.threads.len() as u32));
        match self.threads.get_mut(slot.index()) {
            Some(free) => *free = thread,
            None => self.threads.push(thread),
        }
        (task.stage, task.pe, task.thread) = (Stage::Started, pe, slot);
        slot
    }

    /// Makes a thread of a task at once. Mandatory threads that no operating system places go round
    /// the processors.
    pub(super) fn launch(&mut self, pe: Pe, spawn: &Spawn, asked: Option<Pe>) {
        let mut to = asked.unwrap_or(pe);
        if asked.is_none() && spawn.is_mandatory && !self.machine.os_threads {
            self.last_placed = Pe((self.last_placed.0 + 1) % self.processors.len() as u32);
            to = self.last_placed;
        }
        self.pay_overhead(pe, self.costs.threadcreatetime);
        let thread = self.new_thread(to, spawn);
        if to != pe || self.floats(thread) {
            self.send((pe, to), 1, self.costs.latency, Message::Start(thread));
        } else {
            self.count(EventKind::StartThread);
            self.enqueue(pe, thread, Arrival::Start);
        }
    }

    /// Whether a thread is put on any processor that is free.
    fn floats(&self, thread: Slot) -> bool {
        let thread = &self.threads[thread.index()];
        self.is_light || self.machine.os_threads && thread.summary.is_mandatory && !thread.is_pinned
    }

    pub(super) fn make_ready(&mut self, thread: Slot, arrival: Arrival) {
        let mut pe = self.thread(thread).pe;
        if self.floats(thread) && !self.is_vacant(pe) {
            pe = match self.roles.members(Role::Idle).last() {
                Some(&idle) => idle,
                None if self.is_light => self.add_processor(),
                None => {
                    self.log_arrival(pe, thread, arrival, true);
                    return self.queue_with_system(thread);
                }
            };
        }
        self.settle(pe);
        self.enqueue(pe, thread, arrival);
        self.plan(pe);
    }

    fn is_vacant(&mut self, pe: Pe) -> bool {
        self.at(pe).running.is_none() && self.at(pe).queue.len == 0
    }

    pub(super) fn enqueue(&mut self, pe: Pe, thread: Slot, arrival: Arrival) {
        self.pay_overhead(pe, self.costs.threadqueuetime);
        let is_queued = !self.is_vacant(pe);
        if is_queued {
            self.queue_behind(pe, thread)
        } else {
            self.schedule(pe, thread)
        }
        self.log_arrival(pe, thread, arrival, is_queued);
    }

    fn queue_behind(&mut self, pe: Pe, slot: Slot) {
        self.move_to(pe, slot);
        let Thread { priority, is_pinned, number, .. } = *self.thread(slot);
        let rank = if self.machine.priority_scheduling { priority } else { 0 };
        if self.machine.priority_scheduling {
            let (queue, cost) = (&self.processors[pe.index()].queue, self.costs.pri_sched_overhead);
            let passed = if cost > 0 { queue.ahead_of(rank) } else { 0 };
            self.outcome.statistics.sorted_threads += 1;
            self.outcome.statistics.sorted_queue_lengths += u64::from(queue.len);
            self.pay_overhead(pe, passed * cost);
            self.trace(
                DebugFlag::Priorities,
                format_args!("PE {} queues thread {number} at rank {rank}, past {passed}", pe.0),
            );
        }
        self.at(pe).queue.push(slot.0, usize::from(is_pinned) * PINNED, rank);
    }

    fn move_to(&mut self, pe: Pe, slot: Slot) {
        let thread = &mut self.threads[slot.index()];
        (thread.pe, self.tasks[thread.task.index()].pe) = (pe, pe);
    }

    fn schedule(&mut self, pe: Pe, thread: Slot) {
        self.move_to(pe, thread);
        let it = self.at(pe);
        (it.running, it.is_looking, it.owes_switch, it.stint) = (Some(thread), false, false, 0);
        if self.is_light {
            let number = self.thread(thread).number;
            self.trace(DebugFlag::Light, format_args!("thread {number} has PE {} to itself", pe.0));
        }
    }

    fn log_arrival(&mut self, pe: Pe, slot: Slot, arrival: Arrival, is_queued: bool) {
        let (clock, task) = (self.clock(pe), self.thread(slot).task);
        self.thread(slot).doing = Doing::Active;
        let what = match arrival {
            Arrival::Start => {
                self.thread(slot).summary.start = clock;
                EntryKind::Start { task, site: self.program.births[task.index()].site, is_queued }
            }
            Arrival::Resume => EntryKind::Resume { is_queued },
            Arrival::Stolen { from } => EntryKind::Stolen { from: from.0, is_queued },
        };
        self.log(pe, Some(slot), what);
    }

    pub(super) fn find_work(&mut self, pe: Pe) {
        self.count(EventKind::FindWork);
        self.settle(pe);
        self.at(pe).is_looking = false;
        let may_start = self.at(pe).fetches == 0 || self.machine.fetch_strategy >= 2;
        let queued = self.at(pe).queue.take(false, |_| true).map(Slot);
        let found = if let Some(thread) = queued.or_else(|| self.take_from_system(pe)) {
            self.switch_to(pe, thread);
            "a queued thread"
        } else if may_start && let Some(task) = self.take_spark(pe) {
            let thread = self.new_thread(pe, &self.program.spawn_of(task));
            self.count(EventKind::StartThread);
            self.enqueue(pe, thread, Arrival::Start);
            "a spark"
        } else {
            self.at(pe).owes_switch = false;
            "nothing"
        };
        self.trace(DebugFlag::FindWork, format_args!("PE {} finds {found}", pe.0));
        self.plan(pe);
    }

    fn switch_to(&mut self, pe: Pe, thread: Slot) {
        if self.at(pe).owes_switch {
            self.pay_overhead(pe, self.costs.threadcontextswitchtime);
        }
        self.schedule(pe, thread);
        self.log(pe, Some(thread), EntryKind::Schedule);
    }

    /// Takes the running thread off its processor, though it has not ended.
    pub(super) fn vacate(&mut self, pe: Pe) {
        let it = self.at(pe);
        (it.running, it.is_looking, it.owes_switch) = (None, true, true);
    }

    fn deschedule(&mut self, pe: Pe, thread: Slot) {
        self.outcome.statistics.yields += 1;
        self.log(pe, Some(thread), EntryKind::Deschedule);
        self.vacate(pe);
    }

    /// Switches to the next queued thread at the end of a time slice, under fair scheduling.
    pub(super) fn rotate(&mut self, pe: Pe, thread: Slot) {
        if let Some(next) = self.at(pe).queue.take(false, |_| true) {
            self.deschedule(pe, thread);
            self.queue_behind(pe, thread);
            self.switch_to(pe, Slot(next));
        }
    }

    fn queue_with_system(&mut self, thread: Slot) {
        self.os_queue.push_back(thread);
        self.arm_preemption();
    }

    fn take_from_system(&mut self, pe: Pe) -> Option<Slot> {
        let thread = self.os_queue.pop_front()?;
        self.pay_overhead(pe, self.costs.threadqueuetime);
        Some(thread)
    }

    /// Sets the preemption timer if threads are waiting. One timer goes round the processors, so
    /// that each is preempted once in a time slice.
    fn arm_preemption(&mut self) {
        if !self.os_queue.is_empty() && !std::mem::replace(&mut self.is_preemption_due, true) {
            // However dear a switch is made, some of each slice must be left for work.
            let switch = self.costs.threadcontextswitchtime + self.costs.threadqueuetime;
            let gap =
                self.machine.time_slice.max(2 * switch).div_ceil(self.processors.len() as u64);
            self.agenda.send(self.now + gap, Message::Preempt);
        }
    }

    pub(super) fn preempt(&mut self) {
        let pe = Pe((self.last_preempted.0 + 1) % self.processors.len() as u32);
        (self.last_preempted, self.is_preemption_due) = (pe, false);
        self.settle(pe);
        if let Some(thread) = self.at(pe).running
            && self.at(pe).stint > 0
            && !self.at(pe).is_stalled
            && self.thread(thread).remaining > 0
            && let Some(next) = self.take_from_system(pe)
        {
            self.deschedule(pe, thread);
            if self.thread(thread).is_pinned {
                self.queue_behind(pe, thread);
            } else {
                self.os_queue.push_back(thread);
            }
            self.switch_to(pe, next);
            self.plan(pe);
        }
        self.arm_preemption();
    }

    pub(super) fn block(&mut self, pe: Pe, slot: Slot, node: Option<TaskId>, from: Pe) {
        let (now, thread) = (self.now, self.thread(slot));
        (thread.doing, thread.blocked_since) = (Doing::Blocked, now);
        thread.summary.blocks += 1;
        self.log(pe, Some(slot), EntryKind::Block { node, from: from.0 });
        self.vacate(pe);
    }

    pub(super) fn unblock(&mut self, slot: Slot) {
        let (now, thread) = (self.now, self.thread(slot));
        thread.summary.blocked_time += now - thread.blocked_since;
        self.make_ready(slot, Arrival::Resume);
    }

    pub(super) fn wake_all(&mut self, pe: Pe, mut waiters: Waiters) {
        self.outcome.statistics.queues_woken += u64::from(!waiters.is_empty());
        let began = self.clock(pe);
        while let Some(task) = self.links.pop(&mut waiters) {
            if self.task(task).stage == Stage::Held {
                self.admit(pe, &self.program.spawn_of(task));
            } else {
                self.wake(pe, task, began);
            }
        }
    }

    pub(super) fn wake(&mut self, pe: Pe, task: TaskId, began: u64) {
        let (thread, before) = (self.task(task).thread, self.clock(pe));
        let to = self.thread(thread).pe;
        self.pay_overhead(pe, self.costs.lunblocktime);
        if to == pe {
            self.agenda.send(began + self.costs.lunblocktime, Message::Unblock(thread));
        } else {
            self.send((pe, to), 1, self.costs.gunblocktime, Message::Unblock(thread));
        }
        self.outcome.statistics.waiters_woken += 1;
        let spent = self.clock(pe) - before;
        let total = &mut self.outcome.statistics.waking_cycles;
        *total = total.saturating_add(spent);
    }

    pub(super) fn end_thread(&mut self, pe: Pe, thread: Slot) {
        self.log_end(thread);
        self.thread(thread).doing = Doing::Ended;
        self.free_slots.push(thread);
        (self.at(pe).running, self.at(pe).is_looking) = (None, true);
    }

    pub(super) fn log_end(&mut self, slot: Slot) {
        let Thread { pe, mut summary, doing, blocked_since, .. } = *self.thread(slot);
        if doing == Doing::Blocked {
            summary.blocked_time += self.now - blocked_since;
        }
        self.log(pe, Some(slot), EntryKind::End(summary));
    }
}
