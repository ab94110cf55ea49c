//! Descriptions of containers: ours, in `containers/`, and the user's. See docs/containers.md.

mod expression;

pub use expression::{Expression, Operator, Variable};

use costscope_model::Pattern;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::str::FromStr;

const BUILT_IN: [&str; 3] = [
    include_str!("../../containers/c.toml"),
    include_str!("../../containers/cpp.toml"),
    include_str!("../../containers/rust.toml"),
];

/// Descriptions, in the order that they are tried.
#[derive(Clone, Default)]
pub struct Descriptions(pub(crate) Vec<Description>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    container: Vec<Description>,
    #[serde(default, rename = "struct")]
    structs: Vec<Description>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Description {
    #[serde(rename = "type")]
    pub names: Names,
    /// The type's size, for when the debug info only declares it.
    pub size: Option<u64>,
    #[serde(default)]
    pub mutable: bool,
    /// Names for expressions. Each stands for the first of its list that fits the type.
    #[serde(default, rename = "let")]
    pub aliases: BTreeMap<String, Vec<Expression>>,
    pub parts: Vec<Part>,
    /// Whether the fields that no part starts from are followed as usual.
    #[serde(skip)]
    pub keeps_fields: bool,
}

/// Patterns for a type's path without its arguments.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Names(pub Vec<Pattern>);

impl From<String> for Names {
    fn from(text: String) -> Self {
        let patterns = text.split('|').map(|it| it.split('<').next().unwrap_or(it).trim());
        Self(patterns.map(Pattern::new).collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Owns,
    Points,
    Borrows,
    Holds,
    Nodes,
    Uses,
    Ignores,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Contents {
    /// No pointers.
    Bytes,
    /// Values that others point to.
    Arena,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "Keys")]
pub(crate) struct Part {
    pub verb: Verb,
    pub subject: Expression,
    pub keys: Keys,
}

/// A part as it is written.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Keys {
    owns: Option<Expression>,
    points: Option<Expression>,
    borrows: Option<Expression>,
    holds: Option<Expression>,
    nodes: Option<Expression>,
    uses: Option<Expression>,
    ignores: Option<Expression>,
    #[serde(rename = "if")]
    pub condition: Option<Expression>,
    pub repeat: Option<Expression>,
    pub next: Vec<Expression>,
    pub fanout: Option<Expression>,
    pub until: Option<Expression>,
    pub item: Option<Expression>,
    pub items: Option<Expression>,
    pub skip: Option<Expression>,
    pub len: Option<Expression>,
    pub capacity: Option<Expression>,
    pub live: Option<Expression>,
    pub buckets: Option<Expression>,
    pub contents: Option<Contents>,
    pub entries: bool,
    pub arena: bool,
    pub name: Option<String>,
    pub block: Option<String>,
    pub tasks: Option<String>,
    pub without: Option<String>,
}

impl TryFrom<Keys> for Part {
    type Error = &'static str;

    fn try_from(mut keys: Keys) -> Result<Self, Self::Error> {
        let verbs = [
            (Verb::Owns, &mut keys.owns),
            (Verb::Points, &mut keys.points),
            (Verb::Borrows, &mut keys.borrows),
            (Verb::Holds, &mut keys.holds),
            (Verb::Nodes, &mut keys.nodes),
            (Verb::Uses, &mut keys.uses),
            (Verb::Ignores, &mut keys.ignores),
        ];
        let given = verbs.into_iter().filter_map(|(verb, it)| Some((verb, it.take()?)));
        let [(verb, subject)] = <[_; 1]>::try_from(given.collect::<Vec<_>>()).or(Err(
            "a part needs just one of owns, points, borrows, holds, nodes, uses and ignores",
        ))?;
        Ok(Self { verb, subject, keys })
    }
}

impl FromStr for Descriptions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let File { container, structs } = toml::from_str(text).map_err(|it| it.to_string())?;
        let structs = structs.into_iter().map(|it| Description { keeps_fields: true, ..it });
        let all: Vec<_> = container.into_iter().chain(structs).collect();
        if all.is_empty() {
            return Err("it has no [[container]] or [[struct]]".into());
        }
        Ok(Self(all))
    }
}

impl FromIterator<Self> for Descriptions {
    fn from_iter<I: IntoIterator<Item = Self>>(files: I) -> Self {
        Self(files.into_iter().flat_map(|file| file.0).collect())
    }
}

impl Descriptions {
    pub(crate) fn built_in() -> Self {
        BUILT_IN.iter().map(|text| text.parse().expect("a test reads our descriptions")).collect()
    }
}

impl Description {
    pub fn matches(&self, head: &str) -> bool {
        self.names.0.iter().any(|pattern| pattern.matches_whole(head))
    }

    pub fn title(&self) -> String {
        self.names.0.iter().map(Pattern::to_string).collect::<Vec<_>>().join(" | ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        text.parse::<Descriptions>().err().unwrap()
    }

    #[test]
    fn our_descriptions_can_be_read() {
        assert!(Descriptions::built_in().0.iter().any(|it| it.matches("std::vector")));
    }

    #[test]
    fn a_file_from_windows_is_read_too() {
        let text =
            "\u{feff}[[struct]]\r\ntype = 'A<T> | ns::*'\r\n\r\nparts = [{ owns = 'p' }]\r\n";
        let Descriptions(all) = text.parse().unwrap();
        assert!(all[0].keeps_fields && all[0].matches("A") && all[0].matches("ns::B"));
    }

    #[test]
    fn an_error_names_its_line_and_cause() {
        let part =
            |part: &str| error(&format!("[[container]]\ntype = 'A'\nparts = [{{ {part} }}]"));
        for (text, cause) in [
            ("len = 'n'", "just one of owns"),
            ("owns = 'p +'", "is missing at the end"),
            ("owns = 'p', length = 'n'", "unknown field `length`"),
        ] {
            assert!(part(text).contains(cause) && part(text).contains("line 3"), "{}", part(text));
        }
        assert!(error("").contains("no [[container]]"));
    }
}
