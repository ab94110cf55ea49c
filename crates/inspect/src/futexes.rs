//! What a thread that waits on a futex is waiting for, and for whom.

use costscope_model::WaitReason;
use costscope_retain::Memory;
use rustc_hash::{FxHashMap, FxHashSet};

/// The parts of a symbol that tell what its function waits for. The first that matches counts.
const SIGNS: [(&[&str], WaitReason); 3] = [
    (
        &[
            "pthread_join",
            "pthread_clockjoin",
            "pthread_timedjoin",
            "JoinHandle",
            "JoinInner",
            "6scoped5scope",
            "scoped::scope",
        ],
        WaitReason::Join,
    ),
    (
        &[
            "_cond_",
            "ondvar",
            "condition_variable",
            "CondVar",
            "sem_",
            "arrier",
            "mpmc",
            "mpsc",
            "channel",
        ],
        WaitReason::Condition,
    ),
    (
        &[
            "lock_contended",
            "read_contended",
            "write_contended",
            "lock_slow",
            "exclusive_slow",
            "shared_slow",
            "wait_for_readers",
            "mutex_lock",
            "mutex_timedlock",
            "mutex_clocklock",
            "rwlock_",
            "lll_lock_wait",
            "LockSlow",
            "lockSlow",
            "SlowLock",
        ],
        WaitReason::Lock,
    ),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FutexWait {
    pub address: u64,
    pub reason: WaitReason,
    /// The thread that has the lock or is being joined, by the process's own id for it.
    pub awaited: Option<u32>,
    /// Where the lock would have that id.
    pub owner_at: Option<u64>,
    pub has_timeout: bool,
}

impl FutexWait {
    /// What a function with this symbol waits for, if that tells.
    pub fn reason_by_name(symbol: &str) -> Option<WaitReason> {
        SIGNS.iter().find(|it| it.0.iter().any(|part| symbol.contains(part))).map(|it| it.1)
    }

    /// `symbols` are those of the thread's frames, innermost first. `is_thread` knows the process's threads.
    pub fn new<'a>(
        [address, operation, value, timeout, ..]: [u64; 6],
        symbols: impl Iterator<Item = &'a str>,
        is_thread: &dyn Fn(u32) -> bool,
        memory: &dyn Memory,
    ) -> Self {
        const NEAR: usize = 6;
        const LOCK_PI: [u64; 2] = [6, 13];
        const PRIVATE: u64 = 128;
        /// What glibc's and Rust's mutexes hold while someone waits.
        const CONTENDED: u32 = 2;
        let (symbols, command, value) =
            (Vec::from_iter(symbols.take(NEAR)), operation & 0x7f, value as u32);
        let is_join = operation & PRIVATE == 0 && value > CONTENDED && is_thread(value);
        let reason = match symbols.iter().find_map(|it| Self::reason_by_name(it)) {
            _ if is_join => WaitReason::Join,
            Some(reason) => reason,
            None if value == CONTENDED || LOCK_PI.contains(&command) => WaitReason::Lock,
            None => WaitReason::Condition,
        };
        // The offsets are those in glibc's `pthread_mutex_t` and `pthread_rwlock_t`. Rust's locks have no owner.
        let owner_at = match symbols.iter().any(|it| it.contains("pthread_rwlock")) {
            true => Some(address.wrapping_add(16) & !7),
            false => (symbols.first() != Some(&"syscall")).then_some(address.wrapping_add(8)),
        };
        let owner = || Some(memory.word(owner_at?)? as u32).filter(|&it| is_thread(it));
        let awaited = if reason == WaitReason::Lock { owner() } else { is_join.then_some(value) };
        Self { address, reason, awaited, owner_at, has_timeout: timeout != 0 }
    }
}

/// Threads that will wait for ever, each for the next. The flag says that this is only likely.
pub type Circle = (Vec<u32>, bool);

/// Finds the deadlocks among threads that stand in these waits. `is_all_still` says that no other
/// thread is doing anything, so that none can be about to give a lock back.
pub fn circles(waits: &[(u32, FutexWait)], is_all_still: bool) -> Vec<Circle> {
    let endless = || waits.iter().filter(|it| !it.1.has_timeout);
    let next =
        FxHashMap::from_iter(endless().filter_map(|(tid, wait)| Some((*tid, wait.awaited?))));
    let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
    for &(first, _) in endless() {
        let path = std::iter::successors(Some(first), |it| next.get(it).copied());
        let path = Vec::from_iter(path.take_while(|&it| seen.insert(it)));
        let back = path.last().and_then(|it| next.get(it));
        if let Some(start) = path.iter().position(|it| Some(it) == back) {
            // A program may have one thread unlock what another has locked twice.
            let is_alone = start + 1 == path.len();
            found.extend((!is_alone || is_all_still).then(|| (path[start..].to_vec(), is_alone)));
        }
    }
    let mut locks = FxHashSet::default();
    let unowned = endless().filter(|it| it.1.reason == WaitReason::Lock && it.1.awaited.is_none());
    let stuck = Vec::from_iter(unowned.filter(|it| locks.insert(it.1.address)).map(|it| it.0));
    if is_all_still && found.is_empty() && !stuck.is_empty() {
        found.push((stuck, true));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(tid: u32, address: u64, awaited: Option<u32>) -> (u32, FutexWait) {
        (
            tid,
            FutexWait {
                address,
                reason: WaitReason::Lock,
                awaited,
                owner_at: None,
                has_timeout: false,
            },
        )
    }

    #[test]
    fn a_circle_leaves_out_the_threads_that_only_wait_for_it() {
        let waits =
            [lock(1, 8, Some(2)), lock(2, 16, Some(3)), lock(3, 8, Some(2)), lock(4, 24, Some(5))];
        assert_eq!(circles(&waits, false), [(vec![2, 3], false)]);
    }

    #[test]
    fn locks_without_owners_give_a_guess_only_while_nothing_else_goes_on() {
        let waits = [lock(1, 8, None), lock(2, 16, None), lock(3, 8, None)];
        assert_eq!([false, true].map(|it| circles(&waits, it)), [vec![], vec![(vec![1, 2], true)]]);
    }
}
