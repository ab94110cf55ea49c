//! Servers under load are inspected and attached to many times.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

use costscope_workloads::servers::{SERVERS, Server};
use costscope_workloads::{output_of, workspace_program};
use std::process::Command;

#[test]
#[ignore = "needs Debian's Redis, which has jemalloc"]
fn redis_fails_no_request_in_a_hundred_inspections() {
    let (directory, costscope) =
        (tempfile::tempdir().unwrap(), workspace_program("costscope").unwrap());
    let server = Server::redis(directory.path()).unwrap();
    let inspect = |_| {
        let arguments = ["inspect", "-o", "out", &server.pid()];
        output_of(Command::new(&costscope).current_dir(&directory).args(arguments))
    };
    let (answers, requests) = server.under_load(|| Vec::from_iter((0..100).map(inspect))).unwrap();
    assert!(requests > 300);
    for answer in answers.into_iter().map(Result::unwrap) {
        assert!(answer.contains("\nstatic server "), "{answer}");
    }
}

#[test]
#[ignore = "needs Redis and nginx"]
fn no_request_fails_while_recorders_come_and_go_and_are_killed() {
    let costscope = workspace_program("costscope").unwrap();
    for (name, start) in SERVERS {
        let directory = tempfile::tempdir().unwrap();
        let soaked = start(directory.path()).unwrap().soak(&costscope, 19).unwrap();
        assert!(soaked.requests > 300 && soaked.pauses.len() >= 10, "{name}: {soaked:?}");
    }
}
