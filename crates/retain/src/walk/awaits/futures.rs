//! Following one of Rust's futures down to all that it awaits.

use super::plans::{Captured, Fields, Part, Plan, Planner, State};
use super::{Chain, MAX_DEPTH};
use crate::types::TypeRef;
use crate::walk::Walker;
use costscope_model::{PointId, fold_siblings};

/// How deep values may lie in each other, whether or not they are futures.
const MAX_NESTING: u16 = 500;

/// The way down from one task's future.
pub struct Descent<'a> {
    pub chain: Chain,
    /// Where the outermost async function begins, past those of the runtime, and whether it has
    /// yet to start.
    pub first: Option<(PointId, bool)>,
    is_first_final: bool,
    /// How many suspended async functions have been met.
    pub suspended: usize,
    /// How many more values may be looked at. Damaged memory can lead round in circles.
    budget: &'a mut u64,
}

impl<'a> Descent<'a> {
    pub fn new(budget: &'a mut u64) -> Self {
        Self { chain: Chain::default(), first: None, is_first_final: false, suspended: 0, budget }
    }
}

/// What the way to a value says of it.
#[derive(Clone, Copy)]
struct Place {
    address: u64,
    depth: u8,
    nesting: u16,
    is_future: bool,
    /// Whether a future here is surely polled. One that a hand-written future has may only be kept.
    is_polled: bool,
    /// Whether the chain's last link is a function that awaits only this.
    is_awaited: bool,
}

impl Place {
    fn of(self, part: Part) -> Self {
        Self { address: self.address.wrapping_add(part.at), is_future: part.is_future, ..self }
    }

    fn below(self, is_polled: bool) -> Self {
        Self { depth: self.depth + 1, is_polled, is_awaited: false, ..self }
    }
}

