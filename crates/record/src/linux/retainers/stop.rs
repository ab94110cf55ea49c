//! Holding a process's threads still, without their noticing.
//!
//! A running thread stops at its next tick, which never comes in the middle of a system call. A blocked
//! one is interrupted if its call can go on as if nothing had happened, and is otherwise left alone.

use super::blocked::{self, Blocked};
use super::memory::ProcessMemory;
use super::snapshot::Subject;
use super::trace::{self, Stop};
use crate::linux::arena::text_of;
use crate::linux::proc;
use costscope_binary::{PROGRAM_COUNTER, Registers, STACK_POINTER};
use costscope_wire::{self as wire, Tally};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

/// Held while threads are traced. `waitpid` anywhere in this process would take their stops.
pub static TRACING: Mutex<()> = Mutex::new(());

/// How long to wait for a tick, for `realloc` to finish, and for an interrupt to take effect.
const FOR_TICK: Duration = Duration::from_millis(25);
const FOR_REALLOC: Duration = Duration::from_millis(60);
const FOR_INTERRUPT: Duration = Duration::from_millis(250);
/// How long to wait for a thread to be back in its call. The program is running meanwhile.
const FOR_RETURN: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct ThreadState {
    pub name: String,
    pub is_first: bool,
    pub thread_pointer: u64,
    pub registers: Registers,
    pub vector_words: Vec<u64>,
    /// The number of the system call that it is in.
    pub call: Option<i64>,
    /// Whether all that it holds can be found.
    pub is_complete: bool,
}

impl ThreadState {
    pub fn of_dead((index, thread): (usize, &&wire::Thread)) -> Self {
        Self {
            name: text_of(&thread.name),
            is_first: index == 0,
            thread_pointer: thread.tally.thread_pointer.load(Relaxed),
            ..Self::default()
        }
    }
}

#[derive(Default)]
enum Progress {
    #[default]
    Awaited,
    Stopped(Box<Stop>),
    /// Left alone, and in this call if any.
    Left(Option<Blocked>),
    Gone,
}

#[derive(Default)]
struct Task<'a> {
    tid: u32,
    name: String,
    tally: Option<&'a Tally>,
    is_seized: bool,
    /// Its user time when it was first seen awake.
    awake_at: Option<u64>,
    interrupted: Option<Instant>,
    progress: Progress,
}

struct Stopper<'a> {
    pid: u32,
    memory: &'a ProcessMemory<'a>,
    started: Instant,
}

