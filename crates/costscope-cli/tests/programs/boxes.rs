//! `--cfg bump` or `--cfg wrapper` gives it a global allocator of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Own;

static USED: AtomicUsize = AtomicUsize::new(0);
static mut ARENA: [u8; 1 << 20] = [0; 1 << 20];

#[cfg_attr(any(bump, wrapper), global_allocator)]
static OWN: Own = Own;

unsafe impl GlobalAlloc for Own {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let offset = USED.fetch_add(layout.size() + layout.align(), Relaxed);
        if cfg!(wrapper) {
            return System.alloc(layout);
        }
        let block = std::ptr::addr_of_mut!(ARENA).cast::<u8>().add(offset);
        block.add(block.align_offset(layout.align()))
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[inline(never)]
fn boxed() {
    black_box(Box::new([1u8; 48]));
}

#[inline(never)]
fn zeroed() {
    black_box(vec![0u8; black_box(100)]);
}

#[inline(never)]
fn grown() {
    let mut bytes = black_box(Vec::<u8>::with_capacity(10));
    bytes.reserve_exact(black_box(1000));
    black_box(bytes);
}

#[inline(never)]
fn generic<T: Default>() {
    black_box(T::default());
    black_box(std::any::type_name::<T>());
}

fn main() {
    for _ in 0..black_box(10) {
        boxed();
        zeroed();
        grown();
        generic::<u8>();
        generic::<u64>();
    }
    println!("done");
}
