//! Tying the polls of a future together, whichever threads made them.

use super::Longest;
use crate::{CentreId, ProcessId};
use rustc_hash::FxHashMap;

/// What a call that is a future has beyond its length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Polled {
    /// The future's number in its process.
    pub number: u32,
    /// The time in its polls.
    pub busy_ns: u64,
}

struct Life {
    /// From the first poll's start to the last one's end.
    call: Longest,
    has_begun: bool,
    has_finished: bool,
}

#[derive(Default)]
pub struct Futures(FxHashMap<(ProcessId, CentreId, u32), Life>);

impl Futures {
    /// Adds a poll, which may be the future's first or its last.
    pub fn add(
        &mut self,
        key: (ProcessId, CentreId, u32),
        poll: Longest,
        [is_first, is_last]: [bool; 2],
    ) {
        let polled = Some(Polled { number: key.2, busy_ns: 0 });
        let call = Longest { polled, ..poll };
        let life =
            self.0.entry(key).or_insert(Life { call, has_begun: false, has_finished: false });
        let (call, end_ns) = (&mut life.call, *poll.window().end());
        let end_ns = end_ns.max(*call.window().end());
        if poll.start_ns < call.start_ns {
            (call.start_ns, call.thread) = (poll.start_ns, poll.thread);
        }
        call.ns = end_ns - call.start_ns;
        call.polled.iter_mut().for_each(|it| it.busy_ns = it.busy_ns.saturating_add(poll.ns));
        life.has_begun |= is_first;
        life.has_finished |= is_last;
        call.is_whole = life.has_begun && life.has_finished;
    }

    /// Each future as one call, with its centre.
    pub fn into_calls(self) -> impl Iterator<Item = (CentreId, Longest)> {
        self.0.into_iter().map(|((_, centre, _), life)| (centre, life.call))
    }
}
