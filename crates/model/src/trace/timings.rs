//! Summing a trace's events into cost-centre stacks, and into times for each function.

use super::{Durations, Event, Window};
use crate::{Call, CallId, CentreId, Counts, Profile, SiteId, ThreadId, Tick, TickSite, tree};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default)]
pub struct FunctionTimes {
    pub calls: u64,
    pub self_ns: u64,
    /// Time in which it was on the stack. Recursion does not count twice.
    pub total_ns: u64,
    /// Of the calls whose start and end are both in the trace.
    pub durations: Durations,
    pub longest: Option<Longest>,
    open: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Longest {
    pub thread: ThreadId,
    pub start_ns: u64,
    pub ns: u64,
    /// Otherwise the trace has only this much of the call.
    pub is_whole: bool,
}

impl Longest {
    pub fn window(&self) -> Window {
        self.start_ns..=self.start_ns + self.ns
    }
}

#[derive(Clone, Copy)]
struct Open {
    start_ns: u64,
    callees_ns: u64,
    node: CallId,
    centre: CentreId,
    is_whole: bool,
    is_in_focus: bool,
}

/// What the current thread has done on one stack.
#[derive(Clone, Copy, Default)]
struct Row {
    entries: u64,
    self_ns: u64,
    is_used: bool,
}

/// Takes one thread's events after another's.
pub struct Timings {
    /// By centre. Of centres that look alike, the first has the times of all.
    pub functions: Vec<FunctionTimes>,
    /// By site.
    centres: Vec<(CentreId, bool)>,
    calls: Vec<Call>,
    /// A call's row, and the stack that it leads to: itself or, for recursion, an ancestor.
    children: FxHashMap<u64, (CallId, CallId)>,
    thread: ThreadId,
    top: Open,
    below: Vec<Open>,
    rows: Vec<Row>,
    used: Vec<CallId>,
    finished: Vec<(ThreadId, CallId, Row)>,
}

impl Timings {
    /// Only calls of a centre that `focus` picks, and those under them, count for [`Self::functions`].
    pub fn new(profile: &Profile, focus: Option<&[bool]>) -> Self {
        let shown = tree::first_lookalikes(&profile.centres);
        let sites = profile.trace.sites.iter().map(|site| site.centre.index());
        let root = Open {
            start_ns: 0,
            callees_ns: 0,
            node: CallId::ROOT,
            centre: CentreId::MAIN,
            is_whole: false,
            is_in_focus: focus.is_none(),
        };
        Self {
            functions: vec![FunctionTimes::default(); profile.centres.len()],
            centres: sites
                .map(|centre| (shown[centre], focus.is_some_and(|it| it[centre])))
                .collect(),
            calls: vec![Call { parent: CallId::ROOT, centre: CentreId::MAIN }],
            children: FxHashMap::default(),
            thread: ThreadId(0),
            top: root,
            below: Vec::new(),
            rows: vec![Row::default()],
            used: Vec::new(),
            finished: Vec::new(),
        }
    }

    /// The last thread's calls must all have been closed.
    pub fn begin_thread(&mut self, thread: ThreadId) {
        for call in self.used.drain(..) {
            self.finished.push((self.thread, call, std::mem::take(&mut self.rows[call.index()])));
        }
        (self.thread, self.top.callees_ns) = (thread, 0);
    }

    #[inline(always)]
    pub fn add(&mut self, time_ns: u64, event: Event) {
        match event {
            Event::Enter(site) => self.open(time_ns, site, true),
            Event::Resume(site) => self.open(time_ns, site, false),
            Event::Return | Event::Unwind => self.close(time_ns, true),
            Event::Cut => self.close(time_ns, false),
            Event::Lost(_) => {}
        }
    }

    #[cold]
    fn new_call(&mut self, key: u64, call: Call) -> (CallId, CallId) {
        let id = CallId(self.calls.len() as u32);
        let mut stack = std::iter::successors(Some(call.parent), |it| {
            (*it != CallId::ROOT).then(|| self.calls[it.index()].parent)
        });
        let target = stack.find(|it| self.calls[it.index()].centre == call.centre).unwrap_or(id);
        self.calls.push(call);
        self.rows.push(Row::default());
        *self.children.entry(key).or_insert((id, target))
    }

