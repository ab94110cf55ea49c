//! From a frame's registers to its caller's, by `.eh_frame`.

use crate::arch::{CALLEE_SAVED, FRAME_POINTER, REGISTERS, STACK_POINTER};
use crate::dwarf::Bytes;
use crate::{Elf, Machine, Storage, debug};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection,
};
use object::{Object, ObjectSection};

/// By DWARF's numbers. The last is the program counter.
pub type Registers = [Option<u64>; REGISTERS];

pub struct Unwound {
    /// The canonical frame address: the stack pointer before the call.
    pub frame_address: u64,
    pub caller: Registers,
    /// Where the frame keeps each of its caller's registers, if it does.
    pub saved_at: Registers,
    /// Whether the caller was interrupted by a signal, and so is not just after a call.
    pub is_signal: bool,
}

/// How to find the caller of an ordinary frame.
pub struct FrameRule {
    /// The frame address is this far above the frame pointer, or else the stack pointer.
    pub offset: i64,
    pub uses_frame_pointer: bool,
    /// From the frame address to where the caller's frame pointer is saved.
    pub saved_frame_pointer: Option<i64>,
}

pub struct Unwinder {
    table: EhFrame<Bytes>,
    bases: BaseAddresses,
    /// The start of each range of code, and its entry's offset, in order.
    entries: Vec<(u64, usize)>,
}

impl Unwinder {
    pub fn open(data: memmap2::Mmap) -> Option<Self> {
        crate::dwarf::keep(data).map(|elf| Self::new(&elf))
    }

    pub(crate) fn new(elf: &Elf<'static>) -> Self {
        let section = elf.file.section_by_name(".eh_frame");
        let data = section.as_ref().and_then(|section| section.data().ok()).unwrap_or_default();
        let table = EhFrame::new(data, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.map_or(0, |it| it.address()));
        let (mut all, mut entries) = (table.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                entries.push((entry.initial_address(), entry.offset()));
            }
        }
        entries.sort_unstable();
        Self { table, bases, entries }
    }

    fn entry(&self, address: u64) -> Option<gimli::FrameDescriptionEntry<Bytes>> {
        let index = self.entries.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        let offset = EhFrameOffset(self.entries[index].1);
        self.table.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()
    }

    pub fn covers(&self, address: u64) -> bool {
        self.entry(address).is_some_and(|it| it.contains(address))
    }

    /// The start of the code that has one table with an address.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        self.entry(address).map(|it| it.initial_address())
    }

    pub fn rule(&self, address: u64) -> Option<FrameRule> {
        let (entry, mut context) = (self.entry(address)?, UnwindContext::new());
        let row =
            entry.unwind_info_for_address(&self.table, &self.bases, &mut context, address).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved = |number: usize| {
            row.registers().find_map(|(register, rule)| match *rule {
                RegisterRule::Offset(offset) if usize::from(register.0) == number => Some(offset),
                _ => None,
            })
        };
        // A thread's first frame has no return address.
        saved(crate::PROGRAM_COUNTER)?;
        let base = Some(usize::from(register.0))
            .filter(|it| [FRAME_POINTER, STACK_POINTER].contains(it))?;
        Some(FrameRule {
            offset,
            uses_frame_pointer: base == FRAME_POINTER,
            saved_frame_pointer: saved(FRAME_POINTER),
        })
    }

    /// Unwinds the frame that is at `address`, which is the file's own.
    pub fn step(&self, address: u64, machine: &Machine) -> Option<Unwound> {
        let entry = self.entry(address)?;
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&self.table, &self.bases, &mut context, address).ok()?;

        let own = |register: gimli::Register| *machine.registers.get(usize::from(register.0))?;
        let compute = |expression: &UnwindExpression<usize>, first| {
            let (expression, encoding) =
                (expression.get(&self.table).ok()?, entry.cie().encoding());
            match debug::evaluate(expression, encoding, machine, first, |_| None)?.first()?.place {
                Storage::Memory(value) => Some(value),
                _ => None,
            }
        };
        let frame_address = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                own(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => compute(expression, None)?,
        };
        let (mut caller, mut saved_at) = ([None; REGISTERS], [None; REGISTERS]);
        CALLEE_SAVED.into_iter().for_each(|number| caller[number] = machine.registers[number]);
        caller[STACK_POINTER] = Some(frame_address);
        for (register, rule) in row.registers().filter(|it| usize::from(it.0.0) < REGISTERS) {
            let number = usize::from(register.0);
            saved_at[number] = match rule {
                RegisterRule::Offset(offset) => Some(frame_address.wrapping_add_signed(*offset)),
                RegisterRule::Expression(expression) => compute(expression, Some(frame_address)),
                _ => None,
            };
            caller[number] = match rule {
                RegisterRule::SameValue => own(*register),
                RegisterRule::Register(other) => own(*other),
                RegisterRule::ValOffset(offset) => Some(frame_address.wrapping_add_signed(*offset)),
                RegisterRule::ValExpression(expression) => compute(expression, Some(frame_address)),
                _ => saved_at[number].and_then(machine.read),
            };
        }
        Some(Unwound { frame_address, caller, saved_at, is_signal: entry.is_signal_trampoline() })
    }
}
