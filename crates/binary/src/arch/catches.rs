//! Which inlined calls are still open in a `catch` block.
//!
//! clang calls no exit hook while an exception unwinds, and inlined functions share their host's frame,
//! so the stack cannot tell. The code can: on the way out, each open call has its exit hook.

use super::scan::decoder;
use crate::Elf;
use iced_x86::{FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;

pub const ENTRY_HOOK: &str = "__cyg_profile_func_enter";
const EXIT_HOOK: &str = "__cyg_profile_func_exit";

/// The GOT entry that a PLT entry jumps through.
pub fn plt_slot(elf: &Elf, address: u64) -> Option<u64> {
    let is_plt = elf.plt.iter().any(|plt| plt.contains(&address));
    let code = decoder(is_plt.then(|| elf.data_from(address))?, address);
    let jump = code.into_iter().find(|instruction| instruction.mnemonic() != Mnemonic::Endbr64)?;
    jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())
}

fn never_returns(name: &str) -> bool {
    const NAMES: [&str; 12] = [
        "_Unwind_Resume",
        "__cxa_throw",
        "__cxa_rethrow",
        "__cxa_bad_cast",
        "_ZSt9terminatev",
        "__assert_fail",
        "__stack_chk_fail",
        "abort",
        "exit",
        "_exit",
        "pthread_exit",
        "longjmp",
    ];
    NAMES.contains(&name) || name.starts_with("_ZSt") && name.contains("__throw_")
}

/// The code that can be reached from one address.
#[derive(Default)]
struct Reached {
    /// Entries less exits on the way to each instruction.
    depths: FxHashMap<u64, i64>,
    order: Vec<u64>,
    depth_on_return: Option<i64>,
}

/// Follows the code from `start` through `function`, counting hook calls. An unknown callee may
/// never return, so paths past fewer calls come first.
fn explore(
    elf: &Elf,
    imports: &FxHashMap<u64, &str>,
    function: &Range<u64>,
    start: u64,
) -> Reached {
    let callee = |instruction: &Instruction| {
        let slot = match instruction.is_ip_rel_memory_operand() {
            true => instruction.ip_rel_memory_address(),
            false => plt_slot(elf, instruction.near_branch_target())?,
        };
        imports.get(&slot).copied()
    };
    let (mut reached, mut pending) = (Reached::default(), VecDeque::from([(start, 0)]));
    while let Some((address, depth)) = pending.pop_front() {
        if !function.contains(&address) || reached.depths.contains_key(&address) {
            continue;
        }
        reached.depths.insert(address, depth);
        reached.order.push(address);
        let instruction = decoder(elf.code_from(address), address).decode();
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        match instruction.flow_control() {
            FlowControl::Next => pending.push_front((next, depth)),
            FlowControl::Call | FlowControl::IndirectCall => match callee(&instruction) {
                Some(ENTRY_HOOK) => pending.push_front((next, depth + 1)),
                Some(EXIT_HOOK) => pending.push_front((next, depth - 1)),
                Some(name) if never_returns(name) => {}
                _ => pending.push_back((next, depth)),
            },
            FlowControl::Return => _ = reached.depth_on_return.get_or_insert(depth),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch
                if callee(&instruction) == Some(EXIT_HOOK) =>
            {
                reached.depth_on_return.get_or_insert(depth - 1);
            }
            FlowControl::UnconditionalBranch => pending.push_front((target, depth)),
            FlowControl::ConditionalBranch => {
                pending.push_front((target, depth));
                pending.push_front((next, depth));
            }
            _ => {}
        }
    }
    reached
}

/// How many calls are open at `address`, counting that of `function`, in whose code it lies.
pub fn open_calls(elf: &Elf, function: Range<u64>, address: u64) -> Option<usize> {
    let imports = elf.imports().collect();
    let onward = explore(elf, &imports, &function, address);
    let open = onward.depth_on_return.map(|depth| -depth).or_else(|| {
        // The function never returns, so count from where the block rejoins code that is reached
        // without it.
        let usual = explore(elf, &imports, &function, function.start);
        onward.order.iter().find_map(|at| Some(usual.depths.get(at)? - onward.depths[at]))
    })?;
    usize::try_from(open).ok().filter(|&open| open > 0)
}
