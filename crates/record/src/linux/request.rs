//! Asking a running recorder for a census or for its trace so far, from another process.

#![allow(unsafe_code)]

use super::arena::ARENA_NAME;
use super::proc;
use crate::{Recording, Request, RequestError};
use costscope_wire::{HeapMode, SESSION_MAGIC, Session};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

fn descriptors(pid: u32) -> impl Iterator<Item = PathBuf> {
    let folder = format!("/proc/{pid}/fd");
    proc::numbers_in(&folder).into_iter().map(move |fd| format!("{folder}/{fd}").into())
}

/// The arena of a process, if it is a recorder.
fn arena_of(pid: u32) -> Option<PathBuf> {
    let name = format!("/memfd:{ARENA_NAME} (deleted)");
    descriptors(pid).find(|path| path.read_link().is_ok_and(|target| target == Path::new(&name)))
}

fn find(recording: &Recording) -> Option<PathBuf> {
    match recording {
        &Recording::Process(pid) => {
            let parent = |&pid: &u32| proc::status(pid).map(|status| status.parent);
            std::iter::successors(Some(pid), parent).find_map(arena_of)
        }
        Recording::File(path) => {
            let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
            let (wanted, own_name) = (identity(path)?, proc::status("self")?.name);
            let is_recorder = |name: &str| name == own_name || name == "costscope";
            let mut recorders = proc::numbers_in("/proc");
            recorders
                .retain(|&pid| proc::status(pid).is_some_and(|status| is_recorder(&status.name)));
            recorders.retain(|&pid| descriptors(pid).any(|it| identity(&it) == Some(wanted)));
            recorders.into_iter().find_map(arena_of)
        }
    }
}

/// Returns once the answer is in the file.
pub fn ask(recording: &Recording, request: Request) -> Result<(), RequestError> {
    const PATIENCE_OF_READERS: Duration = Duration::from_secs(20);
    let path = find(recording).ok_or(RequestError::NotRecording)?;
    let file = File::options().read(true).write(true).open(path)?;
    let map = memmap2::MmapOptions::new().len(size_of::<Session>()).map_raw(&file)?;
    // SAFETY: an arena is sealed at more than this length, and any bytes are a valid `Session`.
    let session: &Session = unsafe { &*map.as_ptr().cast() };
    if session.magic.load(Relaxed) != SESSION_MAGIC {
        return Err(RequestError::OtherVersion);
    }
    if request == Request::Census && !session.wants(HeapMode::Census) {
        return Err(RequestError::NoHeap);
    } else if request != Request::Census && session.tracing.ring_len.load(Relaxed) == 0 {
        return Err(RequestError::NoTrace);
    }
    session.save_wanted.fetch_or((request == Request::Save).into(), Relaxed);
    let (ours, start) = (session.asked.fetch_add(1, Release).wrapping_add(1), Instant::now());
    loop {
        // The last checkpoint is written after the recorder has stopped answering the runtime.
        let is_over = !proc::is_running(session.recorder_pid.load(Relaxed));
        if session.answered.load(Acquire).wrapping_sub(ours) as i32 >= 0 {
            return Ok(());
        } else if is_over {
            return Err(RequestError::Ended);
        } else if request == Request::Flush && start.elapsed() > PATIENCE_OF_READERS {
            return Err(RequestError::Silent);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
