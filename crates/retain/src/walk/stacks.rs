//! The roots on a thread's stack: each frame's variables by type, and the rest of it by scanning.

use super::statics::{extents, gaps};
use super::{Source, Walker};
use crate::layout::names::{definer, is_plumbing};
use crate::layout::{KindId, Rank};
use crate::types::TypeRef;
use crate::{Module, Thread};
use costscope_binary::{
    CALLEE_SAVED, Location, Machine, PROGRAM_COUNTER, Piece, Registers, Role, STACK_POINTER,
    Storage, Unwound,
};
use costscope_model::{FileAddr, ProcessAddr, Retainer, RetainerKind, naming};
use std::ops::Range;
use std::rc::Rc;

/// A leaf function may use this much below the stack pointer.
const RED_ZONE: u64 = 128;
/// The most frames that are unwound. The rest of the stack is scanned as one frame.
const MAX_FRAMES: usize = 100_000;
const MAX_LIBRARY_FRAMES: usize = 16;

pub struct Variable {
    holder: Retainer,
    kind: KindId,
    location: Location,
    frame_base: Option<Location>,
}

struct UnwoundFrame<'a> {
    /// The module, and the file's own address of the instruction that is running.
    code: Option<(&'a Module, FileAddr)>,
    registers: Registers,
    slots: Range<u64>,
    /// The result of unwinding the frame, or `None` if the caller was found by scanning.
    unwound: Option<Unwound>,
}

fn unnamed(thread: &Thread) -> Retainer {
    Retainer::new(RetainerKind::Stack, format!("[thread {}]", thread.name))
}

