//! The layouts that released programs rely on. `costscope.h` describes them, and they may only grow.

#![allow(unsafe_code)]

use super::{blocks, control, traced};
use crate::arch::doors;
use crate::{heap, tasks, trace};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};
use costscope_wire::SOCKET_MAGIC;
use costscope_wire::plan::Allocator;

static IS_IN_USE: AtomicBool = AtomicBool::new(false);

#[repr(C)]
struct Socket {
    magic: u64,
    version: u64,
    table: *const Table,
}

/// A string from the program. It ends at its length or at a NUL, whichever comes first.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text {
    start: *const u8,
    len: usize,
}

impl Text {
    /// A number that tells static texts apart without reading them.
    pub fn identity(self) -> u64 {
        self.start as u64 ^ (self.len as u64) << 47
    }

    pub fn bytes(self) -> &'static [u8] {
        if self.start.is_null() {
            return &[];
        }
        // SAFETY: the program vouches for the bytes up to either end, and they are copied at once.
        unsafe {
            let len = (0..self.len).take_while(|&at| self.start.add(at).read_volatile() != 0);
            core::slice::from_raw_parts(self.start, len.count())
        }
    }
}

/// One annotation in the program's source.
#[repr(C)]
pub struct Annotation {
    /// The key of the annotation's cost centre, or 0 until the annotation first runs.
    pub key: AtomicU32,
    pub line: u32,
    label: Text,
    module: Text,
    file: Text,
    /// Computes the label, if `label` is null.
    find_label: Option<extern "C" fn() -> Text>,
}

impl Annotation {
    /// The annotation's label, module and file. With no label, it stands for the annotations' own
    /// work.
    pub fn texts(&self) -> Option<[&[u8]; 3]> {
        let own = (!self.label.start.is_null()).then_some(self.label);
        let label = own.or_else(|| Some(self.find_label?()))?;
        Some([label, self.module, self.file].map(Text::bytes))
    }
}

/// Where a task marker is, and what it says of its spark.
#[repr(C)]
pub struct Marker {
    pub label: Text,
    pub file: Text,
    pub line: u32,
    pub priority: u32,
    pub data_bytes: u64,
}

type Door<T> = extern "C" fn(T, u64) -> u64;
type Wrapper = extern "C" fn(usize, usize, usize, usize) -> usize;

#[repr(C)]
struct Table {
    enter: Door<&'static Annotation>,
    leave: Door<u64>,
    defer: Door<Option<&'static Annotation>>,
    resume: Door<u64>,
    suspend: Door<u64>,
    mark: extern "C" fn(Text),
    census: extern "C" fn(),
    set_paused: extern "C" fn(u32),
    allocate: Wrapper,
    reallocate: Wrapper,
    block_allocated: Door<u64>,
    block_freed: extern "C" fn(u64),
    pool_added: extern "C" fn(u64, u64),
    pool_cleared: extern "C" fn(u64, u64),
    task: extern "C" fn(u32, u64, Option<&Marker>) -> u64,
}

static COUNTING: Table = Table {
    enter: doors::enter,
    leave: doors::leave,
    defer: doors::defer,
    resume: doors::resume,
    suspend: doors::leave,
    mark: control::mark,
    census: control::census,
    set_paused: control::set_paused,
    allocate: doors::allocate,
    reallocate: doors::reallocate,
    block_allocated: doors::block_allocated,
    block_freed: blocks::freed,
    pool_added: blocks::pool_added,
    pool_cleared: blocks::pool_cleared,
    task: tasks::markers::mark,
};

/// The table for recording tasks. A task graph has no cost centres, and no pauses.
static TASKS: Table = Table {
    enter: nothing,
    leave: nothing,
    defer: nothing,
    resume: nothing,
    suspend: nothing,
    set_paused: {
        extern "C" fn stay(_: u32) {}
        stay
    },
    ..COUNTING
};

extern "C" fn nothing<T>(_: T, _: u64) -> u64 {
    0
}

static TRACING: Table = Table {
    enter: doors::enter_traced,
    leave: traced::leave,
    defer: doors::defer_traced,
    resume: doors::resume_traced,
    suspend: traced::suspend,
    allocate: call_through,
    reallocate: call_through,
    block_allocated: nothing,
    ..COUNTING
};

extern "C" fn call_through(first: usize, second: usize, third: usize, function: usize) -> usize {
    // SAFETY: the program passes a C function of three word-sized arguments.
    let function: extern "C" fn(usize, usize, usize) -> usize =
        unsafe { core::mem::transmute(function) };
    function(first, second, third)
}

/// Whether any module of this process has annotations.
pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

/// # Safety
/// The address must be that of a socket in a module whose code has yet to run.
pub unsafe fn plug_in(address: usize) {
    // SAFETY: the caller's promise.
    let socket = unsafe { &mut *(address as *mut Socket) };
    if socket.magic == SOCKET_MAGIC {
        let flags = [Allocator::TRACKS, Allocator::TRACKS | Allocator::RESIZES];
        for (cell, flags) in doors::ALLOCATOR_FLAGS.iter().zip(flags) {
            cell.store(if heap::is_tracked() { flags.into() } else { 0 }, Relaxed);
        }
        socket.table = match trace::is_on() {
            true => &TRACING,
            false if tasks::is_wanted() => &TASKS,
            false => &COUNTING,
        };
        IS_IN_USE.store(true, Relaxed);
    }
}
