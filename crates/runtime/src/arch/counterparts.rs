//! The place in a module's own code that a thread would be at, if it were not in our code.

#![allow(unsafe_code)]

use super::{Frame, JUMP, SignalContext, SiteStub, WORD, is_around_work, jump_from};
use crate::modules;
use costscope_wire::plan::{HEAD_LEN, SITE_STUB_LEN, WATCH, WRAP_ALLOCATOR};

/// The address that one in a module's stubs stands for, and how much more is on the stack there.
fn of_stub(pc: usize) -> Option<(usize, usize)> {
    let module = modules::around_stub(pc)?;
    let sites = module.site_stubs();
    if sites.contains(&pc) {
        let address = SiteStub::counterpart(pc - (pc - sites.start) % SITE_STUB_LEN, pc);
        module.counterpart(address).or(Some((address, 0)))
    } else {
        module.counterpart(pc)
    }
}

/// The address that an edit's no-ops and its jump or call to a stub stand for.
fn of_edit(pc: usize) -> Option<usize> {
    const NOP: u8 = 0x90;
    const CALL: u8 = 0xe8;
    let module = modules::around(pc)?;
    let image = module.image();
    let at = (pc..pc + 16).find(|&at| image.code(at) != Some([NOP]))?;
    let [opcode, displacement @ ..]: [u8; 5] = image.code(at)?;
    let target = (at + 5).wrapping_add(i32::from_le_bytes(displacement) as usize);
    let (address, pushed) = module.counterpart(target)?;
    ([opcode] == JUMP && pushed == 0 || opcode == CALL && pushed == WORD).then_some(address)
}

/// The frame that the program would have in place of the interrupted one, if that differs.
pub fn counterpart(context: &SignalContext) -> Option<Frame> {
    let frame @ Frame { pc, sp, .. } = context.interrupted();
    let of_caller = || {
        // SAFETY: these routines keep the stub's return address on top of the stack.
        let stub = unsafe { (sp as *const usize).read_unaligned() };
        // The call is the last instruction of what it stands for.
        of_stub(stub - 1).map(|(address, pushed)| (address, pushed + WORD))
    };
    let (shown, pushed) = match modules::around_stub(pc).map(|it| (pc - it.stubs().start) as u32) {
        // These jump to a wrapper, and have the function's displaced start in rax.
        Some(WRAP_ALLOCATOR..=WATCH) => of_stub(context.rax())?,
        Some(..HEAD_LEN) => of_caller()?,
        Some(_) => of_stub(pc)?,
        None if is_around_work(pc) => of_caller()?,
        None => (of_edit(pc).filter(|&it| it != pc)?, 0),
    };
    Some(Frame { pc: shown, sp: sp + pushed, ..frame })
}

/// The copy of the instruction at `address`, if it follows `pc` in the same stub.
pub fn copy_after(pc: usize, address: usize) -> Option<usize> {
    const MAX_DISTANCE: usize = 192;
    let end = modules::around_stub(pc)?.stubs().end - 4;
    for at in pc..end.min(pc + MAX_DISTANCE) {
        let (original, pushed) = of_stub(at)?;
        if (original, pushed) == (address, 0) {
            return Some(at);
        } else if jump_from(at) == Some(original) {
            // This is the way back to the module.
            break;
        }
    }
    None
}
