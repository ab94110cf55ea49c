//! Showing the profiler what a global allocator does.

#![allow(unsafe_code)]

use crate::socket::{declare_allocator, table};
use core::alloc::{GlobalAlloc, Layout};

/// Makes any allocator visible to allocation counts, the census and retainers.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: costscope::Allocator<mimalloc::MiMalloc> =
///     costscope::Allocator::new(mimalloc::MiMalloc);
/// # fn main() { assert_eq!(*Box::new(1), 1) }
/// ```
///
/// A block counts once, even if the profiler can see the allocator inside too.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allocator<A>(A);

impl<A> Allocator<A> {
    /// Wraps an allocator.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }

    /// The allocator inside.
    pub const fn inner(&self) -> &A {
        &self.0
    }
}

/// The wrapped allocator and the layout. The profiler passes a pointer to them back to `allocate`
/// and `reallocate`.
type Call<'a, A> = (&'a A, Layout);

unsafe extern "C" fn allocate<A: GlobalAlloc, const IS_ZEROED: bool>(
    _: usize,
    _: usize,
    call: *const (),
) -> *mut u8 {
    // SAFETY: `call` points to the caller's `Call`, with the promises that were made for it.
    unsafe {
        let (inner, layout) = *(call as *const Call<A>);
        if IS_ZEROED { inner.alloc_zeroed(layout) } else { inner.alloc(layout) }
    }
}

unsafe extern "C" fn reallocate<A: GlobalAlloc>(
    block: *mut u8,
    size: usize,
    call: *const (),
) -> *mut u8 {
    // SAFETY: `call` points to the caller's `Call`, with the promises that were made for it and
    // `block`.
    unsafe {
        let (inner, layout) = *(call as *const Call<A>);
        inner.realloc(block, layout, size)
    }
}

impl<A: GlobalAlloc> Allocator<A> {
    #[inline(always)]
    unsafe fn allocate<const IS_ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on, and `call` outlives its use.
        unsafe {
            match table() {
                None if IS_ZEROED => self.0.alloc_zeroed(layout),
                None => self.0.alloc(layout),
                Some(table) => {
                    declare_allocator();
                    let call: Call<A> = (&self.0, layout);
                    let call = &raw const call as *const ();
                    (table.allocate)(layout.size(), 0, call, allocate::<A, IS_ZEROED>)
                }
            }
        }
    }
}

// SAFETY: each call reaches the inner allocator once, with the same arguments.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.allocate::<false>(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.allocate::<true>(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        crate::pool::block_freed(block);
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on, and `call` outlives its use.
        unsafe {
            let Some(table) = table() else { return self.0.realloc(block, layout, size) };
            let call: Call<A> = (&self.0, layout);
            (table.reallocate)(block, size, &raw const call as *const (), reallocate::<A>)
        }
    }
}
