//! Labels as people would say them.

use super::split_outside;
use crate::{CostCentre, Source};

/// The marks that follow a name in reports. One for a body comes before one for inlining.
pub const ASYNC: &str = " (async)";
pub const CLOSURE: &str = " (closure)";
pub const INLINED: &str = " [inlined]";
pub const PARTLY_INLINED: &str = " [partly inlined]";

/// A name without its last mark, and that mark.
pub fn split_mark(name: &str) -> Option<(&str, &'static str)> {
    let marks = [INLINED, PARTLY_INLINED, CLOSURE, ASYNC];
    marks.into_iter().find_map(|mark| Some((name.strip_suffix(mark)?, mark)))
}

/// The type, the trait and the rest of a label such as `<Type as Trait>::method`. `<Type>::method`
/// has no trait.
pub fn type_and_trait(label: &str) -> Option<(&str, &str, &str)> {
    let head = split_outside(label, "::")[0];
    let inside = split_outside(head.strip_prefix('<')?.strip_suffix('>')?, " as ");
    Some((inside[0], inside.get(1).copied().unwrap_or_default(), &label[head.len()..]))
}

/// `Type::method` for `<Type as Trait>::method`. Any other label stays as it is.
pub fn without_trait(label: &str) -> String {
    type_and_trait(label).map_or_else(|| label.into(), |(own, _, rest)| format!("{own}{rest}"))
}

fn is_closure(segment: &str) -> bool {
    ["{{closure}}", "{closure", "{lambda", "{async", "$_", "<lambda"]
        .iter()
        .any(|it| segment.starts_with(it))
}

/// The function that defines a closure, lambda or async body.
fn definer(label: &str) -> Option<&str> {
    let segments = split_outside(label, "::");
    let first = segments.iter().position(|it| is_closure(it)).filter(|&it| it > 0)?;
    let is_part = |it: &&str| is_closure(it) || it.starts_with("operator()") || it.starts_with('<');
    let len = segments[..first].iter().map(|it| it.len() + 2).sum::<usize>() - 2;
    segments[first..].iter().all(is_part).then(|| &label[..len])
}

/// A C++ name without tags such as `[abi:cxx11]`, which its source does not have.
pub fn without_abi_tags(name: &str) -> String {
    let mut pieces = name.split("[abi:");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| done + piece.split_once(']').map_or("", |it| it.1))
}

/// A centre's label, in which a closure or async body goes by the function that defines it.
pub fn readable(centre: &CostCentre) -> String {
    let label = without_abi_tags(&centre.label);
    match definer(&label) {
        Some(function) if centre.is_async => format!("{function}{ASYNC}"),
        Some(function) => format!("{function}{CLOSURE}"),
        None => label,
    }
}

/// A label's type and method, or its function, with no path, trait or generic arguments.
pub fn brief(label: &str) -> String {
    let label = &*without_abi_tags(label);
    let definer = definer(label);
    let plain =
        without_arguments(definer.unwrap_or(label), 0).replace("::<…>", "").replace("<…>", "");
    let plain = without_trait(plain.trim_end());
    let segments = split_outside(&plain, "::");
    let name = match segments[..] {
        [.., owner, method] if owner.starts_with("<impl ") => {
            let own = owner.trim_end_matches('>').rsplit([' ', ':']).next().unwrap_or(owner);
            format!("{own}::{method}")
        }
        // C++'s own classes are in lower case, as modules are.
        [.., owner, method]
            if owner.trim_start_matches(['&', '_']).starts_with(char::is_uppercase)
                || label.contains(&format!("{owner}<")) =>
        {
            format!("{owner}::{method}")
        }
        _ => segments[segments.len() - 1].into(),
    };
    if definer.is_some() { name + "::{closure}" } else { name }
}

/// The bare name of a function, or of the one that defines a closure.
pub fn method(label: &str) -> String {
    brief(label).trim_end_matches("::{closure}").rsplit("::").next().unwrap_or_default().into()
}

