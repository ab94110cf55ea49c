//! The roots on a thread's stack: each frame's variables by type, and the rest of it by scanning.

use super::awaits::OnStack;
use super::statics::{extents, gaps};
use super::unwinding::UnwoundFrame;
use super::{Source, Walker};
use crate::layout::names::{definer, is_plumbing};
use crate::layout::{KindId, Rank, Step, Variant};
use crate::types::{Ty, TypeRef};
use crate::{FoundFrame, Module, Thread};
use costscope_binary::{
    CALLEE_SAVED, Form, FrameValue, Location, Machine, PROGRAM_COUNTER, Piece, Role, Storage,
};
use costscope_model::{FileAddr, ProcessAddr, Retainer, RetainerKind, naming};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::rc::Rc;

const MAX_LIBRARY_FRAMES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Value,
    RawPointer,
    /// An array or struct with no place for a pointer. It is often only partly written.
    Buffer,
}

#[derive(Clone)]
struct Variable {
    holder: Retainer,
    kind: KindId,
    sort: Sort,
}

/// What a frame has at one instruction.
#[derive(Default)]
pub struct Variables {
    /// The locals in scope, the latest declared first.
    locals: Vec<(Variable, Location)>,
    frame_base: Option<Location>,
    /// The futures that are pinned in the frame, for which DWARF often has no variable.
    futures: Vec<(Variable, Pinned)>,
}

/// How a future in a frame is found.
enum Pinned {
    At(FrameValue),
    /// A local at this location points to it.
    Behind(Location),
}

pub struct Located(Variable, Vec<Piece>);

fn unnamed(thread: &Thread) -> Retainer {
    Retainer::new(RetainerKind::Stack, format!("[thread {}]", thread.name))
}

fn is_programs(frame: &&UnwoundFrame) -> bool {
    frame.code.is_some_and(|(it, own)| {
        let label = it.label_at(own);
        it.image.role == Role::Program
            && !it.is_ours
            && !naming::is_library_code(&label)
            && label != "_start"
    })
}

fn is_in_async_body(frame: &UnwoundFrame) -> bool {
    let Some((module, own)) = frame.code else { return false };
    module.image.function_at(own).is_some_and(|(debug, function)| {
        let mut names = debug
            .functions_at(function, own.0)
            .into_iter()
            .filter_map(|it| debug.function_name(it));
        names.any(|name| name.starts_with("{async"))
    })
}

/// The best rank for the words in a frame's slots. The C library's frames are mostly buffers that it
/// has not written.
fn rank_of_slots(frame: &UnwoundFrame, rank: Rank) -> Rank {
    let is_systems = |(module, own): (&Module, FileAddr)| {
        matches!(module.image.role, Role::Libc | Role::Loader) || module.label_at(own) == "_start"
    };
    let is_signal = frame.unwound.as_ref().is_some_and(|it| it.is_signal);
    if frame.code.is_some_and(is_systems) && !is_signal { Rank::Doubtful } else { rank }
}

