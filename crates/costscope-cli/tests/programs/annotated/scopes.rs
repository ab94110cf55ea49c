include!("common.rs");
scenarios!(forms, functions, covered, exits, by_hand, wrappers, paused, heap);

use costscope::{cost_centre, defer, scc, scc_future, scope, Stack};
use std::future::Future;
use std::hint::black_box;
use std::task::{Context, Poll, Waker};

fn forms() {
    scope!("outer");
    for _ in 0..black_box(3) {
        assert_eq!(scc!("expression", (take(10), 7).1), 7);
        let guard = scc!("guard");
        take(20);
        scc!("inner", take(30));
        drop(guard);
        take(1);
    }
}

#[cost_centre]
#[inline(always)]
fn always() {
    take(1);
}

#[cost_centre]
#[inline]
fn hinted() {
    take(2);
    always();
}

#[cost_centre]
#[inline(never)]
fn whole() {
    take(4);
    hinted();
}

#[inline(never)]
#[cost_centre]
fn generic<T>() {
    take(size_of::<T>());
}

#[cost_centre]
fn recursive(depth: u32) {
    if black_box(depth) > 0 {
        recursive(depth - 1);
    }
    take(5);
}

struct Counter;

impl Counter {
    #[cost_centre]
    #[inline(never)]
    fn method(&self) {
        take(6);
    }
}

struct Parting(usize);

impl Drop for Parting {
    fn drop(&mut self) {
        take(self.0);
    }
}

#[cost_centre]
#[no_mangle]
#[inline(never)]
fn unmangled(_: Parting, _second: Parting) -> usize {
    Parting(100).0
}

#[cost_centre]
fn boxed(is_first: bool) -> std::pin::Pin<Box<dyn Future<Output = ()>>> {
    if is_first { Box::pin(async {}) } else { Box::pin(async { scc!("in box", take(9)) }) }
}

fn functions() {
    unmangled(Parting(1), Parting(10));
    assert!(poll(std::pin::pin!(black_box(boxed(black_box(false))))));
    for _ in 0..black_box(5) {
        whole();
    }
    generic::<u8>();
    generic::<u64>();
    recursive(3);
    Counter.method();
}

#[cost_centre]
mod all {
    pub fn public() {
        private();
        inlined();
        named();
    }
    fn private() {
        super::take(1);
    }
    #[inline]
    fn inlined() {
        super::take(2);
    }
    #[costscope::cost_centre]
    #[inline]
    fn named() {
        super::take(4);
    }
    pub const fn constant() {}
}

struct Parser;

#[cost_centre(exported)]
impl Parser {
    pub fn parse(&self) {
        self.words();
    }
    fn words(&self) {
        take(8);
    }
}

fn covered() {
    all::public();
    all::constant();
    Parser.parse();
}

#[cost_centre]
fn early(fails: bool) -> Option<()> {
    scc!("asks", (!fails).then_some(())?);
    take(1);
    Some(())
}

#[cost_centre]
fn panics() {
    scope!("doomed");
    std::panic::resume_unwind(Box::new(()));
}

#[inline(never)]
fn forgets() {
    std::mem::forget(scc!("forgotten"));
    take(2);
}

fn exits() {
    scope!("outer");
    assert_eq!((early(black_box(true)), early(black_box(false))), (None, Some(())));
    scc!("after return", take(10));
    assert!(std::panic::catch_unwind(panics).is_err());
    scc!("after panic", take(20));
    forgets();
    scc!("after forgetting", take(30));
}

#[inline(always)]
fn pending_once() -> impl Future<Output = ()> {
    let mut is_ready = false;
    std::future::poll_fn(move |_| {
        if std::mem::replace(&mut is_ready, true) { Poll::Ready(()) } else { Poll::Pending }
    })
}

#[cost_centre]
async fn step(bytes: usize) {
    take(bytes);
    pending_once().await;
    take(bytes);
}

#[cost_centre]
async fn job(bytes: usize, _unused: &str) {
    step(bytes).await;
    assert!(bytes != 1000, "this panic is meant");
}

#[inline(always)]
fn poll<F: Future>(future: std::pin::Pin<&mut F>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

fn by_hand() {
    std::panic::set_hook(Box::new(|_| {}));
    let mut first = std::pin::pin!(scc!("first", job(1, "")));
    let mut second = std::pin::pin!(scc_future!("second", job(10, "")));
    let mut forgotten = std::mem::ManuallyDrop::new(scc!("forgotten", job(50, "")));
    drop(scc!("never polled", job(7, "")));
    scope!("executor");
    assert!(!poll(first.as_mut()) && !poll(second.as_mut()));
    assert!(!poll(unsafe { std::pin::Pin::new_unchecked(&mut *forgotten) }));
    assert!(!poll(std::pin::pin!(scc!("dropped", job(100, "")))));
    assert!(poll(first) && poll(second));
    let mut failing = std::pin::pin!(scc_future!("failing", async { std::panic::resume_unwind(Box::new(())) }));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| poll(failing.as_mut()))).is_err());
    take(3);
}

fn wrappers() {
    let closure = scc!("made closure", defer::closure(|| take(1)));
    let items = scc!("made iterator", defer::iter((0..3).map(|_| take(10))));
    let future = scc!("made future", defer::future(async { scc!("inside", take(100)) }));
    let stack = scc!("made stack", Stack::current());
    let worker = std::thread::spawn(move || {
        scope!("worker");
        closure();
        for () in items {
            take(2);
        }
        assert!(poll(std::pin::pin!(future)));
        stack.run(|| take(1000));
    });
    worker.join().unwrap();
}

fn paused() {
    scc!("start", take(1));
    costscope::resume();
    scope!("outer");
    scc!("before", take(10));
    costscope::pause();
    scc!("before", take(100));
    scc!("during", take(100));
    costscope::resume();
    scc!("after", take(1000));
}

fn heap() {
    scope!("outer");
    let kept = scc!("kept", black_box(vec![1u8; 5000]));
    let brief = scc!("brief", black_box(vec![1u8; 300]));
    costscope::mark("both <held>");
    costscope::census();
    drop(brief);
    costscope::census();
    black_box(kept);
}
