//! What the collector hands to the writer.

use crate::arena::ArenaOffset;
use costscope_formats::recording::Sealed;
use costscope_model::{BinaryId, TracedAddress, Update, WaitReason};

/// A cost centre that has no name yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CentreKey {
    Main,
    /// A function, by its index in the module.
    Function(BinaryId, usize),
    /// A function, by the address that a trace's hook gave.
    Traced(TracedAddress),
    /// What stands for a wait in a trace.
    Wait(WaitReason),
    /// An annotation, by its key.
    Scope(u32),
    /// Code in a file that belongs to no known function.
    Unnamed(BinaryId),
    /// Code in no file, as a JIT makes.
    Generated,
    /// CPU time that no tick reported: a thread's last moments, or time with ticks held back.
    Unsampled,
    /// What the blocks from before an attach are charged to.
    Earlier,
    Overhead,
}

#[derive(Default)]
pub struct Checkpoint {
    /// The new rows, which still lack their binaries, centres and caveats.
    pub update: Update,
    pub centres: Vec<CentreKey>,
    /// How many requests from outside are answered once this checkpoint is written.
    pub requests_done: u32,
    /// The runtime's requests that wait for this checkpoint to be written.
    pub awaited_by: Vec<ArenaOffset>,
    pub batch: Batch,
}

/// What a checkpoint of a trace brings besides its rows.
#[derive(Default)]
pub struct Batch {
    pub chunks: Vec<Sealed>,
    /// Whether a flight recorder is to write what it holds.
    pub saves: bool,
    /// In the last checkpoint: the entries of each site, before any were left out by depth or duration.
    pub calls: Vec<u64>,
}
