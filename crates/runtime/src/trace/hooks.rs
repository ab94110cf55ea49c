//! Which hooks a module's calls reach: ours always, and the program's own where they would without us.

#![allow(unsafe_code)]

use crate::patch::Patched;
use crate::sys::{self, READ, WRITE};
use crate::{arch, modules};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use costscope_wire::{PAGE, Trouble};

/// The hooks in a library that ours hide, or 0.
pub static OWN: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// Whether a module has had each hook. The loader takes the first.
static IS_DEFINED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Notes the hooks that a new module defines. Call this in the loader's order.
pub fn note_definitions(module: Patched) {
    for ((own, is_defined), hook) in OWN.iter().zip(&IS_DEFINED).zip(module.own_hooks()) {
        if let Some(address) = hook.filter(|_| !is_defined.swap(true, Relaxed)) {
            own.store(address, Relaxed);
        }
    }
}

/// Binds new modules to our hooks. With `RTLD_DEEPBIND` or `dlmopen` they would find the C library's.
pub fn bind(new: impl Iterator<Item = Patched>) {
    let has_own =
        modules::patched().any(|it| it.own_hooks().into_iter().flatten().any(|it| it != 0));
    // The first modules are bound already, to ours.
    let has_started = HAS_STARTED.swap(true, Relaxed);
    for module in new.filter(|_| has_started) {
        for (import, hook) in module.hook_imports().into_iter().zip(arch::trace_hooks()) {
            match import {
                // It is not known whose hooks the module would find.
                Some(_) if has_own => crate::process::report(Trouble::HooksInDoubt),
                Some((symbol, slots)) => bind_import(module, symbol, slots, hook),
                None => {}
            }
        }
    }
}

fn bind_import(module: Patched, symbol: usize, slots: [Option<usize>; 2], hook: usize) {
    /// What follows a symbol's name: a global function, hidden, in section 1.
    const DEFINED_AND_HIDDEN: u64 = 0x0001_0212 << 32;
    let image = module.image();
    let write = |address: usize, word: u64, access: Option<usize>| {
        let Some(access) = access else { return };
        // SAFETY: the word is aligned and in the module, which no thread is using yet.
        unsafe {
            if sys::protect(address / PAGE * PAGE, PAGE, access | READ | WRITE) {
                (address as *mut u64).write_volatile(word);
                sys::protect(address / PAGE * PAGE, PAGE, access);
            }
        }
    };
    // Since glibc 2.41, the loader tells of a module only once it has relocated it.
    let is_libcs = |slot: &usize| {
        let target = image.pointer(*slot).and_then(modules::around);
        target.is_some_and(|it| it.own_hooks()[0] == Some(0))
    };
    for slot in slots.into_iter().flatten().filter(is_libcs) {
        // After relocating, the loader has sealed the whole pages of the constant range.
        let is_sealed = image.is_constant(slot | (PAGE - 1));
        write(slot, hook as u64, if is_sealed { Some(READ) } else { image.access_at(slot) });
    }
    // The loader looks for a hidden symbol nowhere but in its own module.
    if let Some(name) = image.pointer(symbol) {
        write(symbol + 8, hook.wrapping_sub(image.bias()) as u64, image.access_at(symbol + 8));
        write(symbol, u64::from(name as u32) | DEFINED_AND_HIDDEN, image.access_at(symbol));
    }
}
