//! Taking a snapshot: the threads stand still while the keeper forks.

use crate::arena::{ArenaOffset, birth_time_us, text_of};
use costscope_inspect::stop::{self, SavedRegisters, ThreadHints, TimedWait};
use costscope_inspect::{Obstacle, ProcessMemory, Refusal, ThreadState, namespaces, proc};
use costscope_model::{Caveat, CaveatKind, Retainer};
use costscope_retain::Memory;
use costscope_wire::{self as wire, Impatience, Keeper};
use rustc_hash::FxHashMap;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use rustix::thread::futex;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

/// The process that a snapshot is to be of.
pub struct Subject<'a> {
    /// Missing once the process has died. Its keeper still has its memory.
    pub pid: Option<u32>,
    pub heap_offset: ArenaOffset,
    pub heap: &'a wire::Heap,
    /// The threads that the runtime knows of, oldest first.
    pub threads: Vec<&'a wire::Thread>,
    pub session: &'a wire::Session,
}

/// A fork of the program that never runs. Dropping the snapshot kills that process.
pub struct Snapshot {
    pub pid: u32,
    /// Missing before Linux 5.3, and under some seccomp filters.
    handle: Option<OwnedFd>,
    pub private: u64,
    pub threads: Vec<ThreadState>,
    pub kernel_words: Vec<(Retainer, Vec<u64>)>,
    pub pause: Duration,
    /// When the snapshot was taken, by the clock of the blocks' births.
    pub time_us: u64,
}

struct RuntimeHints<'a> {
    thread: &'a wire::Thread,
    tid: u32,
    impatience: Impatience,
}

impl ThreadHints for RuntimeHints<'_> {
    fn tid(&self) -> u32 {
        self.tid
    }

    fn thread_pointer(&self) -> u64 {
        self.thread.tally.thread_pointer.load(Relaxed)
    }

    fn is_resizing(&self) -> bool {
        self.thread.tally.resizing.load(Acquire) != 0
    }

    fn freeing(&self) -> Option<u64> {
        Some(self.thread.tally.freeing.load(Acquire)).filter(|&it| it != 0)
    }

    fn impatience(&self) -> Impatience {
        self.impatience
    }

    fn latest_timed_wait(&self) -> TimedWait {
        let wire::Tally { wait_end_ns, wait_slot, wait_return, .. } = &self.thread.tally;
        let [end_ns, slot, return_address] =
            [wait_end_ns, wait_slot, wait_return].map(|it| it.load(Relaxed));
        TimedWait { end_ns, slot, return_address }
    }

    fn saved_registers(&self, sp: u64) -> Option<SavedRegisters> {
        let address = self.thread.tally.work_stack.load(Relaxed);
        (address.wrapping_sub(sp) < wire::WORK_STACK_LEN as u64)
            .then_some(SavedRegisters { address, numbers: &wire::SAVED_REGISTERS })
    }
}

/// All that is known of a thread whose process has died.
fn state_of_dead((index, thread): (usize, &&wire::Thread)) -> ThreadState {
    ThreadState {
        name: text_of(&thread.name),
        is_first: index == 0,
        thread_pointer: thread.tally.thread_pointer.load(Relaxed),
        obstacle: Some(Obstacle::Killed),
        ..ThreadState::default()
    }
}

pub enum Failure {
    UnderReaper,
    NoKeeper,
    Fork(io::Error),
    Unreadable(Refusal),
    /// The process has become another program.
    Replaced,
}

impl Failure {
    pub fn caveat(&self) -> Option<Caveat> {
        let why = match self {
            Self::UnderReaper => "one of the processes reaps orphans or has a PID namespace of its own, and would meet the helper that takes snapshots. Those at exit, and those that the program asks for, have them".into(),
            Self::NoKeeper => "the helper that takes snapshots could not start or was killed. Raise `ulimit -u`".into(),
            Self::Fork(error) => format!("a snapshot could not be forked: {error}. Raise `ulimit -u`, or set vm.overcommit_memory to 1"),
            Self::Unreadable(why) => format!("the program's memory cannot be read: {why}"),
            Self::Replaced => return None,
        };
        Some(CaveatKind::NoHolders.says(format!("Some censuses have no retainers, since {why}.")))
    }
}

