//! Registers, system call numbers and thread-local storage on x86-64.

#![allow(unsafe_code)]

use crate::memory::AtomicRef;
use crate::shadow::Window;
use crate::thread::Thread;
use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

pub const WORD: usize = size_of::<usize>();

/// Registers as DWARF numbers them.
pub mod dwarf {
    pub const FRAME_POINTER: u64 = 6;
    pub const STACK_POINTER: u64 = 7;
    pub const RETURN_ADDRESS: u64 = 16;
}

pub mod number {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const CLOSE: usize = 3;
    pub const FSTAT: usize = 5;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const RT_SIGACTION: usize = 13;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const RT_SIGRETURN: usize = 15;
    pub const ACCESS: usize = 21;
    pub const PIPE: usize = 22;
    pub const SCHED_YIELD: usize = 24;
    pub const MREMAP: usize = 25;
    pub const MADVISE: usize = 28;
    pub const DUP2: usize = 33;
    pub const NANOSLEEP: usize = 35;
    pub const GETPID: usize = 39;
    pub const RECVMSG: usize = 47;
    pub const GETPEERNAME: usize = 52;
    pub const SOCKETPAIR: usize = 53;
    pub const CLONE: usize = 56;
    pub const EXECVE: usize = 59;
    pub const EXIT: usize = 60;
    pub const WAIT4: usize = 61;
    pub const CHDIR: usize = 80;
    pub const READLINK: usize = 89;
    pub const GETRLIMIT: usize = 97;
    pub const GETRUSAGE: usize = 98;
    pub const GETPPID: usize = 110;
    pub const SETSID: usize = 112;
    pub const SIGALTSTACK: usize = 131;
    pub const MUNLOCK: usize = 150;
    pub const PRCTL: usize = 157;
    pub const GETTID: usize = 186;
    pub const FUTEX: usize = 202;
    pub const SCHED_SETAFFINITY: usize = 203;
    pub const SCHED_GETAFFINITY: usize = 204;
    pub const TIMER_CREATE: usize = 222;
    pub const TIMER_SETTIME: usize = 223;
    pub const TIMER_DELETE: usize = 226;
    pub const CLOCK_GETTIME: usize = 228;
    pub const TGKILL: usize = 234;
    pub const OPENAT: usize = 257;
    pub const NEWFSTATAT: usize = 262;
    pub const EXECVEAT: usize = 322;
    pub const MEMBARRIER: usize = 324;
    pub const CLOSE_RANGE: usize = 436;
}

/// # Safety
/// The arguments must suit the call.
pub unsafe fn syscall(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the kernel's convention; the rest is the caller's promise.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Starts a task that calls `run(stack_top)` on that stack, and returns its id or a negated `errno`.
///
/// # Safety
/// The stack must be unused and aligned, and `run` fit for a task with these `clone` flags.
pub unsafe fn spawn(flags: usize, stack_top: usize, run: extern "C" fn(usize) -> !) -> isize {
    let result;
    // SAFETY: the caller's promise. The new task never leaves this block.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, rsp",
            "call r9",
            "2:",
            inlateout("rax") number::CLONE => result,
            in("rdi") flags, in("rsi") stack_top, in("r9") run,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    result
}

/// What the stubs need of a thread, at a fixed offset from the thread pointer.
#[repr(C)]
pub struct Local {
    /// The shadow of the stack that the thread was last seen on.
    pub window: AtomicRef<Window>,
    /// A copy of the window over the thread's own stack, which saves a stub a load.
    pub own_window: [AtomicUsize; 3],
    /// How many more entries the shared routine is to count before it offers a site for promotion.
    pub countdown: AtomicI32,
    /// The thread's own [`Chain`](costscope_wire::Chain) of seccomp filters.
    pub filters: AtomicU32,
    pub work_stack: AtomicRef<super::WorkStack>,
    /// The address of the [`Allocation`] in progress, if any.
    pub allocation: AtomicUsize,
    pub thread: AtomicRef<Thread>,
    pub tally: AtomicRef<costscope_wire::Tally>,
    pub ring_writer: AtomicRef<crate::trace::RingWriter>,
    /// Counts the scopes that the thread has opened.
    pub scopes: AtomicU64,
}

pub(super) fn local_offset() -> isize {
    let offset;
    // SAFETY: reads a GOT entry that the loader has filled in.
    unsafe {
        asm!("mov {}, [rip + costscope_local@GOTTPOFF]", out(reg) offset, options(pure, nomem, nostack));
    }
    offset
}

/// The thread pointer. It points to glibc's thread descriptor, at the top of the thread's stack.
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at `fs:0`.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(pure, nomem, nostack)) };
    pointer
}

