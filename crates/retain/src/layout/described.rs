//! Compiles a type by its description.

use super::compile::{Compiler, Spot};
use super::formula::{Binder, Bound, Formula};
use super::names::short_type;
use super::{Action, Extent, Items, Label, Plan, Rank, Reach, Recipe, Step, Trust};
use crate::descriptions::{Contents, Description, Expression, Part, Verb};
use crate::types::Ty;
use costscope_binary::Form;
use costscope_model::{Retainer, RetainerKind};

/// A part's expressions, bound to one container.
struct BoundPart {
    plan: Plan,
    extent: Extent,
    item: Option<Ty>,
    /// What the part's pointer leads to, by its own type.
    pointee: Option<Ty>,
    buckets: Option<Formula>,
}

fn bind(binder: &mut Binder, Part { verb, subject, keys }: &Part) -> Bound<BoundPart> {
    let (address, pointee) = match verb {
        Verb::Ignores => (Formula::Constant(0), None),
        Verb::Holds => binder.place(subject).map(|(address, ty)| (address, Some(ty)))?,
        _ => binder.pointer(subject)?,
    };
    binder.it = pointee.clone();
    let mut pointer =
        |it: &Option<Expression>| it.as_ref().map(|it| binder.pointer(it)).transpose();
    let (items, until, buckets) =
        (pointer(&keys.items)?, pointer(&keys.until)?, pointer(&keys.buckets)?);
    let item = match &keys.item {
        Some(item) => binder.ty(item)?,
        None => items.as_ref().and_then(|it| it.1.clone()).or(pointee.clone()),
    };
    let next = keys.next.iter().map(|it| Ok(binder.pointer(it)?.0)).collect::<Bound<_>>()?;
    let mut number = |it: &Option<Expression>| it.as_ref().map(|it| binder.number(it)).transpose();
    let extent = Extent {
        start: items.map(|it| it.0),
        skip: number(&keys.skip)?,
        len: number(&keys.len)?,
        capacity: number(&keys.capacity)?,
        live: number(&keys.live)?,
    };
    let plan = Plan {
        repeat: number(&keys.repeat)?,
        condition: number(&keys.condition)?,
        address,
        next,
        fanout: number(&keys.fanout)?,
        until: until.map(|it| it.0),
        root: keys.tasks.as_ref().map(|name| Retainer::new(RetainerKind::Tasks, name)),
        action: Action::Nothing,
    };
    Ok(BoundPart { plan, extent, item, pointee, buckets: buckets.map(|it| it.0) })
}

impl Plan {
    fn once(address: Formula) -> Self {
        let (repeat, condition, next, fanout, until, root) = Default::default();
        Self { repeat, condition, address, next, fanout, until, root, action: Action::Nothing }
    }

    fn is_plain(&self) -> bool {
        self.repeat.is_none() && self.condition.is_none() && self.next.is_empty()
    }

    /// The offset of the plan's pointer, if it follows just one that lies in the container.
    fn field(&self) -> Option<u64> {
        if let (true, Some(&Formula::Base(at))) = (self.is_plain(), self.address.loaded_from()) {
            Some(at)
        } else {
            None
        }
    }
}

/// Whether a C++ container has an allocator of its own, which may put its blocks inside others.
fn has_allocator(ty: &Ty) -> bool {
    ty.rust.is_none() && ty.name.contains("lloc") && short_type(&ty.name).contains("lloc")
}