impl Walker<'_> {
    pub(super) fn planner(&mut self) -> Planner<'_> {
        Planner { types: &mut self.knowledge.layouts.types, known: &mut self.knowledge.awaits }
    }

    pub(super) fn descend_from(&mut self, address: u64, ty: TypeRef, descent: &mut Descent) {
        let place = Place {
            address,
            depth: 0,
            nesting: 0,
            is_future: true,
            is_polled: true,
            is_awaited: false,
        };
        self.descend(place, ty, descent);
        // Futures that lie side by side with nothing above them need a root.
        let links = &mut descent.chain.links;
        if links.iter().skip(1).any(|it| it.depth == 0) {
            links.iter_mut().for_each(|it| it.depth += 1);
            descent.chain.push(0, self.planner().named(ty, false));
            descent.chain.links.rotate_right(1);
        }
    }

    fn ends_in_same_function(&self, chain: &Chain, point: PointId) -> bool {
        let name = |point: PointId| &self.knowledge.awaits.points[point.0].name;
        chain.links.last().is_some_and(|last| name(last.point) == name(point))
    }

    /// Reads a pointer, and counts its block as the task's if it leads to the start of one.
    fn box_at(&mut self, place: u64, descent: &mut Descent) -> u64 {
        let address = self.cache.word(place);
        let block = self.blocks.find(address).filter(|it| it.1 == 0);
        descent.chain.blocks.extend(block.map(|it| it.0));
        address
    }

    fn behind(&mut self, closure: u64, Captured { at, pointers }: Captured) -> u64 {
        (0..pointers).fold(closure.wrapping_add(at), |place, _| self.cache.word(place))
    }

    fn descend(&mut self, mut place: Place, ty: TypeRef, descent: &mut Descent) {
        if *descent.budget == 0 || place.depth >= MAX_DEPTH || place.nesting >= MAX_NESTING {
            return;
        }
        (*descent.budget, place.nesting) = (*descent.budget - 1, place.nesting + 1);
        let base = place.address;
        match &*self.planner().plan(ty) {
            Plan::Nothing => self.descend_fields(place, (ty, &Fields::default()), descent),
            Plan::Fields(fields) => self.descend_fields(place, (ty, fields), descent),
            Plan::Async { tag, start, is_runtimes, is_block, states } => {
                let tag = self.cache.number(base.wrapping_add(tag.at), tag.len);
                let state = states.iter().find(|it| it.0 == tag).map(|it| &it.1);
                if !descent.is_first_final {
                    descent.is_first_final = !is_runtimes;
                    descent.first = Some((*start, matches!(state, Some(State::Unresumed))));
                }
                if let Some(&State::Suspended { point, awaited }) = state {
                    descent.suspended += 1;
                    // `#[instrument]` makes a function await its own body, whose line says more.
                    if *is_block
                        && place.is_awaited
                        && self.ends_in_same_function(&descent.chain, point)
                    {
                        descent.chain.links.pop();
                        place.depth -= 1;
                    }
                    descent.chain.push(place.depth, point);
                    let below = Place { is_awaited: true, ..place.below(true) };
                    awaited.inspect(|&it| self.descend(below.of(it), it.ty, descent));
                }
            }
            &Plan::Pointer { to } => {
                let address = self.box_at(base, descent);
                self.descend(Place { address, ..place }, to, descent);
            }
            &Plan::Dynamic { at, vtable, is_future } => {
                let vtable = self.beside(base, vtable);
                if let Some(ty) = self.implementor_id(vtable) {
                    let address = self.box_at(base.wrapping_add(at), descent);
                    self.descend(Place { address, is_future, ..place }, ty, descent);
                }
            }
            &Plan::Items { at, len, item, stride } => {
                let len = self.beside(base, len);
                let first = self.box_at(base.wrapping_add(at), descent);
                // A length is believed only as far as the items' block goes.
                let room = self.target(first).map_or(0, |it| it.size - it.offset);
                let start = descent.chain.links.len();
                for index in 0..len.min(room / stride.max(1)).min(*descent.budget) {
                    let address = first + index * stride;
                    self.descend(
                        Place { address, is_future: false, is_awaited: false, ..place },
                        item,
                        descent,
                    );
                }
                fold_siblings(&mut descent.chain.links, start);
            }
            &Plan::List { head, next, future } => {
                let (mut address, start) = (self.beside(base, head), descent.chain.links.len());
                while let Some(node) = self.target(address).filter(|_| *descent.budget > 0) {
                    *descent.budget -= 1;
                    descent.chain.blocks.push(node.block);
                    self.descend(
                        Place { address, is_awaited: false, ..place }.of(future),
                        future.ty,
                        descent,
                    );
                    address = self.beside(address, next);
                }
                fold_siblings(&mut descent.chain.links, start);
            }
            Plan::Macro { point, tuple, branches, disabled } => {
                descent.chain.push(place.depth, *point);
                let place = Place { address: self.behind(base, *tuple), ..place.below(true) };
                let disabled = disabled.map_or(0, |(captured, len)| {
                    let address = self.behind(base, captured);
                    self.cache.number(address, len)
                });
                for (index, &branch) in (0..).zip(branches) {
                    if disabled.checked_shr(index).unwrap_or(0) & 1 == 0 {
                        self.descend(place.of(branch), branch.ty, descent);
                    }
                }
            }
        }
    }

    fn descend_fields(
        &mut self,
        mut place: Place,
        (ty, fields): (TypeRef, &Fields),
        descent: &mut Descent,
    ) {
        let is_link = !fields.is_transparent && (fields.has_poll || place.is_future);
        let (link, suspended) = (descent.chain.links.len(), descent.suspended);
        if is_link {
            descent.chain.push(place.depth, self.planner().named(ty, !place.is_polled));
            place = place.below(place.is_polled && fields.polls_all);
        }
        let tag = fields.tag.map(|it| self.cache.number(place.address.wrapping_add(it.at), it.len));
        let case = fields.cases.iter().find(|it| Some(it.0) == tag);
        let parts = case.map_or(&fields.otherwise, |it| &it.1);
        place.is_awaited &= parts.len() == 1;
        for &part in parts {
            let is_future = part.is_future || fields.passes_on && place.is_future;
            self.descend(Place { is_future, ..place.of(part) }, part.ty, descent);
        }
        // Only a poll can have brought a function within to an await.
        if is_link && descent.suspended > suspended {
            descent.chain.links[link].point = self.planner().named(ty, false);
        }
    }
}
