//! Reading the ring of task events into a graph.

mod builder;
mod locks;
mod log;
mod openmp;
mod sparks;
mod threads;
mod waits;

use crate::linux::arena::Arena;
use crate::linux::catalogue::Catalogue;
use crate::linux::openmp::{GNU_RUNTIME, UNSEEN};
use builder::Builder;
use costscope_binary::{self as binary, Elf};
use costscope_model::tasks::{Instructions, Measured, Origin};
use costscope_model::{BinaryId, Exit, Tick, Update};
use costscope_wire::{IN_LOCK, TASK_RING, TaskEventKind, TaskRing};
use rustix::thread::futex;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

pub struct Tasks<'a> {
    arena: &'a Arena,
    catalogue: &'a Catalogue<'a>,
    ring: &'a TaskRing,
    builder: Builder,
    read: u64,
    /// Since when the next event has been claimed but not written.
    stuck: Option<Instant>,
}

impl<'a> Tasks<'a> {
    pub fn new(arena: &'a Arena, catalogue: &'a Catalogue) -> Option<Self> {
        let ring = arena.get(arena.session().tasking.ring.load(Relaxed))?;
        let builder = Builder::default();
        Some(Self { arena, catalogue, ring, builder, read: 0, stuck: None })
    }

    fn learn_sites(&mut self) {
        let log = &mut self.builder.log;
        self.catalogue
            .task_sites
            .iter()
            .for_each(|sites| log.add_sites(sites.after(log.site_count() - 1)));
    }

    pub fn drain(&mut self, is_last: bool) {
        /// A thread can be killed, or jump out of a signal handler, halfway through an event.
        const PATIENCE: Duration = Duration::from_secs(2);
        let claimed = self.ring.claimed.0.load(Acquire).min(self.read + TASK_RING);
        while self.read < claimed {
            if let Some(event) = self.ring.slots[(self.read % TASK_RING) as usize].get(self.read) {
                if (event.site & !IN_LOCK) as usize >= self.builder.log.site_count() {
                    self.learn_sites();
                }
                let slept_ns = if event.kind == TaskEventKind::Slept { event.value } else { 0 };
                if self.arena.check_amount(event.work_ns.max(slept_ns)) {
                    self.builder.add(event);
                }
                self.stuck = None;
            } else if is_last {
                // It belongs to a thread that the end of its process has cut off.
            } else if self.stuck.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                self.builder.log.approximate(
                    "Some events were lost, as a thread was stopped while it wrote one.",
                );
                self.stuck = None;
            } else {
                break;
            }
            self.read += 1;
        }
        self.ring.read.0.store(self.read, Release);
        self.ring.room.fetch_add(1, Release);
        let _ = futex::wake(&self.ring.room, futex::Flags::empty(), i32::MAX as u32);
    }

    pub fn finish(&mut self, exit: Exit) {
        self.builder.finish(matches!(exit, Exit::Code(_)));
        let mut modules = Vec::new();
        self.catalogue.refresh(&mut modules);
        let has = |start: &str| modules.iter().any(|it| it.opened.name.starts_with(start));
        if has(GNU_RUNTIME) && !has("libomp") {
            self.builder.log.approximate(UNSEEN);
            self.catalogue.note("If it is a library that uses OpenMP, record with LD_PRELOAD=libomp.so.5 to see its tasks.".into());
        }
    }

    pub fn add_to(&mut self, update: &mut Update) {
        self.learn_sites();
        update.tasks = self.builder.log.take();
        update.tasks.mixes.extend(self.mix(&update.ticks).map(|mix| (None, mix)));
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count());
        update.tasks.measured = Some(Measured {
            origin: Origin::Program,
            wall_ns: update.elapsed_ms * 1_000_000,
            cores,
            believed_cores: Some(self.arena.settings.cores).filter(|&it| it > 0).unwrap_or(cores),
        });
    }

    fn mix(&self, ticks: &[Tick]) -> Option<Instructions> {
        let mut by_file = BTreeMap::<BinaryId, BTreeMap<u64, u64>>::new();
        for (code, count) in ticks.iter().filter_map(|tick| Some((tick.site.code?, tick.count))) {
            *by_file.entry(code.binary).or_default().entry(code.address).or_default() += count;
        }
        let mut mix = Instructions::default();
        for (file, counts) in by_file {
            let module = self.catalogue.module(file.0).filter(|it| it.opened.is_unchanged());
            let data = module.and_then(|it| binary::map(&it.opened.file).ok());
            let Some(elf) = data.as_ref().and_then(|data| Elf::parse(data).ok()) else { continue };
            for (address, count) in counts {
                let sampled = binary::instruction_mix(&elf, address);
                mix.iter_mut().zip(sampled).for_each(|(sum, it)| *sum += it * count);
            }
        }
        Some(mix).filter(|mix| *mix != Instructions::default())
    }
}
