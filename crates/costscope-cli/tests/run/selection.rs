//! `--auto`, `--include` and `--exclude`.

use crate::support::{Recording, Sandbox, assert_contains};

fn app(options: &[&str]) -> Recording {
    let sandbox = Sandbox::new();
    sandbox.profile(options, &[&sandbox.build_app(&[])])
}

#[test]
fn auto_none_counts_no_entry_but_all_allocation() {
    let recording = app(&["--auto", "none"]);
    recording.assert_entries("MAIN", &[]);
    assert_eq!(recording.allocated("MAIN"), app(&[]).allocated("MAIN"));
}

#[test]
fn auto_exported_counts_only_dynamic_symbols() {
    let recording = app(&["--auto", "exported"]);
    recording.assert_entries("MAIN", &[("library_work", 2)]);
    assert_eq!(recording.allocated("library_work"), (96, 4));
}

#[test]
fn include_alone_counts_only_what_it_matches() {
    let recording = app(&["--include", "render", "--include", "tok?n"]);
    recording.assert_entries("MAIN", &[("token", 120), ("render", 2), ("render;token", 2)]);
    recording.assert_allocation(
        "MAIN",
        &[("token", 1200, 120), ("render", 10_096, 6), ("render;token", 20, 2)],
    );
}

#[test]
fn include_adds_to_auto_and_exclude_wins() {
    app(&["--auto=exported", "--include=p*", "--exclude=private_*"])
        .assert_entries("MAIN", &[("parse", 4), ("library_work", 2)]);
}

#[test]
fn an_excluded_functions_costs_go_to_its_caller() {
    let recording = app(&["--exclude", "token"]);
    assert_eq!((recording.entries("token"), recording.entries("main;parse")), (0, 4));
    assert_eq!(recording.allocated("parse"), (1200, 120));
}

#[test]
fn patterns_match_libraries_modules_and_source_files() {
    for pattern in ["libwork", "libwork.so", "library", "library.c"] {
        app(&["--exclude", pattern]).assert_entries("render", &[("private_step", 2), ("token", 2)]);
    }
    let recording = app(&["--include", "libwork"]);
    assert_eq!((recording.entries("MAIN;library_work"), recording.entries("main")), (2, 0));
}

#[test]
fn libc_is_patched_only_when_it_is_named() {
    assert_eq!(app(&["--include", "*"]).entries("puts"), 0);
    let recording = app(&["--auto=all", "--include", "libc"]);
    assert_eq!(recording.entries("main;puts"), 1);
    assert_eq!(recording.entries("main;parse;token"), 120);
    assert_eq!(recording.allocated("parse"), (1200, 120));
}

#[test]
fn a_pattern_that_matches_nothing_is_noted() {
    let recording = app(&["--exclude", "pars"]);
    recording.assert_app_counts();
    assert_contains(&recording.run.stderr, &["'pars' matched nothing", "*pars*"]);
}

#[test]
fn a_wildcard_does_not_match_directories() {
    app(&["--exclude", "*rogram*"]).assert_app_counts();
}
