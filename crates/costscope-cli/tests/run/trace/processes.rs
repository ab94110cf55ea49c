//! Children, new programs and libraries.

use super::built;
use crate::support::trace::HOOKS;

const IMAGE: &str = "main(image(leaf))";

#[test]
fn a_forked_child_goes_on_inside_its_parents_calls() {
    let (sandbox, program) = built("processes.c", &[]);
    let (parent, child) = ("forks(splits(leaf) after)", "^forks(^splits in_child(leaf*3))?");
    for (name, expected) in [
        (
            "forks_twice",
            &["main(forks_twice(after))", "^main(^forks_twice(in_child(leaf*3))?)?"][..],
        ),
        (
            "daemonises",
            &[&format!("main(daemonises({parent}))"), &format!("^main(^daemonises({child})?)?")],
        ),
        (
            "forks_in_thread",
            &["main(forks_in_thread)", &format!("forker({parent})"), &format!("^forker({child})?")],
        ),
        ("forks", &[&format!("main({parent})"), &format!("^main({child})?")]),
    ] {
        let mut traced = sandbox.trace(&[], &[&program, name]);
        // The process between two forks makes no call of its own.
        traced.threads.retain(|events| name != "forks_twice" || events.len() > 4);
        traced.assert_calls(expected);
    }
    let entries = sandbox.folded("entries", &[]);
    assert_eq!(["main", "main;forks;splits", "main;forks;in_child"].map(|it| entries[it]), [1; 3]);
}

#[test]
fn a_fork_without_handlers_is_followed() {
    let (sandbox, program) = built("processes.c", &[]);
    // glibc has `_Fork` from 2.34 on.
    if sandbox.output_of(&["readelf", "-V", &program]).contains("GLIBC_2.34") {
        sandbox.trace(&[], &[&program, "forks_bare"]).assert_calls(&[
            "main(forks_bare(splits(leaf) after))",
            "^main(^forks_bare(^splits in_child(leaf*3))?)?",
        ]);
    }
}

#[test]
fn a_child_that_borrows_its_parents_memory_is_traced_from_its_exec() {
    let (sandbox, program) = built("processes.c", &[]);
    for name in ["vforks", "spawns", "shells_out"] {
        let traced = sandbox.trace(&[], &[&program, name]);
        traced.assert_calls(&[&format!("main({name}(after))"), IMAGE]);
    }
}

#[test]
fn exec_ends_the_open_calls_unless_it_fails() {
    let (sandbox, program) = built("processes.c", &[]);
    let traced = sandbox.trace(&[], &[&program, "execs"]);
    traced.assert_calls(&["main(execs(leaf replaces!)!)!", IMAGE]);
    let [old, new] = &traced.profile.processes[..] else {
        panic!("{:?}", traced.profile.processes)
    };
    assert_eq!((old.pid, &*old.command[1], &*new.command[1]), (new.pid, "execs", "image"));
    sandbox.assert_scenarios(&[], &program, &[("exec_fails", "replaces after")]);
}

#[test]
fn a_library_at_anothers_address_has_its_own_names() {
    let (sandbox, program) = built("processes.c", &[]);
    for (name, work) in [("libfirst.so", "-DWORK=first"), ("libother.so", "-DWORK=other")] {
        sandbox.build_as(name, "library.c", &[HOOKS, "-shared", "-fPIC", work]);
    }
    let used = |work| format!("use(library_constructor(library_setup) library_work{work})");
    let all = ["(first*2)*2", "(other*2)*3", "(first*2)"].map(used).join(" ");
    sandbox.assert_scenarios(&[], &program, &[("same_address", &all)]);

    // What a filter has decided about an address must go with the library.
    let filtered = format!("use {} use", used("(other*2)*3"));
    sandbox.assert_scenarios(&["--exclude", "libfirst"], &program, &[("same_address", &filtered)]);
    let traced = sandbox.trace(&["--include", "first"], &[&program, "same_address"]);
    traced.assert_calls(&["first*6"]);
}
