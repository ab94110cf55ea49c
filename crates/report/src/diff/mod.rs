//! What changed between two profiles.

mod caveats;
mod gate;
mod json;
mod text;

pub use caveats::caveats;
pub use gate::{Limit, Ungated, Verdict};
pub use json::write_json;
pub use text::{DiffLayout, write_text};

use crate::Sizes;
use crate::trace::duration;
use costscope_model::Measure;
use costscope_text::with_commas;

fn amount(measure: Measure, amount: u64, sizes: Sizes) -> String {
    match measure {
        Measure::Time | Measure::Wait | Measure::Wall => duration(amount),
        Measure::Entries | Measure::Blocks => with_commas(amount),
        Measure::Bytes | Measure::Live => sizes.of(amount),
    }
}

/// The change as a percentage of the old amount, or `None` if that was 0.
fn percent([old, new]: [u64; 2]) -> Option<f64> {
    (old > 0).then(|| 100.0 * (i128::from(new) - i128::from(old)) as f64 / old as f64)
}
