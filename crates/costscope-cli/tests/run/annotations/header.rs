//! `costscope.h`.

use crate::support::annotated::{ANY, CRATE, ONLY_SCOPES};
use crate::support::trace::HOOKS;
use crate::support::{Recording, Sandbox, assert_contains};
use costscope_model::{Live, Measure, Occasion};

#[track_caller]
fn scenario(source: &str, options: &[&str], name: &str) -> Recording {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(options, &[&sandbox.build_annotated(source, &[]), name]);
    assert_eq!(recording.run.status, 0, "{:?}", recording.run);
    recording
}

#[test]
fn scopes_and_functions_are_one_tree() {
    let sandbox = Sandbox::new();
    for (source, flag) in [("header.c", "-O2"), ("header.c", "-O0"), ("header.cpp", "-O2")] {
        let program = sandbox.build_annotated(source, &[flag, "-Wall", "-Wextra", "-Werror"]);
        let recording = sandbox.profile(&[], &[&program, "mixed"]);
        let stacks =
            ["round", "round;inlined", "round;inlined;leaf", "round;explicit", "round;leaf"];
        let expected = [&stacks.map(|stack| (stack, 3))[..], &[("after", 1)]].concat();
        recording.assert_entries("mixed", &expected);
        recording.assert_allocation("mixed", &[("round;inlined", 3, 3), ("round;explicit", 30, 3)]);
    }
}

#[test]
fn a_scope_has_the_time_spent_in_it() {
    scenario("header.c", &[], "timed").assert_spun("busy");
    scenario("header.c", ONLY_SCOPES, "timed").assert_spun("busy");
}

#[test]
fn a_jump_or_an_exception_ends_the_scopes_that_it_leaves() {
    let expected =
        [("outer", 1), ("outer;jumper", 1), ("outer;jumper;left", 1), ("outer;after", 1)];
    scenario("header.c", &[], "jumps").assert_entries("jumps", &expected);
    let expected = [("outer", 1, 0), ("outer;doomed", 1, ANY), ("outer;after", 1, 0)];
    scenario("header.cpp", &[], "throws").assert_centres(&expected);
}

#[test]
fn c_may_jump_past_a_scope() {
    let (sandbox, include) = (Sandbox::new(), format!("-I{CRATE}/include"));
    let program = sandbox.build_with("gcc", "header", "annotated/header.c", &["-O0", &include]);
    let recording = sandbox.profile(&[], &[&program, "skips"]);
    assert_eq!((recording.run.status, recording.entries("skips;leaf")), (0, 1));
}

#[test]
fn a_child_goes_on_in_its_parents_scope() {
    scenario("header.c", &[], "forks").assert_centres(&[("outer", 1, 0), ("outer;both", 2, 10)]);
}

#[test]
fn work_is_charged_to_its_creator() {
    scenario("header.c", &[], "deferred").assert_centres(&[
        ("create", 1, 100),
        ("create;leaf", 1, 0),
        ("worker", 1, 0),
        ("worker;after", 1, 0),
    ]);
    scenario("header.cpp", &[], "lambdas").assert_centres(&[("creator", 1, 11)]);
}

#[test]
fn each_fiber_has_its_own_scopes() {
    let recording = scenario("header.c", &[], "fibers");
    assert_eq!(recording.allocated("fiber"), (2, 2));
    assert_eq!(recording.below("fibers")[0].1.individual[Measure::Bytes], 20);
}

#[test]
fn a_pools_blocks_take_its_place_in_a_census() {
    let recording = scenario("header.c", &["--heap"], "pools");
    assert_eq!(recording.allocated("nodes"), (240, 10));
    let live =
        recording.censuses(Occasion::Request).into_iter().map(|it| recording.live(it, "pools"));
    assert_eq!(Vec::from_iter(live), [Live { bytes: 216, blocks: 9 }, Live::default()]);
    assert_eq!(recording.profile.marks[0].text, "cleared");
}

#[test]
fn a_library_that_is_loaded_twice() {
    let (sandbox, include) = (Sandbox::new(), format!("-I{CRATE}/include"));
    sandbox.build_as("plugin.so", "annotated/header.c", &["-shared", "-fPIC", &include]);
    let program = sandbox.build_annotated("header.c", &[]);
    sandbox.assert_centres(&[&program, "plugin"], &[("in library", 2, 14)]);
}

#[test]
fn scopes_nest_with_the_compilers_hooks_in_a_trace() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_annotated("header.c", &[HOOKS]);
    let round = "round(inlined(inlined(take leaf)) explicit(take) leaf)*3 after";
    sandbox.assert_scenarios(
        &[],
        &program,
        &[("mixed", round), ("jumps", "outer(jumper(left!)! after)")],
    );
}

#[test]
fn it_can_be_turned_off() {
    let sandbox = Sandbox::new();
    for source in ["header.c", "header.cpp"] {
        let program = sandbox.build_annotated(source, &["-DCOSTSCOPE_OFF", "-Wall", "-Werror"]);
        sandbox
            .profile(&[], &[&program, "mixed"])
            .assert_entries("mixed", &[("leaf", 6), ("after", 1)]);
    }
}

#[test]
fn a_newer_interface_is_left_alone_with_a_message() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build_annotated("newer.c", &[])]);
    assert_eq!(recording.run.stdout, "left alone\n");
    assert_contains(&recording.run.stderr, &["version 999"]);
}

#[test]
fn the_example() {
    let (sandbox, include) = (Sandbox::new(), format!("-I{CRATE}/include"));
    let program = sandbox.build_as("index", &format!("{CRATE}/examples/index.cpp"), &[&include]);
    let recording = sandbox.profile(&["--heap", "--paused", "--auto=none"], &[&program]);
    recording.assert_entries("MAIN", &[("load", 1), ("sort", 1), ("merge", 1)]);
    assert!(recording.live(recording.censuses(Occasion::Request)[0], "load").blocks > 1_000_000);
}