impl<'a> Walker<'a> {
    pub(super) fn visit_stack(&mut self, thread: &Thread) -> Vec<FoundFrame> {
        let frames = self.unwind(thread);
        // While the profiler waits for the recorder, its frames hold only stale words.
        let is_ours = |frame: &UnwoundFrame| frame.code.is_some_and(|(module, _)| module.is_ours);
        let waiting =
            frames.iter().take_while(|frame| thread.is_in_futex && is_ours(frame)).count();
        let mut pinned = Vec::new();
        for (index, frame) in frames.iter().enumerate().skip(waiting) {
            // A callee-saved register belongs to the frame that has saved the caller's value.
            let saves = |number: usize| {
                frame.unwound.as_ref().is_none_or(|it| it.saved_at[number].is_some())
            };
            let is_own =
                |number| if CALLEE_SAVED.contains(&number) { saves(number) } else { index == 0 };
            let mut words: Vec<u64> = (0..PROGRAM_COUNTER)
                .filter(|&number| is_own(number))
                .filter_map(|number| frame.registers[number])
                .collect();
            words.extend(thread.vector_words.iter().filter(|_| index == 0 && !thread.is_waiting));
            // What a standard library's frame holds, it holds for its caller.
            let programs = frames[index..].iter().take(MAX_LIBRARY_FRAMES).find(is_programs);
            let rank = if programs.is_some() { Rank::StackGuess } else { Rank::LibraryGuess };
            let function = |(module, own): (&Module, FileAddr)| {
                Retainer::new(RetainerKind::Stack, definer(&module.label_at(own)))
            };
            let name = || programs.and_then(|it| it.code).map_or_else(|| unnamed(thread), function);
            let is_misread = thread.is_incomplete && frame.unwound.is_none();
            let slots = if is_misread { Rank::Doubtful } else { rank_of_slots(frame, rank) };
            let explained = self.visit_variables(frame, &mut words, &mut pinned);
            let look = |this: &mut Self| {
                let gaps = gaps(frame.slots.clone(), &explained);
                this.at_best(slots, |this| gaps.into_iter().for_each(|gap| this.scan(gap, 0)));
                this.at_best(rank, |this| words.into_iter().for_each(|word| this.guess(word, 0)));
                if let Some(block) = thread.freeing.filter(|_| index == waiting) {
                    this.at_best(Rank::LibraryGuess, |this| this.guess(block, 0));
                }
            };
            self.root(Source::Stack, look, name);
        }
        // A frame may point to a future that one of its callers has.
        let polling =
            if pinned.is_empty() { None } else { frames.iter().position(is_in_async_body) };
        self.pinned.extend(pinned.into_iter().filter_map(|(address, kind)| {
            let holder = frames.iter().position(|it| it.slots.contains(&address))?;
            Some(OnStack { address, kind, is_running: polling.is_some_and(|it| it <= holder) })
        }));
        let pointer = frames
            .iter()
            .map(|frame| frame.slots.end)
            .filter(|end| thread.stack.contains(&end.wrapping_sub(1)))
            .max();
        let rest = pointer.unwrap_or(thread.stack.start)..thread.stack.end;
        // This has the program's arguments, and the thread's own frames if it runs on a fiber.
        let rank = if thread.is_incomplete { Rank::Doubtful } else { Rank::LibraryGuess };
        self.root(
            Source::Stack,
            |this| this.at_best(rank, |this| this.scan(rest, 0)),
            || unnamed(thread),
        );
        let mut is_guess = false;
        let found = frames.iter().map(|frame| FoundFrame {
            code: frame.code.map(|(module, own)| (module.file, own)),
            is_guess: std::mem::replace(&mut is_guess, frame.unwound.is_none()),
        });
        found.collect()
    }

    fn variable(&mut self, ty: &Ty, function: &str, name: String) -> Variable {
        const MIN_BUFFER: u64 = 32;
        let (kind, mut holder) =
            (self.variable_kind(ty), Retainer::new(RetainerKind::Stack, function));
        let shape = self.shape(kind);
        // A library's own name for the future or closure that it runs says nothing.
        match shape.role.as_ref().filter(|role| role.kind == RetainerKind::Thunk) {
            Some(thunk) if is_plumbing(function) => holder.name = thunk.name.clone(),
            _ => holder.detail = name,
        }
        let is_storage = is_plumbing(&ty.name) || ty.align > 1 && ty.rust.is_none();
        let sort = match (&ty.form, &shape.steps[..]) {
            (Form::Pointer { .. }, [Step::Follow { pointer, .. }])
                if pointer.rank == Rank::Pointer =>
            {
                Sort::RawPointer
            }
            (_, steps)
                if ty.size >= MIN_BUFFER && !is_storage && steps.iter().all(Step::is_text) =>
            {
                Sort::Buffer
            }
            _ => Sort::Value,
        };
        Variable { holder, kind, sort }
    }

    fn variables_at(&mut self, module: &Module, address: FileAddr) -> Option<Rc<Variables>> {
        if let Some(known) = self.knowledge.locals.get(&(module.file, address.0)) {
            return Some(known.clone());
        }
        let (debug, function) = module.image.function_at(address)?;
        let mut found =
            Variables { frame_base: debug.frame_base(function, address.0), ..Variables::default() };
        let ty = |this: &mut Self, die| {
            this.knowledge.layouts.types.get(TypeRef { file: module.file, die })
        };
        let is_future = |ty: &Ty| {
            ty.record().is_some_and(|it| it.closure_of.is_some() && it.variants.is_some())
        };
        let (host, mut futures) = (definer(&debug.symbol(function)), Vec::new());
        for local in debug.locals(function, |range| range.contains(&address.0)).into_iter().rev() {
            let pointee = debug.pointee(local.of_type).flatten().map(|die| ty(self, die));
            let ty = ty(self, local.of_type);
            futures.extend(is_future(&ty).then(|| ty.name.clone()));
            let Some(&(_, location)) = local.locations.first() else { continue };
            if let Some(future) = pointee.filter(is_future) {
                found
                    .futures
                    .push((self.variable(&future, &host, String::new()), Pinned::Behind(location)));
            }
            let function = definer(&debug.symbol(local.function));
            found.locals.push((self.variable(&ty, &function, local.name), location));
        }
        let memory = self.snapshot.memory;
        let callee_at = |slot: FileAddr| {
            module.own_address(ProcessAddr(memory.word(slot.loaded(module.bias).0)?))
        };
        let values = (!futures.is_empty()).then(|| module.image.frame_values(address, callee_at));
        for value in values.flatten().unwrap_or_default() {
            let ty = ty(self, value.of_type);
            if futures.contains(&ty.name) {
                found.futures.push((self.variable(&ty, &host, String::new()), Pinned::At(value)));
            }
        }
        Some(self.knowledge.locals.entry((module.file, address.0)).or_insert(found.into()).clone())
    }

