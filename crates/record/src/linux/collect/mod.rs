//! Reading what the runtime has counted, while the program runs and after it has gone.

mod census;
mod ledger;
mod requests;
mod sites;
mod tasks;
mod thread;
mod throttle;
mod trace;
mod troubles;

pub use census::Schedule;
pub use ledger::{Centre, Checkpoint};
pub use trace::{Batch, Tracer, has_steady_cycles, measure_cycle};

use super::arena::{Arena, text_of};
use super::catalogue::Catalogue;
use super::proc::is_running;
use costscope_model::{Exit, Occasion, Peak, Process, ProcessId};
use costscope_wire::{self as wire, BlockKind, PAGE};
use ledger::Ledger;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Pid, test_kill_process};
use sites::Sites;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};
use tasks::Tasks;
use thread::Thread;
use throttle::Throttle;
use troubles::{DAMAGE, TROUBLES};

/// Well within the time that a thread takes to fill its ring of ticks.
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// How long the blocks of the dead are kept, for children that have yet to read or refer to them.
const GRACE: Duration = Duration::from_millis(500);

/// A process image.
struct Image<'a> {
    id: ProcessId,
    /// 0 if unknown. Such an image counts as running until the end.
    pid: u32,
    command: Vec<String>,
    ended: bool,
    is_paused: bool,
    sites: Sites<'a>,
    /// How many of its threads have not ended.
    threads: usize,
    /// As last recorded.
    peak: Peak,
    has_exit_census: bool,
    was_walked: bool,
}

pub struct Collector<'a> {
    arena: &'a Arena,
    catalogue: &'a Catalogue<'a>,
    ledger: Ledger<'a>,
    /// Both by their offsets in the arena.
    images: FxHashMap<u64, Image<'a>>,
    threads: BTreeMap<u64, Thread<'a>>,
    /// The offset of each process's latest image.
    latest: FxHashMap<u32, u64>,
    /// Processes that have been promised the runtime and have not announced themselves yet.
    expected: FxHashSet<u32>,
    forks_seen: u32,
    /// Whether any process has paused or resumed, and whether any has resumed.
    has_paused: bool,
    has_resumed: bool,
    /// The offsets of ended images and threads, oldest first.
    dead: VecDeque<(Instant, u64)>,
    /// Keepers that have yet to end, each with a freed page that it brings back by looking at it.
    dismissed: Vec<(u32, u64)>,
    throttle: Option<Throttle>,
    /// Missing without `--heap`.
    schedule: Option<Schedule>,
    /// Missing unless this is a trace.
    tracer: Option<Tracer<'a>>,
    tasks: Option<Tasks<'a>>,
    next_checkpoint: Instant,
}

/// A wrong yes would free memory that is in use. `/proc` can hide a process, and `kill` cannot see
/// one if `/proc` is that of another PID namespace, so both must agree.
fn is_gone(pid: u32) -> bool {
    Pid::from_raw(pid as i32 & i32::MAX)
        .is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
        && !std::path::Path::new(&format!("/proc/{pid}")).exists()
}

impl<'a> Collector<'a> {
    pub fn new(
        arena: &'a Arena,
        catalogue: &'a Catalogue,
        light: bool,
        schedule: Option<Schedule>,
        tracer: Option<Tracer<'a>>,
    ) -> Self {
        const FIRST_CHECKPOINT: Duration = Duration::from_millis(200);
        Self {
            arena,
            catalogue,
            ledger: Ledger::new(catalogue, arena.settings.tick_ns),
            images: FxHashMap::default(),
            threads: BTreeMap::new(),
            latest: FxHashMap::default(),
            expected: FxHashSet::default(),
            forks_seen: 0,
            has_paused: false,
            has_resumed: false,
            dead: VecDeque::new(),
            dismissed: Vec::new(),
            throttle: light.then(Throttle::new),
            schedule,
            tracer,
            tasks: Tasks::new(arena, catalogue),
            next_checkpoint: Instant::now() + FIRST_CHECKPOINT,
        }
    }

