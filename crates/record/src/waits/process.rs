//! What the watcher keeps of one process and its threads.

use super::holds::{HoldId, Holds};
use super::ledger::{Books, Ledger};
use super::observer::{Code, Home, Observed, Observer, Place, Subject};
use crate::arena::{ArenaOffset, monotonic_ns};
use crate::stacks::Task;
use costscope_inspect::stop::Blocked;
use costscope_inspect::{FutexWait, NEVER, ProcessMemory, circles, namespaces, proc};
use costscope_model::WaitReason;
use costscope_retain::Memory;
use costscope_wire::ShadowView;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

/// A wait as a thread's ledger knows it. The reason is missing if the thread waits for the recorder.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Account {
    pub place: Arc<Place>,
    pub reason: Option<WaitReason>,
    pub is_idle: bool,
    pub hold: Option<HoldId>,
}

pub struct Thread {
    pub ledger: Ledger<Account>,
    /// The id that the thread has in its own namespace.
    pub own_tid: u32,
    pub name: String,
    /// When the thread was last found to have run.
    pub ran_ns: u64,
    /// How many more looks the thread gets as a new one. It is new until it is found in a wait of its own.
    pub first_looks: u8,
    observed: Option<Observed>,
    home: Home,
}

/// The shadows of the threads that the runtime has announced, by their processes and their own ids.
pub type Shadows<'a> = FxHashMap<Task, (ArenaOffset, &'a ShadowView)>;

/// The threads of a deadlock, each with where and what it waits for, and whether it is a guess.
pub type Circle = (Vec<(Task, Arc<Place>, WaitReason)>, bool);

pub struct Process {
    pid: u32,
    pub threads: FxHashMap<u32, Thread>,
    /// Our id for each thread, by its own.
    ids: FxHashMap<u32, u32>,
    is_nested: bool,
    code: Code,
    /// When the process was last known to have just these threads.
    pub listed_ns: u64,
    /// The threads that have been in a deadlock.
    deadlocked: FxHashSet<u32>,
    /// Whether a thread has been found that we may not look into.
    pub is_closed: bool,
}

pub fn books(Task { pid, tid }: Task) -> Option<Books> {
    let mut bytes = [0; 72];
    let len = std::fs::File::open(format!("/proc/{pid}/task/{tid}/schedstat"))
        .ok()?
        .read(&mut bytes)
        .ok()?;
    let mut numbers =
        str::from_utf8(&bytes[..len]).ok()?.split_whitespace().map(|it| it.parse().ok());
    Some(Books {
        running_ns: numbers.next()??,
        queued_ns: numbers.next()??,
        turns: numbers.next()??,
    })
}

impl Process {
    pub fn new(pid: u32, listed_ns: u64) -> Self {
        let (threads, ids, code, deadlocked) = Default::default();
        let is_nested = namespaces::own_id(pid).is_some_and(|it| it != pid);
        Self { pid, threads, ids, is_nested, code, listed_ns, deadlocked, is_closed: false }
    }

    /// Adds the threads that are new and takes out those that have gone, and gives both. With `are_old`, the past of
    /// the new ones is left out.
    pub fn list(&mut self, are_old: bool) -> (Vec<Task>, Vec<(Task, Thread)>) {
        let (pid, now_ns) = (self.pid, monotonic_ns());
        let changed_ns = std::mem::replace(&mut self.listed_ns, now_ns).midpoint(now_ns);
        let count = std::fs::metadata(format!("/proc/{pid}/task"))
            .map_or(0, |it| it.nlink().saturating_sub(2));
        if count == self.threads.len() as u64 {
            return Default::default();
        }
        let (tids, task) = (proc::threads(pid), |tid| Task { pid, tid });
        let listed = FxHashSet::from_iter(&tids);
        // The list may skip a thread while others end.
        let gone =
            self.threads.keys().filter(|&it| !listed.contains(it) && books(task(*it)).is_none());
        let gone = Vec::from_iter(gone.copied());
        let gone = Vec::from_iter(gone.into_iter().filter_map(|it| self.end(it, changed_ns)));
        let new =
            Vec::from_iter(tids.into_iter().filter(|it| !self.threads.contains_key(it)).map(task));
        for &task @ Task { tid, .. } in &new {
            let own_tid = self
                .is_nested
                .then(|| namespaces::own_id(format!("{pid}/task/{tid}")))
                .flatten()
                .unwrap_or(tid);
            let ledger = match are_old {
                true => Ledger::new(now_ns, books(task).unwrap_or_default()),
                false => Ledger::new(changed_ns, Books::default()),
            };
            let (name, observed, home) = Default::default();
            self.ids.insert(own_tid, tid);
            self.threads.insert(
                tid,
                Thread { ledger, own_tid, name, ran_ns: now_ns, first_looks: 3, observed, home },
            );
        }
        (new, gone)
    }

    /// Takes out a thread that has ended at about this time.
    pub fn end(&mut self, tid: u32, at_ns: u64) -> Option<(Task, Thread)> {
        let mut thread = self.threads.remove(&tid)?;
        self.ids.remove(&thread.own_tid);
        thread.ledger.end(at_ns);
        Some((Task { pid: self.pid, tid }, thread))
    }

