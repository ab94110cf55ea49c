//! System calls, made directly: the C library's would touch `errno`, and may be patched.

#![allow(unsafe_code)]

pub mod sockets;

use crate::arch::{self, SignalStack, number, syscall};
use crate::{process, sandbox};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use costscope_wire::{Attempt, PAGE};

pub const READ: usize = 1;
pub const WRITE: usize = 2;
pub const EXECUTE: usize = 4;

pub const HUGE_PAGE: usize = 2 << 20;

const MAP_SHARED: usize = 0x01;
const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
const MAP_FIXED_NOREPLACE: usize = 0x10_0000;
const NO_FILE: usize = usize::MAX;
const AT_FDCWD: usize = -100isize as usize;
const O_RDWR_CLOEXEC: usize = 0x8_0002;
/// The result of a call that a seccomp filter would not allow, and that is not made: `ENOSYS`.
const REFUSED: isize = -38;

/// Whether our mappings get [`Advice::Random`]. It does nothing to them, but `smaps` shows it, so the
/// recorder can tell them from the program's.
pub static MARKS_MAPPINGS: AtomicBool = AtomicBool::new(false);

fn checked(result: isize) -> Option<usize> {
    usize::try_from(result).ok()
}

/// Makes a system call, unless the program's seccomp filters would not allow it.
///
/// # Safety
/// The arguments must suit the call.
#[inline(never)]
pub unsafe fn try_call(number: usize, arguments: [usize; 6]) -> Option<isize> {
    // SAFETY: the caller's promise.
    sandbox::if_allowed(number, &arguments, || unsafe { syscall(number, arguments) })
}

/// Makes a system call whose arguments are plain numbers, or references that this module has just
/// taken.
fn call<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    let mut all = [0; 6];
    all[..N].copy_from_slice(&arguments);
    // SAFETY: each caller passes pointers to live data of the size that the call expects, and those
    // that can take memory away are themselves `unsafe`.
    unsafe { try_call(number, all) }.unwrap_or(REFUSED)
}

fn input<T: ?Sized>(value: &T) -> usize {
    core::ptr::from_ref(value).cast::<u8>() as usize
}

fn output<T: ?Sized>(value: &mut T) -> usize {
    core::ptr::from_mut(value).cast::<u8>() as usize
}

pub fn map_private(len: usize) -> Option<usize> {
    map_private_at(0, len)
}

/// Maps private memory at `address` if that is free. The mapping can lie elsewhere if `address` is
/// 0, or on old kernels.
pub fn map_private_at(address: usize, len: usize) -> Option<usize> {
    let fixed = if address == 0 { 0 } else { MAP_FIXED_NOREPLACE };
    let flags = MAP_PRIVATE_ANONYMOUS | fixed;
    let address = checked(call(number::MMAP, [address, len, READ | WRITE, flags, NO_FILE, 0]))?;
    let mark = [address, len, Advice::Random as usize, 0, 0, 0];
    if MARKS_MAPPINGS.load(Ordering::Relaxed) && sandbox::allows_extra(number::MADVISE, &mark) {
        call(number::MADVISE, mark);
    }
    Some(address)
}

/// # Safety
/// The range's users must cope with zeros.
pub unsafe fn map_private_over(address: usize, len: usize) {
    const MAP_FIXED_NORESERVE: usize = 0x4010;
    let flags = MAP_PRIVATE_ANONYMOUS | MAP_FIXED_NORESERVE;
    call(number::MMAP, [address, len, READ | WRITE, flags, NO_FILE, 0]);
}

/// Maps the start of a file, and leaves no descriptor open.
pub fn map_file(path: &CStr, len: usize) -> Option<usize> {
    let fd = checked(call(number::OPENAT, [AT_FDCWD, input(path), O_RDWR_CLOEXEC]))?;
    let address = call(number::MMAP, [0, len, READ | WRITE, MAP_SHARED, fd, 0]);
    call(number::CLOSE, [fd]);
    checked(address)
}

