//! Finds the site in the program's own source that a call comes from.
//!
//! The recorder is asked once about each return address. For an address in a library, the answer
//! says how to unwind to the next.

#![allow(unsafe_code)]

use crate::arch::{self, Caller};
use crate::memory::on_demand;
use crate::thread::Thread;
use crate::{modules, process};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use costscope_wire::{BlockKind, CodeFacts, IN_LOCK, Request};

const ROWS: usize = 1 << 16;
const WORD: usize = size_of::<usize>();

/// A hash table of the recorder's answers. Each row has a key, and then packed [`CodeFacts`].
type Answers = [[AtomicU64; 2]; ROWS];
static ANSWERS: AtomicU64 = AtomicU64::new(0);

/// Forgets the cached answers when a module is unloaded, as its addresses may come to mean other
/// code.
pub fn forget_code() {
    let rows = on_demand::get::<Answers>(&ANSWERS).into_iter().flatten();
    rows.filter(|[key, _]| key.load(Relaxed) != 0).for_each(|[_, answer]| answer.store(0, Relaxed));
}

#[inline]
pub fn remembered(key: u64, fill: impl FnOnce(&Request)) -> Option<CodeFacts> {
    const TRIES: usize = 32;
    let rows: &Answers = on_demand::get_or_map(&ANSWERS)?;
    let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ROWS.ilog2())) as usize;
    let is_ours = |[own, _]: &&[AtomicU64; 2]| match own.load(Relaxed) {
        0 => own.compare_exchange(0, key, Relaxed, Relaxed).err().is_none_or(|won| won == key),
        taken => taken == key,
    };
    let [_, answer] = (first..first + TRIES).map(|at| &rows[at % ROWS]).find(is_ours)?;
    if answer.load(Acquire) == 0 {
        let process = process::get()?;
        answer.store(process.arena.ask_with(BlockKind::SiteRequest, process.pid(), fill)?, Release);
    }
    Some(CodeFacts::unpack(answer.load(Acquire)))
}

#[inline]
pub fn facts(return_address: usize) -> Option<CodeFacts> {
    remembered(Some(return_address as u64).filter(|&it| it != 0)?, |request| {
        let (file, address) = modules::locate(return_address - 1);
        request.file.store(file, Relaxed);
        request.address.store(address, Relaxed);
    })
}

#[inline]
pub fn of_caller(thread: &Thread, mut caller: Caller) -> u32 {
    const DEEPEST: usize = 32;
    let (mut nearest, mut in_package, mut in_lock) = (None, None, 0);
    for _ in 0..DEEPEST {
        if arch::returns_to_watch(caller.return_address) {
            let wrapper = CodeFacts {
                uses_frame_pointer: true,
                frame_words: 2,
                saved_words: 2,
                ..CodeFacts::default()
            };
            let Some(outer) = unwind(thread, caller, wrapper) else { break };
            caller = outer;
        }
        let Some(facts) = facts(caller.return_address) else { break };
        in_lock |= if facts.is_in_lock { IN_LOCK } else { 0 };
        if !facts.is_library {
            return facts.site | in_lock;
        }
        nearest.get_or_insert(facts.site);
        in_package = in_package.or(facts.is_in_package.then_some(facts.site));
        let Some(outer) = unwind(thread, caller, facts) else { break };
        caller = outer;
    }
    in_package.or(nearest).unwrap_or(0) | in_lock
}

fn unwind(thread: &Thread, inner: Caller, facts: CodeFacts) -> Option<Caller> {
    let stack = Some(thread.counting()?.shadow.own_stack()).filter(|it| it.contains(&inner.sp))?;
    let base = if facts.uses_frame_pointer { inner.frame_pointer } else { inner.sp };
    let sp = base.checked_add(usize::from(facts.frame_words) * WORD)?;
    let read = |words_below: usize| {
        let address = sp.checked_sub(words_below * WORD)?;
        // SAFETY: the word lies in the part of the thread's own stack that is in use.
        (inner.sp..stack.end - WORD)
            .contains(&address)
            .then(|| unsafe { (address as *const usize).read_unaligned() })
    };
    let frame_pointer = match facts.saved_words {
        _ if facts.frame_words == 0 => return None,
        0 => inner.frame_pointer,
        words => read(words.into())?,
    };
    Some(Caller { return_address: read(1)?, sp, frame_pointer })
}
