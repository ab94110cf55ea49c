//! The instructions that a patch displaces from the start of a function.

use super::scan::{decoder, goes_on};
use crate::Reason;
use iced_x86::{Code, FlowControl, Instruction, OpKind, Register};

/// The size of the jump that is written over a function's start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    /// A jump straight to the stub.
    Near = 5,
    /// A jump to nearby padding, which gets the jump to the stub.
    Short = 2,
}

#[derive(Debug)]
pub(super) struct Displaced<'a> {
    pub instruction: Instruction,
    pub bytes: &'a [u8],
    /// Where in `bytes` the displacement from the instruction pointer lies, if there is one.
    pub relative_field: Option<usize>,
}

#[derive(Debug)]
pub struct Prologue<'a> {
    pub width: Width,
    pub start: u64,
    /// The end of the displaced instructions. For a tiny function that is less than the jump needs.
    pub end: u64,
    /// The displaced instructions' bytes. Decoding them again when needed is quicker, for a large
    /// file, than keeping the instructions.
    code: &'a [u8],
    ends_with_call: bool,
    pub(super) goes_on: bool,
}

impl<'a> Prologue<'a> {
    /// Decodes the instructions that a jump of `width` displaces. `code` is the whole function.
    pub fn decode(code: &'a [u8], start: u64, width: Width) -> Result<Self, Reason> {
        Self::decode_at_least(code, start, width, width as usize)
    }

    /// Decodes all of `code`, which is a run from the middle of a function.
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
        let mut instruction = Instruction::default();
        while decoder.position() < len && decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            let code_kind = instruction.code();
            let movable = match instruction.flow_control() {
                _ if instruction.is_invalid() => false,
                FlowControl::ConditionalBranch => code_kind.is_jcc_short_or_near(),
                FlowControl::XbeginXabortXend => false,
                // The stub pushes the real return address, which must therefore lie beyond the
                // jump.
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
        }
        let ends_with_call = instruction.is_call_near() || instruction.is_call_near_indirect();
        let is_trap = instruction.code() == Code::Syscall
            || instruction.flow_control() == FlowControl::Interrupt;
        let (code, goes_on) = (&code[..decoder.position()], goes_on(&instruction) || is_trap);
        Ok(Self { width, start, end: decoder.ip(), code, ends_with_call, goes_on })
    }

    pub(super) fn displaced(&self) -> impl Iterator<Item = Displaced<'a>> {
        let (code, mut decoder) = (self.code, decoder(self.code, self.start));
        std::iter::from_fn(move || {
            let offset = decoder.position();
            let instruction = decoder.can_decode().then(|| decoder.decode())?;
            let field = || decoder.get_constant_offsets(&instruction).displacement_offset();
            let relative_field = instruction.is_ip_rel_memory_operand().then(field);
            Some(Displaced {
                instruction,
                bytes: &code[offset..decoder.position()],
                relative_field,
            })
        })
    }

    /// Whether the displaced instructions do the same at any address.
    pub fn runs_anywhere(&self) -> bool {
        !self.ends_with_call
            && self
                .displaced()
                .all(|it| it.relative_field.is_none() && it.branch_target().is_none())
    }

    /// The end of the bytes that the jump overwrites.
    pub fn jump_end(&self) -> u64 {
        self.start + self.width as u64
    }

    pub fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub fn has_instruction_at(&self, address: u64) -> bool {
        self.displaced().any(|displaced| displaced.instruction.ip() == address)
    }

    /// Whether the stub is reached by a `call` that ends where the displaced call did. The processor
    /// then predicts the callee's return, which it would not after a mere push.
    pub fn is_entered_by_call(&self) -> bool {
        self.width == Width::Near && self.ends_with_call
    }
}

impl Displaced<'_> {
    pub fn branch_target(&self) -> Option<u64> {
        (self.instruction.op0_kind() == OpKind::NearBranch64)
            .then(|| self.instruction.near_branch64())
    }
}
