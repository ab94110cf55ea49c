//! Allocators other than glibc's.

use crate::support::json::list;
use crate::support::{RECORDING, Sandbox, assert_contains, source_path};

pub const SHARED_JEMALLOC: &[&str] = &["-Wl,--no-as-needed", "-ljemalloc"];
pub const STATIC_JEMALLOC: &[&str] = &["-l:libjemalloc_pic.a", "-lm", "-lstdc++"];
pub const SHARED_MIMALLOC: &[&str] = &["-Wl,--no-as-needed", "-lmimalloc"];

#[track_caller]
fn assert_exact_with(flags: &[&str]) {
    let sandbox = Sandbox::new();
    let program = sandbox.build("allocation.c", flags);
    sandbox.profile(&[], &[&program, "standard_entry_points"]).assert_standard_entry_points();
    let program = sandbox.build("new_and_delete.cpp", flags);
    sandbox.profile(&[], &[&program, "every_form"]).assert_every_form_of_new();
    let recording = sandbox.profile(&[], &[&sandbox.build("threads.c", flags), "starters"]);
    assert_eq!(recording.allocated("worker"), (300, 3));
}

#[test]
#[ignore = "needs libjemalloc-dev"]
fn shared_jemalloc() {
    assert_exact_with(SHARED_JEMALLOC);
}

#[test]
#[ignore = "needs libjemalloc-dev"]
fn static_jemalloc() {
    assert_exact_with(STATIC_JEMALLOC);
}

/// `malloc` stays in the dynamic symbol table, unless a version script hides it.
#[test]
#[ignore = "needs libjemalloc-dev"]
fn stripped_jemalloc_is_exact_or_noted() {
    let sandbox = Sandbox::new();
    let command = ["./allocation", "standard_entry_points"];
    let allocated = |flags: &[&str]| {
        sandbox.build("allocation.c", flags);
        sandbox.profile(&[], &command).allocated("MAIN")
    };
    assert_eq!(allocated(&[STATIC_JEMALLOC, &["-s"]].concat()), allocated(STATIC_JEMALLOC));

    std::fs::write(sandbox.path("hide"), "{ local: *; };").unwrap();
    sandbox
        .build("allocation.c", &[STATIC_JEMALLOC, &["-s", "-Wl,--version-script=hide"]].concat());
    assert_contains(&sandbox.profile(&[], &command).run.stderr, &["jemalloc", "not seen"]);
}

#[test]
#[ignore = "needs libmimalloc-dev"]
fn shared_mimalloc() {
    assert_exact_with(SHARED_MIMALLOC);
}

/// Debian has no static mimalloc, and this is how most programs get one anyway.
#[test]
#[ignore = "needs the mimalloc crate from crates.io"]
fn static_and_stripped_mimalloc_in_rust() {
    let sandbox = Sandbox::new();
    sandbox.output_of(&[env!("CARGO"), "init", "--vcs=none", "--name=boxes"]);
    sandbox.output_of(&[env!("CARGO"), "add", "mimalloc@0.1"]);
    let source = std::fs::read_to_string(source_path("boxes.rs")).unwrap()
        + "#[global_allocator] static MIMALLOC: mimalloc::MiMalloc = mimalloc::MiMalloc;";
    std::fs::write(sandbox.path("src/main.rs"), source).unwrap();
    sandbox.output_of(&[env!("CARGO"), "build", "--release", "--target-dir=built"]);
    let program = "built/release/boxes";
    sandbox.profile(&[], &[program]).assert_boxes();
    sandbox.output_of(&["strip", program]);
    assert_contains(&sandbox.profile(&[], &[program]).run.stderr, &["mimalloc", "not seen"]);
}

