//! Following a size from a function's arguments into a call, and the block from there to its result.

use super::scan::decoder;
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// A set of a function's arguments, with bit 0 for the first.
pub type Arguments = u8;

/// A call, or a jump out of a function.
pub struct Transfer {
    /// The address after the instruction.
    pub end: u64,
    pub is_call: bool,
    pub target: Option<u64>,
    /// The address of the pointer that it goes through, if that is fixed.
    pub slot: Option<u64>,
}

/// What a function may do and still be a wrapper, since something else speaks for that.
#[derive(Clone, Copy, Default)]
pub struct Leeway {
    pub may_fill: bool,
    /// A function that stores its block and returns nothing may still leave it in `rax`.
    pub may_keep: bool,
}

const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

/// Stands for an offset in the block that is not known.
const FAR: i64 = 1 << 32;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Value {
    #[default]
    Other,
    Zero,
    /// A number that was worked out from these arguments.
    From(Arguments),
    /// An address this far into the block.
    Block(i64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Home {
    Register(Register),
    /// A word at this distance from the stack pointer or the frame pointer.
    Stack(Register, i64),
}

/// What is known at one point of one path through the function.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    values: BTreeMap<Home, Value>,
    has_frame_pointer: bool,
    /// The argument registers that have been set since the last call.
    prepared: Arguments,
    /// Once the block is there, the arguments that its size came from.
    sizes: Arguments,
    /// How far into the block something has been stored.
    filled: i64,
    /// Whether the block's address has been stored outside the frame.
    is_kept: bool,
}

impl Value {
    fn arguments(self) -> Arguments {
        if let Self::From(arguments) = self { arguments } else { 0 }
    }

    /// Large offsets are all alike, so that a loop over the block has few states.
    fn in_block(offset: i64) -> Self {
        const LARGEST_HEADER: u64 = 128;
        Self::Block(if offset.unsigned_abs() > LARGEST_HEADER { FAR } else { offset })
    }

    fn of_arguments(arguments: Arguments) -> Self {
        if arguments == 0 { Self::Other } else { Self::From(arguments) }
    }
}

impl State {
    fn register(&self, register: Register) -> Value {
        self.values.get(&Home::Register(register.full_register())).copied().unwrap_or_default()
    }

    fn set(&mut self, home: Home, value: Value) {
        if value == Value::Other {
            self.values.remove(&home)
        } else {
            self.values.insert(home, value)
        };
    }

    fn set_register(&mut self, register: Register, value: Value) {
        let register = register.full_register();
        self.prepared |= ARGUMENTS.iter().position(|&it| it == register).map_or(0, |at| 1 << at);
        self.set(Home::Register(register), value);
    }

    fn stack_word(&self, instruction: &Instruction) -> Option<Home> {
        let base = instruction.memory_base();
        (base == Register::RSP || base == Register::RBP && self.has_frame_pointer)
            .then(|| Home::Stack(base, instruction.memory_displacement64() as i64))
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Value {
        match instruction.op_kind(index) {
            OpKind::Register => self.register(instruction.op_register(index)),
            OpKind::Memory => self
                .stack_word(instruction)
                .and_then(|it| self.values.get(&it).copied())
                .unwrap_or_default(),
            _ if instruction.try_immediate(index).is_ok_and(|it| it == 0) => Value::Zero,
            _ => Value::Other,
        }
    }

    /// The address of a memory operand.
    fn address(&self, instruction: &Instruction) -> Value {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        match (self.register(base), self.register(index)) {
            (Value::Block(at), _) if index == Register::None => {
                Value::in_block(at.wrapping_add(instruction.memory_displacement64() as i64))
            }
            (Value::Block(_), _) | (_, Value::Block(_)) => Value::Block(FAR),
            (base, index) => Value::of_arguments(base.arguments() | index.arguments()),
        }
    }

    fn step(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        use Mnemonic::*;
        let writes = |access| {
            !matches!(
                access,
                OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess | OpAccess::None
            )
        };
        let (info, count) = (factory.info(instruction), instruction.op_count());
        let [first, second] =
            [0, 1].map(|it| if it < count { self.operand(instruction, it) } else { Value::Other });
        let is_same = count == 2
            && instruction.op1_kind() == OpKind::Register
            && instruction.op0_register() == instruction.op1_register();
        let amount = instruction.try_immediate(1).ok().filter(|_| count == 2);
        let result = match (instruction.mnemonic(), first, second) {
            (Mov | Movsxd | Movzx | Movsx, ..) => second,
            (Lea, ..) => self.address(instruction),
            (Xor, ..) if is_same => Value::Zero,
            (Add, Value::Block(at), _) if amount.is_some() => {
                Value::in_block(at.wrapping_add(amount.unwrap_or(0) as i64))
            }
            (Add, Value::Block(_), _) | (Add, _, Value::Block(_)) => Value::Block(FAR),
            (Cmove | Cmovne | And, block @ Value::Block(_), _)
            | (Cmove | Cmovne, _, block @ Value::Block(_)) => block,
            // These name no second operand, but have one.
            (Mul | Imul | Cdqe, ..) if count < 2 => {
                Value::of_arguments(first.arguments() | self.register(Register::RAX).arguments())
            }
            (Pop, ..) => Value::Other,
            _ => Value::of_arguments(first.arguments() | second.arguments()),
        };
        let stored = match instruction.op0_kind() {
            _ if count == 0 || !writes(info.op0_access()) => Value::Other,
            OpKind::Memory => {
                match self.stack_word(instruction) {
                    Some(home) => self.set(home, result),
                    None => self.is_kept |= matches!(result, Value::Block(_)),
                }
                self.address(instruction)
            }
            OpKind::MemoryESRDI if self.register(Register::RAX) != Value::Zero => {
                self.register(Register::RDI)
            }
            _ => Value::Other,
        };
        if let Value::Block(at) = stored {
            self.filled = self.filled.max(at.saturating_add(1));
        }
        self.has_frame_pointer |= instruction.mnemonic() == Mov
            && (instruction.op0_register(), instruction.op1_register())
                == (Register::RBP, Register::RSP);
        for used in info
            .used_registers()
            .iter()
            .filter(|it| writes(it.access()) && it.register() != Register::RSP)
        {
            self.set_register(used.register(), result);
        }
    }

    /// Goes past a call. Of a block, it may ask the size, or clear it. Any other use is taken to fill it.
    fn call(&mut self, instruction: &Instruction) {
        let [first, second] = [Register::RDI, Register::RSI].map(|it| self.register(it));
        let is_prepared = |(at, _): &(usize, _)| self.prepared >> at & 1 != 0;
        let passed: Vec<_> =
            ARGUMENTS.into_iter().enumerate().filter(is_prepared).map(|it| it.1).collect();
        let is_alone =
            passed.iter().all(|&it| it == Register::RDI || it == instruction.op0_register());
        if !is_alone
            && second != Value::Zero
            && passed.iter().any(|&it| matches!(self.register(it), Value::Block(_)))
        {
            self.filled = i64::MAX;
        }
        for register in ARGUMENTS.into_iter().chain([Register::R10, Register::R11]) {
            self.set_register(register, Value::Other);
        }
        // A size may be rounded by a call, and `memset` gives its first argument back.
        let is_kept = is_alone != matches!(first, Value::Block(_));
        self.set_register(Register::RAX, if is_kept { first } else { Value::Other });
        self.prepared = 0;
    }
}

/// If the function in `code` passes a size on and returns the block that it gets, the arguments that
/// the size comes from. `sizes_of` tells which arguments of a call or jump are the size, if that allocates.
pub fn wrapped_sizes(
    (code, start): (&[u8], u64),
    Leeway { may_fill, may_keep }: Leeway,
    sizes_of: impl Fn(Transfer) -> Arguments,
) -> Option<Arguments> {
    const MAX_STEPS: usize = 20_000;
    let values =
        (0..).zip(ARGUMENTS).map(|(at, it)| (Home::Register(it), Value::From(1 << at))).collect();
    let (mut pending, mut seen) =
        (vec![(start, State { values, ..State::default() })], FxHashSet::default());
    let (mut sizes, mut factory) = (0, InstructionInfoFactory::new());
    let from =
        |address: u64| code.get(address.wrapping_sub(start) as usize..).filter(|it| !it.is_empty());
    for _ in 0..MAX_STEPS {
        let Some((address, mut state)) = pending.pop() else { break };
        let Some(instruction) = from(address).map(|code| decoder(code, address).decode()) else {
            continue;
        };
        let (flow, target) = (instruction.flow_control(), instruction.near_branch_target());
        let is_branch =
            matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch);
        let is_call = matches!(flow, FlowControl::Call | FlowControl::IndirectCall);
        if flow == FlowControl::ConditionalBranch
            && seen.insert((instruction.next_ip(), state.clone()))
        {
            pending.push((instruction.next_ip(), state.clone()));
        }
        if is_branch && from(target).is_some() {
            pending.extend(seen.insert((target, state.clone())).then_some((target, state)));
            continue;
        } else if is_call || is_branch || flow == FlowControl::IndirectBranch {
            let wanted = sizes_of(Transfer {
                end: instruction.next_ip(),
                is_call,
                target: Some(target).filter(|&it| it != 0),
                slot: instruction
                    .is_ip_rel_memory_operand()
                    .then(|| instruction.ip_rel_memory_address()),
            });
            let passed = (0..).zip(ARGUMENTS).filter(|it| wanted >> it.0 & 1 != 0);
            let passed =
                passed.fold(0, |all, (_, register)| all | state.register(register).arguments());
            state.call(&instruction);
            if passed != 0 {
                state.set_register(Register::RAX, Value::Block(0));
                state.sizes = passed;
            }
        } else if flow == FlowControl::Next {
            state.step(&instruction, &mut factory);
        } else if flow != FlowControl::Return {
            continue;
        }
        if is_call || flow == FlowControl::Next {
            pending.push((instruction.next_ip(), state));
        } else if let Value::Block(at) = state.register(Register::RAX) {
            // What lies before the returned address is the wrapper's own header.
            if state.filled > at && !may_fill || state.is_kept && !may_keep {
                return None;
            }
            sizes |= state.sizes;
        }
    }
    // A path that was not followed might fill the block.
    Some(sizes).filter(|&sizes| sizes != 0 && (pending.is_empty() || may_fill))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MALLOC: u64 = 0x5000;

    /// Each piece is machine code, but `C` is a call of `malloc`, `J` a jump to it, and `O` another call.
    fn sizes(pieces: &[&[u8]]) -> Option<Arguments> {
        let mut code = Vec::new();
        for &piece in pieces {
            let branch = |opcode, to: u64| {
                [&[opcode][..], &((to - code.len() as u64 - 5) as u32).to_le_bytes()].concat()
            };
            let bytes = match piece {
                b"C" => branch(0xe8, MALLOC),
                b"J" => branch(0xe9, MALLOC),
                b"O" => branch(0xe8, 0x6000),
                _ => piece.to_vec(),
            };
            code.extend(bytes);
        }
        wrapped_sizes((&code, 0), Leeway::default(), |it| (it.target == Some(MALLOC)).into())
    }

    const RET: &[u8] = b"\xc3";
    const MOV_RDI_RSI: &[u8] = b"\x48\x89\xf7";
    const STORE_AT_RAX: &[u8] = b"\x48\x89\x18";

    #[test]
    fn a_wrapper_passes_a_size_on_and_returns_the_block_or_what_follows_its_header() {
        assert_eq!(sizes(&[MOV_RDI_RSI, b"J"]), Some(0b10));
        let (add_16_to_rdi, add_16_to_rax) = (b"\x48\x83\xc7\x10", b"\x48\x83\xc0\x10");
        assert_eq!(sizes(&[add_16_to_rdi, b"C", STORE_AT_RAX, add_16_to_rax, RET]), Some(1));
        // Without optimisation, the block goes through the frame, and here past a call that clobbers rax.
        let (frame, spill, reload) =
            (b"\x55\x48\x89\xe5", b"\x48\x89\x45\xf8", b"\x48\x8b\x45\xf8");
        assert_eq!(sizes(&[frame, b"C", spill, b"O", reload, b"\xc9", RET]), Some(1));
    }

    #[test]
    fn a_function_that_picks_the_size_or_fills_the_block_or_keeps_it_is_no_wrapper() {
        assert_eq!(sizes(&[b"\xbf\x30\0\0\0", b"J"]), None);
        // The store is skipped on one path.
        assert_eq!(sizes(&[b"C", b"\x74\x03", STORE_AT_RAX, RET]), None);
        // A pointer walks over the block, unless it is empty.
        let (mov_rdx_rax, store_at_rdx, add_8_to_rdx) =
            (b"\x48\x89\xc2", b"\x48\x89\x1a", b"\x48\x83\xc2\x08");
        assert_eq!(
            sizes(&[b"C", b"\x74\x0c", mov_rdx_rax, store_at_rdx, add_8_to_rdx, b"\x75\xf7", RET]),
            None
        );
        let store_rax_at_rbx = b"\x48\x89\x03";
        assert_eq!(sizes(&[b"C", store_rax_at_rbx, RET]), None);
        assert_eq!(sizes(&[b"C", b"\x31\xc0", RET]), None);
        let (mov_rdi_rax, mov_esi_1) = (b"\x48\x89\xc7", b"\xbe\x01\0\0\0");
        assert_eq!(sizes(&[b"C", mov_rdi_rax, mov_esi_1, b"O", RET]), None);
        assert_eq!(sizes(&[b"C", mov_rdi_rax, b"\x31\xf6", b"O", RET]), Some(1));
    }
}
