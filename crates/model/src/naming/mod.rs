//! From symbols to the labels and modules of cost centres.

mod readable;
pub mod rust;

pub use readable::{
    ASYNC, CLOSURE, INLINED, PARTLY_INLINED, brief, is_plumbing, method, readable, split_mark,
    type_and_trait, without_abi_tags, without_arguments, without_trait,
};

use crate::{CentreKind, CostCentre, Source};
use rust::is_rust;
use std::path::Path;

/// A centre for the function at `address` in `library`. An empty symbol means that it has no name.
pub fn centre(
    kind: CentreKind,
    symbol: &str,
    library: &str,
    address: u64,
    source: Option<Source>,
) -> CostCentre {
    let label = if symbol.is_empty() { format!("{library}+{address:#x}") } else { label(symbol) };
    let file_stem = || Path::new(&source.as_ref()?.file).file_stem()?.to_str();
    let module = is_rust(symbol)
        .then(|| rust::module(&label))
        .flatten()
        .or_else(file_stem)
        .unwrap_or(library)
        .to_owned();
    CostCentre { source, ..CostCentre::new(kind, label, module) }
}

/// The demangled name with its path, without hash, parameters or the suffix of a compiler's copy.
pub fn label(symbol: &str) -> String {
    if is_rust(symbol) {
        return rust::label(symbol);
    }
    // gcc names a file's initialiser after its first global symbol.
    const INITIALISER: &str = "_GLOBAL__sub_I_";
    if let Some(first) = symbol.strip_prefix(INITIALISER).filter(|it| it.starts_with("_Z")) {
        return format!("{INITIALISER}{}", label(first));
    }
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    let (name, suffix) =
        symbol.split_once('.').filter(|(name, _)| !name.is_empty()).unwrap_or((symbol, ""));
    let name =
        demangle_cpp(name).or_else(|| leading_names(name)).unwrap_or_else(|| name.to_owned());
    // A clone stands in for the whole function. A part or an outlined region is entered as well as
    // the function, so under the same label it would count twice.
    const CLONES: [&str; 8] =
        ["constprop", "isra", "llvm", "lto_priv", "__uniq", "localalias", "specialized", "argprom"];
    let mut pieces =
        suffix.split('.').filter(|piece| !piece.bytes().all(|byte| byte.is_ascii_digit()));
    if pieces.all(|piece| CLONES.contains(&piece)) { name } else { format!("{name}.{suffix}") }
}

