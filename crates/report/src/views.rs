//! The views of `report`, each put together from the tables that a file has data for.

use crate::{
    self as report, Choice, Direction, HeapLayout, Layout, NoHeap, NoMatch, Sizes, Sources,
};
use costscope_formats::ghc::prof::Detail;
use costscope_model::{
    Bands, Caveats, FunctionTimes, HeapFilter, Lens, Measure, Node, OwnRules, Pattern, Profile,
    Tree, TreeOptions, WithWaits, own_centres,
};
use std::io::{self, Write};

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    NoMatch(#[from] NoMatch),
    /// The caveats often say why the heap is missing.
    #[error("{0}")]
    NoHeap(NoHeap, Caveats),
    #[error(
        "this file has no source lines; build with debug info (-g, or `debug = \"line-tables-only\"` in Cargo's profile) and record with `costscope run`, or give the folder of its debug files with --debug-dir"
    )]
    NoLines,
    #[error(transparent)]
    NoMeasure(#[from] report::NoMeasure),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub enum View {
    /// The cost centres, followed by whatever else the file has.
    Overview,
    Functions,
    Lines,
    Neighbours(Vec<(Pattern, Direction)>),
    Threads,
    Waits,
    Unpatched,
    Json {
        with_lines: bool,
    },
}

impl View {
    /// Whether the view has nothing to show for a file without costs by stack.
    pub fn needs_costs(&self) -> bool {
        matches!(self, Self::Functions | Self::Lines | Self::Neighbours(_))
    }
}

pub struct Report<'a> {
    pub profile: &'a Profile,
    /// The times of each function, if the profile is a trace.
    pub times: Option<&'a [FunctionTimes]>,
    pub choice: Choice,
    pub lens: Lens,
    /// The lens for lines, which by default have their inlined functions, unlike JSON's other fields.
    pub line_lens: Lens,
    /// The lens for waits, which by default are in own code.
    pub wait_lens: Lens,
    pub sources: Sources<'a>,
    pub layout: Layout,
}

