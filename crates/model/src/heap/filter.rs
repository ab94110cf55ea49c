//! Which of a census's rows to show.

use super::{HeapNames, MergedStacks, RetainerSet, Row};
use crate::{CallId, Pattern, ProcessId, Profile};
use rustc_hash::FxHashMap;

/// Picks heap blocks. As with GHC's filters, a list means "or" and the lists together mean "and".
/// An empty list picks all.
#[derive(Clone, Debug, Default)]
pub struct HeapFilter {
    pub processes: Option<Vec<ProcessId>>,
    /// Patterns for the allocating cost centre, for any centre in its stack, and for its module.
    pub centres: Vec<Pattern>,
    pub stacks: Vec<Pattern>,
    pub modules: Vec<Pattern>,
    pub types: Vec<Pattern>,
    /// Patterns for any member of the retainer set.
    pub retainers: Vec<Pattern>,
    /// Whether stacks go on into the standard containers.
    pub with_containers: bool,
}

impl HeapFilter {
    pub fn needs_walk(&self) -> bool {
        !self.types.is_empty() || !self.retainers.is_empty()
    }

    pub fn picks_rows(&self) -> bool {
        self.needs_walk() || self.needs_stacks()
    }

    pub fn needs_stacks(&self) -> bool {
        [&self.centres, &self.stacks, &self.modules].iter().any(|it| !it.is_empty())
    }

    pub fn has_process(&self, process: ProcessId) -> bool {
        self.processes.as_ref().is_none_or(|chosen| chosen.contains(&process))
    }
}

impl HeapNames {
    /// Whether a pattern picks a retainer set. A set without members goes by its own name, such as
    /// `UNREACHABLE`.
    pub fn set_matches(&self, set: &RetainerSet, pattern: &Pattern) -> bool {
        let mut members = set.members().iter().map(|member| &self.retainers[member.index()]);
        set.special_name().is_some_and(|name| pattern.is_specific() && pattern.matches_whole(name))
            || members.any(|member| member.matches(pattern))
    }
}

/// A filter, applied to one profile.
pub struct Sieve<'a> {
    filter: &'a HeapFilter,
    pub stacks: MergedStacks<'a>,
    calls: FxHashMap<CallId, Option<u32>>,
    types: Vec<bool>,
    sets: Vec<bool>,
}

fn any(patterns: &[Pattern], matches: impl Fn(&Pattern) -> bool) -> bool {
    patterns.is_empty() || patterns.iter().any(matches)
}

impl<'a> Sieve<'a> {
    pub fn new(profile: &'a Profile, filter: &'a HeapFilter) -> Self {
        let names = &profile.heap.names;
        Self {
            filter,
            stacks: MergedStacks::new(profile, filter.with_containers),
            calls: FxHashMap::default(),
            types: names
                .types
                .iter()
                .map(|known| any(&filter.types, |it| it.matches_type(&known.name)))
                .collect(),
            sets: names
                .sets
                .iter()
                .map(|set| any(&filter.retainers, |it| names.set_matches(set, it)))
                .collect(),
        }
    }

    /// The number of a row's stack, if the row passes.
    pub fn pass(&mut self, row: &Row) -> Option<u32> {
        if row
            .holding
            .is_some_and(|it| !self.types[it.block_type.index()] || !self.sets[it.set.index()])
        {
            return None;
        }
        *self.calls.entry(row.call).or_insert_with(|| {
            let number = self.stacks.number(row.call);
            let (top, HeapFilter { centres, stacks, modules, .. }) =
                (self.stacks.top(number), self.filter);
            let passes = any(centres, |it| it.matches_path(&top.label))
                && any(modules, |it| it.matches_path(&top.module))
                && any(stacks, |it| {
                    self.stacks.centres(number).any(|centre| it.matches_centre(centre))
                });
            passes.then_some(number)
        })
    }
}
