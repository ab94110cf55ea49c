//! Names as a programmer would write them.

use costscope_model::naming::{self, split_outside};

/// Longer names lose arguments, the innermost first.
const MAX_LEN: usize = 160;

/// Whether a name has no arguments before its last segment, unlike `std::list<int>::iterator`.
pub fn arguments_end(name: &str) -> bool {
    split_outside(name, "::").iter().rev().skip(1).all(|segment| !segment.contains('<'))
}

/// The generic arguments between a name's outermost angle brackets.
pub fn arguments(name: &str) -> Vec<&str> {
    let inside = name.split_once('<').and_then(|(_, rest)| rest.strip_suffix('>'));
    inside.map_or(Vec::new(), |all| split_outside(all, ",").into_iter().map(str::trim).collect())
}

/// The last segment of a path, without its arguments.
pub fn last_segment(name: &str) -> &str {
    let last = split_outside(name, "::").into_iter().rfind(|it| !it.starts_with('<'));
    last.and_then(|last| last.split('<').next()).unwrap_or(name)
}

/// A name without the inline namespaces that give a C++ library's version.
pub fn without_versions(name: &str) -> String {
    let mut plain = name.replace("__cxx11::", "").replace("std::__1::", "std::");
    for prefix in ["absl::lts_", "absl::debian"] {
        while let Some(start) = plain.find(prefix).map(|at| at + "absl::".len())
            && let Some(len) = plain[start..].find("::")
        {
            plain.replace_range(start..start + len + 2, "");
        }
    }
    plain
}

/// A type without the standard library's paths and default arguments.
pub fn short_type(name: &str) -> String {
    const DEFAULTS: &[&str] = &[
        "hashbrown::raw::inner::alloc::inner::Global",
        "allocator_api2::stable::alloc::global::Global",
        "absl::hash_internal::Hash<",
        "absl::container_internal::StringHash",
        "absl::container_internal::StringEq",
        "foldhash::",
        "alloc::alloc::Global",
        "std::hash::random::RandomState",
        "std::collections::hash::map::RandomState",
        "std::allocator<",
        "std::char_traits<",
        "std::default_delete<",
        "std::equal_to<",
        "std::hash<",
        "std::less<",
        "(__gnu_cxx::_Lock_policy)",
        "__gnu_cxx::_S_atomic",
    ];
    let name = without_versions(name);
    let (mut short, mut rest) = (String::new(), &*name);
    while let Some(letter) = rest.chars().next() {
        let path_len = rest.find(|it: char| !(it.is_alphanumeric() || "_:".contains(it)));
        let path = &rest[..path_len.unwrap_or(rest.len())];
        if let Some(argument) = rest.strip_prefix(", ")
            && DEFAULTS.iter().any(|default| argument.starts_with(default))
        {
            rest = &argument[argument_len(argument)..];
        } else if path.is_empty() {
            short.push(letter);
            rest = &rest[letter.len_utf8()..];
        } else {
            short.push_str(short_path(path));
            rest = &rest[path.len()..];
        }
    }
    let mut short = short.replace(" >", ">").replace("std::basic_string<char>", "std::string");
    for depth in (0..6).rev() {
        if short.len() > MAX_LEN {
            short = naming::without_arguments(&short, depth);
        }
    }
    short
}

/// Spells Rust's closures and futures in a type as stacks do: `app::run (async)` for
/// `app::run::{async_fn_env#0}`. `definer` gives the function at a path, if that is known.
pub fn with_readable_closures(name: &str, definer: impl Fn(&str) -> Option<String>) -> String {
    let is_in_path = |it: char| it.is_alphanumeric() || "_:{}#".contains(it);
    let (mut readable, mut rest) = (String::new(), name);
    while let Some(mark) = rest.find("_env#") {
        let start = rest[..mark].trim_end_matches(is_in_path).len();
        let after = rest[mark..].trim_start_matches(is_in_path);
        let Some((path, own)) = rest[start..mark].rsplit_once("::{") else { break };
        let function = definer(path).unwrap_or_else(|| path.into());
        let kind = if own.starts_with("async") { "async" } else { "closure" };
        readable += &format!("{}{function} ({kind})", &rest[..start]);
        rest = after.strip_prefix('<').and_then(past_arguments).unwrap_or(after);
    }
    readable + rest
}

/// What follows the arguments that `text` starts with, and their closing bracket.
fn past_arguments(mut text: &str) -> Option<&str> {
    loop {
        text = &text[argument_len(text)..];
        match text.strip_prefix(',') {
            Some(next) => text = next,
            None => return text.strip_prefix('>'),
        }
    }
}

fn argument_len(text: &str) -> usize {
    let (mut depth, mut previous) = (0, ' ');
    let ends = |letter| {
        let is_arrow = std::mem::replace(&mut previous, letter) == '-' && letter == '>';
        let closes = matches!(letter, '>' | ')') && !is_arrow;
        depth += i32::from(matches!(letter, '<' | '(')) - i32::from(closes);
        depth < 0 || depth == 0 && letter == ','
    };
    text.find(ends).unwrap_or(text.len())
}