/// Whether the filters allow what it takes to follow an `exec`. The new image makes the first three
/// calls before it can read the filters.
pub fn can_follow_exec() -> bool {
    const SOME_FD: usize = 3;
    let len = size_of::<costscope_wire::Session>();
    let calls = [
        (number::OPENAT, [AT_FDCWD, PAGE, O_RDWR_CLOEXEC, 0, 0, 0]),
        (number::MMAP, [0, len, READ | WRITE, MAP_SHARED, SOME_FD, 0]),
        (number::CLOSE, [SOME_FD, 0, 0, 0, 0, 0]),
        (number::MREMAP, [PAGE, 0, PAGE, 1, 0, 0]),
        (number::ACCESS, [PAGE, 0, 0, 0, 0, 0]),
        (number::READLINK, [PAGE, PAGE, 16, 0, 0, 0]),
    ];
    calls.iter().all(|(number, arguments)| sandbox::allows(*number, arguments))
}

/// Maps `len` bytes of the file that is shared at `address`, from the same offset.
pub fn map_again(address: usize, len: usize) -> Option<usize> {
    const MREMAP_MAYMOVE: usize = 1;
    checked(call(number::MREMAP, [address, 0, len, MREMAP_MAYMOVE]))
}

/// Moves a mapping to a multiple of [`HUGE_PAGE`] if there is room, and says where it is now.
///
/// # Safety
/// Nothing may use the old range afterwards.
pub unsafe fn align_to_huge_page(address: usize, len: usize) -> usize {
    const MREMAP_MAYMOVE_FIXED: usize = 3;
    let reserve = [0, len + HUGE_PAGE, 0, MAP_PRIVATE_ANONYMOUS, NO_FILE, 0];
    let Some(room) = checked(call(number::MMAP, reserve)) else { return address };
    let aligned = room.next_multiple_of(HUGE_PAGE);
    let moved = checked(call(number::MREMAP, [address, len, len, MREMAP_MAYMOVE_FIXED, aligned]));
    // After a failure the middle of the reservation may be unmapped, and another thread's by now.
    call(number::MUNMAP, [room, aligned - room]);
    call(number::MUNMAP, [aligned + len, room + HUGE_PAGE - aligned]);
    moved.unwrap_or(address)
}

/// # Safety
/// Nothing may use the range afterwards.
pub unsafe fn unmap(address: usize, len: usize) {
    call(number::MUNMAP, [address, len]);
}

/// # Safety
/// Nothing may need an access that this takes away.
pub unsafe fn protect(address: usize, len: usize, access: usize) -> bool {
    call(number::MPROTECT, [address, len, access]) == 0
}

pub fn unlock_pages(address: usize, len: usize) {
    call(number::MUNLOCK, [address, len]);
}

#[derive(Clone, Copy)]
pub enum Advice {
    Random = 1,
    /// Gives the pages of a shared mapping back.
    Remove = 9,
    HugePages = 14,
    NoHugePages = 15,
    WipeOnFork = 18,
    PopulateForWriting = 23,
    /// Makes a huge page at once, even of shared memory. Needs Linux 6.1.
    Collapse = 25,
}

/// # Safety
/// The range's users must cope with zeros if the advice can clear it.
pub unsafe fn advise(address: usize, len: usize, advice: Advice) {
    call(number::MADVISE, [address, len, advice as usize]);
}

/// This and the other ids are 0 if a filter forbids asking.
pub fn pid() -> u32 {
    call(number::GETPID, []).max(0) as u32
}

pub fn parent_pid() -> u32 {
    call(number::GETPPID, []).max(0) as u32
}

pub fn tid() -> u32 {
    call(number::GETTID, []).max(0) as u32
}

/// This process's id in the namespace that `/proc` belongs to.
pub fn pid_in_proc() -> Option<u32> {
    let mut digits = [0u8; 16];
    let len = call(number::READLINK, [input(c"/proc/self"), output(&mut digits), digits.len()]);
    core::str::from_utf8(digits.get(..checked(len)?)?).ok()?.parse().ok()
}

pub fn thread_is_gone(tid: u32) -> bool {
    const ESRCH: isize = 3;
    call(number::TGKILL, [pid() as usize, tid as usize, 0]) == -ESRCH
}

pub fn thread_name() -> Option<[u8; 16]> {
    const PR_GET_NAME: usize = 16;
    let mut name = [0; 16];
    checked(call(number::PRCTL, [PR_GET_NAME, output(&mut name)])).map(|_| name)
}

