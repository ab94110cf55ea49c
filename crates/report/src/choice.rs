//! Which part of a profile to show.

use costscope_model::{
    Comparison, CostCentre, Lens, Measure, Moment, Pattern, ProcessId, Profile, Side, ThreadId,
    Tree, TreeOptions, WithWaits,
};

#[derive(Debug, thiserror::Error)]
pub enum NoMatch {
    #[error("no thread matches that choice of thread and process; `report --threads` lists them")]
    Thread,
    #[error("no process matches that choice; `report --threads` lists them")]
    Process,
    #[error("no cost centre that ran matches `{0}`; {hint}see `report --functions`", hint = wider(.0))]
    Centre(String),
    #[error(
        "no traced function matches `{0}`; {hint}see `report --functions`. An inlined function is traced as part of its caller",
        hint = wider(.0)
    )]
    Traced(String),
    #[error("no call of `{0}` lies in the chosen part of the trace")]
    Call(String),
    #[error(
        "`{0}` ran, but no call of it was kept; look at a wider part, or record with a lower --min-duration or a greater --depth"
    )]
    FilteredCall(String),
}

/// The advice to widen a pattern, unless that would change nothing.
fn wider(pattern: &str) -> String {
    match pattern.starts_with('*') && pattern.ends_with('*') {
        true => String::new(),
        false => {
            format!("a pattern matches whole names, so try `*{}*`, or ", pattern.trim_matches('*'))
        }
    }
}

/// Why a file's stacks cannot be weighed by a measure.
#[derive(Debug, thiserror::Error)]
pub enum NoMeasure {
    #[error("a trace does not see allocation; record that with `costscope run -- PROGRAM`")]
    TracedAllocation,
    #[error("GHC does not count blocks; choose --by alloc")]
    Blocks,
    #[error(
        "this file has no census of the heap; record with `costscope run --heap`, or GHC's +RTS -hc"
    )]
    Census,
    #[error(
        "this file has no waits; record with `costscope run` or `attach`, and without -V 0, or with `trace --patch`"
    )]
    Waits,
    #[error(
        "this file has no such figures by stack; run the program with +RTS -P, and export its .prof file"
    )]
    Other,
}

/// The measure that was asked for or, if none was, the first that the file has.
pub fn chosen_measure(profile: &Profile, asked: Option<Measure>) -> Result<Measure, NoMeasure> {
    let mut known = Measure::ALL.into_iter().filter(|&it| profile.measures(it));
    known.find(|&it| asked.is_none_or(|asked| asked == it)).ok_or_else(|| match asked {
        Some(Measure::Bytes | Measure::Blocks) if profile.accuracy().is_timed => {
            NoMeasure::TracedAllocation
        }
        Some(Measure::Blocks) => NoMeasure::Blocks,
        Some(Measure::Wait | Measure::Wall) => NoMeasure::Waits,
        Some(Measure::Live) => NoMeasure::Census,
        _ => NoMeasure::Other,
    })
}

#[derive(Clone, Default)]
pub struct Choice {
    /// Patterns for the ids or names of threads. Empty means all.
    pub threads: Vec<Pattern>,
    pub processes: Vec<Pattern>,
    pub focus: Vec<Pattern>,
    pub root_at_threads: bool,
    /// Also give each stack its part of this census.
    pub live: Option<Moment>,
    pub waits: WithWaits,
}

impl Choice {
    /// The tree of the chosen part. With `everything`, it has the profiler's overhead and the
    /// centres that never ran.
    pub fn tree(&self, profile: &Profile, everything: bool) -> Result<Tree, NoMatch> {
        let mut tree = Tree::new(profile, &self.options(profile, everything)?);
        if !self.focus.is_empty() {
            tree.focus(&self.focused_centres(&tree)?);
        }
        Ok(tree)
    }

    pub fn options(&self, profile: &Profile, everything: bool) -> Result<TreeOptions, NoMatch> {
        let (threads, root_at_threads) = (self.chosen_threads(profile)?, self.root_at_threads);
        Ok(TreeOptions { threads, root_at_threads, everything, live: self.live, waits: self.waits })
    }

    /// For each centre, whether the focus picks it. No focus picks all.
    pub fn focused_centres(&self, tree: &Tree) -> Result<Vec<bool>, NoMatch> {
        let mut chosen = vec![self.focus.is_empty(); tree.centres.len()];
        for pattern in &self.focus {
            matching_centres(tree, pattern)?.into_iter().for_each(|centre| chosen[centre] = true);
        }
        Ok(chosen)
    }

