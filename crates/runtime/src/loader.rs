//! The loader's lists of modules.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::iter::successors;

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

unsafe extern "C" {
    static _r_debug: Namespace;
    /// The address of the loader's private state, or 0.
    safe static costscope_loader_state: *const usize;
}

/// A module that the loader has mapped.
pub struct Loaded {
    pub link_map: usize,
    pub bias: usize,
    pub dynamic: usize,
    pub path: &'static CStr,
}

impl Loaded {
    fn of(map: &LinkMap) -> Self {
        // SAFETY: every module has a name.
        let path = unsafe { CStr::from_ptr(map.name) };
        let link_map = core::ptr::from_ref(map) as usize;
        Self { link_map, bias: map.bias, dynamic: map.dynamic as usize, path }
    }

    /// The address and the value of an entry of the dynamic section.
    pub fn tag(&self, wanted: usize) -> Option<(usize, usize)> {
        let entries = (0..).map(|index| (self.dynamic as *const [usize; 2]).wrapping_add(index));
        // SAFETY: a dynamic section ends with tag 0.
        let mut entries =
            entries.map(|at| (at as usize, unsafe { *at })).take_while(|it| it.1[0] != 0);
        entries
            .find(|it| it.1[0] == wanted)
            .map(|(at, [_, value])| (at + size_of::<usize>(), value))
    }
}

/// The modules that the program starts with. The loader must be locked or idle.
pub fn first_modules() -> impl Iterator<Item = Loaded> {
    // SAFETY: the list does not change meanwhile.
    successors(unsafe { _r_debug.first }, |map| map.next).map(Loaded::of)
}

/// The first module and the state of each namespace from `dlmopen`, which glibc before 2.35 does not list.
/// Its private state starts with an array of them, each of which runs from its first module to a
/// [`Namespace`] without `next`. That of the base namespace is unused.
fn unlisted(base: &Namespace) -> impl Iterator<Item = (Option<&'static LinkMap>, i32)> + Clone {
    const NAMESPACES: usize = 16;
    const LIKELY_WORDS: core::ops::Range<usize> = 12..24;
    let (state, breakpoint) = (costscope_loader_state, base.breakpoint);
    // SAFETY: the state is far larger than 16 namespaces of any of these sizes.
    let word = move |index: usize| unsafe { state.add(index).read_volatile() };
    let is_used = move |number: usize, len: usize| word((number + 1) * len - 3) == breakpoint;
    let len =
        LIKELY_WORDS.filter(|_| base.version == 1 && !state.is_null()).find(|&it| is_used(1, it));
    len.into_iter().flat_map(move |len| {
        (1..NAMESPACES).filter(move |&number| is_used(number, len)).map(move |number| {
            // SAFETY: a namespace starts with its first module, or null.
            let first = unsafe { (word(number * len) as *const LinkMap).as_ref() };
            (first, word((number + 1) * len - 2) as i32)
        })
    })
}

/// The loaded modules, unless the loader is in the middle of a change. The loader must be locked or
/// idle.
pub fn modules() -> Option<impl Iterator<Item = Loaded>> {
    const DT_DEBUG: usize = 21;
    // `_r_debug` is a stale copy if the executable refers to it too, but leads to the real one.
    let base = match first_modules().next()?.tag(DT_DEBUG) {
        Some((_, address @ 1..)) => address as *const Namespace,
        _ => &raw const _r_debug,
    };
    // SAFETY: the loader's lists do not change meanwhile.
    unsafe {
        let listed = successors(Some(base), |&namespace| {
            ((*namespace).version >= 2).then(|| (*namespace).next).filter(|next| !next.is_null())
        });
        let all = listed.map(|it| ((*it).first, (*it).state)).chain(unlisted(&*base));
        let maps = all.clone().flat_map(|(first, _)| successors(first, |map| map.next));
        all.clone().all(|(_, state)| state == 0).then(|| maps.map(Loaded::of))
    }
}
