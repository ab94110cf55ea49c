//! Reading a function's code for the ways in which control can reach other code.

use super::reads::Reads;
use crate::Elf;
use gimli::{CfaRule, RegisterRule, UnwindTableRow, X86_64};
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};
use std::ops::Range;

pub(super) fn decoder(code: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
}

/// Whether unwind rules describe the state just after a call.
pub fn is_entry_state(row: &UnwindTableRow<usize>) -> bool {
    *row.cfa() == CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 }
        && row.registers().all(|(register, rule)| match rule {
            RegisterRule::Offset(-8) => *register == X86_64::RA,
            rule => *rule == RegisterRule::SameValue,
        })
}

pub fn is_padding(code: &[u8]) -> bool {
    decoder(code, 0)
        .into_iter()
        .all(|instruction| matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))
}

pub fn addresses_used(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let instructions = decoder(code, address).into_iter();
    instructions
        .filter(Instruction::is_ip_rel_memory_operand)
        .map(|instruction| instruction.ip_rel_memory_address())
}

/// The function that this code calls first, if it gets there in a straight line, and passes on its
/// own first argument.
pub fn first_argument_goes_to(code: &[u8], address: u64) -> Option<u64> {
    let is_plain = |instruction: &Instruction| {
        use Mnemonic::*;
        matches!(instruction.mnemonic(), Endbr64 | Push | Mov | Sub | Lea | Nop)
            && (instruction.mnemonic() == Push
                || instruction.op0_register().full_register() != Register::RDI)
    };
    let first_other =
        decoder(code, address).into_iter().find(|instruction| !is_plain(instruction))?;
    first_other.is_call_near().then(|| first_other.near_branch_target())
}

