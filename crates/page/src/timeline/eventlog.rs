//! An eventlog's capabilities, collections and heap.

use super::spans::{Flag, Span, Spans};
use super::{Counter, Load, Timeline, Track};
use crate::Page;
use costscope_model::{Activity, Capability, CaveatKind, Interner, Maxima, Profile, Runtime};
use costscope_text::with_commas;
use serde::Serialize;
use std::io;

/// What the overview says of the runtime.
#[derive(Serialize)]
struct Totals {
    running_ns: u64,
    pause_ns: u64,
    /// The time that collections waited for capabilities to stop, if they had to.
    wait_ns: Option<u64>,
    /// The time in those waits and in the pauses in which no thread ran.
    stopped_ns: Option<u64>,
    collections: u64,
    /// The bytes allocated, or `None` if the cost centres give them.
    allocated_bytes: Option<u64>,
    /// The number of sparks that were converted, and of all sparks.
    sparks: [u64; 2],
    /// The busiest threads, each with the time that it ran.
    threads: Vec<(String, u64)>,
}

/// Whether collections waited for other capabilities. As in the text report, a capability that is
/// alone has no waits, although its request comes a moment before its pause.
fn has_waits(runtime: &Runtime) -> bool {
    runtime.capabilities.len() > 1 && runtime.sync.total_ns > 0
}

fn totals(profile: &Profile, runtime: &Runtime) -> Totals {
    let threads = runtime.busiest_threads.iter();
    let collections = runtime.generations.values().map(|it| it.collections);
    Totals {
        running_ns: runtime.running_ns(),
        pause_ns: runtime.pause_ns(),
        wait_ns: has_waits(runtime).then_some(runtime.sync.total_ns),
        stopped_ns: runtime.stopped.filter(|_| has_waits(runtime)).map(|it| it.total_ns),
        collections: collections.fold(0, u64::saturating_add),
        allocated_bytes: profile
            .counts
            .values()
            .all(|it| it.bytes == 0)
            .then(|| runtime.allocated_bytes()),
        sparks: [runtime.sparks().converted, runtime.sparks().total()],
        threads: threads
            .map(|it| (format!("thread {} {}", it.id, it.label).trim().into(), it.running_ns))
            .collect(),
    }
}

/// The track of the whole program: one row of waits and pauses, and the markers.
fn program_track(profile: &Profile, runtime: &Runtime, names: &mut Interner<String>) -> Track {
    let pauses = runtime.pauses.sorted().into_iter().map(|(start_ns, pause)| {
        let name = pause.generation.map_or("GC".into(), |it| format!("GC of generation {it}"));
        (start_ns, pause.ns, names.number(name), 0)
    });
    let mut all: Vec<_> = pauses.collect();
    if has_waits(runtime) {
        let name = names.number("Wait for capabilities to stop".into());
        let waits = runtime.sync_waits.sorted().into_iter();
        all.extend(waits.map(|(start_ns, ns)| (start_ns, ns, name, Flag::Wait as u8)));
    }
    all.sort_unstable();
    let mut spans = Spans::new(1, usize::MAX);
    for (start_ns, ns, name, flags) in all {
        spans.add(0, 0, Span::new(start_ns, start_ns.saturating_add(ns), name, flags));
    }
    let marks = profile.marks_where(|_| true).into_iter().map(|it| (it.time_ns, it.text.clone()));
    let marks: Vec<_> = marks.collect();
    let label = match (has_waits(runtime), marks.is_empty()) {
        (true, true) => "Waits and pauses",
        (true, false) => "Waits, pauses and markers",
        (false, true) => "Pauses",
        (false, false) => "Pauses and markers",
    };
    Track { label: label.into(), rows: spans.columns(0), marks, ..Track::default() }
}

fn capability_track(number: usize, Capability { activity, .. }: &Capability) -> Track {
    let series = |what: usize| activity.spans.iter().map(|span| span[what]).collect();
    let load = Load {
        step_ns: activity.span_ns(),
        busy_ns: [Activity::RUNNING, Activity::COLLECTING].map(series),
    };
    Track {
        id: number as u32 + 1,
        label: format!("Capability {number}"),
        load: Some(load),
        ..Track::default()
    }
}

fn counter(label: &'static str, series: &Maxima<u64>) -> Option<Counter> {
    let (time_ns, bytes): (Vec<_>, _) = series.sorted().into_iter().unzip();
    (!time_ns.is_empty()).then_some(Counter { label, time_ns, bytes })
}

impl Page {
    pub fn add_eventlog(&mut self, profile: &Profile) -> io::Result<()> {
        let Some(runtime) = profile.ghc_runtime() else { return Ok(()) };
        let mut names = Interner::default();
        let mut tracks = vec![program_track(profile, runtime, &mut names)];
        tracks.retain(|it| !it.rows.is_empty() || !it.marks.is_empty());
        let active =
            runtime.capabilities.iter().enumerate().filter(|it| !it.1.activity.spans.is_empty());
        tracks.extend(active.map(|(number, it)| capability_track(number, it)));
        if tracks.is_empty() {
            return Ok(());
        }
        let totals = totals(profile, runtime);
        if runtime.pauses.is_thinned() {
            let all = with_commas(totals.collections);
            let kept = if has_waits(runtime) { "wait and the longest pause" } else { "pause" };
            self.add_caveat(CaveatKind::Omitted.says(format!("Of {all} collections, the timeline has the longest {kept} in each stretch of time. Its capabilities and the totals have them all.")));
        }
        if profile.tasks.is_empty() && totals.running_ns > 0 {
            self.add_caveat(CaveatKind::Hint.says("Scaling is not predicted. `costscope view --procs 1,2,4,8` simulates the log's threads."));
        }
        let counters = [counter("Heap size", &runtime.heap_size), counter("Live", &runtime.live)];
        self.add_timeline(&Timeline {
            start_ns: 0,
            end_ns: runtime.end_ns,
            names: names.into_values(),
            tracks,
            grain_ns: 0,
            counters: counters.into_iter().flatten().collect(),
        })?;
        self.add("runtime", &totals)
    }
}
