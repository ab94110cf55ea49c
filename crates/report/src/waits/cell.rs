//! The cell of a table that says where a thread waited, or who held its lock.

use super::{Frames, SHOWN_FRAMES, place};
use crate::fit::shorten;
use costscope_model::naming;
use costscope_text::{display_width, head_within, printable};

const CALLER: &str = " < ";

pub struct StackCell {
    pub before: String,
    /// The functions, innermost first.
    pub names: Vec<String>,
    pub after: String,
}

/// The names of a stack's innermost frames.
pub fn names(stack: &Frames) -> Vec<String> {
    let ([innermost, _], callers) = (place(stack), stack.iter().take(SHOWN_FRAMES).skip(1));
    [innermost].into_iter().chain(callers.map(|it| shorten(&naming::readable(it.0), 40))).collect()
}

impl StackCell {
    pub fn whole(&self) -> String {
        format!("{}{}{}", self.before, self.names.join(CALLER), self.after)
    }

    /// The cell in at most `width` columns. Paths go first, and then the outer callers.
    pub fn narrowed(&self, width: usize) -> String {
        let Self { before, names, after } = self;
        let room = width.saturating_sub(display_width(before) + display_width(after));
        let all = Vec::from_iter(names.iter().map(|it| naming::brief(&printable(it))));
        let mut fewer = (1..=all.len()).rev().map(|count| all[..count].join(CALLER));
        let stack = fewer.find(|it| display_width(it) <= room);
        let stack = stack.or_else(|| Some(shorten(all.first()?, room.max(1)))).unwrap_or_default();
        head_within(&format!("{before}{stack}{after}"), width).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_cell_keeps_its_words_and_its_inner_frames() {
        let names = ["db::CondVar::Wait", "db::Engine::Write", "db::run"].map(String::from).into();
        let cell = StackCell { before: "probably ".into(), names, after: ", for 2 s".into() };
        let whole = "probably db::CondVar::Wait < db::Engine::Write < db::run, for 2 s";
        assert_eq!(cell.whole(), whole);
        assert_eq!(cell.narrowed(50), "probably CondVar::Wait < Engine::Write, for 2 s");
    }
}
