//! Asking a running recorder for a census or for its trace so far, from another process.

#![allow(unsafe_code)]

use crate::arena::ARENA_NAME;
use crate::outcome::{Recording, Request, RequestError};
use crate::write;
use costscope_inspect::proc::{self, Backing};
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

fn is_arena(name: &Path) -> bool {
    [ARENA_NAME, costscope_wire::ATTACHED_NAME]
        .iter()
        .any(|it| name == Path::new(&format!("/memfd:{it} (deleted)")))
}

/// The arena of a process, if it is a recorder.
fn arena_of(pid: u32) -> Option<PathBuf> {
    descriptors(pid).find(|path| path.read_link().is_ok_and(|target| is_arena(&target)))
}

fn recorders() -> impl Iterator<Item = u32> {
    let own_name = proc::stat("self").map(|status| status.comm);
    let is_ours = move |name: String| name == "costscope" || Some(name) == own_name;
    let pids = proc::numbers_in("/proc").into_iter();
    pids.filter(move |&pid| proc::stat(pid).is_some_and(|status| is_ours(status.comm)))
}

fn find(recording: &Recording) -> Option<PathBuf> {
    match recording {
        &Recording::Process(pid) => {
            let parent = |&pid: &u32| proc::stat(pid).map(|status| status.ppid as u32);
            // A recorder that the program has started is none of its ancestors.
            let by_mapping = || {
                let inode = proc::mappings(pid)
                    .ok()?
                    .into_iter()
                    .find(|it| matches!(&it.backing, Backing::Path(path) if is_arena(path)))?
                    .inode;
                recorders()
                    .filter_map(arena_of)
                    .find(|it| it.metadata().is_ok_and(|it| it.ino() == inode))
            };
            std::iter::successors(Some(pid), parent).find_map(arena_of).or_else(by_mapping)
        }
        Recording::File(path) => {
            let file = path.metadata().ok()?;
            let writes_it = |&pid: &u32| descriptors(pid).any(|it| write::leads_to(&it, &file));
            recorders().filter(writes_it).find_map(arena_of)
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
