//! The probe that takes censuses.

use super::root_gaps::RootGaps;
use super::schedule::Schedule;
use super::sites::{HeapSites, ThreadSites};
use super::snapshot::{Snapshot, Subject};
use super::walker::{Job, Walked, Walker};
use crate::arena::{self, ArenaOffset};
use crate::collect::checkpoint::Checkpoint;
use crate::collect::probe::{Probe, Reply, State, Turn};
use crate::modules::Context;
use crate::options::HeapOptions;
use costscope_inspect::{ThreadState, proc};
use costscope_model::{CallId, Census, Exit, Occasion, Peak, Resident, Row};
use costscope_wire::{BlockKind, PAGE, Request};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Scope;
use std::time::{Duration, Instant};

/// Each snapshot keeps a copy of what the program changes, so programs wait once there are this many.
const MAX_WALKS: usize = 16;

struct ProcessHeap<'a> {
    sites: HeapSites<'a>,
    /// The peak that the profile has.
    peak: Peak,
    has_exit_census: bool,
    /// The rows that the sums gave for the latest census with a snapshot.
    walked_rows: Option<Vec<Row>>,
}

pub struct HeapProbe<'a> {
    processes: FxHashMap<ArenaOffset, ProcessHeap<'a>>,
    threads: FxHashMap<ArenaOffset, ThreadSites>,
    schedule: Schedule,
    is_paced: bool,
    gaps: RootGaps,
    next_sweep: Instant,
    taken: u64,
    /// Present under `--retainers`.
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
    pub fn new<'s>(
        options: &'s HeapOptions,
        context: &'s Context,
        scope: &'s Scope<'s, '_>,
        wake: impl Fn() + Send + 's,
    ) -> Self {
        Self {
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            schedule: Schedule::new(options.interval, Instant::now()),
            is_paced: options.is_paced,
            gaps: RootGaps::default(),
            next_sweep: Instant::now(),
            taken: 0,
            walker: options.retainers.as_ref().map(|it| Walker::start(it, context, scope, wake)),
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

    fn add_walks(&mut self, state: &mut State) {
        while let Some(Walked { census, names }) = self.walker.as_mut().and_then(Walker::take_done)
        {
            state.builder.heap().names.append(names);
            state.builder.heap().censuses.push(census);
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

    fn census_of_all(&mut self, turn: &mut Turn<'_, 'a>, occasion: Occasion) {
        for offset in self.live_processes(turn.state) {
            let Some(process) = turn.state.table.processes.get(&offset) else { continue };
            // A process that has been killed gets its last census once it is gone.
            let is_alive = process.pid == 0 || proc::is_running(process.pid);
            // One with no thread is still being patched, and has no blocks of its own.
            let (has_begun, is_at_work) = (process.live_threads > 0, !process.is_paused);
            if is_alive
                && has_begun
                && (occasion != Occasion::Timer
                    || is_at_work && !self.stands_still(turn.state, offset))
            {
                self.census_of(turn, offset, occasion);
            }
        }
    }

    /// Whether a paced walk is needless, since the process has the same blocks as at its last.
    fn stands_still(&mut self, state: &mut State, offset: ArenaOffset) -> bool {
        self.is_paced && {
            self.read_sites(state, offset);
            let process = self.processes.get_mut(&offset);
            process.is_some_and(|it| Some(it.sites.rows()) == it.walked_rows)
        }
    }

    fn snapshot_of(
        &mut self,
        turn: &mut Turn<'_, 'a>,
        offset: ArenaOffset,
        occasion: Occasion,
    ) -> Option<Snapshot> {
        self.walker.as_ref()?;
        turn.catch_up(self);
        let State { table, context, .. } = &*turn.state;
        let (pid, process) = (table.processes.get(&offset)?.pid, self.processes.get(&offset)?);
        let is_running = proc::is_running(pid);
        // Without registers, the locals of a killed program would lose their names. An earlier walk is better.
        if occasion == Occasion::Exit && !is_running && process.walked_rows.is_some() {
            return None;
        }
        let threads = table.threads.values().filter(|it| it.process == offset).map(|it| it.shared);
        let (heap_offset, heap) = process.sites.heap()?;
        let subject = Subject {
            pid: is_running.then_some(pid),
            heap_offset,
            heap,
            threads: threads.filter(|it| it.retired.load(Relaxed) == 0).collect(),
        };
        let failed =
            |why: &super::snapshot::Failure| _ = why.caveat().map(|it| context.caveats.add(it));
        let mut snapshot = Snapshot::take(&subject).inspect_err(failed).ok()?;
        let exiting = snapshot
            .threads
            .iter_mut()
            .filter(|it| it.waits_for_profiler && occasion == Occasion::Exit);
        exiting.for_each(ThreadState::drop_scratch_registers);
        Some(snapshot)
    }

    fn census_of(
        &mut self,
        turn: &mut Turn<'_, 'a>,
        offset: ArenaOffset,
        occasion: Occasion,
    ) -> Option<()> {
        self.processes.get(&offset).filter(|process| !process.has_exit_census)?;
        let snapshot = self.snapshot_of(turn, offset, occasion);
        let time_ms = turn.state.context.arena.elapsed_ms();
        if snapshot.is_some() {
            turn.catch_up(self);
        }
        let state = &mut *turn.state;
        self.read_sites(state, offset);
        let (entry, process) =
            (state.table.processes.get(&offset)?, self.processes.get_mut(&offset)?);
        let table_bytes =
            process.sites.heap()?.1.table_pages.load(Relaxed).saturating_mul(PAGE as u64);
        let census = Census {
            number: self.taken,
            process: entry.id,
            time_ms,
            occasion,
            resident: proc::memory(entry.pid).map(|(_, bytes)| Resident { bytes, table_bytes }),
            rows: process.sites.rows(),
            walk: None,
        };
        self.taken += 1;
        process.has_exit_census = occasion == Occasion::Exit;
        if let Some(snapshot) = &snapshot {
            process.walked_rows = Some(census.rows.clone());
            self.gaps.note(&census, &snapshot.threads);
        }
        // Every census goes through the walker if there is one, so that they stay in order.
        match &mut self.walker {
            Some(walker) => {
                let calls = state.builder.calls_from(self.calls_sent);
                self.calls_sent += calls.len();
                walker.send(Job { census, snapshot, sites: process.sites.calls.clone(), calls });
            }
            None => state.builder.heap().censuses.push(census),
        }
        self.note_peak(state, offset)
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

    fn note_peak(&mut self, state: &mut State, offset: ArenaOffset) -> Option<()> {
        let tallies: Vec<_> =
            state.table.live_threads_of(offset).map(|(_, it)| &it.shared.tally).collect();
        let (id, process) =
            (state.table.processes.get(&offset)?.id, self.processes.get_mut(&offset)?);
        let peak = process.sites.peak(&tallies)?;
        if std::mem::replace(&mut process.peak, peak) != peak {
            state.builder.heap().peaks.push((id, peak));
        }
        Some(())
    }

    fn tidy(&mut self, state: &State) {
        const SWEEPS: Duration = Duration::from_secs(1);
        let ended = self.dismissed.extract_if(.., |&mut (keeper, _)| !proc::is_running(keeper));
        ended.for_each(|(_, offset)| state.context.arena.free(offset, PAGE));
        if Instant::now() >= self.next_sweep {
            self.next_sweep = Instant::now() + SWEEPS;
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
        let (peak, has_exit_census, walked_rows) = Default::default();
        self.processes.insert(offset, ProcessHeap { sites, peak, has_exit_census, walked_rows });
    }

    fn thread_started(
        &mut self,
        State { table, builder, .. }: &mut State<'a>,
        offset: ArenaOffset,
    ) {
        let thread = &table.threads[&offset];
        let live_threads = table.processes[&thread.process].live_threads;
        self.processes.entry(thread.process).and_modify(|it| it.sites.note_threads(live_threads));
        let starter = thread.starter.and_then(|starter| self.threads.get(&starter));
        let base = starter.map_or(CallId::ROOT, |starter| {
            thread.started_from.map_or(starter.base, |call| builder.whole_stack(starter.base, call))
        });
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
        self.census_of(turn, process, Occasion::Exit);
    }

    fn process_ending(&mut self, state: &mut State<'a>, process: ArenaOffset) {
        self.note_peak(state, process);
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
        self.add_walks(turn.state);
        while self.walks_under_way() < MAX_WALKS
            && let Some((offset, occasion)) = self.waiting.pop_front()
        {
            if let Some(request) = arena.get::<Request>(offset) {
                self.census_of(turn, ArenaOffset::load(&request.address), occasion);
                arena::answer(request, 0);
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
            self.census_of_all(turn, Occasion::Request);
        } else if is_due && is_idle && !self.schedule.rests(Instant::now()) {
            if self.is_paced {
                self.schedule.begin_work(Instant::now());
            }
            self.census_of_all(turn, Occasion::Timer);
        }
        if self.walks_under_way() == 0 {
            self.schedule.end_work(Instant::now());
        }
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
        self.census_of_all(turn, Occasion::Request);
        for offset in self.live_processes(turn.state) {
            let process = turn.state.table.processes.get(&offset);
            if process.is_some_and(|it| it.pid != 0 && !proc::is_running(it.pid)) {
                self.census_of(turn, offset, Occasion::Exit);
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
