//! Keeps a tracer and a process that calls `exec` from waiting for each other.
//!
//! `exec` waits for the seized threads that it has killed to be reaped, and the tracer, if it is
//! attaching just then, waits for `exec`.

use super::ptrace;
use crate::proc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// A thread that reaps a process's dead threads, until this is dropped.
pub(crate) struct Reaper(#[allow(dead_code, reason = "dropping it ends the thread")] Sender<()>);

impl Reaper {
    pub fn start(pid: u32) -> Self {
        const EVERY: Duration = Duration::from_millis(10);
        let (running, ended) = mpsc::channel();
        let reap = move || {
            let threads = proc::threads(pid).into_iter().filter(|&tid| tid != pid);
            let is_dead = |tid: &u32| proc::stat(tid).is_some_and(|it| it.state == 'Z');
            threads.filter(is_dead).for_each(ptrace::reap);
        };
        std::thread::spawn(move || {
            while ended.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
                reap();
            }
        });
        Self(running)
    }
}
