//! Raw pointers, which may lead to a value, an array, a prefix, or a link inside something larger.

use super::by_site::MAX_ITEM;
use super::pointers::Target;
use super::{Source, Visit, Walker};
use crate::layout::{KindId, Pointer, Rank, Reach, Recipe, Trust, Variant};
use crate::sites::{Candidate, MAX_HEADER, Site};

impl Walker<'_> {
    /// Whether a wrapper may have put a header in front. With no stack to tell, only a size is taken for one.
    fn is_wrapped(&mut self, target: Target) -> bool {
        if self.blocks.has_stack(target.block) {
            return self.site(target.block).is_wrapped;
        }
        matches!(target.offset, 8 | 16)
            && target.is_sized(self.cache.word(target.start).saturating_add(target.offset))
    }

    /// As `fills`, for a raw pointer, which may also lead to a short array.
    pub(super) fn is_all_of(&mut self, target: Target, kind: KindId) -> bool {
        let is_record = self.knowledge.layouts.is_record(kind);
        self.fills(target, kind)
            && (is_record || target.slack == 0 || target.has_only(self.shape(kind).size))
    }

    /// The visit for a typed pointer to the start of a block, or to just past a wrapper's header.
    fn at_start(
        &mut self,
        target: Target,
        kind: KindId,
        site: &Site,
        has_count: bool,
    ) -> Option<Visit> {
        let (layouts, header) = (&self.knowledge.layouts, target.offset);
        let ty = layouts.value_type(kind).map(|it| it.0);
        let name = ty.map(|ty| self.knowledge.layouts.types.get(ty).name.clone());
        let mut proven = site.candidates.iter().filter(|it| it.is_proven && it.header == header);
        let first = proven.next().filter(|it| it.ty.record().is_some());
        let is_confirmed = first.is_some_and(|it| Some(&it.ty.name) == name.as_ref());
        if let Some(larger) = first.filter(|it| !is_confirmed && it.ty.size > self.shape(kind).size)
        {
            return self.starting(target, larger.kind, header, false);
        }
        let is_vouched = has_count || is_confirmed && self.shape(kind).is_bare();
        self.ending(target, kind, header)
            .or_else(|| self.starting(target, kind, header, is_vouched))
    }

    /// With no stack to tell, a value is taken for its block's own if it follows a header that is small beside
    /// it or that a described type is known for, or if it starts with a pointer to the block.
    fn seems_to_head(&mut self, target: Target, kind: KindId) -> bool {
        let (shape, address) = (self.shape(kind).clone(), target.start + target.offset);
        !self.blocks.has_stack(target.block)
            && (target.offset
                <= MAX_HEADER.min(if shape.is_described() { u64::MAX } else { shape.size / 8 })
                || self.beside(address, 0) == target.start)
    }

    /// The visit for a typed pointer into a block, if the block's site explains what is there.
    fn within(&mut self, target: Target, kind: KindId, site: &Site) -> Option<Visit> {
        let (ty, _) = self.knowledge.layouts.value_type(kind)?;
        let ty = self.knowledge.layouts.types.get(ty);
        let is_confirmed =
            site.inner.iter().any(|it| it.name == ty.name) || self.seems_to_head(target, kind);
        if is_confirmed && ty.record().is_some() && target.offset + ty.size <= target.size {
            return target.one(self.variant(kind, Variant::Part(target.offset)));
        }
        self.partly_by_site(target, site)
            .filter(|it| !self.knowledge.layouts.block_type(it.kind).is_guess)
    }

    /// The visit to a block that its site has shown to be of this kind.
    pub(super) fn alternative(&mut self, target: Target, kind: KindId) -> Option<Visit> {
        let (site, name) = (self.site(target.block), self.knowledge.layouts.name(kind).to_owned());
        let is_same = |it: &&Candidate| {
            it.header == target.offset && self.knowledge.layouts.name(it.kind) == name
        };
        site.candidates.iter().filter(|it| it.is_proven).find(is_same)?;
        Some(self.loose(target, kind, false)?.0)
    }

    /// The visit that a raw pointer calls for, and whether the pointer leads to the block's own value.
    pub(super) fn loose(
        &mut self,
        target: Target,
        kind: KindId,
        has_count: bool,
    ) -> Option<(Visit, bool)> {
        let shape = self.shape(kind);
        let (size, is_polymorphic) = (shape.size, shape.is_polymorphic);
        if is_polymorphic && let Some(kind) = self.by_first_word(target) {
            return Some((target.one(kind)?, true));
        } else if target.offset == 0 && self.is_all_of(target, kind) {
            return Some((target.one(kind)?, true));
        }
        // `new[]` puts the count in front of values that have destructors.
        let count = matches!(target.offset, 8 | 16)
            .then(|| self.cache.word(target.start + target.offset - 8));
        let site = self.site(target.block);
        let is_counted = |count: &u64| {
            *count > 0 && target.is_sized(count.saturating_mul(size).saturating_add(target.offset))
        };
        if let Some(count) = count.filter(|it| size > 1 && is_counted(it)) {
            let kind = self.variant(kind, Variant::Array(target.offset, Trust::Sure));
            return Some((target.values(kind, 0..count)?, true));
        } else if let Some(whole) = self.wholly_by_site(target, &site) {
            return Some((whole, true));
        }
        let is_past_header = self.is_wrapped(target)
            && target.offset <= MAX_HEADER
            && target.offset.is_multiple_of(8)
            && !site
                .candidates
                .iter()
                .any(|it| it.is_proven && it.ty.record().is_some() && it.header < target.offset);
        match target.offset == 0 || is_past_header {
            true => Some((self.at_start(target, kind, &site, has_count)?, true)),
            false => Some((self.within(target, kind, &site)?, false)),
        }
    }

    pub(super) fn follow_loosely(&mut self, target: Target, place: u64, pointer: &Pointer) {
        let &Pointer { label, kind, .. } = pointer;
        let found = match pointer.reach {
            Reach::Loose { used } => self.loose(target, kind, used.is_some()),
            // A pointer to text names its block, unless it points into the middle of something else.
            _ if target.offset == 0 => {
                target.one(kind).zip(Some(pointer.rank == Rank::Owner && kind != KindId::UNKNOWN))
            }
            _ if target.offset <= MAX_HEADER && self.is_wrapped(target) => {
                let is_text = !self
                    .site(target.block)
                    .candidates
                    .iter()
                    .any(|it| it.is_proven && it.ty.record().is_some());
                target.one(kind).zip(is_text.then_some(false))
            }
            _ => None,
        };
        let (mut visit, is_own) =
            found.unwrap_or((Visit::one(target.block, KindId::UNKNOWN), false));
        // Text in the middle of a record is only viewed, so a pointer to the record is the better way.
        let is_view =
            found.is_none() && matches!(pointer.reach, Reach::Opaque) && kind != KindId::UNKNOWN;
        let rank = if is_view { pointer.rank.max(Rank::Slot) } else { pointer.rank };
        let rank = self.edge(target.block, label, rank, None);
        if !is_own && matches!(pointer.reach, Reach::Loose { .. }) && self.source != Source::Leak {
            rank.inspect(|_| self.note_lodger(target, kind));
            let block = self.blocks.all[target.block as usize];
            let host = if block.claimed < Rank::Unnamed { block.kind } else { visit.kind };
            if self.lodge_loosely(target, host, place, pointer).is_some()
                && visit.kind == KindId::UNKNOWN
                && target.size > MAX_ITEM
            {
                visit.kind = self.knowledge.layouts.guessed_arena();
            }
        }
        let Some(rank) = rank else { return };
        if let Reach::Loose { used: used @ Some(_) } = pointer.reach
            && let &Recipe::Elements { trust: Trust::Uncounted, header, .. } =
                self.knowledge.layouts.recipe(visit.kind)
            && is_own
            && rank < self.blocks.all[target.block as usize].claimed
        {
            let (owner, stride) =
                (std::mem::replace(&mut self.from, target.block), self.shape(visit.kind).size);
            let used = self.count_in_use(
                place,
                used,
                (target.start + header, stride, visit.count.into()),
                0,
            );
            self.from = owner;
            if let Some(count) = used {
                let kind = self.variant(visit.kind, Variant::Array(header, Trust::Sure));
                visit = Visit { kind, count: count as u32, ..visit };
            }
        }
        self.propose(visit, if is_own { rank } else { rank.max(Rank::Unnamed) });
    }
}
