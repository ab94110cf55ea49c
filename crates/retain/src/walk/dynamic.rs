//! Types that only the running program knows: by vtables, function pointers and allocation sites.

use super::pointers::Target;
use super::{Source, Visit, Walker};
use crate::Module;
use crate::layout::names::last_segment;
use crate::layout::{Items, KindId, Recipe, Trust};
use crate::types::{Ty, TypeRef};
use costscope_binary::{DebugInfo, Die};
use costscope_model::{CallId, FileAddr, ProcessAddr, naming};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The records that a function has pointers to: first the ones that it returns, then the others.
#[derive(Default)]
pub struct Candidates {
    tiers: [Vec<Ty>; 2],
    /// Whether the function only passes memory on to its caller, as `xmalloc` does.
    is_wrapper: bool,
}

/// Caches of the kinds that have been found for one snapshot's addresses.
#[derive(Default)]
pub struct Discovered {
    first_words: FxHashMap<u64, Option<KindId>>,
    trait_objects: FxHashMap<(KindId, u64, bool), Option<KindId>>,
    tasks: FxHashMap<u64, Option<KindId>>,
    erased: FxHashMap<u64, Option<[KindId; 2]>>,
    sites: FxHashMap<(CallId, u64), Option<KindId>>,
    arrays: FxHashMap<(KindId, u64), KindId>,
    embedded: FxHashMap<(KindId, u64), KindId>,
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
        let debug = module.image.debug.as_ref()?;
        Some((module, debug, debug.function_at(own)?))
    }

    fn value_type(&self, kind: KindId) -> Option<TypeRef> {
        match *self.knowledge.layouts.recipe(kind) {
            Recipe::Object { ty, .. } | Recipe::Elements { ty, .. } => Some(ty),
            _ => None,
        }
    }

    pub(super) fn is_record(&mut self, kind: KindId) -> bool {
        self.value_type(kind)
            .is_some_and(|ty| self.knowledge.layouts.types.get(ty).record().is_some())
    }

    /// A visit to the whole block as an array of `kind`'s values, of which any may be unused.
    pub(super) fn all_of(&mut self, target: Target, kind: KindId, header: u64) -> Option<Visit> {
        let (ty, size) = (self.value_type(kind)?, self.shape(kind).size);
        let array = remembered!(self.arrays, (kind, header), {
            let layouts = &mut self.knowledge.layouts;
            let is_single = matches!(layouts.recipe(kind), Recipe::Object { .. });
            let name = format!("{}{}", layouts.name(kind), if is_single { "[]" } else { "" });
            layouts.kind(
                &name,
                Recipe::Elements { ty, header, trust: Trust::Doubtful, are: Items::Plain },
            )
        });
        target.values(array, 0..target.size.checked_sub(header)?.checked_div(size)?)
    }

    /// The kind of a block that has a value of `kind` at offset `header`, if that fits, and may
    /// have more.
    pub(super) fn embedded(&mut self, kind: KindId, header: u64, block_size: u64) -> KindId {
        const MAX_HEADER_LEN: u64 = 64;
        let fits =
            header <= MAX_HEADER_LEN && header.saturating_add(self.shape(kind).size) <= block_size;
        let header = if fits { header } else { u64::MAX };
        remembered!(self.embedded, (kind, header), {
            let object = |ty| Recipe::Object { ty, header, trust: Trust::Doubtful };
            let recipe = self.value_type(kind).filter(|_| fits).map_or(Recipe::Scanned, object);
            let name = self.knowledge.layouts.name(kind).to_owned();
            self.knowledge.layouts.kind(&name, recipe)
        })
    }

    /// Finds the best kind for a block that no typed pointer explains.
    pub(super) fn identified(&mut self, visit: Visit) -> Visit {
        let start = self.blocks.all[visit.block as usize].start();
        let target =
            Target { block: visit.block, offset: 0, start, size: self.blocks.size(visit.block) };
        // Text that happens to be as long as a record is still text.
        let is_text = self.knowledge.layouts.name(visit.kind) == "char[]";
        let kind = self
            .by_first_word(target)
            .or_else(|| self.by_allocation_site(target).filter(|_| !is_text));
        kind.map_or(visit, |kind| Visit::one(visit.block, kind))
    }

    /// A block's kind by its first word: a C++ object starts with its vtable, and a coroutine's
    /// frame with the function that resumes it.
    pub(super) fn by_first_word(&mut self, target: Target) -> Option<KindId> {
        let word = (target.size >= 8).then(|| self.cache.word(target.start))?;
        let kind = match self.discovered.first_words.get(&word) {
            Some(&known) => known,
            None => {
                let (module, own) = self.snapshot.locate(ProcessAddr(word))?;
                let kind = self.class_or_coroutine(module, own, target.size);
                *self.discovered.first_words.entry(word).or_insert(kind)
            }
        }?;
        let shape = self.shape(kind);
        let end = shape.header.saturating_add(shape.size);
        match target.size.checked_sub(end)? {
            _ if shape.is_scanned => Some(kind),
            0..16 => Some(kind),
            _ => {
                let header = shape.header;
                Some(self.embedded(kind, header, target.size))
            }
        }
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
        let candidates = self.candidates(module, own);
        let frame =
            candidates.tiers[1].iter().find(|ty| ty.size == size && ty.name.ends_with(".Frame"));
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
            let trust = if may_be_running { Trust::Spent } else { Trust::Sure };
            self.implementor(vtable)
                .and_then(|ty| self.knowledge.layouts.with_tail(kind, &ty, trust))
        })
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

    fn candidates(&mut self, module: &Module, address: FileAddr) -> Rc<Candidates> {
        if let Some(known) = self.knowledge.pointees.get(&(module.file, address)) {
            return known.clone();
        }
        let described =
            module.image.debug.as_ref().and_then(|it| Some(it.pointees(it.function_at(address)?)));
        let found = described.unwrap_or_default();
        let is_wrapper = found.returns_void_pointer
            || module.label_at(address).starts_with("alloc::alloc::")
            || module.label_at(address).contains("alloc::alloc::Global");
        let tiers = [found.returned, found.held].map(|dies| {
            let mut types: Vec<Ty> = dies.into_iter().map(|die| self.ty(module, die)).collect();
            types.retain(|ty| ty.record().is_some() && ty.size >= 8);
            types.sort_by(|a, b| (a.size, &a.name).cmp(&(b.size, &b.name)));
            types.dedup_by(|a, b| a.name == b.name);
            types
        });
        let candidates = Rc::new(Candidates { tiers, is_wrapper });
        self.knowledge.pointees.insert((module.file, address), candidates.clone());
        candidates
    }

    /// The kind of the record of the block's size that its allocating function points to, if there
    /// is just one.
    pub(super) fn by_allocation_site(&mut self, target: Target) -> Option<KindId> {
        const LARGEST_RECORD: u64 = 1 << 16;
        let call = self.blocks.calls[target.block as usize];
        let size = Some(target.size).filter(|&size| size <= LARGEST_RECORD)?;
        remembered!(self.sites, (call, size), self.allocated_type(call, size))
    }

    fn allocated_type(&mut self, call: CallId, size: u64) -> Option<KindId> {
        for (file, address) in self.snapshot.stacks.functions(call) {
            let module = self.snapshot.modules.iter().find(|module| module.file == file)?;
            let candidates = self.candidates(module, address);
            for tier in &candidates.tiers {
                // What wraps a value of the same size says less than the value.
                let is_wrapper = |ty: &Ty| {
                    ["core::mem::", "core::cell::UnsafeCell"]
                        .iter()
                        .any(|it| ty.name.starts_with(it))
                        || ty.name.contains("Inner<core::mem::")
                };
                match tier
                    .iter()
                    .filter(|ty| ty.size == size && !is_wrapper(ty))
                    .collect::<Vec<_>>()[..]
                {
                    [] => {}
                    [ty] => return Some(self.knowledge.layouts.object(ty, Trust::Doubtful)),
                    _ => return None,
                }
            }
            candidates.is_wrapper.then_some(())?;
        }
        None
    }
}
