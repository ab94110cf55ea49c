//! A running thread does its task's steps.

use super::agenda::Message;
use super::{Engine, Pe, Slot, Stage};
use crate::EventKind;
use costscope_model::simulation::EntryKind;
use costscope_model::tasks::{Action, Step, Work};
use costscope_model::{EventId, TaskId};

const WORD_BYTES: u64 = 8;

impl Engine<'_, '_> {
    /// Runs a processor's thread until time passes, so that all steps of all processors happen in
    /// order.
    pub(super) fn continue_thread(&mut self, pe: Pe) {
        self.settle(pe);
        let Some(thread) = self.at(pe).running else { return };
        if self.thread(thread).remaining > 0 {
            self.rotate(pe, thread);
        } else {
            while self.step(pe, thread) && self.at(pe).clock == self.now {}
        }
        self.plan(pe);
    }

    /// Does the thread's next step, and says whether it can take another.
    #[inline]
    fn step(&mut self, pe: Pe, thread: Slot) -> bool {
        if std::mem::take(&mut self.thread(thread).is_fresh) && self.fetch_data(pe, thread) {
            return false;
        }
        let (program, task) = (self.program, self.thread(thread).task);
        let (cursor, mut next) = (self.task(task).cursor, self.task(task).cursor);
        let Some(Step { site, action }) = program.graph.next(&mut next) else {
            return self.end_task(pe, thread, task);
        };
        self.task(task).cursor = next;
        let is_passed = match action {
            Action::Work(work) => {
                let cycles = program.cycles(task, site, &work);
                self.begin_work(pe, thread, &work, cycles);
                return cycles == 0;
            }
            Action::Spawn(spawn) => {
                if program.is_birth(spawn.task, cursor) {
                    self.spawn(pe, thread, &spawn);
                }
                true
            }
            Action::Join(other) if self.may_inline(pe, other) => {
                self.inline(pe, thread, other);
                true
            }
            Action::Join(other) if self.task(other).stage == Stage::Ended => {
                return !self.fetch_result(pe, thread, other);
            }
            Action::Join(other) => {
                self.links.push_back(&mut self.tasks[other.index()].joiners, task);
                let from = self.task(other).pe;
                if from != pe {
                    self.count(EventKind::GlobalBlock);
                }
                self.block(pe, thread, Some(other), from);
                false
            }
            Action::Lock(lock, access) => self.lock(pe, thread, lock, access, site),
            Action::Unlock(lock) => {
                self.unlock(pe, lock);
                true
            }
            Action::Signal(event) => {
                self.signal(pe, event, 1);
                true
            }
            Action::Wait(event) | Action::Needs(event) => {
                let has_fired = !self.await_event(task, event);
                if !has_fired {
                    self.block(pe, thread, None, pe);
                }
                has_fired
            }
            Action::Sleep(ns) => {
                self.agenda.send(self.now + program.prices.sleep(ns), Message::Resume(thread));
                self.block(pe, thread, None, pe);
                return false;
            }
            Action::End => return self.end_task(pe, thread, task),
        };
        if !is_passed {
            self.task(task).cursor = cursor;
        }
        is_passed
    }

    #[inline]
    fn begin_work(&mut self, pe: Pe, slot: Slot, work: &Work, cycles: u64) {
        let (thread, words) = (self.thread(slot), work.bytes.div_ceil(WORD_BYTES));
        thread.remaining = cycles;
        thread.summary.work_steps += 1;
        if words > 0 {
            thread.summary.heap_words = thread.summary.heap_words.saturating_add(words);
            self.log(pe, Some(slot), EntryKind::Allocate { words });
        }
    }

    /// Queues the task on an event unless that has fired, and says whether the task has to wait.
    pub(super) fn await_event(&mut self, task: TaskId, event: EventId) -> bool {
        let (lacking, waiters) = &mut self.events[event.index()];
        if *lacking > 0 {
            self.links.push_back(waiters, task);
        }
        *lacking > 0
    }

    pub(super) fn signal(&mut self, pe: Pe, event: EventId, signals: u32) {
        let (lacking, waiters) = &mut self.events[event.index()];
        *lacking = lacking.saturating_sub(signals);
        if *lacking == 0 {
            let waiters = std::mem::take(waiters);
            self.wake_all(pe, waiters);
        }
    }

    /// Ends a task, and says whether the thread goes on in the task that ran this one inline.
    #[inline]
    fn end_task(&mut self, pe: Pe, thread: Slot, id: TaskId) -> bool {
        let task = self.task(id);
        (task.stage, task.pe, task.home) = (Stage::Ended, pe, pe);
        let (caller, joiners) = (task.caller, std::mem::take(&mut task.joiners));
        if id == TaskId::MAIN && !self.program.is_main_cut_off {
            self.is_over = true;
        } else if !joiners.is_empty() {
            self.wake_all(pe, joiners);
        }
        if caller == id {
            self.end_thread(pe, thread);
        } else {
            self.thread(thread).task = caller;
            self.task(caller).pe = pe;
        }
        caller != id
    }
}