impl Report<'_> {
    /// Writes a view, and returns the caveats that the reader should be told.
    pub fn write(&self, view: &View, out: &mut impl Write) -> Result<Caveats, ReportError> {
        let &Self { times, ref layout, .. } = self;
        let mut subjects = self.choice.focus.clone();
        if let View::Neighbours(asked) = view {
            subjects.extend(asked.iter().map(|it| it.0.clone()));
        }
        let lens = match view {
            View::Threads | View::Unpatched => Lens::default(),
            View::Lines if self.profile.lines.is_empty() => return Err(ReportError::NoLines),
            View::Lines => self.line_lens.clone(),
            View::Waits if self.profile.is_inspection() => Lens::default(),
            View::Waits => {
                report::chosen_measure(self.profile, Some(Measure::Wait))?;
                self.wait_lens.clone()
            }
            _ => self.lens.clone(),
        };
        let profile = &*self.profile.through(&lens.showing(&subjects, self.profile));
        let tree = if matches!(view, View::Waits) && !profile.is_inspection() {
            Choice { waits: WithWaits::Busy, ..self.choice.clone() }.tree(profile, false)?
        } else if profile.has_costs() {
            self.choice.tree(profile, self.shows_all())?
        } else {
            Tree::new(profile, &TreeOptions::default())
        };
        match view {
            View::Overview => self.write_overview(profile, &tree, out)?,
            View::Functions => match times.filter(|_| !profile.is_own_code) {
                Some(times) => report::write_times(profile, times, layout, out)?,
                None => report::write_functions(&tree, layout, out)?,
            },
            View::Lines => {
                let chosen = (!subjects.is_empty())
                    .then(|| self.choice.focused_centres(&tree))
                    .transpose()?;
                crate::lines::write_lines(&tree, chosen.as_deref(), self.sources, layout, out)?;
            }
            View::Neighbours(asked) => {
                for &(ref pattern, direction) in asked {
                    let centres = report::matching_centres(&tree, pattern)?;
                    let heading =
                        if direction == Direction::Callers { "Callers" } else { "Callees" };
                    report::write_neighbours(&tree, &centres, (direction, heading), layout, out)?;
                    if direction == Direction::Callers && !profile.is_own_code {
                        self.write_own_callers(&tree, &centres, pattern, out)?;
                    }
                }
            }
            View::Threads | View::Waits if profile.is_inspection() => {
                report::write_backtraces(profile, layout.width, out)?
            }
            View::Threads => report::write_threads(profile, layout.width, out)?,
            View::Waits => crate::waits::write_waits(
                profile,
                &tree,
                &report::wait_rows(profile, &self.choice, crate::waits::SHOWN_FRAMES)?,
                layout,
                out,
            )?,
            View::Unpatched => report::write_unpatched(profile, out)?,
            &View::Json { with_lines } => {
                let by_line = with_lines
                    .then(|| self.tree_through(self.line_lens.clone(), &subjects))
                    .transpose()?;
                let has_waits =
                    !self.profile.waits.is_empty() || !self.profile.deadlocks.is_empty();
                let of_waits = has_waits.then(|| {
                    self.profile.through(&self.wait_lens.clone().showing(&subjects, self.profile))
                });
                let of_waits = of_waits.as_deref().unwrap_or(profile);
                report::json::write_report(
                    profile,
                    (&tree, by_line.as_ref()),
                    (of_waits, &report::wait_rows(of_waits, &self.choice, usize::MAX)?),
                    times.unwrap_or_default(),
                    out,
                )?
            }
        }
        Ok(report::all_caveats(profile, &tree))
    }

    fn tree_through(&self, lens: Lens, subjects: &[Pattern]) -> Result<Tree, NoMatch> {
        self.choice.tree(&self.profile.through(&lens.showing(subjects, self.profile)), false)
    }

    /// The callers of library code are mostly library code too, so this goes on to the nearest own ones.
    fn write_own_callers(
        &self,
        tree: &Tree,
        centres: &[usize],
        pattern: &Pattern,
        out: &mut impl Write,
    ) -> Result<(), ReportError> {
        let Some(is_own) = own_centres(self.profile, &OwnRules::default(), &tree.centres) else {
            return Ok(());
        };
        let is_from_library = |node: &Node| {
            node.parent != 0
                && !is_own[tree.nodes[node.parent].centre]
                && centres.contains(&node.centre)
        };
        if centres.iter().all(|&it| !is_own[it]) && tree.nodes.iter().any(is_from_library) {
            let lens = Lens { own: Some(OwnRules::default()), ..self.lens.clone() };
            let tree = self.tree_through(
                lens,
                &[&self.choice.focus[..], std::slice::from_ref(pattern)].concat(),
            )?;
            let centres = report::matching_centres(&tree, pattern)?;
            report::write_neighbours(
                &tree,
                &centres,
                (Direction::Callers, "Nearest own callers"),
                &self.layout,
                out,
            )?;
        }
        Ok(())
    }

    fn shows_all(&self) -> bool {
        self.layout.detail == Detail::Everything
    }

    fn write_overview(
        &self,
        profile: &Profile,
        tree: &Tree,
        out: &mut impl Write,
    ) -> Result<(), ReportError> {
        let &Self { times, ref layout, .. } = self;
        let processes = report::matching_processes(profile, &self.choice.processes)?;
        let filter = HeapFilter { processes, ..HeapFilter::default() };
        if profile.has_costs() {
            report::write_cost_centres(profile, tree, layout, out)?;
        } else if let (Some(&by), None) = (profile.breakdowns().first(), profile.ghc_runtime()) {
            let filter = HeapFilter { stacks: self.choice.focus.clone(), ..filter.clone() };
            report::check_heap(profile, &filter, by).map_err(|error| {
                ReportError::NoHeap(error, report::heap_caveats(profile, &filter))
            })?;
            let layout = HeapLayout::new(Sizes::Rounded, layout.width, self.shows_all());
            report::write_bands(profile, &Bands::new(profile, by, &filter), &filter, &layout, out)?;
        }
        if let Some(times) = times.filter(|_| !profile.is_own_code) {
            writeln!(out, "\n")?;
            report::write_times(profile, times, layout, out)?;
        }
        if profile.has_costs() && profile.ghc_runtime().is_some() {
            writeln!(out, "\n")?;
        }
        report::write_runtime(profile, layout.width, out)?;
        Ok(report::write_heap_appendix(profile, &filter, layout.width, out)?)
    }
}
