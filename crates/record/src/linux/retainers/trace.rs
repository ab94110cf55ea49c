//! `ptrace`, and the registers of x86-64.

#![allow(unsafe_code)]

use super::blocked::Blocked;
use costscope_binary::Registers;
use std::io;

/// DWARF's numbers for the registers that a system call's arguments are in.
pub const ARGUMENTS: [usize; 6] = [5, 4, 1, 10, 8, 9];

const TICK: i32 = 33;

fn request(request: libc::c_uint, tid: u32, data: usize) -> io::Result<()> {
    // SAFETY: each caller's `data` is a number, or the address of what that request reads or writes.
    let result = unsafe { libc::ptrace(request, tid, 0usize, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Attaches to a thread, and lets it run on until it gets a signal.
pub fn seize(tid: u32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE, tid, 0)
}

pub fn interrupt(tid: u32) {
    let _ = request(libc::PTRACE_INTERRUPT, tid, 0);
}

pub struct Stop {
    tid: u32,
    /// The signal that it was about to get, or 0.
    signal: i32,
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
            Some(Self { tid, signal: if is_event { 0 } else { info.si_status() }, general })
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

    pub fn is_in_call(&self) -> bool {
        self.general.orig_rax as i64 >= 0
    }

    /// The call that is about to fail with `EINTR`, perhaps only because the thread was traced.
    pub fn interrupted_call(&self) -> Option<Blocked> {
        let libc::user_regs_struct { orig_rax, rax, rdi, rsi, rdx, r10, r8, r9, rsp, rip, .. } =
            self.general;
        let (number, arguments) = (orig_rax as i64, [rdi, rsi, rdx, r10, r8, r9]);
        (number >= 0
            && number != libc::SYS_close
            && rax as i64 == -i64::from(libc::EINTR)
            && self.signal != TICK)
            .then_some(Blocked { number, arguments, sp: rsp, pc: rip })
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

    pub fn detach(self) {
        let _ = request(libc::PTRACE_DETACH, self.tid, self.signal as usize);
    }
}
