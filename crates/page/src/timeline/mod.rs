//! The timeline's data: tracks that have rows of spans.

mod self_time;
mod spans;
mod trace;

pub use trace::Traced;

use crate::Page;
use serde::Serialize;
use spans::RowColumns;

#[derive(Serialize)]
struct Timeline {
    /// `trace` or `eventlog`.
    kind: &'static str,
    start_ns: u64,
    end_ns: u64,
    /// What spans are of. In a trace these are the cost centres, by the same numbers.
    names: Vec<String>,
    /// In an eventlog, that of each name.
    activities: Vec<&'static str>,
    tracks: Vec<Track>,
    /// Unless 0, spans that are shorter than this may be merged.
    grain_ns: u64,
    counters: Vec<Counter>,
}

#[derive(Serialize)]
struct Track {
    id: u32,
    label: String,
    rows: Vec<RowColumns>,
    marks: Vec<(u64, String)>,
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
            self.note("To keep the page small, the timeline merges its shortest spans. `costscope view` takes --since and --until for the detail of a part, and --max-spans for more of it.");
        }
        self.add("timeline", timeline)
    }
}
