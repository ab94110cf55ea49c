//! Where the profiler plugs in.
//!
//! Unoptimised code must call no function here, not even `core`'s: the profiler would count it.

#![allow(unsafe_code)]

use crate::interface::Table;

#[repr(C)]
struct Socket {
    magic: [u8; 8],
    version: u64,
    table: Option<&'static Table>,
}

#[used]
#[unsafe(link_section = "costscope_sockets")]
static mut SOCKET: Socket = Socket { magic: *b"cscope:1", version: 1, table: None };

#[inline(always)]
pub fn table() -> Option<&'static Table> {
    // SAFETY: the profiler writes the socket before any code of this file runs, and nothing does
    // later.
    unsafe { SOCKET.table }
}

/// Keeps a section in the program which tells the profiler that no allocation is hidden from it.
#[inline(always)]
pub fn declare_allocator() {
    #[unsafe(link_section = "costscope_allocator")]
    static DECLARATION: u8 = 1;
    // SAFETY: no instruction is run.
    unsafe {
        core::arch::asm!("/* {} */", in(reg) &DECLARATION, options(nostack, preserves_flags, readonly))
    };
}

/// A number from the profiler, or 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Word(u64);

impl Word {
    #[inline(always)]
    pub fn new(number: u64) -> Self {
        Self(number)
    }

    #[inline(always)]
    pub fn get(self) -> u64 {
        self.0
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    (fn $marker:ident, $file:expr, $line:expr) => {{
        extern "C" fn $marker() -> $crate::__private::Text {
            $crate::__private::Text::around(&$marker)
        }
        static __COSTSCOPE_SITE: $crate::__private::Annotation =
            $crate::__private::Annotation::of_function(
                $marker,
                (::core::module_path!(), $file, $line),
            );
        &__COSTSCOPE_SITE
    }};
    ($label:expr) => {{
        static __COSTSCOPE_SITE: $crate::__private::Annotation = $crate::__private::Annotation::new(
            $label,
            (::core::module_path!(), ::core::file!(), ::core::line!()),
        );
        &__COSTSCOPE_SITE
    }};
}
