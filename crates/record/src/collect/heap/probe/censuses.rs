//! Taking a census of a process, with a snapshot for the walk if one is due.

use super::HeapProbe;
use crate::arena::ArenaOffset;
use crate::collect::heap::attached;
use crate::collect::heap::snapshot::{self, Snapshot, Subject};
use crate::collect::heap::walker::{Job, Source};
use crate::collect::probe::{State, Turn};
use crate::collect::processes::ProcessEntry;
use costscope_inspect::{ThreadState, proc};
use costscope_model::{Census, Occasion};
use std::sync::atomic::Ordering::Relaxed;

impl<'a> HeapProbe<'a> {
    /// A timed census gets a walk only if it `may_walk` and, where walks are paced, the heap has changed.
    pub(super) fn census_of_all(
        &mut self,
        turn: &mut Turn<'_, 'a>,
        occasion: Occasion,
        may_walk: bool,
    ) {
        for offset in self.live_processes(turn.state) {
            let Some(&ProcessEntry { pid, live_threads, is_paused, .. }) =
                turn.state.table.processes.get(&offset)
            else {
                continue;
            };
            // A process that has been killed gets its last census once it is gone. One with no thread
            // is still being patched, and has no blocks of its own.
            let is_timed = occasion == Occasion::Timer;
            if (pid == 0 || proc::is_running(pid)) && live_threads > 0 && !(is_timed && is_paused) {
                let is_paced = is_timed && self.is_paced;
                let wants_walk =
                    may_walk && !(is_paced && self.stands_still(turn.state, offset, pid));
                self.census_of(turn, offset, occasion, wants_walk);
            }
        }
    }

    /// Whether a walk is due even while the schedule rests, as after a first one that had to read the debug info.
    pub(super) fn has_outgrown_walks(&mut self, state: &mut State) -> bool {
        self.live_processes(state).into_iter().any(|offset| {
            self.read_sites(state, offset);
            self.processes.get_mut(&offset).is_some_and(|it| it.has_outgrown_walks())
        })
    }

    fn stands_still(&mut self, state: &mut State, offset: ArenaOffset, pid: u32) -> bool {
        self.read_sites(state, offset);
        let rss = proc::memory(pid).map_or(0, |it| it.1);
        self.processes.get_mut(&offset).is_some_and(|it| it.stands_still(rss))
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
        if occasion == Occasion::Exit && !is_running && process.has_been_walked() {
            return None;
        }
        let threads = table.threads.values().filter(|it| it.process == offset).map(|it| it.shared);
        let (heap_offset, heap) = process.sites.heap()?;
        let subject = Subject {
            pid: is_running.then_some(pid),
            session: context.arena.session(),
            heap_offset,
            heap,
            threads: threads.filter(|it| it.retired.load(Relaxed) == 0).collect(),
        };
        let failed = |why: &snapshot::Failure| _ = why.caveat().map(|it| context.caveats.add(it));
        let mut snapshot = Snapshot::take(&subject, context.arena.session().cycle_ns.load(Relaxed))
            .inspect_err(failed)
            .ok()?;
        let exiting = snapshot
            .threads
            .iter_mut()
            .filter(|it| it.waits_for_profiler && occasion == Occasion::Exit);
        exiting.for_each(ThreadState::drop_scratch_registers);
        Some(snapshot)
    }

    pub(super) fn census_of(
        &mut self,
        turn: &mut Turn<'_, 'a>,
        offset: ArenaOffset,
        occasion: Occasion,
        wants_walk: bool,
    ) -> Option<()> {
        self.processes.get(&offset).filter(|process| !process.has_exit_census)?;
        if self.is_attached {
            return wants_walk.then(|| self.census_after_attach(turn.state, offset, occasion))?;
        }
        let snapshot = wants_walk.then(|| self.snapshot_of(turn, offset, occasion)).flatten();
        let time_ms = turn.state.context.arena.elapsed_ms();
        if snapshot.is_some() {
            turn.catch_up(self);
        }
        let state = &mut *turn.state;
        self.read_sites(state, offset);
        let (entry, process) =
            (state.table.processes.get(&offset)?, self.processes.get_mut(&offset)?);
        let mut census = Census {
            number: self.taken,
            ..Census::plain(entry.id, time_ms, occasion, process.sites.rows())
        };
        self.gauge.fill_in(
            &mut census,
            (entry.pid, &process.sites),
            &mut process.readings,
            self.is_gauged,
        );
        self.taken += 1;
        process.has_exit_census = occasion == Occasion::Exit;
        snapshot.as_ref().inspect(|snapshot| self.gaps.note(&census, &snapshot.threads));
        let is_needless =
            snapshot.as_ref().map(|_| process.note_snapshot(&census)).unwrap_or_default();
        // One that has failed to get a snapshot goes through the walker too, so that the last stays last.
        process.note_peak(state, offset);
        if wants_walk && self.walker.is_some() {
            let source = Source::Snapshot(snapshot, is_needless, self.sites_of(state, offset));
            self.walker.as_mut()?.send(Job { census, source });
        } else {
            state.builder.heap().censuses.push(census);
        }
        Some(())
    }

    /// The runtime's sums lack the older blocks, so only the walker can take a census, and there is no peak.
    fn census_after_attach(
        &mut self,
        state: &mut State,
        offset: ArenaOffset,
        occasion: Occasion,
    ) -> Option<()> {
        self.read_sites(state, offset);
        let (entry, process) =
            (state.table.processes.get(&offset)?, self.processes.get_mut(&offset)?);
        process.has_exit_census = occasion == Occasion::Exit;
        let plain = Census::plain(
            entry.id,
            state.context.arena.elapsed_ms(),
            occasion,
            process.sites.rows(),
        );
        let (private, earlier) =
            (process.sites.heap()?.1.private.load(Relaxed), state.builder.before_attach());
        let source =
            Source::Attached(offset, attached::Subject { pid: entry.pid, private, earlier });
        self.walker.as_mut()?.send(Job { census: Census { number: self.taken, ..plain }, source });
        self.taken += 1;
        Some(())
    }
}
