//! What the probe keeps of one process's heap between its censuses.

use super::gauge::Readings;
use super::schedule::is_worth_an_early_walk;
use super::sites::HeapSites;
use crate::arena::{ArenaOffset, Clock};
use crate::collect::probe::State;
use crate::collect::processes::ProcessEntry;
use costscope_model::{Census, HeapUpdate, Live, Occasion, Peak, Row};
use costscope_wire::MIN_WALKED_HIGH;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct ProcessHeap<'a> {
    pub sites: HeapSites<'a>,
    pub readings: Readings,
    pub has_exit_census: bool,
    /// The peak that the profile has.
    peak: Peak,
    /// The rows that the sums gave for the latest census with a snapshot, and its RSS.
    walked: Option<(Vec<Row>, u64)>,
    /// The most live bytes that a snapshot has had, and the flag that calls off the latest high's walk.
    walked_bytes: u64,
    high_is_needless: Arc<AtomicBool>,
    /// The live bytes that last ended a rest. No snapshot may have followed, as during a pause.
    outgrown_bytes: u64,
}

impl<'a> ProcessHeap<'a> {
    pub fn new(sites: HeapSites<'a>) -> Self {
        let (readings, has_exit_census, peak, walked, walked_bytes, high_is_needless) =
            Default::default();
        Self {
            sites,
            readings,
            has_exit_census,
            peak,
            walked,
            walked_bytes,
            high_is_needless,
            outgrown_bytes: 0,
        }
    }

    pub fn has_been_walked(&self) -> bool {
        self.walked.is_some()
    }

    /// Whether the process has the same blocks as at its last walk, and about as much in mappings.
    pub fn stands_still(&mut self, rss: u64) -> bool {
        const SLACK: u64 = 4 << 20;
        self.walked.as_ref().is_some_and(|(rows, before)| {
            rss < before + SLACK.max(before / 20) && *rows == self.sites.rows()
        })
    }

    /// Whether the heap has doubled. That is said once for each doubling.
    pub fn has_outgrown_walks(&mut self) -> bool {
        if !self.has_been_walked() {
            return false;
        }
        let Live { bytes, .. } = self.sites.rows().iter().map(|it| it.live).sum();
        let has_outgrown =
            is_worth_an_early_walk(bytes, self.walked_bytes.max(self.outgrown_bytes));
        if has_outgrown {
            self.outgrown_bytes = bytes;
        }
        has_outgrown
    }

    /// Notes a census that has a snapshot. Gives the flag that is set if its walk becomes needless.
    pub fn note_snapshot(&mut self, census: &Census) -> Arc<AtomicBool> {
        self.walked = Some((census.rows.clone(), census.resident.map_or(0, |it| it.bytes)));
        if census.total().bytes > self.walked_bytes {
            self.walked_bytes = census.total().bytes;
            std::mem::take(&mut self.high_is_needless).store(true, Relaxed);
        }
        if census.occasion == Occasion::High {
            self.high_is_needless.clone()
        } else {
            Arc::default()
        }
    }

    /// Tells the process how high its heap must have been for it to ask for a walk as it falls. Each
    /// snapshot costs a pause, so while the walker `is_busy` that takes half as much again.
    pub fn set_walk_level(&self, is_busy: bool) {
        let heap = self
            .sites
            .heap()
            .filter(|it| self.has_been_walked() && it.1.keeper.only_visits.load(Relaxed) == 0);
        let level =
            self.walked_bytes.saturating_add(self.walked_bytes / if is_busy { 2 } else { 50 });
        let level = if self.has_exit_census { 0 } else { MIN_WALKED_HIGH.max(level as i64) };
        heap.inspect(|(_, heap)| heap.walk_above.store(level, Relaxed));
    }

    pub fn note_peak(&mut self, state: &mut State, offset: ArenaOffset) -> Option<()> {
        let tallies: Vec<_> =
            state.table.live_threads_of(offset).map(|(_, it)| &it.shared.tally).collect();
        let peak = self.sites.peak(&tallies)?;
        if std::mem::replace(&mut self.peak, peak) != peak {
            state.builder.heap().peaks.push((state.table.processes.get(&offset)?.id, peak));
        }
        Some(())
    }

    /// Adds the new lifetimes and, if there is a new `high`, what was live then.
    pub fn add_history(
        &mut self,
        entry: &ProcessEntry,
        high: Option<u32>,
        clock: &Clock,
        update: &mut HeapUpdate,
    ) {
        let lifetimes = self.sites.new_lifetimes().into_iter().filter(|_| !entry.is_paused);
        update.lifetimes.extend(lifetimes.map(|(call, it)| (entry.id, call, it)));
        if let Some((time_ns, rows)) = high.and_then(|high| self.sites.rows_at(high)) {
            update.censuses.push(Census::plain(
                entry.id,
                clock.since_start(time_ns) / 1_000_000,
                Occasion::Peak,
                rows,
            ));
        }
    }
}
