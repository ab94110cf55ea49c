//! *Guests*: values that lie in an arena, or in other memory that is not theirs. A guest's pointers
//! count as those of whoever points to it.

use super::pointers::Target;
use super::{Visit, Walker, label_of};
use crate::blocks::Blocks;
use crate::layout::{KindId, Label, Pointer, Rank, Reach, Recipe, Scanned, Trust, Variant};
use costscope_model::RetainerKind;
use rustc_hash::FxHashSet;
use std::ops::Range;

struct Guest {
    address: u64,
    kind: KindId,
    items: Range<u64>,
    prefix: u32,
}

pub(super) struct Guests {
    /// The label of the way to the guest that is being visited, or 0.
    pub prefix: u32,
    is_visiting: bool,
    pending: Vec<Guest>,
    seen: FxHashSet<(u64, KindId)>,
    /// Typed pointers into blocks that may yet turn out to be arenas: the edge, address and kind.
    lodgers: Vec<(usize, u64, KindId)>,
    /// The most items that a container can have. One with more is stale.
    pub max_items: u64,
    /// How many more guests may be visited. Stale words could make up any number.
    budget: u64,
}

impl Guests {
    pub fn new(blocks: &Blocks) -> Self {
        /// For what lies in statics, on stacks and in the program's own mappings.
        const OUTSIDE_THE_HEAP: u64 = 1 << 16;
        let bytes =
            (0..blocks.len() as u32).fold(0u64, |sum, it| sum.saturating_add(blocks.size(it)));
        let (max_items, (pending, seen, lodgers)) =
            (bytes / 8 + OUTSIDE_THE_HEAP, Default::default());
        Self {
            prefix: 0,
            is_visiting: false,
            pending,
            seen,
            lodgers,
            max_items,
            budget: 4 * max_items,
        }
    }
}

