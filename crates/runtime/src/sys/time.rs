//! System calls for clocks, timers and waits.

use super::{REFUSED, call, checked, input, output, tid};
use crate::arch::number;
use crate::process;
use core::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone, Copy)]
pub enum Clock {
    Monotonic = 1,
    ThreadCpu = 3,
}

const SECOND: u64 = 1_000_000_000;

/// If a filter forbids asking, the monotonic clock is the recorder's last reading, and the other 0.
pub fn now_ns(clock: Clock) -> u64 {
    let mut time = [0u64; 2];
    match (call(number::CLOCK_GETTIME, [clock as usize, output(&mut time)]), clock) {
        (REFUSED, Clock::Monotonic) => {
            process::get().map_or(0, |it| it.arena.session.polled_ns.load(Ordering::Relaxed))
        }
        _ => time[0] * SECOND + time[1],
    }
}

/// Sends `signal` to this thread each time that it has used `interval_ns` of CPU time.
pub fn start_cpu_timer(signal: u32, interval_ns: u64) -> Option<u32> {
    const SIGEV_THREAD_ID: u32 = 4;
    let mut event = [0u32; 16];
    event[2..5].copy_from_slice(&[signal, SIGEV_THREAD_ID, tid()]);
    let mut timer = 0u32;
    checked(call(
        number::TIMER_CREATE,
        [Clock::ThreadCpu as usize, input(&event), output(&mut timer)],
    ))?;
    let interval = [interval_ns / SECOND, interval_ns % SECOND];
    checked(call(number::TIMER_SETTIME, [timer as usize, 0, input(&[interval, interval]), 0]))?;
    Some(timer)
}

pub fn delete_timer(timer: u32) {
    call(number::TIMER_DELETE, [timer as usize]);
}

/// Waits a short while for `word` to stop being `value`.
pub fn futex_wait(word: &AtomicU32, value: u32) {
    call(number::FUTEX, [input(word), 0, value as usize, input(&[0, SECOND / 10])]);
}

pub fn futex_wake(word: &AtomicU32) {
    call(number::FUTEX, [input(word), 1, 1]);
}

pub fn nap(ns: u64) {
    call(number::NANOSLEEP, [input(&[0, ns])]);
}

pub fn yield_now() {
    call(number::SCHED_YIELD, []);
}
