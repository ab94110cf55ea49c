//! The patterns that users pick functions, modules and libraries with.

use crate::CostCentre;
use crate::naming::{self, ASYNC, CLOSURE, rust};
use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;
use wildmatch::WildMatch;

/// A pattern for a whole name, or for whole segments of a `::` path. `*` stands for any text and
/// `?` for one character.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    whole: WildMatch,
    in_path: Vec<WildMatch>,
    /// The pattern as a Rust label would spell it, if that differs.
    for_rust: Option<Box<Self>>,
}

impl Pattern {
    /// A name may have the marks that reports give it, as in `app::run (async) [inlined]`.
    pub fn new(text: &str) -> Self {
        match naming::split_mark(text) {
            Some((function, ASYNC | CLOSURE)) => return Self::new(&format!("{function}::{{*")),
            Some((name, _)) => return Self::new(name),
            None => {}
        }
        let for_rust = Some(rust::plain(text)).filter(|plain| plain != text);
        Self { for_rust: for_rust.map(|it| Self::literal(&it).into()), ..Self::literal(text) }
    }

    fn literal(text: &str) -> Self {
        // A segment may be followed by template arguments, or by a suffix such as `.part.0`.
        let in_path = ["", "*::", "<"]
            .into_iter()
            .flat_map(|before| {
                ["", "::*", "<*", ".*", "[abi:*", " as *", ">::*"]
                    .map(|after| format!("{before}{text}{after}"))
            })
            .map(|pattern| WildMatch::new(&pattern))
            .collect();
        Self { text: text.into(), whole: WildMatch::new(text), in_path, for_rust: None }
    }

    pub fn matches_whole(&self, name: &str) -> bool {
        self.whole.matches(name)
    }

    pub fn matches_path(&self, path: &str) -> bool {
        // Most names fail this quick test, which saves trying every position.
        self.text.split(['*', '?']).all(|literal| path.contains(literal))
            && self.in_path.iter().any(|pattern| pattern.matches(path))
    }

    /// Matches a type as a path, or any of the types among its arguments.
    pub fn matches_type(&self, name: &str) -> bool {
        let mut parts = name.split(|letter| "<>,()[]&*; ".contains(letter));
        self.matches_path(name) || parts.any(|part| !part.is_empty() && self.matches_path(part))
    }

    /// Matches the label, that of a function folded into it, the module or the source file.
    pub fn matches_centre(&self, centre: &CostCentre) -> bool {
        let file = centre.source.as_ref().map(|source| &*source.file);
        [&centre.label, &centre.module]
            .into_iter()
            .chain(&centre.folded)
            .any(|path| self.matches_path(path))
            || file.is_some_and(|file| self.matches_file(file))
            || self
                .for_rust
                .as_ref()
                .is_some_and(|it| centre.is_rust() && it.matches_path(&centre.label))
    }

    /// Matches a file's name, or a library's without `.so` and its version. Only a pattern with a `/`
    /// is tried on the folders too.
    pub fn matches_file(&self, path: &str) -> bool {
        if self.text.contains('/') {
            let mut tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
            return tails.any(|tail| self.matches_whole(tail));
        }
        let name = path.rsplit('/').next().unwrap_or(path);
        let stems =
            name.match_indices('.').map(|(at, _)| &name[..at]).filter(|_| name.contains(".so"));
        stems.chain([name]).any(|name| self.matches_whole(name))
    }

    /// Whether the pattern says anything about a name at all, unlike `*`.
    pub fn is_specific(&self) -> bool {
        self.text.contains(|letter| letter != '*')
    }
}

impl FromStr for Pattern {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_match_by_whole_segments() {
        let matches = |pattern, path| Pattern::new(pattern).matches_path(path);
        assert!(matches("parse", "app::parse::line"));
        assert!(matches("app::parse", "<app::parse::Lexer as Iterator>::next"));
        assert!(matches("add", "math::add<int>"));
        assert!(matches("lua?_*", "luaH_get"));
        assert!(matches("operator[]", "Grid::operator[]"));
        assert!(matches("Eval::expand", "Eval::expand[abi:cxx11]"));
        assert!(matches("app::run (async) [inlined]", "app::run::{{closure}}"));
        assert!(!matches("app::run (closure)", "app::run"));
        assert!(!matches("parse", "app::parser::line"));
        assert!(!matches("hot", "hot_loop"));
    }

    #[test]
    fn libraries_match_with_or_without_their_version() {
        for pattern in ["libz", "libz.so", "libz.so.1", "/usr/lib/*", "lib/libz.so.1"] {
            assert!(Pattern::new(pattern).matches_file("/usr/lib/libz.so.1"), "{pattern}");
        }
        assert!(!Pattern::new("libz").matches_file("/usr/lib/libzstd.so.1"));
    }
}
