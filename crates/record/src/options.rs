//! What to record.

use costscope_model::{Mode, Pattern};
pub use costscope_retain::Descriptions;
use costscope_wire::HeapMode;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub struct Options {
    /// The program and its arguments, unless there is a process to attach to.
    pub command: Vec<OsString>,
    pub attach: Option<Attach>,
    pub output: Option<PathBuf>,
    /// Whether the output may replace a file that is no recording.
    pub is_forced: bool,
    pub selection: Selection,
    pub mode: ModeOptions,
    /// Whether each program records nothing until it calls `resume`.
    pub begins_paused: bool,
    /// How long to wait for processes that outlive the program.
    pub linger: Duration,
    /// More places to look for separate debug files.
    pub debug_directories: Vec<PathBuf>,
}

pub struct SampleOptions {
    pub subject: Subject,
    pub output: Option<PathBuf>,
    pub is_forced: bool,
    /// The CPU time between samples.
    pub tick: Duration,
    pub debug_directories: Vec<PathBuf>,
}

pub enum Subject {
    /// A program and its arguments, and how long to wait for processes that outlive it.
    Command {
        words: Vec<OsString>,
        linger: Duration,
    },
    Process(Attach),
}

/// A process that is running already, and how long to record it.
#[derive(Clone, Copy)]
pub struct Attach {
    pub pid: u32,
    pub duration: Duration,
    pub rotation: Option<Rotation>,
}

/// How to cut a long recording into files.
#[derive(Clone, Copy)]
pub struct Rotation {
    pub every: Duration,
    /// How many finished files stay.
    pub keep: usize,
}

/// A mode, with the options that only it has.
pub enum ModeOptions {
    Profile(ProfileOptions),
    Trace(TraceOptions),
    Tasks(TaskOptions),
}

pub struct ProfileOptions {
    pub light: bool,
    /// The CPU time between ticks. Zero turns sampling off.
    pub tick: Duration,
    pub heap: Option<HeapOptions>,
}

pub struct TaskOptions {
    /// How many cores the program is to believe that it has.
    pub cores: Option<u32>,
}

/// When a trace patches functions.
#[derive(Clone, Copy, PartialEq)]
pub enum Patches {
    Never,
    /// Unless the program has hooks or annotations.
    WithoutHooks,
    /// Hooks are then ignored.
    Always,
}

pub struct TraceOptions {
    pub patches: Patches,
    pub call_sites: bool,
    /// Calls that are deeper are left out.
    pub depth: Option<usize>,
    /// Calls that are shorter are left out.
    pub min_duration: Duration,
    /// Whether a thread with a full buffer drops calls, and does not wait.
    pub drops: bool,
    pub buffer_bytes: u64,
    /// How much a flight recorder keeps, if the trace is one.
    pub flight_bytes: Option<u64>,
    /// Whether to leave the cycle counter alone even where it is steady.
    pub uses_system_clock: bool,
}

pub struct HeapOptions {
    /// The wall time between censuses. Without an interval, censuses are taken only at exit and on request.
    pub interval: Option<Duration>,
    /// Whether timed walks are left out when they would cost much, or show nothing new.
    pub is_paced: bool,
    pub retainers: Option<RetainerOptions>,
}

pub struct RetainerOptions {
    /// A retainer set with more members is `MANY`.
    pub max_members: usize,
    /// Further types that are to be retainers.
    pub chosen: Vec<Pattern>,
    /// The user's own containers.
    pub descriptions: Descriptions,
}

/// Which functions become cost centres: those that `auto` or `include` picks, less those of `exclude`.
pub struct Selection {
    pub auto: Auto,
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Auto {
    All,
    Exported,
    None,
}

impl Options {
    /// What the runtime does for the heap. After an attach, snapshots are taken from outside.
    pub fn heap_mode(&self) -> HeapMode {
        match self.mode.mode() {
            Mode::Retainers if self.attach.is_none() => HeapMode::Retainers,
            Mode::Heap | Mode::Retainers => HeapMode::Census,
            Mode::Profile | Mode::Trace | Mode::Tasks | Mode::Inspection => HeapMode::Off,
        }
    }

    /// The options that shape the profile, as a command line would give them.
    pub fn as_words(&self) -> Vec<String> {
        let Selection { auto, include, exclude } = &self.selection;
        let mut words = vec![format!("--auto={auto:?}").to_lowercase()];
        words.extend(include.iter().map(|pattern| format!("--include={pattern}")));
        words.extend(exclude.iter().map(|pattern| format!("--exclude={pattern}")));
        let is_light = matches!(&self.mode, ModeOptions::Profile(profile) if profile.light);
        words.extend(is_light.then(|| "--light".into()));
        words.extend(self.begins_paused.then(|| "--paused".into()));
        match &self.mode {
            ModeOptions::Profile(profile) => {
                words.extend(profile.heap.iter().flat_map(HeapOptions::as_words))
            }
            ModeOptions::Trace(trace) => words.extend(trace.as_words()),
            ModeOptions::Tasks(tasks) => {
                words.extend(tasks.cores.map(|it| format!("--cores={it}")))
            }
        }
        words
    }
}

impl HeapOptions {
    fn as_words(&self) -> Vec<String> {
        let mut words =
            vec![if self.retainers.is_some() { "--retainers" } else { "--heap" }.into()];
        let interval = self.interval.map_or("-ioff".into(), |it| format!("-i{}", it.as_secs_f64()));
        words.extend((!self.is_paced).then_some(interval));
        if let Some(RetainerOptions { max_members, chosen, .. }) = &self.retainers {
            words.push(format!("-R{max_members}"));
            words.extend(chosen.iter().map(|pattern| format!("--retainer={pattern}")));
        }
        words
    }
}

impl TraceOptions {
    fn as_words(&self) -> impl Iterator<Item = String> {
        let words = [
            (self.patches == Patches::Always).then(|| "--patch".into()),
            self.call_sites.then(|| "--call-sites".into()),
            self.depth.map(|depth| format!("--depth={depth}")),
            Some(self.min_duration.as_nanos())
                .filter(|&ns| ns > 0)
                .map(|ns| format!("--min-duration={ns}ns")),
            self.drops.then(|| "--drop".into()),
            self.flight_bytes.map(|it| format!("--flight={}", it as f64 / f64::from(1 << 20))),
        ];
        words.into_iter().flatten()
    }
}

impl ModeOptions {
    /// The mode as the recording stores it.
    pub fn mode(&self) -> Mode {
        match self {
            Self::Profile(ProfileOptions { heap: None, .. }) => Mode::Profile,
            Self::Profile(ProfileOptions {
                heap: Some(HeapOptions { retainers: None, .. }),
                ..
            }) => Mode::Heap,
            Self::Profile(_) => Mode::Retainers,
            Self::Trace(_) => Mode::Trace,
            Self::Tasks(_) => Mode::Tasks,
        }
    }

    /// The CPU time between ticks, or zero if there are none.
    pub fn tick(&self) -> Duration {
        match self {
            Self::Profile(profile) => profile.tick,
            Self::Trace(_) => Duration::ZERO,
            // A task graph's ticks give only its mix of instructions.
            Self::Tasks(_) => Duration::from_millis(4),
        }
    }
}
