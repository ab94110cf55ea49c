//! Measures what a process's RSS is made of, as often as that is cheap.

use super::block_table::PrivateTables;
use super::claims::{Claimer, Process, StackUsers};
use super::records;
use super::sites::HeapSites;
use crate::modules::Context;
use costscope_inspect::resident::{self, Divider};
use costscope_inspect::{ProcessMemory, Refusal, namespaces, proc};
use costscope_model::{CaveatKind, Census, Live, Occasion, Part, Resident};
use costscope_retain::Memory;
use costscope_wire::PAGE;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// A measurement is followed by this many times as long without one.
const REST: u32 = 19;

pub struct Gauge<'a> {
    context: &'a Context<'a>,
    claimer: Claimer<'a>,
    rests_until: Instant,
}

/// What the gauge keeps of one process.
#[derive(Default)]
pub struct Readings {
    pub stack_users: StackUsers,
    /// The latest parts, with the live blocks and the kernel's quick figure for RSS that they go with.
    latest: Option<((Live, u64), Vec<Part>)>,
}

impl<'a> Gauge<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, claimer: Claimer::new(context), rests_until: Instant::now() }
    }

    /// Whether a round of timed censuses is to be measured.
    pub fn is_rested(&self) -> bool {
        Instant::now() >= self.rests_until
    }

    /// Gives a census its RSS and, if they are `wanted` or have not changed, its parts.
    pub fn fill_in(
        &mut self,
        census: &mut Census,
        (pid, sites): (u32, &HeapSites),
        readings: &mut Readings,
        wanted: bool,
    ) -> Option<()> {
        let ((tid, bytes), (_, heap)) = (proc::memory(pid)?, sites.heap()?);
        let table_bytes = heap.table_pages.load(Relaxed).saturating_mul(PAGE as u64);
        census.resident = Some(Resident { bytes, table_bytes });
        let state = (census.total(), bytes);
        let is_timed = matches!(census.occasion, Occasion::Timer | Occasion::High);
        if !is_timed || readings.latest.as_ref().is_none_or(|latest| latest.0 != state) {
            (wanted || !is_timed).then_some(())?;
            let started = Instant::now();
            let parts = self.measure((pid, tid), sites, &mut readings.stack_users);
            self.rests_until = self.rests_until.max(started) + (1 + REST) * started.elapsed();
            readings.latest =
                Some((state, parts.inspect_err(|error| self.note(error, pid)).ok()??));
        }
        census.parts = readings.latest.as_ref()?.1.clone();
        census.resident =
            Some(Resident { bytes: census.bytes_in(|kind| kind.is_resident()), table_bytes });
        Some(())
    }

    fn note(&self, error: &io::Error, pid: u32) {
        if error.kind() == io::ErrorKind::PermissionDenied && proc::memory(pid).is_some() {
            self.context.caveats.add(CaveatKind::UnexplainedRss.says(format!(
                "Some censuses do not say what RSS is made of, since the program's memory cannot be read: {}.",
                Refusal::of_reading(pid)
            )));
        }
    }

    /// Gives nothing if the process has meanwhile ended, or become another program.
    fn measure(
        &mut self,
        (pid, tid): (u32, u32),
        sites: &HeapSites,
        users: &mut StackUsers,
    ) -> io::Result<Option<Vec<Part>>> {
        let Some((offset, heap)) = sites.heap() else { return Ok(None) };
        let never = AtomicBool::new(false);
        let memory = &ProcessMemory::open(tid, &never)?;
        let tables = PrivateTables { private: heap.private.load(Relaxed), sites: &sites.calls };
        let is_same = || memory.word(tables.private) == Some(offset.0);
        if !is_same() {
            return Ok(None);
        }
        let areas = resident::areas(tid)?;
        let process = Process {
            memory,
            tables,
            running: namespaces::threads(pid).iter().map(|it| it.0).collect(),
        };
        let claims = self.claimer.claims(&process, users);
        let (ranges, is_exact) = resident::resident_ranges(&areas, memory);
        let mut divider = Divider::new(&areas, &ranges, claims);
        records::for_each(memory, tables.private, |it| {
            divider.add_block(it.address, it.size, tables.call_of(it.site))
        });
        if !is_exact && is_same() {
            self.context.caveats.add(CaveatKind::UnexplainedRss.says(
                "The parts of RSS are guesses where a vast mapping has few resident pages, since finding those needs Linux 6.7.",
            ));
        }
        Ok(is_same().then(|| divider.finish()))
    }
}
