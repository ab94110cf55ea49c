//! Where a call's result goes, and which calls get the address of a slot in the frame.

use super::scan::decoder;
use super::{CALLEE_SAVED, FRAME_POINTER, STACK_POINTER, Transfer};
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, VecDeque};

/// The general registers, in the order of DWARF's numbers.
const NUMBERED: [Register; 16] = {
    use Register::*;
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};
/// Stands for an offset that is worked out as the program runs.
pub const VARIABLE: i64 = 1 << 30;
const MAX_OFFSET: i64 = 256;
const RESULT: Home = Home::Register(0);
const FIRST_ARGUMENT: Home = Home::Register(5);

/// A place for a word. Registers go by DWARF's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Home {
    Register(usize),
    /// A slot at this distance from the stack pointer or the frame pointer.
    Frame(usize, i64),
}

/// The places that have a value, each with what has been added to it.
pub type Homes = BTreeMap<Home, i64>;

#[derive(Default)]
pub struct ResultFlow {
    /// Where the result is before each instruction that may follow the call.
    pub points: BTreeMap<u64, Homes>,
    /// The calls that get the result as their first argument.
    pub passed: Vec<(Transfer, i64)>,
    /// The fixed addresses that the result is stored at.
    pub stored: Vec<u64>,
    /// What the function has added to the result, if it returns that.
    pub returned: Option<i64>,
}

fn register(register: Register) -> Option<Home> {
    NUMBERED.iter().position(|&it| it == register).map(Home::Register)
}

fn frame_slot(instruction: &Instruction) -> Option<Home> {
    let base = NUMBERED.iter().position(|&it| it == instruction.memory_base())?;
    ([STACK_POINTER, FRAME_POINTER].contains(&base) && instruction.memory_index() == Register::None)
        .then(|| Home::Frame(base, instruction.memory_displacement64() as i64))
}

fn operand(instruction: &Instruction, index: u32) -> Option<Home> {
    match instruction.op_kind(index) {
        OpKind::Register => register(instruction.op_register(index)),
        OpKind::Memory => frame_slot(instruction),
        _ => None,
    }
}

impl Transfer {
    pub(super) fn of(instruction: &Instruction) -> Self {
        let is_relative = instruction.is_ip_rel_memory_operand();
        Self {
            end: instruction.next_ip(),
            is_call: instruction.mnemonic() == Mnemonic::Call,
            target: Some(instruction.near_branch_target()).filter(|&target| target != 0),
            slot: is_relative.then(|| instruction.ip_rel_memory_address()),
        }
    }
}

/// Applies an instruction that does not branch.
fn apply(instruction: &Instruction, homes: &mut Homes, factory: &mut InstructionInfoFactory) {
    let value = |home: Option<Home>| homes.get(&home?).copied();
    let immediate = || instruction.try_immediate(1).ok().map(|it| it as i64);
    let moved = match instruction.mnemonic() {
        Mnemonic::Mov => value(operand(instruction, 1)),
        Mnemonic::Lea if instruction.memory_index() == Register::None => {
            let added = instruction.memory_displacement64() as i64;
            value(register(instruction.memory_base())).map(|it| it.wrapping_add(added))
        }
        Mnemonic::Lea => {
            let [base, index] = [instruction.memory_base(), instruction.memory_index()];
            value(register(base)).or(value(register(index))).map(|_| VARIABLE)
        }
        Mnemonic::Add => match (value(operand(instruction, 0)), immediate()) {
            (Some(added), Some(more)) => Some(added + more),
            (first, _) => first.or(value(operand(instruction, 1))).map(|_| VARIABLE),
        },
        // A wrapper chooses between its block and null.
        Mnemonic::Cmove | Mnemonic::Cmovne => {
            value(operand(instruction, 1)).or(value(operand(instruction, 0)))
        }
        _ => None,
    };
    let info = factory.info(instruction);
    let is_written = |access| {
        !matches!(
            access,
            OpAccess::Read | OpAccess::CondRead | OpAccess::None | OpAccess::NoMemAccess
        )
    };
    for used in info.used_registers().iter().filter(|it| is_written(it.access())) {
        let written = register(used.register().full_register());
        homes.retain(|&home, _| match home {
            Home::Frame(base, _) => Some(Home::Register(base)) != written,
            _ => Some(home) != written,
        });
    }
    if info.used_memory().iter().any(|it| is_written(it.access())) {
        frame_slot(instruction).inspect(|slot| _ = homes.remove(slot));
    }
    // Far offsets are all alike, so that a loop over the block has few states.
    let moved = moved.map(|added| if added.abs() > MAX_OFFSET { VARIABLE } else { added });
    homes.extend(operand(instruction, 0).zip(moved));
}

