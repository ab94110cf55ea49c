//! One label for a Rust function, whichever way its symbol was mangled.
//!
//! The older mangling has a generic's parameters, and v0 has its arguments, so a label has neither. In all else
//! it follows the older one: `app::Lexer::next`, `<app::Lexer as Iterator>::next`, `core::str::<impl str>::trim`.

use super::{split_outside, type_and_trait, without_arguments};

/// Whether a symbol is Rust's. The older mangling is also valid C++, and is told by its hash.
pub(super) fn is_rust(symbol: &str) -> bool {
    let hashed = || {
        symbol.rsplit_once("17h").and_then(|(_, tail)| tail.split_at_checked(16)).is_some_and(
            |(hash, rest)| {
                hash.bytes().all(|byte| byte.is_ascii_hexdigit()) && rest.starts_with('E')
            },
        )
    };
    (symbol.starts_with("_R") || hashed()) && rustc_demangle::try_demangle(symbol).is_ok()
}

pub(super) fn label(symbol: &str) -> String {
    // The older mangling has dots of its own, and the demangler knows only LLVM's suffixes.
    let text = format!("{:#}", rustc_demangle::demangle(symbol)).replace(" .> ", " -> ");
    let has_own_dot =
        |name: &str| name.contains('"') || name.ends_with("{{vtable") || name.ends_with("{{reify");
    let text = text.split_once('.').filter(|it| !has_own_dot(it.0)).map_or(&*text, |it| it.0);
    match symbol.strip_prefix("_R").map(Nesting::of) {
        Some(Nesting { roots, module }) => {
            plain(&placed(&without_generics(text), &roots, module.as_deref()))
        }
        None => plain(text),
    }
}

/// A label or a pattern as `label` would spell it, as far as its text tells. Earlier releases had others.
pub fn plain(text: &str) -> String {
    let text = without_generics(text);
    match type_and_trait(&text) {
        // A pattern's `*` is no pointer.
        Some((own, "", rest)) if !rest.is_empty() && ["", "*"].contains(&Head::of(own).prefix) => {
            format!("{own}{rest}")
        }
        Some((own, name, rest)) if !name.is_empty() => {
            format!("<{} as {name}>{rest}", Head::of(own).renamed())
        }
        _ => text,
    }
}

/// The labels that a method would have if its `impl` were for any type, the most alike first.
pub fn blanket_forms(label: &str) -> Vec<String> {
    let Some((own, name, rest)) = type_and_trait(label) else { return Vec::new() };
    let reference = if own.starts_with("&mut ") { "&mut T" } else { "&T" };
    let types = [
        Some(Head::of(own).as_parameter()),
        own.starts_with('&').then(|| reference.into()),
        Some("T".into()),
    ];
    types.into_iter().flatten().map(|own| format!("<{own} as {name}>{rest}")).collect()
}

/// Only the type that is dropped stays, as it does in the older mangling.
fn without_generics(text: &str) -> String {
    let text = with_older_braces(text)
        .replace("drop_glue", "drop_in_place")
        .replace(", ", ",")
        .replace(" + ", "+");
    let text = text.replace("drop_in_place::<", "drop_in_place<");
    let erased = |text: &str| {
        let text = without_arguments(text, 0).replace("::<…>", "").replace("<…>", "");
        text.replace("::<…", "*").replace("<…", "*")
    };
    match text.split_once("drop_in_place<").filter(|it| ["", "core::ptr::"].contains(&it.0)) {
        // A type that a function defines has that function's generics.
        Some((module, dropped)) if dropped.contains(">::") || dropped.contains("{{closure}}") => {
            format!("{module}drop_in_place<{}", unqualified(&erased(dropped)))
        }
        Some(_) => text.replace("_usize", ""),
        None => erased(&text),
    }
}

/// `Type::f` for each `<Type>::f`.
fn unqualified(text: &str) -> String {
    let is_path =
        |it: &str| it.chars().all(|letter| letter.is_alphanumeric() || "_:".contains(letter));
    let mut pieces = text.split('<');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| match piece.split_once(">::").filter(|it| is_path(it.0)) {
        Some((path, rest)) => format!("{done}{path}::{rest}"),
        None => format!("{done}<{piece}"),
    })
}

