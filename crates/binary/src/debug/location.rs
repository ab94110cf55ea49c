//! Where a variable is, by running its DWARF expression.

use super::{DebugInfo, Die};
use crate::dwarf::Bytes;
use gimli::{Encoding, EvaluationResult as Needs, Expression, Operation, Value};

#[derive(Clone, Copy)]
pub struct Location {
    pub(super) expression: Expression<Bytes>,
    /// Any entry of the unit that the expression belongs to.
    pub(super) die: Die,
}

/// The state that a DWARF expression may ask about. Asking for something unknown makes it fail.
pub struct Machine<'a> {
    pub bias: u64,
    /// The registers' values, indexed by DWARF's numbers.
    pub registers: &'a [Option<u64>],
    pub frame_address: Option<u64>,
    pub frame_base: Option<u64>,
    /// The start of the module's thread-local storage.
    pub thread_storage: Option<u64>,
    pub read: &'a dyn Fn(u64) -> Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Memory(u64),
    Value(u64),
    Missing,
}

/// A part of a variable. Without a length, it is the whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub len: Option<u64>,
    pub place: Storage,
}

impl Machine<'_> {
    /// A machine with no registers or memory, for expressions that need no frame.
    pub fn at_rest(bias: u64, thread_storage: Option<u64>) -> Self {
        let (frame_address, frame_base) = (None, None);
        Self { bias, registers: &[], frame_address, frame_base, thread_storage, read: &|_| None }
    }

    fn register(&self, register: gimli::Register) -> Option<u64> {
        *self.registers.get(usize::from(register.0))?
    }
}

impl Location {
    pub(super) fn is_static(&self, encoding: Encoding) -> bool {
        let mut operations = self.expression.operations(encoding);
        let mut is_static = false;
        while let Ok(Some(operation)) = operations.next() {
            match operation {
                Operation::Address { .. } | Operation::AddressIndex { .. } | Operation::TLS => {
                    is_static = true;
                }
                Operation::UnsignedConstant { .. }
                | Operation::ConstantIndex { .. }
                | Operation::PlusConstant { .. }
                | Operation::Piece { .. } => {}
                _ => return false,
            }
        }
        is_static
    }
}

/// Runs a DWARF expression. `indexed` looks an address up in the unit's table, and `first` starts
/// out on the expression's stack.
pub(crate) fn evaluate(
    expression: Expression<Bytes>,
    encoding: Encoding,
    machine: &Machine,
    first: Option<u64>,
    indexed: impl Fn(gimli::DebugAddrIndex) -> Option<u64>,
) -> Option<Vec<Piece>> {
    const MAX_STEPS: u32 = 1000;
    let mut run = expression.evaluation(encoding);
    run.set_max_iterations(MAX_STEPS);
    first.inspect(|&first| run.set_initial_value(first));
    let mut needs = run.evaluate().ok()?;
    while needs != Needs::Complete {
        let resumed = match needs {
            Needs::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let word = (machine.read)(address)? & u64::MAX >> (64 - 8 * u32::from(size));
                run.resume_with_memory(Value::Generic(word))
            }
            Needs::RequiresRegister { register, .. } => {
                run.resume_with_register(Value::Generic(machine.register(register)?))
            }
            Needs::RequiresFrameBase => run.resume_with_frame_base(machine.frame_base?),
            Needs::RequiresCallFrameCfa => run.resume_with_call_frame_cfa(machine.frame_address?),
            Needs::RequiresTls(offset) => {
                run.resume_with_tls(machine.thread_storage?.wrapping_add(offset))
            }
            Needs::RequiresRelocatedAddress(address) => {
                run.resume_with_relocated_address(address.wrapping_add(machine.bias))
            }
            Needs::RequiresIndexedAddress { index, relocate } => {
                let bias = if relocate { machine.bias } else { 0 };
                run.resume_with_indexed_address(indexed(index)?.wrapping_add(bias))
            }
            _ => return None,
        };
        needs = resumed.ok()?;
    }
    let piece = |piece: gimli::Piece<Bytes>| {
        let place = match piece.location {
            gimli::Location::Address { address } => Some(Storage::Memory(address)),
            gimli::Location::Register { register } => {
                machine.register(register).map(Storage::Value)
            }
            gimli::Location::Value { value } => value.to_u64(u64::MAX).ok().map(Storage::Value),
            _ => None,
        };
        Piece {
            len: piece.size_in_bits.map(|bits| bits / 8),
            place: place.unwrap_or(Storage::Missing),
        }
    };
    Some(run.result().into_iter().map(piece).collect())
}

impl DebugInfo {
    /// The machine for a function's locals, given the location of its frame base.
    pub fn in_frame<'a>(&self, machine: Machine<'a>, base: Option<Location>) -> Machine<'a> {
        let base = base.and_then(|base| self.locate(&base, &machine)?.pop());
        let frame_base = base.and_then(|Piece { place, .. }| match place {
            Storage::Memory(base) | Storage::Value(base) => Some(base),
            Storage::Missing => None,
        });
        Machine { frame_base, ..machine }
    }

    pub fn locate(&self, location: &Location, machine: &Machine) -> Option<Vec<Piece>> {
        let unit = self.unit(location.die);
        evaluate(location.expression, unit.encoding(), machine, None, |index| {
            unit.address(index).ok()
        })
    }
}
