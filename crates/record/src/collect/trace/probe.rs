//! The probe that drains a trace's rings, and decides when their events go to the file.

use super::address_space::AddressSpace;
use super::balance::Balancer;
use super::caveats::{Mishaps, has_patches, little_own_code, why_no_calls};
use super::ring_reader::{Common, RingReader, SharedRing, Surroundings};
use super::sites::TraceSites;
use crate::arena::ArenaOffset;
use crate::collect::checkpoint::{Batch, Checkpoint};
use crate::collect::probe::{Probe, Reading, Reply, State, Turn};
use crate::options::{Patches, TraceOptions};
use costscope_formats::recording::ChunkWriter;
use costscope_inspect::proc;
use costscope_model::{Bias, BinaryId, CallFilter, CaveatKind, Event, Exit};
use costscope_wire::{self as wire, BlockKind, PAGE, Request};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

/// What a trace keeps for a process, beside its entry in the table.
struct ProcessTrace {
    space: AddressSpace,
    /// A list of modules that is not complete yet.
    listed: Vec<(BinaryId, Bias)>,
    /// When `exec` put another program in the process's place.
    replaced_ns: Option<u64>,
}

/// What a trace keeps for a thread that has not ended.
#[derive(Default)]
struct ThreadTrace<'a> {
    /// The calls that were open in the parent, if the thread is a fork.
    inherited: Option<Balancer>,
    /// Missing until the thread's first event.
    reader: Option<RingReader<'a>>,
}

pub struct TraceProbe<'a> {
    options: &'a TraceOptions,
    common: Common,
    processes: FxHashMap<ArenaOffset, ProcessTrace>,
    /// In order of offset, so a fork's parent comes before its child.
    threads: BTreeMap<ArenaOffset, ThreadTrace<'a>>,
    batch: Batch,
    next_poll: Duration,
    /// A time before the last drain, if the chunks that are not full are to end too.
    flush_ns: Option<u64>,
    /// How many requests from outside have been noticed.
    requests_seen: u32,
    /// How many of those have had a checkpoint.
    requests_done: u32,
    mishaps: Mishaps,
}

impl<'a> TraceProbe<'a> {
    pub fn new(options: &'a TraceOptions) -> Self {
        let sites = TraceSites::new(options.call_sites);
        Self {
            options,
            common: Common {
                sites,
                forks: BTreeMap::new(),
                sealed: Vec::new(),
                ignores_hooks: options.patches == Patches::Always,
            },
            processes: FxHashMap::default(),
            threads: BTreeMap::new(),
            batch: Batch::default(),
            next_poll: Duration::from_millis(1),
            flush_ns: None,
            requests_seen: 0,
            requests_done: 0,
            mishaps: Mishaps::default(),
        }
    }

    fn add_modules(&mut self, state: &mut State, offset: ArenaOffset) -> Option<()> {
        let list: &wire::Modules = state.context.arena.get(offset)?;
        let process = self.processes.get_mut(&ArenaOffset::load(&list.process))?;
        let loaded = list.loaded.iter().take(list.len.load(Relaxed) as usize);
        let loaded = loaded.map(|it| it.each_ref().map(|word| word.load(Relaxed)));
        process.listed.extend(loaded.map(|[file, bias]| (BinaryId(file as u32), Bias(bias))));
        if list.is_last.load(Relaxed) != 0 {
            let time_ns = state.clock.convert(list.time.load(Relaxed));
            let span = |id| Some(state.context.modules.get(id)?.analysis.span.clone());
            let loads = process.space.change(time_ns, std::mem::take(&mut process.listed), span);
            state.builder.trace().loads.extend(loads);
        }
        state.context.arena.free(offset, PAGE);
        Some(())
    }

