//! Following one typed pointer. Nothing is believed until it fits the block that it leads to.

use super::{Source, Visit, Walker};
use crate::layout::{KindId, Pointer, Rank, Reach, Recipe, Variant};
use crate::sites::MAX_HEADER;

/// The value that a local reads as in the fields that the compiler has dropped.
pub const MISSING: u64 = u64::MAX;

/// The control bytes in a group. A hash table has one for each bucket, and one group of them again.
const GROUP: u64 = 16;

pub fn buckets(block_size: u64, item_size: u64) -> u64 {
    let most = (block_size.saturating_sub(GROUP) / item_size.saturating_add(1)).checked_ilog2();
    let most = most.map_or(0, |bits| 1 << bits);
    if control_offset(most, item_size) + most + GROUP > block_size { most / 2 } else { most }
}

/// Where a hash table's control bytes start. Its items lie before them, from the last to the first.
pub fn control_offset(buckets: u64, item_size: u64) -> u64 {
    (buckets * item_size).next_multiple_of(GROUP)
}

/// Where a pointer leads.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub block: u32,
    pub offset: u64,
    pub start: u64,
    pub size: u64,
    /// The most bytes that the allocator may have added to the size.
    pub slack: u64,
}

impl Target {
    /// Whether the program may have asked for this many bytes.
    #[inline]
    pub fn is_sized(self, len: u64) -> bool {
        len <= self.size && self.size - len <= self.slack
    }

    /// As `is_sized`, for a buffer. `realloc` may leave one where it is, if it keeps half of its size.
    pub fn has_capacity(self, len: u64) -> bool {
        self.is_sized(len) || self.slack > 0 && (self.size / 2..self.size).contains(&len)
    }

    /// As `is_sized`, unless the block may as well be an array of such values.
    #[inline]
    pub fn has_only(self, len: u64) -> bool {
        len == self.size || self.is_sized(len) && self.size / 2 < len
    }

    pub fn values(self, kind: KindId, range: std::ops::Range<u64>) -> Option<Visit> {
        let (first, end) =
            (u32::try_from(range.start).ok()?, range.end.min(u32::MAX.into()) as u32);
        Some(Visit { block: self.block, kind, first, count: end.checked_sub(first)? })
    }

    pub fn one(self, kind: KindId) -> Option<Visit> {
        Some(Visit::one(self.block, kind))
    }
}

