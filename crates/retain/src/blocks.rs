//! The live blocks in order of address, and the search from an address to its block.

use crate::Rounding;
use crate::layout::{KindId, Rank};
use costscope_model::{CallId, Live, Row, Usage};
use rustc_hash::FxHashMap;

/// The span of address space that shares an entry in the index.
const REGION: u64 = 1 << 20;
/// The span that one word of start marks covers.
const GROUP: u64 = 64 * 8;
const GROUPS: usize = (REGION / GROUP) as usize;
/// A region with up to this many blocks is searched by bisection, and needs no start marks.
const FEW: usize = 64;
const HUGE: u32 = u32::MAX;

/// A live block, packed so that one cache miss gives all that is asked of a pointer's target.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    start_low: u32,
    start_high: u16,
    /// The best rank among the edges that lead to the block.
    pub reached: Rank,
    /// The best rank among the edges that have told the block's kind.
    pub claimed: Rank,
    size: u32,
    pub kind: KindId,
}

const _: () = assert!(size_of::<Block>() == 16);

impl Block {
    pub fn start(&self) -> u64 {
        u64::from(self.start_high) << 32 | u64::from(self.start_low)
    }
}

/// A bit for each block that starts in a group, and the number of blocks before the group.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Group {
    starts: u64,
    before: u32,
}

struct Region {
    number: u64,
    first: u32,
    groups: Box<[Group]>,
}

#[derive(Default)]
pub struct Blocks {
    pub(crate) all: Vec<Block>,
    pub(crate) calls: Vec<CallId>,
    /// The ages of some of the blocks.
    pub(crate) ages: Vec<(u32, Usage)>,
    /// How each allocator rounds, if some blocks were found in their metadata. Those have the stack `earlier`.
    roundings: Vec<Rounding>,
    earlier: Option<CallId>,
    /// Each block's index in `roundings`, if that has several.
    allocators: Vec<u8>,
    huge: FxHashMap<u32, u64>,
    regions: Vec<Region>,
    region_numbers: FxHashMap<u64, u32>,
    pub(crate) span: std::ops::Range<u64>,
    latest_region: usize,
    warmed: [usize; 32],
}

#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub kind: KindId,
    pub call: CallId,
    size: u32,
}

pub(crate) struct Gathered {
    pub facts: Vec<Facts>,
    huge: FxHashMap<u32, u64>,
}

impl Gathered {
    #[inline]
    pub fn size(&self, index: usize) -> u64 {
        match self.facts[index].size {
            HUGE => self.huge[&(index as u32)],
            size => size.into(),
        }
    }

    /// The facts of `blocks`, in that order. One tight loop lets their cache misses overlap.
    pub fn gather(&self, blocks: impl Iterator<Item = u32> + Clone) -> Self {
        let facts = blocks.clone().map(|block| self.facts[block as usize]).collect();
        let huge = (0..).zip(blocks.take(if self.huge.is_empty() { 0 } else { usize::MAX }));
        let huge = huge.filter_map(|(index, block)| Some((index, *self.huge.get(&block)?)));
        Self { facts, huge: huge.collect() }
    }

    /// Drops all facts but the sizes, and gives a lookup of size by index.
    pub fn into_sizes(self) -> impl Fn(usize) -> u64 {
        let (mut sizes, huge): (Vec<u32>, _) =
            (self.facts.into_iter().map(|it| it.size).collect(), self.huge);
        sizes.shrink_to_fit();
        move |index| if sizes[index] == HUGE { huge[&(index as u32)] } else { sizes[index].into() }
    }
}

impl Blocks {
    /// The most blocks there can be, which leaves room for the roots' numbers after the blocks'.
    pub const MOST: usize = 1 << 31;

    pub fn with_capacity(blocks: usize) -> Self {
        let (all, calls) = (Vec::with_capacity(blocks), Vec::with_capacity(blocks));
        Self { all, calls, ..Self::default() }
    }

    /// Blocks of which some or all were found in allocators' metadata, and are charged to the stack `earlier`.
    pub fn of_allocators(roundings: Vec<Rounding>, earlier: CallId, blocks: usize) -> Self {
        Self { roundings, earlier: Some(earlier), ..Self::with_capacity(blocks) }
    }

    /// Whether every block and mapping was seen as it was made.
    #[inline]
    pub(crate) fn are_all_seen(&self) -> bool {
        self.earlier.is_none()
    }

    #[inline]
    pub(crate) fn has_stack(&self, block: u32) -> bool {
        self.earlier.is_none_or(|it| self.calls[block as usize] != it)
    }

    /// The most bytes at the end of a block that the program has not asked for.
    #[inline]
    pub(crate) fn slack(&self, block: u32) -> u64 {
        if self.has_stack(block) {
            return 0;
        }
        let allocator = self.allocators.get(block as usize).map_or(0, |&it| it.into());
        self.roundings[allocator].slack(self.size(block))
    }

    /// As [`Self::push`], of a block from the metadata of the allocator with this index.
    #[inline]
    pub fn push_found(&mut self, start: u64, size: u64, allocator: u8) {
        self.push(start, size, self.earlier.unwrap_or(CallId::ROOT));
        if self.roundings.len() > 1 {
            self.allocators.resize(self.len(), allocator);
        }
    }

