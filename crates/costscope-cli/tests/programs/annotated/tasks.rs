include!("common.rs");
scenarios!(interleaved, sleepy, signatures, pool, spans);

use costscope::{cost_centre, defer, scc, scc_future, scope};
use rayon::prelude::*;
use std::future::Future;
use std::time::Duration;
use tracing::Instrument;
use tracing_subscriber::prelude::*;

fn on_four_workers(work: impl Future<Output = ()>) {
    tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap().block_on(work);
}

/// Unlike tokio's, it allocates nothing.
fn yield_now() -> impl Future<Output = ()> {
    let mut is_ready = false;
    std::future::poll_fn(move |context| {
        if std::mem::replace(&mut is_ready, true) {
            return std::task::Poll::Ready(());
        }
        costscope::Stack::default().run(|| context.waker().wake_by_ref());
        std::task::Poll::Pending
    })
}

#[cost_centre]
async fn step(bytes: usize) {
    take(bytes);
    yield_now().await;
    scc!("second half", take(bytes));
}

#[cost_centre]
async fn request(bytes: usize) {
    for _ in 0..10 {
        step(bytes).await;
    }
}

fn interleaved() {
    on_four_workers(async {
        let mut tasks = Vec::new();
        for _ in 0..50 {
            tasks.push(tokio::spawn(scc!("small", request(1))));
            tasks.push(tokio::spawn(scc_future!("large", async { request(100).await })));
        }
        for task in tasks {
            task.await.unwrap();
        }
    });
}

fn sleepy() {
    on_four_workers(async {
        let query = || tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_millis(50)));
        let request = |_| tokio::spawn(scc_future!("request", async move { scc_future!("query", query()).await }));
        for task in Vec::from_iter((0..10).map(request)) {
            task.await.unwrap().unwrap();
        }
    });
}

struct Noisy(&'static str);

impl Drop for Noisy {
    fn drop(&mut self) {
        println!("dropped {}", self.0);
    }
}

#[async_trait::async_trait]
trait Service {
    async fn call(&self, text: &str) -> usize;
}

struct Store<T>(T);

#[cost_centre]
#[async_trait::async_trait]
impl Service for Store<u8> {
    async fn call(&self, text: &str) -> usize {
        take(3);
        text.len()
    }
}

#[cost_centre]
impl<T: Copy> Store<T> {
    async fn borrow<'a>(&self, first: &'a str, _: &str, (a, b): (u8, u8)) -> (&'a str, T, u8) {
        (first, self.0, a + b)
    }

    async fn change(&mut self, mut value: T, other: impl Fn() -> T) -> &T {
        self.0 = value;
        value = other();
        self.0 = value;
        &self.0
    }
}

#[cost_centre]
async fn parse(text: &str) -> Result<Box<dyn std::fmt::Debug + Send>, Box<dyn std::error::Error>> {
    Ok(Box::new(text.parse::<u8>()?))
}

#[cost_centre]
async fn drops(_: Noisy, _second: Noisy) -> impl std::fmt::Display {
    let _local = Noisy("local");
    "result"
}

fn signatures() {
    on_four_workers(async {
        let mut store = Store(1u8);
        assert_eq!(store.call("abc").await, 3);
        assert_eq!(store.borrow("a", &String::from("b"), (1, 2)).await, ("a", 1, 3));
        assert_eq!(store.change(2, || 3).await, &3);
        assert!(parse("7").await.is_ok() && parse("x").await.is_err());
        let future = drops(Noisy("first"), Noisy("second"));
        println!("made");
        println!("{}", future.await);
        tokio::spawn(async { scc_future!("sent", yield_now()).await }).await.unwrap();
    });
}

fn pool() {
    rayon::ThreadPoolBuilder::new().num_threads(4).build_global().unwrap();
    let small = scc!("small", defer::function(|_| scc!("item", take(1))));
    let large = scc!("large", defer::function(|_| scc!("item", take(100))));
    scope!("both");
    rayon::join(|| (0..1000).into_par_iter().for_each(small), || (0..500).into_par_iter().for_each(large));
}

#[tracing::instrument]
async fn query(bytes: usize) {
    yield_now().await;
    tracing::info_span!("decode").in_scope(|| scc!("work", take(bytes)));
}

fn spans() {
    tracing_subscriber::registry().with(costscope::Layer::new()).init();
    let first = tracing::info_span!("first").entered();
    let second = tracing::info_span!("second").entered();
    drop(first);
    scc!("still inside", take(7));
    drop(second);
    on_four_workers(async {
        let mut tasks = Vec::new();
        for _ in 0..20 {
            tasks.push(tokio::spawn(query(1).instrument(tracing::info_span!("get"))));
            tasks.push(tokio::spawn(query(100).instrument(tracing::info_span!("put"))));
        }
        for task in tasks {
            task.await.unwrap();
        }
    });
}
