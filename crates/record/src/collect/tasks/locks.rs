//! Locks, as resources. The order in which they were taken is not kept.

use super::log::StepLog;
use super::runner::{Now, Object};
use costscope_model::tasks::{Access, Action};
use costscope_model::{EventId, LockId, TaskId, TaskSiteId};
use costscope_wire::TaskEventKind;
use rustc_hash::FxHashMap;

/// One thread's stay in a lock.
#[derive(Clone, Copy)]
pub struct Section {
    pub lock: Object,
    pub id: LockId,
    pub site: TaskSiteId,
    thread: u32,
    task: TaskId,
    /// Whether the section has neither waited nor signalled.
    is_silent: bool,
}

struct Lock {
    id: LockId,
    holders: Vec<Section>,
    /// Present once the lock guards a condition. For each site, the event that counts its silent
    /// sections since the site last signalled.
    silent: Option<Vec<(TaskSiteId, EventId)>>,
}

#[derive(Default)]
pub struct Locks {
    all: FxHashMap<Object, Lock>,
    /// By thread, the section that it last entered or left.
    latest: FxHashMap<u32, Section>,
}

impl Locks {
    pub fn lock(&mut self, now: &Now, log: &mut StepLog) {
        let new = || Lock { id: log.new_lock(), holders: Vec::new(), silent: None };
        let id = self.all.entry(now.object()).or_insert_with(new).id;
        let access = if now.event.kind == TaskEventKind::LockedShared {
            Access::Shared
        } else {
            Access::Exclusive
        };
        let (thread, task) = (now.event.thread, now.task);
        self.enter(
            Section { lock: now.object(), id, site: now.site, thread, task, is_silent: true },
            access,
            log,
        );
    }

    pub fn enter(&mut self, section: Section, access: Access, log: &mut StepLog) {
        log.push(section.task, section.site, Action::Lock(section.id, access));
        self.all.get_mut(&section.lock).into_iter().for_each(|lock| lock.holders.push(section));
        self.latest.insert(section.thread, section);
    }

    pub fn unlock(&mut self, now: &Now, log: &mut StepLog) {
        let Some(lock) = self.all.get_mut(&now.object()) else { return };
        // One thread may take a lock and another give it back.
        let own = lock.holders.iter().rposition(|it| it.thread == now.event.thread);
        let Some(index) = own.or((lock.holders.len() == 1).then_some(0)) else { return };
        let section = lock.holders.remove(index);
        if let Some(silent) = lock.silent.as_mut().filter(|_| section.is_silent) {
            let known = silent.iter().find(|it| it.0 == section.site).map(|it| it.1);
            let event = known.unwrap_or_else(|| log.new_event());
            silent.extend(known.is_none().then_some((section.site, event)));
            log.signal(section.task, now.site, event);
        }
        log.push(section.task, now.site, Action::Unlock(section.id));
        self.latest.insert(now.event.thread, section);
    }

    /// Leaves a mutex for the time of a wait, and gives what to enter again.
    pub fn suspend(&mut self, mutex: Object, now: &Now, log: &mut StepLog) -> Option<Section> {
        let lock = self.all.get_mut(&mutex)?;
        let section =
            lock.holders.remove(lock.holders.iter().rposition(|it| it.thread == now.event.thread)?);
        lock.silent.get_or_insert_default();
        log.push(section.task, now.site, Action::Unlock(section.id));
        Some(Section { is_silent: false, ..section })
    }

    /// The section that a signal belongs to, and the event that counts the silent sections before
    /// it at the same site. In a countdown, those are the other threads that had to get there.
    pub fn signalling(&mut self, thread: u32) -> Option<(Section, Option<EventId>)> {
        let section = *self.latest.get(&thread)?;
        let lock = self.all.get_mut(&section.lock)?;
        lock.holders
            .iter_mut()
            .filter(|it| it.thread == thread)
            .for_each(|it| it.is_silent = false);
        let silent = lock
            .silent
            .as_mut()
            .and_then(|all| all.extract_if(.., |it| it.0 == section.site).next());
        Some((section, silent.map(|(_, event)| event)))
    }
}
