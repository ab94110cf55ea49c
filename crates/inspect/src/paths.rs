//! What a path means to another process, which may have a root directory of its own.

use costscope_binary::DebugFile;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// Some paths lead each process to something of its own. Gives what such a path means to `pid`.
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

/// The way to a process's root directory, unless it sees the same files as we do.
pub fn other_root(pid: u32) -> Option<PathBuf> {
    let view = |process: &str| {
        let root = Path::new(&format!("/proc/{process}/root")).metadata().ok()?;
        Some((root.dev(), root.ino(), std::fs::read_link(format!("/proc/{process}/ns/mnt")).ok()?))
    };
    (view(&pid.to_string())? != view("self")?).then(|| format!("/proc/{pid}/root").into())
}

/// A process's path as it can be opened from here, even if the process is in a container.
pub fn reach(pid: u32, path: &Path) -> PathBuf {
    own_path(pid, path).unwrap_or_else(|| {
        let inside = match path.strip_prefix("/") {
            Ok(_) => other_root(pid).map_or(path.into(), |it| inside(&it, path)),
            Err(_) => Path::new(&format!("/proc/{pid}/cwd")).join(path),
        };
        if inside.exists() { inside } else { path.to_owned() }
    })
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

    #[test]
    fn a_path_that_differs_for_each_process_is_that_of_the_one_asked_for() {
        assert_eq!(own_path(7, "/dev/fd/3".as_ref()), Some("/proc/7/fd/3".into()));
        assert_eq!(own_path(7, "/proc/self/exe".as_ref()), Some("/proc/7/exe".into()));
        assert_eq!(own_path(7, "/dev/fdx".as_ref()), None);
    }
}
