//! Locks are resources. As with a futex, a woken waiter tries again, and others may get in first.

use super::{Engine, Pe, Slot};
use crate::waiters::Waiters;
use costscope_model::tasks::{Access, Action};
use costscope_model::{LockId, TaskId, TaskSiteId};

#[derive(Clone, Default)]
pub struct Lock {
    /// The last task to take the lock.
    pub holder: u32,
    depth: u32,
    readers: u32,
    /// How many woken waiters are on their way to try again.
    woken: u32,
    pub waiters: Waiters,
    pub is_listed: bool,
    /// When the lock was last taken while free.
    since: u64,
    /// The site at which the lock was last taken while free.
    site: u32,
}

impl Lock {
    fn is_free(&self) -> bool {
        self.depth == 0 && self.readers == 0
    }
}

impl Engine<'_, '_> {
    /// Takes a lock or else blocks the thread, and says whether the thread got the lock.
    pub(super) fn lock(
        &mut self,
        pe: Pe,
        slot: Slot,
        id: LockId,
        access: Access,
        site: TaskSiteId,
    ) -> bool {
        let (thread, lock) = (&mut self.threads[slot.index()], &mut self.locks[id.index()]);
        let (task, usage) = (thread.task, &mut self.outcome.locks[site.index()]);
        lock.woken -= u32::from(thread.lock_wait.is_some());
        if std::mem::take(&mut thread.may_force_lock) {
            (lock.depth, lock.readers) = (0, 0);
        }
        let is_reentry = lock.depth > 0 && lock.holder == task.0;
        if lock.is_free() || is_reentry || access == Access::Shared && lock.depth == 0 {
            if lock.is_free() {
                (lock.since, lock.site) = (self.now, site.0);
            }
            let is_reader = access == Access::Shared && !is_reentry;
            *if is_reader { &mut lock.readers } else { &mut lock.depth } += 1;
            lock.holder = task.0;
            usage.taken += 1;
            if let Some(since) = thread.lock_wait.take() {
                usage.waited += u128::from(self.now - since);
                self.lock_waiters -= 1;
            }
            return true;
        }
        if thread.lock_wait.is_some() {
            self.links.push_front(&mut lock.waiters, task);
        } else {
            self.links.push_back(&mut lock.waiters, task);
            thread.lock_wait = Some(self.now);
            usage.contended += 1;
            self.lock_waiters += 1;
        }
        if !std::mem::replace(&mut lock.is_listed, true) {
            self.contended.push(id);
        }
        let from = self.tasks[lock.holder as usize].pe;
        self.block(pe, slot, None, from);
        false
    }

    /// Releases a lock. In a recording, the task that does so need not be the holder.
    pub(super) fn unlock(&mut self, pe: Pe, id: LockId) {
        let lock = &mut self.locks[id.index()];
        if lock.is_free() {
            return;
        }
        *if lock.depth > 0 { &mut lock.depth } else { &mut lock.readers } -= 1;
        if !lock.is_free() {
            return;
        }
        self.outcome.locks[lock.site as usize].held += u128::from(self.now - lock.since);
        if lock.woken > 0 {
            return;
        }
        let Some(first) = self.wake_locker(pe, id) else { return };
        self.outcome.statistics.queues_woken += 1;
        while self.is_reader(first)
            && self.links.front(self.locks[id.index()].waiters).is_some_and(|it| self.is_reader(it))
        {
            self.wake_locker(pe, id);
        }
    }

    pub(super) fn wake_locker(&mut self, pe: Pe, id: LockId) -> Option<TaskId> {
        let lock = &mut self.locks[id.index()];
        let task = self.links.pop(&mut lock.waiters)?;
        lock.woken += 1;
        self.wake(pe, task, self.now);
        Some(task)
    }

    fn is_reader(&self, waiter: TaskId) -> bool {
        let mut cursor = self.tasks[waiter.index()].cursor;
        let step = self.program.graph.next(&mut cursor);
        step.is_some_and(|step| matches!(step.action, Action::Lock(_, Access::Shared)))
    }
}
