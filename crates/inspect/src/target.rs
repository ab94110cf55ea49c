//! What a survey of the heap is taken from.

use crate::proc::{self, Mapping};
use crate::{ProcessMemory, Refusal};
use costscope_binary::{CALLEE_SAVED, PROGRAM_COUNTER, Registers, STACK_POINTER};
use costscope_model::{CallId, ProcessAddr, Retainer};
use costscope_retain::{Blocks, Memory, Module};
use std::ops::Range;

/// A process at one moment.
pub trait Target {
    fn memory(&self) -> &dyn Memory;
    /// The mappings in order of address, unless the target is gone.
    fn mappings(&self) -> Option<Vec<Mapping>>;
    /// The threads, oldest first.
    fn threads(&self) -> &[ThreadState];
    /// The words that the kernel keeps for the process, each list with what keeps it.
    fn kernel_words(&self) -> &[(Retainer, Vec<u64>)] {
        &[]
    }
}

/// Whatever knows which memory a target has allocated.
pub trait BlockSource {
    /// Is called once, so that a source can give up what it has.
    fn blocks(&self, memory: &dyn Memory) -> Blocks;
    /// The anonymous memory that the program got from the kernel, and not from its allocator.
    fn own_mappings(&self, memory: &dyn Memory) -> Vec<OwnMapping>;
}

/// Memory outside the heap that may hold blocks.
pub enum OwnMapping {
    /// A result of `mmap`, with the return address and the stack of that call.
    Mapped { range: Range<u64>, caller: ProcessAddr, call: CallId },
    /// Memory that nobody saw being made, and that no allocator or thread is known to have.
    Found(Range<u64>),
    /// The argument of a thread that has yet to start.
    ThreadArgument(Range<u64>),
}

pub struct LoadedModule {
    pub module: Module,
    /// The address of the loader's `link_map` for the module.
    pub link_map: u64,
    /// Whether the module is an allocator, whose mappings hold no block alive.
    pub is_allocator: bool,
}

#[derive(Clone, Default)]
pub struct ThreadState {
    pub tid: u32,
    pub name: String,
    pub is_first: bool,
    pub thread_pointer: u64,
    pub registers: Registers,
    pub vector_words: Vec<u64>,
    /// The number of the system call that the thread is in.
    pub call: Option<i64>,
    /// Why not all that the thread holds can be found.
    pub obstacle: Option<Obstacle>,
    pub waits_for_profiler: bool,
    /// The block that the thread is about to free.
    pub freeing: Option<u64>,
}

impl ThreadState {
    /// Drops the registers that a callee may change. As a thread calls `exit`, they are all stale.
    pub fn drop_scratch_registers(&mut self) {
        let is_kept = |number| {
            CALLEE_SAVED.contains(&number) || [STACK_POINTER, PROGRAM_COUNTER].contains(&number)
        };
        for (number, register) in self.registers.iter_mut().enumerate() {
            *register = register.filter(|_| is_kept(number));
        }
    }
}

#[derive(Clone, Copy)]
pub enum Obstacle {
    /// A stop would change the system call with this number.
    InCall(i64),
    /// As `InCall`, if the socket has a timeout, which we may not ask.
    OnUnknownSocket,
    Refused(Refusal),
    Slow,
    Resizing,
    Allocating,
    Starting,
    InTick,
    Killed,
}

impl std::fmt::Display for Obstacle {
    /// Goes on from the thread's name.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match *self {
            Self::InCall(number) => {
                let call = call_name(number).map_or(format!("system call {number}"), String::from);
                return write!(out, "was in {call}, which a stop would have disturbed");
            }
            Self::OnUnknownSocket => "was waiting on a socket that may have a timeout, and pidfd_getfd, which would tell, is refused (it needs Linux 5.6 and, in Docker, --cap-add SYS_PTRACE)",
            Self::Refused(why) => return write!(out, "could not be stopped, since {why}"),
            Self::Slow => "did not stop in time",
            Self::Resizing => "stayed inside realloc",
            Self::Allocating => "was inside its allocator, with blocks on their way",
            Self::Starting => "was just starting",
            Self::InTick => "was taking a sample",
            Self::Killed => "had been killed, and its registers were gone",
        })
    }
}

/// The name of a call that threads often wait in.
pub(crate) fn call_name(number: i64) -> Option<&'static str> {
    macro_rules! names {
        ($($call:ident)*) => { [$((libc::$call, stringify!($call))),*] };
    }
    let names = names!(
        SYS_read SYS_readv SYS_recvfrom SYS_recvmsg SYS_recvmmsg SYS_accept SYS_accept4 SYS_connect
        SYS_write SYS_writev SYS_sendto SYS_sendmsg SYS_sendfile SYS_splice SYS_openat SYS_ioctl
        SYS_select SYS_pselect6 SYS_ppoll SYS_epoll_wait SYS_epoll_pwait SYS_epoll_pwait2
        SYS_rt_sigtimedwait SYS_semtimedop SYS_io_getevents SYS_io_uring_enter SYS_futex SYS_futex_waitv
        SYS_nanosleep SYS_clock_nanosleep SYS_poll SYS_pause SYS_rt_sigsuspend SYS_wait4 SYS_waitid SYS_flock
        SYS_fcntl SYS_msgrcv SYS_mq_timedreceive SYS_semop SYS_pread64 SYS_pwrite64 SYS_fsync SYS_fdatasync
        SYS_sched_yield SYS_mmap SYS_munmap SYS_madvise SYS_brk SYS_close SYS_kill SYS_tgkill SYS_vfork SYS_clone
    );
    names.into_iter().find(|&(known, _)| known == number)?.1.strip_prefix("SYS_")
}

/// A process whose memory stands still: a fork of the program that never runs.
pub struct FrozenProcess<'a> {
    pub memory: ProcessMemory<'a>,
    /// The program's threads as they were at the fork.
    pub threads: &'a [ThreadState],
    pub kernel_words: &'a [(Retainer, Vec<u64>)],
}

impl Target for FrozenProcess<'_> {
    fn memory(&self) -> &dyn Memory {
        &self.memory
    }

    fn mappings(&self) -> Option<Vec<Mapping>> {
        proc::mappings(self.memory.pid).ok()
    }

    fn threads(&self) -> &[ThreadState] {
        self.threads
    }

    fn kernel_words(&self) -> &[(Retainer, Vec<u64>)] {
        self.kernel_words
    }
}
