//! When censuses are taken, and of what.

use super::Collector;
use crate::linux::proc;
use crate::linux::retainers::{Job, Snapshot, Subject, Walked};
use crate::linux::server;
use costscope_model::{Census, Occasion, Resident};
use costscope_wire::{PAGE, Request};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

/// Each snapshot keeps a copy of what the program changes, so programs wait once there are this many.
const MAX_WALKS: usize = 16;

pub struct Schedule {
    interval: Option<Duration>,
    next: Instant,
    next_sweep: Instant,
    taken: u64,
    /// Missing without `--retainers`.
    walker: Option<Sender<Job>>,
    calls_sent: usize,
    walking: usize,
    /// The offsets of the requests of processes that wait for a census.
    waiting: VecDeque<(u64, Occasion)>,
    /// The requests from outside that have had their census, and those whose walks are done too.
    requests_taken: u32,
    pub requests_done: u32,
}

impl Schedule {
    pub fn new(interval: Option<Duration>, walker: Option<Sender<Job>>) -> Self {
        let now = Instant::now();
        Self {
            interval: interval.filter(|&interval| now.checked_add(interval).is_some()),
            next: now.checked_add(interval.unwrap_or_default()).unwrap_or(now),
            next_sweep: now,
            taken: 0,
            walker,
            calls_sent: 0,
            walking: 0,
            waiting: VecDeque::new(),
            requests_taken: 0,
            requests_done: 0,
        }
    }

    pub fn queue(&mut self, request: u64, occasion: Occasion) {
        self.waiting.push_back((request, occasion));
    }

    pub fn pause(&self) -> Option<Duration> {
        self.interval.map(|_| self.next.saturating_duration_since(Instant::now()))
    }
}

