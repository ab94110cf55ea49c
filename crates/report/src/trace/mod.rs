//! A trace as text: times for each function, a replay of its calls, and the lines that end a recording.

mod playback;
mod replay;
mod slowest;
mod summary;
mod times;

pub use playback::{Meter, Playback};
pub use replay::write_replay;
pub use slowest::Slowest;
pub use summary::write_trace_summary;
pub use times::write_times;

use crate::table::INEXACT;
use costscope_model::three_digits;

/// A duration with its unit, to three significant digits.
pub(crate) fn duration(ns: u64) -> String {
    let ns = three_digits(ns);
    let (unit, len) = match ns {
        ..1_000 => return format!("{ns} ns"),
        1_000..1_000_000 => ("us", 1e3),
        1_000_000..1_000_000_000 => ("ms", 1e6),
        _ => ("s", 1e9),
    };
    let amount = ns as f64 / len;
    let decimals = 2 - usize::from(amount >= 10.0) - usize::from(amount >= 100.0);
    format!("{amount:.decimals$} {unit}")
}

/// Marks a time that runs up to an end which was not seen.
const AT_MOST: &str = "<=";

/// A call's duration, marked as a lower bound if the trace has only a part of the call.
fn duration_of_call(ns: u64, is_whole: bool, is_inferred: bool) -> String {
    let mark = match () {
        _ if !is_whole => INEXACT,
        _ if is_inferred => AT_MOST,
        _ => "",
    };
    format!("{mark}{}", duration(ns))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_takes_its_unit_after_rounding() {
        let given = [0, 999, 1_004, 99_949, 999_500, 12_345_678, 4_000_000_000_000];
        assert_eq!(
            given.map(duration),
            ["0 ns", "999 ns", "1.00 us", "99.9 us", "1.00 ms", "12.3 ms", "4000 s"]
        );
    }
}