pub fn set_name(name: &CStr) {
    const PR_SET_NAME: usize = 15;
    call(number::PRCTL, [PR_SET_NAME, input(name)]);
}

/// Lets process `pid` trace this one. Under Yama's usual policy, only ancestors may trace a process
/// or read its memory.
pub fn allow_tracer(pid: u32) {
    const PR_SET_PTRACER: usize = 0x5961_6d61;
    let arguments = [PR_SET_PTRACER, pid as usize, 0, 0, 0, 0];
    if sandbox::allows_extra(number::PRCTL, &arguments) {
        call(number::PRCTL, arguments);
    }
}

/// Makes every system call but the `allowed` ones fail, for good, in this task and its children.
pub fn allow_only<const N: usize>(allowed: &[usize; N]) {
    const PR_SET_SECCOMP_FILTER: [usize; 2] = [22, 2];
    const PR_SET_NO_NEW_PRIVS: usize = 38;
    let load = |offset: u64| 0x20 | offset << 32;
    let skip_if =
        |value: u64, equal: u64, other: u64| 0x15 | equal << 16 | other << 24 | value << 32;
    let (deny, allow) = (0x06 | 0x5_0001 << 32, 0x06 | 0x7fff_0000 << 32);
    let mut filter = [deny; 16];
    let count = N as u64;
    filter[..3].copy_from_slice(&[load(4), skip_if(Attempt::ARCH.into(), 0, count + 1), load(0)]);
    for (index, &number) in allowed.iter().enumerate() {
        filter[3 + index] = skip_if(number as u64, count - index as u64, 0);
    }
    filter[N + 4] = allow;
    call(number::PRCTL, [PR_SET_NO_NEW_PRIVS, 1]);
    let [option, mode] = PR_SET_SECCOMP_FILTER;
    call(number::PRCTL, [option, mode, input(&[N + 5, input(&filter)])]);
}

pub fn leave_descriptors_folder_and_session() {
    const RLIMIT_NOFILE: usize = 7;
    // Linux has had `close_range` since 5.9.
    if call(number::CLOSE_RANGE, [0, u32::MAX as usize]) < 0 {
        for fd in 0..limit(RLIMIT_NOFILE).min(1 << 20) {
            call(number::CLOSE, [fd]);
        }
    }
    call(number::CHDIR, [input(c"/")]);
    call(number::SETSID, []);
}

/// Forks, and gives the child's id, 0 in the child, or a negated `errno`.
pub fn fork() -> isize {
    const SIGCHLD: usize = 17;
    call(number::CLONE, [SIGCHLD])
}

/// As [`fork`], for a child that sends no signal when it ends.
pub fn fork_unseen() -> isize {
    call(number::CLONE, [0])
}

/// Waits for a child, whether or not it sends a signal when it ends.
pub fn reap(pid: u32) {
    const ALL_KINDS: usize = 0x4000_0000;
    call(number::WAIT4, [pid as usize, 0, ALL_KINDS]);
}

/// Whether this process becomes the parent of its children's orphans.
pub fn adopts_orphans() -> bool {
    const PR_GET_CHILD_SUBREAPER: usize = 37;
    let mut is_subreaper = 0u32;
    call(number::PRCTL, [PR_GET_CHILD_SUBREAPER, output(&mut is_subreaper)]);
    is_subreaper != 0 || pid() == 1
}

/// Calls `execve`, and returns only if that fails. Missing strings are left out.
pub fn execute(program: &CStr, arguments: &[Option<&CStr>; 5], variables: &[Option<&CStr>; 3]) {
    let list = |strings: &[Option<&CStr>]| {
        let mut addresses = strings.iter().flatten().map(|&string| input(string));
        core::array::from_fn::<_, 6, _>(|_| addresses.next().unwrap_or(0))
    };
    call(number::EXECVE, [input(program), input(&list(arguments)), input(&list(variables))]);
}

/// Makes the `exec` that the program is about to, with other variables. Without a directory the path is
/// used, and otherwise that descriptor's own file. The kernel checks the pointers.
pub fn execute_instead(directory: Option<i32>, path: usize, arguments: usize, variables: usize) {
    const AT_EMPTY_PATH: usize = 0x1000;
    match directory {
        None => call(number::EXECVE, [path, arguments, variables]),
        Some(fd) => {
            call(number::EXECVEAT, [fd as usize, path, arguments, variables, AT_EMPTY_PATH])
        }
    };
}

