//! The roots that do not depend on where threads are: statics, thread-locals and mappings.

use super::pointers::MISSING;
use super::{Source, Walker};
use crate::Module;
use crate::layout::names::variable;
use crate::layout::{KindId, Rank, Recipe, Trust, Variant};
use crate::types::{Ty, TypeRef};
use costscope_binary::{Die, Machine, Piece, Role, Storage, Symbol};
use costscope_model::{Retainer, RetainerKind};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// A file's statics and thread-locals. Addresses are the file's own, or offsets in its thread-local
/// storage.
#[derive(Default)]
pub struct Statics {
    data: Area,
    thread_data: Area,
    /// The type that each of Rust's vtables is for.
    pub vtables: FxHashMap<u64, Die>,
}

#[derive(Default)]
struct Area {
    typed: Vec<Typed>,
    /// The ranges that no typed variable covers, each with its symbol if it has one.
    untyped: Vec<(Range<u64>, Option<&'static str>)>,
}

struct Typed {
    symbol: String,
    kind: KindId,
    pieces: Vec<Piece>,
}

/// The memory that a variable of this size takes up.
pub(super) fn extents(pieces: &[Piece], size: u64) -> impl Iterator<Item = Range<u64>> {
    pieces.iter().filter_map(move |piece| match piece.place {
        Storage::Memory(start) => Some(start..start.saturating_add(piece.len.unwrap_or(size))),
        _ => None,
    })
}

/// The parts of `range` that none of `covered`, which is in order of start, overlaps.
pub(super) fn gaps(range: Range<u64>, covered: &[Range<u64>]) -> Vec<Range<u64>> {
    let (mut gaps, mut from) = (Vec::new(), range.start);
    for next in
        covered.iter().take_while(|next| next.start < range.end).chain([&(range.end..range.end)])
    {
        if from < next.start {
            gaps.push(from..next.start);
        }
        from = from.max(next.end);
    }
    gaps
}

impl Area {
    fn name_the_rest(
        &mut self,
        whole: &[Range<u64>],
        mut typed: Vec<Range<u64>>,
        symbols: &[Symbol],
    ) {
        typed.sort_unstable_by_key(|range| range.start);
        for gap in whole.iter().flat_map(|range| gaps(range.clone(), &typed)) {
            let first =
                symbols.partition_point(|symbol| symbol.start < gap.start).saturating_sub(1);
            let mut from = gap.start;
            for symbol in symbols[first..].iter().take_while(|symbol| symbol.start < gap.end) {
                let named =
                    symbol.start.max(from)..symbol.start.saturating_add(symbol.len).min(gap.end);
                if !named.is_empty() {
                    self.untyped.push((from..named.start, None));
                    from = named.end;
                    self.untyped.push((named, Some(symbol.name)));
                }
            }
            self.untyped.push((from..gap.end, None));
        }
        self.untyped.retain(|(range, _)| range.end - range.start >= 8);
    }
}

impl Walker<'_> {
    /// The kind of a variable, which is no block and so goes unnamed.
    pub(super) fn variable_kind(&mut self, ty: &Ty) -> KindId {
        self.knowledge.layouts.kind("", Recipe::Object { ty: ty.id, header: 0, trust: Trust::Sure })
    }

    pub(super) fn statics_of(&mut self, module: &Module) -> Rc<Statics> {
        if let Some(known) = self.knowledge.files.get(&module.file) {
            return known.clone();
        }
        let image = &module.image;
        let (mut statics, mut covered) = (Statics::default(), [Vec::new(), Vec::new()]);
        let mut seen = rustc_hash::FxHashSet::default();
        for (debug, found) in
            image.debug.iter().flat_map(|debug| debug.statics.iter().map(move |it| (debug, it)))
        {
            let locate = |storage| debug.locate(&found.location, &Machine::at_rest(0, storage));
            let (pieces, is_per_thread) = locate(None)
                .map_or_else(|| (locate(Some(0)).unwrap_or_default(), true), |it| (it, false));
            let Some(Range { start, .. }) = extents(&pieces, 0).next() else { continue };
            // The linker leaves the variables that it drops at 0.
            let is_kept = |size| match is_per_thread {
                true => {
                    start < image.thread_storage_len
                        && image
                            .thread_symbols
                            .iter()
                            .filter(|it| it.start == 0)
                            .all(|it| start != 0 || it.len == size)
                }
                false => image.writable.iter().any(|range| range.contains(&start)),
            };
            if let Some(implementor) = debug.implementor(found) {
                statics.vtables.entry(start).or_insert(implementor);
            } else if (is_per_thread || is_kept(0))
                && let Some((symbol, die)) = debug.describe(found)
                && let ty = self.knowledge.layouts.types.get(TypeRef { file: module.file, die })
                && ty.size > 0
                && is_kept(ty.size)
                && seen.insert((is_per_thread, start))
            {
                covered[usize::from(is_per_thread)].extend(extents(&pieces, ty.size));
                let kind = self.variable_kind(&ty);
                let area = if is_per_thread { &mut statics.thread_data } else { &mut statics.data };
                area.typed.extend((ty.size >= 8).then_some(Typed { symbol, kind, pieces }));
            }
        }
        let [data, thread_data] = covered;
        statics.data.name_the_rest(&image.writable, data, &image.symbols);
        let storage = 0..image.thread_storage_len;
        statics.thread_data.name_the_rest(&[storage], thread_data, &image.thread_symbols);
        self.knowledge.files.entry(module.file).or_insert(Rc::new(statics)).clone()
    }

