//! What the reader can choose between: threads or, if their rows are too many, groups of them.

use super::rows::{Rows, TickRow};
use super::shape::Weights;
use crate::columns::Rising;
use costscope_model::{CaveatKind, Caveats, Interner, Profile, Thread};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Lane {
    /// The process's label, which groups lanes.
    process: String,
    thread: String,
    /// The ids of its threads, which are those of their tracks in the timeline.
    threads: Vec<u32>,
    counts: CountColumns,
    samples: SampleColumns,
    waits: WaitColumns,
    edges: EdgeColumns,
    /// A centre, and its own and inherited amounts in the summed stacks.
    hidden: Vec<(u32, Weights, Weights)>,
    on_stack: SampleColumns,
}

#[derive(Default, Serialize)]
struct CountColumns {
    node: Rising,
    entries: Vec<u64>,
    bytes: Vec<u64>,
    blocks: Vec<u64>,
}

#[derive(Default, Serialize)]
struct SampleColumns {
    node: Rising,
    bucket: Vec<u32>,
    place: Vec<u32>,
    ticks: Vec<u64>,
}

impl SampleColumns {
    fn push(&mut self, row: &TickRow) {
        self.node.0.push(row.node.into());
        self.bucket.push(row.bucket);
        self.place.push(row.place);
        self.ticks.push(row.ticks);
    }
}

#[derive(Default, Serialize)]
struct WaitColumns {
    node: Rising,
    wait_us: Vec<u64>,
    unsampled_us: Vec<u64>,
}

#[derive(Default, Serialize)]
struct EdgeColumns {
    caller: Rising,
    callee: Vec<u32>,
    calls: Vec<u64>,
    recursive: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Grouping {
    Thread,
    ThreadName,
    Program,
    All,
}

impl Grouping {
    fn labels(self, profile: &Profile, thread: &Thread) -> [String; 2] {
        let process = &profile.processes[thread.process.index()];
        let (program, name) = (process.name(), &thread.name);
        match self {
            Self::Thread => {
                [format!("{program} ({})", process.pid), format!("{name} ({})", thread.tid)]
            }
            Self::ThreadName => [program.into(), name.clone()],
            Self::Program => [program.into(), "all threads".into()],
            Self::All => ["all processes".into(), "all threads".into()],
        }
    }
}

pub fn group(
    profile: &Profile,
    mut rows: Rows,
    max_stacks: usize,
    caveats: &mut Caveats,
) -> Vec<Lane> {
    const MAX_LANES: usize = 2000;
    let max_rows = max_stacks.saturating_mul(3).max(100_000);
    let mut threads: Vec<&Thread> = profile.threads.iter().collect();
    let (mut labels, mut thread_lanes) = (Vec::new(), Vec::from_iter(0..threads.len() as u32));
    for grouping in [Grouping::Thread, Grouping::ThreadName, Grouping::Program, Grouping::All] {
        let (mut groups, mut firsts) = (Interner::default(), Vec::new());
        let mut number = |&thread| {
            let number = groups.number(grouping.labels(profile, thread));
            firsts.extend((number as usize == firsts.len()).then_some(thread));
            number
        };
        let numbers: Vec<u32> = threads.iter().map(&mut number).collect();
        let lanes = (rows.counts.iter_mut().map(|row| &mut row.lane))
            .chain(rows.samples.iter_mut().map(|row| &mut row.lane))
            .chain(rows.waits.iter_mut().map(|row| &mut row.lane))
            .chain(rows.edges.iter_mut().map(|row| &mut row.lane))
            .chain(rows.hidden.iter_mut().map(|row| &mut row.lane))
            .chain(rows.on_stack.iter_mut().map(|row| &mut row.lane))
            .chain(&mut thread_lanes);
        lanes.for_each(|lane| *lane = numbers[*lane as usize]);
        rows.sum();
        (threads, labels) = (firsts, groups.into_values());
        let len = rows.counts.len() + rows.edges.len() + rows.hidden.len();
        let fits = labels.len() <= MAX_LANES && len <= max_rows;
        if fits || labels.len() == 1 {
            if grouping != Grouping::Thread {
                caveats.add(CaveatKind::Omitted.says("To keep the page small, threads and processes can be chosen only in groups. `costscope view` takes --thread and --process for single ones."));
            }
            break;
        }
    }
    columns(labels, &thread_lanes, &rows)
}

/// Splits rows, which must be summed already, into lanes. Lanes without rows are left out.
fn columns(labels: Vec<[String; 2]>, thread_lanes: &[u32], rows: &Rows) -> Vec<Lane> {
    let lanes =
        labels.into_iter().map(|[process, thread]| Lane { process, thread, ..Lane::default() });
    let mut lanes: Vec<_> = lanes.collect();
    for row in &rows.counts {
        let counts = &mut lanes[row.lane as usize].counts;
        counts.node.0.push(row.node.into());
        counts.entries.push(row.counts.entries);
        counts.bytes.push(row.counts.bytes);
        counts.blocks.push(row.counts.blocks);
    }
    (0..).zip(thread_lanes).for_each(|(thread, &lane)| lanes[lane as usize].threads.push(thread));
    rows.samples.iter().for_each(|row| lanes[row.lane as usize].samples.push(row));
    rows.on_stack.iter().for_each(|row| lanes[row.lane as usize].on_stack.push(row));
    for row in &rows.hidden {
        lanes[row.lane as usize].hidden.push((row.centre, row.own, row.total));
    }
    for row in &rows.waits {
        let waits = &mut lanes[row.lane as usize].waits;
        waits.node.0.push(row.node.into());
        waits.wait_us.push(row.wait_us);
        waits.unsampled_us.push(row.unsampled_us);
    }
    for row in &rows.edges {
        let edges = &mut lanes[row.lane as usize].edges;
        edges.caller.0.push(row.caller.into());
        edges.callee.push(row.callee);
        edges.calls.push(row.calls);
        edges.recursive.push(row.recursive);
    }
    lanes.retain(|Lane { counts, samples, waits, .. }| {
        [&counts.entries, &samples.ticks, &waits.wait_us].iter().any(|it| !it.is_empty())
    });
    lanes
}
