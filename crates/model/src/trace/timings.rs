//! Summing a trace's events into cost-centre stacks, and into times for each function.

use super::futures::Futures;
use super::{Durations, Event, Polled, Window};
use crate::{
    Call, CallId, CentreId, Counts, ProcessId, Profile, ThreadId, Tick, TickSite, TraceSiteId,
    Wait, tree,
};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default)]
pub struct FunctionTimes {
    pub calls: u64,
    pub self_ns: u64,
    /// The time in which the function was on the stack. Recursion does not count twice.
    pub total_ns: u64,
    /// For a future, the time between its polls.
    pub waiting_ns: u64,
    /// How many of the calls have an end that was not seen, so that their times are upper bounds.
    pub inferred: u64,
    /// The durations of the calls whose start and end are both in the trace.
    pub durations: Durations,
    pub longest: Option<Longest>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Longest {
    pub thread: ThreadId,
    pub start_ns: u64,
    pub ns: u64,
    /// Whether the trace has the whole call, and not only `ns` of it.
    pub is_whole: bool,
    pub is_inferred: bool,
    pub polled: Option<Polled>,
}

impl Longest {
    pub fn window(&self) -> Window {
        self.start_ns..=self.start_ns + self.ns
    }
}

#[derive(Clone, Copy, Default)]
struct TimedCall {
    start_ns: u64,
    /// What the thread's calls had spent in themselves when this one began.
    spent_ns: u64,
    row: u32,
    is_entry: bool,
}

/// A call by the stack that makes it and its site, and what the current thread has done in it.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Row {
    parent: u32,
    site: u32,
    /// The stack that the call leads to: itself or, for recursion, an ancestor.
    node: u32,
    centre: u32,
    entries: u64,
    self_ns: u64,
}

/// What every call of a function updates. Most touch only its first cache line or two.
#[derive(Clone)]
#[repr(C, align(64))]
struct Running {
    total_ns: u64,
    /// One more than the longest call's duration.
    record_ns: u64,
    open: u32,
    /// By nanoseconds, the calls that are yet to be added to the function's durations.
    /// Its odd length spreads the first lines over the cache.
    short: [u8; 1064],
}

const RECENT_LEN: usize = 1 << 14;

/// Sums a trace into stacks and times, one thread after another. Events must nest, and their times
/// never fall.
pub struct Timings {
    /// The times of each centre. Of centres that look alike, the first has the times of all.
    functions: Vec<FunctionTimes>,
    running: Vec<Running>,
    /// The centre of each site.
    centres: Vec<CentreId>,
    calls: Vec<Call>,
    /// Each call's id, and that of the stack that it leads to.
    ids: FxHashMap<Call, (CallId, CallId)>,
    rows: Vec<Row>,
    row_ids: FxHashMap<(u32, TraceSiteId), u32>,
    /// A guess at what `row_ids` holds, by hash.
    recent: Box<[u32; RECENT_LEN]>,
    thread: ThreadId,
    /// The open calls. The first stands for the thread itself, and those after `depth` are spare.
    open: Vec<TimedCall>,
    depth: usize,
    node: u32,
    spent_ns: u64,
    used: Vec<u32>,
    finished: Vec<(ThreadId, CallId, Row)>,
    /// The process of each thread.
    processes: Vec<ProcessId>,
    futures: Futures,
}

impl Timings {
    pub fn new(profile: &Profile) -> Self {
        let shown = tree::first_lookalikes(&profile.centres);
        Self {
            functions: vec![FunctionTimes::default(); profile.centres.len()],
            running: vec![
                Running { total_ns: 0, record_ns: 0, open: 0, short: [0; 1064] };
                profile.centres.len()
            ],
            centres: profile.trace.sites.iter().map(|site| shown[site.centre.index()]).collect(),
            calls: vec![Call::new(CallId::ROOT, CentreId::MAIN)],
            ids: FxHashMap::default(),
            rows: vec![Row { site: u32::MAX, ..Row::default() }],
            row_ids: FxHashMap::default(),
            recent: Box::new([0; RECENT_LEN]),
            thread: ThreadId(0),
            open: vec![TimedCall::default(); 64],
            depth: 0,
            node: 0,
            spent_ns: 0,
            used: Vec::new(),
            finished: Vec::new(),
            processes: profile.threads.iter().map(|it| it.process).collect(),
            futures: Futures::default(),
        }
    }

