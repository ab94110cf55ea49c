//! `ptrace`, and the registers of x86-64.

use super::blocked::Blocked;
use crate::proc;
use costscope_binary::Registers;
use nix::sys::ptrace::{self, Options, regset};
use nix::unistd::Pid;
use procfs_core::process::Status;
use rustix::process::{self, WaitId, WaitIdOptions, WaitOptions};

/// The signal that brings the ticks of a profiler's CPU timers. glibc keeps it from the program.
pub const TICK: i32 = 33;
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

fn wait(tid: u32, options: WaitOptions) {
    let options = options | WaitOptions::from_bits_retain(libc::__WALL as u32);
    let waited = |tid| rustix::io::retry_on_intr(|| process::waitpid(Some(tid), options));
    process::Pid::from_raw(tid as i32).map(waited);
}

/// Lets go of a seized thread that has ended.
pub fn reap(tid: u32) {
    wait(tid, WaitOptions::NOHANG);
}

/// Lets a stopped thread go on with a signal, unless it has been killed. `nix` cannot name the real-time ones.
#[allow(unsafe_code)]
fn resume(request: libc::c_uint, tid: u32, signal: i32) -> bool {
    // SAFETY: these requests take a number, and touch no memory of this process.
    unsafe { libc::ptrace(request, tid, 0usize, signal as usize) == 0 }
}

/// A thread that has stopped for its tracer.
#[derive(Clone)]
pub struct Stop {
    pub(super) tid: u32,
    /// The signal that the thread was about to get, or 0.
    pub(super) signal: i32,
    is_at_call: bool,
    /// Whether job control has stopped the whole process.
    pub(super) is_suspended: bool,
    /// Whether the thread has just started another task.
    has_cloned: bool,
    pub(super) general: libc::user_regs_struct,
}

impl Stop {
    /// A seized thread's stop, if that has come. The thread's exit is left for its parent.
    pub fn poll(tid: u32) -> Option<Self> {
        let any_thread = WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        // Taking the stop would also take its signal, which would be lost if we were killed.
        let options =
            WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT | any_thread;
        let waited = process::waitid(WaitId::Pid(process::Pid::from_raw(tid as i32)?), options);
        let status = waited.ok()??.trapping_signal()?;
        let general = ptrace::getregs(task(tid)).ok()?;
        let (is_event, is_at_call) = (status >> 8 != 0, status == AT_CALL);
        let is_suspended = is_event && status & 0xff != libc::SIGTRAP;
        let signal = if is_event || is_at_call { 0 } else { status };
        let has_cloned = status >> 8 == libc::PTRACE_EVENT_CLONE;
        Some(Self { tid, signal, is_at_call, is_suspended, has_cloned, general })
    }

    /// Waits for a thread's next stop. Gives nothing if the thread ends.
    pub fn await_next(tid: u32) -> Option<Self> {
        loop {
            for _ in 0..100 {
                match Self::poll(tid) {
                    None => std::thread::sleep(std::time::Duration::from_micros(1)),
                    stop => return stop,
                }
            }
            proc::stat(tid).filter(|it| !matches!(it.state, 'Z' | 'X'))?;
        }
    }

    /// Has the tasks that this thread starts from now on stop for us too.
    pub fn follow_clones(&self) {
        let _ = ptrace::setoptions(
            task(self.tid),
            Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACECLONE,
        );
    }

    /// The task that the thread has just started.
    pub fn new_task(&self) -> Option<u32> {
        self.has_cloned.then(|| ptrace::getevent(task(self.tid)).ok())?.map(|it| it as u32)
    }

    pub fn set_registers(&mut self, general: libc::user_regs_struct) -> Option<()> {
        self.general = general;
        ptrace::setregs(task(self.tid), general).ok()
    }

    /// Writes whole words, even over code.
    pub fn write_bytes(&self, address: u64, bytes: &[u8]) -> Option<()> {
        let mut words = bytes.as_chunks().0.iter().zip((address..).step_by(8));
        words.try_for_each(|(&word, at)| {
            ptrace::write(task(self.tid), at as *mut _, i64::from_le_bytes(word)).ok()
        })
    }

