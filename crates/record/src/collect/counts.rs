//! The probe for entries, allocation and ticks.

use super::probe::{Probe, Reading, State, Turn};
use super::processes::ThreadEntry;
use super::profile_builder::ProfileBuilder;
use super::throttle::Throttle;
use crate::arena::{Arena, ArenaOffset};
use costscope_inspect::proc::CpuTime;
use costscope_model::{Caveat, CaveatKind, Exit};
use costscope_wire::{MAX_NODES_BY_SITE, TICK_RING};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

pub struct CountProbe {
    /// Present under `--light`.
    throttle: Option<Throttle>,
    /// By thread, the ticks that have been read.
    ticks: FxHashMap<ArenaOffset, u64>,
    /// Unsampled time too short for a tick, carried on so that many short threads add up.
    unsampled_ns: u64,
    /// The CPU time of the threads that have ended, from when their ticks began.
    seen_ns: u64,
}

impl CountProbe {
    pub fn new(light: bool) -> Self {
        let (ticks, unsampled_ns, seen_ns) = Default::default();
        Self { throttle: light.then(Throttle::new), ticks, unsampled_ns, seen_ns }
    }

    /// Reads a thread's ticks and, `with_counts`, its nodes and its name.
    fn read_thread(
        &mut self,
        (offset, thread): (ArenaOffset, &mut ThreadEntry),
        with_counts: bool,
        arena: &Arena,
        builder: &mut ProfileBuilder,
    ) {
        if let ticks @ 1.. = read_ticks(thread, arena, builder) {
            *self.ticks.entry(offset).or_default() += ticks;
        }
        if with_counts {
            thread.tree.read_counts((!thread.is_paused).then_some(thread.id), builder);
            thread.read_name(builder);
        }
    }
}

/// Empties a thread's ring of ticks, and returns how many there were.
fn read_ticks(thread: &mut ThreadEntry, arena: &Arena, builder: &mut ProfileBuilder) -> u64 {
    let shared = thread.shared;
    let (read, written) = (shared.ticks_read.load(Relaxed), shared.ticks_written.load(Acquire));
    if read == written {
        return 0;
    }
    let (count, now_ms, mut total) = (written.wrapping_sub(read), arena.elapsed_ms(), 0);
    for step in 0..if arena.check(count <= TICK_RING as u32) { count } else { 0 } {
        let tick = &shared.ticks[read.wrapping_add(step) as usize % TICK_RING];
        let weight = u64::from(tick.weight.load(Relaxed));
        if !arena.check_amount((weight.max(1) - 1).saturating_mul(arena.settings.tick_ns)) {
            continue;
        }
        total += weight;
        if !thread.is_paused {
            let spot = thread.tree.spot_of(tick.node.load(Relaxed), builder);
            // The tick has only the low half of its time, which wraps after 49 days.
            let age_ms = (now_ms as u32).wrapping_sub(tick.time_ms.load(Relaxed)) as i32;
            let time_ms = now_ms.saturating_sub(age_ms.max(0) as u64);
            let code = (tick.file.load(Relaxed), tick.address.load(Relaxed));
            builder.tick(thread.id, spot, code, time_ms, weight);
        }
    }
    shared.ticks_read.store(written, Release);
    total
}

/// A caveat if the kernel has `charged` the program with much more CPU time than was `seen`.
fn unseen_time(seen: Duration, charged: CpuTime) -> Option<Caveat> {
    let total = charged.user + charged.system;
    // No tick comes while the kernel clears a process away, or after a running thread's last.
    let allowance = charged.system.min(total / 2) + Duration::from_millis(100).max(total / 10);
    let missing = total.checked_sub(seen).filter(|&missing| missing > allowance)?;
    Some(CaveatKind::UnseenTime.says(format!(
        "{:.2} s of the {:.2} s of CPU time that the kernel charged is not in the recording. It went to programs that were not followed, or to threads that got no ticks, as those from a raw `clone` do.",
        missing.as_secs_f64(),
        total.as_secs_f64()
    )))
}

