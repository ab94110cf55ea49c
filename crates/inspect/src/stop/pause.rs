//! Stops a process that has no runtime to help.
//!
//! Each thread is interrupted, unless it waits in a call that cannot go on afterwards.

use super::blocked::{self, Blocked};
use super::detour::{DETOUR_LEN, SCRATCH};
use super::fork::Fork;
use super::helper::{Helper, NoFork, Policy};
use super::naps::{Clocks, Nap};
use super::ptrace::{self, Stop};
use super::rooms::{Padding, rooms};
use super::transfer;
use crate::ranges::Ranges;
use crate::{Obstacle, Refusal, ThreadState, proc};
use costscope_binary::Registers;
use costscope_retain::Memory;
use procfs_core::process::Status;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long the others wait for a thread that is deep in the kernel.
const FOR_INTERRUPT: Duration = Duration::from_millis(100);

const MOMENT: Duration = Duration::from_micros(10);
/// How long they wait for one to leave its allocator.
const FOR_ALLOCATOR: Duration = Duration::from_millis(10);

/// What a pause needs to know of the process's code.
#[derive(Clone)]
pub struct Code {
    pub paddings: Vec<Padding>,
    /// Where a thread may be in the middle of changing the heap.
    pub allocator: Ranges,
}

impl Code {
    /// As much as the modules' headers tell.
    pub fn of(memory: &dyn Memory, mappings: &[proc::Mapping]) -> Self {
        let starts = mappings.iter().filter(|it| it.offset == 0 && it.inode != 0 && !it.is_shared);
        // A program may have mapped a library's file as data.
        let is_code = |end: &std::ops::Range<u64>| {
            mappings.iter().any(|it| it.is_code && it.range.end == end.end)
        };
        let ends = starts.flat_map(|it| crate::modules::code_ends(memory, it.range.start));
        let paddings = ends.filter(is_code).map(|it| Padding::new(memory, it)).collect();
        Self { paddings, allocator: Ranges::default() }
    }
}

pub enum Manner<'m> {
    /// A thread is left alone in a call that cannot go on as it was, and is let run out of its allocator.
    Gentle,
    /// A call may start its timeout afresh. A thread is let run on while the function finds it busy.
    Insistent(&'m mut dyn FnMut(&Registers) -> bool),
}

#[derive(Default)]
struct Tracee {
    /// Whether the thread has been found to be at a good place.
    is_settled: bool,
    name: String,
    /// The call that the thread was in when it was looked at, and its sleep there.
    call: Option<Blocked>,
    nap: Option<Nap>,
    is_interrupted: bool,
    stop: Option<Stop>,
    obstacle: Option<Obstacle>,
}

/// The threads of a process, stopped by the thread that has this. They go on if that thread ends.
pub struct Pause<'a> {
    pid: u32,
    memory: &'a dyn Memory,
    code: &'a Code,
    /// The addresses at which a detour may lie.
    rooms: Option<Vec<u64>>,
    tracees: BTreeMap<u32, Tracee>,
    began: Instant,
    /// The threads as they were at their stop.
    pub threads: Vec<ThreadState>,
    insists: bool,
    /// The threads whose timeouts start afresh.
    pub delayed: Vec<(String, Obstacle)>,
}

impl<'a> Pause<'a> {
    fn new(pid: u32, memory: &'a dyn Memory, code: &'a Code) -> Self {
        Self {
            pid,
            memory,
            code,
            rooms: None,
            tracees: BTreeMap::new(),
            began: Instant::now(),
            threads: Vec::new(),
            insists: false,
            delayed: Vec::new(),
        }
    }

    /// Stops one thread, however long that takes. `own_rooms` are those of its detours, and are cleared once it has left them.
    pub fn of_thread(
        pid: u32,
        tid: u32,
        memory: &'a dyn Memory,
        code: &'a Code,
        own_rooms: &mut Vec<u64>,
    ) -> Self {
        let mut pause = Self::new(pid, memory, code);
        let tracee = pause.interrupt(tid, &mut Clocks::default());
        pause.tracees.extend(tracee.map(|it| (tid, it)));
        while pause.take_stop(tid) {
            std::thread::sleep(MOMENT);
        }
        pause.threads = pause.states();
        let is_outside = |stop: &&mut Stop| {
            own_rooms.iter().all(|it| stop.general.rip.wrapping_sub(*it) >= DETOUR_LEN)
        };
        if let Some(stop) = pause.stop(tid).filter(is_outside) {
            own_rooms.drain(..).for_each(|it| _ = stop.write_bytes(it, &[0; DETOUR_LEN as usize]));
        }
        own_rooms.extend(pause.finish_transfers());
        if pause.threads.is_empty() && tid != pid {
            pause.release_successor();
        }
        pause
    }

