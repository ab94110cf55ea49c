//! What a command says on stderr about how far its figures can be trusted.

use crate::tell;
use costscope_model::Caveats;
use costscope_report::ReportError;
use costscope_text::printable;

/// A command calls this once, with all its caveats, so that none is printed twice.
pub fn tell_all(caveats: &Caveats) {
    for caveat in caveats.iter() {
        tell(&format!("note: {}", printable(&caveat.text)));
    }
}

/// Unwraps a report's error, so that `main` can tell a closed pipe, and tells the caveats that explain it.
pub fn cause(error: ReportError) -> anyhow::Error {
    match error {
        ReportError::NoMatch(error) => error.into(),
        ReportError::Io(error) => error.into(),
        ReportError::NoLines | ReportError::NoMeasure(_) => anyhow::anyhow!("{error}"),
        ReportError::NoHeap(error, caveats) => {
            tell_all(&caveats);
            error.into()
        }
    }
}
