//! Processes that have ids or a root directory of their own.

use crate::proc;
use costscope_binary::DebugFile;
use procfs_core::process::Status;
use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// The id that a task has in its own PID namespace. `task` is a process's id, or `PID/task/TID`.
pub fn own_id(task: impl Display) -> Option<u32> {
    Some(*proc::read::<Status>(task, "status").ok()?.nspid?.last()? as u32)
}

fn is_nested(pid: u32) -> bool {
    proc::read::<Status>(pid, "status").is_ok_and(|it| it.nspid.is_some_and(|ids| ids.len() > 1))
}

/// The threads of a process, each with its own id and then with ours for it.
pub fn threads(pid: u32) -> Vec<(u32, u32)> {
    let is_nested = is_nested(pid);
    let own = |tid| if is_nested { own_id(format!("{pid}/task/{tid}")) } else { Some(tid) };
    proc::threads(pid).into_iter().filter_map(|tid| Some((own(tid)?, tid))).collect()
}

/// The processes that have this id in their own namespace, youngest first.
pub fn processes_with_id(id: u32) -> impl Iterator<Item = u32> {
    let mut all = proc::numbers_in("/proc");
    all.sort_unstable();
    all.into_iter().rev().filter(move |&pid| own_id(pid) == Some(id))
}

/// Our id for the process that `neighbour` knows by this one.
pub fn resolve(neighbour: u32, id: u32) -> Option<u32> {
    let namespace = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    if !is_nested(neighbour) {
        return Some(id);
    }
    let wanted = namespace(neighbour)?;
    processes_with_id(id).find(|&pid| namespace(pid).as_ref() == Some(&wanted))
}

/// The way to a process's root directory, unless it sees the same files as we do.
pub fn other_root(pid: u32) -> Option<PathBuf> {
    let view = |process: &str| {
        let root = Path::new(&format!("/proc/{process}/root")).metadata().ok()?;
        Some((root.dev(), root.ino(), std::fs::read_link(format!("/proc/{process}/ns/mnt")).ok()?))
    };
    (view(&pid.to_string())? != view("self")?).then(|| format!("/proc/{pid}/root").into())
}

/// The folders in which the file at `path` may have its debug file: those `given`, and the usual ones under another `root`.
pub fn debug_directories(given: &[PathBuf], root: Option<&Path>, path: &Path) -> Vec<PathBuf> {
    let usual = |root| DebugFile::usual_directories(path).map(move |it| inside(root, &it));
    given.iter().cloned().chain(root.into_iter().flat_map(usual)).collect()
}

/// Follows the links in an absolute path as a process with this `root` does. The kernel would take an
/// absolute link from our own root.
pub fn inside(root: &Path, path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let (mut done, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(first) = components.next() else { return root.join(done) };
        let mut next = components.as_path().to_owned();
        match first {
            Component::RootDir => done.clear(),
            Component::ParentDir => _ = done.pop(),
            Component::Normal(name) => match root.join(&done).join(name).read_link() {
                Ok(target) if links < MAX_LINKS => (next, links) = (target.join(next), links + 1),
                _ => done.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn no_link_leads_out_of_a_root() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        std::fs::create_dir_all(root.join("usr/lib")).unwrap();
        symlink("/usr/lib", root.join("lib")).unwrap();
        symlink("../../../../etc/z.so", root.join("usr/lib/libz.so")).unwrap();
        symlink("circle", root.join("circle")).unwrap();
        assert_eq!(inside(root, "/lib/libz.so".as_ref()), root.join("etc/z.so"));
        assert_eq!(inside(root, "/circle".as_ref()), root.join("circle"));
    }
}