/// Whether a function only passes control on, as those that poll a future, call a closure or start a
/// thread do.
pub fn is_plumbing(CostCentre { label, source, .. }: &CostCentre) -> bool {
    const METHODS: [&str; 9] = [
        "call",
        "call_mut",
        "call_once",
        "try_poll",
        "poll",
        "_M_invoke",
        "_M_run",
        "__invoke",
        "__invoke_impl",
    ];
    const MODULES: [&str; 11] = [
        "std::rt::",
        "std::panic",
        "std::sys::backtrace::",
        "std::sys::thread::",
        "std::sys::pal::unix::thread::",
        "std::thread::local::",
        "std::thread::lifecycle::",
        "core::ops::function::",
        "tokio::runtime::",
        "tokio::task::coop::",
        "tokio::loom::",
    ];
    /// Line tables give an inlined function no module.
    const FILES: [&str; 5] = [
        "/std/src/rt.rs",
        "/std/src/panic",
        "/std/src/thread/",
        "/core/src/panic/",
        "/src/runtime/task/",
    ];
    let path = source.as_ref().map(Source::path).unwrap_or_default();
    METHODS.contains(&method(label).trim_end_matches("{{vtable.shim}}"))
        || FILES.iter().any(|it| path.to_string_lossy().contains(it))
        || MODULES.iter().any(|it| label.trim_start_matches('<').starts_with(it))
}

/// The signs after the word `operator`, if that is how `text` ends.
fn operator_before(text: &str) -> Option<&str> {
    const LONGEST: usize = 3;
    let signs =
        text.bytes().rev().take(LONGEST).take_while(|it| b"<>=!+-*/%^&|~()[] ".contains(it));
    let (word, signs) = text.split_at(text.len() - signs.count());
    word.ends_with("operator").then_some(signs)
}

/// Replaces what lies in more than `depth` angle brackets. Those of `<T as Trait>` do not count.
pub fn without_arguments(name: &str, depth: usize) -> String {
    let mut short = String::new();
    // For each open bracket, whether it holds arguments.
    let mut open: Vec<bool> = Vec::new();
    let mut nesting = 0;
    let mut previous = ' ';
    for (at, letter) in name.char_indices() {
        let operator = matches!(letter, '<' | '>').then(|| operator_before(&name[..at])).flatten();
        let in_operator = matches!(
            (operator, letter),
            (Some(""), _) | (Some("<"), '<') | (Some(">" | "<=" | "-"), '>')
        );
        if letter == '>' && previous != '-' && !in_operator && open.pop() == Some(true) {
            nesting -= 1;
        }
        if nesting <= depth {
            short.push(letter);
        }
        if letter == '<' && !in_operator {
            let holds_arguments = previous.is_alphanumeric()
                || matches!(previous, '_' | '}')
                || operator.is_some()
                || previous == ':' && !name[at..].starts_with("<impl ");
            open.push(holds_arguments);
            nesting += usize::from(holds_arguments);
            if holds_arguments && nesting == depth + 1 {
                short.push('…');
            }
        }
        previous = letter;
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CentreKind;

    #[test]
    fn a_brief_name_has_the_type_and_the_method() {
        for (label, expected) in [
            ("alloc::vec::Vec<T,A>::push", "Vec::push"),
            ("<alloc::vec::Vec<u8>>::extend::<&str>", "Vec::extend"),
            ("<app::net::Peer<T> as core::future::Future>::poll", "Peer::poll"),
            ("app::_::<impl serde::Serialize for app::Row>::serialize", "Row::serialize"),
            ("core::str::<impl str>::trim", "str::trim"),
            ("app::web::handler::{{closure}}::{{closure}}", "handler::{closure}"),
            ("std::vector<int, std::allocator<int> >::push_back", "vector::push_back"),
            ("std::sort<int*>", "sort"),
            ("std::panic::catch_unwind::<std::rt::start::{closure#0}, isize>", "catch_unwind"),
            ("operator()<std::unique_ptr<Entry> >", "operator()"),
            ("std::operator==<char, std::char_traits<char> >", "operator=="),
            ("std::operator+<char, long>", "operator+"),
            ("std::operator<< <std::char_traits<char> >", "operator<<"),
            ("Eval::expand[abi:cxx11]", "Eval::expand"),
            ("memcpy", "memcpy"),
        ] {
            assert_eq!(brief(label), expected);
        }
    }

    #[test]
    fn a_closure_goes_by_the_function_that_defines_it() {
        let of = |label| readable(&CostCentre::new(CentreKind::Function, label, ""));
        assert_eq!(of("app::run::{{closure}}::{{closure}}"), "app::run (closure)");
        assert_eq!(of("app::run::{closure#1}"), "app::run (closure)");
        assert_eq!(of("rank::{lambda(int)#1}::operator()"), "rank (closure)");
        assert_eq!(of("app::run::{{closure}}::helper"), "app::run::{{closure}}::helper");
        assert_eq!(
            of("drop_in_place<app::run::{{closure}}>"),
            "drop_in_place<app::run::{{closure}}>"
        );
    }
}
