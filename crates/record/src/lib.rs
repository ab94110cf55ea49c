//! Starts a program with the runtime preloaded, plans its patches, and writes down what it counts.

#[cfg(can_record)]
mod linux;
mod options;

pub use options::{Auto, Options, Selection};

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
