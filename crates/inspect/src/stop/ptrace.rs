//! `ptrace`, and the registers of x86-64.

use super::blocked::Blocked;
use crate::proc;
use costscope_binary::Registers;
use nix::sys::ptrace::{self, Options, regset};
use nix::unistd::Pid;
use rustix::process::{self, WaitId, WaitIdOptions, WaitOptions};

/// DWARF's numbers for the registers that a system call's arguments are in.
pub const ARGUMENTS: [usize; 6] = [5, 4, 1, 10, 8, 9];

/// The signal that brings the ticks of a profiler's CPU timers. glibc keeps it from the program.
const TICK: i32 = 33;
/// What a stop on the way into or out of a system call has in place of a signal.
const AT_CALL: i32 = libc::SIGTRAP | 0x80;

fn task(tid: u32) -> Pid {
    Pid::from_raw(tid as i32)
}

/// Attaches to a thread, and lets it run on until it gets a signal.
pub fn seize(tid: u32) -> nix::Result<()> {
    ptrace::seize(task(tid), Options::PTRACE_O_TRACESYSGOOD)
}

/// Whether a seccomp filter of ours refuses the call. The kernel itself would find no such process.
pub fn is_ptrace_filtered() -> bool {
    ptrace::interrupt(task(i32::MAX as u32)) != Err(nix::errno::Errno::ESRCH)
}

pub fn interrupt(tid: u32) {
    let _ = ptrace::interrupt(task(tid));
}

/// Lets go of a seized thread that has ended.
pub fn reap(tid: u32) {
    let options = WaitOptions::NOHANG | WaitOptions::from_bits_retain(libc::__WALL as u32);
    process::Pid::from_raw(tid as i32).map(|tid| process::waitpid(Some(tid), options));
}

/// Lets a stopped thread go on with a signal. `nix` cannot name the real-time ones.
#[allow(unsafe_code)]
fn resume(request: libc::c_uint, tid: u32, signal: i32) {
    // SAFETY: these requests take a number, and touch no memory of this process.
    unsafe { libc::ptrace(request, tid, 0usize, signal as usize) };
}

/// A thread that has stopped for its tracer.
pub struct Stop {
    tid: u32,
    /// The signal that the thread was about to get, or 0.
    signal: i32,
    is_at_call: bool,
    /// Whether job control has stopped the whole process.
    is_suspended: bool,
    general: libc::user_regs_struct,
}

impl Stop {
    /// A seized thread's stop, if that has come. The thread's exit is left for its parent.
    pub fn poll(tid: u32) -> Option<Self> {
        let any_thread = WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | any_thread;
        let waited = process::waitid(WaitId::Pid(process::Pid::from_raw(tid as i32)?), options);
        let status = waited.ok()??.trapping_signal()?;
        let general = ptrace::getregs(task(tid)).ok()?;
        let (is_event, is_at_call) = (status >> 8 != 0, status == AT_CALL);
        let is_suspended = is_event && status & 0xff != libc::SIGTRAP;
        let signal = if is_event || is_at_call { 0 } else { status };
        Some(Self { tid, signal, is_at_call, is_suspended, general })
    }

    pub fn registers(&self) -> Registers {
        let libc::user_regs_struct {
            rax,
            rdx,
            rcx,
            rbx,
            rsi,
            rdi,
            rbp,
            rsp,
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rip,
            ..
        } = self.general;
        [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
            .map(Some)
    }

    pub fn thread_pointer(&self) -> u64 {
        self.general.fs_base
    }

    pub fn vector_words(&self) -> Vec<u64> {
        let Ok(vector) = ptrace::getregset::<regset::NT_PRFPREG>(task(self.tid)) else {
            return Vec::new();
        };
        let words = vector.xmm_space.as_chunks().0.iter();
        words.map(|&[low, high]| u64::from(high) << 32 | u64::from(low)).collect()
    }

    pub fn call(&self) -> Option<i64> {
        Some(self.general.orig_rax as i64).filter(|&number| number >= 0)
    }

    fn blocked(&self) -> Blocked {
        let libc::user_regs_struct { orig_rax, rdi, rsi, rdx, r10, r8, r9, rsp, rip, .. } =
            self.general;
        Blocked {
            number: orig_rax as i64,
            arguments: [rdi, rsi, rdx, r10, r8, r9],
            sp: rsp,
            pc: rip,
        }
    }

    /// The call that is about to fail with `EINTR`, perhaps only because the thread was seized.
    pub fn interrupted_call(&self) -> Option<Blocked> {
        let fails = self.general.rax as i64 == -i64::from(libc::EINTR) && !self.is_at_call;
        self.call().filter(|&number| fails && number != libc::SYS_close).map(|_| self.blocked())
    }

    /// The call that the kernel is about to make, or to make again.
    pub fn coming_call(&self) -> Option<Blocked> {
        (self.is_cut_off() || self.is_entering_call()).then(|| self.blocked())
    }

    pub fn write(&self, address: u64, words: [u64; 2]) {
        for (at, word) in [address, address.wrapping_add(8)].into_iter().zip(words) {
            let _ = ptrace::write(task(self.tid), at as *mut _, word as i64);
        }
    }

    /// Whether the thread is on its way out of a call that a signal handler could make fail.
    pub fn is_cut_off(&self) -> bool {
        const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
        let result = self.general.rax as i64;
        self.call().is_some() && (result == -i64::from(libc::EINTR) || RESTARTS.contains(&result))
    }

    pub fn is_entering_call(&self) -> bool {
        self.is_at_call && self.general.rax as i64 == -i64::from(libc::ENOSYS)
    }

    pub fn is_leaving_call(&self) -> bool {
        self.is_at_call && !self.is_entering_call()
    }

    /// Whether the thread would have had this stop's signal without the profiler.
    pub fn is_the_programs_own(&self) -> bool {
        // glibc uses the same signal, but not with a timer.
        let is_tick = self.signal == TICK
            && ptrace::getsiginfo(task(self.tid)).is_ok_and(|it| it.si_code == libc::SI_TIMER);
        self.is_suspended || self.signal != 0 && !is_tick
    }

    pub fn has_tick_pending(&self) -> bool {
        proc::has_signal_due(self.tid, TICK)
    }

    /// Has the kernel make the call again, unless a handler of the program's is to run after all.
    pub fn restart(&mut self, fourth_argument: Option<u64>) {
        const RESTART_UNLESS_HANDLED: i64 = 514;
        self.general.rax = -RESTART_UNLESS_HANDLED as u64;
        self.general.r10 = fourth_argument.unwrap_or(self.general.r10);
        let _ = ptrace::setregs(task(self.tid), self.general);
    }

    pub fn go_on(self) {
        resume(libc::PTRACE_CONT, self.tid, self.signal);
    }

    /// Drops the signal, and stops again on the way into or out of a system call.
    pub fn go_to_call(self) {
        let _ = ptrace::syscall(task(self.tid), None);
    }

    pub fn detach(self) {
        resume(libc::PTRACE_DETACH, self.tid, self.signal);
    }
}
