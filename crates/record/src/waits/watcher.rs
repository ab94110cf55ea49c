//! Finds the threads, decides which to look at, and keeps what that costs within a budget.

use super::holds::{Hold, Holds};
use super::ledger::Settled;
use super::observer::{Observer, Place};
use super::process::{Account, Circle, Process, Shadows, Thread, books};
use crate::arena::{monotonic_ns, thread_cpu_time};
use crate::stacks::Task;
use costscope_binary::BinaryFile;
use costscope_inspect::proc;
use costscope_model::{Caveat, CaveatKind, WaitReason};
use costscope_wire::Watches;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

/// The time between two rounds of looks, unless those would take more than this part of a core.
const PERIOD: Duration = Duration::from_millis(2);
const BUDGET: u32 = 70;
/// What the starts and ends of threads may cost beyond that: in all, and for each of the most that live at once.
const ALLOWANCE: Duration = Duration::from_millis(500);
const ALLOWANCE_EACH: Duration = Duration::from_micros(600);
/// A round looks at this many of the new threads, of those that have run lately, and of the others.
const PER_ROUND: [usize; 3] = [512, 64, 32];
const CROWD: usize = 1000;
const LATELY_NS: u64 = 100_000_000;

/// Time that a thread has waited in one way.
pub struct Waited {
    pub task: Task,
    /// The thread's id in its own namespace, and its name.
    pub own_tid: u32,
    pub name: String,
    /// Missing for time that no look has placed.
    pub place: Option<Arc<Place>>,
    pub reason: WaitReason,
    pub is_idle: bool,
    pub hold: Option<Hold>,
    pub ns: u64,
}

#[derive(Default)]
pub struct Taken {
    pub waits: Vec<Waited>,
    pub deadlocks: Vec<Circle>,
    pub caveats: Vec<Caveat>,
    /// The files that the frames have the numbers of.
    pub files: Vec<Arc<BinaryFile>>,
}

pub struct Watcher<'a> {
    processes: FxHashMap<u32, Process>,
    /// Children from before an attach, which are not followed.
    strangers: FxHashSet<u32>,
    /// The new threads, those that have run lately, and the others, each in the order of their turns.
    queues: [VecDeque<Task>; 3],
    debug_directories: Vec<PathBuf>,
    files: Vec<Arc<BinaryFile>>,
    holds: Holds<'a>,
    pub shadows: Shadows<'a>,
    /// The threads that have ended since the waits were last taken.
    ended: Vec<(Task, Thread)>,
    taken: Taken,
    checked_ns: u64,
    most_threads: usize,
}

