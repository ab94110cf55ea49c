//! The thread that stops a process and holds its snapshot. Whatever it has seized goes on when it ends.

use super::copy::Copy;
use super::open_memory;
use crate::ThreadState;
use crate::options::Error;
use crate::proc::{self, Mapping};
use crate::stop::{NoFork, Pause};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// How to keep a process's memory still while it is walked.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Fork,
    Copy,
    /// The process itself stands still.
    Hold,
}

pub enum Frozen {
    Fork(u32),
    Copy(Copy),
    Held,
}

pub struct Moment {
    pub threads: Vec<ThreadState>,
    pub mappings: Vec<Mapping>,
    pub frozen: Result<Frozen, NoFork>,
}

/// Dropping this lets the process and its snapshot go.
pub struct Tracer(Option<(Sender<()>, JoinHandle<Option<Duration>>)>);

impl Tracer {
    /// `tid` is a thread of the process that is alive, and `rooms` are where a detour may lie.
    pub fn start(pid: u32, tid: u32, way: Way, rooms: Vec<u64>) -> Result<(Self, Moment), Error> {
        let ((wanted, is_wanted), (taken, moment), memory) =
            (mpsc::channel::<()>(), mpsc::channel(), open_memory(tid)?);
        let thread = std::thread::spawn(move || {
            let mut pause = Pause::begin(pid, &memory, &rooms);
            let threads = pause.threads();
            let mut fork = (way == Way::Fork).then(|| pause.fork());
            let mut mappings =
                if way == Way::Fork { Vec::new() } else { proc::mappings(tid).ok()? };
            let copy = (way == Way::Copy).then(|| Copy::of(&memory, &mappings));
            let length = (way != Way::Hold).then(|| pause.release());
            let frozen = match &mut fork {
                Some(Ok(fork)) => {
                    fork.settle();
                    mappings = proc::mappings(fork.pid).unwrap_or_default();
                    Ok(Frozen::Fork(fork.pid))
                }
                Some(Err(why)) => Err(*why),
                None => Ok(copy.map_or(Frozen::Held, Frozen::Copy)),
            };
            taken.send(Moment { threads, mappings, frozen }).ok()?;
            while is_wanted.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout)
            {
                length.map(|_| pause.release());
            }
            let length = length.unwrap_or(pause.release());
            match fork {
                Some(Ok(fork)) => pause.end_fork(fork),
                _ => way == Way::Copy || proc::is_running(pid),
            }
            .then_some(length)
        });
        Ok((Self(Some((wanted, thread))), moment.recv().or(Err(Error::Ended))?))
    }

    /// Gives how long the process stood still, unless what was being read is gone.
    pub fn finish(mut self) -> Option<Duration> {
        self.end()
    }

    fn end(&mut self) -> Option<Duration> {
        let (wanted, thread) = self.0.take()?;
        drop(wanted);
        thread.join().ok()?
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.end();
    }
}