    /// Turns to the next thread. The last thread's calls must all have been closed.
    pub fn begin_thread(&mut self, thread: ThreadId) {
        for row in self.used.drain(..) {
            let row = &mut self.rows[row as usize];
            let function = &mut self.functions[row.centre as usize];
            function.calls += row.entries;
            function.self_ns = function.self_ns.saturating_add(row.self_ns);
            let (call, _) = self.ids[&Call::new(CallId(row.parent), CentreId(row.centre))];
            self.finished.push((self.thread, call, *row));
            (row.entries, row.self_ns) = (0, 0);
        }
        (self.thread, self.spent_ns) = (thread, 0);
    }

    #[inline(always)]
    pub fn add(&mut self, time_ns: u64, event: Event) {
        match event {
            Event::Enter(site) => self.open(time_ns, site, true),
            Event::Resume(site) => self.open(time_ns, site, false),
            Event::Return => self.close(time_ns, Event::Return),
            Event::Lost(_) => {}
            _ => self.close_rarely(time_ns, event),
        }
    }

    #[inline(never)]
    fn close_rarely(&mut self, time_ns: u64, how: Event) {
        self.close(time_ns, how);
    }

    #[inline(never)]
    fn find(&mut self, site: TraceSiteId) -> u32 {
        *self.row_ids.entry((self.node, site)).or_insert_with(|| {
            let (parent, centre) = (CallId(self.node), self.centres[site.index()]);
            let (_, node) = *self.ids.entry(Call::new(parent, centre)).or_insert_with(|| {
                let id = CallId(self.calls.len() as u32);
                let mut stack = std::iter::successors(Some(parent), |it| {
                    (*it != CallId::ROOT).then(|| self.calls[it.index()].parent)
                });
                let node = stack.find(|it| self.calls[it.index()].centre == centre).unwrap_or(id);
                self.calls.push(Call::new(parent, centre));
                (id, node)
            });
            self.rows.push(Row {
                parent: parent.0,
                site: site.0,
                node: node.0,
                centre: centre.0,
                ..Row::default()
            });
            self.rows.len() as u32 - 1
        })
    }

    #[inline(always)]
    fn open(&mut self, start_ns: u64, site: TraceSiteId, is_entry: bool) {
        // Stacks that were found together are used together, and so should share cache lines.
        let index = self.node.wrapping_mul(7).wrapping_add(site.0) as usize % RECENT_LEN;
        let guess = &self.rows[self.recent[index] as usize];
        if (guess.parent, guess.site) != (self.node, site.0) {
            self.recent[index] = self.find(site);
        }
        let row = self.recent[index];
        let Row { node, centre, .. } = self.rows[row as usize];
        self.running[centre as usize].open += 1;
        (self.node, self.depth) = (node, self.depth + 1);
        if self.depth == self.open.len() {
            self.open.resize(2 * self.depth, TimedCall::default());
        }
        self.open[self.depth] = TimedCall { start_ns, spent_ns: self.spent_ns, row, is_entry };
    }

