//! The futexes by which the runtime and the recorder wake each other.

use super::clock::monotonic_ns;
use super::memory::Arena;
use costscope_wire::Request;
use rustix::io::Errno;
use rustix::thread::futex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Ends the service, even if its holder panics, so that the program never waits in vain.
pub struct StopOnDrop<'a>(pub &'a Arena);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.close();
        for bell in [&self.0.session().doorbell, &self.0.session().tracing.bell] {
            bell.fetch_add(1, Release);
            let _ = futex::wake(bell, futex::Flags::empty(), 1);
        }
    }
}

/// Runs `work` now, and after each time that the bell rings, until the service ends.
pub fn on_bell(arena: &Arena, bell: &AtomicU32, mut work: impl FnMut()) {
    // A seccomp filter may keep the program from waking us, or from reading a clock.
    const POLL: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    loop {
        let rung = bell.load(Acquire);
        if arena.is_closed() {
            return;
        }
        work();
        while futex::wait(bell, futex::Flags::empty(), rung, Some(&POLL)) == Err(Errno::TIMEDOUT) {
            arena.session().polled_ns.fetch_max(monotonic_ns(), Relaxed);
        }
    }
}

pub fn answer(request: &Request, answer: u64) {
    request.answer.store(answer, Relaxed);
    request.answered.store(1, Release);
    let _ = futex::wake(&request.answered, futex::Flags::empty(), 1);
}
