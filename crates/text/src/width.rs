//! Text measured in a terminal's columns: two for a CJK letter or an emoji, none for a combining mark.

use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

pub fn display_width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

/// The spaces that fill `text` up to `width`. Unlike `{:width$}`, this can go beyond 65,535 columns,
/// as C++ names do.
pub fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(display_width(text)))
}

/// The longest start of `text` that fits `width` and ends with a whole grapheme.
pub fn head_within(text: &str, width: usize) -> &str {
    text.unicode_truncate(width).0
}

/// The longest end of `text` that fits `width` and starts with a whole grapheme.
pub fn tail_within(text: &str, width: usize) -> &str {
    text.unicode_truncate_start(width).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_letters_take_two_columns_and_marks_none() {
        assert_eq!(["ab", "解析", "🚀", "e\u{301}"].map(display_width), [2, 4, 2, 1]);
        assert_eq!(padding("解析", 6), "  ");
    }

    #[test]
    fn a_cut_splits_no_letter_from_its_mark() {
        assert_eq!((head_within("解析器", 5), tail_within("解析器", 5)), ("解析", "析器"));
        assert_eq!(head_within("e\u{301}x", 1), "e\u{301}");
        assert_eq!(tail_within("e\u{301}x", 1), "x");
    }
}
