//! What a profile lacks or only estimates, as data that the gate, JSON and the page can act on.

use crate::{Measure, Measures};

/// What a caveat means for the measures that it touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Part of the run is missing, so the profile is partial.
    Gap,
    /// The whole run was seen, but the totals are not right.
    Inexact,
    /// The totals are right, but some costs may lie under the wrong stack.
    Misplaced,
    /// The totals are those of a part that the program chose.
    Chosen,
    /// The totals and stacks can be trusted.
    Remark,
}

/// Declares each kind with its name in files and JSON, its effect, and its usual measures.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $name:literal $effect:ident $measures:expr;)*) => {
        /// Why a profile has a caveat.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum CaveatKind { $($(#[$doc])* $kind,)* }

        impl CaveatKind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            fn row(self) -> (&'static str, Effect, Measures) {
                match self { $(Self::$kind => ($name, Effect::$effect, $measures),)* }
            }
        }
    };
}

const ALL: Measures = Measures::ALL;
const NONE: Measures = Measures::NONE;
const TIME: Measures = Measures::of(&[Measure::Time]);
const ENTRIES: Measures = Measures::of(&[Measure::Entries]);
const LIVE: Measures = Measures::of(&[Measure::Live]);
const CALLS: Measures = Measures::of(&[Measure::Time, Measure::Entries]);

kinds! {
    /// The file ends before the run did.
    Truncated "truncated" Gap ALL;
    /// A process ran without the runtime.
    UnprofiledProcess "unprofiled-process" Gap ALL;
    /// A process outlived the recording.
    StillRunning "still-running" Gap ALL;
    /// The kernel charged the program with much CPU time that the recording lacks.
    UnseenTime "unseen-time" Gap ALL;
    /// The runtime found no room for its counts.
    OutOfMemory "out-of-memory" Gap ALL;
    /// Some of a trace's events were dropped, overwritten or damaged.
    LostEvents "lost-events" Gap Measures::of(&[Measure::Time, Measure::Entries, Measure::Wait, Measure::Wall]);
    /// Only some of the profiles in a sum have a measure.
    UnevenMerge "uneven-merge" Gap NONE;
    /// A later release, or a damaged file, gave a kind that this release does not know.
    Unknown "unknown" Inexact ALL;
    /// The program wrote over the arena.
    Overwritten "overwritten" Inexact ALL;
    /// No call was recorded at all.
    Empty "empty" Inexact CALLS;
    /// A whole module, or a function that the runtime must hear of, was not patched.
    UnpatchedCode "unpatched-code" Inexact ALL;
    /// An allocator was stripped or inlined.
    HiddenAllocator "hidden-allocator" Inexact Measures::HEAP;
    /// A module's annotations are for a newer interface.
    IgnoredAnnotations "ignored-annotations" Inexact Measures::COUNTS;
    /// `--light` stopped counting hot functions.
    Throttled "throttled" Inexact ENTRIES;
    /// A thread got no timer.
    NoTimer "no-timer" Inexact TIME;
    /// Tasks from `clone` wrote to one thread's counts at the same time.
    SharedStorage "shared-storage" Inexact Measures::COUNTS;
    /// The waits of some threads are missing, or have no stacks.
    UnseenWaits "unseen-waits" Inexact Measures::of(&[Measure::Wait, Measure::Wall]);
    /// Some live blocks are in no census.
    UntrackedBlocks "untracked-blocks" Inexact LIVE;
    /// A trace left out the deep or short calls.
    FilteredCalls "filtered-calls" Inexact Measures::of(&[Measure::Entries, Measure::Wait]);
    /// A trace's times include waits for the recorder.
    BufferWaits "buffer-waits" Inexact TIME;
    /// The length of a tick is not in the file.
    AssumedTick "assumed-tick" Inexact TIME;
    /// Two profiles are not of the same thing.
    Mismatch "mismatch" Inexact NONE;
    /// Code ran on stacks of the program's own.
    Fibers "fibers" Misplaced ALL;
    /// Stacks were cut short at a limit, or read from an ambiguous text.
    InexactStacks "inexact-stacks" Misplaced ALL;
    /// The program paused the recording.
    Paused "paused" Chosen ALL;
    /// Single functions could not be patched safely.
    UnpatchedFunctions "unpatched-functions" Remark ENTRIES;
    /// Several functions have the same code.
    FoldedFunctions "folded-functions" Remark CALLS;
    /// Some stacks have no call sites, and so no inlined functions or lines.
    LostSites "lost-sites" Remark NONE;
    /// A span of time was rounded to checkpoints.
    Window "window" Remark NONE;
    /// Amounts were worked out from rounded percentages.
    Rounded "rounded" Remark Measures::of(&[Measure::Time, Measure::Bytes]);
    /// GHC's collector and overhead are left out, of all reports or of some.
    GhcRuntime "ghc-runtime" Remark Measures::of(&[Measure::Time, Measure::Bytes]);
    /// Blocks have the sizes that their allocator gave them.
    RoundedSizes "rounded-sizes" Remark LIVE;
    /// A census has no holders, or no names for them.
    NoHolders "no-holders" Remark LIVE;
    /// A walk could not find every root.
    IncompleteRoots "incomplete-roots" Remark LIVE;
    /// Holders were found by scanning words.
    GuessedHolders "guessed-holders" Remark LIVE;
    /// The parts of RSS are missing, or are guesses.
    UnexplainedRss "unexplained-rss" Remark NONE;
    /// Only the largest censuses were kept.
    ThinnedCensuses "thinned-censuses" Remark LIVE;
    /// A task graph, or its replay, is only approximate.
    ApproximateGraph "approximate-graph" Remark NONE;
    /// A pattern on the command line matched nothing.
    UnmatchedPattern "unmatched-pattern" Remark NONE;
    /// Detail was left out at a limit, with no effect on any total.
    Omitted "omitted" Remark NONE;
    /// A binary or source file has changed since the recording.
    StaleSource "stale-source" Remark NONE;
    /// How to read the figures, or what to try next.
    Hint "hint" Remark NONE;
}

