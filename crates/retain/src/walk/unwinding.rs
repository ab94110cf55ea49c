//! A thread's frames: by the unwind tables, or else by scanning for return addresses.

use super::Walker;
use crate::{Module, Thread};
use costscope_binary::{CALLEE_SAVED, PROGRAM_COUNTER, Registers, STACK_POINTER, Unwound};
use costscope_model::{FileAddr, ProcessAddr};
use std::ops::Range;

/// A leaf function may use this much below the stack pointer.
const RED_ZONE: u64 = 128;
/// The most frames that are unwound. The rest of the stack is scanned as one frame.
const MAX_FRAMES: usize = 100_000;

pub struct UnwoundFrame<'a> {
    /// The module, and the file's own address of the instruction that is running.
    pub code: Option<(&'a Module, FileAddr)>,
    pub registers: Registers,
    pub slots: Range<u64>,
    /// The result of unwinding the frame, or `None` if the caller was found by scanning.
    pub unwound: Option<Unwound>,
}

impl<'a> Walker<'a> {
    pub(super) fn unwind(&mut self, thread: &Thread) -> Vec<UnwoundFrame<'a>> {
        let (mut frames, mut registers, mut follows_call) = (Vec::new(), thread.registers, false);
        let memory = self.snapshot.memory;
        while let (Some(sp), Some(pc)) = (registers[STACK_POINTER], registers[PROGRAM_COUNTER])
            && let Some(stack) = self.stack_around(sp, thread).filter(|_| frames.len() < MAX_FRAMES)
        {
            let code = self.snapshot.locate(ProcessAddr(pc.wrapping_sub(follows_call.into())));
            let unwound = code.and_then(|(module, own)| module.unwind(own, &registers, memory));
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
}
