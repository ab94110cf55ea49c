//! Who holds each live block: a typed walk of a snapshot, then retainer sets and dominators.
//!
//! Memory is read through [`Memory`], and nothing in it is trusted.

mod blocks;
mod graph;
mod layout;
mod memo;
mod memory;
mod register;
mod snapshot;
mod summary;
mod types;
mod walk;

pub use blocks::Blocks;
pub use memory::Memory;
pub use snapshot::{AllocationStacks, Module, Region, Snapshot, Thread};

use costscope_model::{HeapNames, Pattern, Row, Walk};
use register::Register;
use rustc_hash::FxHashMap;

/// Walks the snapshots of one recording, and keeps the ids and layouts that they share.
pub struct Surveyor {
    chosen: Vec<Pattern>,
    max_members: usize,
    register: Register,
    /// What is known of each program, by its executable's file number: a type's name means
    /// something only within one program.
    programs: FxHashMap<u32, walk::Knowledge>,
}

pub struct Survey {
    pub rows: Vec<Row>,
    /// The walk's totals, with its times not filled in.
    pub walk: Walk,
    /// The types, retainers, sets and paths that no earlier survey had.
    pub names: HeapNames,
}

impl Surveyor {
    /// Types that match `chosen` are retainers too. A set of more than `max_members` is `MANY`.
    pub fn new(chosen: Vec<Pattern>, max_members: usize) -> Self {
        Self { chosen, max_members, register: Register::default(), programs: FxHashMap::default() }
    }

    pub fn survey(&mut self, snapshot: &Snapshot, blocks: Blocks) -> Survey {
        let executable = snapshot.modules.first().map_or(0, |module| module.file);
        let knowledge = (self.programs.entry(executable))
            .or_insert_with(|| walk::Knowledge::new(self.chosen.clone()));
        let found = walk::walk(snapshot, blocks, knowledge);
        let (rows, walk) = summary::summarise(
            found,
            snapshot,
            &knowledge.layouts,
            self.max_members,
            &mut self.register,
        );
        Survey { rows, walk, names: self.register.take_new() }
    }

    /// The `chosen` patterns that no type has matched.
    pub fn unmatched(&self) -> impl Iterator<Item = &Pattern> {
        let has_matched = |index| self.programs.values().any(|it| it.layouts.has_matched(index));
        let patterns = self.chosen.iter().enumerate();
        patterns.filter(move |&(index, _)| !has_matched(index)).map(|(_, pattern)| pattern)
    }
}