/// `{{closure}}` for `{closure#1}`, and so on.
fn with_older_braces(text: &str) -> String {
    const FORMS: [(&str, &str); 5] = [
        ("closure", "::{{closure}}"),
        ("K", "::{{constant}}"),
        ("constant", "::{{constant}}"),
        ("shim:vtable", "{{vtable.shim}}"),
        ("shim:reify", "{{reify.shim}}"),
    ];
    let mut pieces = text.split("::{");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| {
        let older = piece.split_once('#').and_then(|(kind, rest)| {
            Some((FORMS.iter().find(|it| it.0 == kind)?.1, rest.split_once('}')?.1))
        });
        let (start, rest) = older.unwrap_or(("::{", piece));
        done + start + rest
    })
}

/// What a v0 symbol says of the `impl` blocks around its function, and its demangled text does not.
struct Nesting {
    /// From the inside out: `M` for an inherent block, `X` for a trait's, `Y` for a trait's own method.
    roots: Vec<u8>,
    /// The module of the outermost block.
    module: Option<String>,
}

impl Nesting {
    fn of(mut rest: &str) -> Self {
        let (mut roots, mut names) = (Vec::new(), 0);
        loop {
            match *rest.as_bytes() {
                [b'I', ..] => rest = &rest[1..],
                [b'N', b'A'..=b'z', ..] => (rest, names) = (&rest[2..], names + 1),
                [root @ (b'M' | b'X'), ..] => {
                    roots.push(root);
                    (rest, names) = (past_disambiguator(&rest[1..]), 0);
                }
                [b'C', ..] => return Self { roots, module: path_of(&rest[1..], names + 1) },
                [b'Y', ..] => return Self { roots: [roots, vec![b'Y']].concat(), module: None },
                _ => return Self { roots, module: None },
            }
        }
    }
}

fn past_disambiguator(text: &str) -> &str {
    text.strip_prefix('s').and_then(|it| it.split_once('_')).map_or(text, |it| it.1)
}

/// Joins so many identifiers, each of which follows its length.
fn path_of(mut text: &str, count: usize) -> Option<String> {
    let names = (0..count).map(|_| {
        text = past_disambiguator(text);
        let digits =
            if text.starts_with('0') { 1 } else { text.find(|it: char| !it.is_ascii_digit())? };
        let (len, rest) = text.split_at(digits);
        let name;
        (name, text) =
            rest.strip_prefix('_').unwrap_or(rest).split_at_checked(len.parse().ok()?)?;
        Some(if name.is_empty() { "{{closure}}" } else { name })
    });
    Some(names.collect::<Option<Vec<_>>>()?.join("::"))
}

/// The named type in a type such as `&mut [app::Job]`, with what is around it.
struct Head<'a> {
    prefix: &'a str,
    name: &'a str,
    suffix: &'a str,
}

impl<'a> Head<'a> {
    fn of(text: &'a str) -> Self {
        let mut rest = text;
        while let Some(next) = ["&", "*", "[", "(", "mut ", "const ", "dyn "]
            .iter()
            .find_map(|it| rest.strip_prefix(it))
        {
            rest = next;
        }
        let name = [";", ",", "+", "]", ")"].iter().fold(rest, |name, end| {
            let name = split_outside(name, end)[0];
            if name.contains(['<', '(']) { name } else { name.split(end).next().unwrap_or(name) }
        });
        Self { prefix: &text[..text.len() - rest.len()], name, suffix: &rest[name.len()..] }
    }

    fn as_parameter(&self) -> String {
        let array = self.suffix.starts_with(';').then_some("; N]");
        format!("{}T{}", self.prefix, array.unwrap_or(self.suffix))
    }

    /// The type with `T` for any other parameter.
    fn renamed(&self) -> String {
        let is_parameter = self.name.len() == 1
            && self.name.starts_with(char::is_uppercase)
            && !self.prefix.contains('(');
        if is_parameter {
            self.as_parameter()
        } else {
            [self.prefix, self.name, self.suffix].concat()
        }
    }
}

fn is_standard(path: &str) -> bool {
    ["core::", "alloc::", "std::"].iter().any(|it| path.starts_with(it))
}

