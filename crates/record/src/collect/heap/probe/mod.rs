//! The probe that takes censuses.

mod censuses;

use super::claims::StackUser;
use super::gauge::Gauge;
use super::process::ProcessHeap;
use super::root_gaps::RootGaps;
use super::schedule::Schedule;
use super::sites::{HeapSites, ThreadSites};
use super::walker::{Sites, Walked, Walker};
use crate::arena::{self, ArenaOffset};
use crate::collect::checkpoint::Checkpoint;
use crate::collect::probe::{Probe, Reading, Reply, State, Turn};
use crate::modules::Context;
use crate::options::HeapOptions;
use costscope_inspect::proc;
use costscope_model::{CallId, Exit, Occasion};
use costscope_wire::{BlockKind, PAGE, Request};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Scope;
use std::time::{Duration, Instant};

/// Each snapshot keeps a copy of what the program changes, so programs wait once there are this many.
const MAX_WALKS: usize = 16;
/// With this many, a high goes without.
const MAX_WALKS_BESIDE_HIGH: usize = 4;

pub struct HeapProbe<'a> {
    processes: FxHashMap<ArenaOffset, ProcessHeap<'a>>,
    threads: FxHashMap<ArenaOffset, ThreadSites>,
    schedule: Schedule,
    is_paced: bool,
    gaps: RootGaps,
    gauge: Gauge<'a>,
    /// Whether the timed censuses of this turn are to have their parts of RSS.
    is_gauged: bool,
    next_sweep: Instant,
    taken: u64,
    is_attached: bool,
    /// After an attach: the requests of exiting processes, which wait until the walker has forked them.
    held: Vec<(ArenaOffset, &'a Request)>,
    /// Present under `--retainers`, and after an attach.
    walker: Option<Walker>,
    /// How many of the profile's calls the walker has been told of.
    calls_sent: usize,
    /// The requests of processes that wait for a census.
    waiting: VecDeque<(ArenaOffset, Occasion)>,
    /// How many requests from outside have had their census.
    requests_taken: u32,
    /// How many of those have had their walks too.
    requests_done: u32,
    is_awaited: bool,
    /// Keepers that have yet to end, each with a freed page that it brings back by looking at it.
    dismissed: Vec<(u32, ArenaOffset)>,
}

impl<'a> HeapProbe<'a> {
    /// Walks run on a thread in `scope`, which calls `wake` after each.
    pub fn new(
        options: &'a HeapOptions,
        context: &'a Context,
        scope: &'a Scope<'a, '_>,
        wake: impl Fn() + Send + 'a,
    ) -> Self {
        let (is_attached, retainers) =
            (context.options.attach.is_some(), options.retainers.as_ref());
        Self {
            is_attached,
            held: Vec::new(),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            schedule: Schedule::new(options.interval, Instant::now()),
            is_paced: options.is_paced,
            gaps: RootGaps::default(),
            gauge: Gauge::new(context),
            is_gauged: true,
            next_sweep: Instant::now(),
            taken: 0,
            walker: (is_attached || retainers.is_some())
                .then(|| Walker::start(retainers, context, scope, wake)),
            calls_sent: 0,
            waiting: VecDeque::new(),
            requests_taken: 0,
            requests_done: 0,
            is_awaited: false,
            dismissed: Vec::new(),
        }
    }

    fn walks_under_way(&self) -> usize {
        self.walker.as_ref().map_or(0, Walker::under_way)
    }

    fn sites_of(&mut self, state: &State, process: ArenaOffset) -> Sites {
        let calls = state.builder.calls_from(self.calls_sent);
        self.calls_sent += calls.len();
        Sites {
            sites: self
                .processes
                .get(&process)
                .map(|it| it.sites.calls.clone())
                .unwrap_or_default(),
            calls,
        }
    }

    fn add_walks(&mut self, state: &mut State) {
        while let Some((process, reply)) =
            self.walker.as_ref().and_then(|it| it.questions.try_recv().ok())
        {
            self.read_sites(state, process);
            let _ = reply.send(self.sites_of(state, process));
            if self.walks_under_way() == 1 {
                self.held
                    .extract_if(.., |it| it.0 == process)
                    .for_each(|it| arena::answer(it.1, 0));
            }
        }
        while let Some(Walked { census, names }) = self.walker.as_mut().and_then(Walker::take_done)
        {
            state.builder.heap().names.append(names);
            state.builder.heap().censuses.extend(census);
        }
        if self.walks_under_way() == 0 {
            self.held.drain(..).for_each(|it| arena::answer(it.1, 0));
        }
    }

