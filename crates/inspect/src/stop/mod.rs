//! Holding a process's threads still, without their noticing.
//!
//! A running thread stops at its next tick, which never comes in the middle of a system call. A blocked
//! one is interrupted if its call can go on as if nothing had happened, and is otherwise left alone.
//! A process without the runtime has no ticks, and is stopped by `Pause`.

mod blocked;
mod detour;
mod fork;
mod helper;
mod hints;
mod naps;
mod pause;
mod ptrace;
mod reaper;
mod rooms;
mod sampler;
mod standstill;
mod transfer;

pub(crate) use blocked::ARGUMENTS;
pub use blocked::{Blocked, is_patient_socket};
pub use helper::NoFork;
pub use hints::{SavedRegisters, ThreadHints, TimedWait};
pub use pause::Code;
pub(crate) use pause::Pause;
pub use ptrace::TICK;
pub(crate) use ptrace::is_ptrace_filtered;
pub(crate) use reaper::Reaper;
pub use rooms::Padding;
pub use sampler::Sampler;
pub use standstill::{Piece, Standstill};

use crate::memory::ProcessMemory;
use crate::target::{Obstacle, ThreadState};
use crate::{Refusal, proc};
use costscope_binary::STACK_POINTER;
use ptrace::Stop;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Held while threads are seized. `waitpid` anywhere in this process would take their stops.
pub static SEIZING: Mutex<()> = Mutex::new(());

/// How long to wait for a tick, for `realloc` to finish, and for an interrupt to take effect.
const FOR_TICK: Duration = Duration::from_millis(25);
const FOR_REALLOC: Duration = Duration::from_millis(60);
const FOR_INTERRUPT: Duration = Duration::from_millis(250);
/// How long to wait for a thread to be back in its call. The program is running meanwhile.
const FOR_RETURN: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_micros(100);

#[derive(Default)]
enum Progress {
    #[default]
    Awaited,
    Stopped(Box<Stop>),
    /// The thread was left alone, in this call if any.
    Left(Option<Blocked>, Obstacle),
    Gone,
}

#[derive(Default)]
struct Tracee<'a> {
    tid: u32,
    name: String,
    hints: Option<&'a dyn ThreadHints>,
    is_seized: bool,
    /// The thread's user time, in hundredths of a second, when it was first seen awake.
    awake_at: Option<u64>,
    interrupted: Option<Instant>,
    progress: Progress,
}

struct Stopper<'a> {
    pid: u32,
    memory: &'a ProcessMemory<'a>,
    started: Instant,
}