pub fn pipe() -> Option<[u32; 2]> {
    let mut ends = [0u32; 2];
    checked(call(number::PIPE, [output(&mut ends)])).map(|_| ends)
}

pub fn duplicate(fd: u32, new: u32) {
    call(number::DUP2, [fd as usize, new as usize]);
}

pub fn close(fd: u32) {
    call(number::CLOSE, [fd as usize]);
}

pub fn read(fd: u32, buffer: &mut [u8]) {
    call(number::READ, [fd as usize, output(buffer), buffer.len()]);
}

pub fn complain(text: &[u8]) {
    call(number::WRITE, [2, input(text), text.len()]);
}

pub fn exit() -> ! {
    loop {
        call(number::EXIT, [0]);
    }
}

fn limit(resource: usize) -> usize {
    let mut limits = [0usize; 2];
    call(number::GETRLIMIT, [resource, output(&mut limits)]);
    limits[0]
}

pub fn stack_limit() -> usize {
    const RLIMIT_STACK: usize = 3;
    limit(RLIMIT_STACK)
}

pub fn inode(path: &CStr) -> Option<u64> {
    let mut stat = [0u64; 18];
    checked(call(number::NEWFSTATAT, [AT_FDCWD, input(path), output(&mut stat)])).map(|_| stat[1])
}

/// Whether the path exists for the real user. The kernel checks the pointer, which may be wild.
pub fn exists(path: usize) -> bool {
    call(number::ACCESS, [path, 0]) == 0
}

#[derive(Clone, Copy)]
pub enum Clock {
    Monotonic = 1,
    ThreadCpu = 3,
}

const SECOND: u64 = 1_000_000_000;

/// If a filter forbids asking, the monotonic clock is the recorder's last reading, and the other 0.
pub fn now_ns(clock: Clock) -> u64 {
    let mut time = [0u64; 2];
    match (call(number::CLOCK_GETTIME, [clock as usize, output(&mut time)]), clock) {
        (REFUSED, Clock::Monotonic) => {
            process::get().map_or(0, |it| it.arena.session.polled_ns.load(Ordering::Relaxed))
        }
        _ => time[0] * SECOND + time[1],
    }
}

/// Sends `signal` to this thread each time that it has used `interval_ns` of CPU time.
pub fn start_cpu_timer(signal: u32, interval_ns: u64) -> Option<u32> {
    const SIGEV_THREAD_ID: u32 = 4;
    let mut event = [0u32; 16];
    event[2..5].copy_from_slice(&[signal, SIGEV_THREAD_ID, tid()]);
    let mut timer = 0u32;
    checked(call(
        number::TIMER_CREATE,
        [Clock::ThreadCpu as usize, input(&event), output(&mut timer)],
    ))?;
    let interval = [interval_ns / SECOND, interval_ns % SECOND];
    checked(call(number::TIMER_SETTIME, [timer as usize, 0, input(&[interval, interval]), 0]))?;
    Some(timer)
}

pub fn delete_timer(timer: u32) {
    call(number::TIMER_DELETE, [timer as usize]);
}

/// Waits a short while for `word` to stop being `value`.
pub fn futex_wait(word: &AtomicU32, value: u32) {
    call(number::FUTEX, [input(word), 0, value as usize, input(&[0, SECOND / 10])]);
}

pub fn futex_wake(word: &AtomicU32) {
    call(number::FUTEX, [input(word), 1, 1]);
}

pub fn nap(ns: u64) {
    call(number::NANOSLEEP, [input(&[0, ns])]);
}

