//! The runtime's private tables, as the program or a snapshot has them.

use super::records::{self, field};
use costscope_inspect::{BlockSource, OwnMapping};
use costscope_model::{Bias, CallId, ProcessAddr};
use costscope_retain::{Blocks, Memory};
use costscope_wire::{LoadedModule, Maker, Mapping, MappingKind, Private};
use std::mem::offset_of;
use std::ops::Range;

pub struct ListedModule {
    pub file: u32,
    pub bias: Bias,
    pub link_map: u64,
}

#[derive(Clone, Copy)]
pub struct PrivateTables<'a> {
    /// The address of the runtime's [`Private`].
    pub private: u64,
    /// Each allocation site's stack.
    pub sites: &'a [CallId],
}

impl PrivateTables<'_> {
    #[inline]
    pub fn call_of(&self, site: u32) -> CallId {
        self.sites.get(site as usize).copied().unwrap_or(CallId::ROOT)
    }

    /// The loaded modules, with the executable first.
    pub fn modules(&self, memory: &dyn Memory) -> Vec<ListedModule> {
        const MAX_MODULES: usize = 1 << 14;
        let first = field(memory, self.private, offset_of!(Private, modules));
        let next = |&record: &u64| Some(field(memory, record, offset_of!(LoadedModule, next)));
        let records = std::iter::successors(Some(first), next).take_while(|&record| record != 0);
        let modules = records.take(MAX_MODULES).map(|record| ListedModule {
            file: field(memory, record, offset_of!(LoadedModule, file)) as u32,
            bias: Bias(field(memory, record, offset_of!(LoadedModule, bias))),
            link_map: field(memory, record, offset_of!(LoadedModule, link_map)),
        });
        let mut modules: Vec<_> = modules.filter(|module| module.link_map != 0).collect();
        modules.reverse();
        modules
    }

    pub fn mappings(&self, memory: &dyn Memory) -> Vec<(Range<u64>, Maker)> {
        const WORDS: usize = size_of::<Mapping>() / 8;
        /// More than fit in memory as pages, so only a stray write gives this many.
        const MAX_MAPPINGS: u64 = 1 << 24;
        let [rows, used] = [offset_of!(Private, mappings), offset_of!(Private, mappings_used)]
            .map(|it| field(memory, self.private, it));
        let words = memory.words(rows, WORDS * used.min(MAX_MAPPINGS) as usize);
        let all = words.as_chunks::<WORDS>().0.iter();
        all.map(|&[start, end, maker @ .., _]| (start..end, Maker::from_words(maker)))
            .filter(|(range, _)| range.start != 0 && !range.is_empty())
            .collect()
    }
}

/// The blocks of a snapshot.
pub struct BlockTable<'a> {
    pub tables: PrivateTables<'a>,
    /// About how many blocks there are.
    pub expected: u64,
    /// The snapshot's time, by the clock of the blocks' births.
    pub now_us: u64,
}

impl BlockSource for BlockTable<'_> {
    fn blocks(&self, memory: &dyn Memory) -> Blocks {
        const MAX_RESERVED: u64 = 1 << 27;
        let mut blocks = Blocks::with_capacity(self.expected.min(MAX_RESERVED) as usize * 9 / 8);
        records::for_each(memory, self.tables.private, |it| {
            blocks.push(it.address, it.size, self.tables.call_of(it.site));
            it.birth.inspect(|birth| {
                blocks.date_last(birth.age_us(self.now_us) / 1000, birth.weight())
            });
        });
        blocks
    }

    fn own_mappings(&self, memory: &dyn Memory) -> Vec<OwnMapping> {
        let own = |(range, Maker { kind, caller, site })| match kind {
            MappingKind::Allocator => None,
            MappingKind::ThreadArgument => Some(OwnMapping::ThreadArgument(range)),
            _ => Some(OwnMapping::Mapped {
                range,
                caller: ProcessAddr(caller),
                call: self.tables.call_of(site),
            }),
        };
        self.tables.mappings(memory).into_iter().filter_map(own).collect()
    }
}
