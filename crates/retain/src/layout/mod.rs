//! Types, compiled into the steps that find their pointers.

mod compile;
pub mod conventions;
mod cpp;
mod described;
mod formula;
pub mod names;
mod records;
mod rust;
mod shapes;
mod steps;
mod variants;

pub use formula::{Formula, Scope};
pub use steps::*;
pub use variants::Variant;

use crate::descriptions::Descriptions;
use crate::types::{Ty, TypeRef, Types};
use costscope_model::{BlockType, Interner, Pattern, Retainer, field_segments, push_field};
use rustc_hash::FxHashMap;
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
    /// As `Scanned`, but the block has values in it that others point to.
    Arena,
    /// A block with no pointers.
    Bytes,
    /// One value, after a header without pointers. Only an object can be a retainer.
    Object {
        ty: TypeRef,
        header: u64,
        trust: Trust,
    },
    /// One value somewhere in a block, whose other words are scanned.
    Part {
        ty: TypeRef,
        header: u64,
        trust: Trust,
    },
    /// The integers in a block of another kind.
    Numbers(KindId),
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
    /// A node of one of C++'s containers.
    Node {
        ty: TypeRef,
        header: u64,
        links: Vec<u64>,
        are: Items,
    },
    /// The buckets of one of C++'s hash tables, which lead to its nodes.
    Index {
        node: KindId,
    },
    BTreeNode {
        leaf: TypeRef,
        is_internal: bool,
    },
}

/// How far a value's bytes are believed, from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Trust {
    #[default]
    Sure,
    /// The value may have been moved on, as from a future's state.
    Movable,
    /// The value is an item in an array whose count is not known.
    Uncounted,
    /// Nothing proves that there is a value: it lies in a union, or in raw storage.
    Unproven,
    /// The type may be wrong, so every word is scanned as well.
    Guessed,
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
    /// Whether the pointer is a `void *`, as the values of C's generic containers are.
    pub is_opaque: bool,
}

pub struct Layouts {
    pub types: Types,
    pub labels: Interner<Label>,
    kinds: Interner<(BlockType, Recipe)>,
    shapes: Vec<Option<Rc<Shape>>>,
    variants: FxHashMap<(KindId, Variant), KindId>,
    joined: FxHashMap<(u32, u32, bool), u32>,
    /// The patterns of `--retainer`, each with whether any type has matched it.
    chosen: Vec<(Pattern, bool)>,
    /// The indices of the descriptions for each type's path.
    matching: FxHashMap<String, Rc<[usize]>>,
    /// For each description that has matched a type, why it has fitted none, unless it has.
    pub uses: FxHashMap<usize, Result<(), String>>,
}

impl Layouts {
    pub fn new(chosen: Vec<Pattern>, descriptions: Rc<Descriptions>) -> Self {
        let (labels, kinds, shapes, variants, joined, matching, uses) = Default::default();
        let (types, chosen) =
            (Types::new(descriptions), chosen.into_iter().map(|it| (it, false)).collect());
        let mut layouts =
            Self { types, labels, kinds, shapes, variants, joined, chosen, matching, uses };
        layouts.labels.add(&Label::default());
        layouts.kind(BlockType::NONE, Recipe::Scanned);
        layouts
    }

    pub fn has_matched(&self, pattern: usize) -> bool {
        self.chosen[pattern].1
    }

    fn descriptions_of(&mut self, ty: &Ty) -> Rc<[usize]> {
        let (path, all) = (ty.path(), &self.types.descriptions.0);
        if let Some(known) = self.matching.get(path) {
            return known.clone();
        }
        let head = ty.head();
        let found = (0..all.len()).filter(|&it| all[it].matches(path) || all[it].matches(&head));
        self.matching.entry(path.into()).or_insert(found.collect()).clone()
    }

    fn note_use(&mut self, description: usize, ty: &Ty, error: Option<&String>) {
        let why = |error| format!("in {}, {error}", names::short_type(&ty.name));
        let noted =
            self.uses.entry(description).or_insert_with(|| error.map(why).map_or(Ok(()), Err));
        if error.is_none() {
            *noted = Ok(());
        }
    }

    pub fn kind(&mut self, name: &str, recipe: Recipe) -> KindId {
        let name = names::with_readable_closures(name, |path| self.types.definer(path));
        self.kind_of(BlockType::known(names::short_type(&name)), recipe)
    }

    pub fn kind_of(&mut self, block_type: BlockType, recipe: Recipe) -> KindId {
        let kind = self.kinds.number((block_type, recipe));
        self.shapes.resize(self.kinds.values().len(), None);
        KindId(kind)
    }

    /// The label of an edge that leaves at `inner`, from a value that lies at `outer`. If the result
    /// `is_prefix`, more is to follow, and recursion must not make it grow without end.
    pub fn join(&mut self, outer: u32, inner: u32, is_prefix: bool) -> u32 {
        const MAX_PREFIX_LEN: usize = 100;
        *self.joined.entry((outer, inner, is_prefix)).or_insert_with(|| {
            let (mut label, inner) = (self.labels[outer].clone(), &self.labels[inner]);
            let future = field_segments(&label.field).pop().filter(|it| it.starts_with('{'));
            let field = future
                .and_then(|it| inner.field.strip_prefix(it))
                .unwrap_or(&inner.field)
                .trim_start();
            if !is_prefix || !label.field.contains(field) && label.field.len() < MAX_PREFIX_LEN {
                push_field(&mut label.field, field);
            } else if !label.field.ends_with('…') && !label.field.ends_with(field) {
                push_field(&mut label.field, "…");
            }
            (label.via, label.is_opaque) = (inner.via.clone().or(label.via), inner.is_opaque);
            self.labels.number(label)
        })
    }

    /// The kind of a block that holds one `ty`. A reference-counted value is named after the
    /// pointer that users write.
    pub fn object(&mut self, ty: &Ty, trust: Trust) -> KindId {
        let (name, header, value) = (self.rust_wrapper(ty).or_else(|| self.cpp_wrapper(ty)))
            .unwrap_or_else(|| (ty.name.clone(), 0, ty.id));
        self.kind(&name, Recipe::Object { ty: value, header, trust })
    }

    pub fn block_type(&self, kind: KindId) -> &BlockType {
        &self.kinds[kind.0].0
    }

    pub fn name(&self, kind: KindId) -> &str {
        &self.block_type(kind).name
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
