//! Starts a program with the runtime preloaded, plans its patches, and writes down what it counts.

#[cfg(can_record)]
mod linux;
mod options;

pub use options::{Auto, Heap, Options, Retainers, Selection};

use costscope_model::{Exit, Profile};
use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("recording needs x86-64 Linux with glibc; recordings made there can be read here")]
    Unsupported,
    #[error("cannot profile {program}: {why}")]
    Unfit { program: String, why: String },
    #[error("cannot write {}: {source}; choose another place with -o", path.display())]
    Output { path: PathBuf, source: io::Error },
    #[error(
        "cannot set up the recording: {0}; it needs /proc, and room under `ulimit -f` and `ulimit -v`"
    )]
    Setup(#[from] io::Error),
}

pub struct Recorded {
    pub profile: Profile,
    pub exit: Exit,
    /// Where the whole recording is. Missing if it could be written nowhere.
    pub path: Option<PathBuf>,
}

/// Runs the program to its end. `tell` gets what the user should hear at once.
///
/// Call this before starting any thread. It takes over the process's signals, standard input and
/// standard output, which from here on are the program's.
pub fn record(options: &Options, tell: &(dyn Fn(&str) + Sync)) -> Result<Recorded, Error> {
    #[cfg(can_record)]
    return linux::record(options, tell);
    #[cfg(not(can_record))]
    {
        let _ = (options, tell);
        Err(Error::Unsupported)
    }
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
        "it is not being recorded; give the file or a process id of a running `costscope run --heap`, as the same user"
    )]
    NotRecording,
    #[error(
        "the recording was started without --heap or --retainers; start it again with one of them"
    )]
    NoHeap,
    #[error("another version of costscope is recording it; ask with that one")]
    OtherVersion,
    #[error("the recording ended first; it has the census at exit")]
    Ended,
    #[error("the recorder cannot be reached: {0}; ask as the user who started it")]
    Unreachable(#[from] io::Error),
}

/// Asks a running recording for a census of each of its processes, and waits until that is in the file.
pub fn request_census(recording: &Recording) -> Result<(), RequestError> {
    #[cfg(can_record)]
    return linux::request::census(recording);
    #[cfg(not(can_record))]
    {
        let _ = recording;
        Err(RequestError::NotRecording)
    }
}
