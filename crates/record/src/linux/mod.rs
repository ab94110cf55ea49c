//! One recording, from the start of the program to the last checkpoint.
//!
//! Four threads share the work, so that slow work never holds the program up: this one waits for the
//! program, the server answers the runtime, the collector reads the counts, and the writer names and
//! stores them.

mod arena;
mod catalogue;
mod collect;
mod launch;
mod names;
mod output;
mod program;
mod selection;
mod server;
mod signals;

use crate::{Error, Options, Recorded};
use arena::Arena;
use catalogue::Catalogue;
use collect::{Checkpoint, Collector};
use costscope_model::{Exit, Profile, Run};
use output::Output;
use signals::Signals;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

/// From the waiting thread to the collector.
enum Event {
    Exited(Exit),
    /// The user does not want to wait for the processes that are left.
    Interrupted,
}

pub fn record(options: &Options, tell: &(dyn Fn(&str) + Sync)) -> Result<Recorded, Error> {
    let program = program::find(&options.command[0])?;
    let inherited = launch::Inherited::take_over();
    let signals = Signals::take_over()?;
    let arena = Arena::create(options.tick)?;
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
    let (arena, catalogue) = (&arena, &catalogue);
    std::thread::scope(|scope| {
        scope.spawn(|| server::serve(arena, catalogue));
        let collector = scope.spawn(move || {
            let _stop = server::StopOnDrop(arena);
            collect(
                Collector::new(arena, catalogue, options.light),
                options.linger,
                &event_receiver,
                &checkpoints,
                tell,
            );
        });
        let writer =
            scope.spawn(|| write(Profile::new(run), checkpoint_receiver, catalogue, output));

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

fn collect(
    mut collector: Collector,
    linger: Duration,
    events: &mpsc::Receiver<Event>,
    checkpoints: &Sender<Checkpoint>,
    tell: &(dyn Fn(&str) + Sync),
) {
    const QUIET_WAIT: Duration = Duration::from_secs(1);
    const LINGER_POLL: Duration = Duration::from_millis(5);
    let (mut exited, mut told) = (None, false);
    let (exit, left) = loop {
        let pause = if exited.is_some() { LINGER_POLL } else { collector.pause() };
        let mut interrupted = false;
        match events.recv_timeout(pause) {
            Ok(Event::Exited(exit)) => exited = Some((exit, Instant::now())),
            Ok(Event::Interrupted) => interrupted = true,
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
    let _ = checkpoints.send(collector.finish(exit, left));
}

fn write(
    mut profile: Profile,
    checkpoints: mpsc::Receiver<Checkpoint>,
    catalogue: &Catalogue,
    mut output: Output,
) -> (Profile, Option<PathBuf>) {
    let mut names = names::Names::new(catalogue);
    for checkpoint in checkpoints {
        output.add(&mut profile, names.complete(checkpoint));
    }
    let path = output.finish(&profile);
    (profile, path)
}
