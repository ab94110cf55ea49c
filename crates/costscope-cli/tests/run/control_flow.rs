//! Ways to leave a function other than by returning, recursion, and frames that only look live.

use crate::support::{Recording, Sandbox, scenario};

#[test]
fn longjmp_ends_the_frames_that_it_skips() {
    scenario("control_flow.c", "long_jumps").assert_entries(
        "long_jumps",
        &[("middle", 1000), ("middle;jumper", 1000), ("after", 1000)],
    );
}

#[test]
fn an_allocation_straight_after_longjmp_goes_to_the_lander() {
    scenario("control_flow.c", "allocation_after_jump")
        .assert_allocation("allocation_after_jump", &[("allocating_lander", 1000, 10)]);
}

#[test]
fn exceptions_unwind_through_recursion_and_destructors() {
    scenario("exceptions.cpp", "exceptions").assert_entries(
        "exceptions",
        &[
            ("catcher", 100),
            ("catcher;thrower", 400),
            ("catcher;thrower;release", 400),
            ("catcher;leaf", 100),
            ("after", 100),
        ],
    );
}

#[test]
fn an_exception_may_be_caught_in_code_that_is_not_patched() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("exceptions.cpp", &[]);
    sandbox.profile(&["--exclude", "catcher"], &[&program, "exceptions"]).assert_entries(
        "exceptions",
        &[("thrower", 400), ("thrower;release", 400), ("leaf", 100), ("after", 100)],
    );
}

#[test]
fn bad_alloc_passes_through_operator_new() {
    let recording = scenario("exceptions.cpp", "out_of_memory");
    recording.assert_entries("out_of_memory", &[("greedy", 10), ("modest", 10)]);
    assert_eq!(recording.allocated("modest"), (400, 10));
    // The exception objects are allocated, but the request that failed is not.
    assert!(recording.allocated("greedy").0 < 10_000, "{:?}", recording.allocated("greedy"));
}

#[test]
fn a_rust_panic_unwinds() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build("panics.rs", &[])]);
    assert_eq!(recording.entries("panics::main;panics::fail"), 5);
    assert_eq!(recording.entries("panics::fail;<panics::Guard as core::ops::drop::Drop>::drop"), 5);
    assert_eq!(recording.entries("panics::main;panics::after"), 5);
    assert_eq!(recording.allocated("panics::after"), (240, 5));
}

#[test]
fn a_rust_panic_aborts() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build("panics.rs", &["-Cpanic=abort"])]);
    assert_eq!(recording.run.status, 134);
    assert_eq!(recording.entries("panics::main;panics::fail"), 1);
    assert_eq!(recording.entries("panics::after"), 0);
}

#[test]
fn pthread_exit_runs_cleanup_handlers() {
    scenario("control_flow.c", "thread_exit").assert_entries(
        "thread_exit",
        &[
            ("guarded", 3),
            ("guarded;quitter", 3),
            ("guarded;cleanup", 3),
            ("guarded;cleanup;leaf", 3),
        ],
    );
}

#[test]
fn cancellation_runs_cleanup_handlers() {
    scenario("control_flow.c", "cancellation").assert_entries(
        "cancellation",
        &[
            ("guarded", 3),
            ("guarded;sleeper", 3),
            ("guarded;cleanup", 3),
            ("guarded;cleanup;leaf", 3),
        ],
    );
}

#[test]
fn backtrace_sees_the_same_frames() {
    let recording = scenario("control_flow.c", "backtraces");
    assert!(recording.run.stdout.lines().count() > 5, "{}", recording.run.stdout);
    recording.assert_entries(
        "backtraces",
        &[("above_backtrace", 1), ("above_backtrace;print_backtrace", 1), ("after", 1)],
    );
}

#[test]
fn backtrace_sees_the_same_frames_in_a_thread() {
    let recording = scenario("control_flow.c", "thread_backtrace");
    assert_eq!(recording.entries("thread_backtrace;backtrace_thread;above_backtrace"), 1);
}

#[test]
fn deep_recursion_is_one_stack() {
    let recording = scenario("control_flow.c", "deep_recursion");
    recording.assert_entries(
        "deep_recursion",
        &[("descend", 100_001), ("descend;leaf", 1), ("after", 1)],
    );
    assert_eq!(recording.edge("descend", "descend"), Some((100_000, 100_000)));
}

#[test]
fn a_cycle_is_cut_as_ghc_cuts_it_and_the_cut_edge_is_counted() {
    let recording = scenario("control_flow.c", "cycle");
    recording.assert_entries(
        "cycle",
        &[
            ("ping", 1001),
            ("ping;pong", 1000),
            ("ping;pong;pang", 1000),
            ("ping;pong;pang;leaf", 1000),
        ],
    );
    recording.assert_allocation("cycle", &[("ping", 1001, 1001), ("ping;pong", 10_000, 1000)]);
    assert_eq!(recording.edge("pang", "ping"), Some((1000, 1000)));
    assert_eq!(recording.edge("ping", "pong"), Some((1000, 0)));
    assert_eq!(recording.edge("cycle", "ping"), Some((1, 0)));
}

