//! Several machine stacks in one thread.

use crate::support::{Recording, scenario};

/// Where a fiber hangs is left open, but each stack must keep its own frames.
#[track_caller]
fn assert_interleaved(recording: &Recording, scheduler: &str) {
    assert_eq!(recording.entries("fiber"), 2);
    recording.assert_entries("fiber", &[("step", 200), ("step;leaf", 200), ("step;yield", 200)]);
    assert_eq!(recording.allocated("step"), (2000, 200));
    assert_eq!(recording.allocated("yield"), (0, 0));
    assert_eq!(recording.entries(&format!("{scheduler};resume")), 202);
    assert_eq!(recording.entries(&format!("{scheduler};after")), 101);
}

#[test]
fn fibers_keep_their_own_stacks() {
    assert_interleaved(&scenario("fibers.c", "mapped_stacks"), "main;mapped_stacks");
}

#[test]
fn fibers_may_run_on_local_arrays() {
    assert_interleaved(&scenario("fibers.c", "local_stacks"), "main;local_stacks");
}

#[test]
fn fibers_may_run_in_a_thread() {
    assert_interleaved(&scenario("fibers.c", "in_a_thread"), "in_a_thread;fiber_thread");
}

#[test]
fn the_stack_of_a_suspended_fiber_may_be_unmapped() {
    let recording = scenario("fibers.c", "unmapped_stacks");
    recording.assert_entries("fiber", &[("step", 50), ("step;leaf", 50), ("step;yield", 50)]);
    assert_eq!(recording.entries("main;unmapped_stacks;after"), 50);
    assert_eq!(recording.allocated("fiber"), (0, 0));
    recording.assert_spun("spin");
}

#[test]
fn a_fiber_is_sampled() {
    scenario("fibers.c", "busy_fiber").assert_spun("spinning_fiber");
}

#[test]
fn a_fiber_may_move_between_threads() {
    let recording = scenario("fibers.c", "migrating");
    assert_eq!(["step", "step;leaf", "step;yield"].map(|tail| recording.entries(tail)), [100; 3]);
    assert_eq!(recording.entries("migrating;resumer;after"), 101);
}

#[test]
fn stacks_may_be_switched_without_glibc() {
    let recording = scenario("fibers.c", "own_switch");
    assert_eq!(recording.entries("side;side_step;leaf"), 100);
    assert_eq!(recording.entries("side;side_step;after"), 99);
    assert_eq!(recording.allocated("side_step"), (990, 99));
    assert_eq!(recording.entries("main;own_switch;after"), 100);
}