    #[inline(always)]
    fn open(&mut self, start_ns: u64, site: SiteId, is_entry: bool) {
        let ((centre, is_focus), parent) = (self.centres[site.index()], self.top.node);
        let key = u64::from(parent.0) << 32 | u64::from(centre.0);
        let (call, node) = match self.children.get(&key) {
            Some(&found) => found,
            None => self.new_call(key, Call { parent, centre }),
        };
        let row = &mut self.rows[call.index()];
        row.entries += u64::from(is_entry);
        if !row.is_used {
            row.is_used = true;
            self.used.push(call);
        }
        let is_in_focus = self.top.is_in_focus | is_focus;
        let function = &mut self.functions[centre.index()];
        function.calls += u64::from(is_entry & is_in_focus);
        function.open += u32::from(is_in_focus);
        self.below.push(self.top);
        self.top = Open { start_ns, callees_ns: 0, node, centre, is_whole: is_entry, is_in_focus };
    }

    #[inline(always)]
    fn close(&mut self, time_ns: u64, has_ended: bool) {
        let Some(caller) = self.below.pop() else { return };
        let call = std::mem::replace(&mut self.top, caller);
        let ns = time_ns - call.start_ns;
        self.top.callees_ns += ns;
        self.rows[call.node.index()].self_ns += ns - call.callees_ns;
        if !call.is_in_focus {
            return;
        }
        let function = &mut self.functions[call.centre.index()];
        function.open -= 1;
        function.self_ns = function.self_ns.saturating_add(ns - call.callees_ns);
        function.total_ns =
            function.total_ns.saturating_add(if function.open == 0 { ns } else { 0 });
        let is_whole = call.is_whole && has_ended;
        if is_whole {
            function.durations.add(ns);
        }
        if function.longest.is_none_or(|longest| ns > longest.ns) {
            function.longest =
                Some(Longest { thread: self.thread, start_ns: call.start_ns, ns, is_whole });
        }
    }

    /// Gives the profile the stacks, with their times in ticks of this length.
    pub fn finish(mut self, profile: &mut Profile, tick_ns: u64) -> Vec<FunctionTimes> {
        self.begin_thread(ThreadId(0));
        (profile.calls, profile.run.tick_ns) = (self.calls, tick_ns);
        (profile.counts, profile.ticks) = Default::default();
        profile.threads.iter_mut().flat_map(|it| &mut it.origin).for_each(|it| it.1 = CallId::ROOT);
        // What is rounded off goes on to the next stack, so that sums stay right.
        let mut carried_ns = tick_ns / 2;
        for (thread, call, Row { entries, self_ns, .. }) in self.finished {
            if entries > 0 {
                profile.counts.insert((thread, call), Counts { entries, ..Counts::default() });
            }
            carried_ns = carried_ns.saturating_add(self_ns);
            if let count @ 1.. = carried_ns / tick_ns {
                profile.ticks.add(Tick {
                    site: TickSite { thread, call, code: None },
                    time_ms: 0,
                    count,
                });
                carried_ns %= tick_ns;
            }
        }
        self.functions
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        CentreKind, CostCentre, Place, Process, ProcessId, Run, Site, Thread, Tree, TreeOptions,
    };
    use Event::*;

    const A: SiteId = SiteId(0);
    const B: SiteId = SiteId(1);

    fn sum(events: &[(u64, Event)], focus: Option<&[bool]>) -> (Vec<FunctionTimes>, Tree) {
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
            let function = Place { binary: None, address: 0 };
            profile.trace.sites.push(Site { centre: CentreId(centre), function, caller: None });
        }
        let mut timings = Timings::new(&profile, focus);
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
        let (functions, tree) = sum(&RECURSION, None);
        assert_eq!([1, 2].map(|centre| figures(&functions[centre])), [[2, 75, 100], [2, 25, 55]]);
        assert_eq!(
            [0, 50, 99].map(|it| functions[1].durations.percentile(it)),
            [30, 30, 100].map(Some)
        );
        assert_eq!(functions[2].longest.unwrap().window(), 10..=60);
        let nodes: Vec<_> = tree.nodes.iter().map(|it| (it.entries, it.individual.ticks)).collect();
        assert_eq!(nodes, [(0, 0), (2, 75), (2, 25)]);
    }

    #[test]
    fn a_focus_counts_what_lies_under_it() {
        let (functions, _) = sum(&RECURSION, Some(&[false, false, true]));
        assert_eq!([1, 2].map(|centre| figures(&functions[centre])), [[1, 30, 30], [2, 25, 55]]);
    }

    #[test]
    fn part_of_a_call_has_time_but_no_duration() {
        let (functions, _) = sum(&[(0, Resume(A)), (5, Enter(B)), (9, Cut), (9, Return)], None);
        assert_eq!([1, 2].map(|centre| figures(&functions[centre])), [[0, 5, 9], [1, 4, 4]]);
        for times in &functions[1..] {
            assert_eq!(times.durations.percentile(50), None);
            assert!(!times.longest.unwrap().is_whole);
        }
    }
}
