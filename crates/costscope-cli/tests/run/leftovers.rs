//! What belonged to a thread or process is given back once it has gone.

use crate::support::{Job, RECORDING, Recording, Sandbox, wait_until};
use std::os::unix::fs::MetadataExt;

fn shared_pages(recorder: &Job) -> u64 {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", recorder.id())).unwrap().flatten();
    let arena = descriptors.map(|it| it.path()).find(|path| {
        path.read_link().is_ok_and(|it| it.to_string_lossy().contains("costscope-arena"))
    });
    arena.unwrap().metadata().unwrap().blocks() / 8
}

#[test]
fn processes_leave_no_shared_memory() {
    const CHILDREN: u64 = 40;
    let sandbox = Sandbox::new();
    sandbox.output_of(&["cp", "/bin/sh", "sh"]);
    let script = format!(
        "echo ready; read line; i=0; while [ $i -lt {CHILDREN} ]; do (:); i=$((i + 1)); done
        echo done; read line"
    );
    let mut job = sandbox.start_recording(&["--retainers", "-i", "off"], &["./sh", "-c", &script]);
    job.expect_line("ready");
    let before = shared_pages(&job);
    job.send("\n");
    job.expect_line("done");
    wait_until("only the shell and its keeper to be left", || sandbox.processes().len() == 2);
    wait_until("the pages to be freed", || shared_pages(&job) < before + CHILDREN / 2);
    job.finish();
}

#[test]
fn traced_threads_leave_no_page_tables() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_tracing(&[], &[&sandbox.build_traced("one_by_one.c", &[])]);
    job.expect_line("ready");
    wait_until("every ring to be read", || {
        Recording::try_read(&sandbox.path(RECORDING)).is_some_and(|it| it.trace.chunks.len() > 1000)
    });
    // Each of the thousand rings would leave 4 KiB.
    wait_until("the tables to be freed", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", job.id())).unwrap();
        let kib = status.lines().find_map(|it| it.strip_prefix("VmPTE:")?.strip_suffix("kB"));
        kib.unwrap().trim().parse::<u64>().unwrap() < 2000
    });
    assert_eq!(sandbox.finish_tracing(job).entries("leaf"), 1000);
}