/// Splits at each `separator` that lies outside all brackets.
pub fn split_outside<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, letter) in text.char_indices() {
        match letter {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

fn starts_with_any(label: &str, prefixes: &[&str]) -> bool {
    let path = label.trim_start_matches(['<', '&']);
    // `<T as alloc::string::ToString>::to_string` has no path of its own.
    let as_trait = path.split_once(" as ").filter(|(own, _)| !own.contains("::"));
    prefixes.iter().any(|prefix| as_trait.map_or(path, |(_, path)| path).starts_with(prefix))
}

/// Whether this function belongs to a standard library, or to tokio's scheduler.
pub fn is_library_code(label: &str) -> bool {
    let libraries =
        ["alloc::", "core::", "std::", "hashbrown::", "__gnu_cxx::", "__rust", "tokio::runtime::"];
    starts_with_any(label, &libraries)
}

/// Whether this function is part of a standard container, which allocates on behalf of its caller.
pub fn is_container_code(label: &str) -> bool {
    // The program's own closures get inlined into these.
    const CALLERS: [&str; 11] = [
        "tokio",
        "std::thread",
        "std::sys::backtrace",
        "std::rt",
        "std::panic",
        "std::sync",
        "std::_Function_handler",
        "std::__future_base",
        "core::ops::function",
        "core::future",
        "core::pin",
    ];
    is_library_code(label) && !starts_with_any(label, &CALLERS)
}

/// Whether this function is part of a well-known allocator.
pub fn is_allocator(label: &str) -> bool {
    const PREFIXES: [&str; 13] = [
        "_int_",
        "tcache_",
        "je_",
        "_rjem_",
        "mi_",
        "_mi_",
        "tcmalloc::",
        "operator new",
        "operator delete",
        "__rust_alloc",
        "__rust_realloc",
        "__rust_dealloc",
        "__rdl_",
    ];
    const NAMES: [&str; 14] = [
        "malloc",
        "calloc",
        "realloc",
        "free",
        "cfree",
        "posix_memalign",
        "aligned_alloc",
        "memalign",
        "malloc_consolidate",
        "malloc_usable_size",
        "unlink_chunk",
        "sysmalloc",
        "systrim",
        "munmap_chunk",
    ];
    let label = label.trim_start_matches("__rustc::");
    NAMES.contains(&label) || PREFIXES.iter().any(|prefix| label.starts_with(prefix))
}

/// Whether a function's name says that it hands out memory, as `zmalloc` and `pool_alloc` do.
pub fn sounds_like_allocator(label: &str) -> bool {
    let name = without_arguments(label, 0).to_ascii_lowercase();
    let name = name.rsplit("::").next().unwrap_or_default();
    ["malloc", "calloc", "realloc", "strdup", "strndup", "memalign"]
        .iter()
        .any(|it| name.contains(it))
        || name.ends_with("alloc") && !name.ends_with("dealloc")
        || name.split('_').any(|word| word == "alloc")
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    // Without the prefix, the demangler would read a C function called `f` as the type `float`.
    symbol.strip_prefix("_Z")?;
    const DEEPEST: u32 = 400;
    let parsing = cpp_demangle::ParseOptions::default().recursion_limit(DEEPEST);
    let options =
        cpp_demangle::DemangleOptions::new().no_params().no_return_type().recursion_limit(DEEPEST);
    cpp_demangle::Symbol::new_with_options(symbol, &parsing)
        .ok()?
        .demangle_with_options(&options)
        .ok()
}

/// The path of a template whose arguments or signature the demangler cannot read, as with some of
/// gcc's `enable_if`s.
fn leading_names(symbol: &str) -> Option<String> {
    let nested = symbol.strip_prefix("_Z")?.trim_start_matches(['N', 'K', 'L']);
    let (mut names, mut rest) =
        nested.strip_prefix("St").map_or((vec![], nested), |rest| (vec!["std"], rest));
    while let Some((digits, _)) =
        rest.split_once(|letter: char| !letter.is_ascii_digit()).filter(|it| !it.0.is_empty())
    {
        let (name, after) = rest[digits.len()..].split_at_checked(digits.parse().ok()?)?;
        names.push(name);
        rest = after;
    }
    // In a nested name, the arguments may be those of a class, and its method's name comes later.
    let end = if symbol.starts_with("_ZN") { "<…>…" } else { "<…>" };
    (!names.is_empty() && rest.starts_with('I')).then(|| names.join("::") + end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels() {
        for (symbol, expected) in [
            ("f", "f"),
            ("luaH_get.constprop.0.isra.0", "luaH_get"),
            ("luaH_get.part.0", "luaH_get.part.0"),
            ("main._omp_fn.1", "main._omp_fn.1"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_ZN3geo5Shape4areaEi", "geo::Shape::area"),
            ("_Z3addIiET_S0_S0_.isra.0", "add<int>"),
            ("_ZN3app5parse4line17h0123456789abcdefE.llvm.123", "app::parse::line"),
            ("_ZN3app5parse4line17h0123456789abcdefE.42", "app::parse::line"),
            (
                "_ZN4core3ops8function6FnOnce40call_once$u7b$$u7b$vtable.shim$u7d$$u7d$17h0123456789abcdefE",
                "core::ops::function::FnOnce::call_once{{vtable.shim}}",
            ),
            (
                "_ZSt11make_sharedI7CounterJEESt10shared_ptrINSt9enable_ifIXntsrSt8is_arrayIT_E5valueES4_E4typeEEDpOT0_",
                "std::make_shared<…>",
            ),
            ("_RNvNtCs1234_3app5parse4line", "app::parse::line"),
        ] {
            assert_eq!(label(symbol), expected);
        }
    }

    #[test]
    fn a_function_without_a_name_or_source_is_placed_by_its_library() {
        let centre = centre(CentreKind::Function, "", "libz.so.1", 0x12a0, None);
        assert_eq!((&*centre.label, &*centre.module), ("libz.so.1+0x12a0", "libz.so.1"));
    }

    #[test]
    fn a_files_initialiser_names_its_first_function() {
        assert_eq!(label("_GLOBAL__sub_I__Z5scorei"), "_GLOBAL__sub_I_score");
        assert_eq!(label("_GLOBAL__sub_I_main"), "_GLOBAL__sub_I_main");
    }
}
