//! Types that may be laid over memory that another process writes.

#![allow(unsafe_code)]

use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

/// A type for which every bit pattern is valid.
///
/// # Safety
/// The type must be made only of integers and atomic integers.
pub unsafe trait Plain: Sync {}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: each listed type holds only integers and atomic integers.
        unsafe impl Plain for $name {}
    )*};
}

plain!(
    u8,
    u32,
    [u32; 2],
    crate::Session,
    crate::Request,
    crate::Link,
    crate::Process,
    crate::Thread
);
plain!(crate::Heap, crate::AllocationSite, crate::Mark, crate::TaskRing);
plain!(AtomicU8, crate::Ring, crate::Slot, crate::Modules);
plain!(crate::plan::Counterpart);
plain!(crate::Node, crate::plan::Header, crate::plan::Function, crate::plan::Edit);

/// The bytes of a plan's items.
pub fn bytes_of<T: Plain + Copy>(items: &[T]) -> &[u8] {
    // SAFETY: the plan's types, the only ones that are `Copy`, have no padding and no atomics.
    unsafe { core::slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items)) }
}

/// The items that [`bytes_of`] gave these bytes for.
pub fn items_in<T: Plain + Copy>(bytes: &[u8]) -> impl ExactSizeIterator<Item = T> {
    // SAFETY: each chunk has the size of a `T`, for which any bytes are valid.
    bytes.chunks_exact(size_of::<T>()).map(|it| unsafe { it.as_ptr().cast::<T>().read_unaligned() })
}

/// Up to `N` bytes of text.
#[repr(C)]
pub struct Text<const N: usize> {
    len: AtomicU32,
    bytes: [AtomicU8; N],
}

impl<const N: usize> Text<N> {
    /// Replaces the text, cutting off what does not fit.
    pub fn set(&self, text: impl IntoIterator<Item = u8>) {
        let mut len = 0;
        for (cell, byte) in self.bytes.iter().zip(text) {
            cell.store(byte, Relaxed);
            len += 1;
        }
        self.len.store(len, Relaxed);
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> + Clone {
        self.bytes.iter().take(self.len.load(Relaxed) as usize).map(|byte| byte.load(Relaxed))
    }
}
