//! Numbers for values, in order of first use.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use std::hash::Hash;

/// An `IndexSet` whose indices are the `u32`s that ids are made of.
pub struct Interner<T>(IndexSet<T, FxBuildHasher>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T> Interner<T> {
    /// The values in the order of their numbers.
    pub fn values(&self) -> indexmap::set::Iter<'_, T> {
        self.0.iter()
    }

    pub fn into_values(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn find(&self, value: &T) -> Option<u32> {
        self.0.get_index_of(value).map(|index| index as u32)
    }

    /// The number of a value, which is cloned only if it is new.
    pub fn add(&mut self, value: &T) -> u32 {
        self.find(value).unwrap_or_else(|| self.number(value.clone()))
    }

    /// As [`Self::add`], for a value that is owned.
    pub fn number(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }
}

impl<T> std::ops::Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.0[number as usize]
    }
}
