//! The collector's part in a trace: draining the rings, and deciding when events go to the file.

mod balance;
mod clock;
mod lane;
mod notes;
mod sites;

pub use clock::{has_steady_cycles, measure_cycle};

use super::Collector;
use super::ledger::Ledger;
use crate::Trace;
use crate::linux::arena::Arena;
use crate::linux::{proc, server};
use balance::Balancer;
use clock::Clock;
use costscope_formats::recording::{ChunkWriter, Sealed};
use costscope_model::{CallFilter, Event, Exit, ProcessId, ThreadId};
use costscope_wire::{self as wire, PAGE, Request};
use lane::{Common, Lane, SharedRing, Surroundings};
use rustc_hash::FxHashMap;
use sites::{AddressSpace, Sites};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

/// What a checkpoint of a trace brings besides its rows.
#[derive(Default)]
pub struct Batch {
    pub chunks: Vec<Sealed>,
    /// Whether a flight recorder is to write what it holds.
    pub saves: bool,
    /// The offsets of the runtime's requests that wait for this to be written.
    pub awaited_by: Vec<u64>,
    /// In the last checkpoint: the entries of each site, before any were left out by depth or duration.
    pub calls: Vec<u64>,
}

struct Image<'a> {
    shared: &'a wire::Process,
    space: AddressSpace,
    /// A list of modules that is not complete yet.
    listed: Vec<(u32, u64)>,
    /// When `exec` put another in its place.
    replaced_ns: Option<u64>,
    is_paused: bool,
}

struct Thread<'a> {
    shared: &'a wire::Thread,
    id: ThreadId,
    image: u64,
    inherited: Option<Balancer>,
    /// Missing until its first event.
    lane: Option<Lane<'a>>,
}

pub struct Tracer<'a> {
    arena: &'a Arena,
    options: &'a Trace,
    common: Common,
    /// Both by their offsets in the arena. So a fork's parent comes before its child.
    images: FxHashMap<u64, Image<'a>>,
    threads: BTreeMap<u64, Thread<'a>>,
    batch: Batch,
    pause: Duration,
    /// The process that started the recorder, if the recorder did not start it, and how it has ended.
    attached_to: Option<u32>,
    attached_exit: Option<Exit>,
    /// The requests from outside that have been noticed, and those that have had a checkpoint.
    requests_seen: u32,
    pub requests_done: u32,
    lost: u64,
    waited_ns: u64,
    has_fibers: bool,
}

impl<'a> Tracer<'a> {
    /// Call this before the program runs.
    pub fn new(arena: &'a Arena, options: &'a Trace, attached_to: Option<u32>) -> Self {
        let session = arena.session();
        let clock =
            Clock::new(arena.settings.start_ns, session.tracing.counts_cycles.load(Relaxed) != 0);
        let common = Common {
            clock,
            sites: Sites::new(options.call_sites),
            forks: BTreeMap::new(),
            sealed: Vec::new(),
        };
        Self {
            arena,
            options,
            common,
            images: FxHashMap::default(),
            threads: BTreeMap::new(),
            batch: Batch::default(),
            pause: Duration::from_millis(1),
            attached_to,
            attached_exit: None,
            requests_seen: 0,
            requests_done: 0,
            lost: 0,
            waited_ns: 0,
            has_fibers: false,
        }
    }

    pub fn pause(&self) -> Duration {
        self.pause
    }

    pub fn has_calls(&self) -> bool {
        !self.common.sites.is_empty()
    }

    /// `replaced` is the image that this one is the `exec` of.
    pub fn add_image(
        &mut self,
        offset: u64,
        shared: &'a wire::Process,
        id: ProcessId,
        replaced: Option<u64>,
    ) {
        if let Some(replaced) = replaced.and_then(|offset| self.images.get_mut(&offset)) {
            replaced.replaced_ns =
                Some(self.common.clock.since_start(shared.started_ns.load(Relaxed)));
        }
        let (space, is_paused) = (AddressSpace::new(id), shared.began_paused.load(Relaxed) != 0);
        let image = Image { shared, space, listed: Vec::new(), replaced_ns: None, is_paused };
        self.images.insert(offset, image);
    }

