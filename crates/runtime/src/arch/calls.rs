//! Reading and rewriting calls and jumps in live code.

#![allow(unsafe_code)]

use crate::image::Image;
use crate::modules;
use crate::patch::Patched;
use core::arch::asm;

pub const JUMP: [u8; 1] = [0xe9];
const CALL: [u8; 1] = [0xe8];
/// A call with a prefix that does nothing, to take the six bytes of a call through memory.
const LONG_CALL: [u8; 2] = [0x67, 0xe8];

/// A call instruction that always leads to the same function.
#[derive(Clone, Copy)]
pub struct DirectCall {
    pub at: usize,
    pub callee: usize,
    /// The GOT entry that the call goes through.
    pub through: Option<usize>,
    /// The start of a plain call of the same length.
    pub opcode: &'static [u8],
    /// The site's own stub, if it has one.
    pub stub: Option<usize>,
}

impl DirectCall {
    /// Other instructions can end with bytes that look like a direct call. But those would lead far
    /// outside the module, since their last two bytes are an indirect call's.
    pub fn before(return_address: usize) -> Option<Self> {
        let module = modules::around(return_address.checked_sub(1)?)?;
        Self::decode(module, module.image().code(return_address - 6)?, return_address)
    }

    /// The function that a direct call leads to, also if the call has moved to its caller's stub.
    pub fn callee_before(return_address: usize) -> Option<usize> {
        let module = modules::around(return_address.checked_sub(1)?)?;
        Some(
            Self::decode(module, module.original_code(return_address - 6)?, return_address)?.callee,
        )
    }

    fn decode(module: Patched, code: [u8; 6], return_address: usize) -> Option<Self> {
        let (image, [first, second, displacement @ ..]) = (module.image(), code);
        let target = return_address.wrapping_add(i32::from_le_bytes(displacement) as usize);
        let (opcode, through): (&[u8], _) = match [first, second] {
            [0xff, 0x15] => (&LONG_CALL, Some(image.is_constant(target).then_some(target)?)),
            [_, 0xe8] if module.site_stubs().contains(&target) => {
                let (callee, through) = super::SiteStub::callee(target);
                return Some(Self {
                    at: return_address - 5,
                    callee,
                    through,
                    opcode: &CALL,
                    stub: Some(target),
                });
            }
            [_, 0xe8] => {
                image.code::<1>(target)?;
                // A function may start as a PLT entry does, and its pointer may be a variable.
                (&CALL, plt_slot(image, target).filter(|_| module.function_at(target).is_none()))
            }
            _ => return None,
        };
        let callee = through.map_or(Some(target), |slot| image.pointer(slot))?;
        Some(Self { at: return_address - 4 - opcode.len(), callee, through, opcode, stub: None })
    }
}

/// The GOT entry that the PLT entry at `address` jumps through.
fn plt_slot(image: Image, address: usize) -> Option<usize> {
    const END_BRANCH: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    const BOUND: [u8; 1] = [0xf2];
    let mut at = address + if image.code(address)? == END_BRANCH { END_BRANCH.len() } else { 0 };
    at += usize::from(image.code(at)? == BOUND);
    let [0xff, 0x25, displacement @ ..]: [u8; 6] = image.code(at)? else { return None };
    Some((at + 6).wrapping_add(i32::from_le_bytes(displacement) as usize))
}

/// The distance from the end of an instruction to its target, if that fits.
pub fn displacement(end: usize, target: usize) -> Option<[u8; 4]> {
    i32::try_from(target.wrapping_sub(end) as isize).ok().map(i32::to_le_bytes)
}

pub struct Branch([u8; 6], usize);

impl Branch {
    pub fn as_slice(&self) -> &[u8] {
        self.0.get(..self.1).unwrap_or_default()
    }
}

/// A call or jump from `at` to `target`.
pub fn branch(opcode: &[u8], at: usize, target: usize) -> Option<Branch> {
    let [a, b, c, d] = displacement(at + opcode.len() + 4, target)?;
    match *opcode {
        [only] => Some(Branch([only, a, b, c, d, 0], 5)),
        [prefix, second] => Some(Branch([prefix, second, a, b, c, d], 6)),
        _ => None,
    }
}

/// A new branch for the code at `at`, without its opcode if that is there already, and where it goes.
pub fn difference(at: usize, new: &[u8]) -> (usize, &[u8]) {
    // SAFETY: the caller is about to replace the instruction there.
    let old = unsafe { (at as *const u8).read_volatile() };
    new.strip_prefix(&[old]).map_or((at, new), |rest| (at + 1, rest))
}

/// A processor fetches code in aligned blocks of at least this size, each of them at one moment.
const FETCH_BLOCK: usize = 16;

/// Whether another thread would see these bytes change all at once.
pub fn can_replace_live(address: usize, len: usize) -> bool {
    len <= 8 && address % FETCH_BLOCK + len <= FETCH_BLOCK
}

/// Replaces up to eight bytes of code by one store.
///
/// # Safety
/// The code must be writable, and valid both before and after. If other threads may run it,
/// [`can_replace_live`] must hold.
pub unsafe fn replace_live_code(address: usize, code: &[u8]) {
    let block_end = (address + code.len()).next_multiple_of(FETCH_BLOCK);
    let start = address.min(block_end - 8);
    // SAFETY: the caller's promise. The word lies in the blocks that the code does.
    unsafe {
        let mut word = (start as *const [u8; 8]).read();
        word.iter_mut().skip(address - start).zip(code).for_each(|(old, &new)| *old = new);
        asm!("mov [{}], {}", in(reg) start, in(reg) u64::from_le_bytes(word), options(nostack));
    }
}

/// A jump that skips the first `len` bytes of what it overwrites.
pub const fn skip(len: u8) -> [u8; 2] {
    [0xeb, len - 2]
}

/// Whether a counter has been made to skip its counting.
pub fn is_skipping(counter: usize) -> bool {
    // SAFETY: a counter lies in the stubs of a loaded module.
    unsafe { (counter as *const u8).read_volatile() == skip(2)[0] }
}

/// The target of the jump that a counter starts with, if it has one.
pub fn jump_from(counter: usize) -> Option<usize> {
    // SAFETY: as above, and a counter is longer than a jump.
    let [opcode, displacement @ ..] = unsafe { (counter as *const [u8; 5]).read_volatile() };
    ([opcode] == JUMP)
        .then(|| (counter + 5).wrapping_add(i32::from_le_bytes(displacement) as usize))
}