    fn visit_local(&mut self, Located(Variable { holder, kind, sort }, pieces): &Located) {
        let size = self.shape(*kind).size;
        let look = |this: &mut Self| match sort {
            Sort::Buffer => this.at_best(Rank::Doubtful, |this| {
                extents(pieces, size).for_each(|it| this.scan(it, 0))
            }),
            _ => this.at_best(Rank::StackGuess, |this| this.visit_variable(*kind, pieces, 0)),
        };
        self.root(
            if *sort == Sort::RawPointer { Source::Argument } else { Source::Stack },
            look,
            || holder.clone(),
        );
    }

    /// Makes roots of a frame's variables, and takes their values out of `words`, which are those of
    /// its own registers. Gives the ranges of the frame that are explained, in order. The futures
    /// that it points to are added to `found`.
    fn visit_variables(
        &mut self,
        frame: &UnwoundFrame,
        words: &mut Vec<u64>,
        found: &mut Vec<(u64, KindId)>,
    ) -> Vec<Range<u64>> {
        let saved =
            frame.unwound.iter().flat_map(|it| CALLEE_SAVED.map(|number| it.saved_at[number]));
        let mut explained: Vec<_> =
            saved.flatten().map(|slot| slot..slot.saturating_add(8)).collect();
        if let Some((module, own)) = frame.code
            && let Some((debug, variables)) =
                module.image.debug.as_ref().zip(self.variables_at(module, own))
        {
            let memory = self.snapshot.memory;
            let read = |address| memory.word(address);
            let machine = Machine {
                registers: &frame.registers,
                frame_address: frame.unwound.as_ref().map(|it| it.frame_address),
                read: &read,
                ..Machine::at_rest(module.bias.0, None)
            };
            let machine = debug.in_frame(machine, variables.frame_base);
            let locals = variables
                .locals
                .iter()
                .map(|(it, location)| (it, debug.locate(location, &machine)));
            let mut seen = FxHashSet::default();
            let futures = variables.futures.iter().map(|(it, pinned)| {
                let address = match pinned {
                    Pinned::At(value) => frame.registers[value.register]
                        .map(|it| it.wrapping_add_signed(value.offset)),
                    Pinned::Behind(location) => {
                        debug.locate(location, &machine).and_then(|it| match it.first()?.place {
                            Storage::Memory(slot) => read(slot),
                            Storage::Value(address) => Some(address),
                            Storage::Missing => None,
                        })
                    }
                };
                found.extend(address.map(|at| (at, it.kind)));
                let address =
                    address.filter(|&at| frame.slots.contains(&at) && seen.insert((at, it.kind)));
                (it, address.map(|at| vec![Piece { len: None, place: Storage::Memory(at) }]))
            });
            for (variable, pieces) in futures.chain(locals) {
                let (Some(pieces), shape) = (pieces, self.shape(variable.kind).clone()) else {
                    continue;
                };
                // The compiler gives a dead variable's slot to others, so one without pointers proves nothing.
                if shape.steps.is_empty() && variable.sort != Sort::Buffer {
                    continue;
                }
                explained.extend(extents(&pieces, shape.size));
                words.retain(|&word| pieces.iter().all(|it| it.place != Storage::Value(word)));
                let local = Located(variable.clone(), pieces);
                if variable.sort != Sort::RawPointer {
                    self.visit_local(&local);
                    self.settle(Rank::LocalOwner);
                }
                self.locals.push(local);
            }
        }
        explained.sort_unstable_by_key(|range| range.start);
        explained
    }

    /// Follows the locals that are raw pointers, from the oldest thread's outermost frame on.
    pub(super) fn visit_arguments(&mut self) {
        let locals = std::mem::take(&mut self.locals);
        for local in locals.iter().rev().filter(|it| it.0.sort == Sort::RawPointer) {
            self.visit_local(local);
            self.settle(Rank::Unnamed);
        }
        self.locals = locals;
    }

    pub(super) fn visit_local_numbers(&mut self) {
        for Located(Variable { holder, kind, sort }, pieces) in std::mem::take(&mut self.locals) {
            if sort == Sort::Value {
                let kind = self.knowledge.layouts.variant(kind, Variant::Numbers);
                let look = |this: &mut Self| this.visit_variable(kind, &pieces, 0);
                self.root(Source::Stack, |this| this.at_best(Rank::Number, look), || holder);
            }
        }
    }
}
