//! Code that only some compilers, flags and programs produce.

use crate::support::{Sandbox, assert_contains, scenario};

#[test]
fn a_named_part_is_no_function_and_keeps_its_red_zone() {
    scenario("rare_shapes.c", "named_part").assert_entries("named_part", &[("split", 1)]);
}

#[test]
fn a_nameless_part_behind_a_jump_table_is_not_patched() {
    scenario("rare_shapes.c", "part_behind_table")
        .assert_entries("part_behind_table", &[("choose", 2)]);
}

#[test]
fn a_function_with_a_computed_goto_into_its_first_bytes_is_patched_around_it_or_listed() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("rare_shapes.c", &["-pie", "-fPIE"]);
    let recording = sandbox.profile(&[], &[&program, "computed_goto"]);
    assert_eq!(recording.run.status, 0);
    if recording.entries("counts_up") != 1 {
        assert_contains(&sandbox.report(&["--unpatched"]), &["counts_up: a branch leads"]);
    }
}

#[test]
fn a_function_that_only_has_an_allocators_name_is_not_one() {
    assert_eq!(scenario("rare_shapes.c", "allocator_in_name_only").allocated("pvalloc"), (8, 1));
}

#[test]
fn ticks_stay_off_a_signal_stack_that_has_been_freed() {
    scenario("rare_shapes.c", "freed_signal_stack").assert_spun("spin");
}

#[test]
fn a_thread_that_is_signalled_before_it_starts_is_timed_once() {
    scenario("rare_shapes.c", "signal_before_thread_starts").assert_spun("spin");
}

#[test]
fn code_without_padding_is_all_counted() {
    for level in ["-O1", "-Os"] {
        let sandbox = Sandbox::new();
        let recording =
            sandbox.profile(&[], &[&sandbox.build("unpadded.c", &[level, "-fcf-protection=none"])]);
        recording.assert_entries("main", &[("next", 3), ("wait_for", 1), ("wait_for;next", 9)]);
    }
}
