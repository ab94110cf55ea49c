//! Types that only the running program knows: by vtables and function pointers.

use super::pointers::Target;
use super::{Source, Walker};
use crate::Module;
use crate::layout::names::last_segment;
use crate::layout::{KindId, Recipe, Scanned, Trust, Variant};
use crate::types::{Ty, TypeRef};
use costscope_binary::{DebugInfo, Die};
use costscope_model::{FileAddr, ProcessAddr, naming};
use rustc_hash::FxHashMap;

/// Caches of the kinds that have been found for one snapshot's addresses.
#[derive(Default)]
pub struct Discovered {
    first_words: FxHashMap<u64, Option<KindId>>,
    trait_objects: FxHashMap<(KindId, u64, bool), Option<KindId>>,
    tasks: FxHashMap<u64, Option<KindId>>,
    implementors: FxHashMap<u64, Option<TypeRef>>,
    erased: FxHashMap<u64, Option<[KindId; 2]>>,
    pub(super) members: FxHashMap<(KindId, u64, KindId), bool>,
    pub(super) batches: Option<Vec<super::by_site::Batch>>,
}

/// Answers from a table in `discovered`, or else computes and notes the answer.
macro_rules! remembered {
    ($walker:ident . $table:ident, $key:expr, $compute:expr) => {
        match $walker.discovered.$table.get(&$key) {
            Some(&known) => known,
            None => {
                let answer = $compute;
                $walker.discovered.$table.insert($key, answer);
                answer
            }
        }
    };
}

impl<'a> Walker<'a> {
    fn ty(&mut self, module: &Module, die: Die) -> Ty {
        self.knowledge.layouts.types.get(TypeRef { file: module.file, die })
    }

    fn function_at(&self, address: u64) -> Option<(&'a Module, &'a DebugInfo, Die)> {
        let (module, own) = self.snapshot.locate(ProcessAddr(address))?;
        module.image.function_at(own).map(|(debug, function)| (module, debug, function))
    }

    /// A block's kind by its first word: a C++ object starts with its vtable, and a coroutine's
    /// frame with the function that resumes it.
    pub(super) fn by_first_word(&mut self, target: Target) -> Option<KindId> {
        let kind = (target.size >= 8).then(|| self.dynamic_kind(target.start, target.size))??;
        let shape = self.shape(kind);
        match target.size.checked_sub(shape.header.saturating_add(shape.size))? {
            rest if rest >= 16 + target.slack && shape.scanned != Scanned::All => {
                Some(self.knowledge.layouts.variant(kind, Variant::Part(0)))
            }
            _ => Some(kind),
        }
    }

    /// The kind of the object or frame at an address. `size` helps to tell a frame's type.
    pub(super) fn dynamic_kind(&mut self, address: u64, size: u64) -> Option<KindId> {
        let word = self.cache.word(address);
        if let Some(&known) = self.discovered.first_words.get(&word) {
            return known;
        }
        let (module, own) = self.snapshot.locate(ProcessAddr(word))?;
        let kind = self.class_or_coroutine(module, own, size);
        *self.discovered.first_words.entry(word).or_insert(kind)
    }

    fn class_or_coroutine(&mut self, module: &Module, own: FileAddr, size: u64) -> Option<KindId> {
        let symbol = *module.image.symbols_at(own).first()?;
        if let Some(class) = symbol.name.strip_prefix("_ZTV") {
            let name = naming::label(&format!("_Z{class}"));
            let slots = own.loaded(module.bias).0
                ..FileAddr(symbol.start + symbol.len).loaded(module.bias).0;
            let class = self.class_by_methods(&name, slots).or_else(|| {
                self.knowledge
                    .layouts
                    .types
                    .definition(module.file, &naming::split_outside(&name, "::"))
            });
            let layouts = &mut self.knowledge.layouts;
            return Some(match class.filter(|class| class.size > 0) {
                Some(class) => layouts.object(&class, Trust::Sure),
                None => layouts.kind(&name, Recipe::Scanned),
            });
        }
        // gcc ends the resume function's name with the coroutine's own symbol. clang only adds a
        // suffix.
        let gcc =
            symbol.name.strip_suffix(".Frame.actor").and_then(|it| Some(&it[it.rfind("_Z")?..]));
        let function = naming::label(gcc.or_else(|| symbol.name.strip_suffix(".resume"))?);
        let described =
            module.image.function_at(own).and_then(|(debug, it)| debug.first_pointee(it)?);
        let frame = described.map(|die| self.ty(module, die));
        let frame =
            frame.filter(|ty| (size / 2..=size).contains(&ty.size) && ty.name.ends_with(".Frame"));
        let name = format!("{function}::{{coroutine}}");
        Some(
            self.knowledge
                .layouts
                .kind(&name, Recipe::CoroutineFrame { ty: frame.map(|ty| ty.id), function }),
        )
    }

