//! `ptrace`, and the registers of x86-64.

#![allow(unsafe_code)]

use super::blocked::Blocked;
use costscope_binary::Registers;
use std::io;

/// DWARF's numbers for the registers that a system call's arguments are in.
pub const ARGUMENTS: [usize; 6] = [5, 4, 1, 10, 8, 9];

const TICK: i32 = 33;
/// What a stop on the way into or out of a system call has in place of a signal.
const AT_CALL: i32 = libc::SIGTRAP | 0x80;

fn request(request: libc::c_uint, tid: u32, data: usize) -> io::Result<()> {
    // SAFETY: each caller's `data` is a number, or the address of what that request reads or writes.
    let result = unsafe { libc::ptrace(request, tid, 0usize, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Attaches to a thread, and lets it run on until it gets a signal.
pub fn seize(tid: u32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE, tid, libc::PTRACE_O_TRACESYSGOOD as usize)
}

pub fn interrupt(tid: u32) {
    let _ = request(libc::PTRACE_INTERRUPT, tid, 0);
}

/// Lets go of a traced thread that has ended.
pub fn reap(tid: u32) {
    // SAFETY: no status is asked for.
    unsafe { libc::waitpid(tid as i32, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
}

pub struct Stop {
    tid: u32,
    /// The signal that it was about to get, or 0.
    signal: i32,
    is_at_call: bool,
    /// Whether job control has stopped the whole process.
    is_suspended: bool,
    general: libc::user_regs_struct,
}

impl Stop {
    /// A seized thread's stop, if it has come. Its exit is left for its parent.
    pub fn poll(tid: u32) -> Option<Self> {
        // SAFETY: both are plain data, which the kernel fills in.
        unsafe {
            let (mut info, mut general): (libc::siginfo_t, libc::user_regs_struct) =
                std::mem::zeroed();
            libc::waitid(
                libc::P_PID,
                tid,
                &mut info,
                libc::WSTOPPED | libc::WNOHANG | libc::__WALL,
            );
            (info.si_pid() != 0).then_some(())?;
            request(libc::PTRACE_GETREGS, tid, &raw mut general as usize).ok()?;
            let is_event = info.si_status() >> 8 != 0;
            let is_at_call = info.si_status() == AT_CALL;
            let is_suspended = is_event && info.si_status() & 0xff != libc::SIGTRAP;
            let signal = if is_event || is_at_call { 0 } else { info.si_status() };
            Some(Self { tid, signal, is_at_call, is_suspended, general })
        }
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
        // SAFETY: plain data.
        let mut vector: libc::user_fpregs_struct = unsafe { std::mem::zeroed() };
        let _ = request(libc::PTRACE_GETFPREGS, self.tid, &raw mut vector as usize);
        let words = vector.xmm_space.as_chunks().0.iter();
        words.map(|&[low, high]| u64::from(high) << 32 | u64::from(low)).collect()
    }

    pub fn call(&self) -> Option<i64> {
        Some(self.general.orig_rax as i64).filter(|&number| number >= 0)
    }

    /// The call that is about to fail with `EINTR`, perhaps only because the thread was traced.
    pub fn interrupted_call(&self) -> Option<Blocked> {
        let libc::user_regs_struct { orig_rax, rax, rdi, rsi, rdx, r10, r8, r9, rsp, rip, .. } =
            self.general;
        let (number, arguments) = (orig_rax as i64, [rdi, rsi, rdx, r10, r8, r9]);
        (number >= 0
            && number != libc::SYS_close
            && rax as i64 == -i64::from(libc::EINTR)
            && !self.is_at_call)
            .then_some(Blocked { number, arguments, sp: rsp, pc: rip })
    }

    /// Whether it is on its way out of a call that a signal handler could make fail.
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

    /// Whether the thread would have met this without the profiler.
    pub fn is_the_programs_own(&self) -> bool {
        // SAFETY: plain data.
        let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
        // glibc uses the same signal, but not with a timer.
        let is_tick = self.signal == TICK
            && request(libc::PTRACE_GETSIGINFO, self.tid, &raw mut info as usize).is_ok()
            && info.si_code == libc::SI_TIMER;
        self.is_suspended || self.signal != 0 && !is_tick
    }

    pub fn has_tick_pending(&self) -> bool {
        let status = std::fs::read(format!("/proc/{}/status", self.tid)).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let has_tick = |field: &str| {
            let set = status.lines().find_map(|line| line.strip_prefix(field));
            set.and_then(|set| u64::from_str_radix(set.trim(), 16).ok())
                .is_some_and(|set| set >> (TICK - 1) & 1 != 0)
        };
        has_tick("SigPnd:") && !has_tick("SigBlk:")
    }

    /// Has the kernel make the call again, unless a handler of the program's is to run after all.
    pub fn restart(&mut self, fourth_argument: Option<u64>) {
        const RESTART_UNLESS_HANDLED: i64 = 514;
        self.general.rax = -RESTART_UNLESS_HANDLED as u64;
        self.general.r10 = fourth_argument.unwrap_or(self.general.r10);
        let _ = request(libc::PTRACE_SETREGS, self.tid, &raw const self.general as usize);
    }

    pub fn go_on(self) {
        let _ = request(libc::PTRACE_CONT, self.tid, self.signal as usize);
    }

    /// Drops the signal, and stops again on the way into or out of a system call.
    pub fn go_to_call(self) {
        let _ = request(libc::PTRACE_SYSCALL, self.tid, 0);
    }

    pub fn detach(self) {
        let _ = request(libc::PTRACE_DETACH, self.tid, self.signal as usize);
    }
}