    /// The thread's seccomp filters. Reading them takes `CAP_SYS_ADMIN`.
    #[allow(unsafe_code)]
    pub fn filters(&self) -> Option<Vec<Vec<u64>>> {
        const GET_FILTER: libc::c_uint = 0x420c;
        let mut all = Vec::new();
        loop {
            let mut filter = vec![0u64; libc::BPF_MAXINSNS as usize];
            // SAFETY: the kernel writes one filter, and none is longer than this buffer.
            let len = unsafe { libc::ptrace(GET_FILTER, self.tid, all.len(), filter.as_mut_ptr()) };
            let Ok(len) = usize::try_from(len) else {
                return (nix::errno::Errno::last() == nix::errno::Errno::ENOENT).then_some(all);
            };
            filter.truncate(len);
            all.push(filter);
        }
    }

    /// The address of the thread's `struct rseq`, if it has one.
    #[allow(unsafe_code)]
    pub fn restartable_sequence(&self) -> Option<u64> {
        const GET_RSEQ_CONFIGURATION: libc::c_uint = 0x420f;
        let mut words = [0u64; 3];
        // SAFETY: the kernel writes at most the length that it is given.
        unsafe {
            libc::ptrace(GET_RSEQ_CONFIGURATION, self.tid, size_of_val(&words), words.as_mut_ptr())
        };
        Some(words[0]).filter(|&it| it != 0)
    }

    /// The signals that the thread blocks. Before Linux 5.0 this would be those of a call like `ppoll`.
    #[allow(unsafe_code)]
    pub fn signal_mask(&self) -> Option<u64> {
        let (system, mut mask) = (rustix::system::uname(), 0u64);
        (!system.release().to_bytes().starts_with(b"4.")).then_some(())?;
        // SAFETY: the kernel writes the eight bytes that it is told of.
        let result =
            unsafe { libc::ptrace(libc::PTRACE_GETSIGMASK, self.tid, 8usize, &raw mut mask) };
        (result == 0).then_some(mask)
    }

    #[allow(unsafe_code)]
    pub fn block_signals(&self) {
        // SAFETY: the kernel reads the eight bytes that it is told of.
        unsafe { libc::ptrace(libc::PTRACE_SETSIGMASK, self.tid, 8usize, &u64::MAX) };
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

    pub fn blocked(&self) -> Blocked {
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

    /// Passes the signal on, and stops again on the way into or out of a system call.
    pub fn step(self) {
        resume(libc::PTRACE_SYSCALL, self.tid, self.signal);
    }

    /// Drops the signal, and stops again on the way into or out of a system call.
    pub fn go_to_call(self) {
        let _ = ptrace::syscall(task(self.tid), None);
    }

    /// A thread that was killed in its stop stays traced, and an `exec` in its process waits until it is reaped.
    pub fn detach(self) {
        let is_first = || proc::read(self.tid, "status").map(|it: Status| it.tgid == it.pid);
        if !resume(libc::PTRACE_DETACH, self.tid, self.signal) && is_first().is_ok_and(|it| !it) {
            wait(self.tid, WaitOptions::empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader, Read};
    use std::process::{Command, Stdio};

    #[test]
    fn a_thread_that_is_killed_in_its_stop_is_reaped() {
        // The tracee is this test again, which waits in a second thread.
        if std::env::var_os("IS_TRACEE").is_some() {
            let waiter = std::thread::spawn(|| std::io::stdin().read(&mut [0]));
            eprintln!("ready");
            return drop(waiter.join());
        }
        let mut tracee = Command::new(std::env::current_exe().unwrap());
        tracee.args(["killed_in_its_stop", "--nocapture"]).env("IS_TRACEE", "1");
        let pipes = tracee.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut tracee = pipes.spawn().unwrap();
        BufReader::new(tracee.stderr.take().unwrap()).read_line(&mut String::new()).unwrap();
        let tid = proc::threads(tracee.id()).into_iter().find(|&it| it != tracee.id()).unwrap();
        seize(tid).unwrap();
        interrupt(tid);
        let stop = Stop::await_next(tid).unwrap();

        tracee.kill().unwrap();
        stop.detach();
        assert!(proc::stat(tid).is_none());
        tracee.wait().unwrap();
    }
}