    /// The image's rings must have been drained.
    pub fn set_paused(&mut self, offset: u64, is_paused: bool) -> Option<()> {
        self.images.get_mut(&offset)?.is_paused = is_paused;
        let now_ns = self.now_ns();
        let threads = self.threads.values_mut().filter(|thread| thread.image == offset);
        threads.flat_map(|thread| &mut thread.lane).for_each(|it| it.set_paused(is_paused, now_ns));
        Some(())
    }

    pub fn forget_image(&mut self, offset: u64) {
        self.images.remove(&offset);
    }

    pub fn add_thread(&mut self, offset: u64, shared: &'a wire::Thread, id: ThreadId, image: u64) {
        self.threads.insert(offset, Thread { shared, id, image, inherited: None, lane: None });
    }

    pub fn add_modules(&mut self, offset: u64, ledger: &mut Ledger) -> Option<()> {
        let list: &wire::Modules = self.arena.get(offset)?;
        let image = self.images.get_mut(&list.process.load(Relaxed))?;
        let loaded = list.loaded.iter().take(list.len.load(Relaxed) as usize);
        image
            .listed
            .extend(loaded.map(|[file, bias]| (file.load(Relaxed) as u32, bias.load(Relaxed))));
        if list.is_last.load(Relaxed) != 0 {
            let time_ns = self.common.clock.convert(list.time.load(Relaxed));
            image.space.change(time_ns, &std::mem::take(&mut image.listed), ledger);
        }
        self.arena.free(offset, PAGE);
        Some(())
    }

    /// Runs `work` on a thread's lane, which is opened if its ring is new.
    fn with_lane<T>(
        &mut self,
        offset: u64,
        ledger: &mut Ledger,
        work: impl FnOnce(&mut Lane<'a>, &mut Surroundings) -> T,
    ) -> Option<T> {
        let (thread, &Trace { depth, min_duration, .. }) =
            (self.threads.get_mut(&offset)?, self.options);
        let Image { shared: process, space, is_paused, .. } = self.images.get(&thread.image)?;
        if thread.lane.is_none() && thread.inherited.is_none() {
            thread.inherited = self.common.forks.remove(&thread.shared.fork.load(Relaxed));
        }
        let around = &mut Surroundings { common: &mut self.common, space, process, ledger };
        if thread.lane.is_none() {
            let ring = SharedRing::open(self.arena, thread.shared.ring.load(Acquire))?;
            let filter = (depth.is_some() || !min_duration.is_zero())
                .then(|| CallFilter::new(depth, min_duration));
            thread.lane = Some(Lane::new(
                ring,
                ChunkWriter::new(thread.id),
                (filter, *is_paused),
                thread.inherited.take(),
                around,
            ));
        }
        thread.lane.as_mut().map(|lane| work(lane, around))
    }

    /// The ring must have been drained since the thread or its process ended.
    pub fn end_thread(&mut self, offset: u64, ledger: &mut Ledger) -> Option<()> {
        let thread = self.threads.get(&offset)?;
        let (image, clock) = (self.images.get(&thread.image)?, &mut self.common.clock);
        let (time_ns, how) = match (image.replaced_ns, image.shared.ended_at.load(Acquire)) {
            _ if thread.shared.retired.load(Relaxed) != 0 => (0, Event::Cut),
            (Some(time_ns), _) => (time_ns, Event::Unwind),
            (None, ended_at @ 1..) => (clock.convert(ended_at), Event::Cut),
            (None, 0) => {
                self.batch.saves |= thread.lane.is_some();
                (clock.now_ns(), Event::Cut)
            }
        };
        self.with_lane(offset, ledger, |lane, around| lane.end(time_ns, how, around));
        let lane = self.threads.remove(&offset)?.lane?;
        self.arena.check_amount(lane.lost);
        self.lost = self.lost.saturating_add(lane.lost);
        self.waited_ns = self.waited_ns.saturating_add(lane.ring.head.waited_ns.load(Relaxed));
        self.has_fibers |= lane.balancer.has_parked;
        lane.free(self.arena);
        Some(())
    }

    /// Notes the requests that the next checkpoint will answer.
    pub fn notice_requests(&mut self) {
        let session = self.arena.session();
        self.requests_seen = session.asked.load(Acquire);
        self.batch.saves |= session.save_wanted.swap(0, Relaxed) != 0;
    }

    pub fn is_awaited(&self) -> bool {
        self.requests_seen != self.requests_done
            || self.batch.saves
            || !self.batch.awaited_by.is_empty()
    }

    pub fn has_chunks(&self) -> bool {
        !self.common.sealed.is_empty()
    }

    /// With `flush_ns`, a time before the last drain, the chunks that are not full end too.
    pub fn take_batch(&mut self, flush_ns: Option<u64>) -> Batch {
        let mut chunks = std::mem::take(&mut self.common.sealed);
        let Some(now_ns) = flush_ns else { return Batch { chunks, ..Batch::default() } };
        let is_saved = self.is_awaited();
        let lanes = self.threads.values_mut().flat_map(|thread| &mut thread.lane);
        chunks.extend(lanes.filter_map(|lane| lane.flush(now_ns, is_saved)));
        self.requests_done = self.requests_seen;
        Batch { chunks, ..std::mem::take(&mut self.batch) }
    }

    pub fn now_ns(&self) -> u64 {
        self.common.clock.now_ns()
    }

    /// Converts a time that the runtime took.
    pub fn time_ns(&mut self, time: u64) -> u64 {
        self.common.clock.convert(time)
    }

    pub fn calls(&self) -> Vec<u64> {
        self.common.sites.calls()
    }
}

impl Collector<'_> {
    /// Reads every ring, and sets the next pause by how full they were.
    pub(super) fn drain_rings(&mut self) -> Option<()> {
        const BUSY_PAUSE: Duration = Duration::from_micros(300);
        let mut is_busy = false;
        for offset in self.tracer.as_ref()?.threads.keys().copied().collect::<Vec<_>>() {
            let unread =
                self.tracer.as_mut()?.with_lane(offset, &mut self.ledger, |lane, _| lane.unread());
            if let Some(count @ 1..) = unread {
                // Only now are the modules of all those events sure to be on the list.
                self.take_announcements();
                self.tracer.as_mut()?.with_lane(offset, &mut self.ledger, |lane, around| {
                    is_busy |= count > lane.len() / 32;
                    lane.drain(count, around);
                });
            }
        }
        let pause = &mut self.tracer.as_mut()?.pause;
        *pause = if is_busy { BUSY_PAUSE } else { super::MAX_PAUSE.min(2 * *pause) };
        Some(())
    }

