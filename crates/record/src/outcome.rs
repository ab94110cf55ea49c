//! What a recording, or a request to one, takes and gives.

use costscope_model::{Exit, Profile};
use std::io;
use std::path::PathBuf;

/// Says something to the user at once.
#[cfg(can_record)]
pub type Tell<'a> = &'a (dyn Fn(&str) + Sync);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("recording needs x86-64 Linux with glibc; recordings made there can be read here")]
    Unsupported,
    #[error("recording needs Linux 4.14 or later; recordings made there can be read here")]
    OldKernel,
    #[error("cannot profile {program}: {why}")]
    Unfit { program: String, why: String },
    #[error("cannot attach to process {pid}: {why}")]
    Attach { pid: u32, why: String },
    #[error("cannot write {}: {source}; choose another place with -o", path.display())]
    Output { path: PathBuf, source: io::Error },
    #[error(
        "cannot set up the recording: {0}; it needs /proc, and room under `ulimit -f` and `ulimit -v`"
    )]
    Setup(#[from] io::Error),
    #[error("cannot unpack the library in {0}; set XDG_CACHE_HOME to a folder of your own")]
    Unpack(io::Error),
}

pub struct Recorded {
    pub profile: Profile,
    pub exit: Exit,
    /// Where the whole recording is. Missing if it could be written nowhere.
    pub path: Option<PathBuf>,
    /// In a trace, the entries of each site, before any were left out by depth or duration.
    pub calls: Vec<u64>,
}

/// A recording that is being made.
pub enum Recording {
    File(PathBuf),
    /// The recorder, or any process under it.
    Process(u32),
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(
        "it is not being recorded; give the file or a process id of a running `costscope run --heap` or `costscope trace`, as the same user"
    )]
    NotRecording,
    #[error(
        "the recording was started without --heap or --retainers; start it again with one of them"
    )]
    NoHeap,
    #[error("the recording is no trace; start it again with `costscope trace --flight MIB`")]
    NoTrace,
    #[error("the recorder does not answer; continue it if it is stopped")]
    Silent,
    #[error("another version of costscope is recording it; ask with that one")]
    OtherVersion,
    #[error("the recording ended first; its file has what there was at exit")]
    Ended,
    #[error("the recorder cannot be reached: {0}; ask as the user who started it")]
    Unreachable(#[from] io::Error),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    /// A census of each process.
    Census,
    /// The trace so far, but for what a flight recorder holds.
    Flush,
    /// The trace so far, with what a flight recorder holds.
    Save,
}
