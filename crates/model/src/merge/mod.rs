//! The sum of many profiles, in space that grows with their distinct stacks and not with their number.

mod code;
mod heap;

use crate::{
    Accuracy, Breakdown, Call, CallId, CaveatKind, CentreId, CentreKind, CostCentre, Exit, Measure,
    Measures, Mode, Process, ProcessId, Profile, Run, Thread, ThreadId, Tick, TickSite,
};
use code::{CodeSum, Renamed};
use heap::HeapSum;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::hash::Hash;

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum Unmergeable {
    #[error(
        "a trace's time is measured wall time and a profile's is sampled CPU time, so they do not add up; merge each kind by itself"
    )]
    Clocks,
    #[error("its heap is broken down by {}, and only stacks can be merged; record with +RTS -hc", .0.name())]
    Breakdown(Breakdown),
    #[error("it has no stacks; record with `costscope run -- PROGRAM`, or with GHC's +RTS -P")]
    NoStacks,
}

/// Gives each distinct key the index of its row in a table.
struct RowIndex<K>(FxHashMap<K, u32>);

impl<K> Default for RowIndex<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Eq + Hash> RowIndex<K> {
    fn index<T>(&mut self, key: K, table: &mut Vec<T>, row: impl FnOnce() -> T) -> u32 {
        *self.0.entry(key).or_insert_with(|| {
            table.push(row());
            table.len() as u32 - 1
        })
    }
}

/// A label, module and position, and how many centres before it in its profile have the same.
type Look = (String, String, String, u32);
type ThreadKey = (ProcessId, String, Option<(ThreadId, CallId)>);

