//! From the recipe of a kind to its shape.

use super::compile::{Compiler, Spot};
use super::names::short_type;
use super::{
    Arrangement, Items, KindId, Label, Layouts, Rank, Reach, Recipe, Scanned, Shape, Step, Trust,
};
use crate::types::TypeRef;
use costscope_binary::Form;
use costscope_model::{Retainer, RetainerKind};

fn scanned() -> Shape {
    Shape { scanned: Scanned::All, ..Shape::default() }
}

fn thunk(function: &str) -> Option<Retainer> {
    Some(Retainer::new(RetainerKind::Thunk, function))
}

impl Layouts {
    #[cold]
    pub(super) fn compile(&mut self, kind: KindId) {
        let mut compiler = Compiler::new(self);
        let shape = compiler.shape(kind);
        self.shapes[kind.0 as usize] = Some(Shape { steps: compiler.steps, ..shape }.into());
    }
}

impl Compiler<'_> {
    fn object(&mut self, ty: TypeRef, header: u64, trust: Trust, rest: Scanned) -> Shape {
        let ty = self.types().get(ty);
        self.value(&ty, &Spot { trust, is_last: true, ..Spot::default() });
        let mutable = || Retainer::new(RetainerKind::Mutable, short_type(&ty.name));
        let role = self.thunk.as_deref().map_or(self.is_mutable.then(mutable), thunk);
        let is_unknown = trust == Trust::Guessed || ty.size == 0;
        Shape {
            header,
            size: ty.size,
            scanned: if is_unknown { Scanned::All } else { rest },
            is_polymorphic: header == 0
                && ty.rust.is_none()
                && ty.record().map_or(ty.size == 0, |record| record.is_polymorphic),
            is_flexible: self.is_flexible,
            role: role.filter(|_| trust != Trust::Guessed),
            ..Shape::default()
        }
    }

    fn elements(&mut self, ty: TypeRef, header: u64, trust: Trust, are: Items) -> Shape {
        let ty = self.types().get(ty);
        self.items(&ty, &Spot { trust, is_slot: trust != Trust::Sure, ..Spot::default() }, are);
        // C++ builds pools in vectors of bytes, and a raw pointer may be to a first field.
        let is_bytes = matches!(ty.form, Form::Number) && ty.rust.is_none() && ty.size == 1;
        Shape {
            header,
            size: ty.size,
            scanned: if trust == Trust::Guessed { Scanned::All } else { Scanned::Nothing },
            is_buffer: true,
            is_last_resort: is_bytes || trust == Trust::Uncounted,
            ..Shape::default()
        }
    }

    fn shape(&mut self, kind: KindId) -> Shape {
        let name = &self.layouts.name(kind).to_owned();
        match self.layouts.recipe(kind).clone() {
            Recipe::Scanned | Recipe::Arena => scanned(),
            Recipe::Bytes => Shape { size: 1, ..Shape::default() },
            Recipe::Object { ty, header, trust } => {
                self.object(ty, header, trust, Scanned::Nothing)
            }
            Recipe::Part { ty, header, trust } => self.object(ty, header, trust, Scanned::Rest),
            Recipe::Elements { ty, header, trust, are } => self.elements(ty, header, trust, are),
            Recipe::Numbers(of) => {
                self.wants_numbers = true;
                let shape = self.shape(of);
                Step::keep_numbers(&mut self.steps);
                Shape { scanned: Scanned::Nothing, ..shape }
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
                    self.value(&ty, &Spot { trust: Trust::Movable, ..Spot::default() });
                }
                Shape { role: thunk(&function), ..scanned() }
            }
            Recipe::Buckets { ty } => {
                let ty = self.types().get(ty);
                self.items(&ty, &Spot::default(), Items::Entries);
                Shape {
                    size: ty.size,
                    is_buffer: true,
                    arrangement: Arrangement::Table,
                    ..Shape::default()
                }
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
                self.btree_node(name, &leaf, is_internal).unwrap_or_else(scanned)
            }
        }
    }
}
