//! One recording, from the start of the program to the last checkpoint.
//!
//! Four threads share the work, so that slow work never holds the program up: this one waits for the
//! program, the server answers the runtime, the collector reads the counts, and the writer names and
//! stores them. Under `--retainers`, a fifth walks the snapshots, and for a trace or tasks one wakes the collector.

mod annotated;
mod arena;
mod catalogue;
mod collect;
mod launch;
mod names;
mod notes;
mod openmp;
mod output;
pub mod preload;
mod proc;
mod program;
pub mod request;
mod retainers;
mod selection;
mod server;
mod signals;
mod task_sites;
mod trace_output;
mod writer;

use crate::{Error, Options, Recorded};
use arena::Arena;
use catalogue::Catalogue;
use collect::{Checkpoint, Collector, Schedule, Tracer};
use costscope_model::{Exit, Profile, Run, Setting};
use costscope_wire::BlockKind;
use signals::Signals;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant, SystemTime};
use writer::Writer;

type Tell<'a> = &'a (dyn Fn(&str) + Sync);

/// From the other threads to the collector.
enum Event {
    Exited(Exit),
    /// The user does not want to wait for the processes or walks that are left.
    Interrupted,
    /// The offset and kind of a request that is the collector's to answer.
    Asked(u64, BlockKind),
    /// A ring is half full.
    Filling,
    Walked(Box<retainers::Walked>),
    WalksDone,
}

fn new_profile(options: &Options, arena: &Arena) -> Profile {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let monotonic_ns = arena.settings.start_ns;
    let unix_ns =
        (since_epoch.as_nanos() as u64).saturating_sub(arena::monotonic_ns() - monotonic_ns);
    let mut profile = Profile::new(Run {
        command: options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        options: options.as_words(),
        start_unix_ms: since_epoch.as_millis() as i64,
        tick_ns: options.tick.as_nanos() as u64,
    });
    profile.trace.setting = options.trace.as_ref().map(|trace| Setting {
        has_call_sites: trace.call_sites,
        hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        monotonic_ns,
        unix_ns,
    });
    profile
}

fn output_path(options: &Options, profile: &Profile, pid: u32) -> PathBuf {
    let usual = || format!("{}.{pid}.costscope", profile.run.program_name()).into();
    options.output.clone().unwrap_or_else(usual)
}

pub fn record(options: &Options, tell: Tell) -> Result<Recorded, Error> {
    let program = program::find(&options.command[0])?;
    let inherited = launch::Inherited::take_over();
    let signals = Signals::take_over()?;
    let arena = &Arena::create(options)?;
    let catalogue = &Catalogue::new(options, arena);
    let variables = arena.variables(openmp::prepare(&program, arena, catalogue));
    let child = launch::Child::prepare(&program, &options.command, variables, &inherited)?;

    let profile = new_profile(options, arena);
    let path = output_path(options, &profile, child.pid as u32);
    let is_new = !path.exists();
    let file = output::open_file(&path, &program)
        .map_err(|source| Error::Output { path: path.clone(), source })?;
    let tracer = options.trace.as_ref().map(|trace| Tracer::new(arena, trace, None));
    let pid = child.start().map_err(|error| {
        if is_new {
            let _ = std::fs::remove_file(&path);
        }
        program::refused(&program, &error)
    })?;
    let writer = Writer::new(options, profile, path, Some(file), tell);
    inherited.let_go();

    program::note_harmless_setuid(&program, catalogue);
    Ok(Session { options, arena, catalogue, tracer, tell }.run(writer, &|_| (), |send, is_over| {
        send(Event::Exited(signals.wait_for(pid)));
        while !is_over() {
            if signals.is_interrupted() {
                send(Event::Interrupted);
            }
        }
    }))
}

pub fn attach(
    mut options: Options,
    pid: u32,
    library: &Path,
    tell: Tell,
    finished: &(dyn Fn(&Recorded) + Sync),
) -> Result<(), Error> {
    let inherited = launch::Inherited::take_over();
    signals::detach();
    let command = std::fs::read(format!("/proc/{pid}/cmdline"))?;
    let words = command.strip_suffix(b"\0").unwrap_or(&command).split(|&byte| byte == 0);
    options.command = words.map(|word| OsStr::from_bytes(word).into()).collect();
    let (options, arena) = (&options, &Arena::create(&options)?);
    arena.adopt_library(library)?;
    let _in_use = preload::InUse::mark(library);

    let profile = new_profile(options, arena);
    let path = output_path(options, &profile, pid);
    // It is opened only once the recorder has descriptors of its own.
    let path = proc::own_path(pid, &path).unwrap_or(path);
    let writer = Writer::new(options, profile, path, None, tell).attached_to(pid);
    let tracer = options.trace.as_ref().map(|trace| Tracer::new(arena, trace, Some(pid)));
    let answer: Vec<_> = arena.session().arena_path.bytes().chain([0]).collect();
    std::io::stdout().write_all(&answer).and_then(|()| std::io::stdout().flush())?;
    inherited.let_go();
    let catalogue = &Catalogue::new(options, arena);
    Session { options, arena, catalogue, tracer, tell }.run(writer, finished, |_, _| ());
    Ok(())
}