impl Collector<'_> {
    pub fn add_walk(&mut self, Walked { census, names }: Walked) {
        self.schedule.iter_mut().for_each(|schedule| schedule.walking -= 1);
        self.ledger.heap().names.append(names);
        self.ledger.heap().censuses.push(census);
    }

    /// Takes those that are due, and says whether someone now waits for a checkpoint.
    pub(super) fn take_censuses(&mut self) -> Option<bool> {
        const SWEEPS: Duration = Duration::from_secs(1);
        while let Some((offset, occasion)) = self
            .schedule
            .as_mut()
            .filter(|it| it.walking < MAX_WALKS)
            .and_then(|it| it.waiting.pop_front())
        {
            if let Some(request) = self.arena.get::<Request>(offset) {
                self.census_of(request.address.load(Relaxed), occasion);
                server::answer(request, 0);
            }
        }
        let (schedule, now) = (self.schedule.as_mut()?, Instant::now());
        if now >= schedule.next_sweep {
            schedule.next_sweep = now + SWEEPS;
            self.images.values_mut().for_each(|image| image.sites.sweep());
        }
        let asked = self.arena.session().asked.load(Relaxed);
        let is_idle = schedule.walking == 0;
        let is_due = schedule.interval.is_some() && now >= schedule.next;
        if asked != schedule.requests_taken && is_idle {
            schedule.requests_taken = asked;
            self.census_of_all(Occasion::Request);
        } else if is_due && is_idle {
            self.census_of_all(Occasion::Timer);
        }
        let schedule = self.schedule.as_mut()?;
        if let Some(interval) = schedule.interval.filter(|_| is_due) {
            // Those that fell due in the meantime are skipped.
            let behind = schedule.next.elapsed().as_nanos() % interval.as_nanos().max(1);
            schedule.next = Instant::now() + (interval - Duration::from_nanos(behind as u64));
        }
        let done =
            if schedule.walking == 0 { schedule.requests_taken } else { schedule.requests_done };
        Some(std::mem::replace(&mut schedule.requests_done, done) != done)
    }

    fn live_images(&self) -> Vec<u64> {
        let live = self.images.iter().filter(|(_, image)| !image.ended && !image.has_exit_census);
        let mut offsets: Vec<u64> = live.map(|(&offset, _)| offset).collect();
        offsets.sort_unstable();
        offsets
    }

    fn census_of_all(&mut self, occasion: Occasion) {
        for offset in self.live_images() {
            // One that has been killed gets its last census once it is gone.
            let image = self.images.get(&offset);
            let image = image.filter(|it| !it.is_paused || occasion != Occasion::Timer);
            if image.is_some_and(|it| it.pid == 0 || proc::is_running(it.pid)) {
                self.census_of(offset, occasion);
            }
        }
    }

    /// Gives each process that is left a census, as the recording ends.
    pub fn take_last_censuses(&mut self) {
        self.take_announcements();
        self.census_of_all(Occasion::Request);
        for offset in self.live_images() {
            if self.images.get(&offset).is_some_and(|it| it.pid != 0 && !proc::is_running(it.pid)) {
                self.census_of(offset, Occasion::Exit);
            }
        }
        // The walker ends once it has done these.
        self.schedule.iter_mut().for_each(|schedule| schedule.walker = None);
    }

    fn snapshot_of(&mut self, offset: u64, occasion: Occasion) -> Option<Snapshot> {
        self.schedule.as_ref()?.walker.as_ref()?;
        self.take_announcements();
        let image = self.images.get(&offset)?;
        let is_running = proc::is_running(image.pid);
        // Without registers, the locals of a killed program would lose their names. An earlier walk is better.
        if occasion == Occasion::Exit && !is_running && image.was_walked {
            return None;
        }
        let threads = self
            .threads
            .values()
            .filter(|it| it.image == offset && it.shared.retired.load(Relaxed) == 0);
        let (heap_offset, heap) = image.sites.heap()?;
        let subject = Subject {
            pid: is_running.then_some(image.pid),
            heap_offset,
            heap,
            threads: threads.map(|thread| thread.shared).collect(),
        };
        Snapshot::take(&subject).inspect_err(|why| why.note(self.catalogue)).ok()
    }

    pub(super) fn census_of(&mut self, offset: u64, occasion: Occasion) -> Option<()> {
        self.schedule.as_ref()?;
        self.images.get(&offset).filter(|image| !image.has_exit_census)?;
        let (snapshot, time_ms) = (self.snapshot_of(offset, occasion), self.arena.elapsed_ms());
        if snapshot.is_some() {
            self.take_announcements();
        }
        self.read_sites(offset);
        let (image, schedule) = (self.images.get_mut(&offset)?, self.schedule.as_mut()?);
        let table_bytes =
            image.sites.heap()?.1.table_pages.load(Relaxed).saturating_mul(PAGE as u64);
        let census = Census {
            number: schedule.taken,
            process: image.id,
            time_ms,
            occasion,
            resident: proc::memory(image.pid).map(|(_, bytes)| Resident { bytes, table_bytes }),
            rows: image.sites.rows(),
            walk: None,
        };
        schedule.taken += 1;
        image.has_exit_census = occasion == Occasion::Exit;
        image.was_walked |= snapshot.is_some();
        // Every census goes through the walker if there is one, so that they stay in order.
        match &schedule.walker {
            Some(walker) => {
                let calls = self.ledger.calls_from(schedule.calls_sent);
                schedule.calls_sent += calls.len();
                let job = Job { census, snapshot, sites: image.sites.calls.clone(), calls };
                schedule.walking += usize::from(walker.send(job).is_ok());
            }
            None => self.ledger.heap().censuses.push(census),
        }
        self.note_peak(offset)
    }

    /// Finds the stack of each new site of a process.
    pub(super) fn read_sites(&mut self, offset: u64) {
        if let Some(image) = self.images.get_mut(&offset) {
            let threads = self.threads.values_mut().filter(|it| it.image == offset && !it.ended);
            threads.for_each(|thread| thread.read_sites(&mut image.sites, &mut self.ledger));
        }
    }

    pub(super) fn note_peak(&mut self, offset: u64) -> Option<()> {
        let threads = self.threads.values().filter(|it| it.image == offset && !it.ended);
        let tallies: Vec<_> = threads.map(|thread| &thread.shared.tally).collect();
        let image = self.images.get_mut(&offset)?;
        let peak = image.sites.peak(&tallies)?;
        if std::mem::replace(&mut image.peak, peak) != peak {
            self.ledger.heap().peaks.push((image.id, peak));
        }
        Some(())
    }
}
