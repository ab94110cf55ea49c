//! What an allocating stack says of its blocks' type.
//!
//! The block is followed through the machine code after each call, to the variables that get it, and
//! on to the caller for as long as it is returned. So a wrapper's own variables type nothing.

mod collections;

use crate::layout::names::is_plumbing;
use crate::layout::{KindId, Layouts, Recipe, Trust};
use crate::types::{Ty, TypeRef};
use crate::{Level, Module, Snapshot};
use costscope_binary::{Die, Form, Receivers};
use costscope_model::{CallId, FileAddr, Undescribed, naming};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The longest header that a wrapper is taken to put in front of a block.
pub const MAX_HEADER: u64 = 64;

/// A type that the blocks may have, at an offset.
#[derive(Clone)]
pub struct Candidate {
    pub ty: Ty,
    pub kind: KindId,
    pub header: u64,
    /// Whether the block is seen to reach a pointer of this type.
    pub is_proven: bool,
}

#[derive(Default)]
pub struct Site {
    /// The candidates, best first.
    pub candidates: Vec<Candidate>,
    /// The kind that a standard collection gives its blocks, and whether that is an array.
    pub collection: Option<(KindId, bool)>,
    /// The types that lie in the blocks at offsets which the code works out.
    pub inner: Vec<Ty>,
    /// The statics that the blocks are first stored in, each by its file and address.
    pub statics: Vec<(u32, FileAddr)>,
    /// How many levels only pass the block on.
    pub wrappers: usize,
    /// Whether any function does, inlined or not. It may have put a header in front.
    pub is_wrapped: bool,
    /// The file that allocates, if its debug info has no types.
    pub undescribed: Option<Undescribed>,
}

/// A function at a call, which may have been inlined there.
struct Frame {
    /// The name without its path, with any generic arguments.
    name: String,
    /// The name with its path, as far as that is known.
    label: String,
    /// The first of the function's type arguments.
    argument: Option<Ty>,
    /// What the result points to, if it is a pointer.
    returns: Option<Option<Ty>>,
    is_inlined: bool,
}

/// What is known of one level of a stack.
#[derive(Default)]
struct Facts {
    /// The frames, innermost first.
    frames: Vec<Frame>,
    receivers: Vec<(u64, Ty)>,
    /// The pointees of the variables in scope.
    nearby: Vec<Ty>,
    statics: Vec<(u32, FileAddr)>,
    returned: Option<u64>,
    is_foreign: bool,
    has_types: bool,
    has_lines: bool,
}

#[derive(Default)]
pub struct Sites {
    levels: FxHashMap<Level, Rc<Facts>>,
    calls: Vec<Option<Rc<Site>>>,
}

fn is_byte(ty: &Ty) -> bool {
    ty.size == 1 && matches!(ty.form, Form::Number)
}

impl Frame {
    fn returns_raw_memory(&self) -> bool {
        self.returns.as_ref().is_some_and(|to| to.as_ref().is_none_or(is_byte))
    }
}

impl Facts {
    fn new(level: Level, module: &Module, layouts: &mut Layouts) -> Self {
        let mut ty = |die: Die| layouts.types.get(TypeRef { file: level.file, die });
        let inside = level.site.map_or(level.function, |site| FileAddr(site.0.saturating_sub(1)));
        let Receivers { pointees, statics, returned, is_foreign } =
            level.site.and_then(|site| module.image.receivers(site)).unwrap_or_default();
        let receivers = pointees.into_iter().map(|(offset, die)| (offset, ty(die))).collect();
        let statics = statics.into_iter().map(|address| (level.file, address)).collect();
        let mut facts = Self { receivers, statics, returned, is_foreign, ..Self::default() };
        let label = module.label_at(level.function);
        let Some((debug, function)) = module.image.function_at(inside) else {
            let name = naming::method(&label);
            facts.frames.push(Frame {
                name,
                label,
                argument: None,
                returns: None,
                is_inlined: false,
            });
            return facts;
        };
        let functions =
            level.site.map_or(vec![function], |_| debug.functions_at(function, inside.0));
        facts.frames.extend(functions.into_iter().map(|die| Frame {
            name: debug.function_name(die).unwrap_or_default(),
            label: if die == function { label.clone() } else { naming::label(&debug.symbol(die)) },
            argument: debug.arguments(die).first().map(|it| ty(it.1)),
            returns: debug.returned_pointee(die).map(|to| to.map(&mut ty)),
            is_inlined: die != function,
        }));
        let locals = debug.locals(function, |range| range.contains(&inside.0));
        facts.nearby =
            locals.iter().filter_map(|it| Some(ty(debug.pointee(it.of_type)??))).collect();
        Self { has_types: debug.has_types(function), has_lines: true, ..facts }
    }

    /// The function itself, and not one that is inlined into it.
    fn host(&self) -> &Frame {
        &self.frames[self.frames.len() - 1]
    }

    /// Whether the function's caller gets the block: `Some(true)` if the code shows that.
    fn passes_on(&self, level: Level) -> Option<bool> {
        let host = self.host();
        let returns_pointer =
            host.returns.is_some() || !self.has_types && naming::sounds_like_allocator(&host.label);
        let is_rusts = ["alloc::alloc::", "alloc::raw_vec::", "hashbrown::raw::", "__rust"];
        if self.returned.is_some() && returns_pointer
            || level.site.is_none()
            || is_rusts.iter().any(|it| host.label.trim_start_matches('<').starts_with(it))
        {
            return Some(true);
        }
        (host.returns_raw_memory() && self.receivers.iter().all(|it| it.1.record().is_none()))
            .then_some(false)
    }
}

