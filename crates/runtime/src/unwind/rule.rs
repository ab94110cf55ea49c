//! What is known of the frame at one address, packed so that the entry routine can read it too.

use super::cfi::{Cfa, Row, Saved};
use crate::arch::dwarf::{FRAME_POINTER, STACK_POINTER};
use crate::arch::{self, WORD};
use crate::patch::Function;
use crate::{modules, sys};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// From the lowest bit: an offset, where the frame pointer is saved, and the flags.
#[derive(Clone, Copy, PartialEq)]
pub struct Rule(u32);

/// How to find a frame's return slot.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    AboveStackPointer(usize),
    AboveFramePointer(usize),
    /// One word below the address that is stored this far below the frame pointer.
    Stored(usize),
    /// The frame is the outermost of its stack.
    None,
    Unknown,
}

const SAVED_SHIFT: u32 = 22;
/// In place of a distance in words below the CFA.
const SAVED_AT_FRAME_POINTER: u32 = 30;
const LOST: u32 = 31;

impl Rule {
    pub const OFFSET: u32 = (1 << SAVED_SHIFT) - 1;
    pub const FROM_FRAME_POINTER: u32 = 1 << 27;
    const IRREGULAR: u32 = 1 << 28;
    const COUNTED: u32 = 1 << 29;
    const CALLS_COUNTED: u32 = 1 << 30;
    /// The frame is a cost centre's, and its slot lies at an offset from a register.
    pub const FAST: u32 = 1 << 31;

    const UNKNOWN: Self = Self(Self::IRREGULAR);
    const OUTERMOST: Self = Self(Self::IRREGULAR | 1);

    fn of_row(row: Row) -> Option<Self> {
        let (kind, offset) = match (row.return_address, row.cfa) {
            (Saved::Undefined, _) => return Some(Self::OUTERMOST),
            (Saved::AtCfa(-8), Cfa::Register(STACK_POINTER, offset)) => (0, offset.checked_sub(8)?),
            (Saved::AtCfa(-8), Cfa::Register(FRAME_POINTER, offset)) => {
                (Self::FROM_FRAME_POINTER, offset.checked_sub(8)?)
            }
            (Saved::AtCfa(-8), Cfa::Stored(offset)) => {
                (Self::IRREGULAR | Self::FROM_FRAME_POINTER, offset.checked_neg()?)
            }
            _ => return None,
        };
        let saved = match row.frame_pointer {
            Saved::Unchanged => 0,
            Saved::AtCfa(offset @ -232..=-16) => -offset as u32 / WORD as u32,
            Saved::AtFramePointer => SAVED_AT_FRAME_POINTER,
            _ => LOST,
        };
        let offset = u32::try_from(offset).ok().filter(|&it| it <= Self::OFFSET && it % 8 == 0)?;
        Some(Self(kind | saved << SAVED_SHIFT | offset))
    }

    fn counted(self) -> Self {
        Self(self.0 | Self::COUNTED | if self.0 & Self::IRREGULAR == 0 { Self::FAST } else { 0 })
    }

    /// The rule for code that a signal has interrupted at `pc`.
    pub fn interrupted_at(pc: usize) -> Self {
        match modules::around(pc).and_then(|module| module.function_at(pc)) {
            // Until the jump to its stub is over, a function has no node.
            Some(function) if function.is_patched_at(pc) => Self(0),
            function => Self::read(pc, function.is_some_and(|it| it.is_counted())),
        }
    }

    fn read(pc: usize, is_counted: bool) -> Self {
        let row = modules::image_around(pc).unwind_row(pc);
        let rule = row.and_then(Self::of_row).unwrap_or(Self::UNKNOWN);
        if is_counted { rule.counted() } else { rule }
    }

    /// The rule for the frame that a call returns to.
    #[inline(always)]
    pub fn of_call(return_address: usize) -> Self {
        let (ways, tag) = CACHE.ways(return_address);
        let found =
            ways.iter().map(|way| way.load(Relaxed)).find(|&word| word as u32 == tag && word != 0);
        found.map_or_else(|| Self::missing(return_address), |word| Self((word >> 32) as u32))
    }