#[test]
#[ignore = "needs libjemalloc-dev"]
fn an_allocator_that_the_user_preloads() {
    let sandbox = Sandbox::new();
    let command = [&*sandbox.build("allocation.c", &[]), "standard_entry_points"];
    let recording = sandbox.profile_through(&["env", "LD_PRELOAD=libjemalloc.so"], &[], &command);
    assert!(recording.profile.binaries.iter().any(|binary| binary.name.contains("jemalloc")));
    recording.assert_standard_entry_points();
}

#[track_caller]
fn assert_exact_under_address_sanitizer(compiler: &str) {
    let sandbox = Sandbox::new();
    let program = sandbox.build_with(compiler, "checked", "allocation.c", &["-fsanitize=address"]);
    // The leak check needs ptrace, which containers often forbid.
    let launcher = ["env", "ASAN_OPTIONS=detect_leaks=0"];
    let recording = sandbox.profile_through(&launcher, &[], &[&program, "standard_entry_points"]);
    assert_eq!(recording.entries("standard_entry_points;use_malloc"), 10);
    recording.assert_standard_entry_points();
}

#[test]
#[ignore = "needs gcc's libasan"]
fn shared_address_sanitizer() {
    assert_exact_under_address_sanitizer("gcc");
}

#[test]
#[ignore = "needs clang and libclang-rt-dev"]
fn static_address_sanitizer() {
    assert_exact_under_address_sanitizer("clang");
}

#[test]
#[ignore = "needs gcc's libasan"]
fn sanitizer_reports_still_name_the_allocating_function() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_with("gcc", "checked", "allocation.c", &["-fsanitize=address"]);
    let report = sandbox.profile(&["--quiet"], &[&program, "frees_twice"]).run.stderr;
    let (_, allocated_by) = report.split_once("previously allocated by").expect(&report);
    assert_contains(allocated_by, &[" in succeeds "]);
}

/// Each entry point of `systems/entries.c` that the allocator has is counted and tracked.
#[track_caller]
fn assert_entry_points(flags: &[&str], least: usize) {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("entries", "systems/entries.c", flags);
    let recording = sandbox.profile(&["--heap", "-i", "off"], &[&program]);
    assert_eq!(recording.profile.notes(), [""; 0]);
    assert!(recording.run.stdout.lines().count() >= least, "{}", recording.run.stdout);
    for function in recording.run.stdout.lines() {
        assert_eq!(recording.allocated(function).0, 10_000, "{function}");
        let heap = sandbox.json(&["heap", RECORDING, "--focus", function]);
        assert_eq!(list(&heap["samples"]).last().unwrap()["bytes"], 1000, "{function}");
    }
}

pub const SHARED_TCMALLOC: &[&str] = &["-Wl,--no-as-needed", "-ltcmalloc_minimal"];

#[test]
#[ignore = "needs libjemalloc-dev, libmimalloc-dev and libgoogle-perftools-dev"]
fn each_allocators_own_entry_points() {
    assert_entry_points(SHARED_JEMALLOC, 4);
    assert_entry_points(SHARED_MIMALLOC, 7);
    assert_entry_points(SHARED_TCMALLOC, 5);
}

#[test]
#[ignore = "needs libgoogle-perftools-dev"]
fn shared_tcmalloc() {
    assert_exact_with(SHARED_TCMALLOC);
}

#[test]
#[ignore = "needs libgoogle-perftools-dev"]
fn an_allocator_that_is_preloaded_for_the_recorder_too() {
    let sandbox = Sandbox::new();
    let server = sandbox.build_as("server", "systems/server.c", &[]);
    let library = sandbox.output_of(&["cc", "-print-file-name=libtcmalloc.so.4"]);
    let launcher = ["env", &format!("LD_PRELOAD={}", library.trim())];
    let recording = sandbox.profile_through(&launcher, &["--retainers", "-i", "off"], &[&server]);
    assert_eq!(recording.profile.notes(), [""; 0]);
    assert_contains(
        &sandbox.why(&[]).stdout,
        &["1000.0 KiB  untyped, 100 blocks, allocated in leak"],
    );
}
