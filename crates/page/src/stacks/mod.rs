//! The cost-centre view's data: one tree, and each thread's costs in it, which the page sums as chosen.

mod lanes;
mod rows;
mod shape;

pub(crate) use rows::TickRow;
pub(crate) use shape::limit;

use crate::lines::{LineOptions, SourceLines};
use crate::timeline::Traced;
use crate::{Error, Page};
use costscope_model::{
    CentreKind, CostCentre, FunctionTimes, Measure, Placement, Profile, Tree, TreeOptions, naming,
};
use costscope_report::Choice;
use lanes::Lane;
use rows::Rows;
use serde::Serialize;
use shape::Shape;
use std::collections::BTreeMap;

pub struct StackOptions<'a> {
    pub choice: Choice,
    /// The most stacks to embed. The smallest beyond that are summed.
    pub max_stacks: usize,
    pub lines: LineOptions<'a>,
}

#[derive(Serialize)]
struct StacksSection {
    centres: Vec<Centre>,
    #[serde(flatten)]
    shape: Shape,
    stated: Option<Stated>,
    lanes: Vec<Lane>,
    tick_ns: u64,
    /// Whether time is measured wall time, and not sampled CPU time.
    is_trace: bool,
    /// The time at which bucket 0 starts.
    start_ns: u64,
    bucket_ns: u64,
    lines: SourceLines,
    /// The durations of each centre's calls.
    durations: BTreeMap<usize, Durations>,
}

/// Ticks and bytes as a report of GHC's sums them, where its rows are rounded.
#[derive(Serialize)]
struct Stated {
    whole: [u64; 2],
    /// Each centre's own ticks and bytes.
    own: Vec<[u64; 2]>,
}

impl Stated {
    fn new(tree: &Tree) -> Option<Self> {
        tree.accuracy.is_rounded.then(|| Self {
            whole: [tree.total[Measure::Time], tree.total[Measure::Bytes]],
            own: tree
                .by_centre()
                .iter()
                .map(|(_, own)| [own[Measure::Time], own[Measure::Bytes]])
                .collect(),
        })
    }
}

#[derive(Serialize)]
struct Centre {
    label: String,
    module: String,
    /// The file as a number among those of the lines, and the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<[u32; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    span: Option<String>,
    kind: &'static str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    throttled: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    folded: Vec<String>,
}

#[derive(Serialize)]
struct Durations {
    /// The least duration, the median and the 99th percentile.
    spread_ns: [Option<u64>; 3],
    longest_ns: u64,
    longest_start_ns: u64,
    longest_thread: u32,
    longest_is_whole: bool,
}

impl Centre {
    fn new(centre: &CostCentre, lines: &mut SourceLines) -> Self {
        let kind = match centre.kind {
            CentreKind::BuiltIn | CentreKind::Overhead => "built-in",
            CentreKind::Leaf => "uncounted",
            CentreKind::Function if naming::is_library_code(&centre.label) => "library",
            CentreKind::Function => "own",
        };
        let CostCentre { label, module, span, folded, throttled, .. } = centre.clone();
        let source = centre.source.as_ref().map(|source| lines.line(source));
        Self { label, module, source, span, kind, throttled, folded }
    }
}

fn durations(functions: &[FunctionTimes], placement: &Placement) -> BTreeMap<usize, Durations> {
    let timed = (0..).zip(functions).filter_map(|(centre, it)| Some((centre, it, it.longest?)));
    let rows = timed.map(|(centre, times, longest)| {
        let durations = Durations {
            spread_ns: [0, 50, 99].map(|percent| times.durations.percentile(percent)),
            longest_ns: longest.ns,
            longest_start_ns: longest.start_ns,
            longest_thread: longest.thread.0,
            longest_is_whole: longest.is_whole,
        };
        (placement.centre(costscope_model::CentreId(centre)), durations)
    });
    rows.collect()
}

impl Page {
    /// Adds the view of stacks and, for a trace, its timeline. A trace must have been timed in
    /// ticks of a nanosecond.
    pub fn add_cost_centres(
        &mut self,
        profile: &Profile,
        options: &StackOptions,
        traced: Option<Traced>,
    ) -> Result<(), Error> {
        if !profile.has_costs() {
            return Ok(());
        }
        let threads = options.choice.threads(profile)?;
        let tree_options = TreeOptions { threads: Some(threads.clone()), ..TreeOptions::default() };
        let (tree, placement) = Tree::placed(profile, &tree_options);
        let mut lines = SourceLines::default();
        let mut rows = Rows::counted(profile, &threads, &tree, &placement);
        let durations = traced.as_ref().map(|it| durations(it.functions, &placement));
        let (start_ns, bucket_ns) = match traced {
            Some(traced) => {
                self.add_trace(profile, traced, &tree, &placement, &mut rows.samples)?
            }
            None => {
                let places = lines.locate(profile, &options.lines);
                rows.add_ticks(profile, &threads, &placement, &places);
                (0, profile.ticks.bucket_ms().saturating_mul(1_000_000))
            }
        };
        rows.keep(&tree.within(&options.choice.focused_centres(&tree)?));
        if rows.counts.is_empty() && rows.samples.is_empty() {
            return Ok(());
        }
        self.overview.caveats.extend(costscope_report::stack_caveats(profile, &tree));

        let mut centres: Vec<_> =
            tree.centres.iter().map(|it| Centre::new(it, &mut lines)).collect();
        centres.push(Centre::new(&shape::stand_in(), &mut lines));
        let shape = Shape::new(&tree, &mut rows, options.max_stacks);
        let bucket_ns = bucket_ns.saturating_mul(rows.widen_buckets());
        let lanes = lanes::group(profile, rows, options.max_stacks, &mut self.overview.caveats);
        lines.finish(&options.lines, &mut self.overview.caveats);
        let (tick_ns, is_trace) = (profile.run.tick_ns, profile.is_trace());
        let durations = durations.unwrap_or_default();
        let stacks = StacksSection {
            centres,
            shape,
            stated: Stated::new(&tree).filter(|_| options.choice.focus.is_empty()),
            lanes,
            tick_ns,
            is_trace,
            start_ns,
            bucket_ns,
            lines,
            durations,
        };
        Ok(self.add("stacks", &stacks)?)
    }
}
