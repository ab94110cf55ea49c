//! Who has the locks that threads wait for.
//!
//! glibc's locks name their owner. Under the runtime, whoever gives back a lock that is waited for also tells its stack.

use super::observer::Place;
use crate::arena::ArenaOffset;
use crate::stacks::Task;
use costscope_wire::Watches;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What is known of the holder of a lock, from when it is first waited for until it is given back.
#[derive(Clone, Default)]
pub struct Hold {
    /// The thread that the lock names.
    pub owner: Option<Task>,
    /// Where that thread was itself waiting.
    pub place: Option<Arc<Place>>,
    /// The block and the node of the thread that gave the lock back.
    pub releaser: Option<(ArenaOffset, u32)>,
    /// When the hold was first and last seen.
    pub seen_ns: [u64; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HoldId(u64);

#[derive(Default)]
pub struct Holds<'a> {
    watches: Option<&'a Watches>,
    all: FxHashMap<HoldId, Hold>,
    /// By process and futex, the hold that has not been seen to end.
    open: FxHashMap<(u32, u64), HoldId>,
    count: u64,
}

/// How long a hold is kept after it was last seen, and how long the waits for it are kept back until it has a holder.
const PATIENCE_NS: u64 = 5_000_000_000;

impl<'a> Holds<'a> {
    pub fn new(watches: Option<&'a Watches>) -> Self {
        Self { watches, ..Self::default() }
    }

    /// The hold that a thread has just been seen to wait for.
    pub fn see(
        &mut self,
        futex @ (pid, address): (u32, u64),
        owner: Option<Task>,
        place: Option<Arc<Place>>,
        now_ns: u64,
    ) -> HoldId {
        let watch = self.watches.map(|it| it.of(pid, address));
        let goes_on = |id: &HoldId| {
            self.all[id].owner == owner && watch.as_ref().is_none_or(|it| it.is_armed())
        };
        let id = self.open.get(&futex).copied().filter(goes_on).unwrap_or_else(|| {
            self.close(futex);
            watch.inspect(|it| it.arm());
            self.count += 1;
            self.open.insert(futex, HoldId(self.count));
            HoldId(self.count)
        });
        let hold =
            self.all.entry(id).or_insert(Hold { owner, seen_ns: [now_ns; 2], ..Hold::default() });
        (hold.seen_ns[1], hold.place) = (now_ns, place.or(hold.place.take()));
        id
    }

    fn close(&mut self, futex @ (pid, address): (u32, u64)) {
        if let Some(hold) = self.open.remove(&futex).and_then(|id| self.all.get_mut(&id)) {
            let waker = self.watches.and_then(|it| it.of(pid, address).waker());
            hold.releaser = waker.map(|(thread, node)| (ArenaOffset(thread), node));
        }
    }

    /// Takes note of the locks that have been given back, and forgets old holds.
    pub fn tidy(&mut self, now_ns: u64) {
        let is_old = |hold: &Hold| now_ns.saturating_sub(hold.seen_ns[1]) > PATIENCE_NS;
        let has_ended = |&(&(pid, address), id): &(&(u32, u64), &HoldId)| {
            is_old(&self.all[id]) || self.watches.is_some_and(|it| !it.of(pid, address).is_armed())
        };
        let ended = Vec::from_iter(self.open.iter().filter(has_ended).map(|it| *it.0));
        ended.into_iter().for_each(|it| self.close(it));
        self.all.retain(|_, hold| !is_old(hold));
    }

    pub fn get(&self, id: HoldId) -> Option<&Hold> {
        self.all.get(&id)
    }

    /// Whether nothing is known of a hold yet, and its end may soon tell.
    pub fn is_awaited(&self, id: HoldId, now_ns: u64) -> bool {
        self.watches.is_some()
            && self.get(id).is_some_and(|it| {
                it.owner.is_none()
                    && it.releaser.is_none()
                    && now_ns.saturating_sub(it.seen_ns[0]) < PATIENCE_NS / 2
            })
    }
}
