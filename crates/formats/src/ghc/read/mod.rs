//! Reads GHC's own profiles into the model. See docs/ghc.md.

mod bands;
mod builder;
mod censuses;
pub mod eventlog;
pub mod hp;
pub mod json;
mod labels;
mod lines;
pub mod prof;
mod rounding;
mod rows;
mod set_bands;
pub mod sets;
mod texts;

use crate::reading::Error;

fn invalid<T>(why: impl Into<String>) -> Result<T, Error> {
    Err(Error::Invalid(why.into()))
}

/// Decodes a label leniently: labels are cut by bytes, and older ones are in the encoding of their day.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Parses a number with a decimal point or comma.
fn decimal(word: &str) -> Option<f64> {
    word.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}
