//! Tables as columns of small numbers, which pack well and which browsers parse quickly.

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use std::hash::Hash;

/// A column that never falls. It is written as the steps from each value to the next.
#[derive(Default)]
pub struct Rising(pub Vec<u64>);

impl Serialize for Rising {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let steps =
            self.0.iter().scan(0, |last, &value| Some(value - std::mem::replace(last, value)));
        serializer.collect_seq(steps)
    }
}

/// Numbers values as they are first seen, and is written as the list of them.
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
    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

impl<T: Serialize> Serialize for Interner<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.values.serialize(serializer)
    }
}

/// Sorts the rows by key, and makes one of those with equal keys.
pub fn sum_equal<Row, Key: Ord>(
    rows: &mut Vec<Row>,
    key: impl Fn(&Row) -> Key,
    add: impl Fn(&mut Row, &Row),
) {
    rows.sort_unstable_by_key(&key);
    rows.dedup_by(|later, kept| {
        let is_equal = key(later) == key(kept);
        if is_equal {
            add(kept, later);
        }
        is_equal
    });
}
