//! Where detours may lie.

use super::detour::{DETOUR_LEN, JUMP_BACK};
use costscope_retain::Memory;
use std::ops::Range;

/// The unused end of a page of code, with the code before it as it was.
#[derive(Clone)]
pub struct Padding {
    range: Range<u64>,
    code: Vec<u64>,
}

fn code_before(memory: &dyn Memory, address: u64) -> Vec<u64> {
    memory.words(address.saturating_sub(256), 32)
}

impl Padding {
    pub fn new(memory: &dyn Memory, range: Range<u64>) -> Self {
        Self { code: code_before(memory, range.start), range }
    }
}

/// The addresses that are free for a detour, best last. `places` are where the threads are, unless they are running.
pub fn rooms(paddings: &[Padding], memory: &dyn Memory, places: &[Option<u64>]) -> Vec<u64> {
    const ENOUGH: usize = 256;
    // Since it was looked at, the process may have unloaded a library or started another program.
    let unchanged = paddings.iter().filter(|it| {
        it.code.iter().any(|&it| it != 0) && it.code == code_before(memory, it.range.start)
    });
    let all = unchanged.flat_map(|Padding { range, .. }| {
        (1..=(range.end - range.start) / DETOUR_LEN).map(|it| range.end - it * DETOUR_LEN)
    });
    let was_used = |&room: &u64| {
        let mut bytes = [0; DETOUR_LEN as usize];
        memory.read(room, &mut bytes);
        bytes.windows(JUMP_BACK.len()).any(|it| it == JUMP_BACK)
    };
    let (used, unused): (Vec<_>, Vec<_>) = all.take(ENOUGH).partition(was_used);
    // One detour may lead back into an earlier one, so none is written over while any is under way.
    let is_any_under_way = used.iter().any(|room| {
        places.iter().any(|pc| pc.is_none_or(|pc| pc.wrapping_sub(*room) < DETOUR_LEN))
    });
    unused.into_iter().chain(used.into_iter().filter(|_| !is_any_under_way)).rev().collect()
}