    /// Lets go of a seized thread that has called `exec`, and so goes on under its process's id.
    pub(super) fn release_successor(&self) {
        let is_ours = |it: Status| it.tracerpid == rustix::thread::gettid().as_raw_nonzero().get();
        if proc::read(self.pid, "status").is_ok_and(is_ours) {
            ptrace::interrupt(self.pid);
            Stop::await_next(self.pid).into_iter().for_each(Stop::detach);
        }
    }

    pub fn begin(pid: u32, memory: &'a dyn Memory, code: &'a Code) -> Self {
        Self::in_manner(pid, memory, code, Manner::Gentle)
    }

    pub fn in_manner(pid: u32, memory: &'a dyn Memory, code: &'a Code, mut manner: Manner) -> Self {
        let insists = matches!(manner, Manner::Insistent(_));
        let mut pause = Self { insists, ..Self::new(pid, memory, code) };
        let clocks = &mut Clocks::default();
        // A thread that has only just stopped may have started another.
        while let new = Vec::from_iter(
            proc::threads(pid).into_iter().filter(|it| !pause.tracees.contains_key(it)),
        ) && !new.is_empty()
        {
            for tid in new {
                let tracee = pause.interrupt(tid, clocks).unwrap_or_default();
                pause.tracees.insert(tid, tracee);
                pause.take_stop(tid);
            }
            pause.await_stops();
            let stopped = if insists { Instant::now() } else { pause.began };
            while stopped.elapsed() < FOR_ALLOCATOR && pause.let_busy_go_on(&mut manner) {
                pause.await_stops();
            }
            if pause.tracees.values().any(|it| matches!(it.obstacle, Some(Obstacle::Refused(_)))) {
                break;
            }
        }
        pause.threads = pause.states();
        pause.finish_transfers();
        pause
    }

    /// Gives nothing for a thread that has ended, or is one of the kernel's own workers.
    fn interrupt(&mut self, tid: u32, clocks: &mut Clocks) -> Option<Tracee> {
        let path = format!("{}/task/{tid}", self.pid);
        let status = proc::stat(&path).filter(|it| !matches!(it.state, 'Z' | 'X'))?;
        let call = (status.state != 'R').then(|| Blocked::read(&path)).flatten();
        call.is_none_or(|it| it.sp != 0).then_some(())?;
        let mut tracee = Tracee { name: status.comm, call, ..Tracee::default() };
        // A wait for events ends late by the pause at most.
        let may_disturb = |it: &Blocked| {
            status.state == 'S' && !it.is_timed_epoll() && it.timeout_in_memory().is_none()
        };
        tracee.obstacle = call
            .filter(may_disturb)
            .and_then(|it| blocked::obstacle(&it, self.pid, tid, None, self.memory));
        if let Some(call) = call.filter(|_| self.insists)
            && let Some(obstacle) =
                tracee.obstacle.take_if(|_| !blocked::would_be_cut_short(&call, self.pid, tid))
            && blocked::has_timeout(&call)
            && matches!(obstacle, Obstacle::InCall(_))
        {
            self.delayed.push((tracee.name.clone(), obstacle));
        }
        if tracee.obstacle.is_some() {
            return Some(tracee);
        } else if call.is_some_and(|it| it.is_timed_epoll()) {
            tracee.nap = status.processor.and_then(|it| clocks.nap(&path, it as usize));
        }
        if ptrace::seize(tid).is_err() {
            proc::stat(&path).filter(|it| !matches!(it.state, 'Z' | 'X'))?;
            return Some(Tracee {
                obstacle: Some(Obstacle::Refused(Refusal::of_tracing(tid))),
                ..tracee
            });
        }
        ptrace::interrupt(tid);
        Some(Tracee { is_interrupted: true, obstacle: Some(Obstacle::Slow), ..tracee })
    }

    /// Notes a thread's stop, and says whether that has yet to come.
    fn take_stop(&mut self, tid: u32) -> bool {
        let Some(tracee) = self.tracees.get_mut(&tid).filter(|it| it.is_interrupted) else {
            return false;
        };
        let Some(mut stop) = Stop::poll(tid) else {
            if proc::stat(tid).is_none_or(|it| matches!(it.state, 'Z' | 'X')) {
                // The end of our own child is left for whoever waits for its status.
                if proc::stat(tid)
                    .is_none_or(|it| tid != self.pid || it.ppid as u32 != std::process::id())
                {
                    ptrace::reap(tid);
                }
                *tracee = Tracee::default();
            }
            return tracee.is_interrupted;
        };
        // The call is set to go on at once, in case we are killed.
        if stop.interrupted_call().is_some() || must_start_afresh(&stop) {
            stop.restart(None);
        }
        tracee.nap.take_if(|it| !it.has_lasted(&format!("{}/task/{tid}", self.pid)));
        (tracee.is_interrupted, tracee.obstacle, tracee.stop) = (false, None, Some(stop));
        false
    }