impl<'a> Probe<'a> for CountProbe {
    fn next_poll(&self) -> Duration {
        self.throttle.as_ref().map_or(Duration::MAX, Throttle::next_review)
    }

    fn read(&mut self, turn: &mut Turn<'_, 'a>, reading: Reading) {
        let State { context, table, builder, .. } = turn.state;
        let (started, is_review_due) = (Instant::now(), self.next_poll().is_zero());
        let with_counts = reading == Reading::Thorough || is_review_due;
        table
            .live_threads()
            .for_each(|it| self.read_thread(it, with_counts, context.arena, builder));
        if let Some(throttle) = &mut self.throttle
            && is_review_due
            && reading != Reading::Last
        {
            throttle.review(builder, context.arena.session(), started);
        }
    }

    fn pause_changing(&mut self, state: &mut State<'a>, process: ArenaOffset, _: bool) {
        let State { context, table, builder, .. } = state;
        table
            .live_threads_of(process)
            .for_each(|it| self.read_thread(it, true, context.arena, builder));
    }

    fn thread_ending(&mut self, state: &mut State<'a>, offset: ArenaOffset) {
        let (arena, builder) = (state.context.arena, &mut state.builder);
        let Some(thread) = state.table.threads.get_mut(&offset) else { return };
        self.read_thread((offset, thread), true, arena, builder);
        if thread.tree.node_count() >= MAX_NODES_BY_SITE as usize {
            state.context.caveats.add(CaveatKind::LostSites.says(
                "A thread had too many stacks to keep the call sites of all. The later ones lack their inlined functions and lines, except where a tick fell.",
            ));
        }
        let (tick_ns, cpu_ns) = (arena.settings.tick_ns, thread.shared.cpu_ns.load(Relaxed));
        let sampled_ns = self.ticks.remove(&offset).unwrap_or(0).saturating_mul(tick_ns);
        self.seen_ns = self.seen_ns.saturating_add(sampled_ns.max(cpu_ns));
        if !thread.is_paused && arena.check_amount(cpu_ns) {
            self.unsampled_ns = self.unsampled_ns.saturating_add(cpu_ns.saturating_sub(sampled_ns));
            if let Some(count @ 1..) = self.unsampled_ns.checked_div(tick_ns) {
                self.unsampled_ns %= tick_ns;
                builder.add_unsampled(thread.id, arena.elapsed_ms(), count);
            }
        }
    }

    fn finish(&mut self, State { context, builder, .. }: &mut State<'a>, _: Exit) {
        let (start_up_ns, charged) = match context.options.attach {
            Some(_) => (0, context.charged.get().copied().unwrap_or_default()),
            None => (
                context.arena.session().start_up_ns.load(Relaxed) as i64,
                CpuTime::of_children().since(context.charged_before),
            ),
        };
        let seen = Duration::from_nanos(self.seen_ns.saturating_add_signed(start_up_ns));
        if context.arena.settings.tick_ns > 0 {
            unseen_time(seen, charged).into_iter().for_each(|it| context.caveats.add(it));
        }
        let has_entries = builder.entries().any(|entries| entries > 0);
        if context.selector.picks_exported_only() && !builder.is_empty() && !has_entries {
            let text = "No exported function ran. An executable exports its functions only if it is linked with -rdynamic.";
            let entries = costscope_model::Measures::of(&[costscope_model::Measure::Entries]);
            context.caveats.add(CaveatKind::Empty.says(text).touching(entries));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_that_an_exit_cannot_explain_is_called_missing() {
        let ms = Duration::from_millis;
        let text = |seen, user, system| {
            unseen_time(ms(seen), CpuTime { user: ms(user), system: ms(system) }).map(|it| it.text)
        };
        assert_eq!(
            [text(0, 80, 10), text(1900, 2000, 0), text(1300, 1000, 1000)],
            [None, None, None]
        );
        assert!(text(500, 1900, 100).unwrap().starts_with("1.50 s of the 2.00 s"));
    }
}
