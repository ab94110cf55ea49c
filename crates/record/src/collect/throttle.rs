//! `--light`: finding the functions that are called so often that counting them costs real time.

use super::profile_builder::ProfileBuilder;
use costscope_model::CentreId;
use costscope_wire::Session;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

/// A function is throttled once it has had this many entries, and comes at this many a second.
const MIN_ENTRIES: u64 = 10_000;
const MIN_RATE: f64 = 30_000.0;

const QUICKEST: Duration = Duration::from_millis(2);
const SLOWEST: Duration = Duration::from_millis(200);

pub struct Throttle {
    /// Each centre's entries at the last review, or nothing once it is throttled.
    entries: Vec<Option<u64>>,
    throttled: usize,
    reviewed: Instant,
    last_find: Instant,
    next: Instant,
}

impl Throttle {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { entries: Vec::new(), throttled: 0, reviewed: now, last_find: now, next: now }
    }

    /// The time until the next review.
    pub fn next_review(&self) -> Duration {
        self.next.saturating_duration_since(Instant::now())
    }

    /// `started` is when reading the counts for this review began.
    pub fn review(&mut self, builder: &mut ProfileBuilder, session: &Session, started: Instant) {
        let seconds = (started - std::mem::replace(&mut self.reviewed, started)).as_secs_f64();
        let totals: Vec<_> = builder.entries().collect();
        self.entries.resize(totals.len(), Some(0));
        for ((centre, total), entries) in (0..).map(CentreId).zip(totals).zip(&mut self.entries) {
            let Some(before) = entries.take() else { continue };
            if total >= MIN_ENTRIES
                && (total - before) as f64 >= MIN_RATE * seconds
                && let Some(place) = session.throttled.get(self.throttled)
                && let Some(key) = builder.throttle(centre)
            {
                place.store(key, Relaxed);
                self.throttled += 1;
                self.last_find = started;
            } else {
                *entries = Some(total);
            }
        }
        session.throttled_len.store(self.throttled as u32, Release);
        // Look often while the program is changing, but never for more than a tenth of the time.
        self.next = Instant::now()
            + (self.last_find.elapsed() / 40).clamp(QUICKEST, SLOWEST).max(10 * started.elapsed());
    }
}