#[test]
fn a_stale_frame_is_not_charged_for_allocation_in_libc() {
    let recording = scenario("control_flow.c", "stale_allocation");
    assert_eq!(recording.entries("formatter;outer;inner"), 128);
    assert_eq!(recording.allocated("outer"), (0, 0));
    assert!(recording.allocated("formatter").1 >= 128);
}

#[test]
fn a_stale_frame_does_not_adopt_a_callback() {
    scenario("control_flow.c", "stale_callback").assert_entries(
        "stale_callback",
        &[
            ("sorter", 128),
            ("sorter;outer", 128),
            ("sorter;outer;inner", 128),
            ("sorter;compare", 128),
        ],
    );
}

#[test]
fn a_stale_frame_is_not_charged_for_ticks_in_libc() {
    let recording = scenario("control_flow.c", "stale_ticks");
    recording.assert_spun("stale_ticks");
    assert!(recording.seconds("outer") < 0.02, "{} s", recording.seconds("outer"));
}

fn tail_calls(name: &str) -> Recording {
    let sandbox = Sandbox::new();
    let library = sandbox.build_as("libwork.so", "library.c", &["-shared", "-fPIC"]);
    let program = sandbox.build("tail_calls.c", &["-foptimize-sibling-calls", &library]);
    sandbox.profile(&[], &[&program, name])
}

#[test]
fn a_direct_tail_call_hangs_under_its_caller() {
    tail_calls("direct").assert_entries(
        "direct",
        &[
            ("first_hop", 5),
            ("first_hop;second_hop", 5),
            ("first_hop;second_hop;leaf", 5),
            ("leaf", 5),
        ],
    );
}

#[test]
fn an_indirect_tail_call_hangs_under_its_caller() {
    tail_calls("indirect")
        .assert_entries("indirect", &[("through_pointer", 5), ("through_pointer;leaf", 5)]);
}

#[test]
fn a_tail_call_into_a_library_hangs_under_its_caller() {
    tail_calls("cross_library").assert_entries(
        "cross_library",
        &[
            ("into_library", 5),
            ("into_library;library_work", 5),
            ("into_library;library_work;library_helper", 10),
        ],
    );
}

#[test]
fn a_wrapper_that_jumps_to_malloc_gets_the_bytes() {
    tail_calls("into_malloc").assert_allocation("into_malloc", &[("wrapper", 500, 5)]);
}

#[test]
fn millions_of_mutual_tail_calls_are_all_counted() {
    tail_calls("endless_chain").assert_entries(
        "endless_chain",
        &[("even", 2_000_001), ("even;odd", 2_000_000), ("after", 1)],
    );
}

#[test]
fn a_cold_part_belongs_to_its_function() {
    let recording = scenario("control_flow.c", "cold_parts");
    recording.assert_entries(
        "cold_parts",
        &[("mostly_common", 100), ("mostly_common;rare", 20), ("mostly_common;leaf", 100)],
    );
    recording.assert_allocation(
        "cold_parts",
        &[("mostly_common", 1000, 10), ("mostly_common;rare", 180, 20)],
    );
}

#[test]
fn jump_tables_and_computed_gotos_are_not_entries() {
    scenario("control_flow.c", "jump_tables").assert_entries(
        "jump_tables",
        &[("interpret", 10), ("interpret;leaf", 30), ("interpret;after", 10)],
    );
}

#[test]
fn an_ifunc_counts_as_the_function_that_it_resolves_to() {
    scenario("control_flow.c", "indirect_function")
        .assert_entries("indirect_function", &[("leaf", 10)]);
}

#[test]
fn an_exception_may_pass_through_libc() {
    scenario("exceptions.cpp", "through_libc")
        .assert_entries("through_libc", &[("failing_comparison", 10), ("after", 10)]);
}

#[test]
fn stacks_that_fill_several_huge_pages_are_all_counted() {
    const WAYS: u64 = 1 << 15;
    let recording = scenario("control_flow.c", "many_stacks");
    let calls = 2 * WAYS + WAYS / 2;
    assert_eq!(recording.allocated("right0"), (calls, calls));
    assert_eq!(recording.edge("left0", "many_stacks"), Some((calls, calls)));
    assert_eq!(recording.entries("main;many_stacks;leaf"), calls);
    let mut stacks = recording.below("many_stacks");
    stacks.retain(|(path, _)| path.ends_with(";right0"));
    assert_eq!(stacks.len() as u64, WAYS);
    for (path, node) in stacks {
        assert_eq!(node.entries, 2 + u64::from(path.starts_with("left15")), "{path}");
    }
}
