//! What an inspection is asked, what it tells meanwhile, and how it fails.

use crate::Refusal;
use crate::stop::NoFork;
use costscope_model::Pattern;
use costscope_retain::Descriptions;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

#[derive(Default)]
pub struct Options {
    pub executable: Option<PathBuf>,
    /// A folder that stands for the root directory of the process.
    pub sysroot: Option<PathBuf>,
    pub debug_directories: Vec<PathBuf>,
    /// The types that are retainers too.
    pub chosen: Vec<Pattern>,
    pub max_members: usize,
    pub descriptions: Descriptions,
}

pub enum Step<'a> {
    Unpacking,
    Scanning,
    /// Reading the symbols and debug info of this file.
    Reading(&'a str),
    FindingBlocks,
    /// The number of blocks, and a count of the pointers followed, which comes to about as many.
    Walking(u64, Arc<AtomicU64>),
}

/// Whoever has asked for an inspection.
pub trait User {
    fn progress(&self, step: Step);
    /// Whether the process may stand still for about this long, since it cannot be forked.
    fn allows(&self, pause: Duration, why: NoFork) -> bool;
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("there is no such process, or it has no memory of its own")]
    NoProcess,
    #[error("it is a thread; give the id of its process, {0}")]
    Thread(u32),
    #[error("{0}")]
    Refused(Refusal),
    #[error("the pause was not allowed, and the process is as it was; --pause allows it")]
    Declined,
    #[error(
        "its snapshot was killed, perhaps for lack of memory; the process itself is unharmed. Try again"
    )]
    SnapshotLost,
    #[error("it ended, or started another program, while it was being read")]
    Ended,
    #[error("it is no 64-bit x86 program")]
    OtherProcessor,
    #[error(
        "it is not a core file; give a process's id, or a file from the kernel, gcore or coredumpctl"
    )]
    NotACore,
    #[error("the core is damaged: {0}")]
    Damaged(&'static str),
    #[error("the core has more than the limit of {0} {1}")]
    TooLarge(u64, &'static str),
    #[error("it cannot be unpacked in {}: {error}; set TMPDIR to a folder with room", folder.display())]
    Unpack { folder: PathBuf, error: std::io::Error },
    #[error(
        "its program {0}; give the right file with --exe, or its root directory with --sysroot"
    )]
    Executable(String),
}
