//! Stops every thread of a process, so that its code can be changed, and has threads work for us meanwhile.

use super::detour::Argument::{self, Value};
use super::detour::{Detour, continuation};
use super::helper::{Helper, NoFork, Policy};
use super::pause::{Code, Manner, Pause};
use super::ptrace::Stop;
use super::reaper::Reaper;
use crate::{Obstacle, ThreadState, proc};
use costscope_binary::Registers;
use costscope_retain::Memory;
use std::fs::File;
use std::ops::Range;
use std::time::Duration;

/// The threads go on when this is dropped, or when the thread that has it ends.
pub struct Standstill<'a> {
    pid: u32,
    pause: Pause<'a>,
    _reaper: Reaper,
}

/// A part of a file to map.
pub struct Piece {
    pub range: Range<u64>,
    pub is_shared: bool,
}

impl<'a> Standstill<'a> {
    /// Stops the threads that a stop does not disturb, or all if that is none. Other threads may run meanwhile.
    pub fn of_some(pid: u32, memory: &'a dyn Memory, code: &'a Code) -> Self {
        let some =
            Self { pid, _reaper: Reaper::start(pid), pause: Pause::begin(pid, memory, code) };
        if some.threads().iter().any(|it| it.obstacle.is_none()) {
            return some;
        }
        drop(some);
        Self::of_all(pid, memory, code, &mut |_| false)
    }

    /// Stops even a thread whose timeout then starts afresh. One that `is_busy` is let run for some moments more.
    pub fn of_all(
        pid: u32,
        memory: &'a dyn Memory,
        code: &'a Code,
        is_busy: &mut dyn FnMut(&Registers) -> bool,
    ) -> Self {
        Self {
            pid,
            _reaper: Reaper::start(pid),
            pause: Pause::in_manner(pid, memory, code, Manner::Insistent(is_busy)),
        }
    }

    pub fn threads(&self) -> &[ThreadState] {
        &self.pause.threads
    }

    /// A thread that has not been stopped, and why. A refusal comes first.
    pub fn missing(&self) -> Option<(&str, Obstacle)> {
        let missing = self.threads().iter().filter_map(|it| Some((&*it.name, it.obstacle?)));
        missing.min_by_key(|it| !matches!(it.1, Obstacle::Refused(_)))
    }

    /// The threads whose timeouts the stop has started afresh, each with its call.
    pub fn delayed(&self) -> &[(String, Obstacle)] {
        &self.pause.delayed
    }

    /// Where a thread goes on, which for an interrupted call is before its `syscall`, and where it is now.
    pub fn places(&mut self, tid: u32) -> Option<[u64; 2]> {
        self.pause.stop(tid).map(|it| [continuation(&it.general).0, it.general.rip])
    }

    pub fn move_to(&mut self, tid: u32, rip: u64) -> Option<()> {
        let stop = self.pause.stop(tid)?;
        let rax = continuation(&stop.general).1;
        stop.set_registers(libc::user_regs_struct { rip, rax, orig_rax: u64::MAX, ..stop.general })
    }

    /// Whether a thread is about to get a signal.
    pub fn is_due(&mut self, tid: u32, signal: i32) -> bool {
        self.pause.stop(tid).is_some_and(|it| it.signal == signal)
            || proc::has_signal_pending(tid, signal)
    }

    /// The seccomp filters that any of these threads has, unless they cannot be read.
    pub fn filters(&mut self, tids: &[u32]) -> Option<Vec<Vec<u64>>> {
        let mut all = Vec::new();
        for &tid in tids {
            let own = self.pause.stop(tid).map_or(Some(Vec::new()), |it| Policy::filters(it))?;
            all.extend(Vec::from_iter(own.into_iter().filter(|it| !all.contains(it))));
        }
        Some(all)
    }

    pub fn write(&mut self, address: u64, words: &[u64]) -> Option<()> {
        let tid = self.threads().iter().find(|it| it.obstacle.is_none())?.tid;
        let bytes = Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
        self.pause.stop(tid)?.write_bytes(address, &bytes)
    }