    fn take_stops(&mut self) -> bool {
        let awaited =
            Vec::from_iter(self.tracees.iter().filter(|it| it.1.is_interrupted).map(|it| *it.0));
        awaited.into_iter().filter(|&tid| self.take_stop(tid)).count() > 0
    }

    fn await_stops(&mut self) {
        let asked = Instant::now();
        while self.take_stops() && asked.elapsed() < FOR_INTERRUPT {
            std::thread::sleep(MOMENT);
        }
    }

    /// Lets the threads that are at a bad place run for a moment, and says whether there were any.
    fn let_busy_go_on(&mut self, manner: &mut Manner) -> bool {
        use libc::{SYS_brk, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap};
        let maps = |call| {
            [SYS_brk, SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap].contains(&call)
        };
        let mut is_busy = |stop: &mut Stop| match manner {
            _ if stop.is_suspended => false,
            Manner::Gentle => {
                stop.signal == 0
                    && stop.call().is_none_or(maps)
                    && self.code.allocator.around(stop.general.rip).is_some()
            }
            Manner::Insistent(is_busy) => {
                stop.signal != 0
                    || transfer::remainder(stop, self.memory, 0).is_none()
                        && is_busy(&stop.registers())
            }
        };
        let mut busy = Vec::new();
        for (&tid, tracee) in self.tracees.iter_mut().filter(|it| !it.1.is_settled) {
            tracee.is_settled = tracee.stop.is_some();
            if let Some(stop) = tracee.stop.take_if(&mut is_busy) {
                tracee.is_settled = false;
                (tracee.is_interrupted, tracee.obstacle) = (true, Some(Obstacle::Slow));
                stop.go_on();
                busy.push(tid);
            }
        }
        if !busy.is_empty() {
            std::thread::sleep(MOMENT);
        }
        busy.iter().for_each(|&tid| ptrace::interrupt(tid));
        !busy.is_empty()
    }

    fn rooms(&mut self) -> &mut Vec<u64> {
        self.rooms.get_or_insert_with(|| {
            // A thread that was not stopped is where the kernel says, if it waits.
            let place = |tid| match self.tracees.get(&tid).and_then(|it| it.stop.as_ref()) {
                Some(stop) => Some(stop.general.rip),
                None => Blocked::read(&format!("{}/task/{tid}", self.pid)).map(|it| it.pc),
            };
            let places = Vec::from_iter(proc::threads(self.pid).into_iter().map(place));
            rooms(&self.code.paddings, self.memory, &places)
        })
    }

    /// Gives the rooms that this has taken.
    fn finish_transfers(&mut self) -> Vec<u64> {
        let (memory, mut taken) = (self.memory, Vec::new());
        let cut = self.tracees.iter().filter(|it| {
            it.1.stop.as_ref().is_some_and(|it| transfer::remainder(it, memory, 0).is_some())
        });
        for tid in Vec::from_iter(cut.map(|it| *it.0)) {
            let room = self.rooms().pop();
            if let Some((stop, room)) =
                self.tracees.get_mut(&tid).and_then(|it| it.stop.as_mut()).zip(room)
            {
                let detour = transfer::remainder(stop, memory, room)
                    .filter(|it| Policy::of(stop).allows_all(it));
                taken.extend(detour.and_then(|it| it.divert(stop)).map(|()| room));
            }
        }
        taken
    }

    fn states(&self) -> Vec<ThreadState> {
        let present =
            self.tracees.iter().filter(|it| it.1.stop.is_some() || it.1.obstacle.is_some());
        let state =
            |(&tid, Tracee { name, call, stop, obstacle, .. }): (&u32, &Tracee)| ThreadState {
                tid,
                name: name.clone(),
                is_first: tid == self.pid,
                thread_pointer: stop.as_ref().map_or(0, Stop::thread_pointer),
                registers: stop
                    .as_ref()
                    .map(Stop::registers)
                    .or(call.map(|it| it.registers()))
                    .unwrap_or_default(),
                vector_words: stop.as_ref().map(Stop::vector_words).unwrap_or_default(),
                call: stop
                    .as_ref()
                    .map_or(call.map(|it| it.number).filter(|&it| it >= 0), Stop::call),
                obstacle: *obstacle,
                ..ThreadState::default()
            };
        let mut threads = Vec::from_iter(present.map(state));
        threads.sort_by_key(|it| !it.is_first);
        threads
    }