struct Session<'a> {
    options: &'a Options,
    arena: &'a Arena,
    catalogue: &'a Catalogue<'a>,
    tracer: Option<Tracer<'a>>,
    tell: Tell<'a>,
}

impl Session<'_> {
    /// `watch` runs on this thread. It can send events, and see whether the collector is done.
    fn run(
        self,
        writer: Writer,
        finished: &(dyn Fn(&Recorded) + Sync),
        watch: impl FnOnce(&dyn Fn(Event), &dyn Fn() -> bool),
    ) -> Recorded {
        /// Lets a trace go on for a while as the writer reads a large file's debug info.
        const CHECKPOINTS_IN_FLIGHT: usize = 256;
        let Self { options, arena, catalogue, tracer, tell } = self;
        let (events, event_receiver) = mpsc::channel();
        let (checkpoints, checkpoint_receiver) = mpsc::sync_channel(CHECKPOINTS_IN_FLIGHT);
        let (events, abandoned) = (&events, &AtomicBool::new(false));
        std::thread::scope(|scope| {
            let send = move |event| drop(events.send(event));
            scope.spawn(move || server::serve(arena, catalogue, send));
            if tracer.is_some() || options.tasks.is_some() {
                let bell = &arena.session().tracing.bell;
                scope.spawn(move || server::on_bell(arena, bell, || send(Event::Filling)));
            }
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
                let collector = Collector::new(arena, catalogue, options.light, schedule, tracer);
                collect(collector, options.linger, &event_receiver, &checkpoints, abandoned, tell);
            });
            let writer = scope.spawn(move || {
                let _stop = server::StopOnDrop(arena);
                writer.write_all(checkpoint_receiver, arena, catalogue, finished)
            });
            watch(&send, &|| collector.is_finished());
            writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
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
    checkpoints: &SyncSender<Checkpoint>,
    abandoned: &AtomicBool,
    tell: Tell,
) {
    const QUIET_WAIT: Duration = Duration::from_secs(1);
    const LINGER_POLL: Duration = Duration::from_millis(5);
    let (mut exited, mut told, mut walks_done) = (None, false, false);
    let is_attached = collector.attached_to().is_some();
    let mut hint_at = Some(Instant::now() + 3 * QUIET_WAIT).filter(|_| !is_attached);
    let (exit, left) = loop {
        let is_lingering = exited.is_some() && !is_attached;
        let pause =
            if is_lingering { LINGER_POLL.min(collector.pause()) } else { collector.pause() };
        let mut interrupted = false;
        for event in events.recv_timeout(pause).into_iter().chain(events.try_iter().take(1024)) {
            match event {
                Event::Exited(exit) => exited = Some((exit, Instant::now())),
                Event::Interrupted => interrupted = true,
                Event::Asked(request, kind) => collector.take_request(request, kind),
                Event::Filling => {}
                Event::Walked(walked) => collector.add_walk(*walked),
                Event::WalksDone => walks_done = true,
            }
        }
        collector.notice_requests();
        exited = exited.or_else(|| Some((collector.attached_exit()?, Instant::now())));
        // Whoever waits for the checkpoint of an attached recorder must get the last, if there is one.
        let is_over =
            is_attached && exited.is_some_and(|(_, at)| collector.is_deserted(at.elapsed()));
        if !is_over {
            collector.poll().into_iter().for_each(|checkpoint| drop(checkpoints.send(checkpoint)));
        }
        if let Some((exit, at)) = exited {
            let left = collector.processes_left(at.elapsed());
            if left == 0 || interrupted || at.elapsed() >= linger {
                break (exit, left);
            }
            if at.elapsed() > QUIET_WAIT && !is_attached && !std::mem::replace(&mut told, true) {
                tell(
                    "The program has ended. Waiting for the processes that it left running; Ctrl-C stops waiting.",
                );
            } else if is_attached && !std::mem::replace(&mut told, true) {
                launch::let_go_of_stderr();
            }
        } else if hint_at.take_if(|at| *at <= Instant::now()).is_some() {
            collector
                .why_no_calls()
                .inspect(|why| tell(&format!("No call has been traced so far: {why}.")));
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
