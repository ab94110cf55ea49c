//! The library's start-up.

use crate::arena::Arena;
use crate::environment::{self, Strings};
use crate::identity::Identity;
use crate::{glibc, handover, modules, process, sandbox, thread, ticks, trace};
use core::ffi::c_char;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::Chain;

/// The library's constructor. It runs before any other, by `-z initfirst` or else by [`crate::first`].
pub extern "C" fn start(_count: i32, arguments: Strings, variables: Strings) {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Relaxed) {
        return;
    }
    let (arena, filters) = match environment::hide(variables) {
        Some(ours) => {
            let arena = Arena::open(ours.arena);
            [ours.library, ours.arena.to_bytes()].into_iter().for_each(handover::close);
            (arena, ours.filters)
        }
        None => (trace::helper::start(arguments, variables), Chain::EMPTY),
    };
    let Some(arena) = arena else { return };
    sandbox::begin(arena.session, filters);
    let command =
        arguments.iter().flat_map(|argument| argument.to_bytes_with_nul().iter().copied());
    if !arena.session.recorder_is_alive()
        || process::start(arena, Identity::of_caller(arena), command).is_none()
    {
        return;
    }
    glibc::learn_signal_return();
    glibc::follow_forks();
    modules::update();
    thread::begin_main(thread::first_stack(arguments.address()));
    ticks::unblock();
}

/// Turns off AddressSanitizer's check that it is the first library, which guards against another
/// hiding its symbols. The runtime hides none.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
