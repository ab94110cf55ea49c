//! What all charts share.

use costscope_formats::printable;

pub fn escaped(text: &str) -> String {
    // XML has no way to write these two.
    html_escape::encode_quoted_attribute(&printable(text))
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// The multiples of the least of some round steps that leaves at most seven of them in `span`.
pub fn ticks(span: f64, mut steps: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    let step = steps.find(|step| span / step <= 7.0).unwrap_or(span);
    (0..).map(move |count| f64::from(count) * step).take_while(move |&at| at <= span)
}
