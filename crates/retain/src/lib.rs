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
mod rounding;
mod sites;
mod snapshot;
mod summary;
mod types;
mod walk;

pub use blocks::Blocks;
pub use descriptions::Descriptions;
pub use memory::{Cache, Memory};
pub use rounding::Rounding;
pub use snapshot::{AllocationStacks, FoundFrame, Level, Mapped, Module, Region, Snapshot, Thread};

use costscope_model::{Caveat, CaveatKind, HeapNames, Pattern, Row, Walk};
use register::Register;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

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
    /// How many pointers the walk under way has followed, for another thread to show.
    pub progress: Arc<AtomicU64>,
}

pub struct Survey {
    pub rows: Vec<Row>,
    /// The walk's totals, with its times not filled in.
    pub walk: Walk,
    /// The types, retainers, sets and paths that no earlier survey had.
    pub names: HeapNames,
    /// Each thread's frames, innermost first.
    pub backtraces: Vec<Vec<FoundFrame>>,
}

impl Surveyor {
    /// Types that match `chosen` are retainers too. A set of more than `max_members` is `MANY`.
    pub fn new(chosen: Vec<Pattern>, max_members: usize, descriptions: Descriptions) -> Self {
        let (given, (register, programs, progress)) = (descriptions.0.len(), Default::default());
        let descriptions = Rc::new([descriptions, Descriptions::built_in()].into_iter().collect());
        Self { chosen, max_members, descriptions, given, register, programs, progress }
    }

    pub fn survey(&mut self, snapshot: &Snapshot, blocks: Blocks) -> Survey {
        let executable = snapshot.modules.first().map_or(0, |module| module.file);
        let knowledge = self.programs.entry(executable).or_insert_with(|| {
            walk::Knowledge::new(layout::Layouts::new(
                self.chosen.clone(),
                self.descriptions.clone(),
            ))
        });
        let (found, backtraces) = walk::walk(snapshot, blocks, knowledge, &self.progress);
        let (register, max_members) = (&mut self.register, self.max_members);
        let (rows, walk) =
            summary::Summariser { snapshot, knowledge, register, max_members }.summarise(found);
        Survey { rows, walk, names: self.register.take_new(), backtraces }
    }

    /// Tells of the patterns and descriptions that have fitted no type.
    pub fn caveats(&self) -> Vec<Caveat> {
        let has_matched = |index| self.programs.values().any(|it| it.layouts.has_matched(index));
        let patterns = self.chosen.iter().enumerate().filter(|&(index, _)| !has_matched(index)).map(|(_, pattern)| {
            format!("--retainer '{pattern}' matched no type in the heap. A pattern matches whole names, so try '*{pattern}*', or see `heap --by type`.")
        });
        let descriptions = (0..self.given).filter_map(|index| {
            let uses = self.programs.values().filter_map(|it| it.layouts.uses.get(&index));
            let errors: Vec<_> = uses.map(|it| it.as_ref().err()).collect::<Option<_>>()?;
            let why = errors.first().map_or(
                "no type in the heap has that name. Give its whole path, without arguments",
                |it| it.as_str(),
            );
            Some(format!(
                "The description of {} was not used: {why}.",
                self.descriptions.0[index].title()
            ))
        });
        patterns.chain(descriptions).map(|it| CaveatKind::UnmatchedPattern.says(it)).collect()
    }
}
