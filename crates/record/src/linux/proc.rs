//! What `/proc` says of a process.

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub struct Mapping {
    pub range: Range<u64>,
    pub is_writable: bool,
    pub inode: u64,
    pub name: PathBuf,
}

/// In order of address.
pub fn mappings(process: impl std::fmt::Display) -> io::Result<Vec<Mapping>> {
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        Some(Mapping {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            is_writable: fields.next()?.starts_with(b"rw"),
            inode: str::from_utf8(fields.nth(2)?).ok()?.parse().ok()?,
            name: OsString::from_vec(fields.next()?.trim_ascii_start().to_vec()).into(),
        })
    };
    let text = std::fs::read(format!("/proc/{process}/maps"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// Some paths lead each process to something of its own. Gives what one of them means to `pid`.
pub fn own_path(pid: u32, path: &Path) -> Option<PathBuf> {
    const ALIASES: [(&str, &str); 6] = [
        ("/proc/self", ""),
        ("/proc/thread-self", ""),
        ("/dev/fd", "fd"),
        ("/dev/stdin", "fd/0"),
        ("/dev/stdout", "fd/1"),
        ("/dev/stderr", "fd/2"),
    ];
    ALIASES.iter().find_map(|(alias, meaning)| {
        let start = Path::new("/proc").join(pid.to_string()).join(meaning);
        Some(start.iter().chain(path.strip_prefix(alias).ok()?).collect())
    })
}

/// A process's path as it can be opened from here, even if the process is in a container.
pub fn reach(pid: u32, path: &Path) -> PathBuf {
    own_path(pid, path).unwrap_or_else(|| {
        let inside = match path.strip_prefix("/") {
            Ok(rest) => Path::new(&format!("/proc/{pid}/root")).join(rest),
            Err(_) => Path::new(&format!("/proc/{pid}/cwd")).join(path),
        };
        if inside.exists() { inside } else { path.to_owned() }
    })
}

pub struct Status {
    pub name: String,
    /// As `ps` shows it.
    pub state: char,
    pub parent: u32,
    /// The time spent outside the kernel, in hundredths of a second.
    pub user_time: u64,
}

/// `task` is a process's id, or `PID/task/TID`.
pub fn status(task: impl std::fmt::Display) -> Option<Status> {
    let text =
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{task}/stat")).ok()?).into_owned();
    let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    Some(Status {
        name: name.into(),
        state: fields.next()?.chars().next()?,
        parent: fields.next()?.parse().ok()?,
        user_time: fields.nth(9)?.parse().ok()?,
    })
}

/// The entries of a folder whose names are numbers.
pub fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbers_in(&format!("/proc/{pid}/task"))
}

/// Whether any of its threads has yet to end. The first may end before the others.
pub fn is_running(pid: u32) -> bool {
    let is_alive = |task: String| status(task).is_some_and(|it| !matches!(it.state, 'Z' | 'X'));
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
    let text = std::fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let pages = text.split(' ').nth(1)?.parse::<u64>().ok().filter(|&pages| pages > 0)?;
    Some(pages * costscope_wire::PAGE as u64)
}
