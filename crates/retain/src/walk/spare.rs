//! How much of each block its container does not use.

use super::pointers::{buckets, control_offset};
use super::{Visit, Walker};
use crate::layout::{Arrangement, Recipe, Trust};
use rustc_hash::FxHashMap;

pub(super) struct Spare {
    /// Each block's spare bytes. Its pages stay untouched where there are none.
    bytes: Vec<u64>,
    /// The spare bytes of the blocks that one visit does not cover, such as a ring that has wrapped round.
    scattered: FxHashMap<u32, u64>,
    /// For each buffer that slices share, the sum of their lengths.
    viewed: FxHashMap<u32, u64>,
}

impl Spare {
    pub fn new(blocks: usize) -> Self {
        Self {
            bytes: vec![0; blocks],
            scattered: FxHashMap::default(),
            viewed: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn set(&mut self, block: u32, bytes: u64) {
        if self.bytes[block as usize] != bytes {
            self.bytes[block as usize] = bytes;
        }
    }

    pub fn set_scattered(&mut self, block: u32, unused: u64) {
        self.scattered.insert(block, unused);
    }

    pub fn view(&mut self, block: u32, bytes: u64) {
        let sum = self.viewed.entry(block).or_default();
        *sum = sum.saturating_add(bytes);
    }

    pub fn finish(mut self, size: impl Fn(u32) -> u64) -> Vec<u64> {
        std::mem::take(&mut self.scattered)
            .into_iter()
            .for_each(|(block, bytes)| self.set(block, bytes));
        for (block, viewed) in std::mem::take(&mut self.viewed) {
            self.set(block, size(block).saturating_sub(viewed));
        }
        self.bytes
    }
}

impl Walker<'_> {
    /// Notes the room that a visit to a container's buffer leaves.
    #[inline(never)]
    pub(super) fn note_spare(&mut self, Visit { block, kind, count, .. }: Visit) {
        let (size, shape) = (self.blocks.size(block), self.shape(kind).clone());
        let (room, item) = (size.saturating_sub(shape.header), shape.size);
        let spare = match self.knowledge.layouts.recipe(kind) {
            _ if shape.arrangement == Arrangement::Table => {
                self.empty_buckets(block, item) * (item + 1)
            }
            Recipe::Elements { trust: Trust::Sure | Trust::Movable, .. } if item > 0 => {
                (room / item).saturating_sub(count.into()) * item
            }
            _ => 0,
        };
        // After the counts of an `Rc`, a slice is padded to a word.
        let is_padding = shape.header > 0 && spare < 8 || spare <= self.blocks.slack(block);
        self.spare.set(block, if is_padding { 0 } else { spare.min(size) });
    }

    /// Notes that `len` bytes are in use of the block at an address: by a slice that may share it, or
    /// else by a container that has all of its `capacity`.
    pub(super) fn note_use(&mut self, address: u64, len: u64, capacity: Option<u64>) {
        let Some(target) = self.target(address).filter(|it| it.block != self.from) else { return };
        match capacity {
            None if !self.is_arena(target.block) => self.spare.view(target.block, len),
            Some(capacity) if target.offset == 0 && target.is_sized(capacity) => {
                self.spare.set(target.block, capacity.saturating_sub(len));
            }
            _ => {}
        }
    }

    /// A control byte has its top bit set unless its bucket is full.
    fn empty_buckets(&mut self, block: u32, item: u64) -> u64 {
        let size = self.blocks.size(block);
        let count = buckets(size, item);
        let control = self.blocks.all[block as usize].start() + control_offset(count, item);
        let marks = |at| self.cache.number(control + at, count - at) & 0x8080_8080_8080_8080;
        (0..count).step_by(8).map(marks).map(|it| u64::from(it.count_ones())).sum()
    }
}