/// Shortens the path of one of Rust's standard types to its last name. C++'s standard types are in
/// lower case, and keep their `std`.
fn short_path(path: &str) -> &str {
    let is_standard = ["std::", "core::", "alloc::"].iter().any(|it| path.starts_with(it));
    let last = path.rsplit("::").next().unwrap_or(path);
    if is_standard && last.starts_with(char::is_uppercase) { last } else { path }
}

/// The function that a closure's symbol says it is written in, or any other symbol's own label.
pub fn definer(symbol: &str) -> String {
    let label = naming::label(symbol);
    let mut segments = split_outside(&label, "::");
    let lambda = segments.iter().position(|it| it.starts_with("{lambda") || it.starts_with("$_"));
    segments.truncate(lambda.unwrap_or(usize::MAX).max(1));
    while segments.len() > 1 && segments.last().is_some_and(|last| last.starts_with('{')) {
        segments.pop();
    }
    // Rust's newer mangling has a function's arguments as a segment of their own.
    segments.retain(|it| !it.starts_with('<') || it.contains(" as ") || label.starts_with(it));
    let name = naming::without_abi_tags(&segments.join("::"));
    if name.len() > MAX_LEN { naming::without_arguments(&name, 0) } else { name }
}

/// A static's name, without what `thread_local!` and `lazy_static!` wrap around it.
pub fn variable(symbol: &str) -> String {
    let label = naming::label(symbol);
    if let Some((own, rest)) = label.strip_prefix('<').and_then(|rest| rest.split_once(" as "))
        && rest.ends_with("::__stability::LAZY")
    {
        return own.into();
    }
    let mut segments = split_outside(&label, "::");
    if segments.pop_if(|last| ["__RUST_STD_INTERNAL_VAL", "VAL", "__KEY"].contains(last)).is_some()
    {
        while segments.pop_if(|last| last.starts_with('{') || *last == "__getit").is_some() {}
    }
    // gcc numbers the statics inside C functions.
    let name = if segments.is_empty() { label.clone() } else { segments.join("::") };
    naming::without_abi_tags(&name)
}

/// Whether a name belongs to a library whose insides say nothing to its users.
pub fn is_plumbing(name: &str) -> bool {
    const LIBRARIES: &[&str] = &[
        "std",
        "core",
        "alloc",
        "__gnu_cxx",
        "hashbrown",
        "tokio",
        "futures_util",
        "futures_task",
        "tracing",
        "lock_api",
        "once_cell",
        "lazy_static",
        "smallvec",
        "crossbeam_utils",
        "crossbeam_channel",
        "dashmap",
        "indexmap",
        "slab",
        "smol_str",
        "absl",
        "boost",
    ];
    let first = name.trim_start_matches('<').split_once("::");
    first.is_some_and(|(first, _)| LIBRARIES.contains(&first))
        || name.starts_with("google::protobuf::internal::")
}

/// The name for a block that has one of Rust's types around the user's, if it is such a block.
pub fn wrapped(name: &str) -> Option<String> {
    let wrapper = match name.split_once('<')?.0 {
        "alloc::rc::RcInner" | "alloc::rc::RcBox" => "Rc",
        "alloc::sync::ArcInner" => "Arc",
        "tokio::runtime::task::core::Cell" => "Task",
        _ => return None,
    };
    Some(format!("{wrapper}<{}>", arguments(name).first()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closures_and_futures_go_by_their_functions() {
        let definer =
            |path: &str| (path == "app::{impl#2}::run").then(|| "app::Server::run".into());
        for (name, readable) in [
            ("Task<app::{impl#2}::run::{async_fn_env#0}>", "Task<app::Server::run (async)>"),
            (
                "(größe::{closure_env#1}<fn() -> u8, a::{closure_env#0}>, &b::{async_block_env#0})",
                "(größe (closure), &b (async))",
            ),
            ("odd_env#", "odd_env#"),
        ] {
            assert_eq!(with_readable_closures(name, definer), readable);
        }
    }

    #[test]
    fn types_lose_standard_paths_and_defaults() {
        for (name, short) in [
            (
                "std::collections::hash::map::HashMap<u64, alloc::vec::Vec<app::Größe, alloc::alloc::Global>, std::hash::random::RandomState, alloc::alloc::Global>",
                "HashMap<u64, Vec<app::Größe>>",
            ),
            (
                "std::map<int, std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >, std::less<int>, std::allocator<std::pair<int const, long> > >",
                "std::map<int, std::string>",
            ),
            (
                "alloc::boxed::Box<dyn core::ops::function::Fn() -> u8, alloc::alloc::Global>",
                "Box<dyn Fn() -> u8>",
            ),
        ] {
            assert_eq!(short_type(name), short);
        }
    }

    #[test]
    fn wrappers_come_off_statics_and_closures() {
        assert_eq!(
            variable("app::SEEN::{constant#0}::{closure#0}::__RUST_STD_INTERNAL_VAL"),
            "app::SEEN"
        );
        assert_eq!(
            variable("<app::MAP as core::ops::deref::Deref>::deref::__stability::LAZY"),
            "app::MAP"
        );
        assert_eq!(last_segment("app::serve::<core::future::Pending<usize>>"), "serve");
        assert_eq!(variable("_Z5namesB5cxx11"), "names");
        assert_eq!(definer("app::Pool<T>::run::{{closure}}::{{closure}}"), "app::Pool<T>::run");
    }
}
