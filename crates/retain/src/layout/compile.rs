//! The rules for compiling a type into steps that hold for any language.

use super::names::{short_type, without_versions};
use super::{Items, KindId, Label, Layouts, Number, Pointer, Rank, Reach, Recipe, Step, Trust};
use crate::types::{DEEPEST, Known, Ty, Types};
use costscope_binary::Form;
use costscope_model::{Retainer, RetainerKind};

/// Beyond this many parts, the rest of a type is scanned.
const MAX_PARTS: usize = 200_000;

/// Where a part lies in the value that is being compiled.
#[derive(Clone, Default)]
pub(super) struct Spot {
    pub at: u64,
    pub label: Label,
    pub trust: Trust,
    /// The outermost standard container around the part, which names the part's blocks.
    pub container: Option<String>,
    /// Whether the part is an item in an array.
    pub is_slot: bool,
    /// Whether the part ends a value that has a block to itself.
    pub is_last: bool,
    /// The field that seems to count the items of the part, or those that it points to.
    pub used: Option<Number>,
    /// The name of a field that holds no value here, at any depth.
    pub without: Option<String>,
    /// How many of the program's futures lie around the part.
    pub futures: usize,
    pub depth: usize,
}

impl Spot {
    pub fn shifted(&self, offset: u64) -> Self {
        let (at, depth) = (self.at.wrapping_add(offset), self.depth + 1);
        Self { at, depth, is_last: false, used: None, ..self.clone() }
    }

    /// Adds to the field path, as in `.entries[*] .body`.
    pub fn named(mut self, segment: &str) -> Self {
        let field = &mut self.label.field;
        if segment.starts_with(['.', '{']) && field.ends_with([']', '}']) {
            field.push(' ');
        }
        field.push_str(segment);
        self
    }

    /// The same spot, trusted no further than this.
    pub fn doubted(self, trust: Trust) -> Self {
        Self { trust: self.trust.max(trust), ..self }
    }

    /// The spot at the start of an item that is repeated at this spot.
    pub fn item(&self, segment: &str) -> Self {
        Self { at: 0, ..self.shifted(0).named(segment) }
    }
}

