//! The constants that a function stores to one field.

use super::scan::decoder;
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The address and value of each store of a constant at `offset` from a pointer. A store that is
/// narrower than `len` bytes is to some other field.
pub fn constant_stores(code: &[u8], start: u64, (offset, len): (u64, usize)) -> Vec<(u64, u64)> {
    let all: Vec<Instruction> = decoder(code, start).into_iter().collect();
    let targets: FxHashSet<u64> = all.iter().map(Instruction::near_branch_target).collect();
    let (mut known, mut factory) = (FxHashMap::default(), InstructionInfoFactory::new());
    let mut stores = Vec::new();
    for it in &all {
        if targets.contains(&it.ip()) {
            known.clear();
        }
        let value = match (it.mnemonic(), it.op1_kind()) {
            (Mnemonic::Mov, OpKind::Register) if it.op1_register().is_gpr() => {
                known.get(&it.op1_register().full_register()).copied()
            }
            (Mnemonic::Mov, _) => it.try_immediate(1).ok(),
            (Mnemonic::Xor, OpKind::Register) if it.op0_register() == it.op1_register() => Some(0),
            _ => None,
        };
        for used in factory.info(it).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                known.remove(&used.register().full_register());
            }
        }
        match (it.op0_kind(), value) {
            (OpKind::Register, Some(value)) => {
                known.insert(it.op0_register().full_register(), value);
            }
            (OpKind::Memory, Some(value))
                if it.memory_displacement64() == offset
                    && it.memory_size().size() >= len
                    && it.memory_index() == Register::None
                    && ![Register::RSP, Register::RIP, Register::None]
                        .contains(&it.memory_base()) =>
            {
                stores.push((it.ip(), value));
            }
            _ => {}
        }
        if !matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
            known.clear();
        }
    }
    stores
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_is_followed_through_a_register_but_not_past_a_join() {
        let code: [&[u8]; 9] = [
            &[0x66, 0xc7, 0x43, 0x24, 4, 0], // 0: movw $4, 0x24(%rbx)
            &[0xba, 6, 0, 0, 0],             // 6: mov $6, %edx
            &[0x66, 0x89, 0x53, 0x24],       // 11: mov %dx, 0x24(%rbx)
            &[0x66, 0x89, 0x53, 0x26],       // 15: mov %dx, 0x26(%rbx)
            &[0xff, 0xc2],                   // 19: inc %edx
            &[0x66, 0x89, 0x53, 0x24],       // 21: mov %dx, 0x24(%rbx)
            &[0xba, 8, 0, 0, 0],             // 25: mov $8, %edx
            &[0x66, 0x89, 0x53, 0x24],       // 30: mov %dx, 0x24(%rbx)
            &[0xeb, 0xfa],                   // 34: jmp 30
        ];
        assert_eq!(constant_stores(&code.concat(), 100, (0x24, 2)), [(100, 4), (111, 6)]);
    }
}
