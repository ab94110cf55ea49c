//! What takes the socket's place where there can be no profiler.

use crate::interface::Table;

#[inline(always)]
pub fn table() -> Option<&'static Table> {
    None
}

#[inline(always)]
pub fn declare_allocator() {}

#[derive(Clone, Copy, Debug, Default)]
pub struct Word;

impl Word {
    #[inline(always)]
    pub fn new(_: u64) -> Self {
        Self
    }

    #[inline(always)]
    pub fn get(self) -> u64 {
        0
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    (fn $($rest:tt)*) => {
        &$crate::__private::NO_SITE
    };
    ($label:expr) => {{
        const _: &str = $label;
        &$crate::__private::NO_SITE
    }};
}
