//! One recording, from the start of the program to the last checkpoint.
//!
//! Four threads share the work, so that slow work never holds the program up: this one waits for the
//! program, the server answers the runtime, the collector reads the counts, and the writer names and
//! stores them. Under `--retainers` a fifth walks the snapshots, and for a trace or tasks a fifth
//! wakes the collector.

use crate::arena::{self, Arena, Clock, kernel};
use crate::collect::{Collector, CountProbe, HeapProbe, Probes, TaskProbe, TraceProbe, WaitProbe};
use crate::modules::{self, Context};
use crate::options::{ModeOptions, Options};
use crate::origin::{Course, Message, Origin};
use crate::outcome::{Error, Recorded, Tell};
use crate::start::signals::{self, Signals};
use crate::start::{environment, launch, preload, program};
use crate::write::{self, Destination, Writer};
use costscope_inspect::paths;
use costscope_model::{Profile, Run, Setting};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::Scope;
use std::time::{Duration, SystemTime};

fn command_of(options: &Options) -> Vec<String> {
    options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

pub fn new_profile(options: &Options, arena: &Arena, command: Vec<String>) -> Profile {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let monotonic_ns = arena.settings.start_ns;
    let unix_ns =
        (since_epoch.as_nanos() as u64).saturating_sub(arena::monotonic_ns() - monotonic_ns);
    let tick_ns = options.mode.tick().as_nanos() as u64;
    let mut profile = Profile::new(Run {
        command,
        options: options.as_words(),
        start_unix_ms: since_epoch.as_millis() as i64,
        mode: options.mode.mode(),
        tick_ns,
        sample_ns: if tick_ns > 0 { arena::kernel_tick().as_nanos() as u64 } else { 0 },
    });
    if let ModeOptions::Trace(trace) = &options.mode {
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let has_call_sites = trace.call_sites;
        profile.trace.setting = Some(Setting { has_call_sites, hostname, monotonic_ns, unix_ns });
    }
    profile
}

fn create_arena(options: &Options) -> Result<Arena, Error> {
    if kernel::can_wipe_on_fork() { Ok(arena::create(options)?) } else { Err(Error::OldKernel) }
}

fn output_path(options: &Options, profile: &Profile, pid: u32) -> PathBuf {
    let usual = || format!("{}.{pid}.costscope", profile.run.program_name()).into();
    options.output.clone().unwrap_or_else(usual)
}

/// Call this before the program runs, since the clock converts no earlier time.
pub fn start_clock(arena: &Arena) -> Clock {
    Clock::new(arena.settings.start_ns, arena.session().tracing.counts_cycles.load(Relaxed) != 0)
}

pub fn record(options: &Options, tell: Tell, reading: &dyn Fn(&str)) -> Result<Recorded, Error> {
    let program = program::find(&options.command[0])?;
    let inherited = launch::Inherited::take_over();
    let signals = Signals::take_over()?;
    let arena = &create_arena(options)?;
    let context = &Context::new(options, arena);
    let variables = environment::variables(arena.session());
    let child = launch::Child::prepare(&program, &options.command, variables, &inherited)?;

    let profile = new_profile(options, arena, command_of(options));
    let path = output_path(options, &profile, child.pid as u32);
    let is_new = !path.exists();
    let file = write::open_file(&path, &program, options.is_forced)
        .map_err(|source| Error::Output { path: path.clone(), source })?;
    let clock = start_clock(arena);
    let pid = child.start().map_err(|error| {
        if is_new {
            let _ = std::fs::remove_file(&path);
        }
        program::refused(&program, &error)
    })?;
    context.first_pid.get_or_init(|| pid as u32);
    let writer = Writer::new(context, profile, path, Destination::Open(file), tell);
    inherited.let_go();

    program::harmless_setuid(&program).into_iter().for_each(|it| context.caveats.add(it));
    let session = Session { origin: Origin::Launched, context, clock, tell };
    session.run(
        || Ok(writer),
        &|_| (),
        reading,
        |send, is_over| {
            send(Message::Exited(signals.wait_for(pid)));
            await_end(send, is_over);
        },
    )
}

/// Waits for the collector, which the user may tell to stop waiting in turn.
pub fn await_end(send: &dyn Fn(Message), is_over: &dyn Fn() -> bool) {
    while !is_over() {
        if signals::is_interrupted() {
            send(Message::Interrupted);
        }
    }
}

pub fn record_preloaded(
    mut options: Options,
    (pid, library): (u32, &Path),
    tell: Tell,
    finished: &(dyn Fn(&Recorded) + Sync),
) -> Result<(), Error> {
    let inherited = launch::Inherited::take_over();
    signals::detach();
    let command = std::fs::read(format!("/proc/{pid}/cmdline"))?;
    let words = command.strip_suffix(b"\0").unwrap_or(&command).split(|&byte| byte == 0);
    options.command = words.map(|word| OsStr::from_bytes(word).into()).collect();
    let (options, arena) = (&options, &create_arena(&options)?);
    arena.adopt_library(library)?;
    let _in_use = preload::InUse::mark(library);

    let (context, profile) =
        (&Context::new(options, arena), new_profile(options, arena, command_of(options)));
    let path = output_path(options, &profile, pid);
    // The file is opened only once the recorder has descriptors of its own.
    let path = paths::own_path(pid, &path).unwrap_or(path);
    let writer = Writer::new(context, profile, path, Destination::AtFirstCall { pid }, tell);
    let clock = start_clock(arena);
    let answer: Vec<_> = arena.session().arena_path.bytes().chain([0]).collect();
    std::io::stdout().write_all(&answer).and_then(|()| std::io::stdout().flush())?;
    inherited.let_go();
    let session = Session { origin: Origin::Preloaded(pid), context, clock, tell };
    session.run(|| Ok(writer), finished, &|_| (), |_, _| ()).map(drop)
}

/// The probes of a mode. Their threads run in `scope`, and call `wake` when they have news.
fn probes<'a>(
    context: &'a Context,
    scope: &'a Scope<'a, '_>,
    wake: impl Fn() + Clone + Send + 'a,
) -> Probes<'a> {
    let arena = context.arena;
    let on_filling =
        |wake| scope.spawn(move || arena::on_bell(arena, &arena.session().tracing.bell, wake));
    let (mut probes, mut light): (Probes, _) = (Vec::new(), false);
    match &context.options.mode {
        ModeOptions::Profile(profile) => {
            light = profile.light;
            let waits =
                (!profile.tick.is_zero()).then(|| WaitProbe::new(context, scope, wake.clone()));
            probes.extend(waits.flatten().map(|probe| Box::new(probe) as _));
            if let Some(heap) = &profile.heap {
                probes.push(Box::new(HeapProbe::new(heap, context, scope, wake)));
            }
        }
        ModeOptions::Trace(trace) => {
            on_filling(wake);
            probes.push(Box::new(TraceProbe::new(trace)));
        }
        ModeOptions::Tasks(_) => {
            on_filling(wake);
            probes.extend(TaskProbe::new(context).map(|probe| Box::new(probe) as _));
        }
    }
    probes.push(Box::new(CountProbe::new(light)));
    probes
}

