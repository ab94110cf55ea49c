//! What one simulated run gives. Times are in cycles.

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub cycles: u64,
    /// The number of processors or, in Light mode, the most that were in use at once.
    pub processors: u32,
    /// The cycles of work, summed over the processors. With `overhead`, `communication`,
    /// `locked_out` and `idle`, this adds up to `cycles` for each processor.
    pub working: u128,
    pub overhead: u128,
    pub communication: u128,
    /// The cycles that processors were idle while a thread that could have used one waited for a
    /// lock.
    pub locked_out: u128,
    pub idle: u128,
    /// For each site, the use of the locks that are taken there.
    pub locks: Vec<LockUse>,
    /// How often a recording had to be let past a lock to go on.
    pub forced_locks: u64,
    /// How often a recording had to be let past a wait or join to go on.
    pub forced_waits: u64,
    pub statistics: Statistics,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LockUse {
    pub taken: u64,
    pub contended: u64,
    pub waited: u128,
    pub held: u128,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    ContinueThread,
    StartThread,
    ResumeThread,
    MoveSpark,
    MoveThread,
    FindWork,
    FetchNode,
    FetchReply,
    GlobalBlock,
    UnblockThread,
    StealRequest,
    Preempt,
}

impl EventKind {
    pub const ALL: [Self; 12] = [
        Self::ContinueThread,
        Self::StartThread,
        Self::ResumeThread,
        Self::MoveSpark,
        Self::MoveThread,
        Self::FindWork,
        Self::FetchNode,
        Self::FetchReply,
        Self::GlobalBlock,
        Self::UnblockThread,
        Self::StealRequest,
        Self::Preempt,
    ];
}

/// GranSim's global statistics.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Statistics {
    /// The number of events of each kind, in the order of [`EventKind::ALL`].
    #[serde(skip)]
    pub events: [u64; EventKind::ALL.len()],
    #[serde(skip)]
    pub threads_by_processor: Vec<u64>,
    #[serde(skip)]
    pub sparks_by_processor: Vec<u64>,
    pub threads: u64,
    pub sparks: u64,
    pub sparks_pruned: u64,
    /// Sparks that were dropped for being below the priority cut-off.
    pub sparks_ignored: u64,
    pub sparks_moved: u64,
    /// Sparks that had already been started when they arrived.
    pub sparks_withered: u64,
    pub random_steals: u64,
    pub failed_steals: u64,
    pub migrations: u64,
    pub yields: u64,
    pub sorted_sparks: u64,
    pub sorted_pool_lengths: u64,
    pub sorted_threads: u64,
    pub sorted_queue_lengths: u64,
    pub queues_woken: u64,
    pub waiters_woken: u64,
    pub waking_cycles: u64,
    pub fetch_misses: u64,
    pub packets: u64,
    pub packet_objects: u64,
    pub packet_thunks: u64,
    /// Packets that left some of the data behind.
    pub packet_cuts: u64,
}