    /// How long to wait before the next poll.
    pub fn pause(&self) -> Duration {
        let pauses = [
            self.throttle.as_ref().map(Throttle::pause),
            self.schedule.as_ref().and_then(Schedule::pause),
            self.tracer.as_ref().map(Tracer::pause),
        ];
        pauses.into_iter().flatten().fold(MAX_PAUSE, Duration::min)
    }

    /// Call this before looking whether the program has ended, so that whoever asks after its end
    /// gets the last checkpoint.
    pub fn notice_requests(&mut self) {
        self.tracer.iter_mut().for_each(Tracer::notice_requests);
    }

    /// Catches up with the program, and returns a checkpoint if one is due.
    pub fn poll(&mut self) -> Option<Checkpoint> {
        const CHECKPOINTS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3));
        let started = Instant::now();
        self.expected.extend(self.catalogue.take_expected_processes());
        self.expected.retain(|&pid| !is_gone(pid));
        // Whoever is gone by now has announced all of its threads.
        let gone: Vec<_> = self
            .latest
            .iter()
            .filter(|&(&pid, _)| is_gone(pid))
            .map(|(_, &offset)| offset)
            .collect();
        self.take_announcements();
        for offset in gone {
            self.census_of(offset, Occasion::Exit);
            self.end_image(offset);
        }
        let is_awaited = self.take_censuses().unwrap_or(false)
            || self.tracer.as_ref().is_some_and(Tracer::is_awaited);

        let (started, is_due) = (Instant::now(), is_awaited || started >= self.next_checkpoint);
        let throttling = self.throttle.as_ref().is_some_and(|throttle| throttle.pause().is_zero());
        let flush_ns = self.tracer.as_ref().filter(|_| is_due).map(Tracer::now_ns);
        if is_due {
            self.read_thread_names(None);
        }
        self.read_threads(is_due || throttling, false);
        if let Some(throttle) = self.throttle.as_mut().filter(|_| throttling) {
            throttle.review(&mut self.ledger, self.arena.session(), started);
        }
        self.free_the_dead();
        let has_chunks = self.tracer.as_ref().is_some_and(Tracer::has_chunks);
        let checkpoint = (is_due || has_chunks).then(|| self.checkpoint(flush_ns));
        if is_due {
            self.next_checkpoint =
                Instant::now() + (50 * started.elapsed()).clamp(CHECKPOINTS.0, CHECKPOINTS.1);
        }
        checkpoint
    }

    fn take_announcements(&mut self) {
        for (offset, kind) in self.arena.drain(&self.arena.session().announced) {
            match (kind, &mut self.tracer) {
                (BlockKind::Process, _) => _ = self.add_image(offset),
                (BlockKind::Thread, _) => _ = self.add_thread(offset),
                (BlockKind::Mark, _) => _ = self.add_mark(offset),
                (BlockKind::Modules, Some(tracer)) => {
                    _ = tracer.add_modules(offset, &mut self.ledger)
                }
                _ => _ = self.arena.check(false),
            }
        }
    }

    /// The runtime announces no block twice.
    fn new_block<T: wire::Plain>(&self, offset: u64) -> Option<&'a T> {
        let is_known = self.images.contains_key(&offset) || self.threads.contains_key(&offset);
        self.arena.get(offset).filter(|_| self.arena.check(!is_known))
    }

    fn add_image(&mut self, offset: u64) -> Option<()> {
        let shared: &wire::Process = self.new_block(offset)?;
        let (pid, forked_from) = (shared.pid.load(Relaxed), shared.forked_from.load(Relaxed));
        let command: Vec<String> = if forked_from == 0 {
            let text = text_of(&shared.command);
            self.expected.remove(&pid);
            text.split_terminator('\0').map(String::from).collect()
        } else {
            self.forks_seen = self.forks_seen.wrapping_add(1);
            self.images.get(&forked_from).map(|parent| parent.command.clone()).unwrap_or_default()
        };
        let id = self.ledger.add_process(Process {
            pid,
            parent_pid: shared.parent_pid.load(Relaxed),
            command: command.clone(),
        });
        self.read_sites(forked_from);
        let sites =
            Sites::new(self.arena, shared, self.images.get(&forked_from).map(|it| &it.sites));
        let (peak, has_exit_census, was_walked) = Default::default();
        let image = Image {
            id,
            pid,
            command,
            ended: false,
            is_paused: shared.began_paused.load(Relaxed) != 0,
            sites,
            threads: 0,
            peak,
            has_exit_census,
            was_walked,
        };
        self.images.insert(offset, image);
        let replaced = self.latest.get(&pid).copied().filter(|_| forked_from == 0);
        self.tracer.iter_mut().for_each(|tracer| tracer.add_image(offset, shared, id, replaced));
        if pid != 0 {
            self.latest
                .get(&pid)
                .copied()
                .into_iter()
                .for_each(|replaced| self.end_image(replaced));
            self.latest.insert(pid, offset);
        }
        Some(())
    }

    fn add_thread(&mut self, offset: u64) -> Option<()> {
        let shared: &wire::Thread = self.new_block(offset)?;
        let image = shared.process.load(Relaxed);
        let Image { id: process, sites, threads, is_paused, .. } = self.images.get_mut(&image)?;
        *threads += 1;
        sites.note_threads(*threads);
        let (starter, node) =
            (shared.origin_thread.load(Relaxed), shared.origin_node.load(Relaxed));
        let mut starter = self.threads.get_mut(&starter);
        let origin = starter.as_mut().and_then(|it| it.origin_for(node, &mut self.ledger));
        let mut thread = Thread::new(self.arena, shared, image, *process, origin, &mut self.ledger);
        thread.is_paused = *is_paused;
        if let Some(starter) = starter.filter(|_| self.schedule.is_some()) {
            let started_from = origin.filter(|_| node != 0).map(|(_, call)| call);
            thread.base =
                started_from.map_or(starter.base, |call| self.ledger.join(starter.base, call));
        }
        self.tracer
            .iter_mut()
            .for_each(|tracer| tracer.add_thread(offset, shared, thread.id, image));
        self.threads.insert(offset, thread);
        Some(())
    }

    fn end_image(&mut self, offset: u64) {
        self.note_peak(offset);
        if let Some(image) = self.images.get_mut(&offset).filter(|image| !image.ended) {
            image.ended = true;
            self.latest.remove(&image.pid);
            self.dead.push_back((Instant::now(), offset));
        }
    }

    fn read_threads(&mut self, with_counts: bool, all_end: bool) {
        let has_ended = |thread: &Thread| {
            thread.shared.retired.load(Acquire) != 0
                || self.images.get(&thread.image).is_none_or(|image| image.ended)
        };
        let ending = self.threads.iter().filter(|(_, thread)| !thread.ended && has_ended(thread));
        let ending: Vec<u64> = ending.map(|(&offset, _)| offset).collect();
        self.drain_rings();
        self.tasks.iter_mut().for_each(|tasks| tasks.drain(all_end));
        let now_ms = self.arena.elapsed_ms();
        for (&offset, thread) in self.threads.iter_mut().filter(|(_, thread)| !thread.ended) {
            let ends = all_end || ending.binary_search(&offset).is_ok();
            thread.read_ticks(&mut self.ledger, now_ms);
            if with_counts || ends {
                thread.read_counts(&mut self.ledger);
            }
            if ends {
                if let Some(image) = self.images.get_mut(&thread.image) {
                    thread.read_sites(&mut image.sites, &mut self.ledger);
                    image.sites.adopt(std::mem::take(&mut thread.sites));
                    image.threads -= 1;
                }
                thread.end(&mut self.ledger, now_ms);
                self.tracer.as_mut().and_then(|tracer| tracer.end_thread(offset, &mut self.ledger));
                self.dead.push_back((Instant::now(), offset));
            }
        }
    }

    fn free_the_dead(&mut self) {
        let ended = self.dismissed.extract_if(.., |&mut (keeper, _)| !is_running(keeper));
        ended.for_each(|(_, offset)| self.arena.free(offset, PAGE));
        while let Some(&(_, offset)) =
            self.dead.front().filter(|(since, _)| since.elapsed() > GRACE)
        {
            self.dead.pop_front();
            if let Some(thread) = self.threads.remove(&offset) {
                thread.free(offset);
            } else if let Some(image) = self.images.remove(&offset) {
                self.dismissed.extend(image.sites.free());
                self.tracer.iter_mut().for_each(|tracer| tracer.forget_image(offset));
                self.arena.free(offset, PAGE);
            }
        }
    }

    /// How many processes still run, some time `after` the program itself has ended.
    pub fn processes_left(&self, after: Duration) -> usize {
        // A fork that failed is never announced.
        const MAX_FORK_TIME: Duration = Duration::from_millis(500);
        let forking = self.arena.session().forks_begun.load(Relaxed) > self.forks_seen
            && after < MAX_FORK_TIME;
        let pids: FxHashSet<_> = self.latest.keys().chain(&self.expected).collect();
        // A program that has started the recorder waits for it at its exit.
        let is_left = |pid: u32| Some(pid) != self.attached_to() && is_running(pid);
        let running = pids.into_iter().filter(|&&pid| is_left(pid)).count();
        // Whatever a process did just before it went is in these lists by now.
        let news = !self.arena.session().announced.is_empty() || self.catalogue.expects_processes();
        running.max(usize::from(forking || news))
    }

    /// Whether no process is left, once all news is in.
    pub fn is_deserted(&mut self, after: Duration) -> bool {
        self.expected.extend(self.catalogue.take_expected_processes());
        self.take_announcements();
        self.processes_left(after) == 0
    }

    fn checkpoint(&mut self, flush_ns: Option<u64>) -> Checkpoint {
        for (_, note) in
            TROUBLES.into_iter().filter(|&(trouble, _)| self.arena.session().has(trouble))
        {
            self.catalogue.note(note.into());
        }
        if self.arena.is_damaged() {
            self.catalogue.note(DAMAGE.into());
        }
        let batch =
            self.tracer.as_mut().map(|tracer| tracer.take_batch(flush_ns)).unwrap_or_default();
        let requests_done = (self.schedule.as_ref().map(|schedule| schedule.requests_done))
            .or(self.tracer.as_ref().map(|tracer| tracer.requests_done))
            .unwrap_or(0);
        let mut checkpoint = self.ledger.take(self.arena.elapsed_ms());
        self.tasks.iter_mut().for_each(|tasks| tasks.add_to(&mut checkpoint.update));
        Checkpoint { requests_done, batch, ..checkpoint }
    }

    /// The last checkpoint, of a run that `ended` with `left` processes still running.
    pub fn finish(mut self, exit: Exit, left: usize, ended: Instant) -> Checkpoint {
        self.take_announcements();
        self.read_threads(true, true);
        let note = |note: &str| self.catalogue.note(note.into());
        if left > 0 {
            note(
                "Some processes were still running when the recording ended, so their counts stop there. To wait longer, use --linger SECS.",
            );
        }
        if self.ledger.is_empty() {
            note(
                "The profile is empty: the program ended before the profiler was loaded, or its loader ignores LD_PRELOAD.",
            );
        } else if let Some(why) = self.why_no_calls() {
            note(&format!("The trace is empty: {why}."));
        } else if self.catalogue.selector.picks_exported_only() && !self.ledger.has_entries() {
            note(
                "No exported function ran. An executable exports its functions only if it is linked with -rdynamic.",
            );
        }
        self.tasks.iter_mut().for_each(|tasks| tasks.finish(exit));
        self.pause_note().into_iter().for_each(note);
        self.catalogue.selector.unused_patterns(self.tracer.is_some()).for_each(|text| note(&text));
        self.tracer.iter().for_each(|tracer| tracer.add_notes(self.catalogue));
        self.notice_requests();
        let mut checkpoint = self.checkpoint(self.tracer.as_ref().map(Tracer::now_ns));
        checkpoint.batch.calls = self.tracer.as_ref().map(Tracer::calls).unwrap_or_default();
        let update = &mut checkpoint.update;
        update.elapsed_ms = update.elapsed_ms.saturating_sub(ended.elapsed().as_millis() as u64);
        update.exit = Some(exit);
        checkpoint
    }
}
