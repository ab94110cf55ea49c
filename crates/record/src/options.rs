//! What to record.

use costscope_model::Pattern;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub struct Options {
    /// The program and its arguments. Not empty.
    pub command: Vec<OsString>,
    pub output: Option<PathBuf>,
    pub selection: Selection,
    pub light: bool,
    /// Whether each program records nothing until it calls `resume`.
    pub begins_paused: bool,
    /// The CPU time between ticks. Zero turns sampling off.
    pub tick: Duration,
    /// How long to wait for processes that outlive the program.
    pub linger: Duration,
    /// More places to look for separate debug files.
    pub debug_directories: Vec<PathBuf>,
    pub heap: Option<Heap>,
    /// Given for a trace, which has no ticks and no heap.
    pub trace: Option<Trace>,
    /// Given for a task graph, for which no function is counted.
    pub tasks: Option<Tasks>,
}

pub struct Tasks {
    /// How many the program is to believe that it has.
    pub cores: Option<u32>,
}

pub struct Trace {
    pub call_sites: bool,
    /// Calls that are deeper or shorter are left out.
    pub depth: Option<usize>,
    pub min_duration: Duration,
    /// Whether a thread with a full buffer drops calls, and does not wait.
    pub drops: bool,
    pub buffer_bytes: u64,
    /// Given for a flight recorder.
    pub flight_bytes: Option<u64>,
    /// Whether to leave the cycle counter alone even where it is steady.
    pub uses_system_clock: bool,
}

pub struct Heap {
    /// The wall time between censuses. Without it there are only those at exit and on request.
    pub interval: Option<Duration>,
    pub retainers: Option<Retainers>,
}

pub struct Retainers {
    /// A larger set is `MANY`.
    pub max_members: usize,
    /// Further types that are to be retainers.
    pub chosen: Vec<Pattern>,
}

/// Which functions become cost centres: those that `auto` or `include` picks, less those of `exclude`.
pub struct Selection {
    pub auto: Auto,
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Auto {
    All,
    Exported,
    None,
}

impl Options {
    /// The options that shape the profile, as a command line would give them.
    pub fn as_words(&self) -> Vec<String> {
        let Selection { auto, include, exclude } = &self.selection;
        let mut words = vec![format!("--auto={auto:?}").to_lowercase()];
        words.extend(include.iter().map(|pattern| format!("--include={pattern}")));
        words.extend(exclude.iter().map(|pattern| format!("--exclude={pattern}")));
        words.extend(self.light.then(|| "--light".into()));
        words.extend(self.begins_paused.then(|| "--paused".into()));
        if let Some(Heap { interval, retainers }) = &self.heap {
            words.push(if retainers.is_some() { "--retainers" } else { "--heap" }.into());
            words.push(interval.map_or("-ioff".into(), |it| format!("-i{}", it.as_secs_f64())));
            for Retainers { max_members, chosen } in retainers.iter() {
                words.push(format!("-R{max_members}"));
                words.extend(chosen.iter().map(|pattern| format!("--retainer={pattern}")));
            }
        }
        if let Some(trace) = &self.trace {
            words.extend(trace.call_sites.then(|| "--call-sites".into()));
            words.extend(trace.depth.map(|depth| format!("--depth={depth}")));
            let least = Some(trace.min_duration.as_nanos()).filter(|&ns| ns > 0);
            words.extend(least.map(|ns| format!("--min-duration={ns}ns")));
            words.extend(trace.drops.then(|| "--drop".into()));
            words.extend(
                trace.flight_bytes.map(|it| format!("--flight={}", it as f64 / f64::from(1 << 20))),
            );
        }
        words.extend(self.tasks.iter().flat_map(|it| it.cores).map(|it| format!("--cores={it}")));
        words
    }

    #[cfg(can_record)]
    pub(crate) fn heap_mode(&self) -> costscope_wire::HeapMode {
        use costscope_wire::HeapMode;
        match &self.heap {
            None => HeapMode::Off,
            Some(Heap { retainers: None, .. }) => HeapMode::Census,
            Some(_) => HeapMode::Retainers,
        }
    }
}