/// Returns the threads, oldest first, what `work` gave, and how long any thread stood still.
pub fn while_stopped<T: Send>(
    pid: u32,
    subject: &Subject,
    memory: &ProcessMemory,
    work: impl FnOnce() -> T + Send,
) -> (Vec<ThreadState>, T, Duration) {
    let _tracing = TRACING.lock().unwrap_or_else(PoisonError::into_inner);
    // Only a stopped thread can be detached. The others are let go when their tracer ends.
    let (tracer, outcome) = std::thread::scope(|scope| {
        let stopper = Stopper { pid, memory, started: Instant::now() };
        let (running, ended) = mpsc::channel::<()>();
        let tracer = scope.spawn(move || {
            let _running = running;
            (rustix::thread::gettid(), stopper.run(subject, work))
        });
        while ended.recv_timeout(FOR_TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
            release_dead_threads(pid);
        }
        tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    while std::path::Path::new(&format!("/proc/self/task/{}", tracer.as_raw_nonzero())).exists() {
        std::thread::yield_now();
    }
    outcome
}

/// `exec` waits for the traced threads that it has killed to be reaped, and the tracer, if it is
/// attaching just then, waits for `exec`.
fn release_dead_threads(pid: u32) {
    let threads = proc::threads(pid).into_iter().filter(|&tid| tid != pid);
    threads.filter(|tid| proc::status(tid).is_some_and(|it| it.state == 'Z')).for_each(trace::reap);
}

impl Stopper<'_> {
    fn run<T>(
        &self,
        subject: &Subject,
        work: impl FnOnce() -> T,
    ) -> (Vec<ThreadState>, T, Duration) {
        let known = subject.threads.iter().enumerate();
        let known: FxHashMap<_, _> =
            known.map(|(age, it)| (it.tid.load(Relaxed), (age, &it.tally))).collect();
        let (mut tasks, mut first_stop) = (BTreeMap::new(), None);
        let mut was_settled = false;
        loop {
            // A thread that has only just stopped may have started another.
            let count = tasks.len();
            for tid in proc::threads(self.pid) {
                let (age, tally) = known.get(&tid).copied().unzip();
                let task = Task { tid, tally, ..Task::default() };
                tasks.entry((age.unwrap_or(usize::MAX), tid)).or_insert(task);
            }
            if was_settled && (tasks.len() == count || self.started.elapsed() > FOR_INTERRUPT) {
                break;
            }
            tasks.values_mut().for_each(|task| self.advance(task));
            if tasks.values().any(|task| matches!(task.progress, Progress::Stopped(_))) {
                first_stop.get_or_insert_with(Instant::now);
            }
            was_settled = !tasks.values().any(|task| matches!(task.progress, Progress::Awaited));
            if !was_settled {
                std::thread::sleep(POLL);
            }
        }
        let threads = tasks.values().filter_map(|task| self.state(task)).collect();
        let outcome = work();
        let mut escorted = Vec::new();
        for Task { tid, tally, progress, .. } in tasks.into_values() {
            match progress {
                Progress::Stopped(stop) if stop.is_cut_off() && !stop.is_the_programs_own() => {
                    self.resume(*stop, tally, Stop::go_to_call);
                    escorted.push((tid, tally, false));
                }
                Progress::Stopped(stop) => self.resume(*stop, tally, Stop::detach),
                _ => {}
            }
        }
        let pause = first_stop.map_or(Duration::ZERO, |since| since.elapsed());
        self.escort(escorted);
        (threads, outcome, pause)
    }

    /// Sees threads back into their calls, and drops their ticks until then. Being stopped costs them
    /// CPU time, and the handler of a tick would make `poll` or `nanosleep` fail with `EINTR`.
    fn escort(&self, mut threads: Vec<(u32, Option<&Tally>, bool)>) {
        let started = Instant::now();
        while threads.iter().any(|&(.., is_back)| !is_back) && started.elapsed() < FOR_RETURN {
            std::thread::sleep(POLL);
            threads.retain_mut(|(tid, tally, is_back)| {
                let Some(stop) = Stop::poll(*tid) else {
                    return *is_back || proc::status(*tid).is_some_and(|it| it.state != 'Z');
                };
                let has_returned = (*is_back || stop.is_leaving_call()) && !stop.is_cut_off();
                if has_returned || stop.is_the_programs_own() {
                    self.resume(stop, *tally, Stop::detach);
                    return false;
                }
                *is_back = stop.is_entering_call() && !stop.has_tick_pending();
                // Detaching here would interrupt the call once more.
                self.resume(stop, *tally, if *is_back { Stop::go_on } else { Stop::go_to_call });
                true
            });
        }
    }

    fn resume(&self, mut stop: Stop, tally: Option<&Tally>, how: fn(Stop)) {
        if let Some(call) = stop.interrupted_call() {
            stop.restart(blocked::remaining_ms(&call, tally, self.memory));
        }
        how(stop);
    }

    fn advance(&self, task: &mut Task) {
        if matches!(task.progress, Progress::Stopped(_) | Progress::Gone) {
            return;
        }
        if let Some(stop) = task.is_seized.then(|| Stop::poll(task.tid)).flatten() {
            task.interrupted = None;
            task.progress = if is_resizing(task) && self.started.elapsed() < FOR_REALLOC {
                self.resume(stop, task.tally, Stop::go_on);
                Progress::Awaited
            } else {
                Progress::Stopped(stop.into())
            };
            return;
        }
        let path = format!("{}/task/{}", self.pid, task.tid);
        let Some(status) = proc::status(&path).filter(|status| !matches!(status.state, 'Z' | 'X'))
        else {
            task.progress = Progress::Gone;
            return;
        };
        task.name = status.name;
        let call = (status.state != 'R').then(|| Blocked::read(&path)).flatten();
        let is_asleep = status.state == 'S' && call.is_some();
        task.progress = match (task.interrupted, call) {
            // The kernel's own workers, such as io_uring's, have no stack in the process.
            (_, Some(call)) if call.sp == 0 => Progress::Gone,
            (Some(since), call) if since.elapsed() > FOR_INTERRUPT => Progress::Left(call),
            (Some(_), _) => Progress::Awaited,
            (None, Some(call))
                if is_asleep
                    && !blocked::can_go_on(&call, self.pid, task.tid, task.tally, self.memory) =>
            {
                Progress::Left(Some(call))
            }
            (None, call) if !task.is_seized && trace::seize(task.tid).is_err() => {
                if proc::status(&path).is_some_and(|it| it.state != 'Z') {
                    Progress::Left(call)
                } else {
                    Progress::Gone
                }
            }
            (None, call) => {
                task.is_seized = true;
                // A thread that has come through `realloc` needs a tick more than the others do.
                let patience = if is_resizing(task) { FOR_REALLOC } else { FOR_TICK };
                let waited = self.started.elapsed();
                if is_asleep || Self::gets_no_ticks(task, status.user_time) && waited >= patience {
                    trace::interrupt(task.tid);
                    task.interrupted = Some(Instant::now());
                    Progress::Awaited
                } else if waited > FOR_INTERRUPT {
                    Progress::Left(call)
                } else {
                    Progress::Awaited
                }
            }
        };
    }

    /// A thread that is awake may be halfway through a `write`, which an interrupt would cut short.
    /// Wall time cannot tell whether its tick is overdue, since it may be waiting for a processor.
    fn gets_no_ticks(task: &mut Task, user_time: u64) -> bool {
        const OVERDUE: u64 = 3;
        user_time >= *task.awake_at.get_or_insert(user_time) + OVERDUE
    }

    fn state(&self, task: &Task) -> Option<ThreadState> {
        let mut state = ThreadState {
            name: task.name.clone(),
            is_first: task.tid == self.pid,
            thread_pointer: task.tally.map_or(0, |tally| tally.thread_pointer.load(Relaxed)),
            ..ThreadState::default()
        };
        match &task.progress {
            Progress::Stopped(stop) => {
                (state.registers, state.thread_pointer) = (stop.registers(), stop.thread_pointer());
                (state.vector_words, state.call) = (stop.vector_words(), stop.call());
                // Of a thread that has only just started, nothing says whether it is resizing.
                state.is_complete = task.tally.is_some() && !is_resizing(task);
            }
            Progress::Left(Some(call)) => {
                (state.registers[STACK_POINTER], state.registers[PROGRAM_COUNTER]) =
                    (Some(call.sp), Some(call.pc));
                trace::ARGUMENTS
                    .into_iter()
                    .zip(call.arguments)
                    .for_each(|(number, value)| state.registers[number] = Some(value));
            }
            Progress::Left(None) | Progress::Awaited => {}
            Progress::Gone => return None,
        }
        Some(state)
    }
}

/// A block is out of the table meanwhile, and what it holds would seem to have leaked.
fn is_resizing(task: &Task) -> bool {
    task.tally.is_some_and(|tally| tally.resizing.load(Acquire) != 0)
}