    /// The processes that can still have a census, in order of offset.
    fn live_processes(&self, state: &State) -> Vec<ArenaOffset> {
        let live = state.table.processes.iter().filter(|(offset, process)| {
            !process.has_ended && self.processes.get(offset).is_some_and(|it| !it.has_exit_census)
        });
        let mut offsets: Vec<_> = live.map(|(&offset, _)| offset).collect();
        offsets.sort_unstable();
        offsets
    }

    /// Finds the stack of each new allocation site of a process.
    fn read_sites(&mut self, State { table, builder, .. }: &mut State, offset: ArenaOffset) {
        let Some(process) = self.processes.get_mut(&offset) else { return };
        for (offset, thread) in table.live_threads_of(offset) {
            self.threads
                .entry(offset)
                .and_modify(|it| it.read(thread, &mut process.sites, builder));
        }
    }

    fn read_history(&mut self, state: &mut State, offset: ArenaOffset) -> Option<()> {
        let high = self.processes.get(&offset)?.sites.new_high().filter(|_| !self.is_attached);
        self.read_sites(state, offset);
        let (process, entry) =
            (self.processes.get_mut(&offset)?, state.table.processes.get(&offset)?);
        process.add_history(entry, high, &state.clock, state.builder.heap());
        Some(())
    }

    fn set_walk_levels(&self, state: &State) {
        if state.context.arena.session().walks_highs.load(Relaxed) != 0 {
            let is_busy = self.walks_under_way() > 0 || self.schedule.rests(Instant::now());
            self.processes.values().for_each(|process| process.set_walk_level(is_busy));
        }
    }

    fn tidy(&mut self, state: &mut State) {
        const SWEEPS: Duration = Duration::from_secs(1);
        let ended = self.dismissed.extract_if(.., |&mut (keeper, _)| !proc::is_running(keeper));
        ended.for_each(|(_, offset)| state.context.arena.free(offset, PAGE));
        if Instant::now() >= self.next_sweep {
            self.next_sweep = Instant::now() + SWEEPS;
            let due = self.processes.iter().filter(|it| it.1.sites.has_sites_to_hand_back());
            for offset in Vec::from_iter(due.map(|(&offset, _)| offset)) {
                self.read_history(state, offset);
            }
            self.processes.values_mut().for_each(|process| process.sites.sweep());
        }
    }
}

