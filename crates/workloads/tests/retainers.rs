//! `why` on real programs: the tutorial's tokio service, and Lua.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

use costscope_workloads::{self as workloads, output_of};
use std::path::Path;
use std::process::Command;

fn why(directory: &Path, program: &[String]) -> String {
    let costscope = || {
        let mut command = Command::new(workloads::workspace_program("costscope").unwrap());
        command.current_dir(directory);
        command
    };
    output_of(costscope().args(["run", "--retainers", "-o", "out", "--"]).args(program)).unwrap();
    output_of(costscope().args(["why", "out", "--census", "last"])).unwrap()
}

#[test]
#[ignore = "builds tokio with debug info"]
fn the_cache_and_the_stuck_tasks_of_the_tutorial_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let service = workloads::cache_service().unwrap();
    let why = why(directory.path(), &[service.to_string_lossy().into_owned()]);
    let holders: Vec<_> = why.split("\n\n").skip(1).collect();
    assert!(holders[0].starts_with("static cache_service::CACHE retains 80.0 MiB"), "{why}");
    let bodies = ".entries[*] .body: Vec<u8>, 78.1 MiB in 20,000 blocks, allocated in cache_service::parse_body";
    assert!(holders[0].contains(bodies), "{why}");
    assert!(holders[1].starts_with("thunk cache_service::audit holds 8.3 MiB"), "{why}");
    assert!(holders[1].contains("{audit} .record: Vec<u8>"), "{why}");
    assert!(why.contains("100.0% typed") && !why.contains("UNREACHABLE"), "{why}");
}

#[test]
#[ignore = "builds Lua"]
fn luas_state_holds_its_tables() {
    let directory = tempfile::tempdir().unwrap();
    let (lua, script) =
        (workloads::lua(directory.path()).unwrap(), directory.path().join("hold.lua"));
    std::fs::write(
        &script,
        "kept = {} for n = 1, 100000 do kept[n] = {n, tostring(n)} end os.exit(0)",
    )
    .unwrap();
    let why = why(directory.path(), &[lua[0].clone(), script.to_string_lossy().into_owned()]);
    assert!(why.split("\n\n").nth(1).is_some_and(|holder| holder.contains("stack ")), "{why}");
    assert!(!why.contains("UNREACHABLE"), "{why}");
}
