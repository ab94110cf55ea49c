//! The entry points of allocators, by their names.

use costscope_wire::plan::Allocator;

/// Text that only an allocator's own code has. With spaces for the `~`, it would mark costscope itself.
const MARKS: [(&str, &str); 5] = [
    ("jemalloc", "<jemalloc>:~Malformed~conf"),
    ("jemalloc", "<jemalloc>:~Error~in~munmap"),
    ("mimalloc", "mimalloc:~error:~"),
    ("tcmalloc", "tcmalloc:~large~alloc"),
    ("tcmalloc", "allocate~internal~tcmalloc~data"),
];

/// The allocator whose messages are among a file's constants.
pub(crate) fn marked_in(constants: &[u8]) -> Option<&'static str> {
    let has = |mark: &str| memchr::memmem::find(constants, mark.replace('~', " ").as_bytes());
    MARKS.into_iter().find(|(_, mark)| has(mark).is_some()).map(|(name, _)| name)
}

/// The prefix that an allocator gives its own names, and the rest of a symbol.
fn split_prefix(symbol: &str) -> (&str, &str) {
    let mut prefixes = ["je_", "_rjem_", "tc_", "mi_", "rp", "sn_"].into_iter();
    prefixes.find_map(|prefix| Some((prefix, symbol.strip_prefix(prefix)?))).unwrap_or(("", symbol))
}

/// A name without those of these suffixes that it ends with, from the last one inwards.
fn without<'a>(name: &'a str, suffixes: &[&str]) -> &'a str {
    suffixes.iter().fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name))
}

/// Whether the function frees the block that is its first argument.
pub(crate) fn frees(symbol: &str) -> bool {
    if let Some(form) = symbol.strip_prefix("_ZdlPv").or_else(|| symbol.strip_prefix("_ZdaPv")) {
        return without(form, &["RKSt9nothrow_t", "St11align_val_t", "m"]).is_empty();
    }
    let forms = ["_nothrow", "_sized", "_aligned", "_sized", "_size", "_small"];
    match split_prefix(symbol) {
        (_, "free" | "cfree" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx") => {
            true
        }
        ("mi_", name) => matches!(without(name, &forms), "free" | "ufree"),
        ("tc_", name) => matches!(without(name, &forms), "delete" | "deletearray"),
        _ => false,
    }
}

pub(crate) fn allocator(symbol: &str) -> Option<Allocator> {
    if let Some(form) = symbol.strip_prefix("_Znwm").or_else(|| symbol.strip_prefix("_Znam")) {
        // Other forms are placement `new`, or the program's own.
        let forms = ["12__hot_cold_t", "RKSt9nothrow_t", "St11align_val_t"];
        return without(form, &forms).is_empty().then_some(Allocator::SizeFirst);
    }
    Some(match split_prefix(symbol) {
        (_, "malloc" | "valloc" | "pvalloc" | "mallocx") => Allocator::SizeFirst,
        (_, "memalign" | "aligned_alloc") | ("", "__aligned_alloc") => Allocator::SizeSecond,
        (_, "realloc" | "rallocx") => Allocator::Realloc,
        (_, "calloc") => Allocator::Calloc,
        (_, "reallocarray") => Allocator::Reallocarray,
        (_, "posix_memalign") => Allocator::PosixMemalign,
        ("mi_", name) => return of_mimalloc(name),
        ("tc_", name) => match without(name, &["_skip_new_handler", "_nothrow", "_aligned"]) {
            "malloc" | "new" | "newarray" => Allocator::SizeFirst,
            _ => return None,
        },
        _ => return None,
    })
}

fn of_mimalloc(name: &str) -> Option<Allocator> {
    let on_heap = name.strip_prefix("heap_").or_else(|| name.strip_prefix("theap_"));
    let name = without(on_heap.unwrap_or(name), &["_at", "_nothrow", "_aligned", "_small"]);
    let (plain, with_heap) = match name {
        "strdup" | "strndup" | "mbsdup" => (Allocator::Text, Allocator::Text),
        // `mi_heap_new` makes a heap.
        "new" if on_heap.is_some() => return None,
        "malloc" | "zalloc" | "umalloc" | "uzalloc" | "new" | "alloc_new" => {
            (Allocator::SizeFirst, Allocator::SizeSecond)
        }
        "calloc" | "ucalloc" | "mallocn" | "new_n" | "alloc_new_n" => {
            (Allocator::Calloc, Allocator::CallocOnHeap)
        }
        "realloc" | "urealloc" | "rezalloc" | "reallocf" | "new_realloc" => {
            (Allocator::Realloc, Allocator::ReallocOnHeap)
        }
        "reallocn"
        | "recalloc"
        | "new_reallocn"
        | "aligned_recalloc"
        | "aligned_offset_recalloc" => (Allocator::Reallocarray, Allocator::ReallocarrayOnHeap),
        _ => return None,
    };
    Some(if on_heap.is_some() { with_heap } else { plain })
}

/// As [`allocator`], in a file that replaces `malloc`. Its copies of strings need not go through that.
pub(crate) fn replacement(symbol: &str) -> Option<Allocator> {
    allocator(symbol).or(matches!(symbol, "strdup" | "strndup").then_some(Allocator::Text))
}

/// Whether a function that an allocator exports seems to hand out blocks. Only a library of its own has
/// nothing else, so in any other file the name must have an allocator's prefix.
pub(crate) fn may_allocate(symbol: &str, is_own_library: bool) -> bool {
    const VERBS: [&str; 6] = ["alloc", "memalign", "dup", "new", "realpath", "expand"];
    const OTHERS: [&str; 22] = [
        "size", "stats", "print", "ctl", "opt", "info", "trim", "hook", "get", "set", "init",
        "free", "dealloc", "dalloc", "nalloc", "salloc", "heap_new", "subproc", "mode", "message",
        "finalize", "thread",
    ];
    let (prefix, name) = split_prefix(symbol);
    (if prefix.is_empty() { is_own_library } else { prefix.ends_with('_') })
        && !name.starts_with("_Z")
        && !name.contains(char::is_uppercase)
        && VERBS.iter().any(|verb| name.contains(verb))
        && !OTHERS.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_of_a_known_function_has_its_arguments() {
        for (symbol, expected) in [
            ("mi_theap_malloc_small", Some(Allocator::SizeSecond)),
            ("mi_heap_realloc_aligned_at", Some(Allocator::ReallocOnHeap)),
            ("mi_heap_new", None),
            ("tc_newarray_aligned_nothrow", Some(Allocator::SizeFirst)),
            ("_ZnwmSt11align_val_tRKSt9nothrow_t", Some(Allocator::SizeFirst)),
            ("_ZnwmPv", None),
            ("strdup", None),
        ] {
            assert!(allocator(symbol) == expected, "{symbol}");
        }
        let all = ["tc_delete_sized_aligned", "mi_free_size_aligned", "_ZdlPvmSt11align_val_t"];
        assert!(all.into_iter().all(frees) && !frees("_ZdlPvS_"));
    }

    #[test]
    fn an_unknown_function_is_told_by_its_name() {
        assert!(may_allocate("mi_wcsdup", false) && may_allocate("pool_alloc_fast", true));
        assert!(!may_allocate("pool_alloc_fast", false));
        for other in ["malloc_usable_size", "mi_heap_new", "sallocx", "tc_set_new_mode", "mi_free"]
        {
            assert!(!may_allocate(other, true), "{other}");
        }
    }
}
