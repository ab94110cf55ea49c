//! Names and numbers as text for people. Every crate may use this one, and it uses none of ours.

mod width;

pub use width::{display_width, head_within, padding, tail_within};

use std::borrow::Cow;

/// A name or argument as one line of text, which cannot move a terminal's cursor or start a new row.
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) {
        let escape = |letter: char| {
            if letter.is_control() { letter.escape_default().to_string() } else { letter.into() }
        };
        text.chars().map(escape).collect::<String>().into()
    } else {
        text.into()
    }
}

/// A number with commas between its thousands.
pub fn with_commas(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Such as `1 task`, or `1,200 censuses`.
pub fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{plural}", with_commas(count as u64))
}
