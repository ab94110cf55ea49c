//! Sums up what the capabilities did: threads, collections and sparks.

use super::super::texts::short_text;
use super::collections::{Collections, Part};
use super::kinds::*;
use super::stream::Event;
use costscope_model::{Activity, Capability, HaskellThread, Runtime, Sparks};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

pub const MAX_CAPABILITIES: u16 = 1024;
const MAX_THREADS: usize = 200_000;
const THREADS_KEPT: usize = 1000;

/// What a capability has logged of one collection. All log its start and end. The leader also logs
/// a request if the runtime has threads, and from GHC 7.6 the figures, before or after the end.
#[derive(Default)]
struct Collecting {
    asked_ns: Option<u64>,
    start_ns: Option<u64>,
    /// When the capability last finished its share of the work.
    done_ns: Option<u64>,
    end_ns: Option<u64>,
    /// The figures. The times are filled in at the end.
    part: Part,
}

#[derive(Default)]
struct State {
    /// When the capability's latest stretch of activity ended.
    clock_ns: u64,
    running: Option<(u32, u64)>,
    collecting: Collecting,
    /// Sparks as counted from the events of single sparks.
    counted_sparks: Sparks,
}

#[derive(Default)]
pub struct Scheduler {
    pub runtime: Runtime,
    /// Whether the log has figures of collections, as from GHC 7.6.
    pub has_gc_figures: bool,
    pub has_shifted_stops: bool,
    pub has_dropped_threads: bool,
    pub has_dropped_capabilities: bool,
    pub collections: Collections,
    nonmoving_sync_ns: Option<u64>,
    states: Vec<State>,
    threads: FxHashMap<u32, HaskellThread>,
    stops: [u64; Stop::ALL.len()],
}

impl Scheduler {
    /// Takes in an event. Gives `None` if it is too short or lacks its capability.
    #[inline]
    pub fn hear(&mut self, Event { id, time_ns, capability, mut fields }: Event) -> Option<()> {
        match id {
            STARTUP => _ = self.reach(fields.u16()?.checked_sub(1)?),
            CAPABILITY_CREATED => _ = self.reach(fields.u16()?),
            THREAD_CREATED => self.runtime.threads_created += 1,
            THREAD_LABEL => {
                let thread = fields.u32()?;
                self.thread(thread).label = short_text(fields.string());
            }
            SPARK_THREAD_CREATED => self.thread(fields.u32()?).label = SPARK_THREAD_LABEL.into(),
            HEAP_SIZE => self.runtime.heap_size.add(time_ns, fields.skip(4)?.u64()?),
            LIVE => self.runtime.live.add(time_ns, fields.skip(4)?.u64()?),
            NONMOVING_SYNC_BEGINS => self.nonmoving_sync_ns = Some(time_ns),
            NONMOVING_SYNC_ENDS => {
                let since_ns = self.nonmoving_sync_ns.take()?;
                self.runtime.nonmoving_syncs.add(time_ns.saturating_sub(since_ns));
            }
            _ => {
                let at = self.reach(capability?)?;
                return self.hear_on(at, Event { id, time_ns, capability, fields });
            }
        }
        Some(())
    }

    #[inline]
    fn hear_on(&mut self, at: usize, Event { id, time_ns, mut fields, .. }: Event) -> Option<()> {
        let (state, capability) = (&mut self.states[at], &mut self.runtime.capabilities[at]);
        let sparks = &mut state.counted_sparks;
        match id {
            THREAD_RUNS => {
                self.end_run(at, time_ns);
                if self.states[at].collecting.end_ns.is_some() {
                    self.end_collection(at);
                }
                self.states[at].running = Some((fields.u32()?, time_ns));
            }
            THREAD_STOPS => {
                self.end_run(at, time_ns);
                self.stops[Stop::new(fields.skip(4)?.u16()?, self.has_shifted_stops) as usize] += 1;
            }
            SEQUENTIAL_GC_ASKED | PARALLEL_GC_ASKED => {
                self.end_collection(at);
                let Collecting { asked_ns, part, .. } = &mut self.states[at].collecting;
                (*asked_ns, part.leads, part.is_parallel) =
                    (Some(time_ns), true, id == PARALLEL_GC_ASKED);
            }
            GC_STARTS => {
                if state.collecting.start_ns.is_some() {
                    self.end_collection(at);
                }
                self.states[at].collecting.start_ns = Some(time_ns);
            }
            GC_DONE => state.collecting.done_ns = Some(time_ns),
            GC_ENDS => state.collecting.end_ns = state.collecting.start_ns.and(Some(time_ns)),
            GC_FIGURES => {
                let (generation, copied_bytes) = (fields.skip(4)?.u16(), fields.u64()?);
                let is_parallel = fields.skip(16)?.u32()? > 1;
                state.collecting.part =
                    Part { leads: true, generation, is_parallel, copied_bytes, ..Part::default() };
            }
            ALLOCATED => {
                capability.allocated_bytes = fields.skip(4)?.u64()?.max(capability.allocated_bytes)
            }
            SPARK_TOTALS => {
                capability.sparks = Sparks {
                    created: fields.u64()?,
                    dud: fields.u64()?,
                    overflowed: fields.u64()?,
                    converted: fields.u64()?,
                    collected: fields.u64()?,
                    fizzled: fields.u64()?,
                }
            }
            SPARK_CREATED => sparks.created += 1,
            SPARK_DUD => sparks.dud += 1,
            SPARK_OVERFLOWED => sparks.overflowed += 1,
            SPARK_RUN | SPARK_STOLEN | OLD_SPARK_RUN | OLD_SPARK_STOLEN => sparks.converted += 1,
            SPARK_FIZZLED => sparks.fizzled += 1,
            SPARK_COLLECTED => sparks.collected += 1,
            _ => {}
        }
        Some(())
    }

