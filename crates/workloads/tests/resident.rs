//! `heap --by rss` on real programs after a burst of load.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

use costscope_workloads::resident::{BURSTS, Explanation};
use costscope_workloads::workspace_program;

/// The bands of a program of [`BURSTS`], which must explain its RSS.
fn explained(name: &str) -> Explanation {
    let (directory, burst) =
        (tempfile::tempdir().unwrap(), BURSTS.iter().find(|it| it.name == name));
    let costscope = workspace_program("costscope").unwrap();
    let found = burst.unwrap().explain(&costscope, directory.path()).unwrap();
    assert!((found.share(|_| true) - 1.0).abs() < 0.03 && found.explained() > 0.95, "{found:#?}");
    found
}

#[test]
#[ignore = "needs redis-tools"]
fn redis_keeps_the_slabs_of_deleted_keys() {
    let found = explained("Redis");
    assert!(found.share(|it| it.starts_with("allocator free")) > 0.5, "{found:#?}");
    assert!(found.share(|it| it.starts_with("allocator free, pinned by")) > 0.2, "{found:#?}");
}

#[test]
#[ignore = "needs python3"]
fn python_has_its_own_arenas_and_glibcs() {
    let found = explained("python3");
    assert!(found.share(|it| it.starts_with("mapping")) > 0.1, "{found:#?}");
    assert!(found.share(|it| it.starts_with("allocator free")) > 0.1, "{found:#?}");
}

#[test]
#[ignore = "builds tokio and other crates with debug info"]
fn the_notes_of_a_service_pin_the_space_of_its_requests() {
    let found = explained("tokio service");
    assert!(found.share(|it| it.starts_with("allocator free, pinned by")) > 0.7, "{found:#?}");
    assert!(found.verdict.contains("blocks from burst::answer"), "{}", found.verdict);
    assert!(found.verdict.contains("`malloc_trim(0)`"), "{}", found.verdict);
}