    /// Runs `work` on a thread's reader, which is opened if the thread's ring is new.
    fn with_reader<T>(
        &mut self,
        State { context, clock, table, builder }: &mut State<'a>,
        offset: ArenaOffset,
        work: impl FnOnce(&mut RingReader<'a>, &mut Surroundings) -> T,
    ) -> Option<T> {
        let (thread, entry) = (self.threads.get_mut(&offset)?, table.threads.get(&offset)?);
        let (process, space) =
            (table.processes.get(&entry.process)?, &self.processes.get(&entry.process)?.space);
        if thread.reader.is_none() && thread.inherited.is_none() {
            thread.inherited = self.common.forks.remove(&entry.shared.fork.load(Relaxed));
        }
        let common = &mut self.common;
        let around = &mut Surroundings { common, clock, space, process: process.shared, builder };
        if thread.reader.is_none() {
            let ring = SharedRing::open(context.arena, ArenaOffset::load(&entry.shared.ring))?;
            let &TraceOptions { depth, min_duration, .. } = self.options;
            let filter = (depth.is_some() || !min_duration.is_zero())
                .then(|| CallFilter::new(depth, min_duration));
            let (writer, inherited) = (ChunkWriter::new(entry.id), thread.inherited.take());
            thread.reader =
                Some(RingReader::new(ring, writer, (filter, process.is_paused), inherited, around));
        }
        thread.reader.as_mut().map(|reader| work(reader, around))
    }

    /// Reads every ring, and sets the next poll by how full they were.
    fn drain_rings(&mut self, turn: &mut Turn<'_, 'a>) {
        const BUSY_POLL: Duration = Duration::from_micros(300);
        const IDLE_POLL: Duration = Duration::from_millis(50);
        let mut is_busy = false;
        for offset in self.threads.keys().copied().collect::<Vec<_>>() {
            if let Some(count @ 1..) =
                self.with_reader(turn.state, offset, |reader, _| reader.unread())
            {
                // Only now are the modules of all those events sure to have been announced.
                turn.catch_up(self);
                self.with_reader(turn.state, offset, |reader, around| {
                    is_busy |= count > reader.len() / 32;
                    reader.drain(count, around);
                });
            }
        }
        self.next_poll = if is_busy { BUSY_POLL } else { IDLE_POLL.min(2 * self.next_poll) };
    }

    /// A trace has no ticks to note a thread's new name. Reads the names of one process's threads,
    /// or else of the busy ones.
    fn read_thread_names(&self, state: &State, of_process: Option<ArenaOffset>) {
        for (offset, thread) in &self.threads {
            let Some(entry) = state.table.threads.get(offset) else { continue };
            let has_news = || thread.reader.as_ref().is_some_and(RingReader::has_news);
            if of_process.map_or_else(has_news, |process| process == entry.process)
                && let Some(process) =
                    state.table.processes.get(&entry.process).filter(|it| !it.has_ended)
                && let Some(stat) =
                    proc::stat(format!("{}/task/{}", process.pid, entry.shared.tid.load(Relaxed)))
            {
                entry.shared.name.set(stat.comm.bytes());
            }
        }
    }

    /// When and how the calls that a thread has left open end, unless the thread is unknown.
    fn ending_of(&mut self, state: &mut State, offset: ArenaOffset) -> Option<(u64, Event)> {
        let (entry, thread) = (state.table.threads.get(&offset)?, self.threads.get(&offset)?);
        let ended_at = state.table.processes.get(&entry.process)?.shared.ended_at.load(Acquire);
        Some(match (self.processes.get(&entry.process)?.replaced_ns, ended_at) {
            _ if entry.shared.retired.load(Relaxed) != 0 => (0, Event::Cut),
            (Some(time_ns), _) => (time_ns, Event::Unwind),
            (None, 1..) => (state.clock.convert(ended_at), Event::Cut),
            (None, 0) => {
                // The process was killed, which is what a flight recorder is for.
                self.batch.saves |= thread.reader.is_some();
                (state.clock.now_ns(), Event::Cut)
            }
        })
    }

    /// Why no call has been traced, if none has.
    fn why_empty(&self, state: &State) -> Option<String> {
        (self.common.sites.is_empty() && !state.table.is_all_paused())
            .then(|| why_no_calls(state.context, self.options))
    }
}

impl<'a> Probe<'a> for TraceProbe<'a> {
    fn process_started(&mut self, state: &mut State<'a>, offset: ArenaOffset) {
        let entry = &state.table.processes[&offset];
        let replaced = entry.predecessor.filter(|_| entry.parent.is_none());
        if let Some(replaced) = replaced.and_then(|offset| self.processes.get_mut(&offset)) {
            replaced.replaced_ns =
                Some(state.clock.since_start(entry.shared.started_ns.load(Relaxed)));
        }
        let space = AddressSpace::new(entry.id);
        self.processes
            .insert(offset, ProcessTrace { space, listed: Vec::new(), replaced_ns: None });
    }

    fn thread_started(&mut self, _: &mut State<'a>, thread: ArenaOffset) {
        self.threads.insert(thread, ThreadTrace::default());
    }

