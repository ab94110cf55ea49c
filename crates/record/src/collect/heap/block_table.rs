//! The runtime's private tables, as a snapshot has them. The program may have scribbled on any.

use costscope_inspect::{BlockSource, OwnMapping};
use costscope_model::{Bias, CallId, ProcessAddr};
use costscope_retain::{Blocks, Memory};
use costscope_wire::table::{self, FAN_OUT, LEAF_SLOTS, PAGE_SLOTS, STEP};
use costscope_wire::{LoadedModule, Mapping, PAGE, Private};
use std::collections::BTreeMap;
use std::mem::offset_of;

fn field(memory: &dyn Memory, address: u64, offset: usize) -> u64 {
    memory.word(address.wrapping_add(offset as u64)).unwrap_or(0)
}

pub struct ListedModule {
    pub file: u32,
    pub bias: Bias,
    pub link_map: u64,
}

/// The runtime's tables in a snapshot.
pub struct BlockTable<'a> {
    /// The address of the runtime's [`Private`].
    pub private: u64,
    /// Each allocation site's stack.
    pub sites: &'a [CallId],
    /// About how many blocks there are.
    pub expected: u64,
}

impl BlockTable<'_> {
    /// The loaded modules, with the executable first.
    pub fn modules(&self, memory: &dyn Memory) -> Vec<ListedModule> {
        modules(memory, self.private)
    }
}

impl BlockSource for BlockTable<'_> {
    fn blocks(&self, memory: &dyn Memory) -> Blocks {
        blocks(memory, self)
    }

    fn own_mappings(&self, memory: &dyn Memory) -> Vec<OwnMapping> {
        mappings(memory, self.private)
    }
}

fn modules(memory: &dyn Memory, private: u64) -> Vec<ListedModule> {
    const MAX_MODULES: usize = 1 << 14;
    let first = field(memory, private, offset_of!(Private, modules));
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

fn mappings(memory: &dyn Memory, private: u64) -> Vec<OwnMapping> {
    const WORDS: usize = size_of::<Mapping>() / 8;
    /// More than fit in memory as pages, so only a stray write gives this many.
    const MAX_MAPPINGS: u64 = 1 << 24;
    let used = field(memory, private, offset_of!(Private, mappings_used)).min(MAX_MAPPINGS);
    let words =
        memory.words(field(memory, private, offset_of!(Private, mappings)), WORDS * used as usize);
    let all =
        words.as_chunks::<WORDS>().0.iter().map(|&[start, end, caller, _]| (start..end, caller));
    all.filter(|(range, _)| range.start != 0 && !range.is_empty())
        .map(|(range, caller)| match caller {
            Mapping::THREAD_ARGUMENT => OwnMapping::ThreadArgument(range),
            _ => OwnMapping::Mapped { range, caller: ProcessAddr(caller) },
        })
        .collect()
}

/// Each leaf's address and touched pages, by its number.
fn leaves(memory: &dyn Memory, private: u64) -> BTreeMap<usize, [u64; 2]> {
    let directory = memory.words(field(memory, private, offset_of!(Private, directory)), FAN_OUT);
    let mut leaves = BTreeMap::new();
    for (index, branch) in directory.into_iter().enumerate().filter(|&(_, branch)| branch != 0) {
        let branch = memory.words(branch, 2 * FAN_OUT);
        let numbered = (index * FAN_OUT..).zip(branch.as_chunks().0.iter().copied());
        leaves.extend(numbered.filter(|(_, [address, touched])| *address != 0 && *touched != 0));
    }
    leaves
}

fn blocks(memory: &dyn Memory, &BlockTable { private, sites, expected }: &BlockTable) -> Blocks {
    const MAX_RESERVED: u64 = 1 << 27;
    let leaves = leaves(memory, private);
    let far_slot = |address: u64| {
        let (leaf, slot) = table::locate(address)?;
        let mut bytes = [0; 4];
        memory.read(leaves.get(&leaf)?[0].wrapping_add(4 * slot as u64), &mut bytes);
        Some(u32::from_le_bytes(bytes))
    };
    let mut blocks = Blocks::with_capacity(expected.min(MAX_RESERVED) as usize * 9 / 8);
    let mut planes = [vec![0u8; 4 * LEAF_SLOTS], vec![0u8; 4 * LEAF_SLOTS]];
    let mut regions: Vec<usize> = leaves.keys().map(|leaf| leaf / 2).collect();
    regions.dedup();
    let mut found = Vec::new();
    for region in regions {
        let pair =
            [0, 1].map(|plane| leaves.get(&(2 * region + plane)).copied().unwrap_or_default());
        for (bytes, [address, touched]) in planes.iter_mut().zip(pair) {
            read_pages(memory, address, touched, bytes);
        }
        for page in 0..LEAF_SLOTS / PAGE_SLOTS {
            found.clear();
            for plane in [0, 1].into_iter().filter(|&plane| pair[plane][1] & 1 << page != 0) {
                let (slots, leaf) = (planes[plane].as_chunks().0, 2 * region + plane);
                for_each_start(slots, page, |index, first| {
                    let address = table::address_of(leaf, index);
                    let next = |steps: usize| match slots.get(index + steps) {
                        Some(&near) => u32::from_le_bytes(near),
                        None => far_slot(address + steps as u64 * STEP).unwrap_or(0),
                    };
                    found.extend(
                        table::decode(first, || [next(1), next(2)]).map(|block| (address, block)),
                    );
                });
            }
            if pair[1][1] & 1 << page != 0 {
                found.sort_by_key(|&(address, _)| address);
            }
            for &(address, (site, size)) in &found {
                blocks.push(
                    address,
                    size,
                    sites.get(site as usize).copied().unwrap_or(CallId::ROOT),
                );
            }
        }
    }
    blocks
}

/// Visits the slots of a page at which a block starts. Whether one does cannot be predicted, so their
/// marks are gathered first, without a branch.
#[inline]
fn for_each_start(slots: &[[u8; 4]], page: usize, mut visit: impl FnMut(usize, u32)) {
    let runs = slots[page * PAGE_SLOTS..][..PAGE_SLOTS].as_chunks::<32>().0;
    for (run, first) in runs.iter().zip((page * PAGE_SLOTS..).step_by(32)) {
        let is_start = |slot| u32::from(table::is_start(u32::from_le_bytes(slot)));
        let mut marks =
            run.iter().enumerate().fold(0, |marks, (index, &slot)| marks | is_start(slot) << index);
        while marks != 0 {
            let index = marks.trailing_zeros() as usize;
            visit(first + index, u32::from_le_bytes(run[index]));
            marks &= marks - 1;
        }
    }
}

/// Reads each run of touched pages to its place in `bytes`.
fn read_pages(memory: &dyn Memory, address: u64, mut touched: u64, bytes: &mut [u8]) {
    while touched != 0 {
        let first = touched.trailing_zeros();
        let count = (touched >> first).trailing_ones();
        let run = &mut bytes[first as usize * PAGE..][..count as usize * PAGE];
        let read = memory.read(address.wrapping_add(u64::from(first) * PAGE as u64), run);
        run[read..].fill(0);
        touched &= u64::MAX.checked_shl(first + count).unwrap_or(0);
    }
}