impl CaveatKind {
    /// The kind's name in recordings and in JSON. A released name must stay.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn named(name: &str) -> Self {
        Self::ALL.iter().copied().find(|kind| kind.name() == name).unwrap_or(Self::Unknown)
    }

    pub fn effect(self) -> Effect {
        self.row().1
    }

    /// A caveat of this kind, on the kind's usual measures.
    pub fn says(self, text: impl Into<String>) -> Caveat {
        Caveat { kind: self, measures: self.row().2, text: text.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Caveat {
    pub kind: CaveatKind,
    /// The measures whose figures the caveat bears on.
    pub measures: Measures,
    /// What happened and what to do about it, in whole sentences.
    pub text: String,
}

impl Caveat {
    /// The same caveat, on other measures than its kind's usual ones.
    pub fn touching(self, measures: Measures) -> Self {
        Self { measures, ..self }
    }
}

/// Caveats in the order in which they came, each once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Caveats(Vec<Caveat>);

/// The most caveats of one kind and set of measures, since a program may load and run any number of
/// files. A flood of one kind thus cannot hide another from the gate.
const MAX_ALIKE: usize = 40;

impl Caveats {
    pub fn add(&mut self, caveat: Caveat) {
        let alike =
            || self.0.iter().filter(|it| (it.kind, it.measures) == (caveat.kind, caveat.measures));
        if alike().any(|known| known.text == caveat.text) {
            return;
        }
        let more = CaveatKind::Omitted.says("There were more notes than these.");
        if alike().count() < MAX_ALIKE {
            self.0.push(caveat);
        } else if !self.0.contains(&more) {
            self.0.push(more);
        }
    }

    /// Adds a caveat that should be read before all others.
    pub fn add_first(&mut self, caveat: Caveat) {
        self.0.insert(0, caveat);
    }

    /// Whether part of the run is missing.
    pub fn has_gap(&self) -> bool {
        self.0.iter().any(|caveat| caveat.kind.effect() == Effect::Gap)
    }

    pub fn texts(&self) -> Vec<String> {
        self.0.iter().map(|caveat| caveat.text.clone()).collect()
    }
}

impl std::ops::Deref for Caveats {
    type Target = [Caveat];

    fn deref(&self) -> &[Caveat] {
        &self.0
    }
}

impl Extend<Caveat> for Caveats {
    fn extend<I: IntoIterator<Item = Caveat>>(&mut self, caveats: I) {
        caveats.into_iter().for_each(|caveat| self.add(caveat));
    }
}

impl FromIterator<Caveat> for Caveats {
    fn from_iter<I: IntoIterator<Item = Caveat>>(caveats: I) -> Self {
        let mut all = Self::default();
        all.extend(caveats);
        all
    }
}

impl IntoIterator for Caveats {
    type Item = Caveat;
    type IntoIter = std::vec::IntoIter<Caveat>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use CaveatKind::*;

    #[test]
    fn a_flood_of_caveats_hides_no_other_kind_and_no_other_measure() {
        let flood = (0..1000).map(|file| UnpatchedCode.says(format!("{file}")).touching(ENTRIES));
        let mut caveats: Caveats = flood.clone().chain(flood).collect();
        assert_eq!(caveats.len(), MAX_ALIKE + 1);
        assert!(!caveats.has_gap());

        caveats.extend([UnpatchedCode.says("libc"), StillRunning.says("daemon")]);
        assert_eq!(
            caveats.texts()[MAX_ALIKE..],
            ["There were more notes than these.", "libc", "daemon"]
        );
        assert!(caveats.has_gap());
    }

    #[test]
    fn each_kind_is_found_by_its_name() {
        for &kind in CaveatKind::ALL {
            assert_eq!(CaveatKind::named(kind.name()), kind);
        }
        assert_eq!(CaveatKind::named("from-a-later-release"), Unknown);
    }
}
