//! What the program's signal handlers see, and how much of its stacks we use.

use crate::support::Sandbox;

const FLAGS: [&str; 4] = ["-fexceptions", "-fnon-call-exceptions", "-rdynamic", "-Wl,-z,now"];

#[track_caller]
fn assert_unnoticed(scenario: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_for_all_modes("handlers.c", &FLAGS);
    sandbox.assert_unnoticed(&[scenario]);
    sandbox
}

#[test]
fn a_programs_own_sampler_gets_whole_backtraces() {
    assert_unnoticed("sampled");
}

#[test]
fn a_handler_finds_its_thread_on_the_threads_own_stack() {
    assert_unnoticed("keeps_its_stack");
}

#[test]
fn asynchronous_cancellation_runs_every_clean_up() {
    assert_unnoticed("cancelled");
}

#[test]
fn a_fault_has_its_own_address_and_may_be_retried_diverted_or_skipped() {
    let recording = assert_unnoticed("faults").profile(&[], &["./plain", "faults"]);
    assert_eq!(recording.entries("faults;fetch"), 600_000);
    assert_eq!(recording.entries("mends_fault"), 24);
}

#[test]
fn a_handler_may_throw() {
    let sandbox = Sandbox::new();
    sandbox.build_for_all_modes("throwing_handler.cpp", &FLAGS);
    sandbox.assert_unnoticed(&[]);
}

#[test]
fn a_fiber_needs_no_room_for_ticks() {
    assert_unnoticed("on_a_fiber");
}

#[test]
fn a_signal_stack_needs_no_room_for_ticks() {
    assert_unnoticed("on_a_signal_stack");
}

#[test]
fn the_program_sees_its_own_signal_stacks() {
    assert_unnoticed("own_signal_stacks");
}

#[test]
fn a_stack_overflow_can_be_caught() {
    assert_unnoticed("overflows");
}

#[test]
fn the_program_sees_its_own_actions_and_masks() {
    assert_unnoticed("own_actions");
}

#[test]
fn ticks_go_on_after_every_signal_is_reset() {
    let sandbox = assert_unnoticed("resets_every_signal");
    sandbox.profile(&[], &["./plain", "resets_every_signal"]).assert_spun("spin");
}
