//! Seccomp filters, and system calls that bypass the C library's functions.

use crate::support::{Recording, Sandbox, assert_contains};

const CALLS: u64 = 300_000;

/// Checks the scenario in every mode, and gives its profile.
#[track_caller]
fn unnoticed(scenario: &str) -> Recording {
    let sandbox = Sandbox::new();
    sandbox.build_for_all_modes("sandboxes.c", &["-Wl,-z,now"]);
    sandbox.assert_unnoticed(&[scenario]);
    sandbox.profile(&[], &["./plain", scenario])
}

fn notes(recording: &Recording) -> String {
    format!("{:?}", recording.profile.notes())
}

#[test]
fn strict_mode_loses_nothing() {
    let recording = unnoticed("strict");
    assert_eq!(recording.entries("strict;work;inner"), CALLS);
    assert_eq!(recording.allocated("work"), (24, 1));
    assert_eq!(notes(&recording), "[]");
}

#[test]
fn a_filter_that_allows_no_tick_leaves_the_counts_and_a_caveat() {
    let recording = unnoticed("bare");
    assert_eq!(recording.entries("bare;work;inner"), CALLS);
    assert_contains(&notes(&recording), &["seccomp filter", "rt_sigreturn"]);
}

#[test]
fn a_filter_may_come_from_another_thread() {
    assert_eq!(unnoticed("for_all_threads").entries("waits_and_works;work;inner"), 3 * CALLS);
}

#[test]
fn threads_children_and_new_programs_inherit_a_filter() {
    let recording = unnoticed("inherited");
    assert_eq!(recording.entries("work;inner"), 3 * CALLS);
    assert_contains(&notes(&recording), &["seccomp filter", "timer_create"]);
}

#[test]
fn a_program_that_cannot_be_followed_under_a_filter_gets_a_caveat() {
    let recording = unnoticed("inherited_without_mappings");
    assert_eq!(recording.entries("work;inner"), CALLS);
    assert_contains(&notes(&recording), &["Some child programs", "seccomp filter"]);
}

#[test]
fn a_filter_traps_only_the_programs_own_calls() {
    assert_eq!(unnoticed("trapped").entries("emulates"), 2);
}

#[test]
fn a_filter_that_the_kernel_refuses_changes_nothing() {
    let recording = unnoticed("refused");
    recording.assert_spun("spin");
    assert_eq!(notes(&recording), "[]");
}

#[test]
fn a_raw_exec_is_followed() {
    for scenario in ["raw_execve", "raw_execveat"] {
        assert_eq!(unnoticed(scenario).entries("main;work;inner"), CALLS);
    }
}
