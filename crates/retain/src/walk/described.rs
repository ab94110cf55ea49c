//! Carries out the parts of descriptions.

use super::pointers::{MISSING, Target};
use super::{Source, Visit, Walker};
use crate::layout::{Action, Extent, Formula, Plan, Pointer, Reach, Scope, Trust, Variant};
use rustc_hash::FxHashSet;
use std::ops::Range;

impl Walker<'_> {
    /// Gives nothing if the formula needs a field that the compiler has dropped from a local.
    fn evaluate(&mut self, formula: &Formula, scope: &Scope) -> Option<u64> {
        let is_local = self.source == Source::Stack;
        formula.evaluate(scope, &mut |address, len| {
            Some(self.cache.number(address, len))
                .filter(|&it| !is_local || len < 8 || it != MISSING)
        })
    }

    fn evaluate_or(&mut self, formula: &Option<Formula>, scope: &Scope, usual: u64) -> Option<u64> {
        formula.as_ref().map_or(Some(usual), |it| self.evaluate(it, scope))
    }

    pub(super) fn carry_out(&mut self, plan: &Plan, base: u64) {
        let Some(root) = plan.root.as_ref().filter(|_| self.source != Source::Leak) else {
            return self.repeat(plan, base);
        };
        let outer = (
            self.from,
            self.source,
            self.floor,
            self.value.clone(),
            std::mem::take(&mut self.guests.prefix),
        );
        self.root(Source::Static, |this| this.repeat(plan, base), || root.clone());
        (self.from, self.source, self.floor, self.value, self.guests.prefix) = outer;
    }

    fn repeat(&mut self, plan: &Plan, base: u64) {
        let mut scope = Scope { base, ..Scope::default() };
        let times =
            self.evaluate_or(&plan.repeat, &scope, 1).filter(|&it| it <= self.guests.max_items);
        for index in 0..times.unwrap_or(0) {
            scope.index = index;
            if self.evaluate_or(&plan.condition, &scope, 1).is_some_and(|it| it != 0)
                && let Some(it @ 1..) = self.evaluate(&plan.address, &scope)
            {
                match plan.next.is_empty() {
                    true => self.act(&plan.action, Scope { it, ..scope }),
                    false => self.traverse(plan, Scope { it, ..scope }),
                }
            }
        }
    }

    fn traverse(&mut self, plan: &Plan, mut scope: Scope) {
        const MAX_FANOUT: u64 = 1 << 12;
        let mut seen = FxHashSet::from_iter([0]);
        seen.extend(self.evaluate_or(&plan.until, &scope, 0));
        let mut pending = vec![scope.it];
        while let Some(it) = pending.pop().filter(|_| seen.len() as u64 <= self.guests.max_items) {
            if !seen.insert(it) {
                continue;
            }
            (scope.it, scope.size) = (it, self.target(it).map_or(0, |it| it.size));
            self.act(&plan.action, scope);
            for index in 0..self.evaluate_or(&plan.fanout, &scope, 1).unwrap_or(0).min(MAX_FANOUT) {
                pending.extend(
                    plan.next.iter().filter_map(|it| self.evaluate(it, &Scope { index, ..scope })),
                );
            }
        }
    }

    fn act(&mut self, action: &Action, scope: Scope) {
        match action {
            Action::Nothing => {}
            Action::Use(Extent { len, capacity, .. }) => {
                let capacity = capacity.as_ref().map(|it| self.evaluate(it, &scope).unwrap_or(0));
                if let Some(len) =
                    self.evaluate_or(len, &scope, 0).filter(|_| self.source != Source::Leak)
                {
                    self.note_use(scope.it, len, capacity);
                }
            }
            Action::Hold { extent, stride, steps } => {
                let start = self.evaluate_or(&extent.start, &scope, scope.it).unwrap_or(0);
                for index in self.runs_in_use(extent, &scope).into_iter().flatten().flatten() {
                    self.run(steps, start.wrapping_add(index.wrapping_mul(*stride)));
                }
            }
            Action::Follow { pointer, extent: Some(extent), in_arena } => {
                self.follow_items(pointer, extent, *in_arena, scope);
            }
            Action::Follow { pointer, in_arena: true, .. } => {
                self.follow_in_arena(scope.it, pointer)
            }
            Action::Follow { pointer, .. } => self.follow_address(scope.it, 0, pointer),
        }
    }

    /// The runs of an array's items that are in use.
    fn runs_in_use(&mut self, extent: &Extent, scope: &Scope) -> Option<Vec<Range<u64>>> {
        let all = self.items_in_use(extent, scope).filter(|it| it.end <= self.guests.max_items)?;
        let Some(live) = &extent.live else { return Some(vec![all]) };
        let mut runs: Vec<Range<u64>> = Vec::new();
        for index in all.filter(|&index| {
            self.evaluate(live, &Scope { index, ..*scope }).is_some_and(|it| it != 0)
        }) {
            match runs.last_mut().filter(|run| run.end == index) {
                Some(run) => run.end += 1,
                None => runs.push(index..index + 1),
            }
        }
        Some(runs)
    }

    fn items_in_use(&mut self, extent: &Extent, scope: &Scope) -> Option<Range<u64>> {
        let len = self.evaluate_or(&extent.len, scope, 1)?;
        Some(self.evaluate_or(&extent.skip, scope, 0)?.min(len)..len)
    }

    fn follow_items(
        &mut self,
        pointer: &Pointer,
        extent: &Extent,
        in_arena: bool,
        mut scope: Scope,
    ) {
        /// A node may end with its hash, or with padding.
        const MAX_SLACK: u64 = 32;
        let (target, stride) = (self.target(scope.it), self.shape(pointer.kind).size.max(1));
        scope.size = target.map_or(0, |it| it.size);
        let Some(start) = self.evaluate_or(&extent.start, &scope, scope.it) else { return };
        let own = target
            .filter(|it| it.block != self.from && (it.start..=it.start + it.size).contains(&start));
        let bytes = own.map_or(0, |it| it.start + it.size - start);
        scope.room = bytes / stride;
        let capacity = extent.capacity.as_ref().and_then(|it| self.evaluate(it, &scope));
        let items = self.items_in_use(extent, &scope);
        let fits = |it: &Target| match capacity {
            _ if items.as_ref().is_some_and(|items| items.end > scope.room) => false,
            _ if in_arena && it.offset > 8 => false,
            Some(capacity) => {
                capacity == scope.room
                    || capacity < scope.room
                        && it.has_capacity(start - it.start + capacity * stride)
            }
            None => {
                !in_arena
                    || items
                        .as_ref()
                        .is_none_or(|items| bytes - items.end * stride < MAX_SLACK + it.slack)
            }
        };
        match own.filter(fits) {
            Some(target) => {
                self.follow_own_items(target, start - target.start, pointer, extent, &scope)
            }
            None if in_arena => {
                target.inspect(|&it| self.borrow_arena(it, pointer));
                for items in self.runs_in_use(extent, &scope).into_iter().flatten() {
                    self.lodge_at(start, pointer, items);
                }
            }
            None => _ = target.inspect(|&it| self.misfit(it, pointer)),
        }
    }

    fn follow_own_items(
        &mut self,
        target: Target,
        header: u64,
        pointer: &Pointer,
        extent: &Extent,
        scope: &Scope,
    ) {
        let layouts = &mut self.knowledge.layouts;
        if !matches!(pointer.reach, Reach::Filled) {
            self.accept(Visit::one(target.block, pointer.kind), pointer, None);
            return;
        }
        let kind = if header == 0 {
            pointer.kind
        } else {
            layouts.variant(pointer.kind, Variant::Array(header, Trust::Sure))
        };
        let visit = match self.items_in_use(extent, scope) {
            Some(items) if extent.live.is_none() => target.values(kind, items),
            Some(_) if !pointer.rank.is_guess() => target.values(kind, 0..0),
            _ => self.all_of(target, kind, header, Trust::Uncounted),
        };
        let Some(visit) = visit else { return };
        if self.accept(visit, pointer, None).is_some() && extent.live.is_some() && visit.count == 0
        {
            let runs = self.runs_in_use(extent, scope).unwrap_or_default();
            let unused = scope.room.saturating_sub(runs.iter().map(|it| it.end - it.start).sum());
            let stride = self.shape(kind).size;
            self.spare.set_scattered(target.block, unused * stride);
            self.due.extend(runs.into_iter().filter_map(|items| target.values(kind, items)));
        }
    }
}
