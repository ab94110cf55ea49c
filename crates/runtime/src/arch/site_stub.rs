//! The code of a stub that counts the calls from one site.

#![allow(unsafe_code)]

use super::calls::{JUMP, displacement, jump_from};
use super::{Local, WORD, local_offset};
use crate::shadow::Window;
use crate::tree::Edge;
use core::mem::offset_of;
use costscope_wire::Node;
use costscope_wire::plan::{SITE_STUB_LEN, SKIP_LEN};

/// Where the caller's return slot is, once the call is made.
#[derive(Clone, Copy)]
pub enum CallerSlot {
    /// The caller has jumped, so the callee has its slot.
    Own,
    /// This far above the stack pointer that the caller had.
    AboveStackPointer(usize),
    AboveFramePointer(usize),
}

/// What a stub checks before it counts.
#[derive(Clone, Copy)]
pub enum Guard {
    None,
    /// That a GOT entry still has this function.
    Pointer(usize, usize),
    /// That the return address has this low half. If not, control goes to the address.
    ReturnAddress(u32, usize),
}

/// What runs after the counting.
#[derive(Clone, Copy)]
pub struct Body {
    /// The function's first instructions, if they run the same anywhere.
    pub copied: &'static [u8],
    pub rest: usize,
}

pub struct SiteStub {
    pub edge: Edge,
    pub caller: CallerSlot,
    pub guard: Guard,
    pub body: Body,
    /// Whether the stub is for fibers too, and not only for a thread's own stack.
    pub serves_any_stack: bool,
    /// Whether to fetch the node after the callee's, which is mostly that of its first call.
    pub prefetches: bool,
    /// Where control goes if the node is not found.
    pub otherwise: usize,
}

/// The offset of the way out for a miss, after the registers are restored.
const LEAVE: usize = 10;
/// The offset of the word that [`SiteStub::otherwise`] is kept in.
const OTHERWISE: usize = 16;
/// The offset of a byte that is 1 if the stub is reached past its function's first bytes.
const BYPASSES: usize = 24;
const SERVES_ANY_STACK: usize = 25;
/// The offset of two bytes: where the copy of the function's first instructions starts, and ends.
const COPIED: usize = 26;

const RESTORE: [u8; 10] = [0x4c, 0x8b, 0x54, 0x24, 0xf8, 0x4c, 0x8b, 0x5c, 0x24, 0xf0];
const COMPARE_RETURN_ADDRESS: [u8; 3] = [0x81, 0x3c, 0x24];
const JUMP_THROUGH: [u8; 2] = [0xff, 0x25];
const BELOW: u8 = 0x72;
const NOT_BELOW: u8 = 0x73;
const EQUAL: u8 = 0x74;
const NOT_EQUAL: u8 = 0x75;

struct Assembler {
    code: [u8; SITE_STUB_LEN],
    len: usize,
    address: usize,
}

impl Assembler {
    fn put(&mut self, bytes: &[u8]) -> Option<&mut Self> {
        self.code.get_mut(self.len..self.len + bytes.len())?.copy_from_slice(bytes);
        self.len += bytes.len();
        Some(self)
    }

    fn number(&mut self, number: u32) -> Option<&mut Self> {
        self.put(&number.to_le_bytes())
    }

    /// A displacement to `target`, from an instruction with `after` more bytes.
    fn relative(&mut self, target: usize, after: usize) -> Option<&mut Self> {
        self.put(&displacement(self.address + self.len + 4 + after, target)?)
    }

    /// A conditional jump back to an offset in the stub.
    fn back(&mut self, condition: u8, offset: usize) -> Option<&mut Self> {
        match i8::try_from(offset as isize - self.len as isize - 2) {
            Ok(distance) => self.put(&[condition, distance as u8]),
            Err(_) => {
                let target = self.address + offset;
                self.put(&[0x0f, condition + 0x10])?.relative(target, 0)
            }
        }
    }

    fn miss_if_null(&mut self) -> Option<&mut Self> {
        self.put(&[0x4d, 0x85, 0xdb])?.back(EQUAL, 0) // test r11, r11
    }

