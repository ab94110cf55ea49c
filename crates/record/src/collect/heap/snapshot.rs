//! Taking a snapshot: the threads stand still while the keeper forks.

use crate::arena::{ArenaOffset, birth_time_us, text_of};
use costscope_inspect::stop::{self, SavedRegisters, ThreadHints, TimedWait};
use costscope_inspect::{Obstacle, ProcessMemory, ThreadState, proc};
use costscope_model::{Caveat, CaveatKind, Retainer};
use costscope_retain::Memory;
use costscope_wire::{self as wire, Keeper};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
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
}

/// A fork of the program that never runs. Dropping the snapshot kills that process.
pub struct Snapshot {
    pub pid: u32,
    handle: OwnedFd,
    pub private: u64,
    pub threads: Vec<ThreadState>,
    pub kernel_words: Vec<(Retainer, Vec<u64>)>,
    pub pause: Duration,
    /// When the snapshot was taken, by the clock of the blocks' births.
    pub time_us: u64,
}

struct RuntimeHints<'a>(&'a wire::Thread);

impl ThreadHints for RuntimeHints<'_> {
    fn tid(&self) -> u32 {
        self.0.tid.load(Relaxed)
    }

    fn thread_pointer(&self) -> u64 {
        self.0.tally.thread_pointer.load(Relaxed)
    }

    fn is_resizing(&self) -> bool {
        self.0.tally.resizing.load(Acquire) != 0
    }

    fn latest_timed_wait(&self) -> TimedWait {
        let wire::Tally { wait_end_ns, wait_slot, wait_return, .. } = &self.0.tally;
        let [end_ns, slot, return_address] =
            [wait_end_ns, wait_slot, wait_return].map(|it| it.load(Relaxed));
        TimedWait { end_ns, slot, return_address }
    }

    fn saved_registers(&self, sp: u64) -> Option<SavedRegisters> {
        let address = self.0.tally.work_stack.load(Relaxed);
        (address.wrapping_sub(sp) < wire::WORK_STACK_LEN as u64)
            .then_some(SavedRegisters { address, numbers: &wire::SAVED_REGISTERS })
    }
}

/// All that is known of a thread whose process has died.
fn state_of_dead((index, thread): (usize, &&wire::Thread)) -> ThreadState {
    ThreadState {
        name: text_of(&thread.name),
        is_first: index == 0,
        thread_pointer: RuntimeHints(thread).thread_pointer(),
        obstacle: Some(Obstacle::Killed),
        ..ThreadState::default()
    }
}

pub enum Failure {
    UnderReaper,
    NoKeeper,
    Fork(io::Error),
    Unreadable(io::Error),
    /// The process has become another program.
    Replaced,
}

impl Failure {
    pub fn caveat(&self) -> Option<Caveat> {
        let why = match self {
            Self::UnderReaper => "one of the processes reaps orphans, and would meet the helper that takes snapshots. Those at exit, and those that the program asks for, have them".into(),
            Self::NoKeeper => "the helper that takes snapshots could not start or was killed. It cannot work in another PID namespace; otherwise raise `ulimit -u`".into(),
            Self::Fork(error) => format!("a snapshot could not be forked: {error}. Raise `ulimit -u`, or set vm.overcommit_memory to 1"),
            Self::Unreadable(error) => format!("the program's memory cannot be read: {error}. It must be dumpable, and kernel.yama.ptrace_scope at most 1; or run as root"),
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

/// Returns the snapshot's id, and its number.
fn fork(keeper: &Keeper, task: u32) -> Result<(u32, u32), Failure> {
    let number = keeper.wanted.fetch_add(1, Release).wrapping_add(1);
    let _ = futex::wake(&keeper.wanted, futex::Flags::empty(), 1);
    wait_for(&keeper.made, number, task).ok_or(Failure::NoKeeper)?;
    match keeper.snapshot.load(Relaxed) {
        // The program can write to this word too, and the process will be killed.
        pid @ 1.. if proc::stat(pid).is_some_and(|status| status.ppid as u32 == task) => {
            Ok((pid as u32, number))
        }
        error => Err(Failure::Fork(io::Error::from_raw_os_error(error.unsigned_abs() as i32))),
    }
}

impl Snapshot {
    pub fn take(subject: &Subject, cycle_ns: u64) -> Result<Self, Failure> {
        let (keeper, private) = (&subject.heap.keeper, subject.heap.private.load(Relaxed));
        let task = keeper.pid.load(Acquire);
        if task == 0 && keeper.only_visits.load(Relaxed) != 0 {
            return Err(Failure::UnderReaper);
        } else if proc::stat(task).is_none_or(|status| status.comm != "heap-keeper") {
            return Err(Failure::NoKeeper);
        }
        let (threads, forked, pause) = match subject.pid {
            Some(pid) => {
                let alive = proc::memory(pid).map_or(pid, |(tid, _)| tid);
                let never = AtomicBool::new(false);
                let memory =
                    ProcessMemory::open(alive, &never).map_err(|error| match error.kind() {
                        io::ErrorKind::PermissionDenied if proc::is_running(pid) => {
                            Failure::Unreadable(error)
                        }
                        _ => Failure::Replaced,
                    })?;
                if memory.word(private) != Some(subject.heap_offset.0) {
                    return Err(Failure::Replaced);
                }
                let hints: Vec<_> = subject.threads.iter().copied().map(RuntimeHints).collect();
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
        let handle = Pid::from_raw(pid as i32).ok_or(rustix::io::Errno::SRCH);
        let handle = handle.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()));
        let snapshot = Self {
            pid,
            handle: handle.map_err(|error| Failure::Unreadable(error.into()))?,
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
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
    }
}
