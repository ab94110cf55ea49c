//! The types that a function's code gives to a block that it gets, and to the slots of its frame.

use crate::arch::{self, FRAME_POINTER, Home, Homes, STACK_POINTER, Transfer};
use crate::{
    DebugInfo, Die, Image, Local, Location, Machine, Piece, Registers, Storage, allocators,
};
use costscope_model::FileAddr;
use std::ops::Range;

/// Made-up addresses for a block and a frame, with which locations can be worked out.
const BLOCK: u64 = 0x1000_0000_0000;
const STACK: u64 = 0x2000_0000_0000;
const FRAME: u64 = 0x3000_0000_0000;

/// What becomes of the block that one call gives.
#[derive(Default)]
pub struct Receivers {
    /// The types of the pointers that get the block's address, each with its offset in the block.
    pub pointees: Vec<(u64, Die)>,
    /// The statics that get the block's address.
    pub statics: Vec<FileAddr>,
    /// The offset in the block that the function returns, if it is seen to return the block.
    pub returned: Option<u64>,
    /// Whether the callee is imported and no allocator, so that its result is likely something else.
    pub is_foreign: bool,
}

impl Receivers {
    /// Whether an offset stands for one that is only known as the program runs.
    pub fn is_variable(offset: u64) -> bool {
        offset >= arch::VARIABLE as u64 / 2
    }
}

/// A value in a frame, at `offset` from the register with this number.
#[derive(Clone, Copy, PartialEq)]
pub struct FrameValue {
    pub register: usize,
    pub offset: i64,
    pub of_type: Die,
}

fn made_up(register: usize) -> u64 {
    if register == STACK_POINTER { STACK } else { FRAME }
}

impl Image {
    fn function_code(&self, inside: FileAddr) -> Option<(&[u8], u64)> {
        let symbol = self.symbols_at(inside).first()?;
        Some((self.elf.code_from(symbol.start).get(..symbol.len as usize)?, symbol.start))
    }

    fn import(&self, to: &Transfer) -> Option<&str> {
        let slot = to.slot.or_else(|| arch::plt_slot(&self.elf, to.target?))?;
        self.imports.get_or_init(|| self.elf.imports().collect()).get(&slot).copied()
    }

    /// Where a variable is at `address`, in a frame at the made-up addresses.
    fn locate_in_frame(
        &self,
        (debug, function): (&DebugInfo, Die),
        (address, homes): (u64, &Homes),
        location: &Location,
    ) -> Option<(Storage, Option<u64>)> {
        let mut registers = Registers::default();
        [STACK_POINTER, FRAME_POINTER].into_iter().for_each(|it| registers[it] = Some(made_up(it)));
        let any = |_| Some(0);
        let frame = Machine { registers: &registers, read: &any, ..Machine::at_rest(0, None) };
        let frame_address = self.unwinder().step(address, &frame).map(|it| it.frame_address);
        let mut slots = Vec::new();
        for (&home, &added) in homes {
            let value = BLOCK.wrapping_add_signed(added);
            match home {
                Home::Register(number) => registers[number] = Some(value),
                Home::Frame(base, at) => slots.push((made_up(base).wrapping_add_signed(at), value)),
            }
        }
        let read = |address| slots.iter().find(|slot| slot.0 == address).map(|slot| slot.1);
        let machine = Machine {
            registers: &registers,
            frame_address,
            read: &read,
            ..Machine::at_rest(0, None)
        };
        let machine = debug.in_frame(machine, debug.frame_base(function, address));
        let [Piece { place, .. }] = debug.locate(location, &machine)?[..] else { return None };
        let value = match place {
            Storage::Memory(slot) => read(slot),
            Storage::Value(value) => Some(value),
            Storage::Missing => None,
        };
        Some((place, value))
    }