    fn jump(&mut self, target: usize) -> Option<&mut Self> {
        match displacement(self.address + self.len + 5, target) {
            Some(near) => self.put(&JUMP)?.put(&near),
            None => self.put(&JUMP_THROUGH)?.number(0)?.put(&target.to_le_bytes()),
        }
    }
}

impl SiteStub {
    /// The offset that calls lead to. The way out for a miss lies before it, within reach of short jumps.
    pub const ENTRY: usize = 32;

    /// The stub's code, to lie at `address`. It keeps every register but the flags.
    pub fn assemble(&self, address: usize) -> Option<[u8; SITE_STUB_LEN]> {
        let code = &mut Assembler { code: [0xcc; SITE_STUB_LEN], len: 0, address };
        code.put(&RESTORE)?.put(&JUMP_THROUGH)?;
        code.relative(
            if let Guard::Pointer(slot, _) = self.guard { slot } else { address + OTHERWISE },
            0,
        )?;
        let bypasses = !matches!(self.guard, Guard::ReturnAddress(..))
            && !matches!(self.caller, CallerSlot::Own);
        code.put(&self.otherwise.to_le_bytes())?
            .put(&[bypasses.into(), self.serves_any_stack.into()])?
            .len = Self::ENTRY;
        match self.guard {
            Guard::None => &mut *code,
            // cmp dword [slot], function
            Guard::Pointer(slot, function) => code
                .put(&[0x81, 0x3d])?
                .relative(slot, 4)?
                .number(function as u32)?
                .back(NOT_EQUAL, LEAVE)?,
            Guard::ReturnAddress(site, next) => code
                .put(&COMPARE_RETURN_ADDRESS)?
                .number(site)?
                .put(&[0x0f, NOT_EQUAL + 0x10])?
                .relative(next, 0)?,
        };
        code.put(&[0x4c, 0x89, 0x54, 0x24, 0xf8, 0x4c, 0x89, 0x5c, 0x24, 0xf0])?; // save r10 and r11
        self.find_caller(code)?;
        self.find_child(code)?;
        code.put(&[0x49, 0xff, 0x43, offset_of!(Node, entries) as u8])?; // inc qword [r11 + entries]
        if self.prefetches {
            code.put(&[0x41, 0x0f, 0x18, 0x4b, size_of::<Node>() as u8])?; // prefetcht0 [r11 + node]
        }
        code.put(&[0x4e, 0x89, 0x1c, 0x14])?; // mov [rsp + r10], r11
        let start = code.put(&RESTORE)?.len;
        let end = code.put(self.body.copied)?.len;
        code.code[COPIED..][..2].copy_from_slice(&[start as u8, end as u8]);
        code.jump(self.body.rest).map(|it| it.code)
    }

    /// Leaves the caller's node in r11, and the distance to the shadow in r10.
    fn find_caller(&self, code: &mut Assembler) -> Option<()> {
        const COMPARE: u8 = 0x3b;
        const LOAD: u8 = 0x8b;
        const RSP: u8 = 4;
        const RBP: u8 = 5;
        const R10: u8 = 10;
        let local = |field: usize| (local_offset() as u32).wrapping_add(field as u32);
        // An instruction on a register and a field of the window.
        let with_window = |code: &mut Assembler, opcode: u8, register: u8, field: usize| {
            let (prefix, register) = (0x48 | register >> 3 << 2, (register & 7) << 3);
            match self.serves_any_stack {
                true => code.put(&[prefix | 1, opcode, 0x42 | register, field as u8]), // [r10 + field]
                false => code
                    .put(&[0x64, prefix, opcode, 0x04 | register, 0x25])?
                    .number(local(offset_of!(Local, own_window) + field)), // fs:[field]
            }
            .map(drop)
        };
        let (base, offset) = match self.caller {
            CallerSlot::Own => (RSP, 0),
            CallerSlot::AboveStackPointer(offset) => (RSP, offset + WORD),
            CallerSlot::AboveFramePointer(offset) => (RBP, offset),
        };
        if self.serves_any_stack {
            code.put(&[0x64, 0x4c, 0x8b, 0x14, 0x25])?.number(local(offset_of!(Local, window)))?; // mov r10, fs:[window]
        }
        if base == RBP {
            code.put(&[0x48, 0x39, 0xe5])?.back(BELOW, 0)?; // cmp rbp, rsp
        }
        with_window(code, COMPARE, RSP, Window::LOW)?;
        with_window(code.back(BELOW, 0)?, COMPARE, base, Window::HIGH)?;
        with_window(code.back(NOT_BELOW, 0)?, LOAD, R10, Window::DISTANCE)?;
        // mov r11, [base + r10 + offset]
        match i8::try_from(offset) {
            Ok(_) => code.put(&[0x4e, LOAD, 0x5c, 0x10 | base, offset as u8])?,
            Err(_) if offset < Window::OVERHANG => {
                code.put(&[0x4e, LOAD, 0x9c, 0x10 | base])?.number(offset as u32)?
            }
            Err(_) => return None,
        };
        code.miss_if_null().map(drop)
    }

