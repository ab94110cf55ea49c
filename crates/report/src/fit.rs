//! Making long names and paragraphs fit.

use costscope_model::naming::{self, split_outside, without_arguments};
use costscope_text::{display_width, head_within, printable, tail_within};
use std::io::{self, Write};

/// Writes a paragraph after a bullet, in lines of up to `width` columns.
pub fn write_wrapped(
    bullet: &str,
    text: &str,
    width: Option<usize>,
    out: &mut impl Write,
) -> io::Result<()> {
    let (width, mut line) = (width.unwrap_or(usize::MAX), bullet.to_owned());
    for word in printable(text).split(' ') {
        if line.len() > bullet.len() && display_width(&line) + display_width(word) > width {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(bullet.len());
        }
        line = line + word + " ";
    }
    writeln!(out, "{}", line.trim_end())
}

/// A name in at most `width` columns, shortened from the middle so that its type and method stay.
/// Generic arguments go first, innermost first, and then the trait and the inner modules.
pub fn shorten(name: &str, width: usize) -> String {
    let fits = |text: &String| display_width(text) <= width;
    if display_width(name) <= width {
        return name.into();
    }
    if let Some((name, mark)) = naming::split_mark(name) {
        // The name matters more than its mark.
        let least = display_width(&naming::brief(name)).min(display_width(name));
        let marks = [mark, if mark.ends_with(']') { " [inl]" } else { "" }, ""];
        let mark = marks.into_iter().find(|it| least + it.len() <= width).unwrap_or_default();
        return shorten(name, width - mark.len()) + mark;
    }
    // A file's path loses whole folders.
    let tails =
        name.match_indices('/').map(|(at, _)| &name[at..]).filter(|_| !name.contains("operator"));
    let plainer = (0..3).rev().map(|depth| without_arguments(name, depth));
    if let Some(short) = tails.map(|tail| format!("…{tail}")).chain(plainer).find(fits) {
        return short;
    }
    if let Some((_, file)) = name.rsplit_once('/').filter(|_| !name.contains("operator")) {
        return shorten(file, width);
    }
    let plain = naming::without_trait(&without_arguments(name, 0));
    let (segments, brief) = (split_outside(&plain, "::"), naming::brief(name));
    let least = split_outside(&brief, "::").len();
    let gapped = (2..segments.len().saturating_sub(least) + 1)
        .map(|from| format!("{}::…::{}", segments[0], segments[from..].join("::")));
    [plain.clone()]
        .into_iter()
        .chain(gapped)
        .chain((least == 1 && segments.len() > 1).then(|| format!("…::{brief}")))
        .chain([brief.clone()])
        .find(fits)
        .unwrap_or_else(|| cut_middle(&brief, width))
}

/// Text that is too wide, without its middle.
pub fn cut_middle(text: &str, width: usize) -> String {
    let head = head_within(text, width.saturating_sub(1) / 2);
    format!("{head}…{}", tail_within(text, width.saturating_sub(1 + display_width(head))))
}

/// As [`shorten`], for text with several names in it, whose paths lose their outer segments first.
pub fn shorten_paths(text: &str, width: usize) -> String {
    let is_in_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
    let with_segments = |kept: usize| -> String {
        let tail = |word: &str| {
            word.rmatch_indices("::")
                .nth(kept - 1)
                .filter(|(at, _)| *at > 0)
                .map_or(0, |(at, _)| at + 2)
        };
        text.split_inclusive(|letter| !is_in_path(letter)).map(|word| &word[tail(word)..]).collect()
    };
    let fitting =
        [usize::MAX, 3].into_iter().map(with_segments).find(|short| display_width(short) <= width);
    fitting.unwrap_or_else(|| shorten(&with_segments(2), width))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_go_before_the_words_around_them_do() {
        let retainer =
            "mutable tokio::runtime::io::Driver<a::b::C> from tokio::runtime::Builder::build";
        assert_eq!(shorten_paths(retainer, 80), retainer);
        assert_eq!(shorten_paths(retainer, 50), "mutable io::Driver<b::C> from Builder::build");
    }

    #[test]
    fn the_type_and_method_outlast_the_trait_and_the_path() {
        let name = "<axum::routing::route::RouteFuture<E> as core::future::future::Future>::poll";
        assert_eq!(shorten(name, 50), "axum::routing::route::RouteFuture<…>::poll");
        assert_eq!(shorten(name, 32), "axum::…::RouteFuture<…>::poll");
        assert_eq!(shorten(name, 20), "RouteFuture::poll");
        assert_eq!(
            shorten("shop::api::v2::search (async) [inlined]", 36),
            "shop::…::search (async) [inlined]"
        );
    }

    #[test]
    fn arguments_go_before_the_path_does() {
        let name = "std::vector<std::pair<int, long>, Alloc>::operator<<";
        assert_eq!(shorten(name, 60), name);
        assert_eq!(shorten(name, 48), "std::vector<std::pair<…>, Alloc>::operator<<");
        assert_eq!(shorten(name, 30), "std::vector<…>::operator<<");
        assert_eq!(
            shorten("/usr/include/c++/12/bits/stl_vector.h:123", 24),
            "…/bits/stl_vector.h:123"
        );
        assert_eq!(shorten(name, 12), "vecto…ator<<");
        assert_eq!(
            shorten("<größe::Map<K, V> as Drop>::drop", 30),
            "<größe::Map<…> as Drop>::drop"
        );
    }
}