    #[inline(always)]
    fn close(&mut self, time_ns: u64, how: Event) {
        let TimedCall { start_ns, spent_ns, row: id, is_entry } = self.open[self.depth];
        let (row, ns) = (&mut self.rows[id as usize], time_ns - start_ns);
        let self_ns = ns - (self.spent_ns - spent_ns);
        (self.node, self.depth, self.spent_ns) = (row.parent, self.depth - 1, spent_ns + ns);
        if row.entries == 0 && row.self_ns == 0 && (is_entry || self_ns > 0) {
            self.used.push(id);
        }
        row.entries += u64::from(is_entry);
        row.self_ns += self_ns;

        let (centre, is_whole) = (row.centre as usize, is_entry && how != Event::Cut);
        let running = &mut self.running[centre];
        running.open -= 1;
        running.total_ns = running.total_ns.saturating_add(if running.open == 0 { ns } else { 0 });
        let (thread, is_inferred) = (self.thread, how == Event::Inferred);
        let call = Longest { thread, start_ns, ns, is_whole, is_inferred, polled: None };
        if let Event::Suspend(number) | Event::Finish(number) = how {
            let key = (self.processes[thread.index()], CentreId(row.centre), number);
            return self.futures.add(key, call, [is_entry, how == Event::Finish(number)]);
        } else if is_inferred {
            self.functions[centre].inferred += 1;
        }
        if ns >= running.record_ns {
            running.record_ns = ns.saturating_add(1);
            self.functions[centre].longest = Some(call);
        }
        match running.short.get_mut(ns as usize) {
            _ if !is_whole => {}
            Some(count) if *count < u8::MAX => *count += 1,
            full => self.functions[centre]
                .durations
                .add(ns, 1 + full.map_or(0, |it| std::mem::take(it).into())),
        }
    }

