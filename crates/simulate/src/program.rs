//! A graph that has been checked, and priced for a machine.

use crate::price::Prices;
use crate::{Error, WhatIf};
use costscope_model::simulation::Machine;
use costscope_model::tasks::{Action, Amount, Cursor, Origin, Spawn, Step, TaskGraph, Work};
use costscope_model::{EventId, LockId, TaskId, TaskSiteId};
use rustc_hash::FxHashMap;

pub const MAX_CYCLES: u64 = 1 << 60;
const MAX_SLICES: u64 = 1_000_000_000;
const MAX_PACKETS: u64 = 100_000_000;

/// How a task comes to be.
#[derive(Clone, Copy)]
pub struct Birth {
    pub parent: TaskId,
    /// The position of the parent's step that spawns the task.
    pub cursor: Cursor,
    pub site: TaskSiteId,
    pub is_spawned: bool,
    pub is_mandatory: bool,
    /// Whether the spawn has a priority, data or a place.
    has_details: bool,
    pub has_needs: bool,
}

pub struct Program<'a> {
    pub(crate) graph: &'a TaskGraph,
    pub(crate) machine: &'a Machine,
    pub(crate) prices: Prices,
    pub(crate) births: Vec<Birth>,
    /// The events that the graph signals too few times, and how many signals each lacks.
    pub(crate) starved: Vec<(EventId, u32)>,
    /// The events that the graph signals more often than they need.
    pub(crate) oversignalled: Vec<EventId>,
    pub(crate) work: u64,
    pub(crate) has_timed_work: bool,
    pub(crate) is_main_cut_off: bool,
}

impl<'a> Program<'a> {
    pub fn new(
        graph: &'a TaskGraph,
        machine: &'a Machine,
        what_ifs: &[WhatIf],
    ) -> Result<Self, Error> {
        if graph.is_empty() {
            return Err(Error::Empty);
        }
        let unborn = Birth {
            parent: TaskId::MAIN,
            cursor: Cursor::default(),
            site: TaskSiteId::MAIN,
            is_spawned: false,
            is_mandatory: false,
            has_details: false,
            has_needs: false,
        };
        let mut births = vec![unborn; graph.task_count()];
        births[0] = Birth { is_spawned: true, is_mandatory: true, ..unborn };
        let mut program = Self {
            graph,
            machine,
            prices: Prices::new(graph, machine, what_ifs)?,
            births,
            starved: Vec::new(),
            oversignalled: Vec::new(),
            work: 0,
            has_timed_work: false,
            is_main_cut_off: false,
        };
        program.survey()?;
        program.sum_work()?;
        let last = graph.steps(TaskId::MAIN).last();
        program.is_main_cut_off = last.is_none_or(|step| step.action != Action::End);
        Ok(program)
    }

