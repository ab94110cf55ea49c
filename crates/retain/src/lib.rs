//! Who holds each live block: a typed walk of a snapshot, then retainer sets and dominators.
//!
//! Memory is read through [`Memory`], and nothing in it is trusted.

mod blocks;
mod descriptions;
mod graph;
mod layout;
mod marks;
mod memo;
mod memory;
mod register;
mod sites;
mod snapshot;
mod summary;
mod types;
mod walk;

pub use blocks::Blocks;
pub use descriptions::Descriptions;
pub use memory::Memory;
pub use snapshot::{AllocationStacks, Level, Mapped, Module, Region, Snapshot, Thread};

use costscope_model::{HeapNames, Pattern, Row, Walk};
use register::Register;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Walks the snapshots of one recording, and keeps the ids and layouts that they share.
pub struct Surveyor {
    chosen: Vec<Pattern>,
    max_members: usize,
    /// The user's descriptions, of which there are `given`, and then ours.
    descriptions: Rc<Descriptions>,
    given: usize,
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
    pub fn new(chosen: Vec<Pattern>, max_members: usize, descriptions: Descriptions) -> Self {
        let (given, (register, programs)) = (descriptions.0.len(), Default::default());
        let descriptions = Rc::new([descriptions, Descriptions::built_in()].into_iter().collect());
        Self { chosen, max_members, descriptions, given, register, programs }
    }

    pub fn survey(&mut self, snapshot: &Snapshot, blocks: Blocks) -> Survey {
        let executable = snapshot.modules.first().map_or(0, |module| module.file);
        let knowledge = self.programs.entry(executable).or_insert_with(|| {
            walk::Knowledge::new(layout::Layouts::new(
                self.chosen.clone(),
                self.descriptions.clone(),
            ))
        });
        let found = walk::walk(snapshot, blocks, knowledge);
        let (register, max_members) = (&mut self.register, self.max_members);
        let (rows, walk) =
            summary::Summariser { snapshot, knowledge, register, max_members }.summarise(found);
        Survey { rows, walk, names: self.register.take_new() }
    }

    /// The user's descriptions that have fitted no type: each one's title and, if a type had that
    /// name, what went wrong.
    pub fn unused(&self) -> impl Iterator<Item = (String, Option<&str>)> {
        (0..self.given).filter_map(|index| {
            let uses = self.programs.values().filter_map(|it| it.layouts.uses.get(&index));
            let errors: Option<Vec<_>> = uses.map(|it| it.as_ref().err()).collect();
            Some((self.descriptions.0[index].title(), errors?.first().map(|it| it.as_str())))
        })
    }

    /// The `chosen` patterns that no type has matched.
    pub fn unmatched(&self) -> impl Iterator<Item = &Pattern> {
        let has_matched = |index| self.programs.values().any(|it| it.layouts.has_matched(index));
        let patterns = self.chosen.iter().enumerate();
        patterns.filter(move |&(index, _)| !has_matched(index)).map(|(_, pattern)| pattern)
    }
}
