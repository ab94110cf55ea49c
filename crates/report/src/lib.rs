//! Profiles as text and charts, for people to read.

mod backtraces;
mod caveats;
mod choice;
mod cost_centres;
pub mod diff;
mod fit;
mod functions;
mod heap;
mod inventory;
pub mod json;
mod lines;
mod narrow;
mod neighbours;
mod plumbing;
mod runtime;
pub mod scaling;
mod summary;
mod svg;
mod table;
mod trace;
mod views;
mod waits;

pub use backtraces::{write_backtraces, write_thread_summary};
pub use caveats::{all_caveats, heap_caveats, stack_caveats, total_caveats};
pub use choice::{
    Choice, NoMatch, NoMeasure, chosen_measure, matching_centres, matching_processes,
    matching_traced,
};
pub use cost_centres::{Layout, Sort, write_cost_centres};
pub use fit::shorten;
pub use functions::write_functions;
pub use heap::*;
pub use inventory::{write_threads, write_unpatched};
pub use lines::Sources;
pub use narrow::Narrow;
pub use neighbours::{Direction, write_neighbours};
pub use runtime::write_runtime;
pub use summary::{Summarised, command_line, quoted, write_run_summary, write_task_summary};
pub use table::label_and_place;
pub use trace::{Meter, Playback, Slowest, write_replay, write_times, write_trace_summary};
pub use views::{Report, ReportError, View};
pub use waits::{HolderRow, WaitRow, place as wait_place, wait_rows};
