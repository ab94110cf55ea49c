//! From a blocked system call to what it waits for.

use crate::stacks::Task;
use costscope_inspect::stop::Blocked;
use costscope_model::WaitReason::{self, *};
use costscope_retain::Memory;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

fn of_descriptor(Task { pid, tid }: Task, state: char, fd: u64) -> WaitReason {
    /// The major numbers of consoles, serial lines and pseudo-terminals.
    const TERMINALS: [std::ops::Range<u32>; 2] = [4..6, 136..144];
    let path = format!("/proc/{pid}/task/{tid}/fd/{}", fd as i32);
    // The link tells most kinds, and unlike `stat` cannot hang on a file server.
    let Ok(link) = std::fs::read_link(&path) else { return Other };
    let link = link.to_string_lossy();
    let kinds = [
        ("socket:", Socket),
        ("pipe:", Pipe),
        ("anon_inode:[eventfd]", Condition),
        ("anon_inode:[timerfd]", Sleep),
        ("anon_inode:[signalfd]", Signal),
        ("anon_inode:", Events),
    ];
    let is_interruptible = state == 'S';
    match kinds.iter().find(|it| link.starts_with(it.0)) {
        Some(kind) => kind.1,
        None => match is_interruptible.then(|| std::fs::metadata(&path).ok()).flatten() {
            Some(it) if it.file_type().is_fifo() => Pipe,
            Some(it) if TERMINALS.iter().any(|all| all.contains(&rustix::fs::major(it.rdev()))) => {
                Terminal
            }
            _ => File,
        },
    }
}

/// The one descriptor in the sets of a `select`, unless they have more or none.
fn only_selected([count, sets @ .., _, _]: [u64; 6], memory: &dyn Memory) -> Option<u64> {
    let words = (count as u32).min(1024).div_ceil(64) as usize;
    let sets = sets.into_iter().filter(|&it| it != 0).map(|it| memory.words(it, words));
    let all = sets.reduce(|a, b| a.iter().zip(b).map(|(a, b)| a | b).collect())?;
    let first = all.iter().position(|&it| it != 0)?;
    (all.iter().map(|it| it.count_ones()).sum::<u32>() == 1)
        .then(|| 64 * first as u64 + u64::from(all[first].trailing_zeros()))
}

/// The call that a timed wait began as. Once interrupted, it goes on under another number.
pub fn first_number(call: &Blocked, symbol: &str) -> i64 {
    match call.number {
        libc::SYS_restart_syscall if symbol.contains("sleep") => libc::SYS_nanosleep,
        libc::SYS_restart_syscall if symbol.contains("poll") => libc::SYS_poll,
        libc::SYS_restart_syscall => libc::SYS_futex,
        number => number,
    }
}

pub fn is_for_child(number: i64) -> bool {
    use libc::*;
    [SYS_wait4, SYS_waitid, SYS_vfork, SYS_clone, SYS_clone3].contains(&number)
}

/// Gives the reason of any wait but one on a futex, and whether it is how a program waits for work.
/// `state` is the thread's letter in `/proc`.
#[allow(non_upper_case_globals, reason = "these are libc's names")]
pub fn of_call(task: Task, state: char, call: &Blocked, memory: &dyn Memory) -> (WaitReason, bool) {
    use libc::*;
    let [first, second, ..] = call.arguments;
    let reason = match call.number {
        SYS_accept | SYS_accept4 => return (Socket, true),
        SYS_nanosleep | SYS_clock_nanosleep => Sleep,
        SYS_poll | SYS_ppoll if second == 0 => Sleep,
        SYS_select | SYS_pselect6 if first as u32 == 0 => Sleep,
        // A client waits for its one answer in this way, so as to have a timeout.
        SYS_poll | SYS_ppoll if second == 1 => {
            memory.word(first).map_or(Events, |it| of_descriptor(task, state, it))
        }
        SYS_select | SYS_pselect6 => only_selected(call.arguments, memory)
            .map_or(Events, |it| of_descriptor(task, state, it)),
        SYS_poll | SYS_ppoll | SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2
        | SYS_io_uring_enter => Events,
        SYS_read | SYS_readv | SYS_write | SYS_writev | SYS_ioctl | SYS_sendfile | SYS_splice
        | SYS_vmsplice => of_descriptor(task, state, first),
        SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg
        | SYS_connect => Socket,
        SYS_msgrcv | SYS_msgsnd | SYS_mq_timedreceive | SYS_mq_timedsend | SYS_tee => Pipe,
        SYS_flock | SYS_fcntl => Lock,
        SYS_semop | SYS_semtimedop | SYS_futex_waitv => Condition,
        number if is_for_child(number) => Child,
        SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => Signal,
        SYS_open | SYS_openat | SYS_openat2 | SYS_close | SYS_pread64 | SYS_pwrite64
        | SYS_preadv | SYS_pwritev | SYS_preadv2 | SYS_pwritev2 | SYS_fsync | SYS_fdatasync
        | SYS_sync | SYS_syncfs | SYS_sync_file_range | SYS_msync | SYS_stat | SYS_lstat
        | SYS_fstat | SYS_newfstatat | SYS_statx | SYS_access | SYS_getdents64 | SYS_rename
        | SYS_renameat | SYS_renameat2 | SYS_unlink | SYS_unlinkat | SYS_mkdir | SYS_mkdirat
        | SYS_ftruncate | SYS_fallocate | SYS_copy_file_range | SYS_io_getevents | SYS_execve => {
            File
        }
        -1 if matches!(state, 'T' | 't') => Stopped,
        -1 => PageFault,
        _ => Other,
    };
    (reason, reason.is_idle())
}