pub(super) struct Compiler<'a> {
    pub layouts: &'a mut Layouts,
    pub steps: Vec<Step>,
    pub is_mutable: bool,
    pub is_flexible: bool,
    /// The function that defines the closure or future inside the value, if there is one.
    pub thunk: Option<String>,
    /// Whether integers get steps too.
    pub wants_numbers: bool,
    parts: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(layouts: &'a mut Layouts) -> Self {
        let (steps, is_mutable, is_flexible, thunk, wants_numbers, parts) = Default::default();
        Self { layouts, steps, is_mutable, is_flexible, thunk, wants_numbers, parts }
    }

    pub fn types(&mut self) -> &mut Types {
        &mut self.layouts.types
    }

    /// The offsets and types of an entry's key and value, whatever wraps the pair.
    fn pair_in(&mut self, ty: &Ty) -> Option<[(u64, Ty); 2]> {
        let is_pair = |it: &Known| {
            let last = it.record().and_then(|record| record.fields.last());
            last.is_some_and(|field| matches!(&*field.name, "__1" | "second"))
        };
        let fills = |_: &str, it: &Known| it.size == ty.size && is_pair(it);
        let pair = if is_pair(ty) { ty.clone() } else { self.types().search(ty, fills)?.1 };
        let fields = pair.record()?.fields.last_chunk::<2>()?.each_ref();
        Some(fields.map(|field| (field.offset, self.types().inner(&pair, field.of_type))))
    }

    pub fn items(&mut self, ty: &Ty, spot: &Spot, are: Items) {
        let Some([key, value]) = (are == Items::Entries).then(|| self.pair_in(ty)).flatten() else {
            return self.value(ty, &spot.item("[*]"));
        };
        let is_set = value.1.name == "()";
        for ((offset, ty), segment) in [(key, if is_set { "[*]" } else { "[key]" }), (value, "[*]")]
        {
            self.value(&ty, &spot.shifted(offset).named(segment));
        }
    }

    pub fn pointer(&mut self, spot: &Spot, rank: Rank, kind: KindId, reach: Reach) -> Pointer {
        let rank = match (rank, spot.trust) {
            (Rank::Owner, Trust::Movable) => Rank::MaybeOwner,
            (Rank::Owner, Trust::Uncounted | Trust::Unproven | Trust::Guessed) => Rank::Unproven,
            (Rank::Pointer, Trust::Unproven | Trust::Guessed) => Rank::Member,
            (Rank::Pointer, _) if spot.is_slot => Rank::Slot,
            _ => rank,
        };
        let is_opaque = kind == KindId::UNKNOWN && matches!(reach, Reach::Opaque);
        let label = self.layouts.labels.number(Label { is_opaque, ..spot.label.clone() });
        Pointer { label, rank, kind, reach, owners: None }
    }

    pub fn follow(&mut self, spot: &Spot, rank: Rank, kind: KindId, reach: Reach) {
        let pointer = self.pointer(spot, rank, kind, reach);
        self.steps.push(Step::Follow { at: spot.at, pointer });
    }

    pub fn scan(&mut self, spot: &Spot, len: u64) {
        if len >= 8 {
            let label = self.layouts.labels.add(&spot.label);
            self.steps.push(Step::Scan { at: spot.at, len: Some(len), label, is_text: false });
        }
    }

    /// Collects the steps that `add` makes in a list of their own.
    pub fn nested(&mut self, add: impl FnOnce(&mut Self)) -> Vec<Step> {
        let outer = std::mem::take(&mut self.steps);
        add(self);
        std::mem::replace(&mut self.steps, outer)
    }

    pub fn choose(&mut self, tag: Number, cases: Vec<(u64, Vec<Step>)>, otherwise: Vec<Step>) {
        if !otherwise.is_empty() || cases.iter().any(|(_, steps)| !steps.is_empty()) {
            self.steps.push(Step::Choose { tag, cases, otherwise });
        }
    }

    /// The kind for a container's array of `element`.
    pub fn buffer(&mut self, name: &str, element: &Ty, header: u64) -> KindId {
        let (ty, trust, are) = (element.id, Trust::Sure, Items::Plain);
        self.layouts.kind(name, Recipe::Elements { ty, header, trust, are })
    }

    pub fn value(&mut self, ty: &Ty, spot: &Spot) {
        self.parts += 1;
        if spot.depth > DEEPEST || self.parts > MAX_PARTS {
            return self.scan(spot, ty.size);
        }
        let mut spot = spot.clone();
        if self.is_chosen(ty) {
            spot.label.via = Some(Retainer::new(RetainerKind::Chosen, short_type(&ty.name)));
        }
        let is_record = matches!(ty.form, Form::Record(_) | Form::Declared(_));
        let is_done =
            is_record.then(|| self.described(ty, &spot)).flatten().or_else(|| match ty.rust {
                Some(_) => self.rust_library(ty, &mut spot),
                None => self.cpp_library(ty, &mut spot),
            });
        match &ty.form {
            _ if is_done.is_some() => {}
            &Form::Pointer { is_reference, .. } => {
                self.loose(ty, &spot, if is_reference { Rank::Borrow } else { Rank::Pointer });
            }
            &Form::Array { element, len } => {
                let element = self.types().inner(ty, element);
                self.array(&element, len.unwrap_or(0), &spot);
            }
            Form::Record(record) => self.record(ty, record, spot),
            Form::Number if self.wants_numbers && ty.size == 8 => {
                let label = self.layouts.labels.add(&spot.label);
                self.steps.push(Step::Number { at: spot.at, label });
            }
            Form::Declared(_) => self.scan(&spot, ty.size),
            Form::Plain | Form::Number | Form::Unknown => {}
        }
    }

    fn is_chosen(&mut self, ty: &Ty) -> bool {
        if self.layouts.chosen.is_empty() || ty.record().is_none() {
            return false;
        }
        let short = short_type(&ty.name);
        let (mut any, head) =
            (false, without_versions(ty.name.split('<').next().unwrap_or_default()));
        for (pattern, has_matched) in &mut self.layouts.chosen {
            let matches = pattern.matches_path(&head) || pattern.matches_whole(&short);
            *has_matched |= matches;
            any |= matches;
        }
        any
    }

    /// The kind and reach of a pointer that says nothing of how much it points to.
    pub fn loose_target(&mut self, to: Option<&Ty>) -> (KindId, Reach) {
        match to {
            Some(to) if to.rust.is_none() && to.size == 1 && to.record().is_none() => {
                (self.layouts.kind(&format!("{}[]", to.name), Recipe::Scanned), Reach::Opaque)
            }
            Some(to) if to.rust.is_none() || to.size > 1 => {
                self.task_header(to).unwrap_or_else(|| {
                    (self.layouts.object(to, Trust::Sure), Reach::Loose { used: None })
                })
            }
            _ => (KindId::UNKNOWN, Reach::Opaque),
        }
    }

    pub fn loose(&mut self, pointer: &Ty, spot: &Spot, rank: Rank) {
        if self.types().points_to_data(pointer) {
            let to = self.types().pointee(pointer);
            let (kind, mut reach) = self.loose_target(to.as_ref());
            if let Reach::Loose { used } = &mut reach {
                *used = spot.used.map(|it| Number { at: it.at.wrapping_sub(spot.at), ..it });
            }
            self.follow(spot, rank, kind, reach);
        }
    }

    fn array(&mut self, element: &Ty, count: u64, spot: &Spot) {
        let (at, stride, is_rust) = (spot.at, element.size, element.rust.is_some());
        // Before C had flexible arrays, they were written with one item.
        let is_flexible = spot.is_last && count <= 1 && !is_rust;
        self.is_flexible |= is_flexible;
        // An array of bytes may hold anything: C has no other way to spell raw storage.
        if stride == 1 && !is_rust {
            let (label, len) =
                (self.layouts.labels.add(&spot.label), (!is_flexible).then_some(count));
            self.steps.extend(len.is_none_or(|len| len >= 8).then_some(Step::Scan {
                at,
                len,
                label,
                is_text: true,
            }));
            return;
        }
        let item = Spot { is_slot: true, ..spot.item("[*]") };
        let steps = self.nested(|this| this.value(element, &item));
        if steps.is_empty() || stride == 0 {
        } else if is_flexible || spot.used.is_some() {
            let label = self.layouts.labels.add(&item.label);
            self.steps.push(Step::Slots {
                at,
                stride,
                count,
                is_flexible,
                used: spot.used,
                label,
                steps,
            });
        } else {
            self.steps.push(Step::Repeat { at, stride, count, used: None, steps });
        }
    }
}
