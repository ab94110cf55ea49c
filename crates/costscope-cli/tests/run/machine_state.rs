//! Patching must leave registers, errno and the meaning of displaced instructions alone.

use crate::support::{Sandbox, assert_contains, scenario};

#[test]
fn every_scratch_register_survives_an_entry() {
    scenario("machine_state.c", "registers").assert_entries(
        "registers",
        &[("changed_registers", 1_000_000), ("changed_registers;touches_nothing", 1_000_000)],
    );
}

#[test]
fn variadic_and_vector_arguments_arrive() {
    assert_eq!(scenario("machine_state.c", "arguments").entries("arguments;variadic"), 1);
}

#[test]
fn a_caller_may_rely_on_registers_that_its_callee_leaves_alone() {
    scenario("machine_state.c", "register_allocation")
        .assert_entries("relies_on_callee", &[("known_callee", 1000)]);
}

#[test]
fn errno_survives_entries_and_ticks() {
    scenario("machine_state.c", "kept_errno")
        .assert_entries("kept_errno", &[("descend", 20_001), ("spin", 1)]);
}

#[test]
fn awkward_prologues_compute_the_same_and_count_once_for_each_call() {
    scenario("machine_state.c", "prologues").assert_entries(
        "prologues",
        &[
            ("only_returns", 5),
            ("tiny", 5),
            ("call_first", 5),
            ("call_first;return_address", 5),
            ("loop_to_start", 5),
            ("long_loop_to_start", 5),
            ("loop_into_prologue", 5),
            ("relative_load", 5),
            ("relative_with_immediate", 5),
            ("branch_first", 5),
            ("jump_first", 5),
            ("jump_first;tiny", 5),
        ],
    );
}

#[test]
fn an_unpatchable_function_is_counted_in_the_summary_and_listed_with_its_reason() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("machine_state.c", &[]);
    let recording = sandbox.profile(&["--include", "unpatchable"], &[&program, "prologues"]);
    assert_contains(&recording.run.stderr, &["1 left alone", "--unpatched"]);
    let listing = sandbox.report(&["--unpatched"]);
    let reason = listing.lines().find_map(|line| line.strip_prefix("  unpatchable: "));
    assert!(reason.is_some_and(|reason| reason.contains("instruction")), "{listing}");
}
