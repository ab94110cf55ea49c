//! Makes our constructor the first, where another library also asks for that.
//!
//! The loader grants it only to the last one to be loaded, which before glibc 2.34 is libpthread. So as the
//! loader relocates us, that library's `DT_INIT` is pointed at a function that calls both.

#![allow(unsafe_code)]

use crate::arch::{self, number};
use crate::environment::Strings;
use crate::image::Image;
use crate::{loader, start, sys};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::PAGE;

type Constructor = extern "C" fn(i32, Strings, Strings);

/// The address and value of the entry that was changed, and its library's load bias.
static CHANGED: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

/// # Safety
/// Nothing may need an access that this takes away.
unsafe fn protect(address: usize, access: usize) -> bool {
    // SAFETY: the caller's promise. `sys` would look at thread-local storage, which is not set up yet.
    unsafe { arch::syscall(number::MPROTECT, [address / PAGE * PAGE, PAGE, access, 0, 0, 0]) == 0 }
}

/// Runs before any constructor, and so may call nothing in another library.
pub extern "C" fn relocated() -> usize {
    const DT_INIT: usize = 12;
    const DT_FLAGS_1: usize = 0x6fff_fffb;
    const INITFIRST: usize = 0x20;
    let asks =
        |it: &loader::Loaded| it.tag(DT_FLAGS_1).is_some_and(|(_, flags)| flags & INITFIRST != 0);
    if let Some(rival) = loader::first_modules().filter(asks).last()
        && !arch::is_runtime_code(rival.dynamic)
        && let Some((entry, value)) = rival.tag(DT_INIT)
    {
        CHANGED
            .iter()
            .zip([entry, value, rival.bias])
            .for_each(|(it, word)| it.store(word, Relaxed));
        // SAFETY: a dynamic section lies among data, and the process has one thread.
        unsafe {
            if protect(entry, sys::READ | sys::WRITE) {
                let ours = construct_both as Constructor as usize;
                (entry as *mut usize).write_volatile(ours.wrapping_sub(rival.bias));
            }
        }
    }
    0
}

extern "C" fn construct_both(count: i32, arguments: Strings, variables: Strings) {
    let [entry, value, bias] = CHANGED.each_ref().map(|it| it.load(Relaxed));
    // SAFETY: `relocated` has made the entry writable, and its value is a constructor's offset. A library's
    // headers lie at its bias.
    let theirs = unsafe {
        (entry as *mut usize).write_volatile(value);
        if Image::at(bias, bias).is_constant(entry) {
            protect(entry, sys::READ);
        }
        core::mem::transmute::<usize, Constructor>(bias.wrapping_add(value))
    };
    start::start(count, arguments, variables);
    theirs(count, arguments, variables);
}