    /// Whether the graph was recorded from a program. A recording is an imperfect view of a run
    /// that did finish, so its flaws are worked around.
    pub(crate) fn is_recorded(&self) -> bool {
        self.graph.measured.is_some_and(|it| it.origin == Origin::Program)
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.births.len() as u32).map(TaskId)
    }

    fn survey(&mut self) -> Result<(), Error> {
        let (graph, is_strict) = (self.graph, !self.is_recorded());
        let packet_bytes = self.machine.object_bytes * self.machine.objects_per_packet();
        let (mut lacking, mut packets) = (graph.signals_needed.clone(), 0u64);
        let mut held = FxHashMap::<LockId, u64>::default();
        for task in self.tasks() {
            let (start, mut next) = (graph.start(task), graph.start(task));
            while let (cursor, Some(Step { site, action })) = (next, graph.next(&mut next)) {
                match action {
                    Action::Spawn(spawn) if !self.births[spawn.task.index()].is_spawned => {
                        let birth = &mut self.births[spawn.task.index()];
                        let is_mandatory = spawn.is_mandatory;
                        *birth = Birth {
                            parent: task,
                            cursor,
                            site,
                            is_spawned: true,
                            is_mandatory,
                            has_details: spawn
                                != Spawn { is_mandatory, ..Spawn::spark(spawn.task) },
                            ..*birth
                        };
                        if spawn.data_bytes > 0 {
                            packets =
                                packets.saturating_add(spawn.data_bytes.div_ceil(packet_bytes));
                        }
                    }
                    Action::Spawn(spawn) if is_strict => {
                        let (at, child) = (self.task_at(task, site), self.task_name(spawn.task));
                        return Err(Error::Malformed(format!(
                            "{at} spawns {child}, which is main or has another spawn; give each spawn a task of its own"
                        )));
                    }
                    Action::Needs(_) if cursor == start => {
                        self.births[task.index()].has_needs = true
                    }
                    Action::Signal(event) => match &mut lacking[event.index()] {
                        0 if self.oversignalled.last() == Some(&event) => {}
                        0 => self.oversignalled.push(event),
                        lacking => *lacking -= 1,
                    },
                    Action::Lock(lock, _) if is_strict => *held.entry(lock).or_default() += 1,
                    Action::Unlock(lock) if is_strict => match held.get_mut(&lock) {
                        Some(1) => _ = held.remove(&lock),
                        Some(depth) => *depth -= 1,
                        None => {
                            let (at, lock) = (self.task_at(task, site), self.lock_name(lock));
                            return Err(Error::Malformed(format!(
                                "{at} unlocks {lock}, which it does not hold; lock it first"
                            )));
                        }
                    },
                    Action::End => break,
                    _ => {}
                }
            }
            if !held.is_empty() {
                held = FxHashMap::default();
            }
        }
        self.starved = (0..).map(EventId).zip(lacking).filter(|it| it.1 > 0).collect();
        let mut orphans = self.tasks().filter(|task| !self.births[task.index()].is_spawned);
        if is_strict && let Some(orphan) = orphans.next() {
            return Err(Error::Malformed(format!(
                "no task spawns {}; add a step that does, or remove it",
                self.task_name(orphan)
            )));
        }
        if packets > MAX_PACKETS { Err(Error::TooManyPackets(packets)) } else { Ok(()) }
    }

    fn sum_work(&mut self) -> Result<(), Error> {
        let (mut work, mut sleep) = (0u64, 0u64);
        for task in self.tasks().filter(|task| self.births[task.index()].is_spawned) {
            for Step { site, action } in self.graph.steps(task) {
                match action {
                    Action::Work(it) => {
                        self.has_timed_work |= matches!(it.amount, Amount::Time(1..));
                        work = work.saturating_add(self.cycles(task, site, &it));
                    }
                    Action::Sleep(ns) => sleep = sleep.saturating_add(self.prices.sleep(ns)),
                    Action::End => break,
                    _ => continue,
                }
                if work.saturating_add(sleep) > MAX_CYCLES {
                    return Err(Error::TooLong(format!(" in {}", self.task_at(task, site))));
                }
            }
        }
        self.work = work;
        let has_threads = || self.births[1..].iter().any(|birth| birth.is_mandatory);
        let slices = work / self.machine.time_slice;
        if slices > MAX_SLICES && (self.machine.fair || self.machine.os_threads && has_threads()) {
            return Err(Error::TooManySlices(slices));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn cycles(&self, task: TaskId, site: TaskSiteId, work: &Work) -> u64 {
        self.prices.work(work, site, self.births[task.index()].site)
    }

    #[inline]
    pub(crate) fn spawn_of(&self, task: TaskId) -> Spawn {
        let Birth { mut cursor, is_mandatory, has_details, .. } = self.births[task.index()];
        if has_details
            && let Some(Step { action: Action::Spawn(spawn), .. }) = self.graph.next(&mut cursor)
        {
            return spawn;
        }
        Spawn { is_mandatory, ..Spawn::spark(task) }
    }

    /// Whether the step at `cursor` is the spawn that starts `child`. A recording may hold a second
    /// spawn.
    #[inline]
    pub(crate) fn is_birth(&self, child: TaskId, cursor: Cursor) -> bool {
        self.births[child.index()].cursor == cursor
    }

    pub(crate) fn task_name(&self, task: TaskId) -> String {
        name("task", &self.graph.names.tasks, task.0)
    }

    pub(crate) fn lock_name(&self, lock: LockId) -> String {
        name("lock", &self.graph.names.locks, lock.0)
    }

    pub(crate) fn event_name(&self, event: EventId) -> String {
        name("event", &self.graph.names.events, event.0)
    }

    pub(crate) fn task_at(&self, task: TaskId, site: TaskSiteId) -> String {
        let site = self.graph.sites[site.index()].to_string();
        if self.graph.names.tasks.get(task.index()) == Some(&site) {
            return self.task_name(task);
        }
        format!("{} at {}", self.task_name(task), site.escape_debug())
    }
}

fn name(kind: &str, names: &[String], number: u32) -> String {
    names.get(number as usize).map_or(format!("{kind} {number}"), |name| format!("{kind} {name:?}"))
}
