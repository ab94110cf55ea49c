//! `--cfg mimalloc`, `system` or `bump` chooses the allocator inside the wrapper.

use costscope::{scc, scope, Allocator};
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Mutex;

struct Bump;

unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        static USED: AtomicUsize = AtomicUsize::new(0);
        static mut ARENA: [u8; 1 << 20] = [0; 1 << 20];
        let offset = USED.fetch_add(layout.size() + 64, Relaxed);
        let block = (&raw mut ARENA).cast::<u8>().add(offset);
        block.add(block.align_offset(16))
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[cfg(mimalloc)]
use mimalloc::MiMalloc as Inner;
#[cfg(system)]
use std::alloc::System as Inner;
#[cfg(bump)]
use Bump as Inner;

#[global_allocator]
static ALLOCATOR: Allocator<Inner> = Allocator::new(Inner);
static KEPT: Mutex<[Vec<u8>; 2]> = Mutex::new([Vec::new(), Vec::new()]);

fn main() {
    println!("start");
    scope!("outer");
    for _ in 0..black_box(10) {
        scc!("boxed", black_box(Box::new([1u8; 48])));
    }
    KEPT.lock().unwrap()[0] = scc!("zeroed", vec![0u8; black_box(4096)]);
    let mut bytes = scc!("small", black_box(Vec::<u8>::with_capacity(10)));
    scc!("grown", bytes.reserve_exact(black_box(2048)));
    KEPT.lock().unwrap()[1] = bytes;
    costscope::census();
}
