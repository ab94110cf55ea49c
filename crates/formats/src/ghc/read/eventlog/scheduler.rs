//! Sums up what the capabilities did: threads, collections and sparks.

use super::kinds::*;
use super::short_text;
use super::stream::Event;
use costscope_model::{Activity, Capability, Generation, HaskellThread, Pause, Runtime, Sparks};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

pub const MAX_CAPABILITIES: u16 = 1024;
const MAX_THREADS: usize = 200_000;
const THREADS_KEPT: usize = 1000;

#[derive(Clone, Copy)]
struct Figures {
    generation: Option<u16>,
    is_parallel: bool,
    copied_bytes: u64,
}

#[derive(Default)]
struct State {
    /// When the capability's latest stretch of activity ended.
    clock_ns: u64,
    running: Option<(u32, u64)>,
    collecting_since: Option<u64>,
    /// When the capability last finished its part of the collection under way.
    done_ns: Option<u64>,
    /// The collection's figures. Every capability logs its start and end, but only one the figures,
    /// before or after the end.
    figures: Option<Figures>,
    unclaimed: Option<(u64, u64)>,
    /// Sparks as counted from the events of single sparks.
    counted_sparks: Sparks,
}

#[derive(Default)]
pub struct Scheduler {
    pub runtime: Runtime,
    /// Whether the log has figures of collections. Before GHC 7.6, a collection belongs to the
    /// capability that asked for it.
    pub has_gc_figures: bool,
    pub has_shifted_stops: bool,
    pub has_dropped_threads: bool,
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
            _ => {
                let at = self.reach(capability?)?;
                return self.hear_on(at, Event { id, time_ns, capability, fields });
            }
        }
        Some(())
    }

    #[inline]
    fn hear_on(&mut self, at: usize, Event { id, time_ns, mut fields, .. }: Event) -> Option<()> {
        let is_alone = self.states.len() == 1;
        let (state, capability) = (&mut self.states[at], &mut self.runtime.capabilities[at]);
        let sparks = &mut state.counted_sparks;
        match id {
            THREAD_RUNS => {
                self.end_run(at, time_ns);
                self.states[at].running = Some((fields.u32()?, time_ns));
            }
            THREAD_STOPS => {
                self.end_run(at, time_ns);
                self.stops[Stop::new(fields.skip(4)?.u16()?, self.has_shifted_stops) as usize] += 1;
            }
            SEQUENTIAL_GC_ASKED | PARALLEL_GC_ASKED if !self.has_gc_figures => {
                let is_parallel = id == PARALLEL_GC_ASKED;
                state.figures = Some(Figures { generation: None, is_parallel, copied_bytes: 0 });
            }
            GC_STARTS => {
                (state.collecting_since, state.done_ns, state.unclaimed) =
                    (Some(time_ns), None, None)
            }
            GC_DONE => state.done_ns = Some(time_ns),
            GC_ENDS => {
                // A capability that only helps, and then has nothing to do, logs the end when it next wakes.
                let is_helper = state.figures.is_none() && !is_alone;
                let end_ns = state.done_ns.filter(|_| is_helper).unwrap_or(time_ns);
                let (from_ns, to_ns) = state.stretch(state.collecting_since?, end_ns);
                (state.collecting_since, state.unclaimed) =
                    (None, Some((from_ns, time_ns.max(from_ns))));
                capability.collecting_ns += to_ns - from_ns;
                capability.activity.add(Activity::COLLECTING, from_ns, to_ns);
                if !self.has_gc_figures && is_alone {
                    let alone = Figures { generation: None, is_parallel: false, copied_bytes: 0 };
                    self.states[at].figures.get_or_insert(alone);
                }
                self.count_collection(at);
            }
            GC_FIGURES => {
                let (generation, copied_bytes) = (fields.skip(4)?.u16(), fields.u64()?);
                let is_parallel = fields.skip(16)?.u32()? > 1;
                state.figures = Some(Figures { generation, is_parallel, copied_bytes });
                self.count_collection(at);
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
            (capability < MAX_CAPABILITIES).then_some(())?;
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
        let running_ns = &mut self.thread(thread).running_ns;
        *running_ns = running_ns.saturating_add(to_ns - from_ns);
    }

    fn count_collection(&mut self, at: usize) {
        let state = &mut self.states[at];
        let (Some(figures), Some((from_ns, to_ns))) = (state.figures, state.unclaimed) else {
            return;
        };
        (state.figures, state.unclaimed) = (None, None);
        let (ns, generation) = (to_ns - from_ns, figures.generation);
        let sums: &mut Generation = self.runtime.generations.entry(generation).or_default();
        sums.collections += 1;
        sums.parallel += u64::from(figures.is_parallel);
        sums.pause_ns = sums.pause_ns.saturating_add(ns);
        sums.longest_ns = sums.longest_ns.max(ns);
        sums.copied_bytes = sums.copied_bytes.saturating_add(figures.copied_bytes);
        self.runtime.pauses.add(from_ns, Pause { ns, generation });
    }

    pub fn finish(mut self) -> Runtime {
        self.runtime.busiest_threads = self.take_busiest(THREADS_KEPT);
        let stops = Stop::ALL.into_iter().map(Stop::name).zip(self.stops);
        self.runtime.stops = stops.filter(|&(_, count)| count > 0).collect();
        if self.runtime.sparks() == Sparks::default() {
            let pairs = self.runtime.capabilities.iter_mut().zip(&self.states);
            pairs.for_each(|(capability, state)| capability.sparks = state.counted_sparks);
        }
        self.runtime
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
