//! Who holds a block, and by which path.

use super::{HeapNames, Holding};
use crate::{PathId, Pattern, RetainerId, SetId, TypeId};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RetainerKind {
    /// A stack frame, named by its function. The detail is the variable.
    Stack,
    Static,
    ThreadLocal,
    /// A closure, future or unforced lazy cell, named by the function that defines it.
    Thunk,
    /// A mutable object, named by its type. The detail is the cost centre that allocated it.
    Mutable,
    /// A type that `--retainer` matched.
    Chosen,
    /// Memory that the program got from `mmap`, named by the function that asked for it.
    Mapping,
    /// Something in the kernel that keeps a word for the program, such as an epoll set.
    Kernel,
    /// A scheduler's tasks, which live on as threads do, whoever has a handle to it.
    Tasks,
}

/// What a block is. Reports write a question mark after a guess.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockType {
    pub name: String,
    pub is_guess: bool,
}

impl BlockType {
    /// The name that stands for no type.
    pub const NONE: &str = "untyped";

    pub fn known(name: impl Into<String>) -> Self {
        Self { name: name.into(), is_guess: false }
    }

    pub fn is_known(&self) -> bool {
        !self.is_guess && self.name != Self::NONE
    }
}

impl fmt::Display for BlockType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.name, if self.is_guess { "?" } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Retainer {
    pub kind: RetainerKind,
    pub name: String,
    /// What the retainer's kind adds to its name. Empty if there is nothing.
    pub detail: String,
}

impl Retainer {
    pub fn new(kind: RetainerKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), detail: String::new() }
    }

    pub fn matches(&self, pattern: &Pattern) -> bool {
        pattern.matches_type(&self.name)
            || !self.detail.is_empty() && pattern.matches_path(&self.detail)
            || pattern.matches_whole(&self.to_string())
    }

    /// The retainer's label for formats in which a label is one word.
    pub fn compact(&self) -> String {
        let Self { kind, name, detail } = self;
        match kind {
            RetainerKind::Static | RetainerKind::ThreadLocal | RetainerKind::Chosen => name.clone(),
            RetainerKind::Mutable => format!("{name}@{detail}"),
            RetainerKind::Tasks => format!("tasks:{name}"),
            _ if detail.is_empty() => format!("{kind}:{name}"),
            _ => format!("{kind}:{name}.{detail}"),
        }
    }
}

impl fmt::Display for RetainerKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Stack => "stack",
            Self::Static => "static",
            Self::ThreadLocal => "thread-local",
            Self::Thunk => "thunk",
            Self::Mutable => "mutable",
            Self::Chosen => "type",
            Self::Mapping => "mapping",
            Self::Kernel => "kernel",
            Self::Tasks => "tasks of",
        })
    }
}

impl fmt::Display for Retainer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, name, detail } = self;
        match kind {
            _ if detail.is_empty() => write!(out, "{kind} {name}"),
            RetainerKind::Mutable => write!(out, "{kind} {name} from {detail}"),
            _ => write!(out, "{kind} {name} ({detail})"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RetainerSet {
    /// The set's retainers, in order of id.
    Members(Vec<RetainerId>),
    /// More members than `-R` allows.
    Many,
    /// Nothing reaches the blocks: they have leaked.
    Unreachable,
    /// Only words that are likely stale reach the blocks: they have probably leaked.
    ProbablyUnreachable,
    /// No known root reaches the blocks, but the roots are incomplete.
    Unknown,
}

impl RetainerSet {
    pub fn special_name(&self) -> Option<&'static str> {
        match self {
            Self::Members(_) => None,
            Self::Many => Some("MANY"),
            Self::Unreachable => Some("UNREACHABLE"),
            Self::ProbablyUnreachable => Some("PROBABLY_UNREACHABLE"),
            Self::Unknown => Some("UNKNOWN"),
        }
    }

    pub fn members(&self) -> &[RetainerId] {
        if let Self::Members(members) = self { members } else { &[] }
    }

    /// Whether something is taken to hold the blocks.
    pub fn is_held(&self) -> bool {
        matches!(self, Self::Members(_) | Self::Many)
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
        /// Whether nothing proves that the pointer is live and holds its block.
        guessed: bool,
    },
}

impl SetId {
    /// The set's number as reports give it.
    pub fn number(self) -> u32 {
        self.0.saturating_add(1)
    }
}

impl HeapNames {
    fn joined(&self, set: SetId, separator: &str, label: impl Fn(&Retainer) -> String) -> String {
        let set = &self.sets[set.index()];
        let mut members: Vec<_> =
            set.members().iter().map(|member| label(&self.retainers[member.index()])).collect();
        members.sort();
        set.special_name().map_or_else(|| members.join(separator), String::from)
    }

    pub fn set_label(&self, set: SetId) -> String {
        self.joined(set, ", ", Retainer::to_string)
    }

    pub fn compact_set_label(&self, set: SetId) -> String {
        self.joined(set, ",", Retainer::compact)
    }

    /// The path's own last step first, and its root last.
    pub fn steps(&self, path: PathId) -> impl Iterator<Item = (PathId, &Path)> {
        let with_step = |id: PathId| (id, &self.paths[id.index()]);
        std::iter::successors(Some(with_step(path)), move |(_, step)| match step {
            Path::Root(_) => None,
            &&Path::Step { parent, .. } => Some(with_step(parent)),
        })
    }

    /// Whether nothing is in doubt: the way to the blocks, their type, or that they have leaked.
    pub fn is_certain(&self, holding: Holding) -> bool {
        let set = &self.sets[holding.set.index()];
        let is_guessed = |(_, step): (_, &Path)| matches!(step, Path::Step { guessed: true, .. });
        (set.is_held() || *set == RetainerSet::Unreachable)
            && !holding.is_guess
            && !self.types[holding.block_type.index()].is_guess
            && holding.path.is_none_or(|path| !self.steps(path).any(is_guessed))
    }

    /// A path as text, such as `static CACHE .entries[*] .body`. A guess is a question mark.
    pub fn path_label(&self, path: PathId) -> String {
        let mut label = String::new();
        for (_, step) in self.steps(path).collect::<Vec<_>>().into_iter().rev() {
            match step {
                Path::Root(retainer) => label = self.retainers[retainer.index()].to_string(),
                Path::Step { field, guessed, .. } => {
                    push_field(&mut label, field);
                    label += if *guessed && !label.ends_with('?') { " ?" } else { "" };
                }
            }
        }
        label
    }
}

/// Adds one step's field to the text of a path.
pub fn push_field(path: &mut String, field: &str) {
    if field.starts_with(['.', '{', '…']) && !path.is_empty() {
        path.push(' ');
    }
    path.push_str(field);
}