pub struct Session<'a> {
    pub origin: Origin,
    pub context: &'a Context<'a>,
    pub clock: Clock,
    pub tell: Tell<'a>,
}

impl<'a> Session<'a> {
    /// `start` runs on this thread once the runtime's requests are answered, and then `watch`. That can send messages,
    /// and see whether the collector is done. After that, `reading` hears now and then of the file whose debug info is being read.
    pub fn run<E>(
        self,
        start: impl FnOnce() -> Result<Writer<'a>, E>,
        finished: &(dyn Fn(&Recorded) + Sync),
        reading: &dyn Fn(&str),
        watch: impl FnOnce(&dyn Fn(Message), &dyn Fn() -> bool),
    ) -> Result<Recorded, E> {
        /// Lets a trace go on for a while as the writer reads a large file's debug info.
        const CHECKPOINTS_IN_FLIGHT: usize = 256;
        const PROGRESS_EVERY: Duration = Duration::from_millis(100);
        let Self { origin, context, clock, tell } = self;
        let (arena, linger) = (context.arena, context.options.linger);
        if !context.options.mode.tick().is_zero() && !kernel::has_safe_ticks() {
            context.caveats.add(kernel::no_ticks());
        }
        let (sender, messages) = mpsc::channel();
        let (executing, executing_receiver) = mpsc::channel();
        let (checkpoints, checkpoint_receiver) = mpsc::sync_channel(CHECKPOINTS_IN_FLIGHT);
        let send = &|message| drop(sender.send(message));
        std::thread::scope(|scope| {
            let forward = |request, kind| send(Message::Asked(request, kind));
            scope.spawn(move || modules::serve(context, executing, forward));
            let writer = start().inspect_err(|_| drop(arena::StopOnDrop(arena)))?;
            let collector = scope.spawn(move || {
                let probes = probes(context, scope, || send(Message::Wake));
                let collector = Collector::new(context, clock, executing_receiver, probes);
                let course = Course { origin, arena, linger, messages, tell };
                course.run(collector, |checkpoint| drop(checkpoints.send(checkpoint)));
            });
            let (is_writing, written) = mpsc::channel::<()>();
            let writer = scope.spawn(move || {
                let _until_done = (arena::StopOnDrop(arena), is_writing);
                writer.write_all(checkpoint_receiver, finished)
            });
            watch(send, &|| collector.is_finished());
            while written.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
                context.reading().inspect(|name| reading(name));
            }
            Ok(writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}
