//! Starts a program with the runtime preloaded, plans its patches, and writes down what it counts.

#[cfg(can_record)]
mod linux;
mod options;

pub use costscope_wire::MAX_CORES;
pub use options::{Auto, Heap, Options, Retainers, Selection, Tasks, Trace};

use costscope_model::{Exit, Profile};
use std::io;
use std::path::{Path, PathBuf};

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

/// The command by which a library from [`preload_path`] starts this program. It is followed by the
/// library's kind, the id of its process, and its path.
pub const ATTACH_COMMAND: &str = match costscope_wire::ATTACH_COMMAND.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};

/// Unpacks a library that traces any program that it is preloaded into.
pub fn preload_path(kind: &str) -> Result<PathBuf, Error> {
    #[cfg(can_record)]
    return linux::preload::unpack(kind).map_err(Error::Unpack);
    #[cfg(not(can_record))]
    {
        let _ = kind;
        Err(Error::Unsupported)
    }
}

/// Traces the process whose `library` has started this one, and which waits on our standard output.
/// `finished` runs before that process may exit.
pub fn attach(
    options: Options,
    (pid, library): (u32, &Path),
    tell: &(dyn Fn(&str) + Sync),
    finished: &(dyn Fn(&Recorded) + Sync),
) -> Result<(), Error> {
    #[cfg(can_record)]
    return linux::attach(options, pid, library, tell, finished);
    #[cfg(not(can_record))]
    {
        let _ = (options, pid, library, tell, finished);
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
    /// Of each process.
    Census,
    /// The trace so far, but for what a flight recorder holds.
    Flush,
    /// That too.
    Save,
}

/// Asks a running recording for something, and waits until that is in the file.
pub fn request(recording: &Recording, request: Request) -> Result<(), RequestError> {
    #[cfg(can_record)]
    return linux::request::ask(recording, request);
    #[cfg(not(can_record))]
    {
        let _ = (recording, request);
        Err(RequestError::NotRecording)
    }
}
