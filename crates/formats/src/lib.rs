//! A module per file format. Readers produce the model, and writers consume it.

pub mod callgrind;
pub mod cargo_timings;
pub mod ctf;
pub mod firefox;
pub mod folded;
pub mod ghc;
pub mod input;
pub mod json;
pub mod machine;
pub mod perfetto;
pub mod pprof;
mod reading;
pub mod recording;
pub mod speedscope;
mod stacks;
pub mod task_json;

pub use stacks::Export;

/// A label for a format that has no other way to say that counts are incomplete.
fn marked_label(centre: &costscope_model::CostCentre) -> String {
    format!("{}{}", centre.label, if centre.throttled { "[throttled]" } else { "" })
}
