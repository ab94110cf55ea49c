//! Giving each probe its turn, and deciding when a checkpoint is due.

use super::checkpoint::Checkpoint;
use super::probe::{Probe, Probes, Reading, Reply, State, Turn};
use super::processes::ProcessTable;
use super::profile_builder::ProfileBuilder;
use super::troubles;
use crate::arena::{self, ArenaOffset, Clock};
use crate::modules::Context;
use costscope_model::{CaveatKind, Exit};
use costscope_wire::{self as wire, BlockKind, Request};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// Well within the time that a thread takes to fill its ring of ticks.
const MAX_POLL: Duration = Duration::from_millis(50);

pub struct Collector<'a> {
    state: State<'a>,
    probes: Probes<'a>,
    /// The runtime's requests that wait for the next checkpoint to be written.
    awaited_by: Vec<ArenaOffset>,
    next_checkpoint: Instant,
}

impl<'a> Collector<'a> {
    /// `executing` brings the ids of processes that are about to run a program with the runtime.
    pub fn new(
        context: &'a Context,
        clock: Clock,
        executing: Receiver<u32>,
        probes: Probes<'a>,
    ) -> Self {
        const FIRST_CHECKPOINT: Duration = Duration::from_millis(200);
        let table = ProcessTable::new(context.arena, executing);
        let builder = ProfileBuilder::new(&context.modules, &context.scopes);
        Self {
            state: State { context, clock, table, builder },
            probes,
            awaited_by: Vec::new(),
            next_checkpoint: Instant::now() + FIRST_CHECKPOINT,
        }
    }

    fn each(&mut self, mut work: impl FnMut(&mut dyn Probe<'a>, &mut Turn<'_, 'a>)) {
        for index in 0..self.probes.len() {
            if let (before, [probe, after @ ..]) = self.probes.split_at_mut(index) {
                work(&mut **probe, &mut Turn { state: &mut self.state, others: [before, after] });
            }
        }
    }

    fn own_turn(&mut self) -> Turn<'_, 'a> {
        Turn { state: &mut self.state, others: [&mut self.probes, &mut []] }
    }

    /// Takes in all that the runtime has announced.
    pub fn catch_up(&mut self) {
        self.own_turn().catch_up(&mut ());
    }

    /// How long to wait before the next poll.
    pub fn next_poll(&self) -> Duration {
        self.probes.iter().map(|probe| probe.next_poll()).fold(MAX_POLL, Duration::min)
    }

    pub fn is_awaited(&self) -> bool {
        !self.awaited_by.is_empty() || self.probes.iter().any(|probe| probe.is_awaited())
    }

    /// Call this before looking whether the program has ended, so that whoever asks after its end
    /// gets the last checkpoint.
    pub fn notice_requests(&mut self) {
        self.each(|probe, turn| probe.notice_requests(turn.state));
    }

    /// With `holds`, the asker waits until the next checkpoint is written.
    pub fn take_request(&mut self, offset: ArenaOffset, kind: BlockKind, holds: bool) {
        let arena = self.state.context.arena;
        let Some(request) = arena.get::<Request>(offset) else { return };
        let mut reply = None;
        if kind == BlockKind::PauseRequest {
            self.change_pause(ArenaOffset::load(&request.address));
            reply = Some(Reply::Now);
        }
        self.each(|probe, turn| reply = reply.or_else(|| probe.take_request(turn, offset, kind)));
        // If no probe wants it, a stray write has changed the runtime's settings.
        arena.check(reply.is_some());
        match reply.unwrap_or(Reply::Now) {
            Reply::Now if !holds => arena::answer(request, 0),
            Reply::Now | Reply::OnceWritten => self.awaited_by.push(offset),
            Reply::ByProbe => {}
        }
    }

    /// The asking thread waits, so its counts are exactly those up to its call.
    fn change_pause(&mut self, process: ArenaOffset) {
        self.catch_up();
        self.each(|probe, turn| probe.read(turn, Reading::Routine));
        if let Some(shared) = self.state.context.arena.get::<wire::Process>(process) {
            let is_paused = shared.is_paused.load(Relaxed) != 0;
            self.each(|probe, turn| probe.pause_changing(turn.state, process, is_paused));
            self.state.table.set_paused(process, is_paused);
        }
    }

    /// Catches up with the program, and returns a checkpoint if one is due.
    pub fn poll(&mut self) -> Option<Checkpoint> {
        const CHECKPOINTS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3));
        let is_time = Instant::now() >= self.next_checkpoint;
        // Whoever is gone by now has announced all of its threads.
        let gone = self.state.table.gone_processes();
        self.catch_up();
        for process in gone {
            self.each(|probe, turn| probe.process_gone(turn, process));
            self.own_turn().end_process(&mut (), process);
        }
        self.each(|probe, turn| probe.act(turn));