/// The type as a block in the standard library's `module` has it, if that block is for any type.
fn blanket(own: &str, trait_name: &str, module: &str) -> Option<String> {
    const FOR_ALL: [&str; 4] = ["::ToString", "::Into", "::TryInto", "::Any"];
    const FOR_REFERENCES: [&str; 5] = [
        "core::fmt",
        "core::ops::deref",
        "core::hash::impls",
        "core::cmp::impls",
        "core::ops::function::impls",
    ];
    let head = Some(Head::of(own)).filter(|_| is_standard(module))?;
    let is_foreign = head.name.contains("::") && !is_standard(head.name);
    let pointer = ["&mut ", "&", "*const ", "*mut "].into_iter().find(|it| own.starts_with(it));
    if FOR_ALL.iter().any(|it| trait_name.ends_with(it))
        || module == "core::iter::traits::collect" && trait_name.ends_with("::IntoIterator")
    {
        Some("T".into())
    } else if let Some(pointer) =
        pointer.filter(|_| FOR_REFERENCES.contains(&module) || own.starts_with('*'))
    {
        Some(format!("{pointer}T"))
    } else if own.starts_with('[') && !module.ends_with("ascii") {
        let is_array = split_outside(&own[1..], ";").len() > 1;
        Some(if is_array { "[T; N]" } else { "[T]" }.into())
    } else {
        (is_foreign && !head.prefix.contains(['(', 'd'])).then(|| head.as_parameter())
    }
}

/// Writes a block that lies neither beside its type nor beside its trait as `module::<impl …>`.
fn placed(text: &str, roots: &[u8], module: Option<&str>) -> String {
    let Some((own, trait_name, rest)) = type_and_trait(text) else { return text.into() };
    let qualified = |own: &str| match trait_name {
        "" if Head::of(own).prefix.is_empty() => format!("{own}{rest}"),
        "" => format!("<{own}>{rest}"),
        _ => format!("<{own} as {trait_name}>{rest}"),
    };
    let module = match (roots, module) {
        ([b'Y', ..], _) => return format!("{trait_name}{rest}"),
        ([_], Some(module)) => module,
        ([_, outer @ ..], _) => return qualified(&placed(own, outer, module)),
        ([], _) => return text.into(),
    };
    let is_beside = |path: &str| path.rsplit_once("::").is_some_and(|it| it.0 == module);
    let own = blanket(own, trait_name, module).unwrap_or(own.into());
    match trait_name {
        _ if is_beside(trait_name) || is_beside(Head::of(&own).name) => qualified(&own),
        "" => format!("{module}::<impl {own}>{rest}"),
        _ => format!("{module}::<impl {trait_name} for {own}>{rest}"),
    }
}

/// The module in a label: that of the type for a method, or of the trait if the type has none.
pub fn module<'a>(label: &'a str) -> Option<&'a str> {
    let is_path = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | ':');
    let leading_module = |text: &'a str| {
        let text = text.trim_start_matches(['<', '&', '*', '[', '(']);
        let text = ["mut ", "const ", "dyn "]
            .iter()
            .fold(text, |text, word| text.strip_prefix(word).unwrap_or(text));
        let (path, rest) =
            text.split_at(text.find(|letter| !is_path(letter)).unwrap_or(text.len()));
        // In `a::b::<impl T>::f` the path is all module. Elsewhere it ends with a function or type.
        let path = path.trim_end_matches(':');
        let mut module = if rest.starts_with("<impl ") { path } else { path.rsplit_once("::")?.0 };
        while let Some((outer, last)) = module.rsplit_once("::")
            && last.starts_with(char::is_uppercase)
        {
            module = outer;
        }
        Some(module)
    };
    leading_module(label).or_else(|| leading_module(label.split_once(" as ")?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_has_its_module() {
        for (label, expected) in [
            ("app::main", "app"),
            ("app::parse::Lexer::next", "app::parse"),
            ("app::parse::line::{{closure}}", "app::parse"),
            ("alloc::vec::Vec::push", "alloc::vec"),
            ("<app::net::Peer as core::fmt::Debug>::fmt", "app::net"),
            ("<&T as core::fmt::Debug>::fmt", "core::fmt"),
            ("core::str::<impl str>::trim", "core::str"),
            ("core::ptr::drop_in_place<app::Job>", "core::ptr"),
        ] {
            assert_eq!(module(label), Some(expected), "{label}");
        }
    }

    #[test]
    fn a_pattern_in_either_spelling_becomes_the_labels() {
        for (text, expected) in [
            ("alloc::vec::Vec<T,A>::push", "alloc::vec::Vec::push"),
            ("<alloc::vec::Vec<u8>>::extend::<&str>", "alloc::vec::Vec::extend"),
            (
                "<I as core::iter::IntoIterator>::into_iter",
                "<T as core::iter::IntoIterator>::into_iter",
            ),
            ("app::run::{closure#1}", "app::run::{{closure}}"),
            ("core::ptr::drop_glue::<(u8, app::Job)>", "core::ptr::drop_in_place<(u8,app::Job)>"),
            ("Vec<T*", "Vec*"),
        ] {
            assert_eq!([plain(text), plain(expected)], [expected; 2]);
        }
    }
}
