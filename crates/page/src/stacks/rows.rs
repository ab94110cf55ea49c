//! Costs by thread and node. A row's `lane` is its thread, until threads are grouped.

use super::shape::{Weights, add};
use crate::columns::sum_equal;
use crate::lines::SourceLines;
use costscope_model::{
    CallId, CentreKind, CodeAddress, CostCentre, Counts, Placement, Profile, ThreadId, Tree, naming,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Count {
    pub lane: u32,
    pub node: u32,
    pub counts: Counts,
    /// The centre that made these entries, and whether the recursion rule hides that.
    pub caller: u32,
    pub is_cut: bool,
}

#[derive(Clone)]
pub struct TickRow {
    pub lane: u32,
    pub node: u32,
    pub bucket: u32,
    /// One more than the number of the sample's place among the lines, or 0.
    pub place: u32,
    pub ticks: u64,
}

pub struct WaitRow {
    pub lane: u32,
    pub node: u32,
    /// The time off the CPU, less that of idle threads.
    pub wait_us: u64,
    /// What wall time has beyond the samples.
    pub unsampled_us: u64,
}

pub struct Edge {
    pub lane: u32,
    pub caller: u32,
    pub callee: u32,
    pub calls: u64,
    pub recursive: u64,
}

/// A centre's amounts in the summed stacks, which the page cannot work out from its tree.
pub struct Hidden {
    pub lane: u32,
    pub centre: u32,
    pub own: Weights,
    pub total: Weights,
}

#[derive(Default)]
pub struct Rows {
    pub counts: Vec<Count>,
    pub samples: Vec<TickRow>,
    pub waits: Vec<WaitRow>,
    pub edges: Vec<Edge>,
    pub hidden: Vec<Hidden>,
    /// In a trace, when the centres that the recursion rule cuts off were on the stack. The `node`
    /// of these rows is a centre.
    pub on_stack: Vec<TickRow>,
}

impl Rows {
    pub fn counted(
        profile: &Profile,
        threads: &[ThreadId],
        tree: &Tree,
        placement: &Placement,
    ) -> Self {
        let threads = FxHashSet::from_iter(threads);
        let chosen = profile.counts.iter().filter(|((thread, _), counts)| {
            threads.contains(thread) && **counts != Counts::default()
        });
        let counts = chosen.map(|(&(thread, call), &counts)| {
            let from = profile.calls[call.index()].parent;
            let (node, parent) = (placement.node(thread, call), placement.node(thread, from));
            let caller = match from {
                CallId::ROOT => tree.nodes[parent].centre,
                _ => placement.centre(profile.calls[from.index()].centre),
            };
            let is_cut = node == 0 || tree.nodes[node].parent != parent;
            Count { lane: thread.0, node: node as u32, counts, caller: caller as u32, is_cut }
        });
        Self { counts: counts.collect(), ..Self::default() }
    }

    pub fn add_ticks(
        &mut self,
        profile: &Profile,
        threads: &[ThreadId],
        placement: &Placement,
        lines: &mut SourceLines,
    ) {
        let (threads, positions) = (FxHashSet::from_iter(threads), profile.lines.by_address());
        // A tick's line is that in the function that it is charged to.
        let mut place = |code: CodeAddress, centre: &CostCentre| {
            let position =
                profile.lines.outwards(*positions.get(&code)?).find(|it| match it.inlined {
                    Some((function, _)) => {
                        centre.kind == CentreKind::Inlined
                            && naming::brief(&profile.lines.inlined[function.index()].label)
                                == naming::brief(&centre.label)
                    }
                    None => centre.kind != CentreKind::Library,
                });
            Some(lines.place(&profile.lines.source(position?)))
        };
        let mut places = FxHashMap::default();
        for tick in profile.ticks.sorted() {
            let (thread, call) = (tick.site.thread, tick.site.call);
            let id = profile.calls[call.index()].centre;
            let centre = &profile.centres[id.index()];
            let place = tick
                .site
                .code
                .and_then(|it| *places.entry((it, id)).or_insert_with(|| place(it, centre)));
            if threads.contains(&thread) && centre.kind != CentreKind::Overhead && tick.count > 0 {
                self.samples.push(TickRow {
                    lane: thread.0,
                    node: placement.node(thread, call) as u32,
                    bucket: (tick.time_ms / profile.ticks.bucket_ms()) as u32,
                    place: place.map_or(0, |it| it + 1),
                    ticks: tick.count,
                });
            }
        }
    }

    pub fn add_waits(&mut self, profile: &Profile, threads: &[ThreadId], placement: &Placement) {
        let threads = FxHashSet::from_iter(threads);
        // A trace's ticks are wall time already.
        let is_timed = profile.accuracy().is_timed;
        let chosen = profile.judged_waits().filter(|it| threads.contains(&it.0.thread));
        self.waits.extend(chosen.map(|(wait, us)| WaitRow {
            lane: wait.thread.0,
            node: placement.wait(&wait) as u32,
            wait_us: if wait.is_idle { 0 } else { us },
            unsampled_us: if is_timed { 0 } else { us },
        }));
    }

    pub fn keep(&mut self, nodes: &[bool]) {
        self.waits.retain(|row| nodes[row.node as usize]);
        self.counts.retain(|row| nodes[row.node as usize]);
        self.samples.retain(|row| nodes[row.node as usize]);
    }

    /// Works out the calls between centres. Must come before nodes are merged or renumbered.
    pub fn find_edges(&mut self, tree: &Tree) {
        let edges = self.counts.iter().filter(|row| row.counts.entries > 0).map(|row| Edge {
            lane: row.lane,
            caller: row.caller,
            callee: tree.nodes[row.node as usize].centre as u32,
            calls: row.counts.entries,
            recursive: if row.is_cut { row.counts.entries } else { 0 },
        });
        self.edges = edges.collect();
    }

    fn sum_samples(&mut self) {
        for samples in [&mut self.samples, &mut self.on_stack] {
            sum_equal(
                samples,
                |row| (row.lane, row.node, row.bucket, row.place),
                |sum, row| sum.ticks = sum.ticks.saturating_add(row.ticks),
            );
        }
    }

    /// Leaves each table in order of lane, and then of node or caller.
    pub fn sum(&mut self) {
        self.sum_samples();
        sum_equal(
            &mut self.counts,
            |row| (row.lane, row.node),
            |sum, row| sum.counts += row.counts,
        );
        sum_equal(
            &mut self.waits,
            |row| (row.lane, row.node),
            |sum, row| {
                sum.wait_us = sum.wait_us.saturating_add(row.wait_us);
                sum.unsampled_us = sum.unsampled_us.saturating_add(row.unsampled_us);
            },
        );
        sum_equal(
            &mut self.hidden,
            |row| (row.lane, row.centre),
            |sum, row| {
                add(&mut sum.own, row.own);
                add(&mut sum.total, row.total);
            },
        );
        sum_equal(
            &mut self.edges,
            |row| (row.lane, row.caller, row.callee),
            |sum, row| {
                sum.calls = sum.calls.saturating_add(row.calls);
                sum.recursive = sum.recursive.saturating_add(row.recursive);
            },
        );
    }

    /// Keeps the samples few, and tells how many times wider that has made a bucket.
    pub fn widen_buckets(&mut self) -> u64 {
        const MAX_SAMPLES: usize = 600_000;
        let mut factor = 1;
        self.sum_samples();
        while self.samples.len() > MAX_SAMPLES && self.samples.iter().any(|row| row.bucket > 0) {
            self.samples.iter_mut().chain(&mut self.on_stack).for_each(|row| row.bucket /= 2);
            self.sum_samples();
            factor *= 2;
        }
        factor
    }
}