/// Whether control can go on to the next instruction. A call at a function's end does not return.
pub(super) fn goes_on(instruction: &Instruction) -> bool {
    matches!(
        instruction.flow_control(),
        FlowControl::Next | FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend
    ) && instruction.mnemonic() != Mnemonic::Hlt
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BranchKind {
    Call,
    Jump,
    Conditional,
    /// `jmp [slot]`, with the slot's address as the target until that is looked up.
    ThroughSlot,
    /// An entry of a jump table, or an instruction that cannot be pointed elsewhere.
    Fixed,
    /// No branch: the target's address is only taken.
    Reference,
    /// No branch: the target is read as data.
    Read,
}

#[derive(Clone, Copy, Debug)]
pub struct Branch {
    pub kind: BranchKind,
    pub at: u64,
    pub len: u8,
    pub target: u64,
}

impl Branch {
    pub fn end(&self) -> u64 {
        self.at + u64::from(self.len)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Body {
    pub undecodable: bool,
    pub jumps_indirectly: bool,
    /// Whether control can run past the function's end.
    pub falls_through: bool,
    /// Whether the function seems to read flags that it has not set. A stub changes them.
    pub reads_flags_first: bool,
    /// Whether the function seems to read memory below the stack pointer that it has not set. A
    /// stub changes that memory.
    pub reads_red_zone_first: bool,
}

/// Decodes a function, and reports the branches that leave it or land in its first `entry_len` bytes.
/// `readers` are the file's [`Elf::reader_slots`].
pub fn scan(
    elf: &Elf,
    readers: &[u64],
    range: Range<u64>,
    entry_len: u64,
    mut report: impl FnMut(Branch),
) -> Body {
    let code = &elf.code_from(range.start)[..(range.end - range.start) as usize];
    let mut body = Body { reads_flags_first: reads_flags_first(code), ..Body::default() };
    let (mut decoder, mut instruction) = (decoder(code, range.start), Instruction::default());
    let (mut possible_tables, mut used_red_zone) = (Vec::new(), false);
    let mut report = |kind, instruction: &Instruction, target| {
        if !(range.start + entry_len..range.end).contains(&target) {
            report(Branch { kind, at: instruction.ip(), len: instruction.len() as u8, target });
        }
    };
    let mut reads = Reads::new(elf, readers);
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        reads.step(&instruction, |target| report(BranchKind::Read, &instruction, target));
        if instruction.op0_kind() == OpKind::NearBranch64 {
            let kind = match instruction.code() {
                Code::Call_rel32_64 => BranchKind::Call,
                code if code.is_jmp_short_or_near() => BranchKind::Jump,
                code if code.is_jcc_short_or_near() => BranchKind::Conditional,
                _ => BranchKind::Fixed,
            };
            report(kind, &instruction, instruction.near_branch64());
        } else {
            let (base, displacement) =
                (instruction.memory_base(), instruction.memory_displacement64());
            match instruction.code() {
                Code::INVALID => body.undecodable = true,
                Code::Jmp_rm64 if base == Register::RIP => {
                    report(BranchKind::ThroughSlot, &instruction, displacement);
                    let held = elf
                        .data_from(displacement)
                        .first_chunk()
                        .map(|&word| u64::from_le_bytes(word));
                    if let Some(label) =
                        held.filter(|label| (range.start + 1..range.end).contains(label))
                    {
                        report(BranchKind::Fixed, &instruction, label);
                    }
                }
                Code::Jmp_rm64 => body.jumps_indirectly = true,
                Code::Lea_r64_m if base == Register::RIP => {
                    report(BranchKind::Reference, &instruction, displacement);
                    possible_tables.push(displacement);
                }
                _ => {}
            }
            if base == Register::None && instruction.memory_index_scale() == 8 {
                possible_tables.push(displacement);
            } else if base == Register::RSP && (displacement as i64) < 0 && !used_red_zone {
                used_red_zone = instruction.mnemonic() != Mnemonic::Lea
                    && instruction.memory_index() == Register::None;
                body.reads_red_zone_first =
                    used_red_zone && instruction.op1_kind() == OpKind::Memory;
            }
        }
        if instruction.mnemonic() != Mnemonic::Nop {
            body.falls_through = goes_on(&instruction);
        }
    }
    if body.jumps_indirectly {
        possible_tables.sort_unstable();
        possible_tables.dedup();
        for (index, &table) in possible_tables.iter().enumerate() {
            let room =
                possible_tables.get(index + 1).map_or(usize::MAX, |next| (next - table) as usize);
            let data = elf.data_from(table);
            for target in table_targets(&data[..data.len().min(room)], table, &range) {
                report(BranchKind::Fixed, &instruction, target);
            }
        }
    }
    body
}

/// The targets inside `function`, if `data` is a jump table of offsets or of addresses.
fn table_targets<'a>(
    data: &'a [u8],
    table: u64,
    function: &'a Range<u64>,
) -> impl Iterator<Item = u64> + 'a {
    // Some entries lead to the function's cold part, so only a long run of strays ends the table.
    const MAX_STRAY_RUN_LEN: usize = 64;
    let inside = move |targets: &mut dyn Iterator<Item = u64>| {
        let mut strays = 0;
        let entries = targets.take_while(|target| {
            strays = if function.contains(target) { 0 } else { strays + 1 };
            strays < MAX_STRAY_RUN_LEN
        });
        entries.filter(|target| function.contains(target)).collect::<Vec<_>>()
    };
    let offsets = inside(
        &mut data
            .as_chunks()
            .0
            .iter()
            .map(|&entry| table.wrapping_add_signed(i32::from_le_bytes(entry).into())),
    );
    let addresses = inside(&mut data.as_chunks().0.iter().map(|&entry| u64::from_le_bytes(entry)));
    // A table that has only the function's start is a table of functions, and a jump through it is
    // a real entry.
    let is_of_functions = addresses.iter().all(|&target| target == function.start);
    offsets.into_iter().chain(addresses.into_iter().filter(move |_| !is_of_functions))
}

pub(super) fn reads_flags_first(code: &[u8]) -> bool {
    const ARITHMETIC_FLAGS: u32 = 0x3f;
    for instruction in decoder(code, 0).into_iter().take(8) {
        // `sbb eax, eax` reads the carry too, but `pushf` is how flags are saved, not how they are passed.
        if instruction.rflags_read() & ARITHMETIC_FLAGS != 0
            && instruction.mnemonic() != Mnemonic::Pushfq
        {
            return instruction.mnemonic() != Mnemonic::Syscall;
        }
        if instruction.rflags_modified() & ARITHMETIC_FLAGS != 0
            || instruction.flow_control() != FlowControl::Next
        {
            break;
        }
    }
    false
}
