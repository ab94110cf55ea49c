//! How much more memory a process can come to use before the kernel kills something.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// The number after a key at the start of a line.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        line.strip_prefix(key)?.strip_prefix([' ', ':'])?.split_whitespace().next()?.parse().ok()
    })
}

/// The room under the limit of one control group, of either version. Pages of files can be dropped.
fn room_in_group(folder: &Path) -> Option<u64> {
    let number = |name: &str| read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok();
    let limit = ["memory.max", "memory.high", "memory.limit_in_bytes"]
        .into_iter()
        .filter_map(number)
        .min()?;
    let used = number("memory.current").or_else(|| number("memory.usage_in_bytes"))?;
    let stat = read_to_string(folder.join("memory.stat")).unwrap_or_default();
    let droppable = field(&stat, "total_inactive_file").or(field(&stat, "inactive_file"));
    Some(limit.saturating_sub(used.saturating_sub(droppable.unwrap_or(0))))
}

/// The folders of the groups that limit a process's memory, from its `cgroup` file.
fn groups(list: &str, mount: &Path) -> Vec<PathBuf> {
    let own = list.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some((mount.to_owned(), path)),
        [_, controllers, path] if controllers.split(',').any(|it| it == "memory") => {
            Some((mount.join("memory"), path))
        }
        _ => None,
    });
    own.flat_map(|(top, path)| {
        Path::new(path.trim_start_matches('/')).ancestors().map(move |it| top.join(it))
    })
    .collect()
}

/// `process` is an id, or `self`. A fork also counts against the limit on promised memory, where that is strict.
pub fn headroom(process: impl std::fmt::Display, promised: u64) -> u64 {
    let machine = read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes = |key| field(&machine, key).unwrap_or(0) << 10;
    let is_strict =
        read_to_string("/proc/sys/vm/overcommit_memory").is_ok_and(|it| it.trim() == "2");
    let unpromised = is_strict.then(|| {
        bytes("CommitLimit").saturating_sub(bytes("Committed_AS")).saturating_sub(promised)
    });
    let list = read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
    let in_groups =
        groups(&list, "/sys/fs/cgroup".as_ref()).into_iter().filter_map(|it| room_in_group(&it));
    in_groups.chain(unpromised).fold(bytes("MemAvailable"), u64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_a_process_binds_it_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "900\n"),
            ("a/memory.stat", "anon 5\ninactive_file 50\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/memory.current", "10\n"),
            ("memory/c/memory.limit_in_bytes", "70\n"),
            ("memory/c/memory.usage_in_bytes", "30\n"),
        ] {
            let path = mount.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let room =
            |list| groups(list, mount.path()).iter().filter_map(|it| room_in_group(it)).min();
        assert_eq!(
            ["0::/a/b\n", "5:cpu:/a\n4:memory:/c\n", "0::/\n"].map(room),
            [Some(150), Some(40), None]
        );
    }
}
