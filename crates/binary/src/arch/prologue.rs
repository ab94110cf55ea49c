//! The instructions that a patch displaces from the start of a function.

use super::scan::{decoder, goes_on};
use crate::Reason;
use iced_x86::{Code, FlowControl, Instruction, OpKind, Register};

/// The size of the jump that is written over a function's start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    /// Straight to the stub.
    Near = 5,
    /// To nearby padding, which gets the jump to the stub.
    Short = 2,
}

#[derive(Debug)]
pub(super) struct Displaced<'a> {
    pub instruction: Instruction,
    pub bytes: &'a [u8],
    /// Where in `bytes` its displacement from the instruction pointer lies, if it has one.
    pub relative_field: Option<usize>,
}

#[derive(Debug)]
pub struct Prologue<'a> {
    pub width: Width,
    pub start: u64,
    /// The end of the displaced instructions. For a tiny function that is less than the jump needs.
    pub end: u64,
    pub(super) displaced: Vec<Displaced<'a>>,
}

impl<'a> Prologue<'a> {
    /// `code` is the whole function.
    pub fn decode(code: &'a [u8], start: u64, width: Width) -> Result<Self, Reason> {
        Self::decode_at_least(code, start, width, width as usize)
    }

    /// All of `code`, which is a run from the middle of a function.
    pub fn decode_run(code: &'a [u8], start: u64) -> Result<Self, Reason> {
        Self::decode_at_least(code, start, Width::Near, code.len())
    }

    fn decode_at_least(
        code: &'a [u8],
        start: u64,
        width: Width,
        len: usize,
    ) -> Result<Self, Reason> {
        let mut decoder = decoder(code, start);
        let mut displaced = Vec::new();
        while decoder.position() < len && decoder.can_decode() {
            let offset = decoder.position();
            let instruction = decoder.decode();
            let code_kind = instruction.code();
            let movable = match instruction.flow_control() {
                _ if instruction.is_invalid() => false,
                FlowControl::ConditionalBranch => code_kind.is_jcc_short_or_near(),
                FlowControl::XbeginXabortXend => false,
                // The real return address is pushed, so that it must lie beyond the jump.
                FlowControl::Call | FlowControl::IndirectCall if code_kind != Code::Syscall => {
                    let uses_stack = instruction.memory_base() == Register::RSP;
                    matches!(code_kind, Code::Call_rel32_64 | Code::Call_rm64)
                        && !uses_stack
                        && decoder.position() >= width as usize
                }
                _ => instruction.memory_base() != Register::EIP,
            };
            if !movable {
                return Err(Reason::Unmovable);
            }
            let offsets = decoder.get_constant_offsets(&instruction);
            let relative_field =
                instruction.is_ip_rel_memory_operand().then(|| offsets.displacement_offset());
            displaced.push(Displaced {
                instruction,
                bytes: &code[offset..decoder.position()],
                relative_field,
            });
        }
        Ok(Self { width, start, end: decoder.ip(), displaced })
    }

    /// The end of the bytes that the jump overwrites.
    pub fn jump_end(&self) -> u64 {
        self.start + self.width as u64
    }

    pub fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub fn has_instruction_at(&self, address: u64) -> bool {
        self.displaced.iter().any(|displaced| displaced.instruction.ip() == address)
    }

    /// Whether the stub is reached by a `call` that ends where the displaced call did. The processor
    /// then predicts the callee's return, which it would not after a mere push.
    pub fn is_entered_by_call(&self) -> bool {
        let last = self.displaced.last().map(|last| &last.instruction);
        self.width == Width::Near
            && last.is_some_and(|last| last.is_call_near() || last.is_call_near_indirect())
    }

    pub(super) fn goes_on(&self) -> bool {
        self.displaced.last().is_some_and(|last| {
            goes_on(&last.instruction)
                || last.instruction.code() == Code::Syscall
                || last.instruction.flow_control() == FlowControl::Interrupt
        })
    }
}

impl Displaced<'_> {
    pub fn branch_target(&self) -> Option<u64> {
        (self.instruction.op0_kind() == OpKind::NearBranch64)
            .then(|| self.instruction.near_branch64())
    }
}
