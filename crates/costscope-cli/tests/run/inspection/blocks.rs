//! The blocks and holders that an inspection finds.

use crate::support::{COSTSCOPE, RECORDING, Sandbox, assert_contains};

fn churn(flags: &[&str], launcher: &[&str]) {
    let sandbox = Sandbox::new();
    let (job, amounts) =
        sandbox.start_churn(&[launcher, &[&sandbox.build_inspected("churn", flags)]].concat());
    sandbox.assert_churn(amounts, &sandbox.inspect(job.id(), &[]));
    assert_eq!(job.finish().status, 0);
}

#[test]
fn glibcs_live_blocks_are_told_from_each_kind_of_free_one() {
    churn(&[], &[]);
    churn(
        &[],
        &["env", "GLIBC_TUNABLES=glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=16384"],
    );
}

#[test]
fn a_static_program_has_its_blocks() {
    churn(&["-static"], &[]);
}

#[test]
fn the_blocks_and_roots_are_those_of_a_run() {
    for (source, flags) in
        [("holders.c", &[][..]), ("holders.cpp", &["-std=c++20"]), ("holders.rs", &[])]
    {
        let sandbox = Sandbox::new();
        let program = sandbox.build(source, flags);
        sandbox.at_exit(&format!("{COSTSCOPE} inspect $PPID -o {RECORDING}"), "", &[&program]);
        sandbox.assert_like_a_run("", &program);
    }
}

#[test]
fn rounded_blocks_have_the_paths_and_types_of_exact_ones() {
    for (source, flags) in [
        ("holders.cpp", &["-std=c++20"][..]),
        ("holders.rs", &[]),
        ("spare.cpp", &[]),
        ("spare.rs", &[]),
    ] {
        let sandbox = Sandbox::new();
        let program = sandbox.build(source, flags);
        sandbox.record(&["--retainers", "-i", "off"], &[&program]);
        sandbox.at_exit(&format!("{COSTSCOPE} inspect $PPID -o found"), "", &[&program]);
        let [tracked, found] = [RECORDING, "found"].map(|file| {
            let mut sums = std::collections::BTreeMap::<_, u64>::new();
            for row in sandbox
                .holdings_of(file)
                .iter()
                .filter(|it| it["certain"] == true && it["path"].is_string())
            {
                *sums.entry(format!("{}: {}", row["path"], row["type"])).or_default() +=
                    row["blocks"].as_u64().unwrap();
            }
            sums
        });
        assert!(tracked.len() > 3);
        assert_eq!(found, tracked, "{source}");
    }
}

#[test]
fn a_damaged_heap_is_said_to_be_and_nothing_is_called_a_leak() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&sandbox.build_inspected("odd_heaps", &[]), "overflow"]);
    let answer = sandbox.inspect(job.id(), &[]);
    assert_contains(
        &answer.stderr,
        &["In glibc's metadata", "no chain of chunks", "UNKNOWN, not a leak"],
    );
    assert_eq!(sandbox.roots_of(RECORDING)["static kept"][1], 99);
}

#[test]
fn a_heap_goes_on_past_what_the_program_took_by_sbrk() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&sandbox.build_inspected("odd_heaps", &[]), "sbrk"]);
    let answer = sandbox.inspect(job.id(), &[]);
    assert!(
        !answer.stderr.contains("metadata") && !answer.stdout.contains("UNREACHABLE"),
        "{answer:?}"
    );
    assert_eq!(sandbox.roots_of(RECORDING)["static kept"][1], 100);
}

#[test]
fn an_arena_of_several_heaps_is_read_whole() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&sandbox.build_inspected("odd_heaps", &[]), "long_arena"]);
    let answer = sandbox.inspect(job.id(), &[]);
    assert!(
        !answer.stderr.contains("metadata") && !answer.stdout.contains("UNREACHABLE"),
        "{answer:?}"
    );
    assert_eq!(sandbox.roots_of(RECORDING)["static kept"][1], 3000);
}

#[test]
fn a_program_that_has_been_replaced_on_disk_is_still_read() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&sandbox.build_inspected("wary", &[])]);
    std::fs::remove_file(sandbox.path("wary")).unwrap();
    sandbox.build_as("wary", "holders.c", &[]);
    assert_contains(
        &sandbox.inspect(job.id(), &[]).stdout,
        &["static hoard retains 1000 B", "(wary.c:"],
    );
}
