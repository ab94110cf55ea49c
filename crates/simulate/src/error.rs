//! Why a graph cannot be simulated.

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum Error {
    #[error("the graph has no tasks")]
    Empty,
    #[error("{0}")]
    Malformed(String),
    #[error("the graph is cyclic: {0}; remove one of these dependences")]
    Cycle(String),
    #[error("deadlock: {0}")]
    Deadlock(String),
    #[error(
        "the run would pass the limit of 2^60 cycles{0}; check the units of the work, or lower clock_ghz or the costs"
    )]
    TooLong(String),
    #[error(
        "the work is {0} time slices long, and the limit is 1000000000; raise it with --set time_slice=CYCLES"
    )]
    TooManySlices(u64),
    #[error(
        "the tasks' data fills {0} packets, and the limit is 100000000; use --set bulk_fetch=true, or raise object_bytes or packet_size"
    )]
    TooManyPackets(u64),
    #[error("{0} processors are more than the limit of 65536; 0 gives as many as can be used")]
    TooManyProcessors(u32),
    #[error("no site matches {pattern:?}; give a label or FILE:LINE, such as {examples}")]
    NoSuchSite { pattern: String, examples: String },
    #[error("the check {0} failed at cycle {1}; this is a bug in costscope, so please report it")]
    CheckFailed(&'static str, u64),
}