    #[cold]
    fn missing(return_address: usize) -> Self {
        arch::on_own_stack(|| Self::learn(return_address))
    }

    fn learn(return_address: usize) -> Self {
        let pc = return_address.wrapping_sub(1);
        let counted_at = |address| modules::function_at(address).filter(Function::is_counted);
        let is_entry = |address| counted_at(address).is_some_and(|it| it.start == address);
        let mut rule = Self::read(pc, counted_at(pc).is_some());
        if return_address == crate::glibc::context_return() {
            rule = Self::OUTERMOST;
        } else if arch::DirectCall::callee_before(return_address).is_some_and(is_entry) {
            rule.0 |= Self::CALLS_COUNTED;
        }
        CACHE.insert(return_address, rule);
        rule
    }

    /// Notes where the return slot was found for a call from a cost centre with no unwind table.
    /// A frame of variable size always has a frame pointer, so the rule holds for later calls.
    pub fn infer(self, caller: arch::Frame, slot: usize) {
        let has_frame_pointer = caller.frame_pointer.wrapping_add(WORD) == slot;
        let (register, base) = if has_frame_pointer {
            (FRAME_POINTER, caller.frame_pointer)
        } else {
            (STACK_POINTER, caller.sp)
        };
        let inferred = Self::of_row(Row {
            cfa: Cfa::Register(register, (slot + WORD - base) as i64),
            frame_pointer: if has_frame_pointer { Saved::AtCfa(-16) } else { Saved::Unknown },
            return_address: Saved::AtCfa(-8),
        });
        if let Some(rule) = inferred {
            CACHE.insert(caller.pc, Self(rule.counted().0 | self.0 & Self::CALLS_COUNTED));
        }
    }

    #[inline(always)]
    pub fn slot(self) -> Slot {
        let offset = (self.0 & Self::OFFSET) as usize;
        match (self.0 & Self::IRREGULAR != 0, self.0 & Self::FROM_FRAME_POINTER != 0) {
            (false, false) => Slot::AboveStackPointer(offset),
            (false, true) => Slot::AboveFramePointer(offset),
            (true, true) => Slot::Stored(offset),
            (true, false) if offset == 1 => Slot::None,
            (true, false) => Slot::Unknown,
        }
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> Saved {
        match self.0 >> SAVED_SHIFT & LOST {
            0 => Saved::Unchanged,
            SAVED_AT_FRAME_POINTER => Saved::AtFramePointer,
            LOST => Saved::Unknown,
            words => Saved::AtCfa(-8 * i64::from(words)),
        }
    }

    /// Whether the frame is a cost centre's, and so has its node in the shadow.
    pub fn is_counted(self) -> bool {
        self.0 & Self::COUNTED != 0
    }

    /// Whether the call always goes to the same cost centre.
    pub fn calls_counted(self) -> bool {
        self.0 & Self::CALLS_COUNTED != 0
    }
}

/// The bits of a return address that pick its two ways. Calls that lie together share a cache line.
pub const SET_BITS: usize = 0x7_fffc;
/// A way's tag is its address, XORed with that shifted by this. With the set, it gives the whole address.
pub const TAG_SHIFT: u32 = 30;

/// The rules of return addresses. A way has a tag in its low half, and a rule in its high half.
#[repr(C, align(4096))]
pub struct Cache([[AtomicU64; 2]; SET_BITS / 4 + 1]);

pub static CACHE: Cache = Cache([const { [const { AtomicU64::new(0) }; 2] }; SET_BITS / 4 + 1]);

impl Cache {
    #[inline(always)]
    fn ways(&self, address: usize) -> (&[AtomicU64; 2], u32) {
        (&self.0[(address & SET_BITS) / 4], (address ^ address >> TAG_SHIFT) as u32)
    }

    fn insert(&self, address: usize, rule: Rule) {
        let ([newer, older], tag) = self.ways(address);
        let displaced = newer.swap(u64::from(rule.0) << 32 | u64::from(tag), Relaxed);
        if displaced as u32 != tag {
            older.store(displaced, Relaxed);
        }
    }

    pub fn clear(&self) {
        sys::zero_pages(self.0.as_flattened());
    }
}
