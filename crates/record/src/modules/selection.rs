//! Applying `--auto`, `--include` and `--exclude` to a file's functions.

use crate::options::{Auto, Selection};
use costscope_binary::{Analysis, Functions, Role};
use costscope_model::{Caveat, CaveatKind, CostCentre, Mode, Pattern};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A pattern, and whether it has matched anything yet.
struct TrackedPattern<'a>(&'a Pattern, AtomicBool);

pub struct Selector<'a> {
    auto: Auto,
    is_trace: bool,
    include: Vec<TrackedPattern<'a>>,
    exclude: Vec<TrackedPattern<'a>>,
}

fn any_matches(patterns: &[TrackedPattern], matches: impl Fn(&Pattern) -> bool) -> bool {
    let matching = patterns.iter().filter(|watched| matches(watched.0));
    matching.inspect(|watched| watched.1.store(true, Relaxed)).count() > 0
}

impl<'a> Selector<'a> {
    pub fn new(selection: &'a Selection, mode: Mode) -> Self {
        let watch = |patterns: &'a [Pattern]| {
            patterns.iter().map(|pattern| TrackedPattern(pattern, false.into())).collect()
        };
        Self {
            auto: selection.auto,
            is_trace: mode == Mode::Trace,
            include: watch(&selection.include),
            exclude: watch(&selection.exclude),
        }
    }

    /// Which functions to count. `paths` are the file's names; `centre` is slow, and used only for patterns.
    pub fn wanted(
        &self,
        functions: &Functions,
        role: Role,
        paths: [&str; 2],
        centre: impl Fn(usize) -> CostCentre,
    ) -> Vec<bool> {
        let names_file = |pattern: &Pattern| paths.iter().any(|path| pattern.matches_file(path));
        // A runtime library is patched only if it is asked for by name.
        let file_included = any_matches(&self.include, |pattern| {
            names_file(pattern) && (role == Role::Program || pattern.is_specific())
        });
        if any_matches(&self.exclude, names_file)
            || role == Role::Loader
            || (role != Role::Program && !file_included)
        {
            return vec![false; functions.all.len()];
        }
        let is_wanted = |(index, function): (usize, &costscope_binary::Function)| {
            let picked = file_included
                || self.auto == Auto::All
                || self.auto == Auto::Exported && function.exported;
            if self.include.is_empty() && (self.exclude.is_empty() || !picked) {
                return picked;
            }
            let centre = centre(index);
            let matches = |pattern: &Pattern| {
                pattern.matches_centre(&centre)
                    || function.symbols.iter().any(|symbol| pattern.matches_whole(symbol))
            };
            (any_matches(&self.include, matches) || picked) & !any_matches(&self.exclude, matches)
        };
        functions.all.iter().enumerate().map(is_wanted).collect()
    }

    /// A profile has every annotation that is not excluded. A trace with `--include` has only those.
    pub fn wants_scope(&self, centre: &CostCentre) -> bool {
        let matches = |pattern: &Pattern| pattern.matches_centre(centre);
        let is_included = any_matches(&self.include, matches) || self.include.is_empty();
        (is_included || !self.is_trace) & !any_matches(&self.exclude, matches)
    }

    pub fn has_includes(&self) -> bool {
        !self.include.is_empty()
    }

    pub fn has_patterns(&self) -> bool {
        !self.include.is_empty() || !self.exclude.is_empty()
    }

    /// For a trace's filter: the starts of the functions that differ from code that nothing matches.
    pub fn listed(&self, analysis: &Analysis) -> Vec<u32> {
        let (functions, wanted, low) = (&analysis.functions, &analysis.chosen, analysis.span.start);
        let differing =
            functions.all.iter().zip(wanted).filter(|&(_, &it)| it != self.include.is_empty());
        differing.map(|(function, _)| function.start.wrapping_sub(low) as u32).collect()
    }

    /// A caveat for each pattern that matched nothing.
    pub fn unused_patterns(&self) -> impl Iterator<Item = Caveat> {
        let inlining = if self.is_trace { "" } else { " An inlined function cannot be matched." };
        [("--include", &self.include), ("--exclude", &self.exclude)].into_iter().flat_map(move |(option, patterns)| {
            patterns.iter().filter(|watched| !watched.1.load(Relaxed)).map(move |TrackedPattern(pattern, _)| {
                CaveatKind::UnmatchedPattern.says(format!("{option} '{pattern}' matched nothing. A pattern matches whole names, so try '*{pattern}*'.{inlining}"))
            })
        })
    }

    pub fn picks_exported_only(&self) -> bool {
        self.auto == Auto::Exported && self.include.is_empty()
    }
}
