//! What a process's resident memory is made of.

use super::{Census, Live, MergedStacks};
use crate::CallId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PartKind {
    /// Live blocks, as far as they are resident.
    Blocks,
    /// The allocator's headers, and what it rounds sizes up by.
    Overhead,
    /// Free space that a few live blocks keep the allocator from giving back.
    Pinned,
    /// The rest of the allocator's memory.
    Free,
    Mapping,
    Stack,
    /// The stacks of threads that have ended, and were never joined or detached.
    Unjoined,
    /// Stacks that the C library keeps for new threads.
    SpareStack,
    /// Pages that the kernel can drop, and read from their file again.
    File,
    /// Pages of a file that are written to or locked, such as a program's statics.
    KeptFile,
    Shared,
    Profiler,
    /// Live blocks' pages that are not in memory. From here on, a part is beside RSS and not in it.
    Untouched,
    Swap,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub kind: PartKind,
    /// The allocator's or the file's name, if the kind has one.
    pub name: String,
    /// The stack that made the blocks, mappings or threads, if that is known.
    pub call: Option<CallId>,
    /// The bytes, and how many blocks, mappings or stacks they go with.
    pub live: Live,
}

impl PartKind {
    pub const ALL: [Self; 14] = {
        use PartKind::*;
        [
            Blocks, Overhead, Pinned, Free, Mapping, Stack, Unjoined, SpareStack, File, KeptFile,
            Shared, Profiler, Untouched, Swap,
        ]
    };

    pub fn is_resident(self) -> bool {
        self < Self::Untouched
    }

    /// The words that the labels of this kind start with.
    pub fn group(self) -> &'static str {
        match self {
            Self::Blocks => "heap",
            Self::Overhead | Self::Pinned | Self::Free => "allocator free",
            Self::Mapping => "mapping",
            Self::Stack | Self::Unjoined | Self::SpareStack => "stack",
            Self::File | Self::KeptFile => "file",
            Self::Shared => "shared",
            Self::Profiler => "costscope",
            Self::Untouched => "not resident",
            Self::Swap => "swap",
        }
    }
}

impl Part {
    pub const GLIBC: &str = "glibc";
    pub const GLIBC_ARENAS: &str = "glibc, other threads' arenas";
    pub const JEMALLOC: &str = "jemalloc";
    pub const MIMALLOC: &str = "mimalloc";

    pub fn label(&self, stacks: &mut MergedStacks) -> String {
        let (Self { kind, name, .. }, group) = (self, self.kind.group());
        let stack = self.call.map(|call| stacks.number(call)).map(|it| stacks.label(it));
        let allocator = if name.is_empty() { String::new() } else { format!(" ({name})") };
        match (kind, stack) {
            (PartKind::Overhead, _) => format!("{group}: headers and rounding{allocator}"),
            (PartKind::Pinned, Some(stack)) => format!("{group}, pinned by blocks from {stack}"),
            (PartKind::Pinned | PartKind::Free, _) => format!("{group}{allocator}"),
            (PartKind::Mapping, stack) => {
                format!("{group} {}", stack.as_deref().unwrap_or("[unknown]"))
            }
            (PartKind::Stack, Some(stack)) => format!("{group} of threads started in {stack}"),
            (PartKind::Stack, None) if !name.is_empty() => format!("{group} of {name}"),
            (PartKind::Stack, None) => format!("{group} of the first thread"),
            (PartKind::Unjoined, Some(stack)) => {
                format!("{group} of ended threads, never joined, started in {stack}")
            }
            (PartKind::Unjoined | PartKind::SpareStack, _) => {
                format!("{group} kept for new threads")
            }
            (PartKind::File, _) => format!("{group} {name} (can be dropped)"),
            (PartKind::KeptFile, _) => format!("{group} {name} (cannot be dropped)"),
            (PartKind::Untouched, Some(stack)) => format!("{group}: blocks from {stack}"),
            _ if name.is_empty() => group.into(),
            _ => format!("{group} {name}"),
        }
    }
}

impl Census {
    /// The bytes in the parts of some kinds.
    pub fn bytes_in(&self, is_wanted: impl Fn(PartKind) -> bool) -> u64 {
        self.parts.iter().filter(|it| is_wanted(it.kind)).map(|it| it.live).sum::<Live>().bytes
    }
}
