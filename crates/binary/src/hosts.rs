//! The functions that must not be patched beside a program's own cost centres.

use crate::Functions;
use costscope_model::naming;
use rustc_hash::FxHashSet;

/// The attribute `cost_centre` puts a marker function inside the function that it is on.
const IN_FUNCTION: &str = "::__costscope_function";
const IN_FUTURE: &str = "::__costscope_future";
/// The marker whose name ends with the symbol of a function that is not mangled.
const IN_UNMANGLED: &str = "::__costscope_symbol_";
/// A function that only a program with the layer for `tracing` has.
const LAYER: &str = "costscope::layer::site_of";

/// By index, the functions whose code belongs to whichever scope is open: those that are cost centres
/// by annotation, the crate's own, and those of `tracing` that lie between a span and its creator.
pub fn find(functions: &Functions) -> Vec<bool> {
    // Demangling is slow, and a crate's name can be seen without it.
    let symbols = functions.all.iter().flat_map(|function| &function.symbols);
    let ours: Vec<_> =
        symbols.filter(|it| it.contains("costscope")).map(|it| naming::label(it)).collect();
    let mut annotated = FxHashSet::default();
    for path in &ours {
        if let Some(function) = path.strip_suffix(IN_FUTURE) {
            annotated.extend([function.into(), format!("{function}::{{{{closure}}}}")]);
        }
        annotated.extend(path.strip_suffix(IN_FUNCTION).map(String::from));
        annotated.extend(path.split_once(IN_UNMANGLED).map(|(_, symbol)| symbol.into()));
    }
    let has_layer = ours.iter().any(|path| path == LAYER);
    let makes_spans = |path: &str| {
        ["tracing::span::Span::", "tracing::span::Span>::", "tracing_core::dispatcher::"]
            .iter()
            .any(|start| path.starts_with(start))
            || path.contains("tracing_") && path.ends_with("new_span")
    };
    let is_host = |symbol: &str| {
        if annotated.is_empty() && !has_layer && !symbol.contains("costscope") {
            return false;
        }
        let path = &naming::label(symbol);
        let bare = path.trim_start_matches('<');
        annotated.contains(path)
            || path.contains("__costscope_")
            || bare.starts_with("costscope::")
            || bare.starts_with("core::ptr::drop_in_place") && bare.contains("<costscope::scope::")
            || has_layer && makes_spans(bare)
    };
    let symbols = functions.all.iter().map(|function| &function.symbols);
    symbols.map(|symbols| !symbols.is_empty() && symbols.iter().all(|it| is_host(it))).collect()
}
