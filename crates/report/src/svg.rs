//! What all charts share.

use costscope_text::printable;
use std::io::{self, Write};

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

/// Whole numbers up to `span`.
pub fn round_ticks(span: f64) -> impl Iterator<Item = f64> {
    ticks(span, (0..20).flat_map(|power| [1.0, 2.0, 5.0].map(|factor| factor * 10f64.powi(power))))
}

/// Opens the `svg` element, and writes the title on a white ground.
pub fn begin(title: &str, [width, height]: [f64; 2], out: &mut impl Write) -> io::Result<()> {
    let title = escaped(title);
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(out, r##"<title>{title}</title><rect width="100%" height="100%" fill="#fff"/>"##)?;
    writeln!(out, r#"<text x="20" y="28" font-size="16">{title}</text>"#)
}
