//! Entries, allocation and ticks in every thread.

use crate::support::{Sandbox, assert_contains, scenario};

#[test]
fn a_thread_hangs_under_the_stack_that_started_it() {
    let recording = scenario("threads.c", "starters");
    recording.assert_entries(
        "starters",
        &[
            ("start_red", 1),
            ("start_red;worker", 2),
            ("start_red;worker;leaf", 2000),
            ("start_blue", 1),
            ("start_blue;worker", 1),
            ("start_blue;worker;leaf", 1000),
        ],
    );
    assert_eq!(recording.allocated("worker"), (300, 3));
}

#[test]
fn a_thread_started_by_a_thread_hangs_under_both() {
    let recording = scenario("threads.c", "nested");
    assert_eq!(recording.entries("main;nested;foreman;start_blue;worker;leaf"), 1000);
}

#[test]
fn a_report_can_root_stacks_at_threads_or_pick_one() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build("threads.c", &[]), "starters"]);
    let folded =
        |options: &[&str]| sandbox.export("folded", &[&["--by=entries"], options].concat());
    assert_contains(
        &folded(&["--root-at-threads"]),
        &["MAIN;THREAD:red;worker;leaf 2000\n", "MAIN;THREAD:blue;worker;leaf 1000\n"],
    );
    let blue = recording.profile.threads.iter().find(|thread| thread.name == "blue").unwrap();
    for choice in ["blue", &blue.tid.to_string()] {
        assert_eq!(
            folded(&["--root-at-threads", "--thread", choice]),
            "MAIN;THREAD:blue;worker 1\nMAIN;THREAD:blue;worker;leaf 1000\n"
        );
    }
    let listing = sandbox.report(&["--threads"]);
    assert_eq!(listing.lines().filter(|line| line.trim_end().ends_with(" red")).count(), 2);
}

#[test]
fn contending_threads_lose_nothing() {
    let recording = scenario("threads.c", "contention");
    recording.assert_entries("contention", &[("contender", 8), ("contender;leaf", 4_000_000)]);
    recording.assert_allocation("contention", &[("contender", 12_000_000, 4_000_000)]);
}

#[test]
fn thousands_of_short_threads_are_all_kept() {
    let recording = scenario("threads.c", "short_threads");
    recording.assert_entries("short_threads", &[("worker", 3000), ("worker;leaf", 3_000_000)]);
    recording.assert_allocation("short_threads", &[("worker", 300_000, 3000)]);
    assert_eq!(recording.profile.threads.len(), 3001);
}

#[test]
fn thread_local_destructors_are_counted() {
    let recording = scenario("threads.c", "destructors");
    recording.assert_entries(
        "destructors",
        &[("key_user", 20), ("destructor", 60), ("destructor;leaf", 60)],
    );
    recording.assert_allocation("destructors", &[("destructor", 1800, 60)]);
    assert_eq!(recording.profile.threads.len(), 21);
}

#[test]
fn the_program_may_exit_while_threads_run() {
    assert_eq!(scenario("threads.c", "early_exit").entries("early_exit;endless;after"), 3);
}

#[test]
fn the_main_thread_may_exit_first() {
    let recording = scenario("threads.c", "main_exits_first");
    assert_eq!(recording.entries("main_exits_first;outliver;spin"), 1);
    recording.assert_spun("outliver");
}

#[test]
fn setuid_reaches_every_thread_and_counting_goes_on() {
    assert_eq!(scenario("threads.c", "changed_user").entries("changed_user;worker;leaf"), 1000);
}

#[test]
fn threads_that_block_every_signal_are_sampled() {
    let recording = scenario("threads.c", "blocked");
    recording.assert_spun("blocks_itself");
    recording.assert_spun("born_blocked");
}

#[test]
fn c11_threads_are_followed() {
    let recording = scenario("threads.c", "c11");
    recording.assert_entries("c11", &[("c11_worker", 1), ("c11_worker;spin", 1)]);
    recording.assert_spun("c11_worker");
}

#[test]
fn a_thread_may_have_the_smallest_stack() {
    let recording = scenario("threads.c", "smallest_stack");
    recording.assert_spun("spinner");
    assert_eq!(recording.allocated("spinner"), (5, 1));
}

#[test]
fn threads_that_glibc_starts_are_followed() {
    assert_eq!(scenario("threads.c", "timer_thread").entries("notified;leaf"), 1);
}

#[test]
fn cpp_thread_local_destructors_are_counted() {
    let recording = scenario("exceptions.cpp", "thread_locals");
    assert_eq!(recording.entries("thread_locals;Farewell::~Farewell;modest"), 5);
    assert_eq!(recording.allocated("modest"), (200, 5));
}

#[test]
fn the_program_may_supply_and_unmap_a_threads_stack() {
    scenario("threads.c", "own_stacks")
        .assert_entries("own_stacks", &[("worker", 3), ("worker;leaf", 3000)]);
}

#[test]
fn a_thread_that_fails_to_start_leaves_no_trace() {
    let recording = scenario("threads.c", "failed_start");
    assert_eq!(recording.entries("failed_start;start_blue;worker"), 1);
    assert_eq!(recording.profile.threads.len(), 2);
}

#[test]
fn the_time_of_threads_that_end_before_the_kernels_next_tick_is_not_lost() {
    let seconds = scenario("threads.c", "brief_threads").seconds("MAIN");
    assert!((0.15..0.5).contains(&seconds), "{seconds} s");
}
