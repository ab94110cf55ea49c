//! A profile seen in the user's terms: with inlined functions, by line, or as own code only.
//!
//! The result is an ordinary [`Profile`] with other stacks, so every report and export takes it.

mod centres;
mod origin;
mod own;
mod stacks;
#[cfg(test)]
mod tests;

pub(crate) use origin::is_standard_library;
pub use origin::{
    Classifier, Origin, is_of_toolchain, may_have_own_code, package_of, rust_sources_len,
};
pub use own::{OwnRules, own_centres};

use crate::{CallId, Counts, Pattern, Profile, Tick, TickSite, Ticks};
use rustc_hash::FxHashMap;
use stacks::Rewriter;
use std::borrow::Cow;

/// How to see a profile. The default is GHC's way: a centre for each function that was not inlined.
#[derive(Clone, Debug, Default)]
pub struct Lens {
    /// Put inlined functions on the stacks.
    pub inlined: bool,
    /// Put a [line](crate::CentreKind::Line) under each function, which has its callees and costs.
    pub lines: bool,
    /// Charge all other code to the nearest own caller, if the profile has any own code.
    pub own: Option<OwnRules>,
    /// Tell the instances of a generic function apart, where their costs differ.
    pub instances: bool,
}

impl Lens {
    pub fn is_default(&self) -> bool {
        matches!(self, Self { inlined: false, lines: false, own: None, instances: false })
    }

    /// The same lens, but one that does not hide what these patterns ask about.
    pub fn showing(mut self, subjects: &[Pattern], profile: &Profile) -> Self {
        let is_only_inlined = |pattern: &Pattern| {
            !profile.centres.iter().any(|it| pattern.matches_centre(it))
                && profile.lines.inlined.iter().any(|it| pattern.matches_centre(it))
        };
        self.inlined = self.inlined || subjects.iter().any(is_only_inlined);
        self.own.iter_mut().for_each(|rules| rules.subjects.extend_from_slice(subjects));
        self
    }
}

impl Profile {
    /// The profile through a lens. Its centres keep their ids, and its totals stay the same, but for
    /// the entries of code that is left out.
    pub fn through(&self, lens: &Lens) -> Cow<'_, Self> {
        let Some(mut rewriter) = Rewriter::new(self, lens) else { return Cow::Borrowed(self) };
        let mut counts = FxHashMap::<_, Counts>::default();
        for (thread, call, all) in self.sorted_counts() {
            let entries = Counts { entries: all.entries, ..Counts::default() };
            if let Some(call) = (all.entries > 0).then(|| rewriter.entered(call)).flatten() {
                *counts.entry((thread, call)).or_default() += entries;
            }
            if all != entries {
                let payer = rewriter.payer(call, None);
                *counts.entry((thread, payer)).or_default() += Counts { entries: 0, ..all };
            }
        }
        let mut ticks = Ticks::default();
        ticks.widen_to(self.ticks.bucket_ms());
        for tick @ Tick { site, .. } in self.ticks.sorted() {
            let call = rewriter.payer(site.call, site.code);
            ticks.add(Tick { site: TickSite { call, ..site }, ..tick });
        }
        let (mut threads, mut heap) = (self.threads.clone(), self.heap.clone());
        for (_, call) in threads.iter_mut().filter_map(|thread| thread.origin.as_mut()) {
            *call = rewriter.stack(*call);
        }
        let waits = self
            .waits
            .iter()
            .map(|(it, us)| (it.renamed(|thread, call| (thread, rewriter.stack(call))), us))
            .collect();
        let mut deadlocks = self.deadlocks.clone();
        for (_, call, _) in deadlocks.iter_mut().flat_map(|it| &mut it.members) {
            *call = rewriter.stack(*call);
        }
        let mut payers = FxHashMap::<CallId, CallId>::default();
        heap.map_calls(|call| *payers.entry(call).or_insert_with(|| rewriter.payer(call, None)));
        let (centres, calls, is_own_code) = rewriter.finish();
        Cow::Owned(Self {
            centres,
            calls,
            counts,
            ticks,
            waits,
            deadlocks,
            threads,
            heap,
            is_own_code,
            call_sites: Vec::new(),
            ghc: None,
            run: self.run.clone(),
            caveats: self.caveats.clone(),
            binaries: self.binaries.clone(),
            lines: self.lines.clone(),
            processes: self.processes.clone(),
            marks: self.marks.clone(),
            trace: self.trace.clone(),
            tasks: self.tasks.clone(),
            backtraces: self.backtraces.clone(),
            ..*self
        })
    }
}
