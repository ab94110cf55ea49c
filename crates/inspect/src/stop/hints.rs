//! What code inside a process can tell of a thread, and `ptrace` cannot.

pub trait ThreadHints: Sync {
    fn tid(&self) -> u32;
    fn thread_pointer(&self) -> u64;
    /// Whether the thread is inside `realloc`, when what the block holds would seem to have leaked.
    fn is_resizing(&self) -> bool;
    fn latest_timed_wait(&self) -> TimedWait;
}

/// A call of `epoll_wait` with a timeout.
pub struct TimedWait {
    /// When the call is to end, by `CLOCK_MONOTONIC`.
    pub end_ns: u64,
    /// The address of the call's return address.
    pub slot: u64,
    pub return_address: u64,
}
