//! Stacks stay balanced through jumps, exceptions and fibers.

use super::built;
use crate::support::assert_contains;

const SKIPPED: &str = "middle(jumper(leaf)!)!";

#[track_caller]
fn assert_jumps_are_balanced(flags: &[&str], is_seen: bool) {
    let (sandbox, program) = built("jumps.c", flags);
    // A jump that bypasses glibc is only found at an event that lies higher on the stack.
    let large = match is_seen {
        true => format!("{SKIPPED} large(leaf) after"),
        false => "middle(jumper(leaf large(leaf))!)! after".into(),
    };
    let scenarios = [
        ("simple", &*format!("lands({SKIPPED} after)*3")),
        ("then_returns", &format!("returns_at_once({SKIPPED}) after")),
        ("retries", &format!("{SKIPPED}*1000")),
        ("recursive", "dive(dive(dive(dive(jumper(leaf)!)!)!) after)"),
        ("then_large", &large),
    ];
    sandbox.assert_scenarios(&[], &program, &scenarios);
    if is_seen {
        sandbox.assert_scenarios(
            &[],
            &program,
            &[("from_inlined", "inlined(jumper(leaf)!)! after")],
        );
    }
}

#[test]
fn longjmp() {
    assert_jumps_are_balanced(&[], true);
}

#[test]
fn siglongjmp_without_optimisation() {
    assert_jumps_are_balanced(&["-DWITH_MASK", "-O0"], true);
}

#[test]
fn fortified_longjmp() {
    assert_jumps_are_balanced(&["-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=2"], true);
}

#[test]
fn builtin_longjmp() {
    assert_jumps_are_balanced(&["-DBUILTIN"], false);
}

#[test]
fn a_jump_is_balanced_under_filters() {
    let (sandbox, program) = built("jumps.c", &[]);
    let without_landing = [("simple", "jumper! after jumper! after jumper! after")];
    let options = ["--exclude", "lands", "--exclude", "middle", "--exclude", "leaf"];
    sandbox.assert_scenarios(&options, &program, &without_landing);
    sandbox.assert_scenarios(&["--depth", "4"], &program, &[("simple", "lands(middle! after)*3")]);
}

#[test]
fn exceptions() {
    let (sandbox, program) = built("exceptions.cpp", &[]);
    sandbox.assert_exceptions_are_traced(&program);
}

#[test]
fn exceptions_without_optimisation() {
    let (sandbox, program) = built("exceptions.cpp", &["-O0"]);
    sandbox.assert_exceptions_are_traced(&program);
}

#[test]
fn a_fibers_calls_are_cut_at_a_switch_and_go_on_later() {
    let (sandbox, program) = built("jumps.c", &[]);
    let traced = sandbox.trace(&[], &[&program, "fibers"]);
    traced.assert_calls(&["main(fibers(resume(ping(leaf yield?)?) resume(pong(after yield?)?) \
         resume(^ping(^yield leaf)) resume(^pong(^yield after))))"]);
    assert_contains(&traced.run.stderr, &["fibers", "estimate"]);
    assert_eq!(sandbox.folded("entries", &[])["main;fibers;resume;ping"], 1);
}
