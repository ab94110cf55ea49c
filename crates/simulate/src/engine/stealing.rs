//! Idle processors get sparks and threads from busy ones.

use super::agenda::Message;
use super::roles::Role;
use super::threads::Arrival;
use super::{Engine, Pe, Slot, Stage};
use crate::DebugFlag;
use costscope_model::TaskId;
use costscope_model::simulation::{EntryKind, SparkFate};

/// A thread is as large as this many packets.
const THREAD_PACKETS: u64 = 5;

impl Engine<'_, '_> {
    /// Steals work until no processor that wants some can get any.
    #[inline]
    pub(super) fn balance(&mut self) {
        while let Some(&thief) = self.roles.members(Role::WantsSpark).last() {
            let has = |role| !self.roles.members(role).is_empty();
            let migrant =
                self.roles.members(Role::WantsThread).last().filter(|_| has(Role::SparesThread));
            let spark_goes_first = migrant.is_none() || !self.machine.threads_first;
            if self.shared_pool.len > 0 {
                self.find_work(thief);
            } else if spark_goes_first && has(Role::SparesSpark) {
                self.steal_spark(thief);
            } else if let Some(&thief) = migrant {
                self.steal_thread(thief);
            } else {
                break;
            }
        }
    }

    fn choose_victim(&mut self, thief: Pe, role: Role) -> Pe {
        let victims = self.roles.members(role);
        let count = victims.len();
        let victim = if self.machine.earliest_victim {
            victims.iter().min_by_key(|&&pe| (self.clock(pe), pe))
        } else {
            self.outcome.statistics.random_steals += 1;
            let (before, after) = victims.split_at(self.random.u32(..count as u32) as usize);
            let mut in_turn = after.iter().chain(before);
            in_turn.find(|&&pe| self.clock(pe) <= self.clock(thief)).or(after.first())
        };
        let victim = victim.copied().unwrap_or(thief);
        self.trace(
            DebugFlag::RandomSteal,
            format_args!("PE {} picks PE {} from {count}", thief.0, victim.0),
        );
        victim
    }

    /// How long a steal takes, by GranSim's estimate of the probes that global knowledge saves: P/2
    /// on a busy machine, and one on an idle machine.
    fn steal_time(&self) -> u64 {
        let count = self.processors.len() as f64;
        let idle = self.roles.members(Role::Idle).len() as f64;
        let hops = count / 2.0 - idle * (count / 2.0 - 1.0) / (count - 1.0);
        (self.costs.latency as f64 * hops).round() as u64
    }

    fn steal_spark(&mut self, thief: Pe) {
        self.settle(thief);
        self.at(thief).steals += 1;
        if self.machine.steal_requests {
            let count = self.processors.len() as u32;
            let victim = Pe((thief.0 + self.random.u32(1..count)) % count);
            self.outcome.statistics.random_steals += 1;
            self.trace(DebugFlag::RandomSteal, format_args!("PE {} asks PE {}", thief.0, victim.0));
            self.send(
                (thief, victim),
                1,
                self.costs.latency,
                Message::StealRequest { thief, victim },
            );
        } else {
            let victim = self.choose_victim(thief, Role::SparesSpark);
            self.settle(victim);
            self.export_spark(victim, thief, self.steal_time());
            self.plan(victim);
        }
        self.plan(thief);
    }

    fn export_spark(&mut self, victim: Pe, to: Pe, delay: u64) {
        let (pool, tasks) = (&mut self.processors[victim.index()].sparks, &self.tasks);
        let sparks = pool.len;
        let task = pool.take_movable(|id| tasks[id as usize].stage == Stage::Pooled);
        let task = TaskId(task.expect("a victim has a spark to spare"));
        (self.task(task).stage, self.task(task).pe) = (Stage::Travelling, to);
        self.log(victim, None, EntryKind::Spark { fate: SparkFate::Exported, task, sparks });
        self.send((victim, to), 1, delay, Message::Spark { task, to, is_stolen: true });
    }

    pub(super) fn serve_steal(&mut self, thief: Pe, victim: Pe) {
        self.settle(victim);
        self.pay_communication(victim, self.costs.munpacktime);
        if self.roles.has(victim, Role::SparesSpark) {
            self.export_spark(victim, thief, self.costs.latency);
        } else {
            self.outcome.statistics.failed_steals += 1;
            self.send((victim, thief), 1, self.costs.latency, Message::Refusal { thief });
        }
        self.plan(victim);
    }

    pub(super) fn receive_refusal(&mut self, thief: Pe) {
        self.settle(thief);
        self.pay_communication(thief, self.costs.munpacktime);
        self.at(thief).steals -= 1;
        self.plan(thief);
    }

    fn steal_thread(&mut self, thief: Pe) {
        let (victim, costs) = (self.choose_victim(thief, Role::SparesThread), self.costs);
        self.settle(thief);
        self.settle(victim);
        let thread = self.at(victim).queue.take_movable(|_| true);
        let thread = Slot(thread.expect("a victim has a thread to spare"));
        self.at(thief).steals += 1;
        self.outcome.statistics.migrations += 1;
        self.log(victim, Some(thread), EntryKind::Stealing { by: thief.0 });
        let delay = self.steal_time()
            + (THREAD_PACKETS - 1) * costs.additional_latency
            + THREAD_PACKETS * costs.munpacktime;
        self.send((victim, thief), THREAD_PACKETS, delay, Message::Thread { thread, to: thief });
        self.pay_communication(victim, (THREAD_PACKETS - 1) * costs.mtidytime);
        self.plan(victim);
        self.plan(thief);
    }

    pub(super) fn receive_thread(&mut self, thread: Slot, pe: Pe) {
        self.settle(pe);
        self.at(pe).steals -= 1;
        let from = self.thread(thread).pe;
        self.enqueue(pe, thread, Arrival::Stolen { from });
        self.plan(pe);
    }
}