    /// A trace has no ticks to note a thread's new name. Reads those of one image, or of busy threads.
    pub(super) fn read_thread_names(&self, of_image: Option<u64>) -> Option<()> {
        for thread in self.tracer.as_ref()?.threads.values() {
            let is_wanted = |lane: &Lane| of_image.is_some() || lane.has_news();
            if of_image.is_none_or(|image| image == thread.image)
                && thread.lane.as_ref().map_or(of_image.is_some(), is_wanted)
                && let Some(image) = self.images.get(&thread.image).filter(|image| !image.ended)
                && let Some(status) =
                    proc::status(format!("{}/task/{}", image.pid, thread.shared.tid.load(Relaxed)))
            {
                thread.shared.name.set(status.name.bytes());
            }
        }
        Some(())
    }

    pub(super) fn trace_begins(&mut self, request: u64) {
        self.tracer.iter_mut().for_each(|tracer| tracer.batch.awaited_by.push(request));
    }

    /// The process that started the recorder is held until the file is complete.
    pub(super) fn traced_process_is_ending(&mut self, offset: u64) -> Option<()> {
        let request: &Request = self.arena.get(offset)?;
        let image = request.address.load(Relaxed);
        self.take_announcements();
        self.read_thread_names(Some(image));
        let tracer = self.tracer.as_mut()?;
        match tracer
            .images
            .get(&image)
            .filter(|_| tracer.attached_to == Some(request.pid.load(Relaxed)))
        {
            Some(image) => {
                tracer.attached_exit = Some(Exit::Code(image.shared.status.load(Relaxed) as u8));
                tracer.batch.awaited_by.push(offset);
            }
            None => server::answer(request, 0),
        }
        Some(())
    }

    /// How the process that started the recorder has ended, if it has.
    pub fn attached_exit(&mut self) -> Option<Exit> {
        let tracer = self.tracer.as_mut()?;
        let is_worth_a_look = tracer.is_awaited() || tracer.pause > Duration::from_millis(1);
        if is_worth_a_look && !proc::is_running(tracer.attached_to?) {
            tracer.attached_exit.get_or_insert(Exit::Signal(0));
        }
        tracer.attached_exit
    }

    pub fn attached_to(&self) -> Option<u32> {
        self.tracer.as_ref()?.attached_to
    }
}