    fn find_child(&self, code: &mut Assembler) -> Option<()> {
        // After a fork that we missed, the node may be one of a dead parent's, and all zeros.
        code.put(&[0x4d, 0x8b, 0x5b, offset_of!(Node, buckets) as u8])?.miss_if_null()?; // mov r11, [r11 + buckets]
        code.put(&[0x49, 0x81, 0xf3])?.number(self.edge.hash())?; // xor r11, hash
        let next = code.len;
        code.put(&[0x4d, 0x8b, 0x1b])?.miss_if_null()?; // mov r11, [r11]
        let compare = |code: &mut Assembler, field: usize, value| {
            code.put(&[0x41, 0x81, 0x7b, field as u8])?
                .number(value)?
                .back(NOT_EQUAL, next)
                .map(drop) // cmp dword [r11 + field], value
        };
        // Any other site has only one callee.
        if matches!(self.guard, Guard::ReturnAddress(..) | Guard::Pointer(..)) {
            compare(code, offset_of!(Node, function), self.edge.function)?;
        }
        compare(code, offset_of!(Node, site), self.edge.site)
    }

    fn read<T>(address: usize) -> T {
        // SAFETY: each caller has the address of a stub that has been written, and reads within it.
        unsafe { (address as *const T).read_unaligned() }
    }

    /// The function of the stub that a call leads to, and the GOT entry that the call went through.
    pub(super) fn callee(entry: usize) -> (usize, Option<usize>) {
        let place = entry - Self::ENTRY;
        let through =
            (place + OTHERWISE).wrapping_add(Self::read::<i32>(place + OTHERWISE - 4) as usize);
        (Self::read(place + OTHERWISE), Some(through).filter(|&slot| slot != place + OTHERWISE))
    }

    /// The address that `pc` stands for in the stub at `place`. It may lie in the function's own stub.
    pub(super) fn counterpart(place: usize, pc: usize) -> usize {
        let [start, end] = Self::read::<[u8; 2]>(place + COPIED).map(|it| place + usize::from(it));
        let rest = jump_from(end).unwrap_or_else(|| Self::read(end + JUMP_THROUGH.len() + 4));
        rest - (end - pc.clamp(start, end))
    }

    pub fn serves_any_stack(entry: usize) -> bool {
        Self::read::<u8>(entry - Self::ENTRY + SERVES_ANY_STACK) == 1
    }

    /// Where to write what, so that the stub at `place` no longer bypasses its function's first bytes.
    pub fn bypass(place: usize) -> Option<(usize, [u8; 2])> {
        let jump = [0xeb, (LEAVE as i8 - Self::ENTRY as i8 - 2) as u8];
        (Self::read::<u8>(place + BYPASSES) == 1).then_some((place + Self::ENTRY, jump))
    }
}

/// The entry and the guarded return address of each stub that a function's counter leads to.
pub fn guards_from(counter: usize) -> impl Iterator<Item = (usize, u32)> {
    const SITE: usize = COMPARE_RETURN_ADDRESS.len();
    const END: usize = SITE + 4 + 6;
    let next = move |&entry: &usize| {
        let target = (entry + END).wrapping_add(SiteStub::read::<i32>(entry + END - 4) as usize);
        (target != counter + SKIP_LEN).then_some(target)
    };
    core::iter::successors(jump_from(counter), next)
        .map(|entry| (entry, SiteStub::read(entry + SITE)))
}
