//! Deciding which functions can be patched safely, and how.

mod builder;
mod padding;
mod stored;
mod survey;
#[cfg(test)]
mod tests;

use crate::{Elf, Functions, Hooks};
use costscope_wire::plan::{self, Counterpart, Edit};
use serde::{Deserialize, Serialize};

/// Why a function is left alone.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error, Serialize, Deserialize,
)]
pub enum Reason {
    #[error("too short for a jump, with no room for one nearby")]
    TooShort,
    #[error("a branch leads into its first bytes")]
    BranchIntoEntry,
    #[error("one of its first instructions cannot be moved")]
    Unmovable,
    #[error("it is not entered by an ordinary call")]
    NotCalled,
    #[error("the code before it runs on into it")]
    FallenInto,
    #[error("it takes input in the flags or below the stack pointer")]
    HiddenInput,
    #[error("it holds data or unknown instructions")]
    Undecodable,
    #[error("it has no unwind information, so it is hand-written or generated code")]
    NoUnwindInformation,
    #[error("its file's code is writable, relocated in place or checksummed")]
    SensitiveFile,
    #[error("its file is Go code, whose stacks are too small and move")]
    Go,
    #[error("its file spans more than 1 GiB")]
    HugeFile,
    #[error("the program reads its code as data")]
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Style {
    Fastest,
    /// For `--light`, where the hot functions end up unpatched.
    Undoable,
    /// The stubs write events, and returns have stubs too.
    Traced,
}

/// Where a function's stub lies among the stubs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StubRange {
    pub function: usize,
    /// The start of the function's displaced instructions. The code before them is the profiler's.
    pub displaced: u32,
    pub end: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// The places of the arrays, the file number and the first key are still to be filled in.
    #[serde(with = "stored::Header")]
    pub header: plan::Header,
    #[serde(with = "stored::list")]
    pub functions: Vec<plan::Function>,
    #[serde(with = "stored::list")]
    pub edits: Vec<Edit>,
    pub spans: Vec<[u32; 2]>,
    #[serde(with = "stored::list")]
    pub stubs: Vec<u8>,
    #[serde(with = "stored::list")]
    pub fixups: Vec<u32>,
    #[serde(with = "stored::list")]
    pub counterparts: Vec<Counterpart>,
    /// Where the stubs have a function's key, which [`Plan::rebase`] makes unique in the recording.
    #[serde(with = "stored::list")]
    key_fields: Vec<u32>,
    /// The stubs, in order of offset.
    pub stub_ranges: Vec<StubRange>,
    /// The functions that are now cost centres, by index.
    pub counted: Vec<usize>,
    pub left_alone: Vec<(usize, Reason)>,
    /// Allocators and functions of glibc that the runtime will not hear of.
    pub unhooked: Vec<(usize, Reason)>,
}

impl Reason {
    pub(crate) fn is_of_whole_file(self) -> bool {
        matches!(self, Self::SensitiveFile | Self::Go | Self::HugeFile)
    }
}

impl Plan {
    /// Makes the functions' keys start at `first_key`.
    pub fn rebase(&mut self, first_key: u32) {
        let shift =
            first_key.wrapping_sub(std::mem::replace(&mut self.header.first_key, first_key));
        for &field in &self.key_fields {
            if let Some(key) = self.stubs[field as usize..].first_chunk_mut() {
                *key = u32::from_le_bytes(*key).wrapping_add(shift).to_le_bytes();
            }
        }
    }

    /// Plans to count the `wanted` functions and to hook those of interest. The function at index `n`
    /// gets the key `n * KEY_STEP`. Finds more cold parts in `functions` on the way.
    pub fn new(
        elf: &Elf,
        functions: &mut Functions,
        wanted: &[bool],
        hooks: &Hooks,
        style: Style,
    ) -> Self {
        let span = elf.span();
        let header = plan::Header {
            low: span.start,
            high: span.end,
            dynamic: elf.dynamic_address(),
            needs_signal_stack: elf.is_go().into(),
            ..Default::default()
        };
        let plan = Self { header, ..Self::default() };
        // The runtime tells by the list of functions which one has opened a scope.
        let has_hooks = !hooks.by_function.is_empty()
            || !hooks.system_callers.is_empty()
            || !hooks.lockers.is_empty();
        if !has_hooks && !wanted.contains(&true) && elf.sockets().is_empty() {
            return plan;
        }
        // Reading all of the C library for a dozen hooks would double the start-up of a small program.
        // Compiled allocators are entered by calls, so their own parts and neighbours are enough.
        let is_hooked = |index: usize| {
            hooks.by_function.contains_key(&index)
                || hooks.lockers.contains_key(&index)
                || hooks.system_callers.binary_search(&index).is_ok()
        };
        let counts = wanted.contains(&true);
        let relevant = (0..wanted.len()).map(|index| {
            counts
                || is_hooked(index)
                || is_hooked(functions.whole(index))
                || is_hooked(index + 1)
                || is_hooked(index.wrapping_sub(1))
        });
        let relevant: Vec<_> = relevant.collect();
        let survey = survey::Survey::new(elf, functions, &relevant);
        builder::build(plan, elf, functions, &survey, wanted, hooks, style)
    }
}
