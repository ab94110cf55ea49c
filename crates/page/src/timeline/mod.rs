//! The timeline's data: tracks that have rows of spans.

mod eventlog;
mod on_stack;
mod self_time;
mod spans;
mod trace;

pub use trace::Traced;

use crate::Page;
use costscope_model::CaveatKind;
use serde::Serialize;
use spans::RowColumns;

#[derive(Serialize)]
struct Timeline {
    start_ns: u64,
    end_ns: u64,
    /// The names of spans. In a trace these are the cost centres, by the same numbers.
    names: Vec<String>,
    tracks: Vec<Track>,
    /// Unless 0, spans that are shorter than this may be merged.
    grain_ns: u64,
    counters: Vec<Counter>,
}

#[derive(Default, Serialize)]
struct Track {
    id: u32,
    label: String,
    rows: Vec<RowColumns>,
    load: Option<Load>,
    marks: Vec<(u64, String)>,
}

/// The time that a capability ran threads, and collected garbage, in each step from time 0.
#[derive(Serialize)]
struct Load {
    step_ns: u64,
    busy_ns: [Vec<u64>; 2],
}

/// Bytes over time.
#[derive(Serialize)]
struct Counter {
    label: &'static str,
    time_ns: Vec<u64>,
    bytes: Vec<u64>,
}

impl Page {
    fn add_timeline(&mut self, timeline: &Timeline) -> std::io::Result<()> {
        if timeline.grain_ns > 0 {
            self.add_caveat(CaveatKind::Omitted.says("To keep the page small, the timeline merges its shortest spans. `costscope view` takes --since and --until for the detail of a part, and --max-spans for more of it."));
        }
        self.add("timeline", timeline)
    }
}