    /// Finds a vtable's class by a method that is the class's alone: neither inherited nor folded
    /// with another's. Names will not do, as the demangler and DWARF spell template arguments
    /// differently.
    fn class_by_methods(&mut self, name: &str, slots: std::ops::Range<u64>) -> Option<Ty> {
        const MAX_SLOTS: usize = 64;
        let prefix = format!("{name}::");
        slots.step_by(8).take(MAX_SLOTS).find_map(|slot| {
            let method = self.cache.word(slot);
            let (module, debug, function) = self.function_at(method)?;
            let symbols = module.image.symbols_at(module.own_address(ProcessAddr(method))?);
            let is_own =
                symbols.iter().all(|symbol| naming::label(symbol.name).starts_with(&prefix));
            let class = self.ty(module, debug.class_of(function).filter(|_| is_own)?);
            (last_segment(&class.name) == last_segment(name)).then_some(class)
        })
    }

    pub(super) fn trait_object(&mut self, kind: KindId, vtable: u64) -> Option<KindId> {
        let is_local = self.source == Source::Stack;
        remembered!(self.trait_objects, (kind, vtable, is_local), {
            // The box of a closure that is running stays until it returns.
            let may_be_running =
                is_local && self.knowledge.layouts.name(kind).contains("dyn FnOnce");
            let trust = if may_be_running { Trust::Unproven } else { Trust::Sure };
            self.implementor(vtable)
                .and_then(|ty| self.knowledge.layouts.with_tail(kind, &ty, trust))
        })
    }

    pub(super) fn implementor_id(&mut self, vtable: u64) -> Option<TypeRef> {
        remembered!(self.implementors, vtable, self.implementor(vtable).map(|it| it.id))
    }

    /// The type that a Rust vtable is for. If DWARF does not describe the vtable, its first entry,
    /// `drop_in_place::<T>`, tells the type.
    fn implementor(&mut self, vtable: u64) -> Option<Ty> {
        let (module, own) = self.snapshot.locate(ProcessAddr(vtable))?;
        if let Some(&die) = self.statics_of(module).vtables.get(&own.0) {
            return Some(self.ty(module, die));
        }
        let drop = self.cache.word(vtable);
        let (module, debug, function) = self.function_at(drop)?;
        Some(self.ty(module, debug.arguments(function).first()?.1))
    }

    /// The kind of a tokio task, from its `poll` function: `poll<T, S>` goes with `Cell<T, S>`.
    pub(super) fn task(&mut self, poll: u64) -> Option<KindId> {
        remembered!(self.tasks, poll, {
            self.function_at(poll).and_then(|(module, debug, function)| {
                let cell = format!("Cell{}", debug.function_name(function)?.strip_prefix("poll")?);
                let layouts = &mut self.knowledge.layouts;
                let path = ["tokio", "runtime", "task", "core", &cell];
                let cell = layouts.types.definition(module.file, &path)?;
                Some(layouts.object(&cell, Trust::Sure))
            })
        })
    }

    /// The kinds of what a `std::function` or `std::any` holds: in a block, and in its own storage.
    pub(super) fn erased(&mut self, manager: u64) -> Option<[KindId; 2]> {
        remembered!(self.erased, manager, {
            self.function_at(manager).and_then(|(module, debug, function)| {
                let class = self.ty(module, debug.class_of(function)?);
                let layouts = &mut self.knowledge.layouts;
                if let Some(value) = layouts.types.argument(&class, "_Tp") {
                    return Some([layouts.object(&value, Trust::Sure); 2]);
                }
                let ty = layouts.types.argument(&class, "_Functor")?;
                let name = ty.name.replace("{unnamed}", "{lambda}");
                Some(
                    [false, true].map(|is_inline| {
                        layouts.kind(&name, Recipe::Functor { ty: ty.id, is_inline })
                    }),
                )
            })
        })
    }
}
