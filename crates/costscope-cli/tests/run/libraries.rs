//! Shared libraries, linked or loaded later.

use crate::support::{Recording, Sandbox, scenario};

fn loading(name: &str) -> Recording {
    let sandbox = Sandbox::new();
    let program = build(&sandbox);
    let recording = sandbox.profile(&[], &[&program, name]);
    assert_eq!(recording.run.status, 0, "{:?}", recording.run);
    recording
}

fn build(sandbox: &Sandbox) -> String {
    for name in ["first", "other"] {
        let flags = ["-shared", "-fPIC", &format!("-DWORK={name}_helper")];
        sandbox.build_as(&format!("lib{name}.so"), "library.c", &flags);
    }
    sandbox.build("loading.c", &["-Wl,--enable-new-dtags,-rpath,$ORIGIN"])
}

#[test]
fn the_constructor_of_a_linked_library_is_counted() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build_app(&[])]);
    recording.assert_allocation("library_constructor", &[("library_setup", 7, 1)]);
}

#[test]
fn dlopen_keeps_the_callers_runpath_and_the_library_is_counted_from_its_constructor_on() {
    let recording = loading("by_runpath");
    assert_eq!(recording.entries("by_runpath;use;library_work;first_helper"), 6);
    assert_eq!(recording.allocated("first_helper"), (144, 6));
    assert_eq!(recording.entries("by_runpath;use;library_constructor;library_setup"), 1);
}

#[test]
fn another_library_at_the_same_address_has_its_own_names() {
    loading("same_address")
        .assert_entries("library_work", &[("first_helper", 6), ("other_helper", 10)]);
}

#[test]
fn a_library_that_is_loaded_again_is_patched_again() {
    loading("reloads").assert_entries("library_work", &[("first_helper", 200)]);
}

#[test]
fn a_library_that_is_overwritten_in_place_is_read_afresh() {
    let sandbox = Sandbox::new();
    let recording = sandbox.record(&[], &[&build(&sandbox), "overwritten"]);
    assert_eq!(recording.run.stdout, "overwritten done\n");
    recording.assert_entries("library_work", &[("first_helper", 6), ("other_helper", 10)]);
}

#[test]
fn threads_may_load_and_unload_at_once() {
    loading("in_threads")
        .assert_entries("library_work", &[("first_helper", 40), ("other_helper", 40)]);
}

#[test]
fn a_library_may_be_unloaded_while_other_threads_handle_signals() {
    loading("among_signals").assert_entries("library_work", &[("first_helper", 600)]);
}

#[test]
fn dlerror_is_unchanged() {
    scenario("loading.c", "missing").assert_entries("missing", &[("after", 1)]);
}

#[test]
fn a_library_in_another_namespace_is_counted_with_its_own_libc() {
    let recording = loading("own_namespace");
    assert_eq!(recording.entries("own_namespace;library_work;first_helper"), 2);
    assert_eq!(recording.allocated("first_helper"), (48, 2));
}

#[test]
fn a_library_with_no_file_is_counted() {
    loading("from_memory").assert_entries("library_work", &[("first_helper", 6)]);
}

#[test]
fn parent_and_child_may_load_different_libraries_at_one_address() {
    loading("in_forked_child")
        .assert_entries("library_work", &[("first_helper", 6), ("other_helper", 10)]);
}
