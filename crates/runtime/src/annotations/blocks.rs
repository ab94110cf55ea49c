//! The blocks of a pool or arena, which the program reports itself.

use crate::arch::{self, Entry, local};
use crate::heap::{self, mappings};
use core::sync::atomic::Ordering::Relaxed;

pub fn allocated(address: u64, size: u64, entry: Entry) -> Option<u64> {
    let node = crate::allocation::node_calling(entry).filter(|_| address != 0)?;
    // An `operator new` that draws on a pool is counted already.
    if local().allocation.load(Relaxed) == 0 {
        arch::add_on_this_thread(&node.bytes, size);
        arch::add_on_this_thread(&node.blocks, 1);
    }
    if heap::is_tracked() {
        heap::retire_around(address);
        heap::allocated(address, size, node, (false, 0));
    }
    None
}

pub extern "C" fn freed(address: u64) {
    if heap::is_tracked() {
        heap::retire(address);
    }
}

/// Makes a range of memory a pool: from now on it is neither a block of its own nor a root.
pub extern "C" fn pool_added(start: u64, len: u64) {
    freed(start);
    mappings::remove(start..start.saturating_add(len));
}

pub extern "C" fn pool_cleared(start: u64, len: u64) {
    if heap::is_tracked() {
        heap::retire_all(start..start.saturating_add(len));
    }
}