    /// Follows the result of the call that returns to `site`.
    pub fn receivers(&self, site: FileAddr) -> Option<Receivers> {
        const KEEPERS: [&str; 5] = ["memset", "memcpy", "memmove", "strcpy", "strncpy"];
        let inside = FileAddr(site.0.checked_sub(1)?);
        let code = self.function_code(inside)?;
        let keeps = |to: &Transfer| {
            let callee = to.target.and_then(|it| self.function_at(FileAddr(it)));
            let takes_void = |(debug, it): (&DebugInfo, _)| debug.first_pointee(it) == Some(None);
            self.import(to).is_some_and(|name| KEEPERS.iter().any(|it| name.contains(it)))
                || callee
                    .is_some_and(|it| it.0.returned_pointee(it.1) == Some(None) && takes_void(it))
        };
        let flow = arch::follow_result(code, site.0, keeps);
        let callee = arch::call_before(code, site.0).and_then(|to| self.import(&to));
        let mut found = Receivers {
            pointees: Vec::new(),
            statics: flow.stored.iter().copied().map(FileAddr).collect(),
            returned: flow.returned.and_then(|added| added.try_into().ok()),
            is_foreign: callee
                .is_some_and(|it| allocators::allocator(it).is_none() && !it.contains("dup")),
        };
        let Some((debug, function)) = self.function_at(inside) else { return Some(found) };
        let points =
            |range: &Range<u64>| flow.points.range(range.start..range.end.max(range.start));
        // A compiler may join the calls of several branches, and only one of them has this variable.
        let is_passed_on =
            found.returned.is_some() && debug.returned_pointee(function) == Some(None);
        let in_scope =
            is_passed_on.then(|| debug.locals(function, |range| range.contains(&inside.0)));
        let is_of_a_branch = |local: &Local| {
            let is_same = |it: &Local| (&it.name, it.of_type) == (&local.name, local.of_type);
            local.function == function
                && in_scope.as_ref().is_some_and(|all| !all.iter().any(is_same))
        };
        let locals = debug.locals(function, |range| points(range).next().is_some());
        for local in locals.into_iter().filter(|it| !is_of_a_branch(it)) {
            let Some(Some(pointee)) = debug.pointee(local.of_type) else { continue };
            let offset = local.locations.iter().find_map(|(range, location)| {
                points(range).find_map(|(&at, homes)| {
                    let (_, value) =
                        self.locate_in_frame((debug, function), (at, homes), location)?;
                    value?.checked_sub(BLOCK).filter(|&offset| offset < 1 << 32)
                })
            });
            found.pointees.extend(offset.map(|offset| (offset, pointee)));
        }
        let parameters = flow.passed.iter().filter_map(|(to, added)| {
            let callee = debug.function_at(FileAddr(to.target?))?;
            Some((u64::try_from(*added).ok()?, debug.first_pointee(callee)??))
        });
        found.pointees.extend(parameters);
        found.pointees.extend(found.returned.zip(debug.returned_pointee(function).flatten()));
        Some(found)
    }

    /// The function whose code has an address, if DWARF describes it.
    pub fn function_at(&self, address: FileAddr) -> Option<(&DebugInfo, Die)> {
        let debug = self.debug.as_ref()?;
        Some((debug, debug.function_at(address)?))
    }

    /// The values that a function keeps in its frame at any time, as far as pointers to them show.
    /// `callee_at` reads a pointer to a function.
    pub fn frame_values(
        &self,
        inside: FileAddr,
        callee_at: impl Fn(FileAddr) -> Option<FileAddr>,
    ) -> Option<Vec<FrameValue>> {
        let ((debug, function), code) = (self.function_at(inside)?, self.function_code(inside)?);
        let mut found = Vec::new();
        for (to, slot) in arch::calls_on_slots(code) {
            let callee = to.target.map(FileAddr).or_else(|| callee_at(FileAddr(to.slot?)));
            let of_type = callee.and_then(|it| debug.first_pointee(debug.function_at(it)?)?);
            if let (Home::Frame(register, offset), Some(of_type)) = (slot, of_type) {
                found.push(FrameValue { register, offset, of_type });
            }
        }
        for local in debug.locals(function, |_| true) {
            let Some(Some(of_type)) = debug.pointee(local.of_type) else { continue };
            for (_, location) in &local.locations {
                let at = (inside.0, &Homes::new());
                if let Some((Storage::Value(address), _)) =
                    self.locate_in_frame((debug, function), at, location)
                    && let Ok(offset) = i32::try_from(address.wrapping_sub(STACK) as i64)
                {
                    found.push(FrameValue {
                        register: STACK_POINTER,
                        offset: offset.into(),
                        of_type,
                    });
                }
            }
        }
        Some(found)
    }
}