        let (started, is_due) = (Instant::now(), is_time || self.is_awaited());
        self.read(if is_due { Reading::Thorough } else { Reading::Routine });
        while let Some(block) = self.state.table.take_expired() {
            self.each(|probe, turn| probe.forget(turn.state, block));
            self.state.table.free(block);
        }
        let has_output = self.probes.iter().any(|probe| probe.has_output());
        let checkpoint = (is_due || has_output).then(|| self.checkpoint());
        if is_due {
            self.next_checkpoint =
                Instant::now() + (50 * started.elapsed()).clamp(CHECKPOINTS.0, CHECKPOINTS.1);
        }
        checkpoint
    }

    fn read(&mut self, reading: Reading) {
        // A thread that had finished before the reading has nothing left after it.
        let mut ending = self.state.table.finished_threads();
        self.each(|probe, turn| probe.read(turn, reading));
        if reading == Reading::Last {
            ending = self.state.table.live_threads().map(|(offset, _)| offset).collect();
        }
        for thread in ending {
            self.each(|probe, turn| probe.thread_ending(turn.state, thread));
            self.state.table.end_thread(thread);
        }
    }

    fn checkpoint(&mut self) -> Checkpoint {
        let Context { arena, caveats, .. } = self.state.context;
        troubles::caveats(self.state.context).for_each(|caveat| caveats.add(caveat));
        let mut checkpoint = self.state.builder.take(arena.elapsed_ms());
        checkpoint.awaited_by = std::mem::take(&mut self.awaited_by);
        self.each(|probe, turn| probe.add_to(turn.state, &mut checkpoint));
        checkpoint
    }

    /// As [`ProcessTable::still_running`].
    pub fn still_running(&mut self, after: Duration, held: Option<u32>) -> usize {
        self.state.table.still_running(after, held)
    }

    pub fn hint(&self) -> Option<String> {
        self.probes.iter().find_map(|probe| probe.hint(&self.state))
    }

    /// Lets the probes start their last work.
    pub fn wind_down(&mut self) {
        self.catch_up();
        self.each(|probe, turn| probe.wind_down(turn));
    }

    /// Whether any probe's last work goes on.
    pub fn is_busy(&mut self) -> bool {
        let mut is_busy = false;
        self.each(|probe, turn| is_busy |= probe.is_busy(turn.state));
        is_busy
    }

    pub fn abandon(&mut self) {
        self.each(|probe, _| probe.abandon());
    }

    /// The last checkpoint, of a run that `ended` with `left` processes still running.
    pub fn finish(mut self, exit: Exit, left: usize, ended: Instant) -> Checkpoint {
        self.catch_up();
        self.read(Reading::Last);
        let Context { caveats, selector, .. } = self.state.context;
        if left > 0 {
            caveats.add(CaveatKind::StillRunning.says(
                "Some processes were still running when the recording ended, so their counts stop there. To wait longer, use --linger SECS.",
            ));
        }
        if self.state.builder.is_empty() {
            caveats.add(CaveatKind::UnprofiledProcess.says(
                "The profile is empty: the program ended before the profiler was loaded, or its loader ignores LD_PRELOAD.",
            ));
        }
        if self.state.table.is_all_paused() {
            caveats.add(CaveatKind::UnprofiledProcess.says(
                "Nothing was recorded: --paused was given, and the program never called resume().",
            ));
        } else if self.state.table.has_paused {
            caveats.add(CaveatKind::Paused.says(
                "The program paused the recording at times. Entries, allocation and time are those of the rest.",
            ));
        }
        self.each(|probe, turn| probe.finish(turn.state, exit));
        selector.unused_patterns().for_each(|caveat| caveats.add(caveat));
        self.notice_requests();
        let mut checkpoint = self.checkpoint();
        let update = &mut checkpoint.update;
        update.elapsed_ms = update.elapsed_ms.saturating_sub(ended.elapsed().as_millis() as u64);
        update.exit = Some(exit);
        checkpoint
    }
}
