//! What a block is by its size, its contents and what its allocating stack has shown.

use super::pointers::Target;
use super::{Visit, Walker};
use crate::blocks::Blocks;
use crate::layout::{Arrangement, KindId, Recipe, Trust, Variant};
use crate::sites::{Candidate, Site};
use costscope_model::ProcessAddr;
use rustc_hash::FxHashSet;
use std::rc::Rc;

/// A wrapper's block above this size may be a pool's chunk, of which its caller got the first item.
pub(super) const MAX_ITEM: u64 = 1024;

/// What the live blocks of one allocating stack have in common.
#[derive(Clone, Copy, Default)]
pub(super) struct Batch {
    count: u32,
    first_size: u64,
    /// What divides the difference between any two sizes.
    step: u64,
}

fn batches(blocks: &Blocks) -> Vec<Batch> {
    let mut all = Vec::<Batch>::new();
    for (block, call) in (0..).zip(&blocks.calls) {
        all.resize(all.len().max(call.index() + 1), Batch::default());
        let (batch, size) = (&mut all[call.index()], blocks.size(block));
        batch.first_size = if batch.count == 0 { size } else { batch.first_size };
        batch.count += 1;
        let mut other = batch.first_size.abs_diff(size);
        while other != 0 {
            (batch.step, other) = (other, batch.step % other);
        }
    }
    all
}

