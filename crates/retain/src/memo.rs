//! Answers that are worked out once.

use rustc_hash::FxHashMap;

/// A memo table for one lookup per block. Neighbouring blocks mostly have the same key, so the
/// latest answers are kept at hand.
pub struct Memo<V> {
    all: FxHashMap<u128, V>,
    latest: [Option<(u128, V)>; 2],
}

impl<V> Default for Memo<V> {
    fn default() -> Self {
        Self { all: FxHashMap::default(), latest: [None, None] }
    }
}

impl<V: Copy> Memo<V> {
    #[inline(always)]
    pub fn get<const N: usize>(&mut self, key: [u32; N], compute: impl FnOnce() -> V) -> V {
        const { assert!(N <= 4) };
        let key = key.into_iter().fold(0, |key, part| key << 32 | u128::from(part));
        match self.latest {
            [Some((known, value)), _] if known == key => value,
            [_, Some((known, value))] if known == key => value,
            _ => self.look_up(key, compute),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, key: u128, compute: impl FnOnce() -> V) -> V {
        let value = self
            .all
            .get(&key)
            .copied()
            .unwrap_or_else(|| *self.all.entry(key).or_insert(compute()));
        self.latest = [Some((key, value)), self.latest[0]];
        value
    }
}