impl Walker<'_> {
    /// Whether a block of kind `host` has a value of kind `kind` at an offset, by its own type.
    fn explains(&mut self, host: KindId, offset: u64, kind: KindId) -> bool {
        let (shape, layouts) = (self.shape(host).clone(), &mut self.knowledge.layouts);
        let Some(((outer, _), (inner, _))) = layouts.value_type(host).zip(layouts.value_type(kind))
        else {
            return shape.scanned != Scanned::All;
        };
        let mut offset = offset.wrapping_sub(shape.header);
        if matches!(layouts.recipe(host), Recipe::Elements { .. }) {
            offset %= shape.size.max(1);
        }
        shape.scanned != Scanned::All
            && offset < shape.size
            && *(self.discovered.members.entry((host, offset, kind)))
                .or_insert_with(|| layouts.types.has_at(outer, offset, inner))
    }

    /// Visits what a typed pointer leads to in a block of kind `host`, if that has no such value there.
    /// It may be a pool, or have several structs side by side. In another block, the pointer may dangle.
    pub(super) fn lodge_loosely(
        &mut self,
        target: Target,
        host: KindId,
        place: u64,
        pointer: &Pointer,
    ) -> Option<()> {
        /// How many are looked at, of an array of pointers with no known count.
        const FEW: u64 = 4;
        let (Reach::Loose { used }, shape) = (pointer.reach, self.shape(pointer.kind).clone())
        else {
            return None;
        };
        let room = (target.size - target.offset).checked_div(shape.size)?;
        let may_hold = room > 0 && target.offset > 0 && !shape.steps.is_empty();
        let is_pointer =
            matches!(pointer.rank, Rank::Owner | Rank::Pointer | Rank::Slot | Rank::Member);
        (may_hold && is_pointer && !self.explains(host, target.offset, pointer.kind))
            .then_some(())?;
        let count = used
            .map(|it| self.cache.number(place.wrapping_add(it.at), it.len))
            .filter(|&it| it <= room);
        let count =
            count.or((!self.knowledge.layouts.is_record(pointer.kind)).then_some(room.min(FEW)));
        let mut kind = count.map_or(pointer.kind, |_| {
            self.variant(pointer.kind, Variant::Array(0, Trust::Uncounted))
        });
        if target.block != self.from || pointer.rank.is_guess() || count.is_some() {
            kind = self.variant(kind, Variant::Guess);
        }
        self.lodge(target.start + target.offset, kind, pointer.label, 0..count.unwrap_or(1));
        Some(())
    }

    /// Follows a pointer to one value, or to bytes, which may lie in memory that is not theirs.
    pub(super) fn follow_in_arena(&mut self, address: u64, pointer: &Pointer) {
        let is_value = matches!(pointer.reach, Reach::Loose { .. });
        match self.target(address).filter(|it| it.block != self.from) {
            // Without a size to check, this may be the first item in an arena, which then owns it.
            Some(Target { offset: 0, .. }) if !is_value => {
                self.follow_address(
                    address,
                    0,
                    &Pointer { rank: pointer.rank.max(Rank::Pointer), ..*pointer },
                );
            }
            Some(Target { offset: 0, .. }) => self.follow_address(address, 0, pointer),
            target => {
                target.inspect(|&it| self.borrow_arena(it, pointer));
                if is_value {
                    self.lodge_at(address, pointer, 0..1);
                }
            }
        }
    }

    /// Notes the block that a container's items lie in. If nothing owns it, it is taken for an arena.
    pub(super) fn borrow_arena(&mut self, target: Target, pointer: &Pointer) {
        if let Some(rank) = self.edge(target.block, pointer.label, Rank::Borrow, None) {
            let visit = Visit::one(target.block, self.knowledge.layouts.guessed_arena());
            self.propose(visit, rank);
        }
    }

    pub(super) fn is_arena(&self, block: u32) -> bool {
        let (layouts, kind) = (&self.knowledge.layouts, self.blocks.all[block as usize].kind);
        *layouts.recipe(kind) == Recipe::Arena && !layouts.block_type(kind).is_guess
    }

    /// Remembers the latest edge, which is that of a pointer to a value inside a block.
    pub(super) fn note_lodger(&mut self, target: Target, kind: KindId) {
        const MIN_ARENA: u64 = 256;
        if target.size >= MIN_ARENA && self.knowledge.layouts.is_record(kind) {
            self.guests.lodgers.push((self.edges.len() - 1, target.start + target.offset, kind));
        }
    }

    /// Visits the values that raw pointers led to before their blocks were known as arenas.
    pub(super) fn visit_lodgers(&mut self) {
        while let Some((edge, address, kind)) = self.guests.lodgers.pop() {
            let edge = self.edges[edge];
            if self.is_arena(edge.to) {
                self.from = edge.from;
                self.lodge(address, kind, label_of(edge.label), 0..1);
                self.settle(Rank::Unnamed);
            }
        }
    }

    /// Visits the guests that a pointer leads to, if they end before their block does.
    pub(super) fn lodge_at(&mut self, address: u64, pointer: &Pointer, items: Range<u64>) {
        let len = items.end.saturating_mul(self.shape(pointer.kind).size);
        if self.target(address).is_none_or(|it| len <= it.size - it.offset) {
            let is_guess = pointer.rank.is_guess() && pointer.rank != Rank::Borrow;
            let kind = if is_guess {
                self.knowledge.layouts.variant(pointer.kind, Variant::Guess)
            } else {
                pointer.kind
            };
            self.lodge(address, kind, pointer.label, items);
        }
    }

    /// Visits guests, unless that has been done.
    pub(super) fn lodge(
        &mut self,
        address: u64,
        mut kind: KindId,
        mut label: u32,
        items: Range<u64>,
    ) {
        if self.shape(kind).is_polymorphic
            && let Some(dynamic) = self.dynamic_kind(address, 0)
        {
            let layouts = &mut self.knowledge.layouts;
            kind = if layouts.block_type(kind).is_guess {
                layouts.variant(dynamic, Variant::Guess)
            } else {
                dynamic
            };
            let thunk = self.shape(kind).role.clone().filter(|it| it.kind == RetainerKind::Thunk);
            let labels = &mut self.knowledge.layouts.labels;
            label = labels.number(Label {
                via: thunk.or(labels[label].via.clone()),
                ..labels[label].clone()
            });
        }
        let first = address.wrapping_add(items.start.wrapping_mul(self.shape(kind).size));
        if !items.is_empty()
            && !self.shape(kind).steps.is_empty()
            && self.guests.seen.insert((first, kind))
        {
            self.visit_guest(address, kind, label, items);
        }
    }

    /// Visits a value that lies inside the current one.
    pub(super) fn enter(&mut self, address: u64, kind: KindId, label: u32) {
        self.visit_guest(address, kind, label, 0..1);
    }

    pub(super) fn guest_label(&mut self, label: u32) -> u32 {
        self.knowledge.layouts.join(self.guests.prefix, label, false)
    }

    fn visit_guest(&mut self, address: u64, kind: KindId, label: u32, items: Range<u64>) {
        let prefix = self.knowledge.layouts.join(self.guests.prefix, label, true);
        self.guests.pending.push(Guest { address, kind, items, prefix });
        if std::mem::replace(&mut self.guests.is_visiting, true) {
            return;
        }
        let value = std::mem::replace(&mut self.value, 0..0);
        while let Some(Guest { address, kind, items, prefix }) = self.guests.pending.pop() {
            let Some(budget) = self.guests.budget.checked_sub(items.end - items.start) else {
                continue;
            };
            (self.guests.budget, self.guests.prefix) = (budget, prefix);
            let shape = self.shape(kind).clone();
            for index in items {
                self.run(
                    &shape.steps,
                    address.wrapping_add(shape.header).wrapping_add(index.wrapping_mul(shape.size)),
                );
            }
        }
        (self.value, self.guests.prefix, self.guests.is_visiting) = (value, 0, false);
    }
}
