//! Numbers for values, in order of first use, and answers for numbers.

use rustc_hash::FxHashMap;
use std::hash::Hash;

pub struct Interner<T> {
    pub values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn find(&self, value: &T) -> Option<u32> {
        self.numbers.get(value).copied()
    }

    pub fn add(&mut self, value: &T) -> u32 {
        self.find(value).unwrap_or_else(|| {
            self.numbers.insert(value.clone(), self.values.len() as u32);
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

impl<T> std::ops::Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}

/// A map for one lookup per block. Neighbours mostly ask alike, so the latest answers are kept at hand.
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
