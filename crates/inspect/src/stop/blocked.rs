//! Which blocked system calls can be interrupted and go on, with no sign of it.
//!
//! Any other call would start its timeout afresh, or return with part of its work done.

use super::hints::ThreadHints;
use crate::Obstacle;
use costscope_binary::{PROGRAM_COUNTER, Registers, STACK_POINTER};
use costscope_retain::Memory;
use costscope_wire::Impatience;
use rustix::fs::{Mode, OFlags};
use rustix::net::sockopt::{Timeout, socket_timeout};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr};
use rustix::time::{ClockId, clock_gettime};
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

/// DWARF's numbers for the registers that a system call's arguments are in.
pub(crate) const ARGUMENTS: [usize; 6] = [5, 4, 1, 10, 8, 9];

#[derive(Clone, Copy, PartialEq)]
pub struct Blocked {
    /// -1 if the thread waits for something else, such as a page.
    pub number: i64,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

impl Blocked {
    /// `task` is `PID/task/TID`. Gives nothing for a thread that is running.
    pub fn read(task: &str) -> Option<Self> {
        Self::try_read(task).ok()?
    }

    /// As [`Self::read`], but fails if the thread has gone or may not be looked into.
    pub fn try_read(task: &str) -> std::io::Result<Option<Self>> {
        let mut bytes = [0; 256];
        let len = std::fs::File::open(format!("/proc/{task}/syscall"))?.read(&mut bytes)?;
        Ok(str::from_utf8(&bytes[..len]).ok().and_then(Self::parse))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let values = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let values: Vec<u64> = values.collect::<Option<_>>()?;
        let (arguments, &[sp, pc]) = values.split_last_chunk()?;
        Some(Self { number, arguments: arguments.try_into().unwrap_or_default(), sp, pc })
    }

    /// The registers that are known without a stop.
    pub fn registers(&self) -> Registers {
        let mut registers = Registers::default();
        (registers[STACK_POINTER], registers[PROGRAM_COUNTER]) = (Some(self.sp), Some(self.pc));
        ARGUMENTS
            .into_iter()
            .zip(self.arguments)
            .for_each(|(number, value)| registers[number] = Some(value));
        registers
    }

    /// The address of a timeout that the kernel counts down, and the nanoseconds in its smaller unit.
    pub fn timeout_in_memory(&self) -> Option<(u64, u64)> {
        let (argument, unit_ns) = match self.number {
            libc::SYS_select => (4, 1000),
            libc::SYS_pselect6 => (4, 1),
            libc::SYS_ppoll => (2, 1),
            _ => return None,
        };
        Some((self.arguments[argument], unit_ns)).filter(|&(address, _)| address != 0)
    }

