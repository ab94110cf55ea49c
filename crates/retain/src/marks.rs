//! One bit for each block.

/// A set of blocks, which takes no room until it has one.
#[derive(Default)]
pub struct Marks(Vec<u64>);

impl Marks {
    #[inline]
    pub fn has(&self, block: u32) -> bool {
        self.0.get(block as usize / 64).is_some_and(|word| word >> (block % 64) & 1 != 0)
    }

    #[inline]
    pub fn add(&mut self, block: u32) {
        let index = block as usize / 64;
        if self.0.len() <= index {
            self.0.resize(index + 1, 0);
        }
        self.0[index] |= 1 << (block % 64);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