/// Runs `work` while the threads stand still. `known` has the hints for those that have any, oldest
/// first. Returns the threads in that order, what `work` gave, and how long any thread stood still.
pub fn while_stopped<T: Send>(
    pid: u32,
    known: &[&dyn ThreadHints],
    memory: &ProcessMemory,
    work: impl FnOnce() -> T + Send,
) -> (Vec<ThreadState>, T, Duration) {
    let _seizing = SEIZING.lock().unwrap_or_else(PoisonError::into_inner);
    // Only a stopped thread can be detached. The others are let go when their tracer ends.
    let (tracer, outcome) = std::thread::scope(|scope| {
        let stopper = Stopper { pid, memory, started: Instant::now() };
        let _reaper = Reaper::start(pid);
        let tracer = scope.spawn(move || (rustix::thread::gettid(), stopper.run(known, work)));
        tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    while std::path::Path::new(&format!("/proc/self/task/{}", tracer.as_raw_nonzero())).exists() {
        std::thread::yield_now();
    }
    outcome
}

impl Stopper<'_> {
    fn run<T>(
        &self,
        known: &[&dyn ThreadHints],
        work: impl FnOnce() -> T,
    ) -> (Vec<ThreadState>, T, Duration) {
        let known = known.iter().enumerate();
        let known: FxHashMap<_, _> = known.map(|(age, &it)| (it.tid(), (age, it))).collect();
        let (mut tasks, mut first_stop) = (BTreeMap::new(), None);
        let mut was_settled = false;
        loop {
            // A thread that has only just stopped may have started another.
            let count = tasks.len();
            for tid in proc::threads(self.pid) {
                let (age, hints) = known.get(&tid).copied().unzip();
                let task = Tracee { tid, hints, ..Tracee::default() };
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
        for Tracee { tid, hints, progress, .. } in tasks.into_values() {
            match progress {
                Progress::Stopped(stop) if stop.is_cut_off() && !stop.is_the_programs_own() => {
                    self.resume(*stop, hints, Stop::go_to_call);
                    escorted.push((tid, hints, false));
                }
                Progress::Stopped(stop) => self.resume(*stop, hints, Stop::detach),
                _ => {}
            }
        }
        let pause = first_stop.map_or(Duration::ZERO, |since| since.elapsed());
        self.escort(escorted);
        (threads, outcome, pause)
    }

    /// Sees threads back into their calls, and drops their ticks until then. Being stopped costs them
    /// CPU time, and the handler of a tick would make `poll` or `nanosleep` fail with `EINTR`.
    fn escort(&self, mut threads: Vec<(u32, Option<&dyn ThreadHints>, bool)>) {
        let started = Instant::now();
        while threads.iter().any(|&(.., is_back)| !is_back) && started.elapsed() < FOR_RETURN {
            std::thread::sleep(POLL);
            threads.retain_mut(|(tid, hints, is_back)| {
                let Some(stop) = Stop::poll(*tid) else {
                    return *is_back || proc::stat(*tid).is_some_and(|it| it.state != 'Z');
                };
                let has_returned = (*is_back || stop.is_leaving_call()) && !stop.is_cut_off();
                if has_returned || stop.is_the_programs_own() {
                    self.resume(stop, *hints, Stop::detach);
                    return false;
                }
                *is_back = stop.is_entering_call() && !stop.has_tick_pending();
                // Detaching here would interrupt the call once more.
                self.resume(stop, *hints, if *is_back { Stop::go_on } else { Stop::go_to_call });
                true
            });
        }
    }

    fn resume(&self, mut stop: Stop, hints: Option<&dyn ThreadHints>, how: fn(Stop)) {
        if let Some(call) = stop.interrupted_call() {
            stop.restart(blocked::remaining_ms(&call, hints, self.memory));
        }
        let timeout = |call| blocked::remaining_timeout(&call, hints, self.memory);
        if let Some((address, words)) = stop.coming_call().and_then(timeout) {
            stop.write(address, words);
        }
        how(stop);
    }

    fn advance(&self, task: &mut Tracee) {
        if matches!(task.progress, Progress::Stopped(_) | Progress::Gone) {
            return;
        }
        if let Some(stop) = task.is_seized.then(|| Stop::poll(task.tid)).flatten() {
            task.interrupted = None;
            task.progress = if is_resizing(task) && self.started.elapsed() < FOR_REALLOC {
                self.resume(stop, task.hints, Stop::go_on);
                Progress::Awaited
            } else {
                Progress::Stopped(stop.into())
            };
            return;
        }
        let path = format!("{}/task/{}", self.pid, task.tid);
        let Some(status) = proc::stat(&path).filter(|status| !matches!(status.state, 'Z' | 'X'))
        else {
            task.progress = Progress::Gone;
            return;
        };
        task.name = status.comm;
        let call = (status.state != 'R').then(|| Blocked::read(&path)).flatten();
        let is_asleep = status.state == 'S' && call.is_some();
        let obstacle = call
            .filter(|_| is_asleep && task.interrupted.is_none())
            .and_then(|call| blocked::obstacle(&call, self.pid, task.tid, task.hints, self.memory));
        task.progress = match (task.interrupted, call, obstacle) {
            // The kernel's own workers, such as io_uring's, have no stack in the process.
            (_, Some(call), _) if call.sp == 0 => Progress::Gone,
            (Some(since), call, _) if since.elapsed() > FOR_INTERRUPT => {
                Progress::Left(call, Obstacle::Slow)
            }
            (Some(_), ..) => Progress::Awaited,
            (None, call, Some(obstacle)) => Progress::Left(call, obstacle),
            (None, call, None) if !task.is_seized && ptrace::seize(task.tid).is_err() => {
                if proc::stat(&path).is_some_and(|it| it.state != 'Z') {
                    Progress::Left(call, Obstacle::Refused(Refusal::of_tracing(task.tid)))
                } else {
                    Progress::Gone
                }
            }
            (None, call, None) => {
                task.is_seized = true;
                // A thread that has come through `realloc` needs a tick more than the others do.
                let patience = if is_resizing(task) { FOR_REALLOC } else { FOR_TICK };
                let waited = self.started.elapsed();
                if is_asleep || Self::gets_no_ticks(task, status.utime) && waited >= patience {
                    ptrace::interrupt(task.tid);
                    task.interrupted = Some(Instant::now());
                    Progress::Awaited
                } else if waited > FOR_INTERRUPT {
                    Progress::Left(call, Obstacle::Slow)
                } else {
                    Progress::Awaited
                }
            }
        };
    }

    /// A thread that is awake may be halfway through a `write`, which an interrupt would cut short.
    /// Wall time cannot tell whether its tick is overdue, since it may be waiting for a processor.
    fn gets_no_ticks(task: &mut Tracee, user_time: u64) -> bool {
        const OVERDUE: u64 = 3;
        user_time >= *task.awake_at.get_or_insert(user_time) + OVERDUE
    }

    fn state(&self, task: &Tracee) -> Option<ThreadState> {
        let mut state = ThreadState {
            tid: task.tid,
            name: task.name.clone(),
            is_first: task.tid == self.pid,
            thread_pointer: task.hints.map_or(0, |hints| hints.thread_pointer()),
            freeing: task.hints.and_then(|hints| hints.freeing()),
            ..ThreadState::default()
        };
        match &task.progress {
            Progress::Stopped(stop) => {
                (state.registers, state.thread_pointer) = (stop.registers(), stop.thread_pointer());
                (state.vector_words, state.call) = (stop.vector_words(), stop.call());
                // Of a thread that has only just started, nothing says whether it is resizing.
                state.obstacle = match task.hints {
                    None => Some(Obstacle::Starting),
                    Some(hints) => hints.is_resizing().then_some(Obstacle::Resizing),
                };
            }
            &Progress::Left(Some(call), obstacle) => {
                state.obstacle = Some(obstacle);
                state.registers = call.registers();
            }
            &Progress::Left(None, obstacle) => state.obstacle = Some(obstacle),
            Progress::Awaited => state.obstacle = Some(Obstacle::Slow),
            Progress::Gone => return None,
        }
        let sp = state.registers[STACK_POINTER];
        if let Some(saved) = task.hints.zip(sp).and_then(|(hints, sp)| hints.saved_registers(sp)) {
            let is_loaded = saved.load(self.memory, &mut state).is_some();
            state.obstacle = state.obstacle.or((!is_loaded).then_some(Obstacle::InTick));
        }
        Some(state)
    }
}

fn is_resizing(task: &Tracee) -> bool {
    task.hints.is_some_and(|hints| hints.is_resizing())
}
