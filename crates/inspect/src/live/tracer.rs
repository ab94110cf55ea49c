//! The thread that stops a process and holds its snapshot. Whatever it has seized goes on when it ends.

use super::copy::Copy;
use super::open_memory;
use crate::ThreadState;
use crate::options::Error;
use crate::proc::{self, Mapping};
use crate::stop::{Code, NoFork, Pause, Reaper};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// How often a waiting thread looks for work.
const TURN: Duration = Duration::from_millis(2);

/// How to keep a process's memory still while it is walked.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Fork,
    Copy,
    /// The process itself stands still.
    Hold,
}

pub enum Frozen {
    /// A snapshot, and a copy of what it has not inherited.
    Fork(u32, Copy),
    Copy(Copy),
    Held,
}

pub struct Moment {
    pub threads: Vec<ThreadState>,
    pub mappings: Vec<Mapping>,
    pub frozen: Result<Frozen, NoFork>,
}

/// Dropping this lets the process and its snapshot go.
pub struct Tracer(u32, Option<(Sender<()>, JoinHandle<Option<Duration>>)>);

impl Tracer {
    /// `tid` is a thread of the process that is alive, and `uninherited` is what a fork would lack.
    pub fn start(
        pid: u32,
        tid: u32,
        way: Way,
        code: Code,
        uninherited: Vec<Mapping>,
    ) -> Result<(Self, Moment), Error> {
        let ((wanted, is_wanted), (taken, moment), memory) =
            (mpsc::channel::<()>(), mpsc::channel(), open_memory(tid)?);
        let thread = std::thread::spawn(move || {
            let mut pause = Pause::begin(pid, &memory, &code);
            let threads = std::mem::take(&mut pause.threads);
            let mut fork = (way == Way::Fork).then(|| pause.fork());
            let mut mappings = if way == Way::Fork {
                uninherited
            } else {
                proc::mappings(tid).unwrap_or_default()
            };
            let copy = Copy::of(&memory, if way == Way::Hold { &[] } else { &mappings });
            let length = (way != Way::Hold).then(|| pause.release());
            let frozen = match &mut fork {
                Some(Ok(fork)) => {
                    fork.settle();
                    mappings.splice(..0, proc::mappings(fork.pid).unwrap_or_default());
                    mappings.sort_by_key(|it| it.range.start);
                    mappings.dedup_by(|next, last| next.range.start < last.range.end);
                    Ok(Frozen::Fork(fork.pid, copy))
                }
                Some(Err(why)) => Err(*why),
                None => Ok(if way == Way::Hold { Frozen::Held } else { Frozen::Copy(copy) }),
            };
            taken.send(Moment { threads, mappings, frozen }).ok()?;
            while is_wanted.recv_timeout(TURN) == Err(RecvTimeoutError::Timeout) {
                length.map(|_| pause.release());
            }
            let length = length.unwrap_or(pause.release());
            match fork {
                Some(Ok(fork)) => pause.end_fork(fork),
                _ => way == Way::Copy || proc::is_running(pid),
            }
            .then_some(length)
        });
        let (_reaper, tracer) = (Reaper::start(pid), Self(pid, Some((wanted, thread))));
        Ok((tracer, moment.recv().or(Err(Error::Ended))?))
    }

    /// Gives how long the process stood still, unless what was being read is gone.
    pub fn finish(mut self) -> Option<Duration> {
        self.end()
    }

    fn end(&mut self) -> Option<Duration> {
        let (wanted, thread) = self.1.take()?;
        let _reaper = Reaper::start(self.0);
        drop(wanted);
        thread.join().ok()?
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.end();
    }
}