pub fn local() -> &'static Local {
    // SAFETY: every thread has an initialised `Local` there for as long as it runs.
    unsafe { &*(thread_pointer().wrapping_add_signed(local_offset()) as *const Local) }
}

/// The registers of a function that is about to run, in the order of
/// [`SAVED_REGISTERS`](costscope_wire::SAVED_REGISTERS). A hook may change its arguments.
#[repr(C)]
pub struct Registers {
    /// This leads to the address that the runtime returns to.
    pub(super) sp: usize,
    pub arguments: [usize; 6],
    rax_r10_r11: [usize; 3],
    pub frame_pointer: usize,
    callee_saved: [usize; 5],
    pub(super) vectors: [u128; 16],
}

/// What the wrapper of a watched function keeps on the stack.
#[repr(C)]
pub struct WatchedCall {
    seventh_argument: usize,
    pub arguments: [usize; 6],
    /// The function's address until it has returned, and then its result.
    pub result: usize,
    /// The wrapper's saved frame pointer and return address.
    frame: &'static [usize; 2],
    pub kind: u32,
    /// The call's site, kept for the event after the call.
    pub site: u32,
    /// When a wait or sleep began, kept for the event after the call. A trace goes by its own clock.
    pub began_ns: u64,
}

impl WatchedCall {
    /// The arguments in registers, and then the words that may be more.
    pub fn all_arguments<const N: usize>(&self) -> [usize; N] {
        let on_stack = self.frame.as_ptr_range().end;
        let word = |index: usize| match index.checked_sub(self.arguments.len()) {
            None => self.arguments[index],
            // SAFETY: the caller is compiled code, with frames of its own above it.
            Some(index) => unsafe { on_stack.add(index).read_volatile() },
        };
        core::array::from_fn(word)
    }

    pub fn entry(&self) -> Entry {
        let [frame_pointer, return_address] = *self.frame;
        Entry { slot: &raw const self.frame[1] as usize, return_address, frame_pointer }
    }

    pub fn caller(&self) -> Caller {
        let [frame_pointer, return_address] = *self.frame;
        Caller { return_address, sp: self.frame.as_ptr_range().end as usize, frame_pointer }
    }
}

/// The registers that it takes to unwind a frame that is in a call.
#[derive(Clone, Copy)]
pub struct Caller {
    pub return_address: usize,
    pub sp: usize,
    pub frame_pointer: usize,
}

impl Registers {
    /// At a `syscall` instruction: the call's number and arguments.
    pub fn system_call(&self) -> (u32, [usize; 6]) {
        let ([a, b, c, _, e, f], [number, d, _]) = (self.arguments, self.rax_r10_r11);
        (number as u32, [a, b, c, d, e, f])
    }

    pub fn set_system_call(&mut self, [a, b, c, d, e, f]: [usize; 6]) {
        (self.arguments, self.rax_r10_r11[1]) = ([a, b, c, self.arguments[3], e, f], d);
    }

    /// Gives a system call's result or, with `None`, lets the program make the call.
    pub fn answer_system_call(&mut self, result: Option<isize>) {
        self.arguments[3] = result.is_none().into();
        self.rax_r10_r11[0] = result.map_or(self.rax_r10_r11[0], |it| it as usize);
    }

    /// At `longjmp`: the return slot that the target frame uses for its calls.
    pub fn jump_slot(&self) -> usize {
        const SAVED_SP: usize = 6;
        let guard: usize;
        // SAFETY: the argument is a `jmp_buf`. glibc scrambles its pointers with the word at `fs:0x30`.
        let saved = unsafe {
            asm!("mov {}, fs:[0x30]", out(reg) guard, options(pure, readonly, nostack));
            (self.arguments[0] as *const usize).add(SAVED_SP).read_unaligned()
        };
        (saved.rotate_right(17) ^ guard).wrapping_sub(size_of::<usize>())
    }

