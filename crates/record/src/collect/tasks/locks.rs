//! Locks, as resources. The order in which they were taken is not kept.

use super::log::StepLog;
use super::runner::{Now, Object};
use costscope_model::tasks::{Access, Action};
use costscope_model::{EventId, LockId, TaskId, TaskSiteId};
use costscope_wire::{LockSource, TaskEventKind};
use rustc_hash::FxHashMap;

/// How far into a lock that holds its data the word for locking may lie.
const MAX_LOCK_LEN: u64 = 64 << 10;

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
    is_rusts: bool,
    access: Access,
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
    /// By thread, how many sections it is in.
    depths: FxHashMap<u32, u32>,
}

impl Locks {
    pub fn lock(&mut self, now: &Now, log: &mut StepLog) {
        let is_rusts = now.event.value == LockSource::Rust as u64;
        let is_held = |lock: &Object| {
            let holders = self.all.get(lock).map_or(&[][..], |it| &it.holders);
            holders.iter().any(|it| it.thread == now.event.thread)
        };
        // A marker follows the taking of its lock, which may have been seen.
        let marked = self.latest.get(&now.event.thread).filter(|it| {
            now.event.value == LockSource::Marker as u64
                && it.is_rusts
                && it.lock.1.wrapping_sub(now.event.object) < MAX_LOCK_LEN
        });
        if is_rusts && is_held(&now.object()) || marked.is_some_and(|it| is_held(&it.lock)) {
            return;
        }
        let new = || Lock { id: log.new_lock(), holders: Vec::new(), silent: None };
        let id = self.all.entry(now.object()).or_insert_with(new).id;
        let access = if now.event.kind == TaskEventKind::LockedShared {
            Access::Shared
        } else {
            Access::Exclusive
        };
        if is_rusts {
            // A guard that was forgotten, or whose release went unseen, must not keep the lock for good.
            let excludes = |it: &mut Section| [it.access, access].contains(&Access::Exclusive);
            let holders = self.all.get_mut(&now.object()).map(|it| &mut it.holders);
            for stale in
                Vec::from_iter(holders.into_iter().flat_map(|it| it.extract_if(.., excludes)))
            {
                self.leave(stale, stale.site, log);
            }
        }
        let (lock, site, thread, task) = (now.object(), now.site, now.event.thread, now.task);
        self.enter(
            Section { lock, id, site, thread, task, is_silent: true, is_rusts, access },
            log,
        );
    }

    pub fn enter(&mut self, section: Section, log: &mut StepLog) {
        log.push(section.task, section.site, Action::Lock(section.id, section.access));
        self.all.get_mut(&section.lock).into_iter().for_each(|lock| lock.holders.push(section));
        self.latest.insert(section.thread, section);
        *self.depths.entry(section.thread).or_default() += 1;
    }

    fn leave(&mut self, section: Section, site: TaskSiteId, log: &mut StepLog) {
        log.push(section.task, site, Action::Unlock(section.id));
        self.depths.get_mut(&section.thread).into_iter().for_each(|it| *it = it.saturating_sub(1));
    }

    pub fn holds_any(&self, thread: u32) -> bool {
        self.depths.get(&thread).is_some_and(|&it| it > 0)
    }

    pub fn unlock(&mut self, now: &Now, log: &mut StepLog) {
        let Some(lock) = self.all.get_mut(&now.object()) else { return };
        // One thread may take a lock and another give it back.
        let own = lock.holders.iter().rposition(|it| it.thread == now.event.thread);
        let only = matches!(lock.holders[..], [only] if !only.is_rusts).then_some(0);
        let Some(index) = own.or(only) else { return };
        let section = lock.holders.remove(index);
        if let Some(silent) = lock.silent.as_mut().filter(|_| section.is_silent) {
            let known = silent.iter().find(|it| it.0 == section.site).map(|it| it.1);
            let event = known.unwrap_or_else(|| log.new_event());
            silent.extend(known.is_none().then_some((section.site, event)));
            log.signal(section.task, now.site, event);
        }
        self.leave(section, now.site, log);
        self.latest.insert(now.event.thread, section);
    }

    /// Leaves a mutex for the time of a wait, and gives what to enter again.
    pub fn suspend(&mut self, mutex: Object, now: &Now, log: &mut StepLog) -> Option<Section> {
        let lock = self.all.get_mut(&mutex)?;
        let section =
            lock.holders.remove(lock.holders.iter().rposition(|it| it.thread == now.event.thread)?);
        lock.silent.get_or_insert_default();
        self.leave(section, now.site, log);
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