    /// Compares two profiles. A focus need match in only one of them, since a function may be new
    /// or gone.
    pub fn compare(
        &self,
        profiles: [&Profile; 2],
        lens: &Lens,
        moment: Moment,
    ) -> Result<Comparison, NoMatch> {
        let mut lens = profiles.iter().fold(lens.clone(), |lens, it| lens.showing(&self.focus, it));
        // What one side cannot show would seem to have come or gone.
        lens.inlined &= profiles.iter().all(|it| !it.lines.is_empty() && !it.call_sites.is_empty());
        let mut seen = profiles.map(|it| it.through(&lens));
        if seen[0].is_own_code != seen[1].is_own_code {
            lens.own = None;
            seen = profiles.map(|it| it.through(&lens));
        }
        let profiles = [&*seen[0], &*seen[1]];
        let side = |profile| {
            let have_waits = profiles.iter().all(|it| it.measures(Measure::Wait));
            let waits = if have_waits { WithWaits::Blocking } else { WithWaits::None };
            let options =
                TreeOptions { live: Some(moment), waits, ..self.options(profile, false)? };
            let held = match self.focus.is_empty() {
                true => profile.held_at(moment, &options.heap_filter(profile)),
                false => Default::default(),
            };
            let has_paths = self.focus.is_empty() && profiles.iter().any(|it| it.is_inspection());
            let placed =
                has_paths.then(|| profile.placed_at(moment, &options.heap_filter(profile)));
            Ok((Tree::new(profile, &options), [held, placed.unwrap_or_default()]))
        };
        let mut sides = [side(profiles[0])?, side(profiles[1])?];
        if !sides.iter().all(|(tree, _)| tree.counts_ghcs_runtime()) {
            let counting = sides.iter_mut().filter(|(tree, _)| tree.counts_ghcs_runtime());
            counting.for_each(|(tree, _)| tree.leave_out_ghcs_runtime());
        }
        let mut chosen = sides.each_ref().map(|(tree, _)| vec![false; tree.centres.len()]);
        for pattern in &self.focus {
            let found = match sides.each_ref().map(|(tree, _)| matching_centres(tree, pattern)) {
                [Err(error), Err(_)] => return Err(error),
                found => found.map(Result::unwrap_or_default),
            };
            for (chosen, found) in chosen.iter_mut().zip(found) {
                found.into_iter().for_each(|centre| chosen[centre] = true);
            }
        }
        if !self.focus.is_empty() {
            sides.iter_mut().zip(&chosen).for_each(|((tree, _), chosen)| tree.focus(chosen));
        }
        let [(old, old_sums), (new, new_sums)] = sides;
        let side = |profile, tree, [held, placed]: [_; 2]| Side { profile, tree, held, placed };
        Ok(Comparison::new(side(profiles[0], &old, old_sums), side(profiles[1], &new, new_sums)))
    }

    pub fn threads(&self, profile: &Profile) -> Result<Vec<ThreadId>, NoMatch> {
        let all = || (0..profile.threads.len() as u32).map(ThreadId).collect();
        Ok(self.chosen_threads(profile)?.unwrap_or_else(all))
    }

    fn chosen_threads(&self, profile: &Profile) -> Result<Option<Vec<ThreadId>>, NoMatch> {
        if self.threads.is_empty() && self.processes.is_empty() {
            return Ok(None);
        }
        let chosen = (0..).map(ThreadId).zip(&profile.threads).filter(|(_, thread)| {
            let process = &profile.processes[thread.process.index()];
            picks(&self.threads, thread.tid, &thread.name)
                && picks(&self.processes, process.pid, process.name())
        });
        let chosen: Vec<_> = chosen.map(|(id, _)| id).collect();
        if chosen.is_empty() { Err(NoMatch::Thread) } else { Ok(Some(chosen)) }
    }
}

fn picks(patterns: &[Pattern], id: u32, name: &str) -> bool {
    patterns.is_empty()
        || patterns.iter().any(|it| it.matches_whole(name) || it.matches_whole(&id.to_string()))
}

/// The processes whose id or name matches, or `None` if there are no patterns.
pub fn matching_processes(
    profile: &Profile,
    patterns: &[Pattern],
) -> Result<Option<Vec<ProcessId>>, NoMatch> {
    let chosen = (0..)
        .map(ProcessId)
        .zip(&profile.processes)
        .filter(|(_, it)| picks(patterns, it.pid, it.name()));
    match chosen.map(|(id, _)| id).collect::<Vec<_>>() {
        _ if patterns.is_empty() => Ok(None),
        chosen if chosen.is_empty() => Err(NoMatch::Process),
        chosen => Ok(Some(chosen)),
    }
}

pub fn matching_centres(tree: &Tree, pattern: &Pattern) -> Result<Vec<usize>, NoMatch> {
    let mut present: Vec<_> = tree.nodes.iter().map(|node| node.centre).collect();
    present.sort_unstable();
    present.dedup();
    matching(&tree.centres, present, pattern)
}

/// For each centre of a trace, whether any pattern picks it.
pub fn matching_traced(profile: &Profile, patterns: &[Pattern]) -> Result<Vec<bool>, NoMatch> {
    let mut chosen = vec![false; profile.centres.len()];
    for pattern in patterns {
        let found = matching(&profile.centres, (1..chosen.len()).collect(), pattern)
            .map_err(|_| NoMatch::Traced(pattern.to_string()))?;
        found.into_iter().for_each(|centre| chosen[centre] = true);
    }
    Ok(chosen)
}

/// The centres among `present` whose label the pattern matches whole or, failing any, that it
/// matches at all.
fn matching(
    centres: &[CostCentre],
    mut present: Vec<usize>,
    pattern: &Pattern,
) -> Result<Vec<usize>, NoMatch> {
    present.retain(|&centre| pattern.matches_centre(&centres[centre]));
    let is_whole = |&centre: &usize| pattern.matches_whole(&centres[centre].label);
    if present.iter().any(is_whole) {
        present.retain(is_whole);
    }
    if present.is_empty() { Err(NoMatch::Centre(pattern.to_string())) } else { Ok(present) }
}
