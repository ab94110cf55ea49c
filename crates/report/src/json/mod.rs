//! The reports as JSON, whole and unrounded. Released fields must stay. See docs/json.md.

mod costs;
mod heap;
mod replay;
mod runtime;
mod waits;

pub use costs::write_report;
pub(crate) use heap::{census_row, ghc_census_row};
pub use heap::{write_heap, write_lifetimes};
pub use replay::write_replay;

use costscope_formats::json::Object;
use costscope_model::{Caveat, CaveatKind, Caveats, Mark, Profile};
use costscope_simulate::Answer;
use serde_json::{Value, json};
use std::io::{self, Write};

pub(crate) fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Writes the fields that every report on one file has.
pub(crate) fn begin<'a, W: Write>(
    profile: &Profile,
    caveats: &Caveats,
    out: &'a mut W,
) -> io::Result<Object<'a, W>> {
    let mut object = Object::new(out);
    object.field("command", &profile.run.command)?;
    object.field("elapsed_s", (profile.elapsed_ms > 0).then(|| profile.elapsed_ms as f64 / 1e3))?;
    object.field("partial", profile.is_partial())?;
    add_caveats(caveats, &mut object)?;
    Ok(object)
}

pub fn caveat_row(Caveat { kind, measures, text }: &Caveat) -> Value {
    json!({"kind": kind.name(), "measures": measures.names(), "text": text})
}

pub(crate) fn add_caveats(caveats: &Caveats, object: &mut Object<impl Write>) -> io::Result<()> {
    object.field("notes", caveats.texts())?;
    object.rows("caveats", caveats.iter().map(caveat_row))
}

/// Writes the answer of `sim`, with the caveats of the file and of the simulation.
pub fn write_answer(profile: &Profile, answer: &Answer, out: &mut impl Write) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct WithCaveats<'a> {
        #[serde(flatten)]
        answer: &'a Answer,
        caveats: Vec<Value>,
    }
    let approximations =
        answer.approximations.iter().map(|it| CaveatKind::ApproximateGraph.says(it));
    let caveats = profile.caveats.iter().cloned().chain(approximations);
    let caveats = caveats.map(|caveat| caveat_row(&caveat)).collect();
    serde_json::to_writer_pretty(&mut *out, &WithCaveats { answer, caveats })?;
    writeln!(out)
}

fn mark_row(mark: &Mark) -> Value {
    json!({"time_s": seconds(mark.time_ns), "text": mark.text})
}
