//! Deciding which functions can be patched safely, and how.

mod builder;
mod padding;
mod survey;

use crate::{Elf, Functions, Hooks};
use costscope_wire::plan::{self, Edit};

/// Why a function is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Fastest,
    /// For `--light`, where the hot functions end up unpatched.
    Undoable,
}

/// Where a function's stub lies among the stubs.
#[derive(Clone, Copy, Debug)]
pub struct StubRange {
    pub function: usize,
    /// Its own displaced instructions. What comes before them is ours.
    pub displaced: u32,
    pub end: u32,
}

#[derive(Default)]
pub struct Plan {
    /// With the places of the arrays still to be filled in.
    pub header: plan::Header,
    pub functions: Vec<plan::Function>,
    pub edits: Vec<Edit>,
    pub spans: Vec<[u32; 2]>,
    pub stubs: Vec<u8>,
    pub fixups: Vec<u32>,
    /// In order of offset.
    pub stub_ranges: Vec<StubRange>,
    /// The functions that are now cost centres, by index.
    pub counted: Vec<usize>,
    pub left_alone: Vec<(usize, Reason)>,
    /// Allocators and functions of glibc that the runtime will not hear of.
    pub unhooked: Vec<(usize, Reason)>,
}

impl Plan {
    /// Plans to count the `wanted` functions and to hook those of interest. The function at index `n`
    /// gets the key `first_key + n * KEY_STEP`. Finds more cold parts in `functions` on the way.
    pub fn new(
        elf: &Elf,
        functions: &mut Functions,
        wanted: &[bool],
        hooks: &Hooks,
        first_key: u32,
        style: Style,
    ) -> Self {
        let span = elf.span();
        let header = plan::Header {
            low: span.start,
            high: span.end,
            dynamic: elf.dynamic_address(),
            first_key,
            needs_signal_stack: elf.is_go().into(),
            ..Default::default()
        };
        let plan = Self { header, ..Self::default() };
        // The runtime tells by the list of functions which one has opened a scope.
        if hooks.by_function.is_empty() && !wanted.contains(&true) && elf.sockets().is_empty() {
            return plan;
        }
        // Reading all of the C library for a dozen hooks would double the start-up of a small program.
        // Compiled allocators are entered by calls, so their own parts and neighbours are enough.
        let is_hooked = |index: usize| hooks.by_function.contains_key(&index);
        let counts = wanted.contains(&true);
        let relevant = (0..wanted.len()).map(|index| {
            counts
                || is_hooked(functions.whole(index))
                || is_hooked(index + 1)
                || is_hooked(index.wrapping_sub(1))
        });
        let relevant: Vec<_> = relevant.collect();
        let survey = survey::Survey::new(elf, functions, &relevant);
        builder::build(plan, elf, functions, &survey, wanted, hooks, style)
    }
}
