//! Telling the profiler of the blocks in a pool or arena. No pointer that is passed here is read.
//!
//! ```
//! let arena = vec![0u64; 512];
//! costscope::pool::added(arena.as_ptr(), 4096);
//! costscope::pool::block_allocated(&arena[0], 24);
//! costscope::pool::block_allocated(&arena[3], 100);
//! costscope::pool::block_freed(&arena[0]);
//! costscope::pool::cleared(arena.as_ptr(), 4096);
//! ```

use crate::socket::table;

/// Says that this memory is to be cut into blocks. From now on only the blocks count as live.
#[inline(always)]
pub fn added<T: ?Sized>(start: *const T, bytes: usize) {
    if let Some(table) = table() {
        (table.pool_added)(start as *const (), bytes);
    }
}

/// Charges a new block to the caller. To be in a census it must start at a multiple of 8 bytes.
#[inline(always)]
pub fn block_allocated<T: ?Sized>(block: *const T, bytes: usize) {
    if let Some(table) = table() {
        (table.block_allocated)(block as *const (), bytes);
    }
}

/// Says that a block is freed. Call this before the block can be handed out again.
#[inline(always)]
pub fn block_freed<T: ?Sized>(block: *const T) {
    if let Some(table) = table() {
        (table.block_freed)(block as *const ());
    }
}

/// Frees every block that starts in this memory. Call it before the pool is reset or given back.
#[inline(always)]
pub fn cleared<T: ?Sized>(start: *const T, bytes: usize) {
    if let Some(table) = table() {
        (table.pool_cleared)(start as *const (), bytes);
    }
}
