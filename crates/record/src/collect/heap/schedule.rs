//! When the timed censuses fall due.

use std::time::{Duration, Instant};

pub struct Schedule {
    /// The interval and the next time, unless censuses are taken only at exit and on request.
    timer: Option<(Duration, Instant)>,
    working_since: Option<Instant>,
    rests_until: Instant,
}

impl Schedule {
    pub fn new(interval: Option<Duration>, now: Instant) -> Self {
        let timer = interval.and_then(|interval| Some((interval, now.checked_add(interval)?)));
        Self { timer, working_since: None, rests_until: now }
    }

    /// Notes the start of work that is to take at most a tenth of the time.
    pub fn begin_work(&mut self, now: Instant) {
        self.working_since = Some(now);
    }

    pub fn end_work(&mut self, now: Instant) {
        if let Some(since) = self.working_since.take() {
            self.rests_until = now + 9 * (now - since);
        }
    }

    pub fn rests(&self, now: Instant) -> bool {
        now < self.rests_until
    }

    /// The time until the next census.
    pub fn time_left(&self, now: Instant) -> Duration {
        self.timer.map_or(Duration::MAX, |(_, next)| next.saturating_duration_since(now))
    }

    /// Moves on to the first time after `now`, and so skips the censuses that fell due meanwhile.
    pub fn advance(&mut self, now: Instant) {
        if let Some((interval, next)) = &mut self.timer {
            let behind = (now - *next).as_nanos() % interval.as_nanos().max(1);
            *next = now + (*interval - Duration::from_nanos(behind as u64));
        }
    }
}

/// Whether a heap has doubled since its largest walk. All such walks together cost at most twice the last.
pub fn is_worth_an_early_walk(bytes: u64, walked_bytes: u64) -> bool {
    const SLACK: u64 = 256 << 10;
    bytes.saturating_sub(SLACK) / 2 > walked_bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_census_skips_others_and_keeps_the_beat() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let mut schedule = Schedule::new(Some(ms(100)), start);
        assert_eq!([30, 130].map(|at| schedule.time_left(start + ms(at))), [ms(70), ms(0)]);
        schedule.advance(start + ms(340));
        assert_eq!(schedule.time_left(start + ms(340)), ms(60));
    }

    #[test]
    fn work_is_followed_by_nine_times_as_much_rest() {
        let (start, ms) = (Instant::now(), Duration::from_millis);
        let mut schedule = Schedule::new(Some(ms(100)), start);
        assert!(!schedule.rests(start));
        schedule.begin_work(start + ms(100));
        [400, 900].into_iter().for_each(|at| schedule.end_work(start + ms(at)));
        assert_eq!([3099, 3100].map(|at| schedule.rests(start + ms(at))), [true, false]);
    }

    #[test]
    fn only_a_heap_that_has_doubled_and_is_not_tiny_ends_the_rest() {
        let kibs = [(2500, 88), (200, 10), (190_000, 100_000), (210_000, 100_000)];
        let found = kibs.map(|(now, walked)| is_worth_an_early_walk(now << 10, walked << 10));
        assert_eq!(found, [true, false, false, true]);
    }

    #[test]
    fn an_interval_beyond_the_clock_is_never_due() {
        let now = Instant::now();
        assert_eq!(Schedule::new(Some(Duration::MAX), now).time_left(now), Duration::MAX);
    }
}
