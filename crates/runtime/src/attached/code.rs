//! Editing code that threads are in the middle of, and restoring it.

#![allow(unsafe_code)]

use super::recorder_has_died;
use crate::patch::{self, Patched};
use crate::{arch, glibc, loader, modules, promotion, unwind};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use costscope_wire::Outcome;
use costscope_wire::plan::{Edit, Step};

/// Whether a new module's code is edited at once, as none of it can be running.
static IS_PATCHED: AtomicBool = AtomicBool::new(false);

/// Each promoted call's address and length, and its bytes before and after.
static JOURNAL: [[AtomicU64; 3]; 1 << 15] = [const { [const { AtomicU64::new(0) }; 3] }; 1 << 15];
static JOURNAL_LEN: AtomicUsize = AtomicUsize::new(0);
const LEN_SHIFT: u32 = 56;

pub fn defers_edits() -> bool {
    super::is_on() && !IS_PATCHED.load(Relaxed)
}

/// # Safety
/// The bytes must be mapped.
unsafe fn bytes_at(address: usize, len: usize) -> &'static [u8] {
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts(address as *const u8, len) }
}

fn packed(code: &[u8]) -> u64 {
    code.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Notes a change that is about to be made to a module's code, if there is room. Call this under the code lock.
pub fn note_change(address: usize, code: &[u8]) -> Option<()> {
    if super::is_on() && modules::around(address).is_some() {
        let row = JOURNAL.get(JOURNAL_LEN.load(Relaxed))?;
        // SAFETY: the caller is about to replace these bytes.
        let old = packed(unsafe { bytes_at(address, code.len()) });
        let words = [address as u64 | (code.len() as u64) << LEN_SHIFT, old, packed(code)];
        row.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        JOURNAL_LEN.fetch_add(1, Relaxed);
    }
    Some(())
}

/// The C library's hooks clear the state of new threads, so its edits come first and go last.
fn is_libc(module: &Patched) -> bool {
    module.span().contains(&glibc::signal_return())
}

/// Without its hooks, the runtime may have missed that a module was unloaded.
fn is_loaded(module: &Patched) -> bool {
    let is_it = |it: loader::Loaded| it.dynamic == module.dynamic();
    module.has_stubs() && loader::modules().is_some_and(|mut all| all.any(is_it))
}

/// Replaces an edit's old bytes by its new ones, or the other way round. Says whether they were either.
fn switch(module: &Patched, edit: &Edit, is_undoing: bool) -> bool {
    let (at, len, new) =
        (module.span().start + edit.at as usize, edit.len as usize, module.edited(edit));
    let (from, to) = if is_undoing { (&new, &edit.old) } else { (&edit.old, &new) };
    let (Some(from), Some(to)) = (from.get(..len), to.get(..len)) else { return false };
    // SAFETY: the module is loaded, and its edits are writable for now.
    unsafe {
        let found = bytes_at(at, len);
        if found != from {
            return found == to;
        } else if arch::can_replace_live(at, len) {
            arch::replace_live_code(at, to);
        } else {
            (at as *mut u8).copy_from_nonoverlapping(to.as_ptr(), len);
        }
    }
    true
}

/// Makes or undoes a module's edits, in an order that leaves valid code after each.
fn switch_all(module: &Patched, is_undoing: bool) -> Outcome {
    let (mut steps, mut outcome, may_give_up) = (Step::ALL, Outcome::Done, !is_libc(module));
    if is_undoing {
        steps.reverse();
    }
    let is_writable = module.while_editing(|| {
        for step in steps {
            for edit in module.edits().iter().filter(|it| it.step == step as u16) {
                if may_give_up && recorder_has_died() {
                    return outcome = Outcome::Refused;
                } else if !switch(module, edit, is_undoing) {
                    outcome = Outcome::Overwritten;
                }
            }
            // Whatever an edit of this step led through or from must stay.
            if outcome != Outcome::Done {
                return;
            }
        }
    });
    if is_writable { outcome } else { Outcome::Refused }
}

pub(super) fn patch() -> Outcome {
    let all = || modules::patched().filter(Patched::has_stubs);
    if !all().any(|it| is_libc(&it)) {
        return Outcome::Refused;
    }
    IS_PATCHED.store(true, Relaxed);
    let in_order = all().filter(is_libc).chain(all().filter(|it| !is_libc(it)));
    in_order
        .map(|it| switch_all(&it, false))
        .find(|&it| it != Outcome::Done)
        .unwrap_or(Outcome::Done)
}

fn undo_promotions() -> Option<()> {
    while let Some(last) = JOURNAL_LEN.load(Relaxed).checked_sub(1) {
        let [place, old, new] = JOURNAL.get(last)?.each_ref().map(|it| it.load(Relaxed));
        let (address, len) = ((place % (1 << LEN_SHIFT)) as usize, (place >> LEN_SHIFT) as usize);
        let module = modules::around(address).filter(is_loaded);
        // SAFETY: the module has code there.
        let is_ours = module.is_some_and(|it| it.image().has_code_in(&(address..address + len)))
            && packed(unsafe { bytes_at(address, len) }) == new;
        if is_ours {
            (!recorder_has_died())
                .then(|| patch::rewrite(address, old.to_le_bytes().get(..len)?))??;
        }
        JOURNAL_LEN.store(last, Relaxed);
    }
    Some(())
}

pub(super) fn unpatch() -> Outcome {
    if !IS_PATCHED.load(Relaxed) {
        return Outcome::Done;
    }
    promotion::stop();
    if undo_promotions().is_none() {
        return Outcome::Refused;
    }
    let all = || modules::patched().filter(is_loaded);
    let undo = |module: Patched| {
        if module.is_as_planned() { Outcome::Done } else { switch_all(&module, true) }
    };
    let worst =
        |a: Outcome, b: Outcome| if a == Outcome::Done || b == Outcome::Refused { b } else { a };
    let mut outcome = all().filter(|it| !is_libc(it)).map(undo).fold(Outcome::Done, worst);
    if outcome == Outcome::Done {
        outcome = all().filter(is_libc).map(undo).fold(outcome, worst);
        IS_PATCHED.store(outcome != Outcome::Done, Relaxed);
    }
    unwind::forget_code();
    outcome
}

pub(super) fn moved_in(pc: usize) -> Option<usize> {
    const MAX_COPY_LEN: usize = 512;
    let module = modules::around(pc).filter(Patched::has_stubs)?;
    let offset = (pc - module.span().start) as u32;
    let edit =
        module.edits().iter().find(|it| it.at < offset && offset - it.at < it.moved.into())?;
    let copy = module.stubs().start + edit.copy as usize;
    (copy..copy + MAX_COPY_LEN).find(|&at| module.counterpart(at) == Some((pc, 0)))
}

pub(super) fn moved_out(pc: usize) -> Option<usize> {
    let module = modules::around(pc).filter(|it| IS_PATCHED.load(Relaxed) && is_loaded(it))?;
    let start = module.span().start;
    module.edits().iter().find_map(|edit| {
        let (at, len) = (start + edit.at as usize, edit.len as usize);
        // SAFETY: the module is loaded.
        let is_made = || module.edited(edit).starts_with(unsafe { bytes_at(at, len) });
        match pc.wrapping_sub(at) {
            0 if edit.step == Step::Island as u16 && is_made() => {
                Some(module.stubs().start + edit.stub as usize)
            }
            // An edit of several instructions starts with no-ops.
            inside @ 1.. if inside < len && is_made() => Some(at),
            _ => None,
        }
    })
}

pub(super) fn moved_back(pc: usize) -> Option<usize> {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    let (original, pushed) = modules::around_stub(pc)?.counterpart(pc)?;
    // SAFETY: the stubs are mapped, and longer than the planned ones.
    (pushed == 0 && unsafe { bytes_at(pc, SYSCALL.len()) } == SYSCALL).then_some(original)
}