    /// Says whether the thread has run since the last look. Gives nothing if it has ended.
    pub fn look(
        &mut self,
        tid: u32,
        observer: &mut Observer,
        shadows: &Shadows,
        holds: &mut Holds,
    ) -> Option<bool> {
        let (pid, now_ns) = (self.pid, monotonic_ns());
        let (task, thread) = (Task { pid, tid }, self.threads.get_mut(&tid)?);
        let (counted, shadow) =
            (books(task)?, shadows.get(&Task { pid, tid: thread.own_tid }).copied());
        let has_run = counted != thread.ledger.books;
        let is_current = |it: &Observed| {
            it.reason != WaitReason::Stopped
                && it.place.counted.as_ref().map(|it| it.0) == shadow.map(|it| it.0)
        };
        let is_fresh = has_run || !thread.observed.as_ref().is_some_and(is_current);
        if is_fresh {
            let path = format!("{pid}/task/{tid}");
            // A thread that is being joined may be too young to have been listed.
            let is_thread = &|own| {
                self.ids.contains_key(&own)
                    || !self.is_nested && books(Task { pid, tid: own }).is_some()
            };
            thread.observed = match Blocked::try_read(&path) {
                Ok(Some(Blocked { sp: 0, number: -1, .. }))
                    if proc::stat(&path).is_none_or(|it| matches!(it.state, 'Z' | 'X')) =>
                {
                    return None;
                }
                Ok(Some(call)) => {
                    let has_run = &|| books(task) != Some(counted);
                    let subject = Subject {
                        task,
                        code: &mut self.code,
                        home: &mut thread.home,
                        shadow,
                        is_thread,
                        has_run,
                    };
                    // A thread that has woken meanwhile may have written over its frames.
                    observer
                        .observe(subject, call)
                        .filter(|it| it.place.stack.is_whole || !has_run())
                }
                Ok(None) => None,
                Err(_) => {
                    let state =
                        proc::stat(&path).filter(|it| !matches!(it.state, 'Z' | 'X'))?.state;
                    self.is_closed |= state == 'S';
                    (state != 'R').then(|| Observed {
                        place: Arc::default(),
                        reason: WaitReason::Other,
                        is_idle: false,
                        futex: None,
                        is_overhead: false,
                    })
                }
            };
            if thread.observed.is_some() && thread.name.is_empty() {
                thread.name = proc::stat(&path).map(|it| it.comm).unwrap_or_default();
            }
        }
        let observed = thread.observed.clone();
        let account = observed.map(|Observed { place, reason, is_idle, futex, is_overhead }| {
            let hold = futex
                .filter(|_| reason == WaitReason::Lock)
                .map(|it| self.hold(task, it, is_fresh, holds, now_ns));
            Account { place, reason: (!is_overhead).then_some(reason), is_idle, hold }
        });
        let thread = self.threads.get_mut(&tid)?;
        let has_settled =
            account.as_ref().and_then(|it| it.reason).is_some_and(|it| it != WaitReason::Other);
        thread.first_looks = if has_settled { 0 } else { thread.first_looks.saturating_sub(1) };
        thread.ledger.see(now_ns, counted, account);
        thread.ran_ns = if has_run { now_ns } else { thread.ran_ns };
        Some(has_run)
    }

    fn hold(
        &mut self,
        task: Task,
        mut futex: FutexWait,
        is_fresh: bool,
        holds: &mut Holds,
        now_ns: u64,
    ) -> HoldId {
        // The lock may have changed hands while this thread slept on.
        if let Some(address) = futex.owner_at.filter(|_| !is_fresh) {
            let owner = ProcessMemory::open(task.tid, &NEVER).ok().and_then(|it| it.word(address));
            futex.awaited = owner.map(|it| it as u32).filter(|it| self.ids.contains_key(it));
            self.threads
                .get_mut(&task.tid)
                .and_then(|it| it.observed.as_mut())
                .map(|it| it.futex.replace(futex));
        }
        let owner = futex.awaited.and_then(|it| self.ids.get(&it)).map(|&tid| Task { tid, ..task });
        let is_still = |it: &&Thread| owner.and_then(books) == Some(it.ledger.books);
        let waiting = owner
            .and_then(|it| self.threads.get(&it.tid))
            .filter(|it| it.observed.is_some())
            .filter(is_still);
        holds.see(
            (task.pid, futex.address),
            owner,
            waiting.and_then(|it| Some(it.observed.as_ref()?.place.clone())),
            now_ns,
        )
    }

    /// The deadlocks that have not been given before.
    pub fn new_deadlocks(&mut self) -> Vec<Circle> {
        const STUCK_NS: u64 = 200_000_000;
        const LONG_NS: u64 = 1_000_000_000;
        let still_for = |it: &Thread| it.ledger.at_ns.saturating_sub(it.ran_ns);
        let stuck = self.threads.values().filter(|it| still_for(it) > STUCK_NS);
        let waits =
            Vec::from_iter(stuck.filter_map(|it| Some((it.own_tid, it.observed.as_ref()?.futex?))));
        let is_all_still = self.threads.values().all(|thread| {
            thread.observed.as_ref().is_some_and(|it| {
                it.is_idle
                    || it.futex.is_some_and(|it| !it.has_timeout) && still_for(thread) > LONG_NS
            })
        });
        let mut found = circles(&waits, is_all_still);
        found.retain(|it| it.0.iter().filter(|&&own| self.deadlocked.insert(own)).count() > 0);
        let member = |own: &u32| {
            let tid = *self.ids.get(own)?;
            let Observed { place, reason, .. } = self.threads.get(&tid)?.observed.clone()?;
            Some((Task { pid: self.pid, tid }, place, reason))
        };
        found
            .iter()
            .map(|(all, is_guess)| (all.iter().filter_map(member).collect(), *is_guess))
            .collect()
    }
}