    fn helper(&mut self, tid: Option<u32>) -> Result<Helper<'_>, NoFork> {
        Ok(Helper { holds_signals: true, ..self.pause.helper(tid)? })
    }

    /// Has a thread, or any, call a routine that keeps every register. If the routine sets the word at
    /// `waits` to 1 and waits for it to change, its system calls need not stop it.
    pub fn call(
        &mut self,
        tid: Option<u32>,
        routine: u64,
        waits: Option<u64>,
    ) -> Result<(), NoFork> {
        self.helper(tid)?.run_with(&[], waits, |it| it.call_routine(routine), |_| ())
    }

    /// Has the process make a memory file and map two pieces of it. `prepare` gets the file first.
    pub fn map_new_file(
        &mut self,
        name: &str,
        pieces: [Piece; 2],
        mut prepare: impl FnMut(std::io::Result<File>),
    ) -> Result<[u64; 2], NoFork> {
        let (pid, mut helper, mut results) = (self.pid, self.helper(None)?, Vec::new());
        let name = [name.as_bytes(), &[0; 8]].concat();
        let data = Vec::from_iter(name.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
        let text = Value(helper.data_address());
        let add = |detour: &mut Detour| {
            let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
            detour.call(libc::SYS_memfd_create, &[text, Value(flags.into())]);
            for (Piece { range, is_shared }, fd) in
                pieces.iter().zip([Argument::Result, Argument::Fifth])
            {
                let sharing = if *is_shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
                let [access, sharing] =
                    [libc::PROT_READ | libc::PROT_WRITE, sharing].map(|it| Value(it as u64));
                let (len, offset) = (Value(range.end - range.start), Value(range.start));
                detour.call(libc::SYS_mmap, &[Value(0), len, access, sharing, fd, offset]);
            }
            detour.call(libc::SYS_close, &[Argument::Fifth]);
        };
        let watch = |stop: &Stop| {
            let (call, result) =
                (stop.call().filter(|_| stop.is_leaving_call()), stop.general.rax as i64);
            if call == Some(libc::SYS_memfd_create) && result >= 0 {
                let path = format!("/proc/{pid}/task/{}/fd/{result}", stop.tid);
                prepare(File::options().read(true).write(true).open(path));
            }
            results.extend(
                [libc::SYS_memfd_create, libc::SYS_mmap]
                    .map(Some)
                    .contains(&call)
                    .then_some(result),
            );
        };
        helper.run_with(&data, None, add, watch)?;
        match (results.iter().find(|&&it| it < 0), &results[..]) {
            (None, &[_, first, second]) => Ok([first as u64, second as u64]),
            (error, _) => Err(NoFork::Failed(error.map_or(libc::EIO, |it| -it as i32))),
        }
    }

    /// Makes the same call for each of a few ranges, with `third` as its third argument.
    fn for_ranges(&mut self, number: i64, ranges: &[Range<u64>], third: i32) -> Result<(), NoFork> {
        const AT_ONCE: usize = 4;
        let mut error = None;
        for some in ranges.chunks(AT_ONCE) {
            let arguments =
                |it: &Range<u64>| [it.start, it.end - it.start, third as u64].map(Value);
            let add = |detour: &mut Detour| {
                some.iter().for_each(|it| detour.call(number, &arguments(it)))
            };
            self.helper(None)?.run(add, |stop| {
                if stop.is_leaving_call() && stop.general.rax != 0 {
                    error = Some(NoFork::Failed(-(stop.general.rax as i32)));
                }
            })?;
        }
        error.map_or(Ok(()), Err)
    }

    pub fn make_code(&mut self, range: Range<u64>) -> Result<(), NoFork> {
        self.for_ranges(libc::SYS_mprotect, &[range], libc::PROT_READ | libc::PROT_EXEC)
    }

    pub fn unmap(&mut self, ranges: &[Range<u64>]) -> Result<(), NoFork> {
        self.for_ranges(libc::SYS_munmap, ranges, 0)
    }

    /// Lets the threads go on, and gives how long they stood still.
    pub fn release(mut self) -> Duration {
        self.pause.release()
    }
}

impl Drop for Standstill<'_> {
    fn drop(&mut self) {
        self.pause.release();
        self.pause.await_late_stops();
        self.pause.release_successor();
    }
}
