//! The blocks and holders that an inspection finds.

use crate::support::{RECORDING, Sandbox, assert_contains, binary};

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
    // At the low addresses of another, plain numbers would pass for pointers.
    churn(&["-static-pie"], &[]);
}

#[test]
fn the_blocks_and_roots_are_those_of_a_run() {
    for (source, flags) in
        [("holders.c", &[][..]), ("holders.cpp", &["-std=c++20"]), ("holders.rs", &[])]
    {
        let sandbox = Sandbox::new();
        let program = sandbox.build(source, flags);
        sandbox.at_exit(&format!("{} inspect $PPID -o {RECORDING}", binary()), "", &[&program]);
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
        sandbox.at_exit(&format!("{} inspect $PPID -o found", binary()), "", &[&program]);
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
fn a_heap_of_a_rare_shape_is_read_whole_and_nothing_is_taken_for_a_leak() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_inspected("odd_heaps", &[]);
    for (shape, blocks, huge_pages) in [
        ("sbrk", 100, 0),
        ("no_brk", 100, 0),
        ("guards", 100, 0),
        ("hidden", 100, 0),
        ("long_arena", 3000, 0),
        ("long_arena", 3000, 2),
    ] {
        let job = sandbox.start_ready(&[
            "env",
            &format!("GLIBC_TUNABLES=glibc.malloc.hugetlb={huge_pages}"),
            &program,
            shape,
        ]);
        let answer = sandbox.inspect(job.id(), &[]);
        assert!(
            !answer.stderr.contains("UNKNOWN") && !answer.stdout.contains("UNREACHABLE"),
            "{shape}: {answer:?}"
        );
        assert_eq!(sandbox.roots_of(RECORDING)["static kept"][1], blocks, "{shape}");
    }
}

#[test]
fn threads_that_allocate_without_a_break_give_no_leak() {
    Sandbox::new().assert_no_leak_while_busy("");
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
