//! System calls, made directly: the C library's would touch `errno`, and may be patched.
//!
//! Those on processes and files are here, beside the way that all are made.

#![allow(unsafe_code)]

mod memory;
mod signals;
pub mod sockets;
mod time;

pub use memory::*;
pub use signals::*;
pub use time::*;

use crate::arch::{number, syscall};
use crate::sandbox;
use core::ffi::CStr;
use costscope_wire::Attempt;

const AT_FDCWD: usize = -100isize as usize;
const O_RDWR_CLOEXEC: usize = 0x8_0002;
/// The result of a call that a seccomp filter would not allow, and that is not made: `ENOSYS`.
const REFUSED: isize = -38;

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

/// Makes a call with one number and one result, unless a filter forbids it. The recording can do without.
fn ask<T: Default>(number: usize, first: usize) -> Option<T> {
    let mut answer = T::default();
    let arguments = [first, output(&mut answer), 0, 0, 0, 0];
    (sandbox::allows_extra(number, &arguments) && call(number, arguments) == 0).then_some(answer)
}

/// The type bits of an open file's mode.
pub fn file_type(fd: u32) -> Option<u32> {
    ask(number::FSTAT, fd as usize).map(|stat: [u64; 18]| stat[3] as u32 >> 12)
}

/// How often this thread has given up its core.
pub fn sleeps() -> Option<u64> {
    const RUSAGE_THREAD: usize = 1;
    ask(number::GETRUSAGE, RUSAGE_THREAD).map(|usage: [u64; 18]| usage[16])
}

/// Whether the path exists for the real user. The kernel checks the pointer, which may be wild.
pub fn exists(path: usize) -> bool {
    call(number::ACCESS, [path, 0]) == 0
}
