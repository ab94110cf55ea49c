//! How the recorder came to the program, and so how the recording ends.

use crate::arena::{Arena, ArenaOffset};
use crate::collect::{Checkpoint, Collector};
use crate::outcome::Tell;
use crate::start::launch;
use costscope_inspect::proc;
use costscope_model::Exit;
use costscope_wire::{self as wire, BlockKind, Request};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// How long the recorder waits in silence before it says what it waits for.
const QUIET_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The recorder started the program, and hears of its end as its parent.
    Launched,
    /// A library in the process with this id started the recorder. At its exit that process waits
    /// until the file is complete.
    Preloaded(u32),
    /// The recorder has put the runtime into a running process, and says when it has taken it out.
    Attached,
}

/// From the recorder's other threads to the collector's.
pub enum Message {
    Exited(Exit),
    /// The user does not want to wait for the processes or walks that are left.
    Interrupted,
    /// A request of the runtime's that is the collector's to answer.
    Asked(ArenaOffset, BlockKind),
    /// A probe has work: a ring is half full, or a walk is done.
    Wake,
}

/// The collector's thread, from the first poll to the last checkpoint.
pub struct Course<'a> {
    pub origin: Origin,
    pub arena: &'a Arena,
    /// How long to wait for processes that outlive the program.
    pub linger: Duration,
    pub messages: Receiver<Message>,
    pub tell: Tell<'a>,
}

impl Origin {
    /// The process that waits at its exit for the recording to end.
    fn held(self) -> Option<u32> {
        match self {
            Self::Launched | Self::Attached => None,
            Self::Preloaded(pid) => Some(pid),
        }
    }

    /// The program's exit, if a request is the held process's word of it.
    fn exit_in(self, arena: &Arena, request: ArenaOffset, kind: BlockKind) -> Option<Exit> {
        let request: &Request = arena.get(request).filter(|_| kind == BlockKind::EndRequest)?;
        (self.held()? == request.pid.load(Relaxed)).then_some(())?;
        let process: &wire::Process = arena.get(ArenaOffset::load(&request.address))?;
        Some(Exit::Code(process.status.load(Relaxed) as u8))
    }

    /// The program's exit, if the held process has gone without a word.
    fn silent_exit(self, collector: &Collector) -> Option<Exit> {
        // A program that keeps the collector busy is alive, and a look at `/proc` would slow the drain.
        let is_worth_a_look =
            collector.is_awaited() || collector.next_poll() > Duration::from_millis(1);
        (is_worth_a_look && !proc::is_running(self.held()?)).then_some(Exit::Signal(0))
    }

    /// Runs once, when the program has ended and other processes have not.
    fn begin_lingering(self, tell: Tell) {
        match self {
            Self::Launched => tell(
                "The program has ended. Waiting for the processes that it left running; Ctrl-C stops waiting.",
            ),
            Self::Preloaded(_) => launch::let_go_of_stderr(),
            Self::Attached => {}
        }
    }
}

impl Course<'_> {
    pub fn run(self, mut collector: Collector, send: impl Fn(Checkpoint)) {
        let (exit, left) = self.follow(&mut collector, &send);
        collector.wind_down();
        let (ended, mut has_told) = (Instant::now(), false);
        while collector.is_busy() {
            match self.messages.recv_timeout(2 * QUIET_WAIT) {
                Ok(Message::Interrupted) => collector.abandon(),
                Err(RecvTimeoutError::Timeout) if !std::mem::replace(&mut has_told, true) => {
                    (self.tell)("Walking the heap for the last census; Ctrl-C gives that up.");
                }
                _ => {}
            }
        }
        send(collector.finish(exit, left, ended));
    }

    /// Polls until the recording is to end. Returns the program's exit, and how many processes are left.
    fn follow(&self, collector: &mut Collector, send: &impl Fn(Checkpoint)) -> (Exit, usize) {
        const LINGER_POLL: Duration = Duration::from_millis(5);
        let (origin, held) = (self.origin, self.origin.held());
        let is_launched = origin == Origin::Launched;
        let mut exited: Option<(Exit, Instant)> = None;
        let mut hint_at = is_launched.then(|| Instant::now() + 3 * QUIET_WAIT);
        let mut lingers_from = Some(if is_launched { QUIET_WAIT } else { Duration::ZERO });
        loop {
            let limit = if exited.is_some() && is_launched { LINGER_POLL } else { Duration::MAX };
            let (exit, is_interrupted) =
                self.take_messages(collector, collector.next_poll().min(limit));
            collector.notice_requests();
            exited = exited.or_else(|| {
                Some((exit.or_else(|| origin.silent_exit(collector))?, Instant::now()))
            });
            // A held process must get the last checkpoint, if the recording ends now.
            let is_over = exited.filter(|_| held.is_some()).is_some_and(|(_, at)| {
                collector.catch_up();
                collector.still_running(at.elapsed(), held) == 0
            });
            if !is_over {
                collector.poll().into_iter().for_each(send);
            }
            if let Some((exit, at)) = exited {
                let left = if origin == Origin::Attached {
                    0
                } else {
                    collector.still_running(at.elapsed(), held)
                };
                if left == 0 || is_interrupted || at.elapsed() >= self.linger {
                    return (exit, left);
                } else if lingers_from.take_if(|from| at.elapsed() >= *from).is_some() {
                    origin.begin_lingering(self.tell);
                }
            } else if hint_at.take_if(|at| *at <= Instant::now()).is_some() {
                collector.hint().inspect(|hint| (self.tell)(hint));
            }
        }
    }

    /// Waits a while for messages. Returns the program's exit if one tells of it, and whether the
    /// user has asked to stop.
    fn take_messages(&self, collector: &mut Collector, patience: Duration) -> (Option<Exit>, bool) {
        const MAX_AT_ONCE: usize = 1024;
        let (mut exited, mut is_interrupted) = (None, false);
        let first = self.messages.recv_timeout(patience);
        for message in first.into_iter().chain(self.messages.try_iter().take(MAX_AT_ONCE)) {
            match message {
                Message::Exited(exit) => exited = Some(exit),
                Message::Interrupted => is_interrupted = true,
                Message::Asked(request, kind) => {
                    let exit = self.origin.exit_in(self.arena, request, kind);
                    collector.take_request(request, kind, exit.is_some());
                    exited = exit.or(exited);
                }
                Message::Wake => {}
            }
        }
        (exited, is_interrupted)
    }
}
