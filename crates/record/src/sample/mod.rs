//! Recording by samples alone. Nothing is loaded into the program, and none of its functions is changed.
//!
//! Three threads share the work, so that reading a large file loses no samples: one takes events from a
//! source, one unwinds, and one names and stores. A fourth watches the waits.

mod builder;
mod event;
mod perf;
mod ring;
mod stops;
mod store;
mod tracker;
mod waits;

use crate::arena::monotonic_ns;
use crate::options::{Attach, SampleOptions, Subject};
use crate::outcome::{Error, Recorded, Tell};
use crate::stacks::Files;
use crate::start::signals::{self, Signals};
use crate::start::{launch, program};
use crate::waits::Watcher;
use crate::write;
use builder::Library;
use costscope_inspect::proc::{self, CpuTime};
use costscope_model::{CaveatKind, Exit, Run};
use event::{Event, Source};
use perf::Perf;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant, SystemTime};
use stops::Stops;
use store::{Blind, Store};
use tracker::{Finding, Tracker};

/// How a recording came to its end.
struct Ending {
    exit: Exit,
    /// How long to go on for the processes that are left.
    linger: Duration,
    /// The CPU time that the kernel has charged the program with, if we are its parent.
    cpu: Duration,
}

/// Prefers perf events. `pid` waits to run the program, unless it is attached to.
fn source(pid: u32, options: &SampleOptions) -> Result<(Box<dyn Source>, Blind), Error> {
    let files = || Files::new(options.debug_directories.clone());
    let is_new = matches!(options.subject, Subject::Command { .. });
    Ok(
        match if is_new {
            Perf::from_exec(pid, options.tick, files())
        } else {
            Perf::attach(pid, options.tick, files())
        } {
            Ok(perf) if perf.has_kernel => (Box::new(perf), Blind::Ends),
            Ok(perf) => (Box::new(perf), Blind::Kernel),
            Err(_) => {
                let refused = |why| Error::Attach {
                    pid,
                    why: format!("perf events are forbidden, and {why}"),
                };
                let tracer = proc::process_and_tracer(pid).map(|it| it.1).filter(|&it| it != 0);
                tracer.map_or(Ok(()), |it| Err(refused(costscope_inspect::Refusal::Traced(it))))?;
                (
                    Box::new(Stops::new(pid, is_new, options.tick, files()).map_err(refused)?),
                    Blind::ShortLives,
                )
            }
        },
    )
}

pub fn usual_path(command: &[String], pid: u32) -> PathBuf {
    let run = Run { command: command.to_vec(), ..Run::default() };
    format!("{}.{pid}.costscope", run.program_name().trim_start_matches('-')).into()
}

/// Gives a thread of the process that is alive.
pub fn check_process(pid: u32) -> Result<u32, Error> {
    let why = match (proc::memory(pid), proc::process_and_tracer(pid)) {
        (Some((tid, _)), Some((process, _))) if process == pid => return Ok(tid),
        (Some(_), Some((process, _))) => {
            format!("it is a thread; give the id of its process, {process}")
        }
        _ => "there is no such process, or it has no memory of its own".into(),
    };
    Err(Error::Attach { pid, why })
}

/// The end of a sentence that says how long an attach lasts.
pub fn until(duration: Duration) -> String {
    match duration {
        Duration::MAX => "until Ctrl-C.".into(),
        _ => format!("for {} s; Ctrl-C ends that sooner.", duration.as_secs_f64()),
    }
}

fn open_store<'a>(
    pid: u32,
    command: Vec<String>,
    program: &Path,
    (options, blind): (&SampleOptions, Blind),
    tell: Tell<'a>,
) -> Result<Store<'a>, Error> {
    let run = Run {
        command,
        options: vec!["--sample".into()],
        start_unix_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64,
        tick_ns: options.tick.as_nanos() as u64,
        sample_ns: if blind == Blind::ShortLives { stops::PERIOD.as_nanos() as u64 } else { 0 },
        ..Run::default()
    };
    let path = options.output.clone().unwrap_or_else(|| usual_path(&run.command, pid));
    let file = write::open_file(&path, program, options.is_forced)
        .map_err(|source| Error::Output { path: path.clone(), source })?;
    let rotation =
        if let Subject::Process(attach) = options.subject { attach.rotation } else { None };
    Ok(Store::new(
        run,
        write::ProfileFile::new(path, file, tell).rotating(rotation),
        blind,
        monotonic_ns(),
    ))
}

