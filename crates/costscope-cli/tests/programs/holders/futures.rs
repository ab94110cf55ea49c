//! Futures that are generic, deeply nested, and pinned on a stack.

use std::future::{Future, pending};
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};

#[inline(never)]
fn make(len: usize) -> Vec<u8> {
    black_box(vec![1; len])
}

#[inline(never)]
fn both<A: Future<Output = usize>, B: Future<Output = usize>>(a: A, b: B) -> impl Future<Output = usize> {
    async move {
        let kept = make(1000);
        a.await + b.await + kept.len()
    }
}

macro_rules! nest {
    ($inner:ident $outer:ident $($rest:ident)*) => {
        #[inline(never)]
        fn $outer() -> impl Future<Output = usize> {
            both($inner(), $inner())
        }
        nest!($outer $($rest)*);
    };
    ($last:ident) => {};
}
nest!(pending a b c d e f g h i);

#[inline(never)]
fn wait() {
    black_box(std::process::exit as fn(i32) -> !)(0)
}

#[inline(never)]
fn block_on<F: Future>(future: F) {
    let mut future = pin!(future);
    while black_box(future.as_mut()).poll(&mut Context::from_waker(&idle_waker())).is_pending() {
        wait();
    }
}

async fn serve() {
    let requests = vec![make(2000), make(3000)];
    pending::<()>().await;
    black_box(requests);
}

fn main() {
    let mut nested = Box::pin(i());
    assert!(nested.as_mut().poll(&mut Context::from_waker(&idle_waker())).is_pending());
    black_box(&nested);
    block_on(serve());
    black_box(&nested);
}

/// Rust 1.75 has no `Waker::noop`.
fn idle_waker() -> Waker {
    use std::task::{RawWaker, RawWakerVTable};
    const IDLE: RawWaker = RawWaker::new(std::ptr::null(), &RawWakerVTable::new(|_| IDLE, |_| (), |_| (), |_| ()));
    unsafe { Waker::from_raw(IDLE) }
}
