//! The rules for compiling a type into steps that hold for any language.

use super::names::{definer, is_plumbing, last_segment, short_type};
use super::{
    Arrangement, Items, KindId, Label, Layouts, Number, Pointer, Rank, Reach, Recipe, Shape, Step,
    Trust,
};
use crate::memory::mask;
use crate::types::{DEEPEST, Ty, Types};
use costscope_binary::{Field, Form, Record, Variants};
use costscope_model::{Retainer, RetainerKind};

/// Beyond this many parts, the rest of a type is scanned.
const MAX_PARTS: usize = 200_000;

/// Where a part lies in the value that is being compiled.
#[derive(Clone, Default)]
pub(super) struct Spot {
    pub at: u64,
    pub label: Label,
    /// How far the part's bytes are trusted. They are doubtful if they may be left from an earlier
    /// value.
    pub trust: Trust,
    /// The outermost standard container around the part, which names the part's blocks.
    pub container: Option<String>,
    depth: usize,
}

impl Spot {
    pub fn shifted(&self, offset: u64) -> Self {
        Self { at: self.at.wrapping_add(offset), depth: self.depth + 1, ..self.clone() }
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

    pub fn doubtful(self) -> Self {
        Self { trust: if self.trust == Trust::Sure { Trust::Doubtful } else { self.trust }, ..self }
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
    /// The function that defines the closure or future inside the value, if there is one.
    pub thunk: Option<String>,
    parts: usize,
}

impl Layouts {
    #[cold]
    pub(super) fn compile(&mut self, kind: KindId) {
        let (name, recipe) = self.kinds[kind.0].clone();
        let mut compiler =
            Compiler { layouts: self, steps: Vec::new(), is_mutable: false, thunk: None, parts: 0 };
        let shape = compiler.shape(kind, &name, recipe);
        self.shapes[kind.0 as usize] = Some(Shape { steps: compiler.steps, ..shape }.into());
    }
}

impl Compiler<'_> {
    pub fn types(&mut self) -> &mut Types {
        &mut self.layouts.types
    }

    fn shape(&mut self, kind: KindId, name: &str, recipe: Recipe) -> Shape {
        let trusted = |trust| Spot { trust, ..Spot::default() };
        let thunk = |function: &str| Some(Retainer::new(RetainerKind::Thunk, function));
        match recipe {
            Recipe::Scanned => Shape { is_scanned: true, ..Shape::default() },
            Recipe::Bytes => Shape { size: 1, ..Shape::default() },
            Recipe::Object { ty, header, trust } => {
                let ty = self.types().get(ty);
                self.value(&ty, &trusted(trust));
                let mutable = || Retainer::new(RetainerKind::Mutable, short_type(&ty.name));
                Shape {
                    header,
                    size: ty.size,
                    is_scanned: trust == Trust::Doubtful || ty.size == 0,
                    is_polymorphic: header == 0
                        && ty.rust.is_none()
                        && ty.record().map_or(ty.size == 0, |record| record.is_polymorphic),
                    role: self.thunk.as_deref().map_or(self.is_mutable.then(mutable), thunk),
                    ..Shape::default()
                }
            }
            Recipe::Functor { ty, is_inline } => {
                let ty = self.types().get(ty);
                self.value(&ty, &Spot::default());
                let role = thunk(self.thunk.as_deref().unwrap_or(name));
                if is_inline {
                    self.steps.clear();
                    let label = Label { via: role.clone(), ..Label::default() };
                    self.value(&ty, &Spot { label, ..Spot::default() });
                }
                Shape { size: ty.size, role, ..Shape::default() }
            }
            Recipe::CoroutineFrame { ty, function } => {
                if let Some(ty) = ty.map(|ty| self.types().get(ty)) {
                    self.value(&ty, &trusted(Trust::Doubtful));
                }
                Shape { is_scanned: true, role: thunk(&function), ..Shape::default() }
            }
            Recipe::Elements { ty, header, trust, are } => {
                let ty = self.types().get(ty);
                self.items(&ty, &trusted(trust), are);
                let is_scanned = trust == Trust::Doubtful && ty.record().is_some();
                // A raw pointer may be to a first field, and C++ builds pools in vectors of bytes.
                let is_last_resort = matches!(ty.form, Form::Plain)
                    && (trust == Trust::Doubtful || ty.rust.is_none() && ty.size == 1);
                Shape { header, size: ty.size, is_scanned, is_last_resort, ..Shape::default() }
            }
            Recipe::Buckets { ty } => {
                let ty = self.types().get(ty);
                self.items(&ty, &Spot::default(), Items::Entries);
                Shape { size: ty.size, arrangement: Arrangement::Table, ..Shape::default() }
            }
            Recipe::Node { ty, header, links, are } => {
                let ty = self.types().get(ty);
                self.items(&ty, &Spot::default(), are);
                for link in links {
                    let spot = Spot::default().shifted(link.wrapping_sub(header));
                    self.follow(&spot, Rank::Owner, kind, Reach::NextNode);
                }
                Shape { header, size: ty.size, arrangement: Arrangement::Node, ..Shape::default() }
            }
            Recipe::Index { node } => {
                self.follow(&Spot::default(), Rank::Owner, node, Reach::NextNode);
                Shape { size: 8, arrangement: Arrangement::Index, ..Shape::default() }
            }
            Recipe::BTreeNode { leaf, is_internal } => {
                let leaf = self.types().get(leaf);
                self.btree_node(name, &leaf, is_internal)
                    .unwrap_or(Shape { is_scanned: true, ..Shape::default() })
            }
        }
    }

    fn items(&mut self, ty: &Ty, spot: &Spot, are: Items) {
        match ty.record().map(|record| &record.fields[..]).filter(|_| are == Items::Entries) {
            Some([.., key, value]) if matches!(&*value.name, "__1" | "second") => {
                let is_set = self.types().inner(ty, value.of_type).name == "()";
                for (field, segment) in
                    [(key, if is_set { "[*]" } else { "[key]" }), (value, "[*]")]
                {
                    let inner = self.types().inner(ty, field.of_type);
                    self.value(&inner, &spot.shifted(field.offset).named(segment));
                }
            }
            _ => self.value(ty, &spot.item("[*]")),
        }
    }

    pub fn pointer(&mut self, spot: &Spot, rank: Rank, kind: KindId, reach: Reach) -> Pointer {
        let rank = rank.max(match spot.trust {
            Trust::Sure => Rank::Owner,
            Trust::Doubtful => Rank::MaybeOwner,
            Trust::Spent => Rank::LocalOwner,
        });
        Pointer { label: self.layouts.labels.add(&spot.label), rank, kind, reach, owners: None }
    }

    pub fn follow(&mut self, spot: &Spot, rank: Rank, kind: KindId, reach: Reach) {
        let pointer = self.pointer(spot, rank, kind, reach);
        self.steps.push(Step::Follow { at: spot.at, pointer });
    }

    pub fn scan(&mut self, spot: &Spot, len: u64) {
        if len >= 8 {
            let label = self.layouts.labels.add(&spot.label);
            self.steps.push(Step::Scan { at: spot.at, len, label });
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
        let is_done = match ty.rust {
            Some(_) => self.rust_library(ty, &mut spot),
            None => self.cpp_library(ty, &mut spot),
        };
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
            Form::Plain | Form::Declared(_) | Form::Unknown => {}
        }
    }

    fn is_chosen(&mut self, ty: &Ty) -> bool {
        if self.layouts.chosen.is_empty() || ty.record().is_none() {
            return false;
        }
        let (short, head) = (short_type(&ty.name), ty.name.split('<').next().unwrap_or_default());
        let (mut any, head) = (false, head.replace("__cxx11::", ""));
        for (pattern, has_matched) in &mut self.layouts.chosen {
            let matches = pattern.matches_path(&head) || pattern.matches_whole(&short);
            *has_matched |= matches;
            any |= matches;
        }
        any
    }

    /// Compiles a pointer that says nothing of how much it points to.
    pub fn loose(&mut self, pointer: &Ty, spot: &Spot, rank: Rank) {
        let (kind, reach) = match self.types().pointee(pointer) {
            None => (KindId::UNKNOWN, Reach::Opaque),
            // Only a function has no size.
            Some(to) if matches!(to.form, Form::Plain) && to.size == 0 && to.rust.is_none() => {
                return;
            }
            Some(to) if matches!(to.form, Form::Plain) && to.size == 1 => {
                (self.layouts.kind(&format!("{}[]", to.name), Recipe::Scanned), Reach::Opaque)
            }
            Some(to) if to.rust.is_some() && to.size <= 1 => (KindId::UNKNOWN, Reach::Opaque),
            Some(to) => (self.layouts.object(&to, Trust::Sure), Reach::Loose),
        };
        self.follow(spot, rank, kind, reach);
    }

    fn array(&mut self, element: &Ty, count: u64, spot: &Spot) {
        // An array of bytes may hold anything: C has no other way to spell raw storage.
        if element.size == 1 && element.rust.is_none() {
            return self.scan(spot, count);
        }
        let steps = self.nested(|this| this.value(element, &spot.item("[*]")));
        if !steps.is_empty() && element.size > 0 {
            self.steps.push(Step::Repeat {
                at: spot.at,
                stride: element.size,
                count,
                used: None,
                steps,
            });
        }
    }

    fn record(&mut self, ty: &Ty, record: &Record, mut spot: Spot) {
        let is_future = record.closure_of.is_some() && record.variants.is_some();
        if let Some(function) = record.closure_of.as_deref().filter(|_| ty.size > 0).map(definer) {
            if is_future && !is_plumbing(&function) {
                spot = spot.named(&format!("{{{}}}", last_segment(&function)));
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
            spot = spot.doubtful();
        } else if record.closure_of.is_some() && ty.name.starts_with("std::thread::") {
            spot.trust = Trust::Spent;
        }
        let is_quiet = is_plumbing(&ty.name) && ty.head() != "std::pair";
        if record.is_union {
            self.union(ty, record, &spot, is_quiet);
        } else {
            self.fields(ty, &spot, is_quiet);
        }
        if let Some(variants) = &record.variants {
            self.variants(ty, variants, &spot, is_quiet, is_future);
        }
    }

    fn spot_of(field: &Field, spot: &Spot, is_quiet: bool) -> Spot {
        // Tuples' fields and gcc's captures start with underscores.
        let name = field.name.trim_start_matches("_ref__").trim_start_matches("__");
        let is_hidden = is_quiet || matches!(name, "" | "awaitee");
        spot.shifted(field.offset).named(&if is_hidden {
            String::new()
        } else {
            format!(".{name}")
        })
    }

    fn fields(&mut self, ty: &Ty, spot: &Spot, is_quiet: bool) {
        let Some(Record { fields, has_virtual_base, .. }) = ty.record() else { return };
        for field in fields {
            let (inner, spot) =
                (self.types().inner(ty, field.of_type), Self::spot_of(field, spot, is_quiet));
            let steps = self.steps.len();
            self.is_mutable |= field.is_mutable;
            self.value(&inner, &spot);
            if matches!(inner.form, Form::Declared(_) | Form::Unknown) && steps == self.steps.len()
            {
                let later = fields.iter().map(|other| other.offset).filter(|&at| at > field.offset);
                self.scan(&spot, later.min().unwrap_or(ty.size).saturating_sub(field.offset));
            }
        }
        if *has_virtual_base {
            self.scan(spot, ty.size);
        }
    }

    /// Compiles a union, whose live member is not known. If several members have pointers, their
    /// types prove nothing.
    fn union(&mut self, ty: &Ty, record: &Record, spot: &Spot, is_quiet: bool) {
        let mut members: Vec<Vec<Step>> = Vec::new();
        for field in &record.fields {
            let inner = self.types().inner(ty, field.of_type);
            let spot = Self::spot_of(field, spot, is_quiet).doubtful();
            members.push(self.nested(|this| this.value(&inner, &spot)));
        }
        members.retain(|steps| !steps.is_empty());
        if members.len() > 1 {
            self.scan(spot, ty.size);
        }
        // Rust's owners are checked against their blocks, so a dead member's come to nothing.
        if members.len() == 1 || ty.rust.is_some() {
            self.steps.extend(members.into_iter().flatten());
        }
    }

    fn variants(
        &mut self,
        ty: &Ty,
        variants: &Variants,
        spot: &Spot,
        is_quiet: bool,
        is_future: bool,
    ) {
        let tag = variants.discriminant.as_ref().map(|field| Number {
            at: spot.at.wrapping_add(field.offset),
            len: self.types().inner(ty, field.of_type).size,
        });
        let (mut cases, mut otherwise) = (Vec::new(), Vec::new());
        for (value, field) in &variants.cases {
            let inner = self.types().inner(ty, field.of_type);
            let spot = Self::spot_of(field, spot, is_quiet || is_future);
            let steps = self.nested(|this| this.fields(&inner, &spot, is_quiet));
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