/// Records until `watch` has returned, and its ending's time is up. `watch` can see whether all processes have gone.
fn follow(
    mut source: Box<dyn Source>,
    blind: Blind,
    mut store: Store,
    watcher: Option<Watcher>,
    watch: impl FnOnce(&AtomicBool) -> Ending,
) -> Recorded {
    /// A few seconds of events, each batch of which may have some hundred KiB of stacks.
    const BATCHES_IN_FLIGHT: usize = 512;
    const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
    let (ending, is_deserted, is_abandoned) =
        (&OnceLock::<(Ending, Instant)>::new(), &AtomicBool::new(false), &AtomicBool::new(false));
    let (batches, batch_receiver) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
    let (findings, finding_receiver) = mpsc::sync_channel::<Vec<Finding>>(16 * BATCHES_IN_FLIGHT);
    std::thread::scope(|scope| {
        let mut watching = watcher.map(|it| it.start(scope, || ()));
        let reader = scope.spawn(move || {
            let mut asked = Instant::now();
            for round in 0u64.. {
                let ended = ending.get();
                if ended.is_some() || round.is_multiple_of(8) {
                    is_deserted.store(!source.has_processes(), Relaxed);
                }
                let is_last = ended.is_some_and(|(it, at)| {
                    is_deserted.load(Relaxed)
                        || is_abandoned.load(Relaxed)
                        || at.elapsed() >= it.linger
                });
                // The samples for this much time are all in the batch, or before it.
                let used = round.is_multiple_of(64).then(|| (0, Event::Used(source.cpu_ns())));
                let mut batch = Vec::from_iter(source.take(is_last).into_iter().chain(used));
                // The waits go with the ticks of their time, so a checkpoint follows them.
                if is_last || asked.elapsed() >= CHECKPOINT_EVERY {
                    let taken = watching
                        .as_mut()
                        .map(|it| if is_last { it.finish() } else { it.lock().take(true) });
                    batch.push((0, Event::Waited(taken.unwrap_or_default())));
                    asked = Instant::now();
                }
                if batches.send(batch).is_err() || is_last {
                    break;
                }
            }
            (monotonic_ns(), source.cpu_ns())
        });
        scope.spawn(move || {
            let mut tracker = Tracker::default();
            let mut unwound = batch_receiver.into_iter().map(|batch| {
                Vec::from_iter(
                    batch.into_iter().flat_map(|(time, event)| tracker.findings(time, event)),
                )
            });
            unwound.try_for_each(|it| findings.send(it)).ok()
        });
        let writer = scope.spawn(move || {
            let mut library = Library::default();
            for batch in finding_receiver {
                let is_due = matches!(batch.last(), Some(Finding::Waited(..)));
                library.drop_changed();
                batch.into_iter().for_each(|it| store.add(it, &mut library));
                if is_due && ending.get().is_none() {
                    store.checkpoint(monotonic_ns());
                }
            }
            store
        });
        let (Ending { exit, linger, cpu }, _) =
            ending.get_or_init(|| (watch(is_deserted), Instant::now()));
        while !reader.is_finished() {
            is_abandoned.fetch_or(signals::is_interrupted(), Relaxed);
        }
        let (now_ns, cpu_ns) =
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let store = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let left = (!linger.is_zero() && !is_deserted.load(Relaxed)).then(|| {
            CaveatKind::StillRunning.says("Some of the program's processes were still running when the recording ended. --linger waits longer.")
        });
        store.finish(
            (
                now_ns,
                if blind == Blind::ShortLives { cpu_ns.max(cpu.as_nanos() as u64) } else { cpu_ns },
            ),
            *exit,
            left,
        )
    })
}

pub fn record(options: &SampleOptions, tell: Tell) -> Result<Recorded, Error> {
    let inherited = launch::Inherited::take_over();
    match options.subject {
        Subject::Command { ref words, linger } => {
            let (program, signals) = (program::locate(&words[0])?, Signals::take_over()?);
            let child = launch::Child::prepare(&program, words, Vec::new(), &inherited)?;
            let (pid, before) = (child.pid as u32, CpuTime::of_children());
            let ((source, blind), command) =
                (source(pid, options)?, words.iter().map(|it| it.to_string_lossy().into_owned()));
            let mut store = open_store(pid, command.collect(), &program, (options, blind), tell)?;
            child.start().map_err(|error| program::refused(&program, &error))?;
            inherited.let_go();
            let watcher = store.watch(pid, options);
            Ok(follow(source, blind, store, watcher, |_| {
                let (exit, used) =
                    (signals.wait_for(pid as i32), CpuTime::of_children().since(before));
                Ending { exit, linger, cpu: used.user + used.system }
            }))
        }
        Subject::Process(Attach { pid, duration, .. }) => {
            let tid = check_process(pid)?;
            signals::block_awaited();
            let (source, blind) = source(pid, options)?;
            let mut store = open_store(
                pid,
                proc::command(tid),
                format!("/proc/{tid}/exe").as_ref(),
                (options, blind),
                tell,
            )?;
            let mut watcher = store.watch(pid, options);
            watcher.iter_mut().for_each(Watcher::leave_out_children);
            tell(&format!("Sampling process {pid} {}", until(duration)));
            Ok(follow(source, blind, store, watcher, |is_deserted| {
                let started = Instant::now();
                while started.elapsed() < duration
                    && !is_deserted.load(Relaxed)
                    && !signals::is_interrupted()
                {}
                Ending { exit: Exit::Code(0), linger: Duration::ZERO, cpu: Duration::ZERO }
            }))
        }
    }
}
