//! One recording, from the start of the program to the last checkpoint.
//!
//! Four threads share the work, so that slow work never holds the program up: this one waits for the
//! program, the server answers the runtime, the collector reads the counts, and the writer names and
//! stores them. Under `--retainers`, a fifth walks the snapshots.

mod arena;
mod catalogue;
mod collect;
mod launch;
mod names;
mod output;
mod proc;
mod program;
pub mod request;
mod retainers;
mod selection;
mod server;
mod signals;

use crate::{Error, Options, Recorded};
use arena::Arena;
use catalogue::Catalogue;
use collect::{Checkpoint, Collector, Schedule};
use costscope_model::{Exit, Profile, Run};
use output::Output;
use signals::Signals;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

/// From the other threads to the collector.
enum Event {
    Exited(Exit),
    /// The user does not want to wait for the processes or walks that are left.
    Interrupted,
    /// The offset of a request for the census at exit.
    Ending(u64),
    Walked(Box<retainers::Walked>),
    WalksDone,
}

pub fn record(options: &Options, tell: &(dyn Fn(&str) + Sync)) -> Result<Recorded, Error> {
    let program = program::find(&options.command[0])?;
    let inherited = launch::Inherited::take_over();
    let signals = Signals::take_over()?;
    let arena = Arena::create(options.tick, options.heap_mode())?;
    let child = launch::Child::prepare(&program, &options.command, arena.variables(), &inherited)?;

    let run = Run {
        command: options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        options: options.as_words(),
        start_unix_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64),
        tick_ns: options.tick.as_nanos() as u64,
    };
    let default_path = || PathBuf::from(format!("{}.{}.costscope", run.program_name(), child.pid));
    let mut output =
        Output::open(options.output.clone().unwrap_or_else(default_path), &program, tell)?;
    let pid = match child.start() {
        Ok(pid) => pid,
        Err(error) => {
            output.abandon();
            return Err(program::refused(&program, &error));
        }
    };
    output.begin(&run);
    inherited.let_go();

    let catalogue = Catalogue::new(options, &arena);
    program::note_harmless_setuid(&program, &catalogue);
    let (events, event_receiver) = mpsc::channel();
    let (checkpoints, checkpoint_receiver) = mpsc::channel();
    let (arena, catalogue, events, abandoned) =
        (&arena, &catalogue, &events, &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let send = move |event| drop(events.send(event));
        scope
            .spawn(move || server::serve(arena, catalogue, |request| send(Event::Ending(request))));
        let walker =
            options.heap.as_ref().and_then(|heap| heap.retainers.as_ref()).map(|retainers| {
                let (jobs, job_receiver) = mpsc::channel();
                scope.spawn(move || {
                    let _done = OnDrop(|| send(Event::WalksDone));
                    let done = |walked| send(Event::Walked(Box::new(walked)));
                    retainers::walk_all(job_receiver, retainers, catalogue, abandoned, done);
                });
                jobs
            });
        if walker.is_none() {
            send(Event::WalksDone);
        }
        let schedule = options.heap.as_ref().map(|heap| Schedule::new(heap.interval, walker));
        let collector = scope.spawn(move || {
            let _stop = server::StopOnDrop(arena);
            let collector = Collector::new(arena, catalogue, options.light, schedule);
            collect(collector, options.linger, &event_receiver, &checkpoints, abandoned, tell);
        });
        let writer =
            scope.spawn(|| write(Profile::new(run), checkpoint_receiver, arena, catalogue, output));

        let exit = signals.wait_for(pid);
        let _ = events.send(Event::Exited(exit));
        while !collector.is_finished() {
            if signals.is_interrupted() {
                let _ = events.send(Event::Interrupted);
            }
        }
        let (profile, path) =
            writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok(Recorded { profile, exit, path })
    })
}

/// Runs even if its thread panics, so that no other waits in vain.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn collect(
    mut collector: Collector,
    linger: Duration,
    events: &mpsc::Receiver<Event>,
    checkpoints: &Sender<Checkpoint>,
    abandoned: &AtomicBool,
    tell: &(dyn Fn(&str) + Sync),
) {
    const QUIET_WAIT: Duration = Duration::from_secs(1);
    const LINGER_POLL: Duration = Duration::from_millis(5);
    let (mut exited, mut told, mut walks_done) = (None, false, false);
    let (exit, left) = loop {
        let pause =
            if exited.is_some() { LINGER_POLL.min(collector.pause()) } else { collector.pause() };
        let mut interrupted = false;
        match events.recv_timeout(pause) {
            Ok(Event::Exited(exit)) => exited = Some((exit, Instant::now())),
            Ok(Event::Interrupted) => interrupted = true,
            Ok(Event::Ending(request)) => collector.process_is_ending(request),
            Ok(Event::Walked(walked)) => collector.add_walk(*walked),
            Ok(Event::WalksDone) => walks_done = true,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        collector.poll().into_iter().for_each(|checkpoint| drop(checkpoints.send(checkpoint)));
        if let Some((exit, at)) = exited {
            let left = collector.processes_left(at.elapsed());
            if left == 0 || interrupted || at.elapsed() >= linger {
                break (exit, left);
            }
            if at.elapsed() > QUIET_WAIT && !std::mem::replace(&mut told, true) {
                tell(
                    "The program has ended. Waiting for the processes that it left running; Ctrl-C stops waiting.",
                );
            }
        }
    };
    collector.take_last_censuses();
    let (ended, mut told) = (Instant::now(), false);
    while !walks_done {
        match events.recv_timeout(2 * QUIET_WAIT) {
            Ok(Event::Walked(walked)) => collector.add_walk(*walked),
            Ok(Event::Interrupted) => abandoned.store(true, Relaxed),
            Ok(Event::WalksDone) | Err(RecvTimeoutError::Disconnected) => walks_done = true,
            Err(RecvTimeoutError::Timeout) if !std::mem::replace(&mut told, true) => {
                tell("Walking the heap for the last census; Ctrl-C gives that up.");
            }
            _ => {}
        }
    }
    let _ = checkpoints.send(collector.finish(exit, left, ended));
}

fn write(
    mut profile: Profile,
    checkpoints: mpsc::Receiver<Checkpoint>,
    arena: &Arena,
    catalogue: &Catalogue,
    mut output: Output,
) -> (Profile, Option<PathBuf>) {
    let mut names = names::Names::new(catalogue);
    for checkpoint in checkpoints {
        let requests_done = checkpoint.requests_done;
        output.add(&mut profile, names.complete(checkpoint));
        arena.session().censuses_answered.store(requests_done, Release);
    }
    let path = output.finish(&profile);
    (profile, path)
}
