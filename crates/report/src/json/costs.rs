//! `report --json`

use super::{begin, mark_row, runtime, seconds};
use crate::inventory::thread_sums;
use costscope_model::{
    CentreKind, CostCentre, Costs, FunctionTimes, Measure, Profile, Tree, naming,
};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::{self, Write};

/// Costs as JSON. What the file does not measure is null.
#[derive(Serialize)]
struct CostFields {
    time_s: Option<f64>,
    ticks: Option<u64>,
    bytes: Option<u64>,
    blocks: Option<u64>,
}

#[derive(Serialize)]
struct StackRow {
    id: usize,
    parent: Option<usize>,
    function: usize,
    entries: Option<u64>,
    individual: CostFields,
    inherited: CostFields,
}

struct Report<'a> {
    profile: &'a Profile,
    tree: &'a Tree,
}

impl Report<'_> {
    fn amounts(&self, costs: Costs) -> CostFields {
        let of = |measure| self.profile.measures(measure).then_some(costs[measure]);
        let ticks = of(Measure::Time);
        CostFields {
            time_s: ticks.map(|ticks| self.profile.run.seconds(ticks)),
            ticks,
            bytes: of(Measure::Bytes),
            blocks: of(Measure::Blocks),
        }
    }

    fn entries(&self, centre: usize, entries: u64) -> Option<u64> {
        let is_counted = !matches!(
            self.tree.centres[centre].kind,
            CentreKind::Leaf | CentreKind::Inlined | CentreKind::Library
        );
        (is_counted && self.profile.measures(Measure::Entries)).then_some(entries)
    }

    fn stacks(&self) -> impl Iterator<Item = StackRow> {
        self.tree.nodes.iter().enumerate().map(|(id, node)| StackRow {
            id,
            parent: (id > 0).then_some(node.parent),
            function: node.centre,
            entries: self.entries(node.centre, node.entries).filter(|_| !self.tree.is_inlined(id)),
            individual: self.amounts(node.individual),
            inherited: self.amounts(node.inherited),
        })
    }

    fn functions(&self, times: &[FunctionTimes]) -> impl Iterator<Item = Value> {
        let look =
            |centre: &CostCentre| (centre.label.clone(), centre.module.clone(), centre.position());
        let timed = self.profile.centres.iter().zip(times).filter(|(_, it)| it.longest.is_some());
        let timed: FxHashMap<_, _> =
            timed.map(|(centre, it)| (look(centre), durations(it))).collect();
        let libraries = self.tree.libraries_by(|node| self.tree.nodes[node].centre);
        let sums = self.tree.by_centre().into_iter().zip(self.tree.inherited_by_centre());
        self.tree.centres.iter().zip(sums).enumerate().map(
            move |(id, (centre, ((entries, own), all)))| {
                let went_into = libraries.get(&id).into_iter().flatten();
                let went_into: Vec<_> = went_into
                    .map(|it| json!({"name": it.0, "individual": self.amounts(it.1)}))
                    .collect();
                json!({
                    "id": id,
                    "label": centre.label,
                    "module": centre.module,
                    "file": centre.source.as_ref().map(|it| &it.file),
                    "line": centre.source.as_ref().map(|it| it.line),
                    "entries": self.entries(id, entries),
                    "throttled": centre.throttled,
                    "inlined": centre.is_inlined,
                    "libraries": went_into,
                    "individual": self.amounts(own),
                    "inherited": self.amounts(all),
                    "durations": timed.get(&look(centre)),
                })
            },
        )
    }

    fn lines(&self, by_line: &Tree) -> impl Iterator<Item = Value> {
        crate::lines::lines(by_line, crate::Sort::Time).into_iter().map(|line| {
            json!({
                "file": line.source.file,
                "line": line.source.line,
                "function": by_line.centres[line.centre].label,
                "individual": self.amounts(line.individual),
                "inherited": self.amounts(line.inherited),
            })
        })
    }

    fn threads(&self) -> impl Iterator<Item = Value> {
        self.profile.threads.iter().zip(thread_sums(self.profile)).map(
            |(thread, (ticks, counts, wait_us))| {
                let process = &self.profile.processes[thread.process.index()];
                json!({
                    "pid": process.pid,
                    "process": process.name(),
                    "tid": thread.tid,
                    "name": thread.name,
                    "wait_s": self.profile.measures(Measure::Wait).then_some(wait_us as f64 / 1e6),
                    "entries": self.profile.measures(Measure::Entries).then_some(counts.entries),
                    "individual": self.amounts(Costs::from(counts).with(Measure::Time, ticks)),
                })
            },
        )
    }

    fn unpatched(&self) -> impl Iterator<Item = Value> {
        self.profile.binaries.iter().flat_map(|binary| {
            binary.left_alone.iter().flat_map(move |group| {
                group.functions.iter().map(move |it| {
                    let centre = naming::centre(
                        CentreKind::Function,
                        &it.name,
                        &binary.name,
                        it.address.0,
                        None,
                    );
                    json!({"binary": binary.path, "label": centre.label, "reason": group.reason})
                })
            })
        })
    }
}

