//! Counts the calls of allocating functions, and tracks the blocks and mappings that they give.

use crate::arch::{Allocation, Entry};
use crate::heap::{self, mappings};
use crate::{arch, thread};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::Node;
use costscope_wire::plan::Allocator;

/// Takes a block out of the table of live blocks before `realloc` runs on it.
pub fn resizing(call: &mut Allocation) {
    let was_resizing = heap::note_resizing(true);
    match heap::retire(call.arguments[0]) {
        Some(block) => call.retired = block,
        None => _ = heap::note_resizing(was_resizing),
    }
}

/// Accounts for a call of an allocating function that has just returned.
#[inline]
pub fn finished(call: &Allocation, allocator: Allocator) -> Option<()> {
    // The usual allocators get their own copies of `count`, with no branches on the kind.
    match allocator {
        Allocator::SizeFirst => count(call, Allocator::SizeFirst),
        Allocator::Realloc => count(call, Allocator::Realloc),
        Allocator::Map | Allocator::Remap => mapped(call, allocator),
        _ => count_any(call, allocator),
    }
}

#[inline(never)]
fn count_any(call: &Allocation, allocator: Allocator) -> Option<()> {
    count(call, allocator)
}

#[inline(always)]
fn count(call: &Allocation, allocator: Allocator) -> Option<()> {
    let asked = allocator.size(&call.arguments);
    let size = asked.filter(|_| allocator.has_succeeded(call.result));
    // Allocators call each other, as `new` does `malloc`, and only the outermost counts. But after a
    // failure `new` runs the program's handler, and all calls but its own retry are the program's.
    let (mut outermost, mut is_tracked) = (call, call.has(Allocator::TRACKS));
    while let Some(outer) = outermost.outer()
        && [0, outermost.return_address].contains(&outer.failed_at.load(Relaxed))
    {
        if size.is_none() && core::ptr::eq(outermost, call) {
            outer.failed_at.store(call.return_address, Relaxed);
        }
        is_tracked &= !outer.has(Allocator::TRACKS);
        outermost = outer;
    }
    let is_counted = core::ptr::eq(outermost, call);
    if let Some(size) = size.filter(|_| is_counted || is_tracked)
        && let Some(node) = node_calling(outermost.entry())
    {
        if is_counted {
            arch::add_on_this_thread(&node.bytes, size);
            arch::add_on_this_thread(&node.blocks, 1);
        }
        if is_tracked {
            heap::allocated(call.block(allocator), size, node);
        }
    }
    if call.retired.address != 0 {
        // `realloc` to 0 bytes frees the block, and may give none.
        if size.is_none() && asked != Some(0) {
            heap::restore(call.retired);
        }
        heap::note_resizing(false);
    }
    Some(())
}

/// The node for what a call of unpatched code allocates.
#[inline(always)]
pub fn node_calling(entry: Entry) -> Option<&'static Node> {
    let counting = thread::current()?.counting()?;
    let caller = counting.calling(entry)?;
    Some(caller.return_address.map_or(caller.node, |it| counting.tree.detour(caller.node, it)))
}

#[cold]
fn mapped(call: &Allocation, allocator: Allocator) -> Option<()> {
    const MAP_FIXED: u64 = 0x10;
    const MAP_ANONYMOUS: u64 = 0x20;
    let [old, len, new_len, flags] = call.arguments;
    // What an allocator maps holds only its blocks, live and dead.
    let start = Some(call.result).filter(|&start| start != u64::MAX && call.outer().is_none())?;
    if allocator == Allocator::Remap {
        let caller = mappings::remove(mappings::pages(old, len))?;
        mappings::add(mappings::pages(start, new_len), caller);
    } else {
        if flags & MAP_FIXED != 0 {
            mappings::remove(mappings::pages(start, len));
        }
        if flags & MAP_ANONYMOUS != 0 {
            mappings::add(mappings::pages(start, len), call.return_address as u64);
        }
    }
    Some(())
}