    /// At `_Unwind_SetIP`: the return slot that the frame where the exception lands uses for its
    /// calls.
    pub fn landing_slot(&self) -> usize {
        // SAFETY: the stub has put the unwinder's own `_Unwind_GetCFA` in `rax`, and the argument
        // is the unwinder's context.
        let stack_pointer = unsafe {
            core::mem::transmute::<usize, extern "C" fn(usize) -> usize>(self.rax_r10_r11[0])
        };
        stack_pointer(self.arguments[0]).wrapping_sub(size_of::<usize>())
    }
}

/// What the wrapper of an allocating function keeps on the stack, up to the caller's return address.
#[repr(C)]
pub struct Allocation {
    pub arguments: [u64; 4],
    pub result: u64,
    /// The address of the [`Allocation`] that was in progress when this one began, if any.
    pub(super) outer: usize,
    /// The return address of an inner allocation that has failed, or 0.
    pub failed_at: AtomicUsize,
    /// The block that is being resized.
    pub retired: crate::heap::Block,
    /// Whether an inner call has done the work: `mremap` for `realloc`, which then copied nothing, or a known
    /// allocator for an unknown one.
    pub has_delegated: AtomicBool,
    /// The number of an [`Allocator`](costscope_wire::plan::Allocator), with its flags.
    pub allocator: u64,
    pub(super) frame_pointer: usize,
    pub return_address: usize,
}

/// A frame of the machine stack.
#[derive(Clone, Copy)]
pub struct Frame {
    /// Where the frame's code goes on.
    pub pc: usize,
    pub sp: usize,
    pub frame_pointer: usize,
    /// Whether a signal has stopped the frame, and not a call of its own.
    pub is_interrupted: bool,
}

impl Frame {
    /// An address in the instruction that the frame is at. A call may be its function's last.
    pub fn code(self) -> usize {
        self.pc.wrapping_sub(usize::from(!self.is_interrupted))
    }
}

/// A function that is being entered: its return slot, and the return address in that slot.
#[derive(Clone, Copy)]
pub struct Entry {
    pub slot: usize,
    pub return_address: usize,
    pub frame_pointer: usize,
}

impl Entry {
    pub fn caller(self) -> Frame {
        Frame {
            pc: self.return_address,
            sp: self.slot + WORD,
            frame_pointer: self.frame_pointer,
            is_interrupted: false,
        }
    }
}

/// Adds to a counter in one instruction, which a signal cannot split. Only one thread writes, so no
/// lock is needed.
pub fn add_on_this_thread(counter: &AtomicU64, amount: u64) {
    // SAFETY: an aligned read and write of the counter.
    unsafe { asm!("add [{}], {}", in(reg) counter.as_ptr(), in(reg) amount, options(nostack)) };
}

/// As [`add_on_this_thread`], of 1 to a smaller counter.
pub fn increment_on_this_thread(counter: &AtomicU32) {
    // SAFETY: an aligned read and write of the counter.
    unsafe { asm!("inc dword ptr [{}]", in(reg) counter.as_ptr(), options(nostack)) };
}

/// Replaces `old` by `new` in one instruction, and says whether `word` held `old`. Earlier stores
/// stay earlier.
#[inline(always)]
pub fn swap_on_this_thread(word: &AtomicU64, old: u64, new: u64) -> bool {
    let found: u64;
    // SAFETY: an aligned read and write of the word.
    unsafe {
        asm!("cmpxchg [{}], {}", in(reg) word.as_ptr(), in(reg) new, inout("rax") old => found, options(nostack));
    }
    found == old
}

/// The last reading of the cycle counter, once the program has turned that off; otherwise 0.
pub(super) static LAST_CYCLE: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn cycles() -> u64 {
    match LAST_CYCLE.load(Relaxed) {
        // SAFETY: every x86-64 processor has the instruction.
        0 => unsafe { core::arch::x86_64::_rdtsc() },
        last => last,
    }
}

/// Makes [`cycles`] stand still, since the instruction is about to become a fault.
pub fn stop_reading_cycles() {
    LAST_CYCLE.store(cycles(), Relaxed);
}

/// Raises `SIGSEGV`, which ends the process if the signal is blocked.
pub fn fault() -> ! {
    // SAFETY: the instruction is for the kernel alone.
    unsafe { asm!("2: hlt", "jmp 2b", options(noreturn)) }
}
