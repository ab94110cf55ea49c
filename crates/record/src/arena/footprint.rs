//! What an attach has put into a process, as its mappings and its foothold tell.

use costscope_inspect::Ranges;
use costscope_inspect::proc::{Backing, Mapping};
use costscope_retain::Memory;
use costscope_wire::{ATTACHED_NAME, FOOTHOLD_OFFSET, Foothold, Session};
use std::mem::offset_of;
use std::ops::Range;

pub struct Footprint {
    /// The mappings of the memory file.
    named: Vec<Mapping>,
}

pub fn is_of_memory_file(mapping: &Mapping, name: &str) -> bool {
    let Backing::Path(path) = &mapping.backing else { return false };
    path.to_str().and_then(|it| it.strip_prefix("/memfd:")?.strip_suffix(" (deleted)"))
        == Some(name)
}

impl Footprint {
    pub fn find(mappings: &[Mapping]) -> Option<Self> {
        let named = Vec::from_iter(
            mappings.iter().filter(|it| is_of_memory_file(it, ATTACHED_NAME)).cloned(),
        );
        (!named.is_empty()).then_some(Self { named })
    }

    /// What tells one attach from another.
    pub fn inode(&self) -> u64 {
        self.named[0].inode
    }

    fn ranges(&self, is_wanted: impl Fn(&Mapping) -> bool) -> Vec<Range<u64>> {
        self.named.iter().filter(|it| is_wanted(it)).map(|it| it.range.clone()).collect()
    }

    pub fn foothold(&self) -> Option<u64> {
        Some(self.ranges(|it| !it.is_shared && it.offset == FOOTHOLD_OFFSET).first()?.start)
    }

    /// The foothold, and the runtime's code and data.
    pub fn image(&self) -> Ranges {
        self.ranges(|it| !it.is_shared).into_iter().collect()
    }

    /// The blocks of the arena, but for the session.
    pub fn blocks(&self) -> Vec<Range<u64>> {
        self.ranges(|it| it.is_shared && it.offset != 0)
    }

    /// The id of the recorder, if that is still recording.
    pub fn recorder(&self, memory: &dyn Memory) -> Option<u32> {
        let session = self.ranges(|it| it.is_shared && it.offset == 0).first()?.start;
        let field = |offset: usize| memory.word(session + offset as u64).map(|it| it as u32);
        (field(offset_of!(Session, recorder_lock))? & Session::LOCK_OWNER != 0).then_some(())?;
        field(offset_of!(Session, recorder_pid))
    }

    pub fn named(&self) -> Vec<Range<u64>> {
        self.ranges(|_| true)
    }

    /// All of the runtime's memory, with its stubs.
    pub fn all(&self, memory: &dyn Memory) -> Ranges {
        let listed = self.foothold().and_then(|foothold| {
            let len = memory.word(foothold + offset_of!(Foothold, mappings_len) as u64)?;
            let start = foothold + offset_of!(Foothold, mappings) as u64;
            Some(memory.words(start, (len as usize).min(Foothold::MAX_MAPPINGS)))
        });
        listed.into_iter().flatten().map(Foothold::unpack).chain(self.named()).collect()
    }
}
