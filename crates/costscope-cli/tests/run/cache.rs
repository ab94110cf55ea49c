//! The cache of plans.

use crate::support::{Recording, Sandbox};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Records `app` with a cache of its own. Only the C library has enough code to be cached.
fn record(sandbox: &Sandbox, options: &[&str]) -> Recording {
    let cache = format!("XDG_CACHE_HOME={}", sandbox.path("cache").display());
    sandbox.profile_through(&["env", &cache], options, &["./app"])
}

/// The path and inode of each entry. An entry that is made again gets another inode.
fn entries(sandbox: &Sandbox) -> Vec<(PathBuf, u64)> {
    let folder = sandbox.path("cache/costscope/plans").read_dir().unwrap().flatten();
    let mut entries: Vec<_> = folder.map(|it| (it.path(), it.metadata().unwrap().ino())).collect();
    entries.sort();
    entries
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.build_app(&[]), "./app");
    sandbox
}

#[test]
fn a_second_run_uses_the_private_entries_of_the_first() {
    let sandbox = sandbox();
    record(&sandbox, &[]).assert_app_counts();
    let first = entries(&sandbox);
    assert!(!first.is_empty());
    assert!(first.iter().all(|(path, _)| path.metadata().unwrap().mode() & 0o077 == 0));
    record(&sandbox, &[]).assert_app_counts();
    assert_eq!(entries(&sandbox), first);
}

#[test]
fn a_plan_for_another_mode_is_not_used() {
    let sandbox = sandbox();
    record(&sandbox, &[]);
    let first = entries(&sandbox).len();
    record(&sandbox, &["--heap"]).assert_app_counts();
    assert_eq!(entries(&sandbox).len(), 2 * first);
}

#[test]
fn damaged_entries_are_made_again() {
    let sandbox = sandbox();
    record(&sandbox, &[]);
    let read = || Vec::from_iter(entries(&sandbox).iter().map(|it| std::fs::read(&it.0).unwrap()));
    let whole = read();
    for ((path, _), contents) in entries(&sandbox).iter().zip(&whole) {
        std::fs::write(path, &contents[..contents.len() / 2]).unwrap();
    }
    record(&sandbox, &[]).assert_app_counts();
    assert!(read() == whole);
}
