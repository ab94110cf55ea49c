//! Functions that an optimised build leaves no call of. A comment marks each line that a test looks for.

use std::future::Future;
use std::hint::black_box;
use std::task::{Context, Waker};

#[inline(always)]
fn checksum(data: &[u8]) -> u64 {
    let mut sum = 1u64;
    for &byte in data {
        sum = (sum * 31 + u64::from(byte)) % black_box(1_000_003); // hot
    }
    sum
}

struct Page;

impl Page {
    #[cfg_attr(outlined, inline(never))]
    #[cfg_attr(not(outlined), inline(always))]
    fn render(&self, rows: usize) -> usize {
        let mut cells = Vec::<u8>::new();
        for _ in 0..rows {
            cells = black_box(Vec::with_capacity(100)); // allocates
        }
        cells.capacity()
    }
}

#[inline(never)]
fn label(number: u32) -> usize {
    if cfg!(wordy) { black_box(format!("item {number:?} of {:?}", "list")).len() } else { black_box(0) }
}

#[inline(never)]
fn boxes<T: Default>(count: usize) {
    (0..count).for_each(|_| drop(black_box(Box::new(T::default()))));
}

async fn search() -> usize {
    black_box(vec![1u8; 7000]).len()
}

#[inline(never)]
fn poll_once<T>(future: impl Future<Output = T>) -> bool {
    std::pin::pin!(future).poll(&mut Context::from_waker(&idle_waker())).is_ready()
}

fn main() {
    let data = [7; 1 << 16];
    (0..600).for_each(|_| _ = black_box(checksum(black_box(&data))));
    black_box(Page.render(black_box(500)));
    (0..1000).for_each(|number| _ = black_box(label(number)));
    boxes::<u16>(black_box(10));
    boxes::<u64>(black_box(30));
    println!("{}", poll_once(search()));
}

/// Rust 1.75 has no `Waker::noop`.
fn idle_waker() -> Waker {
    use std::task::{RawWaker, RawWakerVTable};
    const IDLE: RawWaker = RawWaker::new(std::ptr::null(), &RawWakerVTable::new(|_| IDLE, |_| (), |_| (), |_| ()));
    unsafe { Waker::from_raw(IDLE) }
}
