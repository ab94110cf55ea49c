//! From what the watcher has seen to the rows of a checkpoint.

use super::holds::Hold;
use super::observer::Place;
use super::watcher::{Taken, Waited};
use crate::arena::ArenaOffset;
use crate::stacks::Task;
use costscope_model::{CallId, Deadlock, LockHolder, ThreadId, Tick, Update, Wait, WaitReason};
use rustc_hash::FxHashMap;

/// Knows the recording's threads and stacks.
pub trait Stacks {
    /// Gives nothing for a thread whose waits are not to be recorded.
    fn thread(
        &mut self,
        task: Task,
        waited: Option<&Waited>,
        place: Option<&Place>,
    ) -> Option<ThreadId>;
    fn call(&mut self, place: &Place) -> CallId;
    /// The thread and the stack of a node of the runtime's.
    fn node(&mut self, _thread: ArenaOffset, _node: u32) -> Option<(ThreadId, CallId)> {
        None
    }
}

/// The waits since the last checkpoint. Some get their stacks from its ticks.
#[derive(Default)]
pub struct Rows {
    start_ns: u64,
    /// Each wait, its microseconds, and the time at which its holder's stack is still to be found.
    waits: Vec<(Wait, u64, Option<u64>)>,
    deadlocks: Vec<Deadlock>,
}

impl Rows {
    pub fn new(start_ns: u64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    fn holder(&self, hold: &Hold, stacks: &mut dyn Stacks) -> Option<(LockHolder, Option<u64>)> {
        let known = |(thread, call)| (LockHolder { thread, call, is_guess: false }, None);
        hold.releaser.and_then(|(thread, node)| stacks.node(thread, node)).map(known).or_else(
            || {
                let thread = stacks.thread(hold.owner?, None, hold.place.as_deref())?;
                let [first, last] = hold.seen_ns;
                let time_ms = first.midpoint(last).saturating_sub(self.start_ns) / 1_000_000;
                let running =
                    (LockHolder { thread, call: CallId::ROOT, is_guess: true }, Some(time_ms));
                Some(hold.place.as_ref().map_or(running, |it| known((thread, stacks.call(it)))))
            },
        )
    }

    pub fn add(&mut self, taken: &Taken, stacks: &mut dyn Stacks) {
        for waited @ &Waited { task, ref place, reason, is_idle, ref hold, ns, .. } in &taken.waits
        {
            let Some(thread) =
                stacks.thread(task, Some(waited), place.as_deref()).filter(|_| ns >= 1000)
            else {
                continue;
            };
            let call = place.as_ref().map_or(CallId::ROOT, |it| stacks.call(it));
            let (holder, time_ms) = hold.as_ref().and_then(|it| self.holder(it, stacks)).unzip();
            self.waits.push((
                Wait { thread, call, reason, is_idle, holder },
                ns / 1000,
                time_ms.flatten(),
            ));
        }
        for (members, is_guess) in &taken.deadlocks {
            let members = members.iter().map(|(task, place, reason)| {
                Some((stacks.thread(*task, None, Some(place))?, stacks.call(place), *reason))
            });
            self.deadlocks.extend(
                members
                    .collect::<Option<_>>()
                    .map(|members| Deadlock { members, is_guess: *is_guess }),
            );
        }
    }

    /// `is_own` tells the program's ticks from those of the profiler's code.
    pub fn add_to(&mut self, update: &mut Update, is_own: impl Fn(CallId) -> bool) {
        const NEAR_MS: u64 = 10;
        let mut ticks = FxHashMap::<_, Vec<Tick>>::default();
        for tick in update.ticks.iter().filter(|it| !self.waits.is_empty() && is_own(it.site.call))
        {
            ticks.entry(tick.site.thread).or_default().push(*tick);
        }
        ticks.values_mut().for_each(|all| all.sort_unstable_by_key(|it| it.time_ms));
        let of = |thread| ticks.get(&thread).map_or(&[][..], |it| it);
        for (mut wait, us, time_ms) in self.waits.drain(..) {
            if let Some((holder, time_ms)) = wait.holder.as_mut().zip(time_ms) {
                let all = of(holder.thread);
                let after = all.partition_point(|it| it.time_ms < time_ms);
                let near = all[after.saturating_sub(1)..]
                    .iter()
                    .take(2)
                    .filter(|it| it.time_ms.abs_diff(time_ms) <= NEAR_MS);
                holder.call = near
                    .min_by_key(|it| it.time_ms.abs_diff(time_ms))
                    .map_or(CallId::ROOT, |it| it.site.call);
            }
            match wait.reason {
                WaitReason::NoFreeCore => update.waits.extend(
                    spread(us, of(wait.thread)).map(|(call, us)| (Wait { call, ..wait }, us)),
                ),
                _ => update.waits.extend([(wait, us)]),
            }
        }
        update.deadlocks.append(&mut self.deadlocks);
        update.accuracy.has_waits = true;
    }
}

/// A thread loses its core wherever it is running, so that time is shared among its ticks, in pieces of about 1 ms.
fn spread(us: u64, ticks: &[Tick]) -> impl Iterator<Item = (CallId, u64)> {
    let (total, pieces) = (ticks.iter().map(|it| it.count).sum::<u64>(), (us / 1000).max(1));
    let share = move |count: u64| {
        let pieces_so_far = (u128::from(count) * u128::from(pieces) + u128::from(total / 2))
            / u128::from(total.max(1));
        (pieces_so_far * u128::from(us) / u128::from(pieces)) as u64
    };
    let shares = ticks.iter().scan(0, move |count, tick| {
        let before = share(*count);
        *count += tick.count;
        Some((tick.site.call, share(*count) - before))
    });
    shares.chain((total == 0).then_some((CallId::ROOT, us)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use costscope_model::TickSite;

    #[test]
    fn the_wait_for_a_core_follows_the_ticks() {
        let tick = |call, count| Tick {
            site: TickSite { thread: ThreadId(0), call: CallId(call), code: None },
            time_ms: 0,
            count,
        };
        assert_eq!(
            Vec::from_iter(spread(8000, &[tick(1, 3), tick(2, 1)])),
            [(CallId(1), 6000), (CallId(2), 2000)]
        );
        assert_eq!(Vec::from_iter(spread(70, &[])), [(CallId::ROOT, 70)]);
    }
}
