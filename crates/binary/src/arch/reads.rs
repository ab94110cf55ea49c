//! Finding code that is read as data, as a checksum, a copy or a search for a breakpoint does.

use super::plt_slot;
use crate::Elf;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

/// Follows the addresses of code through the registers of one function, in the order of its instructions.
pub(super) struct Reads<'a> {
    elf: &'a Elf<'a>,
    code: Range<u64>,
    /// The GOT entries of the functions that read what their first two arguments point to.
    readers: &'a [u64],
    has_fixed_addresses: bool,
    held: Vec<(Register, u64)>,
}

impl Elf<'_> {
    pub(crate) fn reader_slots(&self) -> Vec<u64> {
        const READERS: [&str; 5] = ["memcpy", "memmove", "memcmp", "bcmp", "memchr"];
        self.imports().filter(|(_, name)| READERS.contains(name)).map(|(slot, _)| slot).collect()
    }
}

impl<'a> Reads<'a> {
    pub fn new(elf: &'a Elf<'a>, readers: &'a [u64]) -> Self {
        let start = elf.code.first().map_or(0, |it| it.0);
        let code = start..elf.code.last().map_or(0, |it| it.0 + it.1.len() as u64);
        let has_fixed_addresses = !elf.is_position_independent();
        Self { elf, code, readers, has_fixed_addresses, held: Vec::new() }
    }

    fn in_register(&self, register: Register) -> Option<u64> {
        self.held.iter().find(|it| it.0 == register.full_register()).map(|it| it.1)
    }

    /// The address in the code that an instruction's memory operand has.
    fn operand(&self, instruction: &Instruction) -> Option<u64> {
        let displacement = instruction.memory_displacement64();
        let address = match instruction.memory_base() {
            Register::RIP => displacement,
            Register::None if self.has_fixed_addresses => displacement,
            base => {
                self.in_register(base).or_else(|| self.in_register(instruction.memory_index()))?
            }
        };
        Some(address).filter(|address| self.code.contains(address))
    }

    /// Reports the addresses in the code that this instruction reads.
    #[inline]
    pub fn step(&mut self, instruction: &Instruction, mut report: impl FnMut(u64)) {
        let (mnemonic, target) = (instruction.mnemonic(), instruction.op0_register());
        let has_memory = [instruction.op0_kind(), instruction.op1_kind()].contains(&OpKind::Memory);
        let address = (has_memory && mnemonic != Mnemonic::Nop).then(|| self.operand(instruction));
        let value = match (mnemonic, instruction.op1_kind()) {
            (Mnemonic::Lea, _) => address.flatten(),
            (Mnemonic::Mov, OpKind::Register) => self.in_register(instruction.op1_register()),
            (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
                Some(instruction.immediate32().into()).filter(|_| self.has_fixed_addresses)
            }
            _ => {
                address
                    .flatten()
                    .filter(|_| mnemonic != Mnemonic::Jmp)
                    .into_iter()
                    .for_each(&mut report);
                None
            }
        };
        if !self.held.is_empty() {
            self.forget_what_changes(instruction, report);
        }
        if let Some(value) = value.filter(|it| self.code.contains(it) && target != Register::None) {
            self.held.push((target.full_register(), value));
        }
    }

    fn forget_what_changes(&mut self, instruction: &Instruction, mut report: impl FnMut(u64)) {
        use Mnemonic::*;
        let is_copy = instruction.op1_kind() == OpKind::MemorySegRSI;
        self.in_register(Register::RSI).filter(|_| is_copy).into_iter().for_each(&mut report);
        match instruction.flow_control() {
            FlowControl::Next | FlowControl::ConditionalBranch => {
                let target = instruction.op0_register().full_register();
                if !matches!(instruction.mnemonic(), Cmp | Test | Add | Inc | Dec | Push) {
                    self.held.retain(|it| it.0 != target);
                }
            }
            _ => {
                let slot = match instruction.op0_kind() {
                    OpKind::NearBranch64 => plt_slot(self.elf, instruction.near_branch64()),
                    _ => Some(instruction.memory_displacement64()),
                };
                if slot.is_some_and(|slot| self.readers.contains(&slot)) {
                    let arguments = [Register::RDI, Register::RSI].map(|it| self.in_register(it));
                    arguments.into_iter().flatten().for_each(report);
                }
                self.held.clear();
            }
        }
    }
}
