//! The reports as JSON, whole and unrounded. Released fields must stay. See docs/json.md.

mod costs;
mod heap;
mod replay;
mod runtime;

pub use costs::write_report;
pub use heap::write_heap;
pub(crate) use heap::{census_row, ghc_census_row};
pub use replay::write_replay;

use costscope_formats::json::Object;
use costscope_model::{Mark, Profile};
use serde_json::{Value, json};
use std::io::{self, Write};

pub(crate) fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Writes the fields that every report on one file has.
pub(crate) fn begin<'a, W: Write>(
    profile: &Profile,
    notes: &[String],
    out: &'a mut W,
) -> io::Result<Object<'a, W>> {
    let mut object = Object::new(out);
    object.field("command", &profile.run.command)?;
    object.field("elapsed_s", (profile.elapsed_ms > 0).then(|| profile.elapsed_ms as f64 / 1e3))?;
    object.field("partial", profile.accuracy().is_partial)?;
    object.field("notes", notes)?;
    Ok(object)
}

fn mark_row(mark: &Mark) -> Value {
    json!({"time_s": seconds(mark.time_ns), "text": mark.text})
}
