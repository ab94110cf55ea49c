//! One thread's time off the CPU, shared out among the waits that it was seen in.
//!
//! The scheduler's books give the exact total. A wait that lasts from one look to the next gets that
//! time. The rest goes to the waits in proportion to the looks that found them, which is fair to
//! those that are far shorter than the time between looks.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// What the scheduler has counted for a thread since it began.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Books {
    pub running_ns: u64,
    /// The time in which the thread waited for a core. That is added once it has one.
    pub queued_ns: u64,
    pub turns: u64,
}

pub struct Ledger<W> {
    pub at_ns: u64,
    pub books: Books,
    /// The wait at the last look, unless the thread could run.
    pub wait: Option<W>,
    owned: FxHashMap<W, u64>,
    claims: FxHashMap<W, u64>,
    /// Blocked time that no wait owns yet. The books of a thread that can run are behind, so this may be negative later.
    unowned_ns: i64,
    queued_ns: u64,
}

pub struct Settled<W> {
    pub waits: FxHashMap<W, u64>,
    pub queued_ns: u64,
    /// Time in waits that no look has found.
    pub unseen_ns: u64,
}

impl<W: Clone + Eq + Hash> Ledger<W> {
    pub fn new(at_ns: u64, books: Books) -> Self {
        let (wait, owned, claims) = Default::default();
        Self { at_ns, books, wait, owned, claims, unowned_ns: 0, queued_ns: 0 }
    }

    pub fn see(&mut self, at_ns: u64, books: Books, wait: Option<W>) {
        let span = at_ns.saturating_sub(self.at_ns);
        let queued = books.queued_ns.saturating_sub(self.books.queued_ns);
        let blocked = span as i64
            - books.running_ns.saturating_sub(self.books.running_ns) as i64
            - queued as i64;
        self.queued_ns += queued;
        if let Some(wait) = wait.as_ref().filter(|_| books == self.books) {
            self.own(wait.clone(), span);
        } else {
            // A thread that has been woken looks the same until it gets a core.
            let owned = self.wait.as_ref().and_then(|it| self.owned.get_mut(it));
            let returned = owned.map_or(0, |owned| {
                let returned = (-blocked).clamp(0, *owned as i64);
                *owned -= returned as u64;
                returned
            });
            self.unowned_ns += blocked + returned;
            for wait in self.wait.iter().chain(&wait) {
                *self.claims.entry(wait.clone()).or_default() += span / 2;
            }
        }
        (self.at_ns, self.books, self.wait) = (at_ns.max(self.at_ns), books, wait);
    }

    pub fn own(&mut self, wait: W, ns: u64) {
        *self.owned.entry(wait).or_default() += ns;
    }

    /// The thread has ended at about this time.
    pub fn end(&mut self, at_ns: u64) {
        if let Some(wait) = self.wait.take() {
            self.own(wait, at_ns.saturating_sub(self.at_ns));
        }
    }

    pub fn settle(&mut self) -> Settled<W> {
        /// More than the books are ever behind.
        const SLACK_NS: i64 = 50_000_000;
        let claimed: u64 = self.claims.values().sum();
        let shared = self.unowned_ns.clamp(0, 3 * claimed as i64);
        for (wait, claim) in std::mem::take(&mut self.claims) {
            self.own(
                wait,
                (shared as u128 * u128::from(claim) / u128::from(claimed.max(1))) as u64,
            );
        }
        let unseen = (self.unowned_ns - shared - SLACK_NS).max(0);
        self.unowned_ns -= shared + unseen;
        Settled {
            waits: std::mem::take(&mut self.owned),
            queued_ns: std::mem::take(&mut self.queued_ns),
            unseen_ns: unseen as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Repeats some steps, each a wait or else work, and looks every `period` µs. Gives each wait's milliseconds.
    fn watch(steps: &[(Option<char>, u64)], rounds: usize, period: u64) -> Vec<(char, u64)> {
        let (mut ledger, mut books, mut now) =
            (Ledger::new(0, Books::default()), Books::default(), 0);
        for &(wait, us) in steps.iter().cycle().take(rounds * steps.len()) {
            books.turns += 1;
            for _ in 0..us {
                now += 1;
                books.running_ns += if wait.is_none() { 1000 } else { 0 };
                if now % period == 0 {
                    ledger.see(1000 * now, books, wait);
                }
            }
        }
        let mut waits =
            Vec::from_iter(ledger.settle().waits.into_iter().map(|it| (it.0, it.1 / 1_000_000)));
        waits.sort_unstable();
        waits
    }

    #[track_caller]
    fn assert_near(found: Vec<(char, u64)>, expected: [u64; 2]) {
        let are_near = found.iter().zip(expected).all(|(it, ms)| it.1.abs_diff(ms) <= ms / 20);
        assert!(are_near && found.len() == 2, "{found:?}");
    }

    #[test]
    fn long_waits_get_their_time() {
        assert_near(
            watch(&[(Some('a'), 50_300), (Some('b'), 20_100), (None, 3_100)], 10, 2000),
            [503, 201],
        );
    }

    #[test]
    fn a_wait_that_most_looks_miss_is_not_lost_to_its_neighbour() {
        assert_near(
            watch(&[(Some('a'), 100), (None, 5000), (Some('b'), 5003)], 2000, 2000),
            [200, 10_006],
        );
    }

    #[test]
    fn the_time_from_waking_to_running_is_a_wait_for_a_core() {
        let (asleep, mut ledger) = (Books::default(), Ledger::new(0, Books::default()));
        [10, 20, 30].into_iter().for_each(|at| ledger.see(at, asleep, Some('a')));
        ledger.see(40, Books { running_ns: 5, queued_ns: 20, turns: 1 }, None);
        let settled = ledger.settle();
        assert_eq!((settled.waits[&'a'], settled.queued_ns), (15, 20));
    }
}
