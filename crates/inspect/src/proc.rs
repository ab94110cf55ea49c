//! What `/proc` says of a process.

use crate::paths::reach;
use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps, Stat, StatM, Status};
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Reads one of a task's files. The parsers need UTF-8, and a name or path in the file may be any bytes.
pub(crate) fn read<T: FromRead>(task: impl Display, file: &str) -> io::Result<T> {
    let bytes = std::fs::read(format!("/proc/{task}/{file}"))?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).map_err(io::Error::other)
}

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_writable: bool,
    pub is_shared: bool,
    pub is_code: bool,
    pub inode: u64,
    pub offset: u64,
    pub backing: Backing,
}

/// What lies behind a mapping: a file, the first thread's stack, and so on.
pub type Backing = MMapPath;

/// The mappings of a process, or of `self`, in order of address.
pub fn mappings(process: impl Display) -> io::Result<Vec<Mapping>> {
    let maps = read::<MemoryMaps>(process, "maps")?.into_iter().map(|map| Mapping {
        range: map.address.0..map.address.1,
        is_writable: map.perms.contains(MMPermissions::READ | MMPermissions::WRITE),
        is_shared: map.perms.contains(MMPermissions::SHARED),
        is_code: map.perms.contains(MMPermissions::EXECUTE),
        inode: map.inode,
        offset: map.offset,
        backing: map.pathname,
    });
    Ok(maps.collect())
}

/// An address that stays mapped for as long as the process runs this program.
pub fn landmark(mappings: &[Mapping]) -> Option<u64> {
    let stack = mappings.iter().find(|it| it.backing == Backing::Stack);
    Some(stack.or(mappings.iter().find(|it| it.inode != 0))?.range.end - 1)
}

/// The path, as the process sees it, of the file that is mapped at an address.
pub fn mapped_file(pid: u32, address: u64) -> io::Result<Option<PathBuf>> {
    let found = mappings(pid)?.into_iter().find(|mapping| mapping.range.contains(&address));
    // The link has the exact bytes of the path, which the list of mappings has not.
    let link = |Range { start, end }| format!("/proc/{pid}/map_files/{start:x}-{end:x}");
    Ok(found.and_then(|mapping| std::fs::read_link(link(mapping.range)).ok()))
}

/// A task's name, state, parent and times. `task` is a process's id, or `PID/task/TID`.
pub fn stat(task: impl Display) -> Option<Stat> {
    read(task, "stat").ok()
}

#[derive(Clone, Copy, Default)]
pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
}

impl CpuTime {
    /// The time of the children that this process has waited for, and of those that they have.
    pub fn of_children() -> Self {
        Self::of_ticks(stat("self").map_or([0; 2], |it| [it.cutime, it.cstime]))
    }

    /// The time of a process's own threads.
    pub fn of(pid: u32) -> Option<Self> {
        stat(pid).map(|it| Self::of_ticks([it.utime as i64, it.stime as i64]))
    }

    fn of_ticks(ticks: [i64; 2]) -> Self {
        let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
        let [user, system] = ticks.map(|it| tick.mul_f64(it.max(0) as f64));
        Self { user, system }
    }

    pub fn since(self, earlier: Self) -> Self {
        let user = self.user.saturating_sub(earlier.user);
        Self { user, system: self.system.saturating_sub(earlier.system) }
    }
}

/// The program and its arguments, or nothing if the process has gone.
pub fn command(pid: u32) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words = line.split(|&it| it == 0).filter(|it| !it.is_empty());
    let mut command = Vec::from_iter(words.map(|it| String::from_utf8_lossy(it).into_owned()));
    // A server may have put its state in place of its name.
    if let Some(title) =
        command.first().filter(|it| it.contains(' ') && !reach(pid, Path::new(it)).exists())
    {
        command.splice(
            ..1,
            Vec::from_iter(title.replacen(": ", " ", 1).split_whitespace().map(String::from)),
        );
    }
    command
}

/// The process that a thread belongs to, and the process that traces it or 0.
pub fn process_and_tracer(tid: u32) -> Option<(u32, u32)> {
    read::<Status>(tid, "status").ok().map(|it| (it.tgid as u32, it.tracerpid as u32))
}

/// The effective user of a process.
pub fn user(pid: u32) -> Option<u32> {
    Some(read::<Status>(pid, "status").ok()?.euid)
}

/// Whether a thread has this signal waiting, and does not block it.
pub fn has_signal_due(tid: u32, signal: i32) -> bool {
    read::<Status>(tid, "status").is_ok_and(|it| (it.sigpnd & !it.sigblk) >> (signal - 1) & 1 != 0)
}

pub fn has_signal_pending(tid: u32, signal: i32) -> bool {
    read::<Status>(tid, "status").is_ok_and(|it| it.sigpnd >> (signal - 1) & 1 != 0)
}

pub fn has_seccomp(tid: u32) -> bool {
    read::<Status>(tid, "status").is_ok_and(|it| it.seccomp.is_some_and(|mode| mode != 0))
}

/// The processes that a thread has started.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let text =
        std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    text.split_whitespace().filter_map(|it| it.parse().ok()).collect()
}

/// The entries of a folder whose names are numbers.
pub fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbers_in(&format!("/proc/{pid}/task"))
}

/// Whether any thread of a process has yet to end. The first may end before the others.
pub fn is_running(pid: u32) -> bool {
    let is_alive = |task: String| stat(task).is_some_and(|it| !matches!(it.state, 'Z' | 'X'));
    is_alive(pid.to_string())
        || threads(pid).iter().any(|tid| is_alive(format!("{pid}/task/{tid}")))
}

/// A thread through which the process's memory can be reached, and the bytes that are resident. Once
/// the first thread has ended, only the others will do.
pub fn memory(pid: u32) -> Option<(u32, u64)> {
    let through = |tid| Some((tid, resident_bytes(tid)?));
    through(pid).or_else(|| threads(pid).into_iter().find_map(through))
}

fn resident_bytes(pid: u32) -> Option<u64> {
    let pages = read::<StatM>(pid, "statm").ok()?.resident;
    (pages > 0).then(|| pages * rustix::param::page_size() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn a_mapped_file_whose_name_is_not_text_is_found_exactly() {
        let folder = tempfile::tempdir().unwrap();
        let path =
            folder.path().canonicalize().unwrap().join(std::ffi::OsStr::from_bytes(b"a \xff"));
        std::fs::write(&path, "contents").unwrap();
        let map = costscope_binary::map(&std::fs::File::open(&path).unwrap()).unwrap();
        assert_eq!(mapped_file(std::process::id(), map.as_ptr() as u64).unwrap(), Some(path));
    }
}