    pub fn is_timed_epoll(&self) -> bool {
        matches!(self.number, libc::SYS_epoll_wait | libc::SYS_epoll_pwait)
            && self.arguments[3] as i32 > 0
    }
}

/// What is left of a call's timeout, if the hints tell when the call began.
fn remaining(
    call: &Blocked,
    hints: Option<&dyn ThreadHints>,
    memory: &dyn Memory,
) -> Option<Duration> {
    /// The stack that glibc's wrapper may use.
    const WRAPPER_FRAMES: u64 = 512;
    let wait = hints?.latest_timed_wait();
    let is_that_call = wait.slot.wrapping_sub(call.sp) < WRAPPER_FRAMES
        && memory.word(wait.slot)? == wait.return_address;
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
    is_that_call.then(|| Duration::from_nanos(wait.end_ns).saturating_sub(now))
}

/// The timeout to restart an `epoll_wait` with.
pub fn remaining_ms(
    call: &Blocked,
    hints: Option<&dyn ThreadHints>,
    memory: &dyn Memory,
) -> Option<u64> {
    let left = remaining(call, hints.filter(|_| call.is_timed_epoll()), memory)?;
    Some((left.as_nanos() as u64).div_ceil(1_000_000).min(call.arguments[3] as u32 as u64))
}

/// The address and the two words of the timeout to restart a `select` or `ppoll` with. The kernel
/// has put there what was left at the stop, and would add the stop to the wait.
pub fn remaining_timeout(
    call: &Blocked,
    hints: Option<&dyn ThreadHints>,
    memory: &dyn Memory,
) -> Option<(u64, [u64; 2])> {
    let (address, unit_ns) = call.timeout_in_memory()?;
    let left = remaining(call, hints, memory)?;
    let left = [left.as_secs(), u64::from(left.subsec_nanos()) / unit_ns];
    Some((address, left.min([memory.word(address)?, memory.word(address.wrapping_add(8))?])))
}

/// What speaks against interrupting a call, if anything does.
pub fn obstacle(
    call: &Blocked,
    pid: u32,
    tid: u32,
    hints: Option<&dyn ThreadHints>,
    memory: &dyn Memory,
) -> Option<Obstacle> {
    use libc::*;
    let [first, _, third, fourth, ..] = call.arguments;
    let waits_for_all = |flags: u64| flags as i32 & MSG_WAITALL != 0;
    let mut obstacle = Obstacle::InCall(call.number);
    let mut is_patient = |bearable| {
        let is_known = || hints.is_some_and(|it| it.impatience() <= bearable);
        reads_patiently(pid, tid, first, |it| is_patient_socket(it)).unwrap_or_else(|| {
            obstacle = Obstacle::OnUnknownSocket;
            is_known()
        })
    };
    #[allow(non_upper_case_globals, reason = "these are libc's names")]
    let can_go_on = match call.number {
        SYS_futex | SYS_futex_waitv | SYS_nanosleep | SYS_clock_nanosleep | SYS_restart_syscall => {
            true
        }
        SYS_poll | SYS_pause | SYS_rt_sigsuspend => true,
        SYS_ppoll | SYS_select | SYS_pselect6 => {
            call.timeout_in_memory().is_none() || remaining(call, hints, memory).is_some()
        }
        SYS_wait4 | SYS_waitid | SYS_flock | SYS_fcntl | SYS_msgrcv | SYS_mq_timedreceive
        | SYS_semop => true,
        SYS_epoll_wait | SYS_epoll_pwait => {
            !call.is_timed_epoll() || remaining_ms(call, hints, memory).is_some()
        }
        SYS_epoll_pwait2 | SYS_semtimedop => fourth == 0,
        SYS_rt_sigtimedwait => third == 0,
        SYS_accept | SYS_accept4 => is_patient(Impatience::Connections),
        SYS_read | SYS_readv => is_patient(Impatience::None),
        SYS_recvfrom => !waits_for_all(fourth) && is_patient(Impatience::None),
        SYS_recvmsg => !waits_for_all(third) && is_patient(Impatience::None),
        _ => false,
    };
    (!can_go_on).then_some(obstacle)
}

/// Whether an interrupted call might return with less than it was waiting for, and no detour could do the rest.
#[allow(non_upper_case_globals, reason = "these are libc's names")]
pub fn would_be_cut_short(call: &Blocked, pid: u32, tid: u32) -> bool {
    use libc::*;
    let [first, _, third, ..] = call.arguments;
    match call.number {
        SYS_recvmmsg | SYS_sendmmsg | SYS_close => true,
        SYS_recvmsg if third as i32 & MSG_WAITALL != 0 => true,
        SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg => {
            let may_gather = || {
                std::fs::read_link(format!("/proc/{tid}/fd/{first}")).is_ok_and(|it| {
                    it.to_str().is_some_and(|it| {
                        ["/dev/tty", "/dev/pts", "socket:"].iter().any(|kind| it.starts_with(kind))
                    })
                })
            };
            may_gather()
                && reads_patiently(pid, tid, first, |it| low_water_mark(it) == 1) == Some(false)
        }
        _ => false,
    }
}

/// Whether a call that was left alone by [`obstacle`] is likely to have been for its timeout.
#[allow(non_upper_case_globals, reason = "these are libc's names")]
pub fn has_timeout(call: &Blocked) -> bool {
    use libc::*;
    matches!(
        call.number,
        SYS_accept
            | SYS_accept4
            | SYS_read
            | SYS_readv
            | SYS_recvfrom
            | SYS_recvmsg
            | SYS_epoll_pwait2
            | SYS_semtimedop
            | SYS_rt_sigtimedwait
            | SYS_io_getevents
    )
}

/// How many bytes a read of the socket waits for.
#[allow(unsafe_code)]
fn low_water_mark(socket: BorrowedFd) -> i32 {
    let (mut bytes, mut len) = (0i32, 4);
    let (fd, value) = (socket.as_raw_fd(), (&raw mut bytes).cast());
    // SAFETY: the kernel writes at most `len` bytes.
    unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, &mut len) };
    bytes
}

/// Whether a read of a socket has no timeout, and returns with its first byte.
pub fn is_patient_socket(socket: impl AsFd) -> bool {
    socket_timeout(&socket, Timeout::Recv) == Ok(None) && low_water_mark(socket.as_fd()) == 1
}

/// As [`is_patient_socket`], of any descriptor of a thread. Gives nothing for a socket that we may not have.
fn reads_patiently(pid: u32, tid: u32, fd: u64, of_socket: fn(BorrowedFd) -> bool) -> Option<bool> {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    /// The major numbers of the terminals under /dev/pts, which can be opened again without harm.
    const PSEUDO_TERMINALS: std::ops::Range<u32> = 136..144;
    // Once the first thread has ended, the descriptors can be reached only through another.
    let path = format!("/proc/{pid}/task/{tid}/fd/{}", fd as i32);
    let Ok(metadata) = std::fs::metadata(&path) else { return Some(false) };
    let copy = || {
        let open = |id: u32, flags| pidfd_open(Pid::from_raw(id as i32)?, flags).ok();
        // Linux 6.9 was the first to have a handle for one thread.
        let of_thread = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
        let owner = open(tid, of_thread).or_else(|| open(pid, PidfdFlags::empty()))?;
        pidfd_getfd(owner, fd as i32, PidfdGetfdFlags::empty()).ok()
    };
    let reopen = || {
        let flags = OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let is_harmless = PSEUDO_TERMINALS.contains(&rustix::fs::major(metadata.rdev()));
        is_harmless.then(|| rustix::fs::open(&path, flags, Mode::empty()).ok())?
    };
    let kind = metadata.file_type();
    Some(if kind.is_socket() {
        of_socket(copy()?.as_fd())
    } else if kind.is_char_device() {
        copy().or_else(reopen).and_then(|device| tcgetattr(device).ok()).is_some_and(|modes| {
            let [least, time] =
                [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME].map(|it| modes.special_codes[it]);
            modes.local_modes.contains(LocalModes::ICANON) || least <= 1 && time == 0
        })
    } else {
        kind.is_fifo()
            || std::fs::read_link(&path)
                .is_ok_and(|it| it.to_string_lossy().starts_with("anon_inode:"))
    })
}