    /// Gives the profile the stacks, with their times in ticks of this length. The result is by centre.
    pub fn finish(mut self, profile: &mut Profile, tick_ns: u64) -> Vec<FunctionTimes> {
        self.begin_thread(ThreadId(0));
        (profile.calls, profile.run.tick_ns) = (self.calls, tick_ns);
        (profile.counts, profile.ticks, profile.waits) = Default::default();
        profile.stated_accuracy.has_waits = profile.centres.iter().any(|it| it.as_wait().is_some());
        profile.threads.iter_mut().flat_map(|it| &mut it.origin).for_each(|it| it.1 = CallId::ROOT);
        // What is rounded off goes on to the next stack, so that sums stay right.
        let mut carried_ns = tick_ns / 2;
        for (thread, call, Row { entries, self_ns, parent, centre, .. }) in self.finished {
            if let Some((reason, _)) = profile.centres[centre as usize].as_wait() {
                let (call, is_idle) = (CallId(parent), reason.is_idle());
                let wait = Wait { thread, call, reason, is_idle, holder: None };
                profile.waits.extend([(wait, self_ns / 1000)]);
            }
            if entries > 0 {
                *profile.counts.entry((thread, call)).or_default() +=
                    Counts { entries, ..Counts::default() };
            }
            carried_ns = carried_ns.saturating_add(self_ns);
            if let count @ 1.. = carried_ns / tick_ns {
                let site = TickSite { thread, call, code: None };
                profile.ticks.add(Tick { site, time_ms: 0, count });
                carried_ns %= tick_ns;
            }
        }
        for (function, running) in self.functions.iter_mut().zip(&self.running) {
            function.total_ns = running.total_ns;
            let counted = (0..).zip(running.short).filter(|&(_, count)| count > 0);
            counted.for_each(|(ns, count)| function.durations.add(ns, count.into()));
        }
        for (centre, call) in self.futures.into_calls() {
            let function = &mut self.functions[centre.index()];
            let waiting_ns = call.ns.saturating_sub(call.polled.map_or(0, |it| it.busy_ns));
            function.waiting_ns = function.waiting_ns.saturating_add(waiting_ns);
            if call.is_whole {
                function.durations.add(call.ns, 1);
            }
            function.longest = function.longest.filter(|it| it.ns >= call.ns).or(Some(call));
        }
        self.functions
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Measure;
    use crate::{
        CentreKind, CostCentre, Process, ProcessId, Run, Thread, TraceSite, TracedAddress, Tree,
        TreeOptions,
    };
    use Event::*;

    const A: TraceSiteId = TraceSiteId(0);
    const B: TraceSiteId = TraceSiteId(1);

    fn sum(events: &[(u64, Event)]) -> (Vec<FunctionTimes>, Tree) {
        let mut profile = Profile::new(Run::default());
        profile.processes.push(Process { pid: 1, parent_pid: 0, command: vec![] });
        profile.threads.push(Thread {
            process: ProcessId(0),
            tid: 1,
            name: "".into(),
            origin: None,
        });
        for (centre, label) in [(1, "a"), (2, "b")] {
            profile.centres.push(CostCentre::new(CentreKind::Function, label, "m"));
            let function = TracedAddress { binary: None, address: 0 };
            profile.trace.sites.push(TraceSite {
                centre: CentreId(centre),
                function,
                caller: None,
            });
        }
        let mut timings = Timings::new(&profile);
        events.iter().for_each(|&(time_ns, event)| timings.add(time_ns, event));
        (timings.finish(&mut profile, 1), Tree::new(&profile, &TreeOptions::default()))
    }

    /// ```text
    /// a  0------------------------100
    /// b     10----------60  70-75
    /// a        20----50
    /// ```
    const RECURSION: [(u64, Event); 8] = [
        (0, Enter(A)),
        (10, Enter(B)),
        (20, Enter(A)),
        (50, Unwind),
        (60, Return),
        (70, Enter(B)),
        (75, Return),
        (100, Return),
    ];

    fn figures(times: &FunctionTimes) -> [u64; 3] {
        [times.calls, times.self_ns, times.total_ns]
    }

    #[test]
    fn recursion_counts_once_in_total_time_and_is_cut_in_the_tree() {
        let (functions, tree) = sum(&RECURSION);
        assert_eq!([1, 2].map(|centre| figures(&functions[centre])), [[2, 75, 100], [2, 25, 55]]);
        assert_eq!(
            [0, 50, 99].map(|it| functions[1].durations.percentile(it)),
            [30, 30, 100].map(Some)
        );
        assert_eq!(functions[2].longest.unwrap().window(), 10..=60);
        let nodes: Vec<_> =
            tree.nodes.iter().map(|it| (it.entries, it.individual[Measure::Time])).collect();
        assert_eq!(nodes, [(0, 0), (2, 75), (2, 25)]);
    }

    #[test]
    fn many_equal_durations_all_count() {
        let call = |round: u64| {
            [(10 * round, Enter(A)), (10 * round + if round < 700 { 3 } else { 5 }, Return)]
        };
        let (functions, _) = sum(&Vec::from_iter((0..1000).flat_map(call)));
        assert_eq!([70, 71].map(|it| functions[1].durations.percentile(it)), [Some(3), Some(5)]);
    }

    #[test]
    fn a_future_is_one_call_from_its_first_poll_to_its_end() {
        let polls =
            [(0, Enter(A), Suspend(7)), (10, Enter(A), Suspend(8)), (98, Resume(A), Finish(7))];
        let events = polls.map(|(ns, start, end)| [(ns, start), (ns + 2, end)]);
        let times = &sum(events.as_flattened()).0[1];
        assert_eq!((figures(times), times.waiting_ns), ([2, 6, 6], 96));
        assert_eq!(times.durations.percentile(0), Some(100));
        assert_eq!(times.longest.unwrap().polled, Some(Polled { number: 7, busy_ns: 4 }));
    }

    #[test]
    fn part_of_a_call_has_time_but_no_duration() {
        let (functions, _) = sum(&[(0, Resume(A)), (5, Enter(B)), (9, Cut), (9, Return)]);
        assert_eq!([1, 2].map(|centre| figures(&functions[centre])), [[0, 5, 9], [1, 4, 4]]);
        for times in &functions[1..] {
            assert_eq!(times.durations.percentile(50), None);
            assert!(!times.longest.unwrap().is_whole);
        }
    }
}
