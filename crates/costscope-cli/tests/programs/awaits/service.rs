//! Tasks that stand still at known places. A comment at the end of a line names the place.
//!
//! Prints `ready`, and adds 50 tasks at the lock for each line of input.

use std::future::{Future, pending};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use tokio::task::{spawn_local, yield_now};
use tokio::time::{sleep, timeout};

const LONG: Duration = Duration::from_secs(3600);
const BODY_LEN: usize = 10_000;

async fn update(table: Arc<Mutex<u32>>) {
    let body = vec![1u8; BODY_LEN];
    *table.lock().await += 1; // lock
    std::hint::black_box(body);
}

async fn answer(reply: oneshot::Receiver<()>) {
    yield_now().await;
    let _ = reply.await; // reply
}

async fn nap() {
    // `#[instrument]` wraps a body in the same way.
    async {
        sleep(LONG).await // nap
    }
    .await
}

async fn listen(bell: Arc<Notify>) {
    bell.notified().await // listen
}

async fn boxed(inner: Pin<Box<dyn Future<Output = ()>>>) {
    inner.await // boxed
}

async fn limited(bell: Arc<Notify>) {
    let _ = timeout(LONG, listen(bell)).await; // limited
}

async fn both(bell: Arc<Notify>) {
    tokio::join!(nap(), async {}, listen(bell)); // both
}

async fn either(mut inbox: mpsc::Receiver<()>, bell: Arc<Notify>) {
    tokio::select! { // either
        _ = inbox.recv() => {}
        _ = sleep(LONG), if inbox_is_optional() => {}
        _ = bell.notified() => {}
    }
}

/// A future that is written by hand, and never ends.
struct All(Vec<Pin<Box<dyn Future<Output = ()>>>>);

impl Future for All {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        self.0.iter_mut().for_each(|it| _ = it.as_mut().poll(context));
        Poll::Pending
    }
}

async fn shard() {
    pending::<()>().await // shard
}

async fn scatter(count: usize) {
    All((0..count).map(|_| Box::pin(shard()) as _).collect()).await
}

async fn forgotten() {
    sleep(LONG).await // forgotten
}

fn inbox_is_optional() -> bool {
    std::hint::black_box(false)
}

async fn quick() -> u32 { // quick
    7
}

async fn late() { // late
    pending::<()>().await
}

async fn settle() {
    for _ in 0..100 {
        yield_now().await;
    }
}

/// Keeps its thread, so that the tasks which it spawns never start.
async fn hog(table: Arc<Mutex<u32>>) { // hog
    let (mut unstarted, mut lines) = (Vec::new(), std::io::stdin().lines());
    loop {
        settle().await;
        unstarted.extend((0..2).map(|_| spawn_local(late())));
        println!("ready");
        if lines.next().is_none() {
            std::process::exit(0);
        }
        unstarted.drain(..).for_each(|it| it.abort());
        (0..50).for_each(|_| drop(spawn_local(update(table.clone()))));
    }
}

async fn serve() { // serve
    let (table, bell) = (Arc::new(Mutex::new(0)), Arc::new(Notify::new()));
    let _held = table.lock().await;
    let (mut senders, mut outboxes) = (Vec::new(), Vec::new());
    (0..90).for_each(|_| drop(spawn_local(update(table.clone()))));
    for _ in 0..11 {
        let (sender, receiver) = oneshot::channel();
        senders.push(sender);
        spawn_local(answer(receiver));
    }
    (0..7).for_each(|_| drop(spawn_local(boxed(Box::pin(nap())))));
    (0..6).for_each(|_| drop(spawn_local(limited(bell.clone()))));
    (0..5).for_each(|_| drop(spawn_local(both(bell.clone()))));
    for _ in 0..4 {
        let (outbox, inbox) = mpsc::channel(1);
        outboxes.push(outbox);
        spawn_local(either(inbox, bell.clone()));
    }
    (1..=8).for_each(|count| drop(spawn_local(scatter(count))));
    let mut kept = std::hint::black_box(Box::pin(forgotten()));
    let _ = kept.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    let unjoined = Vec::from_iter((0..3).map(|_| spawn_local(quick())));
    let _ = spawn_local(hog(table.clone())).await;
    std::hint::black_box((senders, outboxes, unjoined, kept));
}

async fn idle() {
    sleep(LONG).await // idle
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

fn main() {
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().on_thread_park(move || _ = started.send(()));
        builder.build().unwrap().block_on(idle())
    });
    has_started.recv().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime(), serve());
}