fn durations(times: &FunctionTimes) -> Value {
    let max = times.longest.map(|it| seconds(it.ns));
    // Percentiles are rounded to three digits and the longest call is not, so they could pass it.
    let percentile = |percent| Some(seconds(times.durations.percentile(percent)?).min(max?));
    let [min, median, p99] = [0, 50, 99].map(percentile);
    json!({"min_s": min, "median_s": median, "p99_s": p99, "max_s": max, "waiting_s": seconds(times.waiting_ns), "inferred_ends": times.inferred})
}

/// Writes all of `report`'s data. `times` are a trace's, and otherwise empty.
pub fn write_report(
    profile: &Profile,
    (tree, by_line): (&Tree, Option<&Tree>),
    (of_waits, waits): (&Profile, &[crate::WaitRow]),
    times: &[FunctionTimes],
    out: &mut impl Write,
) -> io::Result<()> {
    let report = Report { profile, tree };
    let mut object = begin(profile, &crate::all_caveats(profile, tree), out)?;
    let entries = tree.nodes.iter().map(|node| node.entries).fold(0, u64::saturating_add);
    let clock = if tree.accuracy.is_timed { "measured" } else { "sampled" };
    object.field("time", profile.measures(Measure::Time).then_some(clock))?;
    object.field("rounded", tree.accuracy.is_rounded)?;
    object.field("entries", profile.measures(Measure::Entries).then_some(entries))?;
    object.field("total", report.amounts(tree.total))?;
    let has_costs = profile.has_costs();
    object.rows("functions", report.functions(times).filter(|_| has_costs))?;
    object.rows("stacks", report.stacks().filter(|_| has_costs))?;
    let calls = tree.edges.iter().map(|it| {
        json!({"caller": it.caller, "callee": it.callee, "calls": it.calls, "recursive": it.recursive})
    });
    object.rows("calls", calls)?;
    by_line.map_or(Ok(()), |by_line| object.rows("lines", report.lines(by_line)))?;
    object.rows("threads", report.threads())?;
    super::waits::add(of_waits, waits, &mut object)?;
    let backtraces = profile.backtraces.iter().map(|it| {
        let frames = it.frames.iter().map(|it| {
            let (source, line) = it.source.as_ref().map(|it| (it.path(), it.line)).unzip();
            json!({"function": it.function, "binary": it.file, "file": source, "line": line, "inlined": it.is_inlined, "guess": it.is_guess})
        });
        json!({"tid": profile.threads[it.thread.index()].tid, "state": it.state, "frames": Vec::from_iter(frames)})
    });
    object.rows("backtraces", backtraces)?;
    object.rows("marks", profile.marks_where(|_| true).into_iter().map(mark_row))?;
    object.rows("unpatched", report.unpatched())?;
    let sets = profile.ghc.iter().flat_map(|file| &file.retainer_sets);
    object.rows("retainer_sets", sets.map(|it| json!({"id": it.id, "members": it.members})))?;
    object.field("eventlog", profile.ghc_runtime().map(runtime::of))?;
    object.end()
}
