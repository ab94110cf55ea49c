//! What the profiler offers a program. `include/costscope.h` has the same layouts, and describes them.

#![allow(unsafe_code)]

use core::sync::atomic::AtomicU32;

pub const FIRST_TIME: u64 = 1;

#[doc(hidden)]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text {
    start: *const u8,
    len: usize,
}

impl Text {
    const NONE: Self = Self { start: core::ptr::null(), len: 0 };

    /// Borrows a string. The profiler reads it only during a call that it is passed to.
    #[inline(always)]
    pub const fn new(text: &str) -> Self {
        Self { start: text.as_ptr(), len: text.len() }
    }

    /// The path of the function that the function `F` is defined in.
    #[inline(always)]
    pub fn around<F>(_inner: &F) -> Self {
        let path = core::any::type_name::<F>();
        Self::new(path.rsplit_once("::").map_or(path, |(outer, _)| outer))
    }
}

#[doc(hidden)]
#[repr(C)]
pub struct Annotation {
    key: AtomicU32,
    line: u32,
    label: Text,
    module: Text,
    file: Text,
    find_label: Option<extern "C" fn() -> Text>,
}

// SAFETY: an annotation's texts are static, and only its atomic key is ever written.
unsafe impl Sync for Annotation {}

/// The annotation for the crate's own work, which is left out of the profile.
#[doc(hidden)]
pub static NO_SITE: Annotation = Annotation::with(Text::NONE, None, ("", "", 0));

/// A module, a file and a line.
type Position = (&'static str, &'static str, u32);

impl Annotation {
    pub const fn new(label: &'static str, position: Position) -> Self {
        Self::with(Text::new(label), None, position)
    }

    /// An annotation for a function. `find_label` gives its path, which a constant cannot know.
    pub const fn of_function(find_label: extern "C" fn() -> Text, position: Position) -> Self {
        Self::with(Text::NONE, Some(find_label), position)
    }

    const fn with(
        label: Text,
        find_label: Option<extern "C" fn() -> Text>,
        (module, file, line): Position,
    ) -> Self {
        let (module, file) = (Text::new(module), Text::new(file));
        Self { key: AtomicU32::new(0), line, label, module, file, find_label }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Marker {
    pub label: Text,
    pub file: Text,
    pub line: u32,
    pub priority: u32,
    pub data_bytes: u64,
}

#[repr(u32)]
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "rayon"), allow(dead_code, reason = "only rayon's wrappers use some"))]
pub enum Operation {
    Spark,
    NewGroup,
    Lend,
    Enter,
    Leave,
    Finish,
    Join,
    Locked,
    Unlocking,
}

pub type Allocate = unsafe extern "C" fn(usize, usize, *const ()) -> *mut u8;
pub type Reallocate = unsafe extern "C" fn(*mut u8, usize, *const ()) -> *mut u8;

#[repr(C)]
pub struct Table {
    pub enter: extern "C" fn(&'static Annotation) -> u64,
    pub leave: extern "C" fn(u64),
    pub defer: extern "C" fn(Option<&'static Annotation>) -> u64,
    pub resume: extern "C" fn(u64, u64) -> u64,
    pub suspend: extern "C" fn(u64),
    pub mark: extern "C" fn(Text),
    pub census: extern "C" fn(),
    pub set_paused: extern "C" fn(u32),
    pub allocate: unsafe extern "C" fn(usize, usize, *const (), Allocate) -> *mut u8,
    pub reallocate: unsafe extern "C" fn(*mut u8, usize, *const (), Reallocate) -> *mut u8,
    pub block_allocated: extern "C" fn(*const (), usize),
    pub block_freed: extern "C" fn(*const ()),
    pub pool_added: extern "C" fn(*const (), usize),
    pub pool_cleared: extern "C" fn(*const (), usize),
    pub task: extern "C" fn(Operation, u64, Option<&Marker>) -> u64,
}
