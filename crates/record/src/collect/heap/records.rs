//! The records in the runtime's table of live blocks. The program may have scribbled on any.

use costscope_retain::Memory;
use costscope_wire::table::narrow::{self, BIRTH_SPAN, BIRTHS_PAGE, Birth, CLASSES, REST};
use costscope_wire::table::{self, BRANCHES, FAN_OUT, PLANES, wide};
use costscope_wire::{PAGE, Private};
use std::collections::BTreeMap;
use std::mem::offset_of;

#[derive(Clone, Copy)]
pub struct Record {
    pub address: u64,
    pub size: u64,
    pub site: u32,
    pub birth: Option<Birth>,
}

pub fn field(memory: &dyn Memory, address: u64, offset: usize) -> u64 {
    memory.word(address.wrapping_add(offset as u64)).unwrap_or(0)
}

struct Reader<'a> {
    memory: &'a dyn Memory,
    /// Each leaf's address and touched pages, by its number.
    leaves: BTreeMap<usize, [u64; 2]>,
    classes: Vec<u64>,
    /// The narrow leaf of the span that is being read, and one of its wide ones.
    narrow: Vec<u8>,
    wide: Vec<u8>,
}

/// Visits the records in order of address.
pub fn for_each(memory: &dyn Memory, private: u64, mut visit: impl FnMut(Record)) {
    let directory = memory.words(field(memory, private, offset_of!(Private, directory)), BRANCHES);
    let mut leaves = BTreeMap::new();
    for (index, branch) in directory.into_iter().enumerate().filter(|&(_, branch)| branch != 0) {
        let branch = memory.words(branch, 2 * FAN_OUT);
        let numbered = (index * FAN_OUT..).zip(branch.as_chunks().0.iter().copied());
        leaves.extend(numbered.filter(|(_, [address, touched])| *address != 0 && *touched != 0));
    }
    let mut spans: Vec<usize> = leaves.keys().map(|leaf| leaf / PLANES).collect();
    spans.dedup();
    let classes = memory.words(field(memory, private, offset_of!(Private, classes)), CLASSES / 2);
    let [narrow, wide] = [size_of::<narrow::Leaf>(), 4 * wide::LEAF_SLOTS].map(|len| vec![0; len]);
    let (mut reader, mut found) = (Reader { memory, leaves, classes, narrow, wide }, Vec::new());
    for leaf in spans.into_iter().map(|span| span * PLANES) {
        let touched = reader.read(leaf);
        for plane in [leaf + 1, leaf + 2] {
            let pages = reader.read(plane);
            reader.wide_records(plane, pages, touched, &mut |record| found.push(record));
        }
        if found.is_empty() {
            reader.narrow_records(leaf, touched, &mut visit);
        } else {
            reader.narrow_records(leaf, touched, &mut |record| found.push(record));
            found.sort_by_key(|record: &Record| record.address);
            found.drain(..).for_each(&mut visit);
        }
    }
}

impl Reader<'_> {
    /// Reads each run of a leaf's touched pages to its place, and gives those pages.
    fn read(&mut self, leaf: usize) -> u64 {
        let bytes = if table::is_narrow(leaf) { &mut self.narrow } else { &mut self.wide };
        let [address, touched] = self.leaves.get(&leaf).copied().unwrap_or_default();
        let touched = touched & u64::MAX >> (u64::BITS as usize - bytes.len() / PAGE);
        let mut left = touched;
        while left != 0 {
            let first = left.trailing_zeros();
            let count = (left >> first).trailing_ones();
            let run = &mut bytes[first as usize * PAGE..][..count as usize * PAGE];
            let read = self.memory.read(address.wrapping_add(u64::from(first) * PAGE as u64), run);
            run[read..].fill(0);
            left &= u64::MAX.checked_shl(first + count).unwrap_or(0);
        }
        touched
    }

    /// A slot in a later leaf.
    #[cold]
    fn far_slot<const N: usize>(&self, place: Option<(usize, usize)>) -> [u8; N] {
        let mut bytes = [0; N];
        if let Some(([address, _], slot)) =
            place.and_then(|(leaf, slot)| Some((*self.leaves.get(&leaf)?, slot)))
        {
            self.memory.read(address.wrapping_add((N * slot) as u64), &mut bytes);
        }
        bytes
    }

    /// `touched` has the pages of the narrow leaf.
    fn birth(&self, address: u64, touched: u64) -> Option<Birth> {
        let at = BIRTHS_PAGE * PAGE + 8 * (address % table::LEAF_SPAN / BIRTH_SPAN) as usize;
        let birth = Birth(u64::from_le_bytes(*self.narrow[at..].first_chunk()?));
        (touched & 1 << (at / PAGE) != 0 && birth.is_of(address)).then_some(birth)
    }

    #[inline]
    fn narrow_records(&self, leaf: usize, touched: u64, visit: &mut impl FnMut(Record)) {
        let slots = &self.narrow.as_chunks().0[..narrow::LEAF_SLOTS];
        let class = |class: usize| (self.classes[class / 2] >> (class % 2 * 32)) as u32;
        for_each_start(slots, touched, |index| {
            let first = u16::from_le_bytes(slots[index]);
            let (address, mut code, mut birth) =
                (narrow::address_of(leaf, index, first), narrow::code_in(first), None);
            if code == narrow::SAMPLED {
                birth = self.birth(address, touched);
                let Some(birth) = birth else { return };
                code = birth.code();
            }
            let rest = slots[index + 1..].first_chunk::<REST>().copied().unwrap_or_else(|| {
                std::array::from_fn(|it| {
                    self.far_slot(narrow::locate(address + (1 + it as u64) * narrow::STEP))
                })
            });
            if let Some((site, size)) = narrow::decode(code, class, rest.map(u16::from_le_bytes)) {
                visit(Record { address, size, site, birth });
            }
        });
    }

    fn wide_records(
        &self,
        leaf: usize,
        touched: u64,
        narrow_pages: u64,
        visit: &mut impl FnMut(Record),
    ) {
        let slots = self.wide.as_chunks().0;
        for_each_start(slots, touched, |index| {
            let address = wide::address_of(leaf, index);
            let slot = |steps: usize| {
                let far = || self.far_slot(wide::locate(address + steps as u64 * wide::STEP));
                u32::from_le_bytes(slots.get(index + steps).copied().unwrap_or_else(far))
            };
            if let Some((site, size)) = wide::decode(slot(0), || [slot(1), slot(2)]) {
                visit(Record { address, size, site, birth: self.birth(address, narrow_pages) });
            }
        });
    }
}

/// Visits the slots in the touched pages at which a block starts, which their top bit says. Whether one
/// does cannot be predicted, so their marks are gathered first, without a branch.
#[inline]
fn for_each_start<const N: usize>(slots: &[[u8; N]], touched: u64, mut visit: impl FnMut(usize)) {
    let runs = slots.as_chunks::<32>().0.iter().zip((0..).step_by(32));
    for (run, first) in runs.filter(|&(_, first)| touched & 1 << (first * N / PAGE) != 0) {
        let mut marks = (0..)
            .zip(run)
            .fold(0u32, |marks, (index, slot)| marks | u32::from(slot[N - 1] >> 7) << index);
        while marks != 0 {
            visit(first + marks.trailing_zeros() as usize);
            marks &= marks - 1;
        }
    }
}
