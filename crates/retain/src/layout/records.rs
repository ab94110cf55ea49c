//! Compiles structs, unions, enums and futures.

use super::compile::{Compiler, Spot};
use super::conventions::{are_links, count_of, sounds_like_count};
use super::names::{definer, is_plumbing, last_segment};
use super::{Number, Pointer, Rank, Reach, Recipe, Step, Trust};
use crate::memory::mask;
use crate::types::Ty;
use costscope_binary::{Field, Form, Record, Variants};

/// Futures that lie deeper than this in others are compiled apart. Their states multiply.
const MAX_FUTURES: usize = 3;

fn is_quiet(ty: &Ty) -> bool {
    is_plumbing(&ty.name) && ty.head() != "std::pair"
}

/// The field that seems to count the items of `array`, with its size.
fn count_beside<'a>(array: &Field, fields: &'a [(&Field, Ty)]) -> Option<(&'a Field, u64)> {
    let may_be_array = |ty: &Ty| ty.is_pointer() || matches!(ty.form, Form::Array { .. });
    let numbers = fields.iter().filter(|(_, ty)| matches!(ty.form, Form::Number) && ty.size > 1);
    let names: Vec<_> = numbers.map(|(field, _)| &*field.name).collect();
    let is_alone = fields.iter().filter(|(_, ty)| may_be_array(ty)).count() == 1;
    let at = fields.iter().position(|it| it.0.name == array.name)?;
    let follower = fields
        .get(at + 1)
        .map(|it| &*it.0.name)
        .filter(|it| !fields[at].1.is_pointer() && names.contains(it));
    let name =
        count_of(&array.name, &names, is_alone).or(follower.filter(|it| sounds_like_count(it)))?;
    fields.iter().find(|(field, _)| field.name == name).map(|(field, ty)| (*field, ty.size))
}

