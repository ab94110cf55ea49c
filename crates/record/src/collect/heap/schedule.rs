//! When the timed censuses fall due.

use std::time::{Duration, Instant};

pub struct Schedule {
    /// The interval and the next time, unless censuses are taken only at exit and on request.
    timer: Option<(Duration, Instant)>,
}

impl Schedule {
    pub fn new(interval: Option<Duration>, now: Instant) -> Self {
        Self { timer: interval.and_then(|interval| Some((interval, now.checked_add(interval)?))) }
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
    fn an_interval_beyond_the_clock_is_never_due() {
        let now = Instant::now();
        assert_eq!(Schedule::new(Some(Duration::MAX), now).time_left(now), Duration::MAX);
    }
}
