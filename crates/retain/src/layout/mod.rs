//! Types, compiled into the steps that find their pointers.

mod compile;
mod cpp;
pub mod names;
mod rust;
mod steps;

pub use steps::*;

use crate::types::{Ty, TypeRef, Types};
use costscope_model::{Interner, Pattern, Retainer};
use std::rc::Rc;

/// What a block is: a name, and a way to find its pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KindId(pub u32);

impl KindId {
    pub const UNKNOWN: Self = Self(0);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Recipe {
    /// A block in which any word may be a pointer.
    Scanned,
    /// A block with no pointers.
    Bytes,
    /// One value, after a header without pointers. Only an object can be a retainer.
    Object {
        ty: TypeRef,
        header: u64,
        trust: Trust,
    },
    /// The callable in a `std::function`. If `is_inline`, it lies in the `std::function` and is no
    /// block.
    Functor {
        ty: TypeRef,
        is_inline: bool,
    },
    /// A coroutine's frame.
    CoroutineFrame {
        ty: Option<TypeRef>,
        function: String,
    },
    Elements {
        ty: TypeRef,
        header: u64,
        trust: Trust,
        are: Items,
    },
    /// The buckets of a Rust hash table.
    Buckets {
        ty: TypeRef,
    },
    /// A node of one of libstdc++'s containers.
    Node {
        ty: TypeRef,
        header: u64,
        links: Vec<u64>,
        are: Items,
    },
    /// The buckets of one of libstdc++'s hash tables, which lead to its nodes.
    Index {
        node: KindId,
    },
    BTreeNode {
        leaf: TypeRef,
        is_internal: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Trust {
    #[default]
    Sure,
    /// The type may be wrong or only a part, so every word is scanned as well.
    Doubtful,
    /// The value may have been moved on: from a closure that was called, or a slot that was read.
    Spent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Items {
    Plain,
    /// Pairs of a key and a value.
    Entries,
}

/// Where an edge leaves its block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Label {
    pub field: String,
    /// A retainer that lies inside the block, around the pointer.
    pub via: Option<Retainer>,
}

pub struct Layouts {
    pub types: Types,
    pub labels: Interner<Label>,
    kinds: Interner<(String, Recipe)>,
    shapes: Vec<Option<Rc<Shape>>>,
    /// The patterns of `--retainer`, each with whether any type has matched it.
    chosen: Vec<(Pattern, bool)>,
}

impl Layouts {
    pub fn new(chosen: Vec<Pattern>) -> Self {
        let mut layouts = Self {
            types: Types::default(),
            labels: Interner::default(),
            kinds: Interner::default(),
            shapes: Vec::new(),
            chosen: chosen.into_iter().map(|pattern| (pattern, false)).collect(),
        };
        layouts.labels.add(&Label::default());
        layouts.kind("untyped", Recipe::Scanned);
        layouts
    }

    pub fn has_matched(&self, pattern: usize) -> bool {
        self.chosen[pattern].1
    }

    pub fn kind(&mut self, name: &str, recipe: Recipe) -> KindId {
        let kind = self.kinds.add(&(names::short_type(name), recipe));
        self.shapes.resize(self.kinds.values().len(), None);
        KindId(kind)
    }

    /// The kind of a block that holds one `ty`. A reference-counted value is named after the
    /// pointer that users write.
    pub fn object(&mut self, ty: &Ty, trust: Trust) -> KindId {
        let (name, header, value) = (self.rust_wrapper(ty).or_else(|| self.cpp_wrapper(ty)))
            .unwrap_or_else(|| (ty.name.clone(), 0, ty.id));
        self.kind(&name, Recipe::Object { ty: value, header, trust })
    }

    pub fn name(&self, kind: KindId) -> &str {
        &self.kinds[kind.0].0
    }

    pub fn recipe(&self, kind: KindId) -> &Recipe {
        &self.kinds[kind.0].1
    }

    pub fn kind_count(&self) -> usize {
        self.shapes.len()
    }

    #[inline]
    pub fn shape(&mut self, kind: KindId) -> &Rc<Shape> {
        if self.shapes[kind.0 as usize].is_none() {
            self.compile(kind);
        }
        self.shapes[kind.0 as usize]
            .get_or_insert_with(|| unreachable!("it has just been compiled"))
    }

    /// The retainer that blocks of this kind are, if they are one and the walk has met such a
    /// block.
    pub fn role(&self, kind: KindId) -> Option<&Retainer> {
        self.shapes[kind.0 as usize].as_ref()?.role.as_ref()
    }
}
