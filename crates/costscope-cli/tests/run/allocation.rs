//! Requested bytes and blocks, through every entry point and each block once.

use crate::support::{Recording, Sandbox, assert_contains, scenario, source_path};

#[test]
fn the_standard_c_entry_points_are_exact() {
    scenario("allocation.c", "standard_entry_points").assert_standard_entry_points();
}

#[test]
fn the_other_c_entry_points_are_exact() {
    scenario("allocation.c", "other_entry_points").assert_allocation(
        "other_entry_points",
        &[
            ("use_empty_malloc", 0, 10),
            ("use_large_malloc", 100_000_000, 10),
            ("use_fresh_realloc", 130, 10),
            ("use_reallocarray", 450, 10),
            ("use_memalign", 190, 10),
            ("use_valloc", 230, 10),
            ("use_pvalloc", 290, 10),
            ("use_strdup", 50, 10),
        ],
    );
}

#[test]
fn a_request_that_gives_no_block_is_not_counted() {
    scenario("allocation.c", "failures").assert_allocation("failures", &[("succeeds", 10, 1)]);
}

#[test]
fn the_heap_is_laid_out_as_in_a_plain_run() {
    assert_eq!(scenario("allocation.c", "heap_layout").entries("heap_layout;leaf"), 20);
}

#[test]
fn every_form_of_new_is_exact() {
    scenario("new_and_delete.cpp", "every_form").assert_every_form_of_new();
}

#[test]
fn an_allocator_defined_in_the_program_is_counted_through_its_symbols() {
    let sandbox = Sandbox::new();
    let program =
        sandbox.build("allocation.c", &[source_path("own_allocator.c").to_str().unwrap()]);
    sandbox.profile(&[], &[&program, "standard_entry_points"]).assert_standard_entry_points();
}

fn boxes(flags: &[&str]) -> Recording {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build("boxes.rs", flags)])
}

#[test]
fn rust_allocation_goes_to_the_function_that_asked() {
    let recording = boxes(&[]);
    recording.assert_boxes();
    recording.assert_allocation("boxes::boxed", &[]);
}

#[test]
fn a_rust_allocator_that_wraps_the_systems_counts_each_block_once() {
    boxes(&["--cfg=wrapper"]).assert_boxes();
}

#[test]
fn a_rust_allocator_is_counted_where_calls_to_it_are_not_inlined() {
    boxes(&["--cfg=bump", "-Copt-level=0"]).assert_boxes();
}

#[test]
fn a_rust_allocator_that_may_be_inlined_is_noted() {
    let recording = boxes(&["--cfg=bump"]);
    assert_eq!(recording.entries("boxes::main;boxes::boxed"), 10);
    assert_contains(&recording.run.stderr, &["#[global_allocator] of its own", "lower bound"]);
}

#[test]
fn a_new_handler_runs_and_is_counted() {
    let recording = scenario("exceptions.cpp", "new_handler");
    recording.assert_entries("new_handler", &[("make_room", 1), ("modest", 1)]);
    assert_eq!(
        [recording.allocated("make_room"), recording.allocated("modest")],
        [(6, 1), (40, 1)]
    );
}