/// Sums profiles. Processes are one if their programs have the same name, and threads if they also
/// have the same name and origin. Of each process's censuses, the largest is added.
#[derive(Default)]
pub struct Merger {
    sum: Option<Profile>,
    count: usize,
    centres: RowIndex<Look>,
    calls: RowIndex<Call>,
    processes: RowIndex<String>,
    threads: RowIndex<ThreadKey>,
    time_ns: BTreeMap<TickSite, u64>,
    code: CodeSum,
    heap: HeapSum,
    /// Whether the latest profile with allocation counts GHC's runtime.
    counts_runtime: Option<bool>,
    /// For each measure, how many of the profiles have it.
    measured: [usize; Measure::ALL.len()],
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Merger {
    /// Adds a profile to the sum. A trace must have been summed up in ticks.
    pub fn add(&mut self, more: &Profile) -> Result<(), Unmergeable> {
        let has_heap =
            more.measures(Measure::Live) && more.live_breakdown() == Breakdown::CostCentre;
        match more.ghc_heap() {
            _ if more.has_costs() || has_heap => {}
            Some(heap) if heap.by != Breakdown::Whole => {
                return Err(Unmergeable::Breakdown(heap.by));
            }
            _ => return Err(Unmergeable::NoStacks),
        }
        if self
            .sum
            .as_ref()
            .is_some_and(|sum| sum.stated_accuracy.is_timed != more.accuracy().is_timed)
        {
            return Err(Unmergeable::Clocks);
        }
        let run = || Run { options: Vec::new(), mode: Mode::Profile, ..more.run.clone() };
        let mut sum = self.sum.take().unwrap_or_else(|| Profile::new(run()));
        let are_inspections =
            more.is_inspection() && (sum.processes.is_empty() || sum.is_inspection());
        sum.run.mode = if are_inspections { Mode::Inspection } else { Mode::Profile };
        sum.run.sample_ns = sum.run.sample_ns.max(more.run.sample_ns).max(more.run.tick_ns);
        sum.run.tick_ns = greatest_common_divisor(sum.run.tick_ns, more.run.tick_ns);
        sum.run.start_unix_ms = sum.run.start_unix_ms.min(more.run.start_unix_ms);
        sum.elapsed_ms = sum.elapsed_ms.saturating_add(more.elapsed_ms);
        sum.stated_accuracy = sum.stated_accuracy | more.accuracy();
        sum.exit = sum.exit.or(more.exit.filter(|&exit| exit != Exit::Code(0)));
        sum.caveats.extend(more.caveats.clone());
        let counts_runtime = more.centres.iter().any(CostCentre::is_ghcs_runtime);
        if more.measures(Measure::Bytes)
            && self.counts_runtime.replace(counts_runtime) == Some(!counts_runtime)
        {
            sum.caveats.add(CaveatKind::GhcRuntime.says("Only some of the merged reports count GC and the profiler's overhead, as +RTS -pa and -pj do."));
        }
        let renamed = self.code.add(&mut sum, more);
        let calls = self.add_stacks(&mut sum, more, &renamed);
        let (processes, threads) = self.add_threads(&mut sum, more, &calls);
        for (&(thread, call), &counts) in &more.counts {
            *sum.counts.entry((threads[thread.index()], calls[call.index()])).or_default() +=
                counts;
        }
        for Tick { site, count, .. } in more.ticks.sorted() {
            let (thread, call) = (threads[site.thread.index()], calls[site.call.index()]);
            let code = site.code.map(|it| renamed.code(it));
            let time_ns = self.time_ns.entry(TickSite { thread, call, code }).or_default();
            *time_ns = time_ns.saturating_add(count.saturating_mul(more.run.tick_ns));
        }
        let rename =
            |thread: ThreadId, call: CallId| (threads[thread.index()], calls[call.index()]);
        sum.waits.extend(more.judged_waits().map(|(wait, us)| (wait.renamed(rename), us)));
        if has_heap {
            self.heap.add(more, &calls, &processes);
        }
        for measure in Measure::ALL {
            let has_it = if measure == Measure::Live { has_heap } else { more.measures(measure) };
            self.measured[measure as usize] += usize::from(has_it);
        }
        (self.sum, self.count) = (Some(sum), self.count + 1);
        Ok(())
    }

    /// Gives the sum's call for each of the profile's.
    fn add_stacks(&mut self, sum: &mut Profile, more: &Profile, renamed: &Renamed) -> Vec<CallId> {
        let (mut lookalikes, mut centres) = (FxHashMap::<_, u32>::default(), vec![CentreId::MAIN]);
        for centre in &more.centres[1..] {
            // Instances of a generic function stay apart, or a call of one by another would be cut.
            let look = (&centre.label, &centre.module, centre.position());
            let ordinal = *lookalikes.entry(look).and_modify(|it| *it += 1).or_default();
            let look = (centre.label.clone(), centre.module.clone(), centre.position(), ordinal);
            let new =
                || CostCentre { code: centre.code.map(|it| renamed.code(it)), ..centre.clone() };
            let id = CentreId(self.centres.index(look, &mut sum.centres, new));
            let kept = &mut sum.centres[id.index()];
            kept.throttled |= centre.throttled;
            kept.is_wrapper |= centre.is_wrapper;
            if centre.kind == CentreKind::Function {
                kept.kind = centre.kind;
            }
            centres.push(id);
        }
        let mut calls = vec![CallId::ROOT];
        for call in &more.calls[1..] {
            let (parent, centre) = (calls[call.parent.index()], centres[call.centre.index()]);
            let call = Call { parent, centre, site: renamed.sites[call.site.index()] };
            calls.push(CallId(self.calls.index(call, &mut sum.calls, || call)));
        }
        calls
    }

    fn add_threads(
        &mut self,
        sum: &mut Profile,
        more: &Profile,
        calls: &[CallId],
    ) -> (Vec<ProcessId>, Vec<ThreadId>) {
        let processes = more.processes.iter().map(|process| {
            let pid = sum.processes.len() as u32 + 1;
            let new = || Process { pid, parent_pid: 0, command: process.command.clone() };
            ProcessId(self.processes.index(process.name().into(), &mut sum.processes, new))
        });
        let (processes, mut threads): (Vec<_>, Vec<ThreadId>) = (processes.collect(), Vec::new());
        for Thread { process, name, origin, .. } in &more.threads {
            let (process, tid) = (processes[process.index()], sum.threads.len() as u32 + 1);
            let origin =
                origin.map(|(parent, call)| (threads[parent.index()], calls[call.index()]));
            let new = || Thread { process, tid, name: name.clone(), origin };
            let key = (process, name.clone(), origin);
            threads.push(ThreadId(self.threads.index(key, &mut sum.threads, new)));
        }
        (processes, threads)
    }

    /// The sum, or `None` if no profile was added.
    pub fn finish(self) -> Option<Profile> {
        let mut sum = self.sum?;
        for (site, time_ns) in self.time_ns {
            sum.ticks.add(Tick { site, time_ms: 0, count: time_ns / sum.run.tick_ns.max(1) });
        }
        let has = |measure: Measure| self.measured[measure as usize];
        sum.stated_accuracy = Accuracy {
            lacks_entries: has(Measure::Entries) == 0,
            lacks_bytes: has(Measure::Bytes) == 0,
            lacks_blocks: has(Measure::Blocks) == 0,
            has_waits: has(Measure::Wait) == self.count,
            ..sum.stated_accuracy
        };
        let is_uneven = |measure| (1..self.count).contains(&has(measure));
        if is_uneven(Measure::Wait) {
            sum.waits = Default::default();
            sum.caveats.add(
                CaveatKind::Omitted
                    .says("Waits are left out, as only some of the merged profiles have them."),
            );
        }
        for measure in Measure::ALL.into_iter().filter(|&it| is_uneven(it) && !it.needs_waits()) {
            let (some, all, name) = (has(measure), self.count, measure.name());
            let text = format!("Only {some} of the {all} merged profiles have `{name}`.");
            sum.caveats.add(CaveatKind::UnevenMerge.says(text).touching(Measures::of(&[measure])));
        }
        if has(Measure::Live) > 0 {
            let text = "The live heap is the sum of each merged process's largest census.";
            sum.caveats.add(CaveatKind::ThinnedCensuses.says(text));
        }
        sum.heap.apply(self.heap.finish());
        sum.exit = sum.exit.or(Some(Exit::Code(0)));
        Some(sum)
    }
}