impl<'a> Probe<'a> for HeapProbe<'a> {
    fn process_started(&mut self, state: &mut State<'a>, offset: ArenaOffset) {
        let entry = &state.table.processes[&offset];
        let (shared, parent) = (entry.shared, entry.parent);
        parent.inspect(|&parent| self.read_sites(state, parent));
        let parent = parent.and_then(|parent| self.processes.get(&parent)).map(|it| &it.sites);
        let sites = HeapSites::new(state.context.arena, shared, parent);
        self.processes.insert(offset, ProcessHeap::new(sites));
    }

    fn thread_started(
        &mut self,
        State { table, builder, .. }: &mut State<'a>,
        offset: ArenaOffset,
    ) {
        let thread = &table.threads[&offset];
        let live_threads = table.processes[&thread.process].live_threads;
        let starter = thread.starter.and_then(|starter| self.threads.get(&starter));
        let base = starter.map_or(CallId::ROOT, |starter| {
            thread.started_from.map_or(starter.base, |call| builder.whole_stack(starter.base, call))
        });
        if let Some(process) = self.processes.get_mut(&thread.process) {
            let user = StackUser { tid: thread.shared.tid.load(Relaxed), started_by: base };
            process
                .readings
                .stack_users
                .insert(thread.shared.tally.thread_pointer.load(Relaxed), user);
            process.sites.note_threads(live_threads);
        }
        self.threads.insert(offset, ThreadSites::new(base));
    }

    fn thread_ending(&mut self, State { table, builder, .. }: &mut State<'a>, offset: ArenaOffset) {
        if let Some((thread, own)) =
            table.threads.get_mut(&offset).zip(self.threads.get_mut(&offset))
            && let Some(process) = self.processes.get_mut(&thread.process)
        {
            own.read(thread, &mut process.sites, builder);
            process.sites.adopt(own);
        }
    }

    fn process_gone(&mut self, turn: &mut Turn<'_, 'a>, process: ArenaOffset) {
        self.census_of(turn, process, Occasion::Exit, true);
    }

    fn process_ending(&mut self, state: &mut State<'a>, process: ArenaOffset) {
        if !self.is_attached {
            self.processes.entry(process).and_modify(|it| _ = it.note_peak(state, process));
        }
        self.read_history(state, process);
    }

    fn pause_changing(&mut self, state: &mut State<'a>, process: ArenaOffset, _: bool) {
        self.read_history(state, process);
    }

    fn read(&mut self, turn: &mut Turn<'_, 'a>, reading: Reading) {
        if reading != Reading::Routine {
            let running = turn.state.table.processes.iter().filter(|it| !it.1.has_ended);
            for offset in Vec::from_iter(running.map(|(&offset, _)| offset)) {
                self.read_history(turn.state, offset);
            }
        }
    }

    fn forget(&mut self, _: &mut State<'a>, block: ArenaOffset) {
        self.threads.remove(&block);
        self.dismissed.extend(self.processes.remove(&block).and_then(|it| it.sites.free()));
    }

    fn take_request(
        &mut self,
        _: &mut Turn<'_, 'a>,
        request: ArenaOffset,
        kind: BlockKind,
    ) -> Option<Reply> {
        let occasion = match kind {
            BlockKind::CensusRequest => Occasion::Request,
            BlockKind::EndRequest => Occasion::Exit,
            BlockKind::HighRequest if self.walks_under_way() >= MAX_WALKS_BESIDE_HIGH => {
                return Some(Reply::Now);
            }
            BlockKind::HighRequest => Occasion::High,
            _ => return None,
        };
        self.waiting.push_back((request, occasion));
        Some(Reply::ByProbe)
    }

    fn next_poll(&self) -> Duration {
        self.schedule.time_left(Instant::now())
    }

    /// Takes the censuses that are due.
    fn act(&mut self, turn: &mut Turn<'_, 'a>) {
        let arena = turn.state.context.arena;
        if self.is_attached {
            turn.catch_up(self);
        }
        self.add_walks(turn.state);
        self.is_gauged = self.gauge.is_rested();
        while self.walks_under_way() < MAX_WALKS
            && let Some((offset, occasion)) = self.waiting.pop_front()
        {
            if let Some(request) = arena.get::<Request>(offset) {
                if occasion == Occasion::High && self.is_paced && self.walks_under_way() == 0 {
                    self.schedule.begin_work(Instant::now());
                }
                self.census_of(turn, ArenaOffset::load(&request.address), occasion, true);
                self.set_walk_levels(turn.state);
                match self.is_attached && self.walks_under_way() > 0 {
                    true => self.held.push((ArenaOffset::load(&request.address), request)),
                    false => arena::answer(request, 0),
                }
            }
        }
        self.tidy(turn.state);
        if self.walks_under_way() == 0 {
            self.schedule.end_work(Instant::now());
        }
        let asked = arena.session().asked.load(Relaxed);
        let (is_idle, is_due) = (self.walks_under_way() == 0, self.next_poll().is_zero());
        if asked != self.requests_taken && is_idle {
            self.requests_taken = asked;
            self.census_of_all(turn, Occasion::Request, true);
        } else if turn.state.context.is_leaving.load(Relaxed) {
            // The main thread is about to stop the process, and must not meet the walker there.
        } else if is_due
            && is_idle
            && (!self.schedule.rests(Instant::now()) || self.has_outgrown_walks(turn.state))
        {
            if self.is_paced {
                self.schedule.begin_work(Instant::now());
            }
            self.census_of_all(turn, Occasion::Timer, true);
        } else if is_due && self.is_paced {
            self.census_of_all(turn, Occasion::Timer, false);
        }
        if self.walks_under_way() == 0 {
            self.schedule.end_work(Instant::now());
        }
        self.set_walk_levels(turn.state);
        if is_due {
            self.schedule.advance(Instant::now());
        }
        self.is_awaited = self.walks_under_way() == 0 && self.requests_done != self.requests_taken;
        if self.is_awaited {
            self.requests_done = self.requests_taken;
        }
    }

    fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    fn add_to(&mut self, _: &mut State<'a>, checkpoint: &mut Checkpoint) {
        checkpoint.requests_done = self.requests_done;
    }

    /// Gives each process that is left a census.
    fn wind_down(&mut self, turn: &mut Turn<'_, 'a>) {
        if self.is_attached {
            return self.walker.iter_mut().for_each(Walker::close);
        }
        self.census_of_all(turn, Occasion::Request, true);
        for offset in self.live_processes(turn.state) {
            let process = turn.state.table.processes.get(&offset);
            if process.is_some_and(|it| it.pid != 0 && !proc::is_running(it.pid)) {
                self.census_of(turn, offset, Occasion::Exit, true);
            }
        }
        self.walker.iter_mut().for_each(Walker::close);
    }

    fn is_busy(&mut self, state: &mut State<'a>) -> bool {
        self.add_walks(state);
        self.walker.as_ref().is_some_and(Walker::is_running)
    }

    fn finish(&mut self, state: &mut State<'a>, _: Exit) {
        self.gaps.caveats().for_each(|caveat| state.context.caveats.add(caveat));
    }

    fn abandon(&mut self) {
        self.walker.iter().for_each(Walker::abandon);
    }
}
