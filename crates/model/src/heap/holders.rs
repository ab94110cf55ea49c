//! Who holds a block, and by which path.

use crate::{PathId, RetainerId, TypeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RetainerKind {
    /// Named by its function. The detail is the variable.
    Stack,
    Static,
    ThreadLocal,
    /// A closure, future or unforced lazy cell, named by the function that defines it.
    Thunk,
    /// Named by its type. The detail is the cost centre that allocated it.
    Mutable,
    /// A type that `--retainer` matched.
    Chosen,
    /// Memory that the program got from `mmap`, named by the function that asked for it.
    Mapping,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Retainer {
    pub kind: RetainerKind,
    pub name: String,
    /// Empty if there is none.
    pub detail: String,
}

impl Retainer {
    pub fn new(kind: RetainerKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), detail: String::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RetainerSet {
    /// In order of id.
    Members(Vec<RetainerId>),
    /// More members than `-R` allows.
    Many,
    /// Nothing reaches the blocks: they have leaked.
    Unreachable,
    /// No known root reaches the blocks, but the roots are incomplete.
    Unknown,
}

impl RetainerSet {
    pub fn members(&self) -> &[RetainerId] {
        match self {
            Self::Members(members) => members,
            Self::Many | Self::Unreachable | Self::Unknown => &[],
        }
    }
}

/// A way from a root to all the blocks that lie alike, such as every entry's body.
///
/// A step that is on the path already cuts the path back to there, so a list or tree has few paths.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    Root(RetainerId),
    Step {
        parent: PathId,
        /// Where the pointer lies in the parent's blocks: `.entries`, `[*] .body`, `[key]`. Empty if
        /// the parent is nothing but the pointer, or if scanning found it.
        field: String,
        block_type: TypeId,
        /// Whether scanning found the pointer, which may then be a stale word or a number.
        guessed: bool,
    },
}