    /// The index of a capability, which exists from now on.
    #[inline]
    pub fn reach(&mut self, capability: u16) -> Option<usize> {
        let at = usize::from(capability);
        if at >= self.states.len() {
            if capability >= MAX_CAPABILITIES {
                self.has_dropped_capabilities = true;
                return None;
            }
            self.states.resize_with(at + 1, State::default);
            self.runtime.capabilities.resize_with(at + 1, Capability::default);
        }
        Some(at)
    }

    fn thread(&mut self, id: u32) -> &mut HaskellThread {
        if self.threads.len() >= MAX_THREADS {
            self.threads =
                self.take_busiest(MAX_THREADS / 4).into_iter().map(|it| (it.id, it)).collect();
            self.has_dropped_threads = true;
        }
        self.threads.entry(id).or_insert_with(|| HaskellThread { id, ..HaskellThread::default() })
    }

    fn take_busiest(&mut self, most: usize) -> Vec<HaskellThread> {
        let mut threads: Vec<_> = std::mem::take(&mut self.threads).into_values().collect();
        threads.sort_unstable_by_key(|it| (Reverse(it.running_ns), it.id));
        threads.truncate(most);
        threads
    }

    fn end_run(&mut self, at: usize, time_ns: u64) {
        let Some((thread, since_ns)) = self.states[at].running.take() else { return };
        let (from_ns, to_ns) = self.states[at].stretch(since_ns, time_ns);
        let capability = &mut self.runtime.capabilities[at];
        capability.running_ns += to_ns - from_ns;
        capability.activity.add(Activity::RUNNING, from_ns, to_ns);
        self.collections.add_run(&mut self.runtime, from_ns, to_ns);
        let running_ns = &mut self.thread(thread).running_ns;
        *running_ns = running_ns.saturating_add(to_ns - from_ns);
    }

    /// Takes the collection that a capability has logged, if it has ended.
    fn end_collection(&mut self, at: usize) {
        let state = &mut self.states[at];
        let Collecting { asked_ns, start_ns, done_ns, end_ns, part } =
            std::mem::take(&mut state.collecting);
        let Some((start_ns, end_ns)) = start_ns.zip(end_ns) else { return };
        // A capability that only helps, and then has nothing to do, logs the end when it next wakes.
        let end_ns = done_ns.filter(|_| self.has_gc_figures && !part.leads).unwrap_or(end_ns);
        let (asked_ns, end_ns) = state.stretch(asked_ns.unwrap_or(start_ns).min(start_ns), end_ns);
        let capability = &mut self.runtime.capabilities[at];
        capability.collecting_ns += end_ns - asked_ns;
        capability.activity.add(Activity::COLLECTING, asked_ns, end_ns);
        let start_ns = start_ns.clamp(asked_ns, end_ns);
        self.collections.add_part(&mut self.runtime, Part { asked_ns, start_ns, end_ns, ..part });
    }

    pub fn finish(&mut self) -> Runtime {
        (0..self.states.len()).for_each(|at| self.end_collection(at));
        self.collections.finish(&mut self.runtime);
        if self.runtime.running_ns() == 0 {
            self.runtime.stopped = None;
        }
        self.runtime.busiest_threads = self.take_busiest(THREADS_KEPT);
        let stops = Stop::ALL.into_iter().map(Stop::name).zip(self.stops);
        self.runtime.stops = stops.filter(|&(_, count)| count > 0).collect();
        if self.runtime.sparks() == Sparks::default() {
            let pairs = self.runtime.capabilities.iter_mut().zip(&self.states);
            pairs.for_each(|(capability, state)| capability.sparks = state.counted_sparks);
        }
        std::mem::take(&mut self.runtime)
    }
}

impl State {
    /// Records a stretch of activity, and gives the part of it that lies after all earlier ones.
    fn stretch(&mut self, from_ns: u64, to_ns: u64) -> (u64, u64) {
        let from_ns = from_ns.max(self.clock_ns);
        self.clock_ns = to_ns.max(from_ns);
        (from_ns, self.clock_ns)
    }
}
