//! Demangling, patterns, and the values of options that have a grammar of their own.

use costscope_model::{CentreKind, Pattern, naming};
use costscope_report::CensusChoice;
use costscope_report::diff::Limit;
use costscope_simulate::{DebugFlags, WhatIf};

/// Demangles the input's first line as a symbol, and parses the rest as what a user typed.
pub fn names(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (symbol, typed) = text.split_once('\n').unwrap_or((&text, "*"));
    let centre = naming::centre(CentreKind::Function, symbol, "libapp.so.1", 0x1000, None);
    let label = &centre.label;
    assert_eq!(naming::split_outside(label, "::").join("::"), *label);
    naming::is_library_code(label);
    naming::is_container_code(label);
    assert!(Pattern::new(label).matches_path(label), "{label} does not match itself");

    let pattern = Pattern::new(typed);
    pattern.matches_centre(&centre);
    pattern.matches_type(label);
    pattern.matches_file(symbol);
    _ = typed.parse::<CensusChoice>();
    _ = typed.parse::<Limit>();
    _ = typed.parse::<WhatIf>();
    _ = typed.parse::<DebugFlags>();
}