    /// Looks into a variable. The compiler may have split it up, and dropped some of it.
    pub(super) fn visit_variable(&mut self, kind: KindId, pieces: &[Piece], shift: u64) {
        const LARGEST_SPLIT: u64 = 4096;
        let shape = self.shape(kind).clone();
        if shape.steps.is_empty() {
            return;
        }
        if let [Piece { len, place: Storage::Memory(start) }] = *pieces
            && len.is_none_or(|len| len >= shape.size)
        {
            return self.run(&shape.steps, start.wrapping_add(shift));
        }
        if shape.size > LARGEST_SPLIT {
            return extents(pieces, 0).for_each(|it| {
                self.scan(it.start.wrapping_add(shift)..it.end.wrapping_add(shift), 0)
            });
        }
        let mut bytes = Vec::new();
        for piece in pieces {
            bytes.extend((0..piece.len.unwrap_or(shape.size).min(shape.size)).map(|index| {
                match piece.place {
                    Storage::Memory(start) => {
                        self.cache.word(start.wrapping_add(shift).wrapping_add(index)) as u8
                    }
                    Storage::Value(value) if index < 8 => value.to_le_bytes()[index as usize],
                    _ => MISSING as u8,
                }
            }));
        }
        bytes.resize(shape.size as usize, MISSING as u8);
        let address = self.cache.lend(bytes);
        self.run(&shape.steps, address);
    }

    /// Visits each module's statics, and its thread-locals in each thread. `visit` also gets the
    /// area's address.
    fn for_each_area(&mut self, visit: impl Fn(&mut Self, &Module, &Area, RetainerKind, u64)) {
        let snapshot = self.snapshot;
        for (index, module) in snapshot.modules.iter().enumerate().filter(|(_, it)| !it.is_ours) {
            let statics = self.statics_of(module);
            visit(self, module, &statics.data, RetainerKind::Static, module.bias.0);
            for storage in
                snapshot.threads.iter().filter_map(|thread| *thread.storage.get(index)?)
            {
                visit(self, module, &statics.thread_data, RetainerKind::ThreadLocal, storage);
            }
        }
    }

    pub(super) fn visit_static_numbers(&mut self) {
        self.for_each_area(|this, _, area, root, shift| {
            for Typed { symbol, kind, pieces } in &area.typed {
                let kind = this.knowledge.layouts.variant(*kind, Variant::Numbers);
                let look = |this: &mut Self| this.visit_variable(kind, pieces, shift);
                this.root(
                    Source::Static,
                    |this| this.at_best(Rank::Number, look),
                    || Retainer::new(root, variable(symbol)),
                );
            }
        });
    }

    pub(super) fn visit_statics(&mut self) {
        self.for_each_area(Self::visit_area);
        for region in &self.snapshot.regions {
            self.pointers.scanned = self.mapping_at(region.range.start);
            self.root(
                Source::Static,
                |this| this.scan(region.range.clone(), 0),
                || region.holder.clone(),
            );
        }
        self.pointers.scanned = None;
    }

    fn visit_area(&mut self, module: &Module, area: &Area, kind: RetainerKind, shift: u64) {
        let source = if module.image.role == Role::Libc { Source::Libc } else { Source::Static };
        for typed in &area.typed {
            let name = || Retainer::new(kind, variable(&typed.symbol));
            self.root(source, |this| this.visit_variable(typed.kind, &typed.pieces, shift), name);
        }
        for (range, symbol) in &area.untyped {
            let name = || {
                Retainer::new(
                    kind,
                    symbol.map_or_else(|| format!("[{}]", module.image.name), variable),
                )
            };
            let range = range.start.wrapping_add(shift)..range.end.wrapping_add(shift);
            self.root(source, |this| this.scan(range, 0), name);
        }
    }
}
