//! The cost-centre view's data: one tree, and each thread's costs in it, which the page sums as chosen.

mod lanes;
mod rows;
mod shape;
mod waits;

pub(crate) use rows::{Rows, TickRow};
pub(crate) use shape::limit;

use crate::lines::SourceLines;
use crate::timeline::Traced;
use crate::{Error, Page};
use costscope_model::{
    CentreKind, CostCentre, FunctionTimes, Lens, Measure, OwnRules, Placement, Profile, Tree,
    TreeOptions, WithWaits, naming, own_centres,
};
use costscope_report::{Choice, Sources};
use lanes::Lane;
use serde::Serialize;
use shape::Shape;
use std::collections::BTreeMap;

/// With more calls than this in own code, a page does not have that as a second tree.
const MAX_OWN_CALLS: usize = 250_000;

pub struct StackOptions<'a> {
    pub choice: Choice,
    /// The most stacks to embed. The smallest beyond that are summed.
    pub max_stacks: usize,
    pub lens: Lens,
    /// What the overview takes for own code, unless it is to show all code.
    pub own: Option<OwnRules>,
    /// Where to get the source text, if that is to be embedded.
    pub sources: Option<Sources<'a>>,
}

#[derive(Serialize)]
struct StacksSection {
    centres: Vec<Centre>,
    #[serde(flatten)]
    shape: Shape,
    stated: Option<Stated>,
    /// Whether the overview charges other code to the nearest own caller.
    has_own_code: bool,
    lanes: Vec<Lane>,
    tick_ns: u64,
    /// Whether time is measured wall time, and not sampled CPU time.
    is_trace: bool,
    has_waits: bool,
    waits: Vec<waits::Wait>,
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
    own: bool,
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
    fn new(centre: &CostCentre, own: bool, lines: &mut SourceLines) -> Self {
        let kind = match centre.kind {
            CentreKind::BuiltIn | CentreKind::Overhead => "built-in",
            CentreKind::Function => "counted",
            CentreKind::Inlined => "inlined",
            _ => "uncounted",
        };
        let CostCentre { module, span, folded, throttled, .. } = centre.clone();
        let label = naming::readable(centre);
        let source = centre.source.as_ref().map(|source| lines.line(source));
        Self { label, module, source, span, kind, own, throttled, folded }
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
        let seen = |lens: Lens| profile.through(&lens.showing(&options.choice.focus, profile));
        let own = seen(Lens { own: options.own.clone(), ..options.lens.clone() });
        let waits = waits::longest(&own, &options.choice)?;
        let own = Some(own).filter(|it| it.calls.len() <= MAX_OWN_CALLS);
        let all = seen(options.lens.clone());
        let Some(stacks) = self.stacks(&all, options, traced, &waits)? else { return Ok(()) };
        self.add("stacks", &stacks)?;
        let has_both = stacks.has_own_code && options.lens.own.is_none() && !stacks.is_trace;
        if has_both
            && let Some(own) = own
            && let Some(stacks) = self.stacks(&own, options, None, &waits)?
        {
            self.add("own-stacks", &stacks)?;
        }
        Ok(())
    }

    fn stacks(
        &mut self,
        profile: &Profile,
        options: &StackOptions,
        traced: Option<Traced>,
        waits: &[waits::Wait],
    ) -> Result<Option<StacksSection>, Error> {
        let threads = options.choice.threads(profile)?;
        let tree_options = TreeOptions {
            threads: Some(threads.clone()),
            waits: WithWaits::Busy,
            ..TreeOptions::default()
        };
        let (tree, placement) = Tree::placed(profile, &tree_options);
        let mut lines = SourceLines::default();
        let mut rows = Rows::counted(profile, &threads, &tree, &placement);
        let durations = traced.as_ref().map(|it| durations(it.functions, &placement));
        let (start_ns, bucket_ns) = match traced {
            Some(traced) => self.add_trace(profile, traced, &tree, &placement, &mut rows)?,
            None => {
                rows.add_ticks(profile, &threads, &placement, &mut lines);
                (0, profile.ticks.bucket_ms().saturating_mul(1_000_000))
            }
        };
        rows.add_waits(profile, &threads, &placement);
        rows.keep(&tree.within(&options.choice.focused_centres(&tree)?));
        if rows.counts.is_empty() && rows.samples.is_empty() && rows.waits.is_empty() {
            return Ok(None);
        }
        self.overview.caveats.extend(costscope_report::stack_caveats(profile, &tree));

        let own = options.own.as_ref().and_then(|rules| own_centres(profile, rules, &tree.centres));
        let is_own = |at: usize, it: &CostCentre| {
            own.as_ref().map_or_else(
                || it.kind == CentreKind::Function && !naming::is_library_code(&it.label),
                |own| own[at],
            )
        };
        let centres = tree
            .centres
            .iter()
            .enumerate()
            .map(|(at, it)| Centre::new(it, is_own(at, it), &mut lines));
        let mut centres: Vec<_> = centres.collect();
        centres.push(Centre::new(&shape::stand_in(), false, &mut lines));
        let shape = Shape::new(&tree, &mut rows, profile.run.tick_ns, options.max_stacks);
        let bucket_ns = bucket_ns.saturating_mul(rows.widen_buckets());
        let lanes = lanes::group(profile, rows, options.max_stacks, &mut self.overview.caveats);
        options.sources.inspect(|sources| lines.embed(sources, &mut self.overview.caveats));
        let (tick_ns, is_trace) = (profile.run.tick_ns, profile.is_trace());
        let durations = durations.unwrap_or_default();
        Ok(Some(StacksSection {
            centres,
            shape,
            stated: Stated::new(&tree).filter(|_| options.choice.focus.is_empty()),
            has_own_code: own.is_some(),
            lanes,
            tick_ns,
            is_trace,
            has_waits: tree.has_waits,
            waits: waits.to_vec(),
            start_ns,
            bucket_ns,
            lines,
            durations,
        }))
    }
}
