//! What the names of a struct's fields suggest. No such hint makes a block a leak.

/// A name in lower case, without what only marks it as a member.
fn plain(name: &str) -> String {
    name.trim_start_matches("m_").replace('_', "").to_ascii_lowercase()
}

/// Which of the `numbers` beside an array counts its items in use. A name such as `len` is taken
/// only if the array `is_alone`.
pub fn count_of<'a>(array: &str, numbers: &[&'a str], is_alone: bool) -> Option<&'a str> {
    const COUNTS: [&str; 12] = [
        "len", "length", "count", "used", "n", "num", "nr", "nelts", "nitems", "numfree", "top",
        "size",
    ];
    // SQLite's `apCsr` and `aOp` go with `nCsr` and `nOp`.
    let stem = array.trim_start_matches(['a', 'p']);
    let stem = plain(if stem.starts_with(char::is_uppercase) { stem } else { array });
    let stems = [&*stem, stem.trim_end_matches('s')];
    let names =
        |count: &str| stems.map(|stem| [format!("{count}{stem}"), format!("{stem}{count}")]);
    let own = COUNTS.iter().flat_map(|count| names(count)).flatten();
    let general = COUNTS.iter().filter(|_| is_alone).map(|count| count.to_string());
    own.chain(general).find_map(|name| numbers.iter().copied().find(|it| plain(it) == name))
}

pub fn sounds_like_count(name: &str) -> bool {
    ["num", "count", "len", "used"].iter().any(|word| plain(name).contains(word))
}

/// Whether two fields are the forward and the backward link of one list.
pub fn are_links(forward: &str, backward: &str) -> bool {
    const PAIRS: [(&str, &str); 7] = [
        ("next", "prev"),
        ("next", "previous"),
        ("next", "prior"),
        ("flink", "blink"),
        ("forward", "backward"),
        ("fwd", "bwd"),
        ("older", "newer"),
    ];
    let (forward, backward) = (plain(forward), plain(backward));
    PAIRS.iter().any(|(on, back)| forward.contains(on) && forward.replace(on, back) == backward)
}

/// Whether the last field of a path sounds like a second way to a block, and not like its owner.
pub fn is_shortcut(path: &str) -> bool {
    const WORDS: [&str; 9] =
        ["prev", "parent", "tail", "last", "current", "owner", "back", "prior", "cursor"];
    let Some((_, field)) = path.rsplit_once('.').filter(|_| !path.ends_with(']')) else {
        return false;
    };
    let mut words = field.split(|it: char| !it.is_alphabetic()).flat_map(|part| {
        let starts = part.match_indices(char::is_uppercase).map(|(at, _)| at);
        [0].into_iter().chain(starts).map(move |at| part[at..].to_ascii_lowercase())
    });
    words.any(|word| word == "cur" || WORDS.iter().any(|it| word == *it || word == "previous"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_named_after_its_array_or_stands_alone_beside_it() {
        assert_eq!(count_of("items", &["cap", "size", "len"], true), Some("len"));
        assert_eq!(count_of("items", &["len", "item_count"], false), Some("item_count"));
        assert_eq!(count_of("aOp", &["nOpAlloc", "nOp"], false), Some("nOp"));
        assert_eq!(count_of("items", &["len"], false), None);
    }

    #[test]
    fn links_and_shortcuts_go_by_whole_words() {
        assert!(are_links("pLruNext", "pLruPrev") && !are_links("pNext", "pLruPrev"));
        assert!([".pParent", ".list.tail", ".tqh_last", ".cur_job"].into_iter().all(is_shortcut));
        assert!(
            ![".details", ".backend", ".last_seen[*]", ".prev.body"].into_iter().any(is_shortcut)
        );
    }
}