impl Walker<'_> {
    pub(super) fn site(&mut self, block: u32) -> Rc<Site> {
        let (call, knowledge) = (self.blocks.calls[block as usize], &mut *self.knowledge);
        knowledge.sites.of(call, self.snapshot, &mut knowledge.layouts).clone()
    }

    fn batch(&mut self, block: u32) -> Batch {
        let all = self.discovered.batches.get_or_insert_with(|| batches(&self.blocks));
        all[self.blocks.calls[block as usize].index()]
    }

    /// Notes whether the code made just this block for the static at `place`. Raw pointers in other
    /// blocks then only borrow it, as each client of a server does the database.
    pub(super) fn note_if_made_for(&mut self, place: u64, block: u32) {
        let own = self.snapshot.locate(ProcessAddr(place)).map(|(module, own)| (module.file, own));
        if own.is_some_and(|own| self.site(block).statics.contains(&own))
            && self.batch(block).count == 1
        {
            self.singletons.add(block);
        }
    }

    pub(super) fn variant(&mut self, kind: KindId, variant: Variant) -> KindId {
        self.knowledge.layouts.variant(kind, variant)
    }

    pub(super) fn guessed(&mut self, visit: Visit) -> Visit {
        Visit { kind: self.variant(visit.kind, Variant::Guess), ..visit }
    }

    /// A visit to the block as an array of `kind`'s values, from `header` on.
    pub(super) fn all_of(
        &mut self,
        target: Target,
        kind: KindId,
        header: u64,
        trust: Trust,
    ) -> Option<Visit> {
        let count = target.size.checked_sub(header)?.checked_div(self.shape(kind).size)?;
        target.values(self.variant(kind, Variant::Array(header, trust)), 0..count)
    }

    /// A visit to one value at `header`, if that ends the block. Allocators round up to a word.
    pub(super) fn ending(&mut self, target: Target, kind: KindId, header: u64) -> Option<Visit> {
        if header == 0 && self.is_all_of(target, kind) {
            return target.one(kind);
        }
        let shape = self.shape(kind);
        let spare =
            target.size.checked_sub(header.checked_add(shape.header)?.checked_add(shape.size)?)?;
        let is_rounded =
            spare < 8 + target.slack && spare < shape.size && target.size.is_multiple_of(8);
        (shape.size > 0 && (spare == 0 || is_rounded || shape.is_flexible))
            .then(|| Visit::one(target.block, self.variant(kind, Variant::Part(header))))
    }

    /// Whether the block can be an array of `kind` from `header` on, as can all from its stack, and if
    /// so whether its contents bear that out: two items have a field that leads to blocks of one stack.
    fn likeness_to_array(&mut self, target: Target, kind: KindId, header: u64) -> Option<bool> {
        const SAMPLE: u64 = 256;
        let (shape, room) = (self.shape(kind).clone(), target.size - header);
        let fits = |size: u64| shape.size > 0 && size.is_multiple_of(shape.size);
        let has_stack = self.blocks.has_stack(target.block);
        let is_possible = match has_stack {
            true => fits(room) && fits(self.batch(target.block).step),
            false => room.checked_rem(shape.size).is_some_and(|rest| rest <= target.slack),
        };
        (shape.header == 0 && is_possible).then_some(())?;
        if !self.knowledge.layouts.is_record(kind) {
            return Some(true);
        }
        // With no stacks, any two pointers are alike, so it takes more of them.
        let needed = if has_stack { 1 } else { 8 * shape.pointer_offsets().count().max(1) };
        let (mut seen, mut alike) = (FxHashSet::default(), 0);
        for index in 0..SAMPLE.min(room / shape.size) {
            for at in shape.pointer_offsets() {
                let word = self.beside(target.start + header + index * shape.size, at);
                // What lies further on may never have been written.
                if index == 1 && word != 0 && !(1 << 12..1 << 47).contains(&word) {
                    return None;
                }
                let other = self.target(word).filter(|it| it.block != target.block);
                let call = other.map(|it| self.blocks.calls[it.block as usize]);
                alike += usize::from(call.is_some() && !seen.insert((at, call)));
            }
            if alike >= needed && index > 0 {
                break;
            }
        }
        Some(alike >= needed)
    }

    /// A visit to a block that has room for more than one value at `header`: an array, or a struct
    /// with something after it. `is_vouched` says that it is an array if it can be.
    pub(super) fn starting(
        &mut self,
        target: Target,
        kind: KindId,
        header: u64,
        is_vouched: bool,
    ) -> Option<Visit> {
        let shape = self.shape(kind);
        header
            .checked_add(shape.header)?
            .checked_add(shape.size)
            .filter(|&end| end <= target.size)?;
        // With no stack to tell, a few values in a row are more often one struct and others after it.
        let is_short =
            !self.blocks.has_stack(target.block) && target.size / 4 < self.shape(kind).size;
        let is_prefix = (self.shape(kind).is_described()
            || is_short && self.knowledge.layouts.is_record(kind))
            && !is_vouched;
        let likeness = self.likeness_to_array(target, kind, header).filter(|_| !is_prefix);
        let Some(is_borne_out) = likeness else {
            return target.one(self.variant(kind, Variant::Part(header)));
        };
        let visit = self.all_of(target, kind, header, Trust::Uncounted)?;
        Some(if is_borne_out || is_vouched { visit } else { self.guessed(visit) })
    }

    fn by_collection(&mut self, target: Target, site: &Site) -> Option<Visit> {
        let (kind, is_array) = site.collection?;
        let shape = self.shape(kind).clone();
        match is_array {
            true if shape.arrangement == Arrangement::Table => {
                target.values(kind, 0..super::pointers::buckets(target.size, shape.size))
            }
            _ if shape.size == 0 || *self.knowledge.layouts.recipe(kind) == Recipe::Bytes => {
                target.one(kind)
            }
            true => target
                .size
                .is_multiple_of(shape.size)
                .then(|| target.values(kind, 0..target.size / shape.size))?,
            false => self.fills(target, kind).then(|| target.one(kind))?,
        }
    }

    /// The visit to a block that its site has shown to be one value of a type, or one of a collection.
    pub(super) fn wholly_by_site(&mut self, target: Target, site: &Site) -> Option<Visit> {
        let mut records =
            site.candidates.iter().filter(|it| it.is_proven && it.ty.record().is_some());
        self.by_collection(target, site)
            .or_else(|| records.find_map(|it| self.ending(target, it.kind, it.header)))
    }

    /// The visit to a block that starts with a type which its site has shown.
    pub(super) fn partly_by_site(&mut self, target: Target, site: &Site) -> Option<Visit> {
        let mut proven = site.candidates.iter().filter(|it| it.is_proven);
        proven.find_map(|&Candidate { kind, header, .. }| {
            if self.shape(kind).size == 0 {
                return target.one(kind);
            }
            let is_bare = self.shape(kind).is_bare();
            let visit = self
                .ending(target, kind, header)
                .or_else(|| self.starting(target, kind, header, is_bare))?;
            Some(if site.wrappers > 0 && target.size > MAX_ITEM {
                self.guessed(visit)
            } else {
                visit
            })
        })
    }

    /// The visit to the one record of the block's size that is in sight of its site.
    fn guessed_by_site(&mut self, target: Target, site: &Site) -> Option<Visit> {
        let others = site.candidates.iter().filter(|it| !it.is_proven);
        let fitting: Vec<_> =
            others.filter_map(|it| self.ending(target, it.kind, it.header)).take(2).collect();
        if let [visit] = fitting[..] { Some(self.guessed(visit)) } else { None }
    }

    /// Finds the best kind for a block, if its claim does not say what is in it.
    pub(super) fn identified(&mut self, visit: Visit) -> Visit {
        let layouts = &self.knowledge.layouts;
        if *layouts.recipe(visit.kind) != Recipe::Scanned {
            return visit;
        }
        let start = self.blocks.all[visit.block as usize].start();
        let Some(target) = self.target(start) else { return visit };
        let site = self.site(visit.block);
        let found = self.by_first_word(target).and_then(|kind| target.one(kind));
        let found = found.or_else(|| self.wholly_by_site(target, &site));
        // Text that happens to be as long as a record is still text.
        let found = found.or_else(|| {
            (visit.kind == KindId::UNKNOWN).then_some(())?;
            self.partly_by_site(target, &site).or_else(|| self.guessed_by_site(target, &site))
        });
        found.unwrap_or(visit)
    }
}
