//! The views of `report`, each put together from the tables that a file has data for.

use crate::{self as report, Choice, Direction, HeapLayout, Layout, NoHeap, NoMatch, Sizes};
use costscope_formats::ghc::prof::Detail;
use costscope_model::{
    Bands, Caveats, FunctionTimes, HeapFilter, Pattern, Profile, Tree, TreeOptions,
};
use std::io::{self, Write};

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    NoMatch(#[from] NoMatch),
    /// The caveats often say why the heap is missing.
    #[error("{0}")]
    NoHeap(NoHeap, Caveats),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub enum View {
    /// The cost centres, followed by whatever else the file has.
    Overview,
    Functions,
    Neighbours(Vec<(Pattern, Direction)>),
    Threads,
    Unpatched,
    Json,
}

impl View {
    /// Whether the view has nothing to show for a file without costs by stack.
    pub fn needs_costs(&self) -> bool {
        matches!(self, Self::Functions | Self::Neighbours(_))
    }
}

pub struct Report<'a> {
    pub profile: &'a Profile,
    /// The times of each function, if the profile is a trace.
    pub times: Option<&'a [FunctionTimes]>,
    pub choice: Choice,
    pub layout: Layout,
}

impl Report<'_> {
    /// Writes a view, and returns the caveats that the reader should be told.
    pub fn write(&self, view: &View, out: &mut impl Write) -> Result<Caveats, ReportError> {
        let &Self { profile, times, ref layout, .. } = self;
        let tree = if profile.has_costs() {
            self.choice.tree(profile, self.shows_all())?
        } else {
            Tree::new(profile, &TreeOptions::default())
        };
        match view {
            View::Overview => self.write_overview(&tree, out)?,
            View::Functions => match times {
                Some(times) => report::write_times(profile, times, layout, out)?,
                None => report::write_functions(&tree, layout, out)?,
            },
            View::Neighbours(subjects) => {
                for (pattern, direction) in subjects {
                    let centres = report::matching_centres(&tree, pattern)?;
                    report::write_neighbours(&tree, &centres, *direction, layout, out)?;
                }
            }
            View::Threads => report::write_threads(profile, layout.width, out)?,
            View::Unpatched => report::write_unpatched(profile, out)?,
            View::Json => {
                report::json::write_report(profile, &tree, times.unwrap_or_default(), out)?
            }
        }
        Ok(report::all_caveats(profile, &tree))
    }

    fn shows_all(&self) -> bool {
        self.layout.detail == Detail::Everything
    }

    fn write_overview(&self, tree: &Tree, out: &mut impl Write) -> Result<(), ReportError> {
        let &Self { profile, times, ref layout, .. } = self;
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
        if let Some(times) = times {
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
