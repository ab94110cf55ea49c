//! What is done when nothing is left to happen, and the run is not over.

use super::{Engine, Pe, Stage};
use crate::Error;
use crate::stuck::{self, Obstacle, Position, Standstill};
use costscope_model::{LockId, TaskId};

impl Standstill for Engine<'_, '_> {
    fn position(&self, task: TaskId) -> Position {
        let task = &self.tasks[task.index()];
        match task.stage {
            Stage::Unspawned => Position::Unspawned,
            Stage::Ended => Position::Ended,
            _ => Position::At(task.cursor),
        }
    }

    fn holder(&self, lock: LockId) -> Option<TaskId> {
        Some(TaskId(self.locks[lock.index()].holder))
    }
}

impl Engine<'_, '_> {
    pub(super) fn break_standstill(&mut self) -> Result<(), Error> {
        let (program, pe) = (self.program, self.task(TaskId::MAIN).pe);
        self.settle(pe);
        if self.revive_dropped_sparks(pe) || program.is_recorded() && self.force_a_lock(pe) {
        } else if self.task(TaskId::MAIN).stage == Stage::Ended {
            self.is_over = true;
        } else if !(program.is_recorded() && self.force_a_wait(pe)) {
            return Err(stuck::explain(program, self, TaskId::MAIN));
        }
        self.plan(pe);
        Ok(())
    }

    /// Pools the sparks that the priority cut-off dropped, and says whether there were any. One
    /// that nobody joins would otherwise never send its signal.
    fn revive_dropped_sparks(&mut self, pe: Pe) -> bool {
        let mut dropped = std::mem::take(&mut self.dropped);
        dropped.retain(|task| self.tasks[task.index()].stage == Stage::Dropped);
        dropped.iter().for_each(|&task| self.place(pe, &self.program.spawn_of(task)));
        !dropped.is_empty()
    }

    fn force_a_lock(&mut self, pe: Pe) -> bool {
        while let Some(&lock) = self.contended.last() {
            if let Some(task) = self.wake_locker(pe, lock) {
                let thread = self.task(task).thread;
                self.thread(thread).may_force_lock = true;
                self.outcome.forced_locks += 1;
                return true;
            }
            self.locks[lock.index()].is_listed = false;
            self.contended.pop();
        }
        false
    }

    fn force_a_wait(&mut self, pe: Pe) -> bool {
        if !std::mem::replace(&mut self.has_fed_starved_events, true) {
            for &(event, lacking) in &self.program.starved {
                let (left, waiters) = self.events[event.index()];
                self.outcome.forced_waits += u64::from(left == lacking && !waiters.is_empty());
                self.signal(pe, event, lacking);
            }
            return true;
        }
        match stuck::obstacle(self.program, self) {
            Some(Obstacle::Event(event)) => self.signal(pe, event, u32::MAX),
            Some(Obstacle::Unspawned(task)) => {
                self.task(task).stage = Stage::Ended;
                let joiners = std::mem::take(&mut self.task(task).joiners);
                self.wake_all(pe, joiners);
            }
            None => return false,
        }
        self.outcome.forced_waits += 1;
        true
    }
}