impl<'a> Walker<'a> {
    pub(super) fn visit_stack(&mut self, thread: &Thread) {
        let frames = self.unwind(thread);
        // While the profiler waits for the recorder, its frames hold only stale words.
        let is_ours = |frame: &UnwoundFrame| frame.code.is_some_and(|(module, _)| module.is_ours);
        let waiting =
            frames.iter().take_while(|frame| thread.is_in_futex && is_ours(frame)).count();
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
            let is_programs = |frame: &&UnwoundFrame| {
                frame.code.is_some_and(|(it, own)| {
                    it.image.role == Role::Program
                        && !it.is_ours
                        && !naming::is_library_code(&it.label_at(own))
                })
            };
            let named = || {
                frames[index..].iter().take(MAX_LIBRARY_FRAMES).find(is_programs).unwrap_or(frame)
            };
            let function = |(module, own): (&Module, FileAddr)| {
                Retainer::new(RetainerKind::Stack, definer(&module.label_at(own)))
            };
            let name = || {
                named().code.filter(|(it, _)| !it.is_ours).map_or_else(|| unnamed(thread), function)
            };
            self.visit_frame(frame, words, name);
        }
        let pointer = frames
            .iter()
            .map(|frame| frame.slots.end)
            .filter(|end| thread.stack.contains(&end.wrapping_sub(1)))
            .max();
        let rest = pointer.unwrap_or(thread.stack.start)..thread.stack.end;
        self.root(Source::Stack, |this| this.scan(rest, 0), || unnamed(thread));
    }

    fn unwind(&mut self, thread: &Thread) -> Vec<UnwoundFrame<'a>> {
        let (mut frames, mut registers, mut follows_call) = (Vec::new(), thread.registers, false);
        let memory = self.snapshot.memory;
        while let (Some(sp), Some(pc)) = (registers[STACK_POINTER], registers[PROGRAM_COUNTER])
            && let Some(stack) = self.stack_around(sp, thread).filter(|_| frames.len() < MAX_FRAMES)
        {
            let code = self.snapshot.locate(ProcessAddr(pc.wrapping_sub(follows_call.into())));
            let unwound = code.and_then(|(module, own)| {
                let read = |address| memory.word(address);
                let machine = Machine {
                    registers: &registers,
                    read: &read,
                    ..Machine::at_rest(module.bias.0, None)
                };
                module.image.unwinder().step(own.0, &machine)
            });
            let is_sane =
                |it: &Unwound| it.is_signal || (sp + 1..=stack.end).contains(&it.frame_address);
            let unwound = unwound.filter(is_sane);
            let (end, caller) = match &unwound {
                // A signal's frame leads to another stack, perhaps.
                Some(it) if it.is_signal => (stack.end.min(sp + 512), it.caller),
                Some(it) => (it.frame_address, it.caller),
                None => self.caller_by_scanning(sp..stack.end, registers),
            };
            let start = if follows_call || thread.is_waiting {
                sp
            } else {
                sp.saturating_sub(RED_ZONE).max(stack.start)
            };
            follows_call = unwound.as_ref().is_none_or(|it| !it.is_signal);
            frames.push(UnwoundFrame { code, registers, slots: start..end, unwound });
            registers = caller;
        }
        frames
    }

    /// The range of the stack that `sp` lies in. A fiber's stack can be a heap block.
    fn stack_around(&mut self, sp: u64, thread: &Thread) -> Option<Range<u64>> {
        let block = self.target(sp).map(|block| block.start..block.start + block.size);
        block
            .into_iter()
            .chain([thread.stack.clone(), thread.running_on.clone()])
            .find(|it| it.contains(&sp))
    }

    /// Finds a frame's end and its caller's registers by scanning for a return address. Our stubs,
    /// generated code and some assembly have no unwind tables.
    fn caller_by_scanning(
        &mut self,
        stack: Range<u64>,
        mut registers: Registers,
    ) -> (u64, Registers) {
        /// A frame smaller than this is a stub's, which leaves the registers alone.
        const STUB_FRAME: u64 = 32;
        for slot in stack.clone().step_by(8) {
            let word = self.cache.word(slot);
            if self
                .snapshot
                .locate(ProcessAddr(word))
                .is_some_and(|(module, own)| module.image.follows_call(own))
            {
                for (number, register) in registers.iter_mut().enumerate() {
                    *register = register.filter(|_| {
                        slot - stack.start < STUB_FRAME && CALLEE_SAVED.contains(&number)
                    });
                }
                (registers[STACK_POINTER], registers[PROGRAM_COUNTER]) =
                    (Some(slot + 8), Some(word));
                return (slot + 8, registers);
            }
        }
        (stack.end, Registers::default())
    }

    fn variables_at(&mut self, module: &Module, address: u64) -> Rc<[Variable]> {
        if let Some(known) = self.knowledge.locals.get(&(module.file, address)) {
            return known.clone();
        }
        let mut variables = Vec::new();
        for (debug, local) in module
            .image
            .debug
            .iter()
            .flat_map(|debug| debug.locals_at(address).into_iter().map(move |it| (debug, it)))
        {
            let ty =
                self.knowledge.layouts.types.get(TypeRef { file: module.file, die: local.of_type });
            let kind = self.variable_kind(&ty);
            let mut holder =
                Retainer::new(RetainerKind::Stack, definer(&debug.symbol(local.function)));
            // A library's own name for the future or closure that it runs says nothing.
            match self.shape(kind).role.as_ref().filter(|role| role.kind == RetainerKind::Thunk) {
                Some(thunk) if is_plumbing(&holder.name) => holder.name = thunk.name.clone(),
                _ => holder.detail = local.name,
            }
            variables.push(Variable {
                holder,
                kind,
                location: local.location,
                frame_base: local.frame_base,
            });
        }
        self.knowledge.locals.entry((module.file, address)).or_insert(variables.into()).clone()
    }

    /// Makes roots of a frame's variables and other words. `words` are the values of its own
    /// registers.
    fn visit_frame(
        &mut self,
        frame: &UnwoundFrame,
        mut words: Vec<u64>,
        name: impl FnOnce() -> Retainer,
    ) {
        let saved =
            frame.unwound.iter().flat_map(|it| CALLEE_SAVED.map(|number| it.saved_at[number]));
        let mut explained: Vec<_> =
            saved.flatten().map(|slot| slot..slot.saturating_add(8)).collect();
        if let Some((module, own)) = frame.code
            && let Some(debug) = &module.image.debug
        {
            let memory = self.snapshot.memory;
            let read = |address| memory.word(address);
            let frame_address = frame.unwound.as_ref().map(|it| it.frame_address);
            let mut machine = Machine {
                registers: &frame.registers,
                frame_address,
                read: &read,
                ..Machine::at_rest(module.bias.0, None)
            };
            for variable in self.variables_at(module, own.0).iter() {
                let base =
                    variable.frame_base.and_then(|base| debug.locate(&base, &machine)?.pop());
                machine.frame_base = base.and_then(|Piece { place, .. }| match place {
                    Storage::Memory(base) | Storage::Value(base) => Some(base),
                    Storage::Missing => None,
                });
                let Some(pieces) = debug.locate(&variable.location, &machine) else { continue };
                let shape = self.shape(variable.kind).clone();
                // The compiler gives a dead variable's slot to others, so one without pointers proves nothing.
                if !shape.steps.is_empty() {
                    explained.extend(extents(&pieces, shape.size));
                    words.retain(|&word| {
                        pieces.iter().all(|piece| piece.place != Storage::Value(word))
                    });
                    let holder = || variable.holder.clone();
                    self.root(
                        Source::Stack,
                        |this| this.visit_variable(variable.kind, &pieces, 0),
                        holder,
                    );
                    self.settle(Rank::LocalOwner);
                }
            }
        }
        explained.sort_unstable_by_key(|range| range.start);
        let look = |this: &mut Self| {
            gaps(frame.slots.clone(), &explained).into_iter().for_each(|gap| this.scan(gap, 0));
            words.into_iter().for_each(|word| this.guess(word, 0));
        };
        self.root(Source::Stack, look, name);
    }
}
