//! A thread's CPU time outside our own code and outside waits.
//!
//! The kernel's clock takes a system call. A stretch that is too short to hold a switch to another thread
//! and back is measured by the cycle counter alone.

use crate::{arch, sys};
use core::cell::Cell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;
use costscope_wire::TaskEventKind;

const SHORT_NS: u64 = 4000;

#[derive(Default)]
pub struct Stopwatch {
    cycle_ns: Cell<u64>,
    is_stopped: Cell<bool>,
    /// The cycle counter as the last stretch ended.
    cycles: Cell<u64>,
    /// The thread's CPU time as the last stretch ended.
    cpu_ns: Cell<u64>,
    work_ns: Cell<u64>,
    allocated: Cell<(u64, u64)>,
    ticks: Cell<u32>,
    /// At least as many locks as the thread holds.
    pub locks: Cell<u32>,
    /// Whether the running stretch is a wait.
    pub is_waiting: Cell<bool>,
    /// Whether the running stretch follows a yield or a failed try of a lock.
    pub is_spinning: Cell<bool>,
}

impl Stopwatch {
    pub fn reset(&self, cycle_ns: u64) {
        self.cycle_ns.set(cycle_ns);
        self.cpu_ns.set(sys::now_ns(sys::Clock::ThreadCpu));
        self.cycles.set(arch::cycles());
        self.work_ns.set(0);
        self.allocated.set((0, 0));
    }

    /// Ends a stretch, and gives its CPU time.
    #[inline]
    fn lap(&self) -> u64 {
        let now = arch::cycles();
        let cycles = now.wrapping_sub(self.cycles.replace(now));
        let wall_ns = match self.cycle_ns.get() {
            0 => u64::MAX,
            cycle_ns => ((u128::from(cycles) * u128::from(cycle_ns)) >> 32) as u64,
        };
        if wall_ns < SHORT_NS {
            self.cpu_ns.set(self.cpu_ns.get() + wall_ns);
            return wall_ns;
        }
        let cpu_ns = sys::now_ns(sys::Clock::ThreadCpu);
        if cpu_ns == 0 {
            // A seccomp filter forbids asking.
            return if wall_ns == u64::MAX { 0 } else { wall_ns };
        }
        self.cycles.set(arch::cycles());
        cpu_ns.saturating_sub(self.cpu_ns.replace(cpu_ns)).min(wall_ns)
    }

    /// Stops the stopwatch, or gives false if it is stopped already. `is_work` gets the length of
    /// the stretch that ends.
    #[inline]
    pub fn stop(&self, is_work: impl FnOnce(u64) -> bool) -> bool {
        if self.is_stopped.replace(true) {
            return false;
        }
        compiler_fence(SeqCst);
        let ns = self.lap();
        if is_work(ns) {
            self.work_ns.set(self.work_ns.get() + ns);
        }
        self.is_waiting.set(false);
        self.is_spinning.set(false);
        true
    }

    #[inline]
    pub fn start(&self) {
        self.lap();
        compiler_fence(SeqCst);
        self.is_stopped.set(false);
    }

    /// The work, bytes and blocks since the last call, given the total bytes and blocks
    /// `allocated`.
    #[inline]
    pub fn take(&self, allocated: (u64, u64)) -> (u64, u64, u32) {
        let (bytes, blocks) = self.allocated.replace(allocated);
        let blocks = allocated.1.wrapping_sub(blocks).try_into().unwrap_or(u32::MAX);
        self.ticks.set(0);
        (self.work_ns.take(), allocated.0.wrapping_sub(bytes), blocks)
    }

    #[inline]
    pub fn count_lock(&self, kind: TaskEventKind) {
        self.locks.set(self.locks.get().saturating_add_signed(match kind {
            TaskEventKind::Locked | TaskEventKind::LockedShared => 1,
            TaskEventKind::Unlocking => -1,
            _ => 0,
        }));
    }

    /// Counts a tick, and says whether the thread has worked for long without an event.
    pub fn counts_tick(&self) -> bool {
        const LONG: u32 = 8;
        self.ticks.set(self.ticks.get() + 1);
        self.ticks.get() >= LONG && !self.is_waiting.get() && !self.is_stopped.get()
    }
}
