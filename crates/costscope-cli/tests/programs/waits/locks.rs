//! `lookup` waits half a second for a lock that `compact` has. With an argument, two threads deadlock.

use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};

static LOCKS: [Mutex<u64>; 2] = [Mutex::new(0), Mutex::new(0)];
static BOTH: Barrier = Barrier::new(2);

#[inline(never)]
fn compact() {
    let mut count = LOCKS[0].lock().unwrap();
    BOTH.wait();
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(500) {
        *count += 1;
    }
}

#[inline(never)]
fn lookup() -> u64 {
    *LOCKS[0].lock().unwrap()
}

#[inline(never)]
fn take_both(first: usize) {
    let _held = LOCKS[first].lock();
    BOTH.wait();
    drop(LOCKS[1 - first].lock());
}

fn main() {
    if std::env::args().len() > 1 {
        let threads = [0, 1].map(|first| std::thread::spawn(move || take_both(first)));
        println!("ready");
        threads.into_iter().for_each(|it| it.join().unwrap());
    }
    let compactor = std::thread::spawn(compact);
    BOTH.wait();
    assert!(lookup() > 0 && compactor.join().is_ok());
}
