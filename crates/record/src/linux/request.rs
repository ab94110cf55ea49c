//! Asking a running recorder for a census, from another process.

#![allow(unsafe_code)]

use super::arena::ARENA_NAME;
use super::proc;
use crate::{Recording, RequestError};
use costscope_wire::{HeapMode, SESSION_MAGIC, Session};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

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
            let (wanted, name) = (identity(path)?, proc::status("self")?.name);
            let mut recorders = proc::numbers_in("/proc");
            recorders.retain(|&pid| proc::status(pid).is_some_and(|status| status.name == name));
            recorders.retain(|&pid| descriptors(pid).any(|it| identity(&it) == Some(wanted)));
            recorders.into_iter().find_map(arena_of)
        }
    }
}

/// Returns once the census is in the file.
pub fn census(recording: &Recording) -> Result<(), RequestError> {
    let path = find(recording).ok_or(RequestError::NotRecording)?;
    let file = File::options().read(true).write(true).open(path)?;
    let map = memmap2::MmapOptions::new().len(size_of::<Session>()).map_raw(&file)?;
    // SAFETY: an arena is sealed at more than this length, and any bytes are a valid `Session`.
    let session: &Session = unsafe { &*map.as_ptr().cast() };
    if session.magic.load(Relaxed) != SESSION_MAGIC {
        return Err(RequestError::OtherVersion);
    }
    if !session.wants(HeapMode::Census) {
        return Err(RequestError::NoHeap);
    }
    let ours = session.censuses_asked.fetch_add(1, Relaxed).wrapping_add(1);
    loop {
        // The last checkpoint is written after the recorder has stopped answering the runtime.
        let is_over = !proc::is_running(session.recorder_pid.load(Relaxed));
        if session.censuses_answered.load(Acquire).wrapping_sub(ours) as i32 >= 0 {
            return Ok(());
        } else if is_over {
            return Err(RequestError::Ended);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