    fn pause_changing(&mut self, state: &mut State<'a>, process: ArenaOffset, is_paused: bool) {
        let now_ns = state.clock.now_ns();
        for (offset, _) in state.table.live_threads_of(process) {
            if let Some(reader) = self.threads.get_mut(&offset).and_then(|it| it.reader.as_mut()) {
                reader.set_paused(is_paused, now_ns);
            }
        }
    }

    fn thread_ending(&mut self, state: &mut State<'a>, offset: ArenaOffset) {
        if let Some((time_ns, how)) = self.ending_of(state, offset) {
            self.with_reader(state, offset, |reader, around| reader.end(time_ns, how, around));
        }
        let Some(reader) = self.threads.remove(&offset).and_then(|it| it.reader) else { return };
        let Mishaps { lost, waited_ns, has_fibers } = &mut self.mishaps;
        state.context.arena.check_amount(reader.lost);
        *lost = lost.saturating_add(reader.lost);
        *waited_ns = waited_ns.saturating_add(reader.ring.head.waited_ns.load(Relaxed));
        *has_fibers |= reader.balancer.has_parked;
        reader.free(state.context.arena);
    }

    fn forget(&mut self, _: &mut State<'a>, block: ArenaOffset) {
        self.processes.remove(&block);
    }

    fn take_block(&mut self, state: &mut State<'a>, block: ArenaOffset, kind: BlockKind) -> bool {
        (kind == BlockKind::Modules).then(|| self.add_modules(state, block)).is_some()
    }

    fn take_request(
        &mut self,
        turn: &mut Turn<'_, 'a>,
        request: ArenaOffset,
        kind: BlockKind,
    ) -> Option<Reply> {
        match kind {
            BlockKind::BeginRequest => Some(Reply::OnceWritten),
            BlockKind::EndRequest => {
                let request: &Request = turn.state.context.arena.get(request)?;
                turn.catch_up(self);
                self.read_thread_names(turn.state, Some(ArenaOffset::load(&request.address)));
                Some(Reply::Now)
            }
            _ => None,
        }
    }

    fn notice_requests(&mut self, state: &State<'a>) {
        let session = state.context.arena.session();
        self.requests_seen = session.asked.load(Acquire);
        self.batch.saves |= session.save_wanted.swap(0, Relaxed) != 0;
    }

    fn next_poll(&self) -> Duration {
        self.next_poll
    }

    fn read(&mut self, turn: &mut Turn<'_, 'a>, reading: Reading) {
        self.flush_ns = (reading != Reading::Routine).then(|| turn.state.clock.now_ns());
        if reading == Reading::Thorough {
            self.read_thread_names(turn.state, None);
        }
        self.drain_rings(turn);
    }

    fn is_awaited(&self) -> bool {
        self.requests_seen != self.requests_done || self.batch.saves
    }

    fn has_output(&self) -> bool {
        !self.common.sealed.is_empty()
    }

    fn add_to(&mut self, _: &mut State<'a>, checkpoint: &mut Checkpoint) {
        let mut chunks = std::mem::take(&mut self.common.sealed);
        if let Some(now_ns) = self.flush_ns.take() {
            let is_saved = self.is_awaited() || !checkpoint.awaited_by.is_empty();
            let readers = self.threads.values_mut().flat_map(|thread| &mut thread.reader);
            chunks.extend(readers.filter_map(|reader| reader.flush(now_ns, is_saved)));
            self.requests_done = self.requests_seen;
            checkpoint.batch = std::mem::take(&mut self.batch);
        }
        (checkpoint.batch.chunks, checkpoint.requests_done) = (chunks, self.requests_done);
    }

    fn hint(&self, state: &State<'a>) -> Option<String> {
        // Patched functions may only be waiting for the plans of large libraries.
        self.why_empty(state)
            .filter(|_| !has_patches(state.context))
            .map(|why| format!("No call has been traced so far: {why}."))
    }

    fn finish(&mut self, state: &mut State<'a>, _: Exit) {
        let why_empty = self.why_empty(state).filter(|_| !state.builder.is_empty());
        let empty =
            why_empty.map(|why| CaveatKind::Empty.says(format!("The trace is empty: {why}.")));
        let mishaps = self.mishaps.caveats(self.options, state.clock.now_ns());
        let remark = empty.or_else(|| little_own_code(state.context));
        remark.into_iter().chain(mishaps).for_each(|caveat| state.context.caveats.add(caveat));
        self.batch.calls = self.common.sites.calls();
    }
}
