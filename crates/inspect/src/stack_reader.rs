//! Reads the words of a stack, many at a time.

use costscope_retain::Memory;
use std::cell::RefCell;

pub struct StackReader<'a> {
    memory: &'a dyn Memory,
    /// The latest piece, and its address.
    piece: RefCell<(u64, Vec<u8>)>,
}

impl<'a> StackReader<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, piece: RefCell::default() }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        const AT_ONCE: usize = 8 << 10;
        let (start, bytes) = &mut *self.piece.borrow_mut();
        if address.wrapping_sub(*start).saturating_add(8) > bytes.len() as u64 {
            // Saved registers lie just below the return address that is asked for first.
            *start = (address - address % 4096).max(address.saturating_sub(64));
            bytes.resize(AT_ONCE, 0);
            let len = self.memory.read(*start, bytes);
            bytes.truncate(len);
        }
        Some(u64::from_le_bytes(*bytes.get((address - *start) as usize..)?.first_chunk()?))
    }
}
