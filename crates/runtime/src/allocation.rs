//! Counts the calls of allocating functions, and tracks the blocks and mappings that they give.

use crate::arch::{Allocation, Entry};
use crate::heap::{self, mappings};
use crate::{arch, process, thread};
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::plan::Allocator;
use costscope_wire::{Maker, MappingKind, Node};

/// Takes a block out of the table of live blocks before `realloc` runs on it.
pub fn resizing(call: &mut Allocation) {
    let was_resizing = heap::note_resizing(true);
    let argument = call.kind().and_then(Allocator::resized).unwrap_or(0);
    match heap::retire(call.arguments[argument]) {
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
        Allocator::Unknown => unknown(call),
        _ => count_any(call, allocator),
    }
}

/// Tells the recorder of a call that may have allocated, unless it has done so through a known function.
#[cold]
fn unknown(call: &Allocation) -> Option<()> {
    if let Some(outer) = call.outer() {
        if outer.kind() == Some(Allocator::Unknown) && call.has_delegated.load(Relaxed) {
            outer.has_delegated.store(true, Relaxed);
        }
    } else if !call.has_delegated.load(Relaxed) {
        let number = call.flags() / Allocator::NUMBER_STEP % u64::BITS;
        process::get()?.arena.session.unknown_allocators.fetch_or(1 << number, Relaxed);
    }
    Some(())
}

#[inline(never)]
fn count_any(call: &Allocation, allocator: Allocator) -> Option<()> {
    count(call, allocator)
}

#[inline(always)]
fn count(call: &Allocation, allocator: Allocator) -> Option<()> {
    let asked = if allocator == Allocator::Text {
        call.text_size()
    } else {
        allocator.size(&call.arguments)
    };
    let size = asked.filter(|_| allocator.has_succeeded(call.result));
    // Allocators call each other, as `new` does `malloc`, and only the outermost counts. But after a
    // failure `new` runs the program's handler, and all calls but its own retry are the program's.
    let (mut outermost, mut is_tracked) = (call, call.has(Allocator::TRACKS));
    while let Some(outer) = outermost.outer()
        && [0, outermost.return_address].contains(&outer.failed_at.load(Relaxed))
    {
        if outer.kind() == Some(Allocator::Unknown) {
            outer.has_delegated.store(true, Relaxed);
            if outer.outer().is_none() {
                break;
            }
        }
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
            let (block, old) = (call.block(allocator), call.retired);
            let is_copied =
                old.address != 0 && old.address != block && !call.has_delegated.load(Relaxed);
            let copied = if is_copied && old.size < size { old.size } else { 0 };
            heap::allocated(block, size, node, (call.has(Allocator::SPACED), copied));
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
    const MAP_STACK: u64 = 0x2_0000;
    let [old, len, new_len, flags] = call.arguments;
    let start = Some(call.result).filter(|&start| start != u64::MAX)?;
    if allocator == Allocator::Remap {
        let outers = core::iter::successors(call.outer(), |it| it.outer());
        outers.for_each(|outer| outer.has_delegated.store(true, Relaxed));
        let maker = mappings::remove(mappings::pages(old, len))?;
        mappings::add(mappings::pages(start, new_len), maker);
    } else if flags & MAP_ANONYMOUS != 0 {
        let site = || node_calling(call.entry()).map_or(0, heap::site_of);
        let (kind, site) = match call.outer() {
            Some(_) => (MappingKind::Allocator, 0),
            None if flags & MAP_STACK != 0 => (MappingKind::Stack, site()),
            None => (MappingKind::Plain, site()),
        };
        mappings::add(
            mappings::pages(start, len),
            Maker { kind, caller: call.return_address as u64, site },
        );
    } else if flags & MAP_FIXED != 0 {
        mappings::remove(mappings::pages(start, len));
    }
    Some(())
}
