//! What changed between two profiles.

mod gate;
mod json;
mod text;

pub use gate::{Limit, Ungated, Verdict};
pub use json::write_json;
pub use text::{DiffLayout, write_text};

use crate::Sizes;
use crate::trace::duration;
use costscope_model::{Comparison, Measure, Profile};
use costscope_text::{printable, with_commas};

fn amount(measure: Measure, amount: u64, sizes: Sizes) -> String {
    match measure {
        Measure::Time => duration(amount),
        Measure::Entries | Measure::Blocks => with_commas(amount),
        Measure::Bytes | Measure::Live => sizes.of(amount),
    }
}

/// Missing if there was nothing before.
fn percent([old, new]: [u64; 2]) -> Option<f64> {
    (old > 0).then(|| 100.0 * (i128::from(new) - i128::from(old)) as f64 / old as f64)
}

fn unlike_endings(comparison: &Comparison) -> Option<String> {
    let [old, new] = [comparison.exits[0]?, comparison.exits[1]?];
    (old != new).then(|| format!("OLD {old}, and NEW {new}"))
}

/// What is not compared, or not exact.
pub fn notes(profiles: [&Profile; 2], comparison: &Comparison) -> Vec<String> {
    let mut notes = Vec::new();
    for (profile, side) in profiles.into_iter().zip(["OLD", "NEW"]) {
        notes.extend(profile.notes.iter().map(|note| format!("{side}: {}", printable(note))));
    }
    let is_uncompared = |it: &Measure| {
        !comparison.measures.contains(it) && profiles.iter().any(|side| side.measures(*it))
    };
    let uncompared: Vec<_> =
        Measure::ALL.into_iter().filter(is_uncompared).map(Measure::name).collect();
    if !uncompared.is_empty() {
        notes.push(format!(
            "The files do not both have these in the same form, so they are not compared: {}.",
            uncompared.join(", ")
        ));
    }
    if let Some(endings) = unlike_endings(comparison) {
        notes.push(format!("The runs ended differently: {endings}."));
    }
    let [old, new] = comparison.accuracies;
    if old.is_rounded || new.is_rounded {
        notes.push("A report has only rounded percentages, so its rows' time and allocation are estimates, and changes under a thousandth of each total count as noise. +RTS -P is exact.".into());
    }
    if old.is_timed != new.is_timed {
        notes.push("One file has measured wall time and the other sampled CPU time, which differ wherever the program waits.".into());
    }
    if comparison.centres.iter().any(|centre| centre.throttled) {
        notes.push("--light stopped counting some functions, so their entries are lower bounds and can differ for that alone.".into());
    }
    notes
}
