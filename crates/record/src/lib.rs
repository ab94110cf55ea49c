//! Starts a program with the runtime preloaded, plans its patches, and writes down what it counts.
//!
//! The steps are `start`, `modules`, `collect` and `write`. Each imports only from those before it
//! and from `arena`, `stacks` and `waits`, and `session` puts them together. `sample` records with no runtime, and `attach`
//! puts the runtime into a process that is running.

#[cfg(can_record)]
mod arena;
#[cfg(can_record)]
mod attach;
#[cfg(can_record)]
mod caveats;
#[cfg(can_record)]
mod collect;
#[cfg(can_record)]
mod modules;
mod options;
#[cfg(can_record)]
mod origin;
mod outcome;
#[cfg(can_record)]
mod request;
#[cfg(can_record)]
mod sample;
#[cfg(can_record)]
mod session;
#[cfg(can_record)]
mod stacks;
#[cfg(can_record)]
mod start;
#[cfg(can_record)]
mod waits;
#[cfg(can_record)]
mod write;

pub use costscope_wire::MAX_CORES;
pub use options::*;
pub use outcome::{Error, Recorded, Recording, Request, RequestError};

use std::path::{Path, PathBuf};

/// Runs the program to its end. `tell` gets what the user should hear at once. While the user waits for
/// a file's debug info to be read, `reading` gets its name now and then.
///
/// Call this before starting any thread. It takes over the process's signals, standard input and
/// standard output, which from here on are the program's.
pub fn record(
    options: &Options,
    tell: &(dyn Fn(&str) + Sync),
    reading: &dyn Fn(&str),
) -> Result<Recorded, Error> {
    #[cfg(can_record)]
    return match options.attach {
        Some(attach) => attach::record(options, attach, tell, reading),
        None => session::record(options, tell, reading),
    };
    #[cfg(not(can_record))]
    {
        let _ = (options, tell, reading);
        Err(Error::Unsupported)
    }
}

/// Samples a program or a running process, and changes none of its functions. Call this as [`record`].
pub fn sample(options: &SampleOptions, tell: &(dyn Fn(&str) + Sync)) -> Result<Recorded, Error> {
    #[cfg(can_record)]
    {
        if let Subject::Process(Attach { pid, .. }) = options.subject {
            attach::try_to_clean_up(pid, tell);
        }
        sample::record(options, tell)
    }
    #[cfg(not(can_record))]
    {
        let _ = (options, tell);
        Err(Error::Unsupported)
    }
}

/// The command by which a library from [`preload_path`] starts this program. It is followed by the
/// library's kind, the id of its process, and its path.
pub const PRELOADED_COMMAND: &str = match costscope_wire::PRELOADED_COMMAND.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};

/// Unpacks a library that traces any program that it is preloaded into.
pub fn preload_path(kind: &str) -> Result<PathBuf, Error> {
    #[cfg(can_record)]
    return start::preload::unpack(kind).map_err(Error::Unpack);
    #[cfg(not(can_record))]
    {
        let _ = kind;
        Err(Error::Unsupported)
    }
}

/// Traces the process whose `library` has started this one, and which waits on our standard output.
/// `finished` runs before that process may exit.
pub fn record_preloaded(
    options: Options,
    (pid, library): (u32, &Path),
    tell: &(dyn Fn(&str) + Sync),
    finished: &(dyn Fn(&Recorded) + Sync),
) -> Result<(), Error> {
    #[cfg(can_record)]
    return session::record_preloaded(options, (pid, library), tell, finished);
    #[cfg(not(can_record))]
    {
        let _ = (options, pid, library, tell, finished);
        Err(Error::Unsupported)
    }
}

/// Asks a running recording for something, and waits until that is in the file.
pub fn request(recording: &Recording, request: Request) -> Result<(), RequestError> {
    #[cfg(can_record)]
    return request::ask(recording, request);
    #[cfg(not(can_record))]
    {
        let _ = (recording, request);
        Err(RequestError::NotRecording)
    }
}
