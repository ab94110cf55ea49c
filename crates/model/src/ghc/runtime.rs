//! What an eventlog says of the garbage collector, the capabilities, threads and sparks.

use super::Maxima;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Runtime {
    /// The runtime's name, such as `GHC-9.0.2 rts_thr_l`. Empty if the log does not say.
    pub name: String,
    /// The time of the latest event.
    pub end_ns: u64,
    /// How many events there were of each type, with the log's own description of it.
    pub events: BTreeMap<u16, (String, u64)>,
    /// The capabilities, indexed by number.
    pub capabilities: Vec<Capability>,
    /// The collections of each generation. Those whose generation is not logged come under `None`.
    pub generations: BTreeMap<Option<u16>, Generation>,
    /// The longest pauses, by their start.
    pub pauses: Maxima<Pause>,
    /// The waits before pauses, from the request for a collection until every capability had stopped.
    pub sync: Stalls,
    /// The longest of those waits, by their start. They are kept apart from the pauses, since a long
    /// wait can come before a short pause.
    pub sync_waits: Maxima<u64>,
    /// For each collection, the part of its wait and its pause in which no thread ran. `None` if the
    /// log lacks collections or threads.
    pub stopped: Option<Stalls>,
    /// The stops at the end of the non-moving collector's marking, which belong to no generation's pauses.
    pub nonmoving_syncs: Stalls,
    /// Bytes that were live after a major collection.
    pub live: Maxima<u64>,
    /// Bytes that the runtime had from the system.
    pub heap_size: Maxima<u64>,
    pub threads_created: u64,
    /// The threads that ran longest, longest first.
    pub busiest_threads: Vec<HaskellThread>,
    /// How often threads stopped, by the reason.
    pub stops: BTreeMap<&'static str, u64>,
    /// How many markers and messages the program logged. The profile may keep only some.
    pub markers: u64,
    pub messages: u64,
    /// The first messages, each with its time.
    pub first_messages: Vec<(u64, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capability {
    pub running_ns: u64,
    /// The time in collections, with the waits for other capabilities to stop.
    pub collecting_ns: u64,
    pub allocated_bytes: u64,
    pub sparks: Sparks,
    pub activity: Activity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Generation {
    pub collections: u64,
    pub parallel: u64,
    pub pause_ns: u64,
    pub longest_ns: u64,
    pub copied_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pause {
    pub ns: u64,
    pub generation: Option<u16>,
}

/// The sums of one kind of delay.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stalls {
    pub count: u64,
    pub total_ns: u64,
    pub longest_ns: u64,
}

impl Stalls {
    pub fn add(&mut self, ns: u64) {
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(ns);
        self.longest_ns = self.longest_ns.max(ns);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HaskellThread {
    pub id: u32,
    pub label: String,
    pub running_ns: u64,
}

/// The fates of sparks, as `+RTS -s` counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sparks {
    pub converted: u64,
    pub overflowed: u64,
    pub dud: u64,
    pub collected: u64,
    pub fizzled: u64,
    /// The sparks that were put in the pool, so neither dud nor overflowed.
    pub created: u64,
}

impl Sparks {
    pub fn total(&self) -> u64 {
        self.created.saturating_add(self.dud).saturating_add(self.overflowed)
    }
}

/// What a capability did in each of a bounded number of equal spans, from time 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    shift: u32,
    /// Nanoseconds of running threads, and of collecting garbage.
    pub spans: Vec<[u64; 2]>,
}

impl Activity {
    const MAX_SPANS: u64 = 8192;
    pub const RUNNING: usize = 0;
    pub const COLLECTING: usize = 1;

    pub fn span_ns(&self) -> u64 {
        1 << self.shift
    }

    /// Adds a stretch of one kind of activity. Stretches must not overlap.
    pub fn add(&mut self, what: usize, mut from_ns: u64, to_ns: u64) {
        while to_ns >> self.shift >= Self::MAX_SPANS {
            self.shift += 1;
            let both = |pair: &[[u64; 2]]| [0, 1].map(|at| pair.iter().map(|it| it[at]).sum());
            self.spans = self.spans.chunks(2).map(both).collect();
        }
        let needed = (to_ns >> self.shift) as usize + 1;
        self.spans.resize(self.spans.len().max(needed), [0; 2]);
        while from_ns < to_ns {
            let until_ns = (from_ns | (self.span_ns() - 1)).saturating_add(1).min(to_ns);
            self.spans[(from_ns >> self.shift) as usize][what] += until_ns - from_ns;
            from_ns = until_ns;
        }
    }
}

impl Runtime {
    fn sum(&self, part: impl Fn(&Capability) -> u64) -> u64 {
        self.capabilities.iter().map(part).fold(0, u64::saturating_add)
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.sum(|it| it.allocated_bytes)
    }

    pub fn running_ns(&self) -> u64 {
        self.sum(|it| it.running_ns)
    }

    pub fn pause_ns(&self) -> u64 {
        self.generations.values().map(|it| it.pause_ns).fold(0, u64::saturating_add)
    }

    pub fn sparks(&self) -> Sparks {
        Sparks {
            converted: self.sum(|it| it.sparks.converted),
            overflowed: self.sum(|it| it.sparks.overflowed),
            dud: self.sum(|it| it.sparks.dud),
            collected: self.sum(|it| it.sparks.collected),
            fizzled: self.sum(|it| it.sparks.fizzled),
            created: self.sum(|it| it.sparks.created),
        }
    }
}
