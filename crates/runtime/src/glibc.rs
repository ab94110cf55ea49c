//! What we need of the C library and its loader, and the start-up that the loader calls.

#![allow(unsafe_code)]

use crate::arch::SignalContext;
use crate::arena::Arena;
use crate::environment::{self, Strings};
use crate::{modules, process, sandbox, sys, thread, ticks, trace};
use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::Chain;

#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: Option<&'static LinkMap>,
}

/// `struct r_debug_extended`, the loader's list for debuggers. `next` exists from version 2.
#[repr(C)]
struct Namespace {
    version: i32,
    first: Option<&'static LinkMap>,
    breakpoint: usize,
    state: i32,
    loader_base: usize,
    next: *const Namespace,
}

#[link(name = "c")]
unsafe extern "C" {
    static _r_debug: Namespace;
    fn __register_atfork(
        prepare: extern "C" fn(),
        parent: usize,
        child: extern "C" fn(),
        module: usize,
    ) -> i32;
    fn makecontext(context: *mut SignalContext, function: extern "C" fn(), arguments: i32, ...);
    safe fn __errno_location() -> &'static Cell<i32>;
    fn pthread_attr_getstacksize(attributes: usize, len: &mut usize) -> i32;
    /// Sets a signal's action. Unlike `sigaction`, no sanitizer replaces it with code that is not
    /// ready.
    fn __sigaction(signal: i32, action: &[usize; 19], previous: usize) -> i32;
}

static SIGNAL_RETURN: AtomicUsize = AtomicUsize::new(0);
static CONTEXT_RETURN: AtomicUsize = AtomicUsize::new(NOT_LEARNT);
const NOT_LEARNT: usize = 1;

pub fn errno() -> &'static Cell<i32> {
    __errno_location()
}

/// The return address that a signal handler gets.
pub fn signal_return() -> usize {
    SIGNAL_RETURN.load(Relaxed)
}

/// The return address that a function started by `makecontext` gets.
pub fn context_return() -> usize {
    CONTEXT_RETURN.load(Relaxed)
}

/// Finds a signal handler's return address. It has no symbol, so have glibc install a handler and
/// read the restorer back.
fn learn_signal_return() {
    const SIGURG: u32 = 23;
    let Some(original) = sys::signal_action(SIGURG) else { return };
    let mut action = [0; 19];
    action[0] = original.handler;
    // SAFETY: the signal keeps its handler, and gets its whole action back.
    unsafe {
        __sigaction(SIGURG as i32, &action, 0);
        SIGNAL_RETURN.store(sys::signal_action(SIGURG).map_or(0, |it| it.restorer), Relaxed);
        sys::set_signal_action(SIGURG, &original);
    }
}

/// Finds the return address that `makecontext` gives a function, by making a context. This runs at
/// the program's first `makecontext`, and our own call comes back here.
pub fn learn_context_return() {
    #[repr(C)]
    struct WholeContext(SignalContext, [usize; 90]);
    extern "C" fn never_run() {}
    const LEARNING: usize = 2;

    if CONTEXT_RETURN.compare_exchange(NOT_LEARNT, LEARNING, Relaxed, Relaxed).is_ok() {
        let mut stack = [0usize; 8];
        let mut context = WholeContext(SignalContext::for_stack(&mut stack), [0; 90]);
        // SAFETY: the context is of full size and never run, and its stack pointer leads into `stack`.
        unsafe {
            makecontext((&raw mut context).cast(), never_run, 0);
            CONTEXT_RETURN
                .store((context.0.interrupted().sp as *const usize).read_volatile(), Relaxed);
        }
    }
}

/// The size of the stack that a thread with these `pthread_attr_t`s gets.
pub fn stack_len(attributes: usize) -> usize {
    /// What `thrd_create` passes for attributes.
    const C11_THREAD: usize = usize::MAX;
    let defaults = [0usize; 8];
    let attributes =
        if matches!(attributes, 0 | C11_THREAD) { defaults.as_ptr() as usize } else { attributes };
    let mut len = 0;
    // SAFETY: these are the program's valid attributes, or zeroed ones, which mean the defaults.
    unsafe { pthread_attr_getstacksize(attributes, &mut len) };
    len
}

/// A module that the loader has mapped.
pub struct Loaded {
    pub link_map: usize,
    pub bias: usize,
    pub dynamic: usize,
    pub path: &'static CStr,
}

/// The loaded modules, unless the loader is in the middle of a change. The loader must be locked or
/// idle.
pub fn loaded_modules() -> Option<impl Iterator<Item = Loaded>> {
    const DT_DEBUG: usize = 21;
    // SAFETY: the loader's lists do not change meanwhile, and a dynamic section ends with tag 0.
    unsafe {
        // `_r_debug` is a stale copy if the executable refers to it too, but leads to the real one.
        let dynamic = _r_debug.first?.dynamic;
        let mut tags = (0..).map(|index| *dynamic.add(index)).take_while(|[tag, _]| *tag != 0);
        let first = match tags.find(|[tag, _]| *tag == DT_DEBUG) {
            Some([_, address]) if address != 0 => address as *const Namespace,
            _ => &raw const _r_debug,
        };
        let namespaces = core::iter::successors(Some(first), |&namespace| {
            ((*namespace).version >= 2).then(|| (*namespace).next).filter(|next| !next.is_null())
        });
        namespaces.clone().all(|namespace| (*namespace).state == 0).then(|| {
            let maps = namespaces
                .flat_map(|namespace| core::iter::successors((*namespace).first, |map| map.next));
            maps.map(|map| Loaded {
                link_map: core::ptr::from_ref(map) as usize,
                bias: map.bias,
                dynamic: map.dynamic as usize,
                path: CStr::from_ptr(map.name),
            })
        })
    }
}

/// The library's constructor. The loader calls it before any other, because of `-z initfirst`.
pub extern "C" fn start(_count: i32, arguments: Strings, variables: Strings) {
    let (arena, filters) = match environment::hide(variables) {
        Some((path, filters)) => (Arena::open(path), filters),
        None => (trace::helper::start(arguments, variables), Chain::EMPTY),
    };
    let Some(arena) = arena else { return };
    sandbox::begin(arena.session, filters);
    let command =
        arguments.iter().flat_map(|argument| argument.to_bytes_with_nul().iter().copied());
    if !arena.session.recorder_is_alive() || process::start(arena, command).is_none() {
        return;
    }
    learn_signal_return();
    // SAFETY: the handlers live as long as the process.
    unsafe { __register_atfork(process::forking, 0, process::forked, 0) };
    modules::update();
    // The kernel keeps at least 128 MiB free for the stack, and programs do raise their limit.
    let top = arguments.address();
    thread::begin_main(top - sys::stack_limit().clamp(128 << 20, 1 << 40).min(top)..top);
    ticks::unblock();
}

/// Turns off AddressSanitizer's check that it is the first library, which guards against another
/// hiding its symbols. The runtime hides none.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
