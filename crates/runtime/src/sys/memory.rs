//! System calls on memory.

use super::{AT_FDCWD, O_RDWR_CLOEXEC, REFUSED, SignalAction, call, checked, input};
use crate::arch::{SignalStack, number};
use crate::{attached, sandbox};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use costscope_wire::PAGE;

pub const READ: usize = 1;
pub const WRITE: usize = 2;
pub const EXECUTE: usize = 4;

pub const HUGE_PAGE: usize = 2 << 20;

const MAP_SHARED: usize = 0x01;
const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
const MAP_FIXED_NOREPLACE: usize = 0x10_0000;
const NO_FILE: usize = usize::MAX;

/// Whether our mappings get [`Advice::Random`]. It does nothing to them, but `smaps` shows it, so the
/// recorder can tell them from the program's.
pub static MARKS_MAPPINGS: AtomicBool = AtomicBool::new(false);

pub fn map_private(len: usize) -> Option<usize> {
    map_private_at(0, len)
}

/// Maps private memory at `address` if that is free. The mapping can lie elsewhere if `address` is
/// 0, or on old kernels.
pub fn map_private_at(address: usize, len: usize) -> Option<usize> {
    let fixed = if address == 0 { 0 } else { MAP_FIXED_NOREPLACE };
    let flags = MAP_PRIVATE_ANONYMOUS | fixed;
    let address = checked(call(number::MMAP, [address, len, READ | WRITE, flags, NO_FILE, 0]))?;
    attached::mappings::add(address, len);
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
    attached::mappings::remove(address, len);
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
