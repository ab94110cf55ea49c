//! A process at one moment, from wherever it was read.

use crate::proc::Mapping;
use crate::resident::Area;
use crate::{Target, ThreadState};
use costscope_model::{Caveat, Process, Retainer};
use costscope_retain::Memory;
use std::ops::Range;

#[derive(Clone)]
pub struct Capture<'a> {
    pub process: Process,
    pub unix_ms: i64,
    pub memory: &'a dyn Memory,
    pub mappings: Vec<Mapping>,
    /// The threads, with the first one first.
    pub threads: Vec<ThreadState>,
    /// The thread that a fatal signal came to, and the signal.
    pub signalled: Option<(u32, u32)>,
    pub kernel_words: Vec<(Retainer, Vec<u64>)>,
    /// What was resident of each mapping, and where.
    pub areas: Vec<Area>,
    pub resident: Vec<Range<u64>>,
    /// The resident pages of shared memory. A snapshot does not show which those are, and reading others would fill them.
    pub shared: Vec<Range<u64>>,
    /// Writable memory whose contents are lost, and a sentence that says why.
    pub lost: Option<(Vec<Range<u64>>, &'static str)>,
    pub caveats: Vec<Caveat>,
}

impl Target for Capture<'_> {
    fn memory(&self) -> &dyn Memory {
        self.memory
    }

    fn mappings(&self) -> Option<Vec<Mapping>> {
        Some(self.mappings.clone())
    }

    fn threads(&self) -> &[ThreadState] {
        &self.threads
    }

    fn kernel_words(&self) -> &[(Retainer, Vec<u64>)] {
        &self.kernel_words
    }
}
