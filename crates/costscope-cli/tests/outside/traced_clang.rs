//! Traces of programs from clang, which runs no exit hooks while an exception unwinds.

use crate::support::Sandbox;
use crate::support::trace::HOOKS;

#[track_caller]
fn assert_exceptions_are_traced(compiler: &str, flags: &[&str]) {
    let (sandbox, flags) = (Sandbox::new(), [&[HOOKS], flags].concat());
    let program = sandbox.build_with(compiler, "throws", "traced/exceptions.cpp", &flags);
    sandbox.assert_exceptions_are_traced(&program);
}

#[test]
#[ignore = "needs clang"]
fn exceptions() {
    assert_exceptions_are_traced("clang++", &[]);
}

#[test]
#[ignore = "needs clang"]
fn exceptions_without_optimisation() {
    assert_exceptions_are_traced("clang++", &["-O0"]);
}

#[test]
#[ignore = "needs clang and the static libstdc++"]
fn exceptions_with_a_cpp_runtime_that_is_linked_in() {
    for compiler in ["g++", "clang++"] {
        assert_exceptions_are_traced(compiler, &["-static-libstdc++", "-static-libgcc"]);
    }
}

#[test]
#[ignore = "needs clang"]
fn hooks_that_are_added_after_inlining() {
    let (sandbox, flags) = (Sandbox::new(), ["-finstrument-functions-after-inlining"]);
    let program = sandbox.build_with("clang++", "throws", "traced/exceptions.cpp", &flags);
    let scenarios = [("inlined", "leaf after"), ("simple", "catcher(middle(thrower!)! leaf)*3")];
    sandbox.assert_scenarios(&[], &program, &scenarios);
}