    /// Adds a block. Blocks must come in order of address, at multiples of 8 below 2^48; others are
    /// left out.
    #[inline]
    pub fn push(&mut self, start: u64, size: u64, call: CallId) {
        let is_in_order = self.all.last().is_none_or(|last| last.start() < start);
        if !is_in_order || start >> 48 != 0 || !start.is_multiple_of(8) || self.len() == Self::MOST
        {
            return;
        }
        let size = size.min(1 << 48);
        if size >= HUGE.into() {
            self.huge.insert(self.len() as u32, size);
        }
        self.span.end = self.span.end.max(start + size.max(1));
        self.calls.push(call);
        self.all.push(Block {
            start_low: start as u32,
            start_high: (start >> 32) as u16,
            reached: Rank::None,
            claimed: Rank::None,
            size: size.min(HUGE.into()) as u32,
            kind: KindId::UNKNOWN,
        });
    }

    /// Gives the latest block an age, which stands for that of `weight` blocks.
    pub fn date_last(&mut self, age_ms: u64, weight: u32) {
        let last = self.len().checked_sub(1);
        self.ages.extend(last.map(|last| (last as u32, Usage::of_age(age_ms, weight.into()))));
    }

    /// The rows of a census that has no walk.
    pub fn rows_by_stack(&self) -> Vec<Row> {
        let mut sums = std::collections::BTreeMap::<_, Live>::new();
        for (block, &call) in (0..).zip(&self.calls) {
            *sums.entry(call).or_default() += Live { bytes: self.size(block), blocks: 1 };
        }
        sums.into_iter().map(|(call, live)| Row::unwalked(call, live)).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// Builds the index from address to block. Call this once all blocks are in.
    pub(crate) fn index(&mut self) {
        self.span.start = self.all.first().map_or(0, Block::start);
        let mut first = 0;
        for blocks in self.all.chunk_by(|a, b| a.start() / REGION == b.start() / REGION) {
            let mut groups =
                vec![Group { starts: 0, before: 0 }; if blocks.len() > FEW { GROUPS } else { 0 }];
            for start in blocks.iter().map(Block::start).filter(|_| blocks.len() > FEW) {
                groups[(start % REGION / GROUP) as usize].starts |= 1 << (start % GROUP / 8);
            }
            let mut before = first;
            for group in &mut groups {
                group.before = before;
                before += { group.starts }.count_ones();
            }
            let number = blocks[0].start() / REGION;
            self.region_numbers.insert(number, self.regions.len() as u32);
            self.regions.push(Region { number, first, groups: groups.into() });
            first += blocks.len() as u32;
        }
    }

    pub(crate) fn drop_index(&mut self) {
        (self.regions, self.region_numbers) = Default::default();
    }

    #[inline]
    pub(crate) fn size(&self, block: u32) -> u64 {
        match self.all[block as usize].size {
            HUGE => self.huge[&block],
            size => size.into(),
        }
    }

    /// Keeps the facts that still matter after the walk, in the memory that the blocks took.
    pub(crate) fn into_facts(self) -> Gathered {
        let facts = self.all.into_iter().zip(self.calls);
        let mut facts: Vec<_> =
            facts.map(|(Block { kind, size, .. }, call)| Facts { kind, call, size }).collect();
        facts.shrink_to_fit();
        Gathered { facts, huge: self.huge }
    }

    /// Brings the entries around `block` into the processor's cache, faster than single misses
    /// would.
    #[inline]
    pub(crate) fn warm(&mut self, block: u32) {
        const AROUND: usize = 256;
        let number = block as usize / AROUND;
        if std::mem::replace(&mut self.warmed[number % 32], number) != number {
            let around = self.all[number * AROUND..].iter().take(AROUND).step_by(4);
            std::hint::black_box(around.fold(0, |sum, block| sum ^ block.size));
        }
    }

    /// How many blocks start at or before an address.
    #[inline]
    fn count_up_to(&mut self, address: u64) -> u32 {
        let number = address / REGION;
        if self.regions[self.latest_region].number != number {
            let Some(&region) = self.region_numbers.get(&number) else {
                let next = self.regions.partition_point(|region| region.number < number);
                return self.regions.get(next).map_or(self.len() as u32, |region| region.first);
            };
            self.latest_region = region as usize;
        }
        let Region { first, groups, .. } = &self.regions[self.latest_region];
        match groups.get((address % REGION / GROUP) as usize) {
            Some(&Group { starts, before }) => {
                before + (starts << (63 - address % GROUP / 8)).count_ones()
            }
            None => {
                let few = &self.all[*first as usize..self.len().min(*first as usize + FEW)];
                first + few.partition_point(|block| block.start() <= address) as u32
            }
        }
    }

    /// The block that holds an address, and the address's offset in the block.
    #[inline]
    pub(crate) fn find(&mut self, address: u64) -> Option<(u32, u64)> {
        if !self.span.contains(&address) {
            return None;
        }
        let block = self.count_up_to(address).checked_sub(1)?;
        let offset = address - self.all[block as usize].start();
        (offset < self.size(block).max(1)).then_some((block, offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_finds_the_block_that_a_plain_search_does() {
        let dense = (0..3000).map(|index| (REGION - 4096 + 40 * index, index % 41));
        let sparse = [(3 * REGION + 8, 0), (3 * REGION + 64, 5 << 30), (1 << 40, 24)];
        let all: Vec<(u64, u64)> = dense.chain(sparse).collect();
        let mut blocks = Blocks::default();
        all.iter().for_each(|&(start, size)| blocks.push(start, size, CallId::ROOT));
        blocks.index();
        let edges = all.iter().flat_map(|&(start, size)| [start, start + size]);
        for address in
            edges.flat_map(|edge| [edge - 1, edge, edge + 1]).chain([0, 1 << 32, u64::MAX])
        {
            let holds = |&(start, size): &(u64, u64)| address.wrapping_sub(start) < size.max(1);
            let expected = all.iter().position(holds).map(|at| (at as u32, address - all[at].0));
            assert_eq!(blocks.find(address), expected, "{address:#x}");
        }
    }
}