pub fn yield_now() {
    call(number::SCHED_YIELD, []);
}

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SignalAction {
    pub handler: usize,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

pub fn signal_action(signal: u32) -> Option<SignalAction> {
    let mut action = SignalAction::default();
    checked(call(number::RT_SIGACTION, [signal as usize, 0, output(&mut action), 8]))
        .map(|_| action)
}

/// # Safety
/// The handler and restorer must be fit for the flags.
pub unsafe fn set_signal_action(signal: u32, action: &SignalAction) -> Option<()> {
    checked(call(number::RT_SIGACTION, [signal as usize, input(action), 0, 8])).map(drop)
}

/// Gives the stack that the thread had before.
///
/// # Safety
/// The stack must stay as long as the thread does.
pub unsafe fn set_signal_stack(stack: &SignalStack) -> Option<SignalStack> {
    let mut old = SignalStack::default();
    checked(call(number::SIGALTSTACK, [input(stack), output(&mut old)])).map(|_| old)
}

/// Has a signal's default action taken, once the thread no longer blocks the signal.
pub fn die_of(signal: u32) {
    call(number::RT_SIGACTION, [signal as usize, input(&SignalAction::default()), 0, 8]);
    call(number::TGKILL, [pid() as usize, tid() as usize, signal as usize]);
}

const SIG_UNBLOCK: usize = 1;
const SIG_SETMASK: usize = 2;

/// Whether the word at `address` can be read, if a filter allows asking. The kernel reads a new
/// signal mask before it finds that the request is invalid.
pub fn is_readable(address: usize) -> Option<bool> {
    const EINVAL: isize = 22;
    let result = call(number::RT_SIGPROCMASK, [usize::MAX, address, 0, 8]);
    (result != REFUSED).then_some(result == -EINVAL && address != 0)
}

/// A type of at most a page and at least a word, for which any bytes are valid.
///
/// # Safety
/// The type must be that.
pub unsafe trait Words {}
// SAFETY: integers.
unsafe impl Words for u64 {}
// SAFETY: integers.
unsafe impl Words for usize {}
// SAFETY: integers.
unsafe impl Words for [usize; 2] {}
// SAFETY: integers.
unsafe impl Words for SignalAction {}
// SAFETY: integers.
unsafe impl Words for SignalStack {}

/// Reads what the program passes to the kernel, unless the kernel would call the address bad.
pub fn read_checked<T: Words>(address: usize) -> Option<T> {
    let last = address.checked_add(size_of::<T>() - 8).filter(|_| address >= PAGE)?;
    let is_there = |address| is_readable(address).unwrap_or(true);
    let is_whole = is_there(last) && (address / PAGE == last / PAGE || is_there(address));
    // SAFETY: the pages are there or, under a filter that forbids asking, the program says so.
    is_whole.then(|| unsafe { (address as *const T).read_unaligned() })
}

/// Sets whole pages of private memory to zero, and gives them back.
pub fn zero_pages(words: &[AtomicU64]) {
    const MADV_DONTNEED: usize = 4;
    // The kernel refuses if the program has locked its memory.
    let arguments = [input(words), size_of_val(words), MADV_DONTNEED];
    if !words.is_empty() && call(number::MADVISE, arguments) != 0 {
        words.iter().for_each(|word| word.store(0, Ordering::Relaxed));
    }
}

fn membarrier(command: usize) -> bool {
    sandbox::allows_extra(number::MEMBARRIER, &[command, 0, 0, 0, 0, 0])
        && call(number::MEMBARRIER, [command]) == 0
}

/// Allows [`barrier`]. This is quick only while nothing shares the process's memory.
pub fn prepare_barrier() {
    const REGISTER_PRIVATE_EXPEDITED: usize = 16;
    membarrier(REGISTER_PRIVATE_EXPEDITED);
}

/// Makes every thread pass a memory barrier, if the kernel and any filter allow that.
pub fn barrier() -> bool {
    const PRIVATE_EXPEDITED: usize = 8;
    membarrier(PRIVATE_EXPEDITED)
}

pub fn unblock_signal(signal: u32) {
    call(number::RT_SIGPROCMASK, [SIG_UNBLOCK, input(&(1u64 << (signal - 1))), 0, 8]);
}

pub fn can_block_signals() -> bool {
    sandbox::allows(number::RT_SIGPROCMASK, &[SIG_SETMASK, PAGE, PAGE, 8, 0, 0])
}

/// Runs rare work that a signal handler must not see half done.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    arch::on_own_stack(|| {
        let mut previous = 0u64;
        let arguments = [SIG_SETMASK, input(&u64::MAX), output(&mut previous), 8];
        let has_blocked = call(number::RT_SIGPROCMASK, arguments) == 0;
        let result = work();
        if has_blocked {
            call(number::RT_SIGPROCMASK, [SIG_SETMASK, input(&previous), 0, 8]);
        }
        result
    })
}
