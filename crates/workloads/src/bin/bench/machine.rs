//! Measures the costs of the simulator's `shared-memory` machine.

use crate::median_and_range;
use anyhow::ensure;
use rustix::thread::{CpuSet, futex, sched_getaffinity, sched_setaffinity};
use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread;
use std::time::Instant;

const ROUNDS: usize = 21;

#[derive(Default)]
#[repr(align(64))]
struct Line(AtomicU64);

fn ns_each(count: u32, mut work: impl FnMut(u32)) -> f64 {
    let start = Instant::now();
    (0..count).for_each(&mut work);
    start.elapsed().as_nanos() as f64 / f64::from(count)
}

fn bind(core: usize) {
    let mut set = CpuSet::new();
    set.set(core);
    sched_setaffinity(None, &set).expect("the core is one of ours");
}

/// Runs two threads, each bound to a core.
fn pair<T: Send>(
    cores: [usize; 2],
    first: impl FnOnce() -> T + Send,
    second: impl FnOnce() + Send,
) -> T {
    thread::scope(|scope| {
        scope.spawn(|| (bind(cores[1]), second()));
        scope.spawn(|| (bind(cores[0]), first()).1).join().expect("a measurement does not panic")
    })
}

fn spin_until(word: &AtomicU32, value: u32) {
    while word.load(Acquire) != value {}
}

fn sleep_until(word: &AtomicU32, value: u32) {
    while let seen = word.load(Acquire)
        && seen != value
    {
        let _ = futex::wait(word, futex::Flags::PRIVATE, seen, None);
    }
}

fn store(word: &AtomicU32, value: u32) {
    word.store(value, Release);
}

fn wake(word: &AtomicU32, value: u32) {
    store(word, value);
    let _ = futex::wake(word, futex::Flags::PRIVATE, 1);
}

/// The nanoseconds for half a round trip between two threads.
fn ping_pong(
    cores: [usize; 2],
    trips: u32,
    tell: fn(&AtomicU32, u32),
    hear: fn(&AtomicU32, u32),
) -> f64 {
    let word = &AtomicU32::new(0);
    let ping = || {
        hear(word, 1);
        ns_each(trips, |trip| (tell(word, 2 * trip + 2), hear(word, 2 * trip + 3)).0)
    };
    let pong = || {
        tell(word, 1);
        (0..trips).for_each(|trip| (hear(word, 2 * trip + 2), tell(word, 2 * trip + 3)).0);
    };
    pair(cores, ping, pong) / 2.0
}

/// The nanoseconds to read one of many cache lines that another core has just written.
fn line_transfer(cores: [usize; 2]) -> f64 {
    const LINES: u32 = 2048;
    let (lines, word): (Vec<Line>, _) =
        ((0..LINES).map(|_| Line::default()).collect(), AtomicU32::new(0));
    let read = || {
        spin_until(&word, 1);
        ns_each(LINES, |line| _ = black_box(lines[line as usize].0.load(Relaxed)))
    };
    pair(cores, read, || {
        lines.iter().for_each(|line| line.0.store(1, Relaxed));
        store(&word, 1);
    })
}

/// The nanoseconds for a futex wake with no sleeper. All that a sleeper adds counts as its delay,
/// or as the switch to it.
fn waking() -> f64 {
    let word = AtomicU32::new(0);
    ns_each(5000, |number| wake(&word, number))
}

fn creating() -> f64 {
    ns_each(100_000, |number| {
        let task: Box<dyn FnOnce() -> u32> = black_box(Box::new(move || number));
        black_box(task());
    })
}

fn queueing() -> f64 {
    let queue = Mutex::new(VecDeque::new());
    let lock = || black_box(&queue).lock().expect("no thread panics");
    ns_each(100_000, |number| {
        lock().push_back(number);
        black_box(lock().pop_front());
    })
}

pub fn print() -> anyhow::Result<()> {
    let ours = sched_getaffinity(None)?;
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| ours.is_set(core)).collect();
    ensure!(cores.len() > 1, "measuring communication takes two cores");
    let (apart, together) = ([cores[0], cores[cores.len() - 1]], [cores[0]; 2]);
    let rows: [(&str, &dyn Fn() -> f64); 7] = [
        ("latency", &|| ping_pong(apart, 2000, store, spin_until)),
        ("additional_latency, munpacktime", &|| line_transfer(apart)),
        ("lunblocktime", &waking),
        ("gunblocktime", &|| ping_pong(apart, 200, wake, sleep_until) - waking()),
        ("threadcontextswitchtime", &|| ping_pong(together, 500, wake, sleep_until) - waking()),
        ("threadcreatetime", &creating),
        ("threadqueuetime", &queueing),
    ];
    println!("| Cost | Nanoseconds |\n|---|---|");
    for (name, measure) in rows {
        println!("| {name} | {} |", median_and_range((0..ROUNDS).map(|_| measure())));
    }
    Ok(())
}
