//! A task from its spawn until it starts.

use super::agenda::Message;
use super::pool::{FAR_FROM_DATA, LAST_RESORT, PINNED};
use super::{Engine, Pe, Slot, Stage};
use crate::DebugFlag;
use costscope_model::TaskId;
use costscope_model::simulation::{EntryKind, SparkFate, SparkOrder, SparkPriorities};
use costscope_model::tasks::{Action, Spawn, Step};

const RANDOM_PRIORITIES: u32 = 100;

impl Engine<'_, '_> {
    #[inline]
    pub(super) fn spawn(&mut self, pe: Pe, parent: Slot, spawn: &Spawn) {
        if self.task(spawn.task).stage != Stage::Unspawned {
            return;
        }
        (self.task(spawn.task).home, self.task(spawn.task).pe) = (pe, pe);
        if !spawn.is_mandatory {
            let summary = &mut self.thread(parent).summary;
            *if spawn.is_local { &mut summary.local_sparks } else { &mut summary.global_sparks } +=
                1;
            self.outcome.statistics.sparks += 1;
            self.outcome.statistics.sparks_by_processor[pe.index()] += 1;
        }
        self.admit(pe, spawn);
    }

    /// Makes the task available from `pe`, or holds it for the next event that it needs.
    #[inline]
    pub(super) fn admit(&mut self, pe: Pe, spawn: &Spawn) {
        let task = spawn.task;
        if self.program.births[task.index()].has_needs && self.hold(task) {
            return;
        }
        if !spawn.is_mandatory && u64::from(spawn.priority) < self.machine.priority_cutoff {
            self.task(task).stage = Stage::Dropped;
            self.dropped.push(task);
            self.outcome.statistics.sparks_ignored += 1;
            return self.trace(
                DebugFlag::Priorities,
                format_args!("spark {} is dropped at priority {}", task.0, spawn.priority),
            );
        }
        self.place(pe, spawn);
    }

    fn hold(&mut self, task: TaskId) -> bool {
        let mut cursor = self.task(task).cursor;
        while let Some(Step { action: Action::Needs(event), .. }) =
            self.program.graph.next(&mut cursor)
        {
            if self.await_event(task, event) {
                self.task(task).stage = Stage::Held;
                return true;
            }
            self.task(task).cursor = cursor;
        }
        false
    }

    #[inline]
    pub(super) fn place(&mut self, pe: Pe, spawn: &Spawn) {
        let (task, count) = (spawn.task, self.processors.len() as u32);
        let asked = spawn.processor.map(|number| Pe(number % count));
        let asked =
            asked.or(spawn.is_local.then(|| self.task(task).home)).filter(|_| !self.is_light);
        if spawn.is_mandatory || self.machine.eager_threads {
            return self.launch(pe, spawn, asked);
        }
        match asked {
            Some(to) if to != pe => {
                self.log_spark(pe, SparkFate::Posted, task);
                (self.task(task).stage, self.task(task).pe) = (Stage::Travelling, to);
                let message = Message::Spark { task, to, is_stolen: false };
                self.send((pe, to), 1, self.costs.latency, message);
            }
            _ => {
                self.log_spark(pe, SparkFate::Made, task);
                self.pool_spark(pe, spawn);
            }
        }
    }

    pub(super) fn rank(&mut self, spawn: &Spawn) -> u32 {
        match self.machine.spark_priorities {
            SparkPriorities::Off | SparkPriorities::Ignored => 0,
            SparkPriorities::Highest => spawn.priority,
            SparkPriorities::Inverted => u32::MAX - spawn.priority,
            SparkPriorities::Random => self.random.u32(..RANDOM_PRIORITIES),
        }
    }

