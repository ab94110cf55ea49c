//! What the formats of other profilers are written from.

use crate::marked_label;
use costscope_model::{Caveat, Measure, Node, Profile, Tree};
use rustc_hash::FxHashMap;

pub struct Export<'a> {
    pub profile: &'a Profile,
    pub tree: &'a Tree,
    /// The measure to show first, which must be one that the profile has.
    pub measure: Measure,
    pub caveats: &'a [Caveat],
}

impl Export<'_> {
    pub(crate) fn has(&self, measure: Measure) -> bool {
        self.profile.measures(measure) && (self.tree.has_waits || !measure.needs_waits())
    }

    /// The measures that the profile has, starting with the one to show first.
    pub(crate) fn measures(&self) -> Vec<Measure> {
        let others = Measure::ALL.into_iter().filter(|&it| it != self.measure && self.has(it));
        [self.measure].into_iter().chain(others).collect()
    }

    /// A node's own amount, with durations in nanoseconds.
    pub(crate) fn amount(&self, measure: Measure, node: &Node) -> u64 {
        measure.of(node).saturating_mul(measure.unit(&self.profile.run))
    }

    /// The name of each centre. Other tools tell functions apart by name alone, so a label that
    /// several modules have, such as `CAF`, gets its module.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut modules = FxHashMap::default();
        for centre in &self.tree.centres {
            let only = modules.entry(&centre.label).or_insert(Some(&centre.module));
            *only = only.filter(|&module| *module == centre.module);
        }
        let names = self.tree.centres.iter().map(|centre| match modules[&centre.label] {
            Some(_) => marked_label(centre),
            None => format!("{} [{}]", marked_label(centre), centre.module),
        });
        names.collect()
    }

    pub(crate) fn title(&self, measure: Measure) -> String {
        let what = match measure {
            Measure::Time if self.tree.accuracy.is_timed => "wall time",
            Measure::Time => "CPU time",
            Measure::Entries => "entries",
            Measure::Bytes => "bytes allocated",
            Measure::Blocks => "blocks allocated",
            Measure::Live => "bytes live",
            Measure::Wait => "time off the CPU",
            Measure::Wall => "time on and off the CPU",
        };
        let is_rounded =
            self.tree.accuracy.is_rounded && matches!(measure, Measure::Time | Measure::Bytes);
        format!("{what}{}", if is_rounded { " (from rounded percentages)" } else { "" })
    }
}
