//! The kinds of instruction that run around a sampled address.

use super::scan::{decoder, goes_on};
use crate::Elf;
use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

/// Counts of arithmetic, branch, load, store and float instructions among the next few that are likely
/// to run: a branch is taken if it must be, or if it leads back. One instruction can be of several kinds.
pub fn instruction_mix(elf: &Elf, mut address: u64) -> [u64; 5] {
    const LOOKED_AT: usize = 16;
    let (mut counts, mut factory) = ([0; 5], InstructionInfoFactory::new());
    for _ in 0..LOOKED_AT {
        let it = decoder(elf.code_from(address), address).decode();
        if it.is_invalid() {
            break;
        }
        let accesses: Vec<_> =
            factory.info(&it).used_memory().iter().map(|it| it.access()).collect();
        let loads = accesses.iter().any(|it| !matches!(it, OpAccess::Write | OpAccess::CondWrite));
        let stores = accesses.iter().any(|it| !matches!(it, OpAccess::Read | OpAccess::CondRead));
        let branches = it.flow_control() != FlowControl::Next;
        let name = format!("{:?}", it.mnemonic()).to_lowercase();
        let name = name.strip_prefix('v').unwrap_or(&name);
        let only_moves = (loads || stores)
            && (name.starts_with("mov") || matches!(it.mnemonic(), Mnemonic::Push | Mnemonic::Pop));
        let has_vectors = (0..it.op_count()).any(|at| {
            it.op_kind(at) == OpKind::Register && it.op_register(at).is_vector_register()
        });
        let is_float = name.starts_with('f')
            || has_vectors
                && !name.starts_with('p')
                && ["ss", "sd", "ps", "pd"].iter().any(|end| name.ends_with(end));
        let computes = !branches && !only_moves && it.mnemonic() != Mnemonic::Nop;
        let kinds = [computes && !is_float, branches, loads, stores, computes && is_float];
        counts.iter_mut().zip(kinds).for_each(|(count, is_it)| *count += u64::from(is_it));
        address = match it.near_branch_target() {
            target @ 1.. if it.is_jmp_short_or_near() || target < address && !it.is_call_near() => {
                target
            }
            _ if goes_on(&it) || it.is_call_near() => it.next_ip(),
            _ => break,
        };
    }
    counts
}
