//! An eventlog's capabilities, collections and heap.

use super::spans::{Span, Spans};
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
    /// The time in which no thread ran, if several capabilities had to stop for each pause.
    stopped_ns: Option<u64>,
    collections: u64,
    /// The bytes allocated, or `None` if the cost centres give them.
    allocated_bytes: Option<u64>,
    /// The number of sparks that were converted, and of all sparks.
    sparks: [u64; 2],
    /// The busiest threads, each with the time that it ran.
    threads: Vec<(String, u64)>,
}

fn totals(profile: &Profile, runtime: &Runtime) -> Totals {
    let threads = runtime.busiest_threads.iter();
    let collections = runtime.generations.values().map(|it| it.collections);
    Totals {
        running_ns: runtime.running_ns(),
        pause_ns: runtime.pause_ns(),
        stopped_ns: runtime
            .stopped
            .as_ref()
            .filter(|_| runtime.capabilities.len() > 1)
            .map(|it| it.total_ns),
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
        let (mut names, mut pauses) = (Interner::default(), Spans::new(1, usize::MAX));
        for (start_ns, pause) in runtime.pauses.sorted() {
            let name = pause.generation.map_or("GC".into(), |it| format!("GC of generation {it}"));
            pauses.add(
                0,
                0,
                Span::new(start_ns, start_ns.saturating_add(pause.ns), names.number(name), 0),
            );
        }
        let marks =
            profile.marks_where(|_| true).into_iter().map(|it| (it.time_ns, it.text.clone()));
        let marks: Vec<_> = marks.collect();
        let label = if marks.is_empty() { "Pauses" } else { "Pauses and markers" }.into();
        let mut tracks = vec![Track { label, rows: pauses.columns(0), marks, ..Track::default() }];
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
            self.add_caveat(CaveatKind::Omitted.says(format!("Of {all} collections, the timeline has the longest pause in each stretch of time. Its capabilities and the totals have them all.")));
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