impl Compiler<'_> {
    /// Compiles a type by the first description that fits it, if there is one.
    pub(super) fn described(&mut self, ty: &Ty, spot: &Spot) -> Option<()> {
        let all = self.types().descriptions.clone();
        for index in self.layouts.descriptions_of(ty).iter().copied() {
            let description = &all.0[index];
            let (types, aliases) = (self.types(), Some(&description.aliases));
            let mut binder = Binder { types, container: ty, at: spot.at, it: None, aliases };
            let parts = description.parts.iter().map(|part| bind(&mut binder, part));
            let parts: Bound<Vec<_>> = parts.collect();
            self.layouts.note_use(index, ty, parts.as_ref().err());
            if let Ok(parts) = parts {
                self.apply(description, parts, ty, spot);
                return Some(());
            }
        }
        None
    }

    fn apply(&mut self, description: &Description, bound: Vec<BoundPart>, ty: &Ty, spot: &Spot) {
        self.is_mutable |= description.mutable;
        for (part, bound) in description.parts.iter().zip(bound) {
            let field = part.subject.first_field();
            if field.is_some() && field == spot.without.as_deref() {
                continue;
            }
            let own_name = field.filter(|_| description.keeps_fields).map(|it| format!(".{it}"));
            let name = part.keys.name.clone().or(own_name).unwrap_or_default();
            let mut spot = spot.shifted(0).named(&name);
            if part.keys.tasks.is_some() {
                spot.label = Label::default();
            }
            spot.without = part.keys.without.clone().or(spot.without);
            match part.verb {
                Verb::Ignores => {}
                Verb::Uses if spot.trust > Trust::Movable => {}
                Verb::Uses => self.add_plan(bound.plan, Action::Use(bound.extent)),
                Verb::Holds => self.held(bound, &spot),
                Verb::Nodes => self.nodes(part, bound, ty, &spot),
                _ => self.pointed(part, bound, ty, &spot),
            }
        }
        if description.keeps_fields {
            let named = description
                .parts
                .iter()
                .filter(|it| it.verb != Verb::Uses)
                .filter_map(|part| part.subject.first_field());
            self.fields(ty, spot, &named.collect::<Vec<_>>());
        }
        let last = ty.record().and_then(|it| it.fields.last()).filter(|_| spot.is_last);
        let last = last.map(|field| self.types().inner(ty, field.of_type));
        self.is_flexible |= last.is_some_and(|it| matches!(it.form, Form::Array { len: None, .. }));
    }

    fn add_plan(&mut self, plan: Plan, action: Action) {
        self.steps.push(Step::Described(Plan { action, ..plan }.into()));
    }

    fn held(&mut self, BoundPart { plan, extent, item, .. }: BoundPart, spot: &Spot) {
        let Some(item) = item else { return };
        let is_array = extent.len.is_some();
        if let (&Formula::Base(at), true) = (&plan.address, plan.is_plain() && !is_array) {
            return self.value(&item, &Spot { at, ..spot.clone() });
        }
        let steps =
            self.nested(|this| this.value(&item, &spot.item(if is_array { "[*]" } else { "" })));
        if !steps.is_empty() {
            self.add_plan(plan, Action::Hold { extent, stride: item.size, steps });
        }
    }

    /// Whether a container's items are pairs of a key and a value.
    fn arrangement(part: &Part, ty: &Ty) -> Items {
        if part.keys.entries || ty.path().to_lowercase().ends_with("map") {
            Items::Entries
        } else {
            Items::Plain
        }
    }

    fn pointed(&mut self, part: &Part, bound: BoundPart, ty: &Ty, spot: &Spot) {
        let BoundPart { plan, mut extent, item, .. } = bound;
        let rank = match part.verb {
            Verb::Points => Rank::Pointer,
            Verb::Borrows => Rank::Borrow,
            _ => Rank::Owner,
        };
        let (name, in_arena) =
            (part.keys.block.as_ref().unwrap_or(&ty.name), part.keys.arena || has_allocator(ty));
        let is_array = extent.len.is_some() && part.keys.contents.is_none();
        let (kind, reach) = match (part.keys.contents, item) {
            (Some(Contents::Bytes), _) => (self.layouts.kind(name, Recipe::Bytes), Reach::Anywhere),
            (Some(Contents::Arena), _) => (self.layouts.kind(name, Recipe::Arena), Reach::Anywhere),
            (_, Some(item)) if is_array && item.size > 0 => {
                // A struct's array goes by the type of its items.
                let is_field = !ty.name.contains('<') && part.keys.block.is_none();
                let name = if is_field { &format!("{}[]", item.name) } else { name };
                let (trust, are) = (Trust::Sure, Self::arrangement(part, ty));
                (
                    self.layouts
                        .kind(name, Recipe::Elements { ty: item.id, header: 0, trust, are }),
                    Reach::Filled,
                )
            }
            (_, Some(item)) if is_array => (
                self.layouts
                    .kind(name, if item.rust.is_some() { Recipe::Bytes } else { Recipe::Scanned }),
                Reach::Anywhere,
            ),
            (_, item) => self.loose_target(item.as_ref()),
        };
        let is_bytes = matches!(reach, Reach::Anywhere);
        if is_bytes {
            extent = Extent {
                len: Some(Formula::Constant(0)),
                capacity: extent.capacity.filter(|_| !is_array),
                ..Extent::default()
            };
        }
        let is_counted =
            matches!(reach, Reach::Filled) || is_bytes && in_arena && extent.capacity.is_some();
        let pointer = self.pointer(spot, rank, kind, reach);
        match plan.field() {
            Some(at) if !is_counted && !in_arena => self.steps.push(Step::Follow { at, pointer }),
            _ => self.add_plan(
                plan,
                Action::Follow { pointer, extent: is_counted.then_some(extent), in_arena },
            ),
        }
    }

    /// Compiles a container whose nodes are blocks: their links, and then one value.
    fn nodes(&mut self, part: &Part, bound: BoundPart, ty: &Ty, spot: &Spot) {
        let BoundPart { plan, extent, item, pointee, buckets } = bound;
        let Some(item) = item else { return };
        let links = plan.next.iter().map(|link| match link.loaded_from() {
            Some(&Formula::It(offset)) => Some(offset),
            _ => None,
        });
        let links: Option<Vec<_>> = links.collect();
        let before = match extent.start {
            Some(Formula::It(offset)) => offset,
            _ => pointee.map_or(0, |links| links.size),
        };
        let header = before.checked_next_multiple_of(self.types().align(&item)).unwrap_or(0);
        let (trust, are) = (Trust::Sure, Self::arrangement(part, ty));
        let field = |address: &Formula| Plan::once(address.clone()).field();
        let buckets_at = buckets.as_ref().and_then(field);
        if let Some((at, links)) =
            field(&plan.address).zip(links).filter(|_| item.size > 0 && !has_allocator(ty))
        {
            let node =
                self.layouts.kind(&ty.name, Recipe::Node { ty: item.id, header, links, are });
            self.follow(&Spot { at, ..spot.clone() }, Rank::Owner, node, Reach::FirstNode);
            // Through its buckets, a hash table's nodes can be read in order of address.
            if let Some(at) = buckets_at {
                let index = self.layouts.kind(&ty.name, Recipe::Index { node });
                self.follow(&Spot { at, ..spot.clone() }, Rank::Owner, index, Reach::Filled);
            }
            return;
        }
        let elements = Recipe::Elements { ty: item.id, header: 0, trust, are };
        let one = Extent {
            start: Some(Formula::It(header)),
            len: Some(Formula::Constant(1)),
            ..Extent::default()
        };
        let index = Extent {
            len: Some(Formula::Constant(0)),
            capacity: extent.capacity,
            ..Extent::default()
        };
        let nodes = match item.size {
            0 => (plan, Recipe::Scanned, Reach::Anywhere, None),
            _ => (plan, elements, Reach::Filled, Some(one)),
        };
        let buckets = buckets.map(|it| {
            (
                Plan::once(it),
                Recipe::Bytes,
                Reach::Anywhere,
                index.capacity.is_some().then_some(index),
            )
        });
        for (plan, recipe, reach, extent) in [nodes].into_iter().chain(buckets) {
            let kind = self.layouts.kind(&ty.name, recipe);
            let pointer = self.pointer(spot, Rank::Owner, kind, reach);
            self.add_plan(plan, Action::Follow { pointer, extent, in_arena: true });
        }
    }
}