    #[inline]
    fn pool_spark(&mut self, pe: Pe, spawn: &Spawn) {
        let (id, rank) = (spawn.task, self.rank(spawn));
        let (task, machine) = (&mut self.tasks[id.index()], &self.machine);
        let is_far = machine.prefer_local_data && spawn.data_bytes > 0 && task.home != pe;
        let class = usize::from(spawn.is_local) * PINNED
            + usize::from(is_far) * FAR_FROM_DATA
            + usize::from(u64::from(spawn.priority) < machine.priority_last_resort) * LAST_RESORT;
        let is_shared = machine.spark_order == SparkOrder::Shared
            && !spawn.is_local
            && spawn.processor.is_none();
        (task.stage, task.pe) = (if is_shared { Stage::InSharedPool } else { Stage::Pooled }, pe);
        let processor = &mut self.processors[pe.index()];
        processor.is_looking |= processor.running.is_none();
        let pool = if is_shared { &mut self.shared_pool } else { &mut processor.sparks };
        if machine.spark_priorities == SparkPriorities::Off {
            return pool.push(id.0, class, rank);
        }
        let cost = self.costs.pri_spark_overhead;
        let passed = if cost > 0 { pool.ahead_of(rank) } else { 0 };
        self.outcome.statistics.sorted_sparks += 1;
        self.outcome.statistics.sorted_pool_lengths += u64::from(pool.len);
        pool.push(id.0, class, rank);
        self.pay_overhead(pe, passed * cost);
        self.trace(
            DebugFlag::Priorities,
            format_args!("PE {} pools spark {} at rank {rank}, past {passed}", pe.0, id.0),
        );
    }

    pub(super) fn receive_spark(&mut self, task: TaskId, pe: Pe, is_stolen: bool) {
        self.settle(pe);
        self.pay_communication(pe, self.costs.munpacktime);
        self.at(pe).steals -= u32::from(is_stolen);
        self.outcome.statistics.sparks_moved += 1;
        if self.task(task).stage == Stage::Travelling {
            self.task(task).was_stolen |= is_stolen;
            self.log_spark(pe, SparkFate::Acquired, task);
            self.pool_spark(pe, &self.program.spawn_of(task));
        } else {
            self.outcome.statistics.sparks_withered += 1;
        }
        self.plan(pe);
    }

    #[inline]
    pub(super) fn may_inline(&self, pe: Pe, id: TaskId) -> bool {
        let task = &self.tasks[id.index()];
        match task.stage {
            Stage::Dropped | Stage::InSharedPool => true,
            Stage::Pooled | Stage::Travelling => {
                task.pe == pe || !self.program.spawn_of(id).is_local
            }
            _ => false,
        }
    }

    /// Runs a spark in the thread that needs its value before anyone has started on it.
    #[inline]
    pub(super) fn inline(&mut self, pe: Pe, thread: Slot, id: TaskId) {
        let (stage, owner) = (self.task(id).stage, self.task(id).pe);
        let spawn = self.program.spawn_of(id);
        if stage != Stage::Dropped {
            self.outcome.statistics.sparks_pruned += 1;
            self.log_spark(owner, SparkFate::Pruned, id);
        }
        match stage {
            Stage::InSharedPool => self.shared_pool.prune(id.0, false),
            Stage::Pooled => {
                self.at(owner).sparks.prune(id.0, spawn.is_local);
                if owner != pe {
                    self.plan(owner);
                }
            }
            _ => {}
        }
        let caller = std::mem::replace(&mut self.thread(thread).task, id);
        self.thread(thread).is_fresh = spawn.data_bytes > 0;
        let task = self.task(id);
        (task.stage, task.pe, task.thread, task.caller) = (Stage::Started, pe, thread, caller);
    }

    pub(super) fn take_spark(&mut self, pe: Pe) -> Option<TaskId> {
        let (tasks, newest) = (&self.tasks, self.machine.spark_order == SparkOrder::Newest);
        let is_in = |stage| move |id: u32| tasks[id as usize].stage == stage;
        let pool = &mut self.processors[pe.index()].sparks;
        let sparks = pool.len;
        let own = pool.take(newest, is_in(Stage::Pooled));
        let task =
            TaskId(own.or_else(|| self.shared_pool.take(false, is_in(Stage::InSharedPool)))?);
        self.pay_overhead(pe, self.costs.threadcreatetime);
        self.log(pe, None, EntryKind::Spark { fate: SparkFate::Used, task, sparks });
        Some(task)
    }

    #[inline]
    fn log_spark(&mut self, pe: Pe, fate: SparkFate, task: TaskId) {
        let sparks = self.at(pe).sparks.len;
        self.log(pe, None, EntryKind::Spark { fate, task, sparks });
    }
}