impl Walker<'_> {
    #[inline]
    pub(super) fn target(&mut self, address: u64) -> Option<Target> {
        let (block, offset) = self.blocks.find(address)?;
        let (size, slack) = (self.blocks.size(block), self.blocks.slack(block));
        Some(Target { block, offset, start: address - offset, size, slack })
    }

    pub(super) fn beside(&mut self, place: u64, offset: u64) -> u64 {
        self.cache.word(place.wrapping_add(offset))
    }

    /// Follows one typed pointer. `place` is the address of the pointer itself.
    #[inline]
    pub(super) fn follow(&mut self, place: u64, pointer: &Pointer) {
        if let Reach::Erased { manager, len } = pointer.reach {
            return self.follow_erased(place, (manager, len), pointer);
        }
        let address = self.cache.word(place);
        self.follow_address(address, place, pointer);
    }

    #[inline]
    pub(super) fn follow_address(&mut self, address: u64, place: u64, pointer: &Pointer) {
        let target = self.target(address);
        if self.source == Source::Static && pointer.rank == Rank::Pointer {
            target.inspect(|target| self.note_if_made_for(place, target.block));
        }
        match target {
            Some(target) if self.is_plain_value(target, pointer) => {
                if let Some(rank) = self.edge(target.block, pointer.label, pointer.rank, None) {
                    self.propose(Visit::one(target.block, pointer.kind), rank);
                }
            }
            Some(target) => self.follow_to(target, place, pointer),
            None if address >> 47 != 0
                && matches!(pointer.rank, Rank::Pointer | Rank::Slot | Rank::Member) =>
            {
                self.guess(address, pointer.label)
            }
            None => {
                if pointer.rank == Rank::Pointer && self.source != Source::Libc {
                    self.note_if_end(address, pointer.label, Rank::InteriorGuess);
                }
                self.note_if_mapped(address, pointer.label, pointer.rank)
            }
        }
    }

    /// Whether a pointer leads to just the one value that its type says, as most do.
    #[inline]
    fn is_plain_value(&mut self, target: Target, pointer: &Pointer) -> bool {
        matches!(pointer.reach, Reach::One | Reach::Loose { .. })
            && target.offset == 0
            && pointer.owners.is_none()
            && {
                let shape = self.shape(pointer.kind);
                target.has_only(shape.size) && shape.header == 0 && !shape.is_polymorphic
            }
    }

    #[inline(never)]
    fn follow_to(&mut self, target: Target, place: u64, pointer: &Pointer) {
        let &Pointer { label, rank, kind, reach, .. } = pointer;
        if let Reach::Drained { .. } = reach {
            self.visit_drained(target, place, pointer);
        }
        let block = self.blocks.all[target.block as usize];
        if matches!(reach, Reach::Loose { .. }) && self.is_arena(target.block) {
            return self.lodge_at(target.start + target.offset, pointer, 0..1);
        } else if !rank.counts_beside(block.reached) && pointer.owners.is_none()
            || target.block == self.from
        {
            if self.source != Source::Leak {
                self.lodge_loosely(target, block.kind, place, pointer);
            }
            return;
        }
        let owners = pointer.owners.map(|it| {
            self.cache
                .number(target.start.wrapping_add(it.field.at), it.field.len)
                .wrapping_add(it.plus)
        });
        match reach {
            // While the value lives, its owners hold the block, or it has leaked.
            Reach::Weak if owners != Some(0) && target.offset == 0 => return,
            // An empty list leads to itself, and a list's last node back to the list.
            Reach::FirstNode if place == target.start + target.offset => return,
            Reach::NextNode if block.claimed < Rank::Unnamed => return,
            Reach::NextNode if target.offset != 0 && block.claimed != Rank::None => return,
            Reach::NextNode if self.fit(target, place, pointer).is_some() => {
                let node = std::mem::replace(&mut self.from, self.anchor);
                let rank = self.edge(target.block, label, rank, None);
                self.from = node;
                return rank.into_iter().for_each(|rank| {
                    self.propose(Visit::node(target.block, kind, self.anchor), rank)
                });
            }
            Reach::Opaque | Reach::Loose { .. } => {
                return self.follow_loosely(target, place, pointer);
            }
            _ => {}
        }
        match self.fit(target, place, pointer) {
            Some(visit) if self.accept(visit, pointer, owners).is_some() => {
                self.follow_further(target, place, pointer, visit);
            }
            Some(_) => {}
            None if matches!(reach, Reach::Alternative) => {}
            None => self.misfit(target, pointer),
        }
    }

    /// Notes the edge of a pointer that fits its block. Gives its rank, if it is the block's best yet.
    pub(super) fn accept(
        &mut self,
        visit: Visit,
        pointer: &Pointer,
        owners: Option<u64>,
    ) -> Option<Rank> {
        if self.source == Source::Stack && pointer.rank <= Rank::LocalOwner && owners.is_none() {
            self.outbid_local(visit, matches!(pointer.reach, Reach::Remainder { .. }));
        }
        let was_claimed = self.blocks.all[visit.block as usize].claimed;
        let rank = self.edge(visit.block, pointer.label, pointer.rank, owners)?;
        self.propose(visit, rank);
        (rank < was_claimed).then_some(rank)
    }

    /// Notes a pointer whose type its block does not bear out: a stale owner finds its address in use
    /// by something else.
    pub(super) fn misfit(&mut self, target: Target, pointer: &Pointer) {
        let rank = match pointer.reach {
            Reach::Task { vtable, poll } => {
                self.note_if_untyped_task(target.block, (vtable, poll));
                pointer.rank
            }
            _ if pointer.rank == Rank::Borrow => Rank::Borrow,
            _ => Rank::Guess,
        };
        if let Some(rank) = self.edge(target.block, pointer.label, rank, None) {
            self.propose(Visit::one(target.block, KindId::UNKNOWN), rank.max(Rank::Unnamed));
        }
    }

    /// Whether one value of `kind` fills the block. Counts before the value are padded to a word.
    pub(super) fn fills(&mut self, target: Target, kind: KindId) -> bool {
        let shape = self.shape(kind);
        let end = shape.header.saturating_add(shape.size);
        target.is_sized(end)
            || shape.is_flexible && end <= target.size
            || shape.header > 0 && end.checked_next_multiple_of(8) == Some(target.size)
    }

    /// The visit that a pointer calls for, if the pointer's type agrees with its block.
    fn fit(&mut self, target: Target, place: u64, pointer: &Pointer) -> Option<Visit> {
        let kind = pointer.kind;
        let shape = self.shape(kind);
        let (header, item) = (shape.header, shape.size);
        // An array of a type that no file defines is scanned whole.
        let capacity = || match target.size.checked_sub(header)? {
            room if item == 0 => Some(room),
            room => (room % item <= target.slack || header > 0).then(|| room / item),
        };
        match pointer.reach {
            Reach::Opaque | Reach::Loose { .. } | Reach::Erased { .. } | Reach::Drained { .. } => {
                None
            }
            Reach::Anywhere => target.one(kind),
            Reach::Alternative => self.alternative(target, kind),
            Reach::Table => {
                let buckets = buckets(target.size, item);
                let control = control_offset(buckets, item);
                (target.offset == control && target.is_sized(control + buckets + GROUP))
                    .then(|| target.values(kind, 0..buckets))?
            }
            _ if target.offset != 0 => None,
            Reach::Whole | Reach::Weak => target.one(kind),
            Reach::One => self.fills(target, kind).then(|| target.one(kind))?,
            // A node may end with its hash.
            Reach::FirstNode | Reach::NextNode => {
                let fits =
                    target.size.checked_sub(header.saturating_add(item))? < 32 + target.slack;
                fits.then_some(Visit::node(target.block, kind, target.block))
            }
            Reach::Filled => target.values(kind, 0..capacity()?),
            Reach::Either { larger } => match [kind, larger].map(|it| self.fills(target, it)) {
                [false, false] => None,
                [true, true] if !self.has_child(target, header + item) => target.one(kind),
                [_, is_larger] => target.one(if is_larger { larger } else { kind }),
            },
            Reach::Slice { .. } | Reach::Ring { .. } | Reach::Remainder { .. } => {
                self.fit_buffer(target, place, pointer, capacity()?)
            }
            Reach::Dynamic { vtable } => {
                let vtable = self.beside(place, vtable);
                let kind = self.trait_object(kind, vtable)?;
                let shape = self.shape(kind);
                (shape.header.saturating_add(shape.size) <= target.size)
                    .then(|| target.one(kind))?
            }
            Reach::Task { vtable, poll } => {
                let table = self.beside(target.start, vtable);
                let poll = self.beside(table, poll);
                self.task(poll)
                    .filter(|&kind| self.fills(target, kind))
                    .and_then(|kind| target.one(kind))
            }
            Reach::Control { value } => {
                let known = self.by_first_word(target).filter(|&kind| self.shape(kind).size > 0);
                let header = self.beside(place, value).wrapping_sub(target.start);
                let fits = header <= MAX_HEADER && header + item <= target.size;
                let layouts = &mut self.knowledge.layouts;
                target.one(known.unwrap_or_else(|| match fits {
                    true => layouts.variant(kind, Variant::Part(header)),
                    false => layouts.kind_of(layouts.block_type(kind).clone(), Recipe::Scanned),
                }))
            }
        }
    }

    /// Whether the word at an offset leads to a node that points back. Rounding can give a tree's leaves
    /// the size of its inner nodes.
    fn has_child(&mut self, node: Target, offset: u64) -> bool {
        let first = self.beside(node.start, offset);
        self.target(first).is_some_and(|child| {
            self.cache.find_word(child.start, child.start + offset, |it| it == node.start).is_some()
        })
    }

    /// The storage holds a small value itself, or else a pointer to it.
    fn follow_erased(&mut self, place: u64, (manager, len): (u64, u64), pointer: &Pointer) {
        let manager = self.beside(place, manager);
        if manager == 0 {
            return;
        }
        let address = self.cache.word(place);
        let Some([boxed, inline]) = self.erased(manager) else {
            return self.scan(place..place.saturating_add(len), pointer.label);
        };
        match self.target(address).filter(|&it| it.offset == 0 && self.fills(it, boxed)) {
            Some(target) => self.follow_to(
                target,
                place,
                &Pointer { kind: boxed, reach: Reach::One, ..*pointer },
            ),
            None if self.shape(inline).size <= len => self.enter(place, inline, pointer.label),
            None => self.guess(address, pointer.label),
        }
    }
}
