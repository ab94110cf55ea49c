//! Telling whether threads have waited long for locks that are not in the graph.

use super::runner::Object;
use costscope_wire::{IN_LOCK, LockSource, TaskEvent, TaskEventKind::*};
use rustc_hash::{FxHashMap, FxHashSet};

/// The value of a contended mutex.
const CONTENDED: u32 = 2;

#[derive(Default)]
pub struct UnseenLocks {
    /// By thread, how long it has waited for a lock that it is not yet known to have.
    waiting: FxHashMap<u32, u64>,
    /// By thread, the futex that it waits on with a contended mutex's value.
    suspects: FxHashMap<u32, Object>,
    /// The futexes where such a wait has ended. A condition counts on, so it has that value only once.
    mutexes: FxHashSet<Object>,
    waited_ns: u64,
    work_ns: u64,
}

impl UnseenLocks {
    /// Takes any event, and says whether it is only a part of the wait for a lock.
    pub fn absorbs(&mut self, event: &TaskEvent) -> bool {
        self.work_ns = self.work_ns.saturating_add(event.work_ns);
        let (thread, object) = (event.thread, (event.process, event.object));
        match event.kind {
            Waiting => {
                let is_suspect = event.extra == CONTENDED;
                if event.site & IN_LOCK != 0 || is_suspect && self.mutexes.contains(&object) {
                    self.waiting.entry(thread).or_default();
                    return true;
                }
                self.suspects.extend(is_suspect.then_some((thread, object)));
            }
            Woken | TimedOut => {
                if let Some(ns) = self.waiting.get_mut(&thread) {
                    *ns = ns.saturating_add(event.value);
                    return true;
                }
                self.mutexes.extend(self.suspects.remove(&thread).filter(|_| event.kind == Woken));
            }
            Locked | LockedShared if event.value != LockSource::Library as u64 => {
                self.waiting.remove(&thread);
            }
            Progress | Waking => return false,
            _ => {}
        }
        if !self.waiting.is_empty() {
            self.waited_ns =
                self.waited_ns.saturating_add(self.waiting.remove(&thread).unwrap_or(0));
        }
        false
    }

    /// Whether the waits come to a hundredth of the work.
    pub fn matter(&self) -> bool {
        const LEAST_NS: u64 = 1_000_000;
        let waited_ns =
            self.waiting.values().fold(self.waited_ns, |sum, &it| sum.saturating_add(it));
        waited_ns > LEAST_NS.max(self.work_ns / 100)
    }
}