/// Follows the result of the call that returns to `site`, along every way through a function.
/// `returns_argument` says whether a callee returns its first argument, as `memset` does.
pub fn follow_result(
    (code, start): (&[u8], u64),
    site: u64,
    returns_argument: impl Fn(&Transfer) -> bool,
) -> ResultFlow {
    const MAX_INSTRUCTIONS: usize = 400;
    let (mut flow, mut factory) = (ResultFlow::default(), InstructionInfoFactory::new());
    let (mut pending, mut seen) =
        (VecDeque::from([(site, Homes::from([(RESULT, 0)]))]), FxHashSet::default());
    let within = start..start + code.len() as u64;
    while let Some((at, mut homes)) = pending.pop_front().filter(|_| seen.len() < MAX_INSTRUCTIONS)
    {
        let is_new = within.contains(&at) && !homes.is_empty() && seen.insert((at, homes.clone()));
        if !is_new {
            continue;
        }
        let instruction = decoder(&code[(at - start) as usize..], at).decode();
        flow.points.entry(at).or_insert_with(|| homes.clone());
        let (to, argument) = (Transfer::of(&instruction), homes.get(&FIRST_ARGUMENT).copied());
        let mut next = Some(instruction.next_ip());
        match instruction.flow_control() {
            FlowControl::Next => {
                let is_store = instruction.mnemonic() == Mnemonic::Mov
                    && instruction.op0_kind() == OpKind::Memory;
                let has_result =
                    || operand(&instruction, 1).is_some_and(|it| homes.contains_key(&it));
                flow.stored.extend(to.slot.filter(|_| is_store && has_result()));
                apply(&instruction, &mut homes, &mut factory);
            }
            FlowControl::ConditionalBranch => {
                pending.extend(to.target.map(|it| (it, homes.clone())))
            }
            FlowControl::UnconditionalBranch
                if to.target.is_some_and(|it| within.contains(&it)) =>
            {
                next = to.target;
            }
            FlowControl::Return => {
                (flow.returned, next) = (flow.returned.max(homes.get(&RESULT).copied()), None);
            }
            FlowControl::Interrupt | FlowControl::Exception => next = None,
            _ => {
                homes.retain(
                    |home, _| !matches!(home, Home::Register(it) if !CALLEE_SAVED.contains(it)),
                );
                let result = argument.filter(|_| returns_argument(&to));
                homes.extend(result.map(|added| (RESULT, added)));
                if !to.is_call {
                    (flow.returned, next) = (flow.returned.max(result), None);
                }
                flow.passed.extend(argument.map(|added| (to, added)));
            }
        }
        pending.extend(next.map(|next| (next, homes)));
    }
    flow
}

/// The call that ends at `site`, if it is direct or goes through a fixed pointer.
pub fn call_before((code, start): (&[u8], u64), site: u64) -> Option<Transfer> {
    [6, 5].into_iter().find_map(|len| {
        let at = site.checked_sub(len)?;
        let to = Transfer::of(&decoder(code.get(at.checked_sub(start)? as usize..)?, at).decode());
        (to.is_call && to.end == site && to.target.or(to.slot).is_some()).then_some(to)
    })
}

/// The calls whose first argument is the address of a slot in the frame, each with that slot.
pub fn calls_on_slots((code, start): (&[u8], u64)) -> Vec<(Transfer, Home)> {
    let (mut found, mut addresses) = (Vec::new(), BTreeMap::new());
    let mut factory = InstructionInfoFactory::new();
    for instruction in decoder(code, start) {
        let slot = match instruction.mnemonic() {
            Mnemonic::Call => {
                found.extend(
                    addresses.get(&FIRST_ARGUMENT).map(|&it| (Transfer::of(&instruction), it)),
                );
                addresses.retain(
                    |home, _| matches!(home, Home::Register(it) if CALLEE_SAVED.contains(it)),
                );
                continue;
            }
            Mnemonic::Lea => frame_slot(&instruction),
            Mnemonic::Mov if instruction.op1_register() == Register::RSP => {
                Some(Home::Frame(STACK_POINTER, 0))
            }
            Mnemonic::Mov => {
                register(instruction.op1_register()).and_then(|it| addresses.get(&it).copied())
            }
            _ => None,
        };
        for used in factory.info(&instruction).used_registers() {
            let written = register(used.register().full_register());
            addresses.retain(|&home, _| used.access() == OpAccess::Read || Some(home) != written);
        }
        addresses.extend(register(instruction.op0_register()).zip(slot));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_followed_through_a_slot_a_call_and_a_header() {
        let code = [
            &[0x48, 0x89, 0x44, 0x24, 0x08][..], // mov [rsp+8], rax
            &[0x48, 0x89, 0xc7],                 // mov rdi, rax
            &[0xe8, 0x00, 0x10, 0x00, 0x00],     // call
            &[0x48, 0x8b, 0x44, 0x24, 0x08],     // mov rax, [rsp+8]
            &[0x48, 0x83, 0xc0, 0x10],           // add rax, 16
            &[0xc3],
        ];
        let flow = follow_result((&code.concat(), 0x100), 0x100, |_| false);
        assert_eq!(flow.points[&0x10d], Homes::from([(Home::Frame(STACK_POINTER, 8), 0)]));
        assert_eq!((flow.passed[0].0.target, flow.passed[0].1), (Some(0x110d), 0));
        assert_eq!(flow.returned, Some(16));
    }

    #[test]
    fn a_result_that_is_overwritten_is_not_returned() {
        // mov [rbx], rax; mov rax, rbx; ret
        let code = [0x48, 0x89, 0x03, 0x48, 0x89, 0xd8, 0xc3];
        assert_eq!(follow_result((&code, 0), 0, |_| false).returned, None);
    }
}