    pub(super) fn stop(&mut self, tid: u32) -> Option<&mut Stop> {
        self.tracees.get_mut(&tid)?.stop.as_mut()
    }

    /// Waits for the threads that were deep in the kernel, which would otherwise stop and stay so.
    pub(super) fn await_late_stops(&mut self) {
        while self.tracees.values().any(|it| it.is_interrupted) {
            std::thread::sleep(10 * MOMENT);
            self.release();
        }
    }

    /// A thread that can make calls for us. One that is in a call of its own is the least disturbed.
    pub(super) fn helper(&mut self, tid: Option<u32>) -> Result<Helper<'_>, NoFork> {
        let (memory, room) = (self.memory, *self.rooms().last().ok_or(NoFork::NoRoom)?);
        // A restartable sequence counts on the kernel to see its interruption.
        let is_in_sequence = |stop: &Stop| {
            let section = stop
                .restartable_sequence()
                .and_then(|it| memory.word(it + 8))
                .filter(|&it| it != 0);
            section.is_some_and(|it| matches!(memory.words(it + 8, 2)[..], [start, len] if stop.general.rip.wrapping_sub(start) < len))
        };
        let is_fit = |stop: &&mut Stop| {
            let has_stack =
                memory.word(stop.general.rsp.wrapping_add_signed(SCRATCH[1].into())).is_some();
            has_stack && (stop.call().is_some() || !is_in_sequence(stop))
        };
        let tracees = self.tracees.range_mut(tid.unwrap_or(0)..=tid.unwrap_or(u32::MAX));
        let stops = tracees.filter_map(|it| it.1.stop.as_mut());
        let stop = stops
            .filter(is_fit)
            .min_by_key(|it| (it.signal != 0, it.call().is_none()))
            .ok_or(NoFork::NoThread)?;
        (stop.signal == 0)
            .then_some(Helper { stop, memory, room, holds_signals: false })
            .ok_or(NoFork::Signalled)
    }

    /// Forks a snapshot, which must be settled once the threads have been released.
    pub fn fork(&mut self) -> Result<Fork, NoFork> {
        let pid = self.pid;
        self.helper(None)?.fork(pid)
    }

    /// Ends a snapshot, and says whether it had lasted until then.
    pub fn end_fork(self, fork: Fork) -> bool {
        let (child, has_lasted) = (fork.as_child, fork.end());
        let Some(child) = child else { return has_lasted };
        let is_settled = |_: &usize| {
            let mut pause = Self::begin(self.pid, self.memory, self.code);
            let outcome = pause.helper(None).and_then(|mut it| it.reap(child));
            pause.release();
            outcome != Err(NoFork::Signalled)
        };
        (0..8).find(is_settled);
        has_lasted
    }

    /// Lets the stopped threads go on, and gives the time since the first was stopped. Call this again
    /// now and then, for those that stop late.
    pub fn release(&mut self) -> Duration {
        self.take_stops();
        for tracee in self.tracees.values_mut() {
            let Some(mut stop) = tracee.stop.take() else { continue };
            let is_same = tracee.call == Some(stop.blocked())
                && stop.is_cut_off()
                && forgets_arguments(&stop, self.memory);
            if let Some(nap) = tracee.nap.take().filter(|_| is_same) {
                stop.restart(Some(
                    u64::from(stop.general.r10 as u32)
                        .saturating_sub(nap.since.elapsed().as_millis() as u64),
                ));
            }
            stop.detach();
        }
        self.began.elapsed()
    }
}

/// Whether a filter might punish `restart_syscall`, by which the kernel goes on with a timed wait.
fn must_start_afresh(stop: &Stop) -> bool {
    const WITH_SAVED_STATE: i64 = -516;
    let Blocked { number, arguments, pc, .. } = stop.blocked();
    number >= 0
        && stop.general.rax as i64 == WITH_SAVED_STATE
        && !Policy::of(stop).allows(libc::SYS_restart_syscall, pc, arguments)
}

/// Whether a call is made by a function that then returns, as the C library's do. Inlined code may use
/// the registers of its arguments again.
fn forgets_arguments(stop: &Stop, memory: &dyn Memory) -> bool {
    let next = memory.word(stop.general.rip).unwrap_or(0).to_le_bytes();
    // ret, after at most a pop; or cmp rax, about -4096
    matches!(next, [0xc3, ..] | [0x58..=0x5f, 0xc3, ..] | [0x48, 0x3d, 0 | 1, 0xf0, 0xff, 0xff, ..])
}
