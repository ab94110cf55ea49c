//! Making long names fit.

use costscope_text::{display_width, tail_within};

/// A name in at most `width` columns. Template and generic arguments go first, innermost first;
/// then the front, since the end of a path says most.
pub fn shorten(name: &str, width: usize) -> String {
    if display_width(name) <= width {
        return name.into();
    }
    // A file's path loses whole folders.
    let mut tails =
        name.match_indices('/').map(|(at, _)| &name[at..]).filter(|_| !name.contains("operator"));
    if let Some(tail) = tails.find(|tail| display_width(tail) < width) {
        return format!("…{tail}");
    }
    let mut short = String::new();
    for depth in (0..3).rev() {
        short = without_arguments(name, depth);
        if display_width(&short) <= width {
            return short;
        }
    }
    format!("…{}", tail_within(&short, width.saturating_sub(1)))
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

/// Replaces what lies in more than `depth` angle brackets. Those of `<T as Trait>` do not count.
fn without_arguments(name: &str, depth: usize) -> String {
    let mut short = String::new();
    // For each open bracket, whether it holds arguments.
    let mut open: Vec<bool> = Vec::new();
    let mut nesting = 0;
    let mut previous = ' ';
    for (at, letter) in name.char_indices() {
        let in_operator = name[..at].trim_end_matches(['<', '>', '=']).ends_with("operator");
        if letter == '>' && previous != '-' && !in_operator && open.pop() == Some(true) {
            nesting -= 1;
        }
        if nesting <= depth {
            short.push(letter);
        }
        if letter == '<' && !in_operator {
            let holds_arguments = previous.is_alphanumeric() || previous == '_';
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

    #[test]
    fn paths_go_before_the_words_around_them_do() {
        let retainer =
            "mutable tokio::runtime::io::Driver<a::b::C> from tokio::runtime::Builder::build";
        assert_eq!(shorten_paths(retainer, 80), retainer);
        assert_eq!(shorten_paths(retainer, 50), "mutable io::Driver<b::C> from Builder::build");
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
        assert_eq!(shorten(name, 12), "…:operator<<");
        assert_eq!(
            shorten("<größe::Map<K, V> as Drop>::drop", 30),
            "<größe::Map<…> as Drop>::drop"
        );
    }
}
