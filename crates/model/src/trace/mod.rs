//! A trace: what its events refer to, and where they lie. The events themselves are only ever streamed.

mod durations;
mod filter;
mod futures;
mod marks;
mod timings;

pub use durations::{Durations, three_digits};
pub use filter::CallFilter;
pub use futures::Polled;
pub use marks::Marks;
pub use timings::{FunctionTimes, Longest, Timings};

use crate::{BinaryId, CentreId, ProcessId, ThreadId, TraceSiteId};

/// What happens on one thread. Each ending closes the newest open call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Enter(TraceSiteId),
    /// A call that is open already: it began before a fork, a gap or a time window, or its fiber is back.
    Resume(TraceSiteId),
    Return,
    /// The call ended without its exit hook, by `longjmp`, an exception or `exec`.
    Unwind,
    /// The call has returned unseen, at this time or earlier.
    Inferred,
    /// A poll of the future with this number ends, and the future waits.
    Suspend(u32),
    /// The last poll of such a future ends.
    Finish(u32),
    /// The call is still open, and is not followed beyond here.
    Cut,
    /// This many events were dropped before this point.
    Lost(u64),
}

impl Event {
    /// Keeps a list of the open calls up to date.
    pub fn apply_to(self, open: &mut Vec<TraceSiteId>) {
        match self {
            Self::Enter(site) | Self::Resume(site) => open.push(site),
            Self::Lost(_) => {}
            _ => _ = open.pop(),
        }
    }
}

/// An [`Event::Enter`] or [`Event::Return`] in one word, for loops over many of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step(u32);

impl Step {
    pub const RETURN: Self = Self(u32::MAX);

    pub fn enter(site: TraceSiteId) -> Self {
        Self(site.0)
    }

    /// The site that the step enters. Meaningless for a return.
    pub fn site(self) -> TraceSiteId {
        TraceSiteId(self.0)
    }
}

impl From<Step> for Event {
    fn from(step: Step) -> Self {
        if step == Step::RETURN { Self::Return } else { Self::Enter(step.site()) }
    }
}

/// Nanoseconds since the recording began, with both ends included.
pub type Window = std::ops::RangeInclusive<u64>;
pub const WHOLE_TRACE: Window = 0..=u64::MAX;

/// A trace's tables. The same type serves as an update, whose rows are added.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// How the trace was taken, or `None` if the recording is no trace.
    pub setting: Option<Setting>,
    /// The layout of each of the profile's binaries.
    pub layouts: Vec<Layout>,
    pub sites: Vec<TraceSite>,
    /// The loads and unloads of binaries, in order of time within each process.
    pub loads: Vec<Load>,
    /// The chunks of events, in order of time within each thread.
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setting {
    pub has_call_sites: bool,
    pub hostname: String,
    /// The start of the recording by `CLOCK_MONOTONIC`, and since the Unix epoch.
    pub monotonic_ns: u64,
    pub unix_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// The span of the binary's segments, before loading.
    pub low: u64,
    pub high: u64,
    pub is_position_independent: bool,
    /// The name and CRC of the binary's separate debug file.
    pub debug_link: Option<(String, u32)>,
}

/// An address in a file or, with no binary, in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TracedAddress {
    pub binary: Option<BinaryId>,
    pub address: u64,
}

/// A function and, in a trace with call sites, the return address of a call of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TraceSite {
    pub centre: CentreId,
    pub function: TracedAddress,
    pub caller: Option<TracedAddress>,
}

/// A binary that a process maps or unmaps. Those that it starts with share the first time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    pub process: ProcessId,
    pub time_ns: u64,
    pub binary: BinaryId,
    pub bias: u64,
    pub is_unload: bool,
}

/// A stretch of one thread's events that can be read by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Chunk {
    pub thread: ThreadId,
    /// The chunk's place among its thread's chunks, counting those that were not kept.
    pub number: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// How many entries and exits the chunk has.
    pub events: u64,
    pub lost: u64,
    /// Where the chunk lies in the file.
    pub offset: u64,
}

impl Trace {
    pub(crate) fn accepts(
        &self,
        new: &Self,
        binaries: usize,
        centre: impl Fn(CentreId) -> bool,
        process: impl Fn(ProcessId) -> bool,
        thread: impl Fn(ThreadId) -> bool,
    ) -> bool {
        let layouts = self.layouts.len() + new.layouts.len();
        let binary = |id: BinaryId| id.index() < layouts;
        let place = |place: TracedAddress| place.binary.is_none_or(binary);
        layouts <= binaries
            && new
                .sites
                .iter()
                .all(|it| centre(it.centre) && place(it.function) && it.caller.is_none_or(place))
            && new.loads.iter().all(|load| process(load.process) && binary(load.binary))
            && new.chunks.iter().all(|chunk| thread(chunk.thread) && chunk.start_ns <= chunk.end_ns)
    }

    pub(crate) fn apply(&mut self, new: Self) {
        self.setting = self.setting.take().or(new.setting);
        self.layouts.extend(new.layouts);
        self.sites.extend(new.sites);
        self.loads.extend(new.loads);
        self.chunks.extend(new.chunks);
    }

    pub fn events(&self) -> u64 {
        self.chunks.iter().fold(0, |sum, chunk| sum.saturating_add(chunk.events))
    }
}
