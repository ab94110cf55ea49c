//! Leaving out the calls of a thread that are too deep, too short, or outside a focus.

use super::Event;
use crate::TraceSiteId;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct CallFilter {
    /// The most levels of calls, counted from the focus if there is one.
    depth: Option<usize>,
    min_ns: u64,
    /// For each site, whether the focus picks it.
    focus: Option<Arc<[bool]>>,
    /// The times at which a call must start for the focus to pick it, in order.
    starts: Option<Arc<[u64]>>,
    /// If the focus is to pick just one of its calls, how many come before that. Negative once it has.
    to_skip: Option<i64>,
    /// How many open calls are a focused one or lie under one.
    inside: usize,
    /// The newest open calls, which may yet turn out too short.
    held: Vec<(u64, Event)>,
    passed: Vec<(u64, Event)>,
}

impl CallFilter {
    pub fn new(depth: Option<usize>, least: Duration) -> Self {
        Self { depth, min_ns: least.as_nanos().try_into().unwrap_or(u64::MAX), ..Self::default() }
    }

    pub fn focused_on(self, sites: Arc<[bool]>) -> Self {
        Self { focus: Some(sites), ..self }
    }

    pub fn starting_at(self, times_ns: Arc<[u64]>) -> Self {
        Self { starts: Some(times_ns), ..self }
    }

    /// Keeps only the call that the focus would pick after this many others, nested ones included.
    pub fn only_after(self, others: u32) -> Self {
        Self { to_skip: Some(others.into()), ..self }
    }

    fn picks(&mut self, site: TraceSiteId, time_ns: u64) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus[site.index()])
            && self.starts.as_ref().is_none_or(|all| all.binary_search(&time_ns).is_ok())
            && self.to_skip.as_mut().is_none_or(|left| std::mem::replace(left, *left - 1) == 0)
    }

    fn is_too_deep(&self) -> bool {
        self.depth.is_some_and(|depth| self.inside >= depth)
    }

    /// Takes the next event, and gives those that are now known to pass.
    #[inline]
    pub fn pass(&mut self, time_ns: u64, event: Event) -> &[(u64, Event)] {
        self.passed.clear();
        match event {
            Event::Enter(site) | Event::Resume(site)
                if self.inside > 0 || self.picks(site, time_ns) =>
            {
                if !self.is_too_deep() {
                    self.held.push((time_ns, event));
                }
                self.inside += 1;
            }
            Event::Enter(_) | Event::Resume(_) => {}
            Event::Lost(_) => {
                self.passed.push((self.held.first().map_or(time_ns, |it| it.0), event))
            }
            _ if self.inside > 0 => {
                self.inside -= 1;
                // A call that has not ended may be as long as any, and is where a crash or a hang is.
                // So may a future, however short its polls are.
                let is_short = |&mut (start, _): &mut (u64, Event)| {
                    matches!(event, Event::Return | Event::Unwind | Event::Inferred)
                        && time_ns.saturating_sub(start) < self.min_ns
                };
                if !self.is_too_deep() && self.held.pop_if(is_short).is_none() {
                    self.passed.append(&mut self.held);
                    self.passed.push((time_ns, event));
                }
            }
            _ => {}
        }
        &self.passed
    }

    /// Gives the open calls that have become long enough by now.
    pub fn release(&mut self, now_ns: u64) -> &[(u64, Event)] {
        let old =
            self.held.partition_point(|&(start, _)| now_ns.saturating_sub(start) >= self.min_ns);
        self.passed = self.held.drain(..old).collect();
        &self.passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter enters a function, `)` returns and `|` cuts. Each takes a nanosecond, and `.` only waits.
    fn sift(mut filter: CallFilter, calls: &str) -> String {
        let events = (0..).zip(calls.bytes()).filter_map(|(time, letter)| match letter {
            b'.' => None,
            b')' => Some((time, Event::Return)),
            b'|' => Some((time, Event::Cut)),
            _ => Some((time, Event::Enter(TraceSiteId((letter - b'a').into())))),
        });
        let passed = events.flat_map(|(time, event)| filter.pass(time, event).to_vec());
        passed.map(|(time, _)| calls.as_bytes()[time as usize] as char).collect()
    }

    #[test]
    fn calls_are_left_out_whole() {
        assert_eq!(sift(CallFilter::new(Some(2), Duration::ZERO), "abc)d))c))"), "ab)c))");
        assert_eq!(
            sift(CallFilter::new(None, Duration::from_nanos(3)), "ab)bc..))d.)c||"),
            "abc))c||"
        );
        let focus = [false, true, false, false];
        assert_eq!(
            sift(
                CallFilter::new(Some(2), Duration::ZERO).focused_on(focus.into()),
                "ac)bcd)))db)))"
            ),
            "bc))b)"
        );
    }

    #[test]
    fn one_call_is_picked_by_its_number() {
        let filter = CallFilter::default().focused_on([false, true, false].into()).only_after(2);
        assert_eq!(sift(filter, "abb))bcb)))b))"), "bcb)))");
    }

    #[test]
    fn an_open_call_is_released_once_it_is_long_enough() {
        let (mut filter, enter) =
            (CallFilter::new(None, Duration::from_nanos(10)), Event::Enter(TraceSiteId(0)));
        assert!(filter.pass(0, enter).is_empty() && filter.pass(5, enter).is_empty());
        assert_eq!(filter.release(12), [(0, enter)]);
        assert_eq!(filter.pass(13, Event::Return), []);
        assert_eq!(filter.pass(14, Event::Return), [(14, Event::Return)]);
    }
}