impl Compiler<'_> {
    pub(super) fn record(&mut self, ty: &Ty, record: &Record, mut spot: Spot) {
        let is_future = record.closure_of.is_some() && record.variants.is_some();
        if let Some(function) = record.closure_of.as_deref().filter(|_| ty.size > 0).map(definer) {
            if is_future && !is_plumbing(&function) {
                if spot.futures == MAX_FUTURES {
                    let kind = self
                        .layouts
                        .kind("", Recipe::Object { ty: ty.id, header: 0, trust: spot.trust });
                    let label = self.layouts.labels.add(&spot.label);
                    return self.steps.push(Step::Enter { at: spot.at, kind, label });
                }
                // A future that awaits one of its own kind is a recursion.
                let segment = format!("{{{}}}", last_segment(&function));
                if !spot.label.field.ends_with(&segment) {
                    spot = spot.named(&segment);
                }
                spot.futures += 1;
            }
            if self
                .thunk
                .as_deref()
                .is_none_or(|outer| is_plumbing(outer) && !is_plumbing(&function))
            {
                self.thunk = Some(function);
            }
        }
        // A future's state keeps the arguments that it has moved on, and so does a thread's closure.
        if is_future {
            spot = spot.doubted(Trust::Movable);
        } else if record.closure_of.is_some() && ty.name.starts_with("std::thread::") {
            spot = spot.doubted(Trust::Unproven);
        }
        // Protocol Buffers put a message's fields in a union only to construct them by hand.
        if record.is_union && !matches!(&record.fields[..], [only] if only.name == "_impl_") {
            self.union(ty, record, &spot);
        } else {
            self.fields(ty, &spot, &[]);
        }
        if let Some(variants) = &record.variants {
            self.variants(ty, variants, &spot, is_future);
        }
    }

    fn spot_of(field: &Field, spot: &Spot, is_quiet: bool) -> Spot {
        // Tuples' fields and gcc's captures start with underscores.
        let name = field.name.trim_start_matches("_ref__").trim_start_matches("__");
        let is_hidden = is_quiet || matches!(name, "" | "awaitee" | "_impl_");
        spot.shifted(field.offset).named(&if is_hidden {
            String::new()
        } else {
            format!(".{name}")
        })
    }

    /// Compiles a record's fields, but for those with the names in `skipped`.
    pub(super) fn fields(&mut self, ty: &Ty, spot: &Spot, skipped: &[&str]) {
        let Some(Record { fields, has_virtual_base, .. }) = ty.record() else { return };
        let is_skipped =
            |it: &&Field| skipped.contains(&&*it.name) || spot.without.as_ref() == Some(&it.name);
        let kept = fields.iter().filter(|it| !is_skipped(it));
        let kept: Vec<_> = kept.map(|it| (it, self.types().inner(ty, it.of_type))).collect();
        let (is_quiet, first_step) = (is_quiet(ty), self.steps.len());
        for (index, (field, inner)) in kept.iter().enumerate() {
            let mut own = Self::spot_of(field, spot, is_quiet);
            own.is_last = spot.is_last && index + 1 == kept.len();
            if inner.rust.is_none()
                && (inner.is_pointer() || matches!(inner.form, Form::Array { .. }))
            {
                let count = count_beside(field, &kept);
                own.used =
                    count.map(|(it, len)| Number { at: spot.at.wrapping_add(it.offset), len });
            }
            let steps = self.steps.len();
            self.is_mutable |= field.is_mutable;
            self.value(inner, &own);
            if matches!(inner.form, Form::Declared(_) | Form::Unknown) && steps == self.steps.len()
            {
                let later = fields.iter().map(|other| other.offset).filter(|&at| at > field.offset);
                self.scan(&own, later.min().unwrap_or(ty.size).saturating_sub(field.offset));
            }
        }
        self.pair_links(ty, &kept, spot, first_step);
        if *has_virtual_base {
            self.scan(spot, ty.size);
        }
    }

    /// Makes one step of the two, from `first_step` on, that follow the links of a list.
    fn pair_links(&mut self, ty: &Ty, fields: &[(&Field, Ty)], spot: &Spot, first_step: usize) {
        let mut links = fields.to_vec();
        links.retain(|(_, it)| self.types().pointee(it).is_some_and(|to| to.name == ty.name));
        let mut pairs = links.iter().flat_map(|on| links.iter().map(move |back| [on.0, back.0]));
        let Some(pair) = pairs.find(|[on, back]| are_links(&on.name, &back.name)) else { return };
        let find = |field: &Field| {
            self.steps.iter().enumerate().skip(first_step).find_map(|(index, step)| match *step {
                Step::Follow { at, pointer } if at == spot.at.wrapping_add(field.offset) => {
                    (pointer.rank == Rank::Pointer).then_some((index, (field.offset, pointer)))
                }
                _ => None,
            })
        };
        if let [Some((on, forward)), Some((back, backward))] = pair.map(find) {
            self.steps[on] = Step::Links { at: spot.at, links: [forward, backward] };
            self.steps.remove(back);
        }
    }

    /// Compiles a union, whose live member is not known. If several members have pointers, their
    /// types prove nothing by themselves.
    fn union(&mut self, ty: &Ty, record: &Record, spot: &Spot) {
        let mut members: Vec<Vec<Step>> = Vec::new();
        for field in &record.fields {
            let inner = self.types().inner(ty, field.of_type);
            let spot = Self::spot_of(field, spot, is_quiet(ty)).doubted(Trust::Unproven);
            members.push(self.nested(|this| this.value(&inner, &spot)));
        }
        members.retain(|steps| !steps.is_empty());
        if members.len() > 1 {
            self.scan(spot, ty.size);
        }
        // Rust's owners are checked against their blocks, so a dead member's come to nothing.
        if members.len() == 1 || ty.rust.is_some() {
            return self.steps.extend(members.into_iter().flatten());
        }
        self.steps.extend(members.into_iter().flatten().filter_map(|step| match step {
            Step::Follow { at, pointer: pointer @ Pointer { reach: Reach::Loose { .. }, .. } } => {
                Some(Step::Follow { at, pointer: Pointer { reach: Reach::Alternative, ..pointer } })
            }
            _ => None,
        }));
    }

    fn variants(&mut self, ty: &Ty, variants: &Variants, spot: &Spot, is_future: bool) {
        let tag = variants.discriminant.as_ref().map(|field| Number {
            at: spot.at.wrapping_add(field.offset),
            len: self.types().inner(ty, field.of_type).size,
        });
        let (mut cases, mut otherwise) = (Vec::new(), Vec::new());
        for (value, field) in &variants.cases {
            let inner = self.types().inner(ty, field.of_type);
            let spot = Self::spot_of(field, spot, is_quiet(ty) || is_future);
            let steps = self.nested(|this| this.fields(&inner, &spot, &[]));
            match value.zip(tag) {
                Some((value, tag)) => cases.push((value & mask(tag.len), steps)),
                None => otherwise.extend(steps),
            }
        }
        match tag {
            Some(tag) => self.choose(tag, cases, otherwise),
            None => self.steps.extend(otherwise),
        }
    }
}
