//! The probe that reads the ring of task events into a graph.

use super::builder::GraphBuilder;
use super::jobs;
use crate::arena::{ArenaOffset, text_of};
use crate::collect::checkpoint::Checkpoint;
use crate::collect::probe::{Probe, Reading, State, Turn};
use crate::modules::Context;
use costscope_model::tasks::{Instructions, Measured, Origin, TaskSite};
use costscope_model::{BinaryId, Exit, Tick};
use costscope_wire::{self as wire, IN_LOCK, PAGE, TASK_RING, TaskEvent, TaskEventKind, TaskRing};
use rustix::thread::futex;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

pub struct TaskProbe<'a> {
    context: &'a Context<'a>,
    ring: &'a TaskRing,
    builder: GraphBuilder,
    read: u64,
    /// Since when the next event has been claimed but not written.
    stuck: Option<Instant>,
}

impl<'a> TaskProbe<'a> {
    pub fn new(context: &'a Context) -> Option<Self> {
        let ring = context.arena.get(ArenaOffset::load(&context.arena.session().tasking.ring))?;
        let builder = GraphBuilder::default();
        Some(Self { context, ring, builder, read: 0, stuck: None })
    }

    fn learn_sites(&mut self) {
        let log = &mut self.builder.log;
        log.add_sites(self.context.task_sites.after(log.site_count() - 1));
    }

    /// The site for the command line of a program that starts, and whether that is a compiler's driver.
    fn job_of(&mut self, start: &TaskEvent) -> Option<(u32, u32)> {
        let offset = ArenaOffset(u64::from(start.process) * PAGE as u64);
        let process: &wire::Process = self.context.arena.get(offset)?;
        let text = Some(text_of(&process.command)).filter(|it| !it.is_empty())?;
        let command = Vec::from_iter(text.split_terminator('\0').map(String::from));
        if let Some((tool, count)) = jobs::job_limit(&command) {
            self.builder.log.approximate(&format!(
                "{tool} ran with -j{count}, and the graph keeps that cap however many processors there are. To see further, record it with a higher -j."
            ));
        }
        let site = self.context.task_sites.number(TaskSite::named(jobs::name(&command)));
        Some((site, jobs::is_driver(&command).into()))
    }

    fn drain(&mut self, is_last: bool) {
        /// A thread can be killed, or jump out of a signal handler, halfway through an event.
        const PATIENCE: Duration = Duration::from_secs(2);
        let claimed = self.ring.claimed.0.load(Acquire).min(self.read + TASK_RING);
        while self.read < claimed {
            if let Some(mut event) =
                self.ring.slots[(self.read % TASK_RING) as usize].get(self.read)
            {
                if event.kind == TaskEventKind::ProcessStart {
                    (event.site, event.extra) = self.job_of(&event).unwrap_or_default();
                }
                if (event.site & !IN_LOCK) as usize >= self.builder.log.site_count() {
                    self.learn_sites();
                }
                let slept_ns = if matches!(
                    event.kind,
                    TaskEventKind::Slept | TaskEventKind::Blocked | TaskEventKind::TimedOut
                ) {
                    event.value
                } else {
                    0
                };
                if self.context.arena.check_amount(event.work_ns.max(slept_ns)) {
                    self.builder.add(event);
                }
                self.stuck = None;
            } else if is_last {
                // The event belongs to a thread that the end of its process has cut off.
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

    fn mix(&self, ticks: &[Tick]) -> Option<Instructions> {
        let mut by_file = BTreeMap::<BinaryId, BTreeMap<u64, u64>>::new();
        for (code, count) in ticks.iter().filter_map(|tick| Some((tick.site.code?, tick.count))) {
            *by_file.entry(code.binary).or_default().entry(code.address.0).or_default() += count;
        }
        let mut mix = Instructions::default();
        for (file, counts) in by_file {
            let Some(module) = self.context.modules.get(file) else { continue };
            module.file.with_elf(|elf| {
                for (address, count) in counts {
                    let sampled = costscope_binary::instruction_mix(elf, address);
                    mix.iter_mut().zip(sampled).for_each(|(sum, it)| *sum += it * count);
                }
                Some(())
            });
        }
        Some(mix).filter(|mix| *mix != Instructions::default())
    }
}

impl<'a> Probe<'a> for TaskProbe<'a> {
    fn read(&mut self, _: &mut Turn<'_, 'a>, reading: Reading) {
        self.drain(reading == Reading::Last);
    }

    fn finish(&mut self, _: &mut State<'a>, exit: Exit) {
        self.builder.finish(matches!(exit, Exit::Code(_)));
    }

    fn add_to(&mut self, _: &mut State<'a>, Checkpoint { update, .. }: &mut Checkpoint) {
        self.learn_sites();
        update.tasks = self.builder.log.take();
        update.tasks.mixes.extend(self.mix(&update.ticks).map(|mix| (None, mix)));
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count());
        update.tasks.measured = Some(Measured {
            origin: Origin::Program,
            wall_ns: update.elapsed_ms * 1_000_000,
            cores,
            believed_cores: Some(self.context.arena.settings.cores)
                .filter(|&it| it > 0)
                .unwrap_or(cores),
        });
    }
}