/// Waits for a futex to reach a number, for as long as the task that is to set it is at work.
fn wait_for(word: &AtomicU32, number: u32, task: u32) -> Option<()> {
    const PATIENCE: Duration = Duration::from_secs(60);
    /// A task that sleeps through this many pauses has done its part, and the program has undone it.
    const MAX_IDLE: u32 = 25;
    let mut idle = 0;
    let (started, pause) = (Instant::now(), futex::Timespec { tv_sec: 0, tv_nsec: 20_000_000 });
    loop {
        match word.load(Acquire) {
            seen if seen == number => return Some(()),
            _ if idle > MAX_IDLE || started.elapsed() > PATIENCE => return None,
            seen if futex::wait(word, futex::Flags::empty(), seen, Some(&pause)).is_ok() => {}
            _ if !proc::is_running(task) => return None,
            _ if proc::stat(task).is_some_and(|it| it.state == 'S') => idle += 1,
            _ => {}
        }
    }
}

fn is_called(pid: u32, name: &str) -> bool {
    proc::stat(pid).is_some_and(|status| status.comm == name)
}

/// Returns the snapshot's id, and its number.
fn fork(keeper: &Keeper, task: u32) -> Result<(u32, u32), Failure> {
    let number = keeper.wanted.fetch_add(1, Release).wrapping_add(1);
    let _ = futex::wake(&keeper.wanted, futex::Flags::empty(), 1);
    wait_for(&keeper.made, number, task).ok_or(Failure::NoKeeper)?;
    let made = keeper.snapshot.load(Relaxed);
    let pid = u32::try_from(made).ok().and_then(|id| namespaces::resolve(task, id));
    // The program can write to this word too, and the process will be killed.
    let pid = pid.filter(|pid| proc::stat(pid).is_some_and(|status| status.ppid as u32 == task));
    let error = || Failure::Fork(io::Error::from_raw_os_error(made.unsigned_abs() as i32));
    Ok((pid.ok_or_else(error)?, number))
}

impl Snapshot {
    pub fn take(subject: &Subject, cycle_ns: u64) -> Result<Self, Failure> {
        let (keeper, private) = (&subject.heap.keeper, subject.heap.private.load(Relaxed));
        let task = keeper.pid.load(Acquire);
        if task == 0 && keeper.only_visits.load(Relaxed) != 0 {
            return Err(Failure::UnderReaper);
        }
        let task = subject.pid.map_or(Some(task), |pid| namespaces::resolve(pid, task));
        let task = task.filter(|&it| is_called(it, "heap-keeper")).ok_or(Failure::NoKeeper)?;
        let (threads, forked, pause) = match subject.pid {
            Some(pid) => {
                let alive = proc::memory(pid).map_or(pid, |(tid, _)| tid);
                let never = AtomicBool::new(false);
                let memory =
                    ProcessMemory::open(alive, &never).map_err(|error| match error.kind() {
                        io::ErrorKind::PermissionDenied if proc::is_running(pid) => {
                            Failure::Unreadable(Refusal::of_reading(alive))
                        }
                        _ => Failure::Replaced,
                    })?;
                if memory.word(private) != Some(subject.heap_offset.0) {
                    return Err(Failure::Replaced);
                }
                let (tids, impatience) =
                    (FxHashMap::from_iter(namespaces::threads(pid)), subject.session.impatience());
                let hints = subject.threads.iter().filter_map(|&thread| {
                    let tid = *tids.get(&thread.tid.load(Relaxed))?;
                    Some(RuntimeHints { thread, tid, impatience })
                });
                let hints: Vec<_> = hints.collect();
                let hints: Vec<_> = hints.iter().map(|it| it as &dyn ThreadHints).collect();
                stop::while_stopped(pid, &hints, &memory, || fork(keeper, task))
            }
            None => (
                subject.threads.iter().enumerate().map(state_of_dead).collect(),
                fork(keeper, task),
                Duration::ZERO,
            ),
        };
        let (pid, number) = forked?;
        let snapshot = Self {
            pid,
            handle: Pid::from_raw(pid as i32)
                .and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok()),
            private,
            threads,
            kernel_words: subject.pid.map(costscope_inspect::kernel_words).unwrap_or_default(),
            pause,
            time_us: birth_time_us(cycle_ns),
        };
        wait_for(&keeper.readable, number, pid).ok_or(Failure::NoKeeper)?;
        // If memory runs out, the snapshot should go before the program does.
        let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
        Ok(snapshot)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let is_sent =
            self.handle.as_ref().is_some_and(|it| pidfd_send_signal(it, Signal::KILL).is_ok());
        if !is_sent && is_called(self.pid, "heap-snapshot") {
            Pid::from_raw(self.pid as i32).map(|pid| kill_process(pid, Signal::KILL));
        }
    }
}