/// How many records start with each other in a type, as a class does with its bases.
fn nesting(ty: &Ty, layouts: &mut Layouts) -> usize {
    let first = |ty: &Ty| Some(layouts.types.inner(ty, ty.record()?.fields.first()?.of_type));
    std::iter::successors(Some(ty.clone()), first).take(16).count()
}

impl Site {
    fn add(&mut self, ty: &Ty, header: u64, is_proven: bool, layouts: &mut Layouts) {
        // Rust's allocator deals in bytes, and what wraps a value says less than the value.
        let says_nothing = ty.size == 0
            || ty.rust.is_some()
                && (ty.record().is_none() || ty.name.contains("core::mem::maybe_uninit"));
        let is_known = |it: &Candidate| {
            (&it.ty.name, it.header) == (&ty.name, header) && it.is_proven >= is_proven
        };
        if !says_nothing && !self.candidates.iter().any(is_known) {
            let kind = match is_byte(ty) {
                true => layouts.kind(&format!("{}[]", ty.name), Recipe::Scanned),
                false => layouts.object(ty, Trust::Sure),
            };
            self.candidates.push(Candidate { ty: ty.clone(), kind, header, is_proven });
        }
    }

    fn has_record(&self) -> bool {
        self.candidates.iter().any(|it| it.ty.record().is_some())
    }

    /// Adds what one level shows. The block has `shift` bytes in front of what the level got.
    fn add_level(&mut self, facts: &Facts, shift: u64, is_proven: bool, layouts: &mut Layouts) {
        let inlined = &facts.frames[..facts.frames.len() - 1];
        let has_wrapper = inlined.iter().any(Frame::returns_raw_memory);
        let returns_text =
            facts.host().returns.as_ref().is_some_and(|to| to.as_ref().is_some_and(is_byte));
        self.is_wrapped |= has_wrapper;
        self.statics.extend(facts.statics.iter().filter(|_| is_proven));
        // Such as a string after a header whose length varies.
        let text = facts.receivers.iter().find(|it| Receivers::is_variable(it.0) && is_byte(&it.1));
        if let Some((_, ty)) = text.filter(|_| returns_text) {
            return self.add(ty, 0, is_proven, layouts);
        }
        for (offset, ty) in &facts.receivers {
            match *offset {
                offset if Receivers::is_variable(offset) => self.inner.push(ty.clone()),
                offset
                    if offset == 0
                        || offset <= MAX_HEADER
                            && (has_wrapper || facts.returned == Some(offset)) =>
                {
                    self.add(ty, shift + offset, is_proven, layouts);
                }
                _ => {}
            }
        }
        // Such as `allocator<T>::allocate`, whose result is lost among the inlined code.
        let allocates =
            |frame: &&Frame| is_plumbing(&frame.label) && frame.name.starts_with("allocate");
        for ty in
            inlined.iter().filter(allocates).filter_map(|frame| frame.returns.as_ref()?.as_ref())
        {
            self.add(ty, shift, is_proven, layouts);
        }
    }

    fn new(levels: &[(Level, &Module, Rc<Facts>)], layouts: &mut Layouts) -> Self {
        let user = levels.iter().find(|it| !naming::is_library_code(&it.2.host().label));
        let undescribed = user.filter(|it| !it.2.has_types).map(|(_, module, facts)| Undescribed {
            file: module.image.name.clone(),
            has_lines: facts.has_lines,
        });
        let mut site = Self { undescribed, ..Self::default() };
        if levels.first().is_none_or(|first| first.2.is_foreign) {
            return site;
        }
        site.collection = collections::kind(levels.iter().flat_map(|it| &it.2.frames), layouts);
        let (mut shift, mut is_proven) = (0, true);
        for (level, _, facts) in levels {
            site.add_level(facts, shift, is_proven, layouts);
            let Some(is_seen) = facts.passes_on(*level) else {
                let returned = facts.frames.iter().filter_map(|it| it.returns.as_ref()?.as_ref());
                for ty in returned.chain(&facts.nearby).filter(|it| it.record().is_some()) {
                    site.add(ty, shift, false, layouts);
                }
                break;
            };
            let added = facts.returned.unwrap_or(0);
            if Receivers::is_variable(added) {
                site.is_wrapped = true;
                if facts.host().returns_raw_memory() && !site.has_record() {
                    site.wrappers += 1;
                }
                break;
            } else if added > 0 && facts.host().returns_raw_memory() {
                // What the function has typed is its own header.
                site.candidates.retain(|it| it.header == shift + added);
            }
            (shift, is_proven) = (shift + added, is_proven && is_seen);
            if !site.has_record() {
                (site.wrappers, site.is_wrapped) = (site.wrappers + 1, true);
            }
        }
        site.candidates.sort_by_cached_key(|it| {
            let best_first = std::cmp::Reverse((it.ty.size, nesting(&it.ty, layouts)));
            (!it.is_proven, it.ty.record().is_none(), it.header, best_first)
        });
        site
    }
}

impl Sites {
    #[inline]
    pub fn of(&mut self, call: CallId, snapshot: &Snapshot, layouts: &mut Layouts) -> &Rc<Site> {
        if self.calls.len() <= call.index() {
            self.calls.resize(call.index() + 1, None);
        }
        self.calls[call.index()].get_or_insert_with(|| {
            let known = snapshot.stacks.levels(call).into_iter().map_while(|level| {
                let module = snapshot.modules.iter().find(|module| module.file == level.file)?;
                let facts = self
                    .levels
                    .entry(level)
                    .or_insert_with(|| Facts::new(level, module, layouts).into());
                Some((level, module, facts.clone()))
            });
            Site::new(&known.collect::<Vec<_>>(), layouts).into()
        })
    }
}