/// A watcher, and the thread that has it look. That ends when its sender is dropped.
pub struct Watching<'a>(Arc<Mutex<Watcher<'a>>>, Option<(Sender<()>, ScopedJoinHandle<'a, ()>)>);

/// Half to one and a half of a time, so that the looks do not keep step with a program's own timers.
fn scattered(time: Duration, seed: Duration) -> Duration {
    time * (512 + FxBuildHasher.hash_one(seed) as u32 % 1024) / 1024
}

impl<'a> Watching<'a> {
    pub fn lock(&self) -> MutexGuard<'_, Watcher<'a>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has each thread looked at once more, and takes all that is left.
    pub fn finish(&mut self) -> Taken {
        if let Some((running, thread)) = self.1.take() {
            drop(running);
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.lock().take(true)
    }
}

impl<'a> Watcher<'a> {
    /// Watches a process from now on, and those that it starts. Gives a caveat if this kernel keeps no books.
    pub fn new(
        pid: u32,
        watches: Option<&'a Watches>,
        debug_directories: Vec<PathBuf>,
    ) -> Result<Self, Caveat> {
        let own = std::process::id();
        books(Task { pid: own, tid: own })
            .filter(|it| it.turns > 0)
            .ok_or(CaveatKind::UnseenWaits.says(
            "Waits are not recorded, since this kernel does not count them in /proc/PID/schedstat.",
        ))?;
        let (processes, strangers, queues, shadows, ended, taken) = Default::default();
        let (files, holds) = (Vec::new(), Holds::new(watches));
        let mut watcher = Self {
            processes,
            strangers,
            queues,
            debug_directories,
            files,
            holds,
            shadows,
            ended,
            taken,
            checked_ns: 0,
            most_threads: 0,
        };
        watcher.follow(pid, None);
        Ok(watcher)
    }

    pub fn leave_out_children(&mut self) {
        self.strangers =
            self.queues[0].iter().flat_map(|it| proc::children(it.pid, it.tid)).collect();
    }

    /// `found` is called after each round that has found a thread, or missed one.
    pub fn start(self, scope: &'a Scope<'a, '_>, found: impl Fn() + Send + 'a) -> Watching<'a> {
        let (shared, (running, ended)) = (Arc::new(Mutex::new(self)), mpsc::channel());
        let own = Watching(shared.clone(), None);
        let thread = scope.spawn(move || {
            let observer = &mut Observer::new(own.lock().debug_directories.clone());
            let ([mut rest, mut last_cost, mut spent], mut used) =
                ([Duration::ZERO; 3], thread_cpu_time());
            while ended.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                let has_changed = own.lock().look_around(observer);
                let before = std::mem::replace(&mut used, thread_cpu_time());
                let mut cost = used - before;
                if has_changed {
                    found();
                    let allowance = ALLOWANCE + ALLOWANCE_EACH * own.lock().most_threads as u32;
                    let allowed = cost.min(allowance - spent);
                    (cost, spent) = (cost - allowed, spent + allowed);
                }
                // Reading a large file once must not leave the threads unseen for long.
                rest = PERIOD.max(BUDGET * cost.min(2 * std::mem::replace(&mut last_cost, cost)));
                rest = scattered(rest, used);
            }
            own.lock().look_at_last(observer);
        });
        Watching(shared, Some((running, thread)))
    }

    /// Watches a process that has begun since a time, or else leaves out its past.
    pub fn follow(&mut self, pid: u32, since_ns: Option<u64>) {
        if !self.processes.contains_key(&pid) && !self.strangers.contains(&pid) {
            let mut process = Process::new(pid, since_ns.unwrap_or(0));
            self.queues[0].extend(process.list(since_ns.is_none()).0);
            self.processes.extend((!process.threads.is_empty()).then_some((pid, process)));
        }
    }

    /// Says whether any thread is new, or was found gone before its turn.
    fn look_around(&mut self, observer: &mut Observer) -> bool {
        let (mut to_list, mut has_changed) = (FxHashSet::default(), false);
        let turns = [0, 1, 2].map(|it| self.queues[it].len().min(PER_ROUND[it]));
        for queue in [0, 1, 2] {
            // Where some threads must wait for their turn, only the list tells in time of starts and ends.
            let leaves_some = self.queues[queue].len() > turns[queue];
            for _ in 0..turns[queue] {
                let Some(task) = self.queues[queue].pop_front() else { break };
                has_changed |= queue == 0;
                to_list.extend((self.look(task, observer) || leaves_some).then_some(task.pid));
            }
        }
        for pid in to_list {
            let Some((new, gone)) = self.processes.get_mut(&pid).map(|it| it.list(false)) else {
                continue;
            };
            has_changed |= !new.is_empty() || !gone.is_empty();
            self.queues[0].extend(new);
            self.ended.extend(gone);
        }
        self.processes.retain(|&pid, it| !it.threads.is_empty() || proc::is_running(pid));
        let count = self.processes.values().map(|it| it.threads.len()).sum();
        if count > CROWD && self.most_threads <= CROWD {
            self.taken.caveats.push(CaveatKind::UnseenWaits.says(format!("With over {CROWD} threads, each is checked only every few seconds. So the division of a thread's time among its waits is an estimate, and a thread that ends soon may have none.")));
        }
        self.most_threads = self.most_threads.max(count);
        let now_ns = monotonic_ns();
        if now_ns - self.checked_ns > LATELY_NS {
            self.checked_ns = now_ns;
            self.holds.tidy(now_ns);
            self.taken
                .deadlocks
                .extend(self.processes.values_mut().flat_map(Process::new_deadlocks));
        }
        has_changed
    }

    fn thread(&self, task: Task) -> Option<&Thread> {
        self.processes.get(&task.pid)?.threads.get(&task.tid)
    }

    /// Looks at a thread, and gives it its next turn. Says whether it has run or ended.
    fn look(&mut self, task @ Task { pid, tid }: Task, observer: &mut Observer) -> bool {
        let Some(before_ns) = self.thread(task).map(|it| it.ledger.at_ns) else { return false };
        let Some(process) = self.processes.get_mut(&pid) else { return false };
        let has_run = process.look(tid, observer, &self.shadows, &mut self.holds);
        self.files.extend_from_slice(&observer.unwinder.files[self.files.len()..]);
        let Some(has_run) = has_run else {
            self.end(task, before_ns);
            return true;
        };
        let thread = &process.threads[&tid];
        let is_still = thread.ledger.at_ns.saturating_sub(thread.ran_ns) > LATELY_NS;
        self.queues[if thread.first_looks > 0 { 0 } else { 1 + usize::from(is_still) }]
            .push_back(task);
        if std::mem::take(&mut process.is_closed) && self.taken.caveats.is_empty() {
            self.taken.caveats.push(CaveatKind::UnseenWaits.says("Some waits have no stack and no reason, since this user may not look into their process. That takes the right to trace it."));
        }
        if has_run {
            proc::children(pid, tid)
                .into_iter()
                .for_each(|child| self.follow(child, Some(before_ns)));
        } else {
            process.listed_ns = process.listed_ns.max(before_ns);
        }
        has_run
    }

    /// Ends a thread that was last seen at `seen_ns`, and all others if its process has gone.
    fn end(&mut self, Task { pid, tid }: Task, seen_ns: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let tids = match proc::is_running(pid) {
            true => vec![tid],
            false => process.threads.keys().copied().collect(),
        };
        let ended_ns = process.listed_ns.max(seen_ns).midpoint(monotonic_ns());
        self.ended.extend(tids.into_iter().filter_map(|it| process.end(it, ended_ns)));
    }

    /// Takes the waits of the threads that have ended and, with `is_all`, those so far of the others.
    pub fn take(&mut self, is_all: bool) -> Taken {
        let (now_ns, mut taken) = (monotonic_ns(), std::mem::take(&mut self.taken));
        self.holds.tidy(now_ns);
        let mut ended = std::mem::take(&mut self.ended);
        let processes = self.processes.iter_mut().filter(|_| is_all);
        let live = processes.flat_map(|(&pid, it)| {
            it.threads.iter_mut().map(move |(&tid, it)| (Task { pid, tid }, it, true))
        });
        for (task, thread, is_live) in
            ended.iter_mut().map(|it| (it.0, &mut it.1, false)).chain(live)
        {
            let Settled { waits, queued_ns, unseen_ns } = thread.ledger.settle();
            let (own_tid, name) = (thread.own_tid, &thread.name);
            let unplaced = |reason, ns| Waited {
                task,
                own_tid,
                name: name.clone(),
                place: None,
                reason,
                is_idle: false,
                hold: None,
                ns,
            };
            for (account, ns) in waits {
                if is_live && account.hold.is_some_and(|it| self.holds.is_awaited(it, now_ns)) {
                    thread.ledger.own(account, ns);
                } else if let Account { place, reason: Some(reason), is_idle, hold } = account {
                    let hold = hold.and_then(|it| self.holds.get(it)).cloned();
                    taken.waits.push(Waited {
                        place: Some(place),
                        is_idle,
                        hold,
                        ..unplaced(reason, ns)
                    });
                }
            }
            let rest = [(WaitReason::NoFreeCore, queued_ns), (WaitReason::Other, unseen_ns)];
            taken.waits.extend(
                rest.into_iter().filter(|it| it.1 > 0).map(|(reason, ns)| unplaced(reason, ns)),
            );
        }
        Taken { files: self.files.clone(), ..taken }
    }

    fn look_at_last(&mut self, observer: &mut Observer) {
        std::mem::take(&mut self.queues)
            .into_iter()
            .flatten()
            .for_each(|task| _ = self.look(task, observer));
        self.queues = Default::default();
        for (pid, process) in self.processes.drain() {
            self.ended.extend(process.threads.into_iter().map(|(tid, it)| (Task { pid, tid }, it)));
        }
    }
}
