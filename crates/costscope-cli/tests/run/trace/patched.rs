//! Programs with no hooks, whose functions are patched.

use crate::support::trace::{HOOKS, TINY_BUFFER, Traced};
use crate::support::{RECORDING, Sandbox, assert_contains};

fn built(flags: &[&str]) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as(
        "patched",
        "traced/patched.c",
        &[&["-w", "-foptimize-sibling-calls"], flags].concat(),
    );
    (sandbox, program)
}

const TAILS: &str = "jumps_twice(jumps_on(leaf)) tiny asks after";

#[test]
fn each_way_to_end_is_seen() {
    for flags in [&["-O2"][..], &["-O0"], &["-O2", "-no-pie"], &["-O2", "-fcf-protection"]] {
        let (sandbox, program) = built(flags);
        for options in [&[][..], &["--system-clock", "--call-sites"]] {
            let traced = sandbox.trace(options, &[&program, "tails"]);
            traced.assert_calls(&[&format!("main(tails({TAILS} {TAILS}))")]);
        }
        let scenarios = [("jumps", "middle(thrower!)! after"), ("backtraces", "looks")];
        sandbox.assert_scenarios(&[], &program, &scenarios);
        let table = sandbox.trace(&[], &[&program, "table"]).outline(0).replace('~', "");
        assert_eq!(
            table,
            "main(table(choose choose(leaf) choose(after) choose choose(tiny) choose*2))"
        );
    }
}

#[test]
fn an_end_that_was_not_seen_is_marked() {
    let (sandbox, program) = built(&["-O2"]);
    sandbox.assert_scenarios(&[], &program, &[("unseen", "asks~ after")]);
    assert_contains(
        &sandbox.costscope(&["replay", RECORDING]).stdout,
        &["<=", "asks, returned unseen"],
    );
    assert_contains(&sandbox.report(&[]), &["<= Some calls returned unseen"]);
}

#[test]
fn endless_tail_calls_do_not_nest_for_ever() {
    let (sandbox, program) = built(&["-O2"]);
    let traced = sandbox.trace(&[], &[&program, "endless"]);
    assert_eq!(["ping", "pong"].map(|it| traced.entries(it)), [50_001, 50_000]);
    let depths = traced.events().scan(Vec::new(), |open, event| {
        event.apply_to(open);
        Some(open.len())
    });
    assert_eq!(depths.max(), Some(19));
}

#[test]
fn a_signal_at_any_instruction_loses_no_call() {
    let (sandbox, program) = built(&["-O2"]);
    let traced = sandbox.trace(TINY_BUFFER, &[&program, "storm"]);
    let signals = traced.entries("handler");
    assert_contains(&traced.run.stderr, &[&format!("signals {signals}\n")]);
    let entries = ["jumps_on", "leaf", "after"].map(|it| traced.entries(it));
    assert_eq!(entries, [2_000_000, 2_000_000, signals]);
    assert!(!traced.outline(0).contains(['!', '?']));
}

fn milliseconds(traced: &Traced, label: &str) -> u64 {
    traced.spans(label).iter().map(|(start, end)| end - start).max().unwrap() / 1_000_000
}

#[test]
fn waits_lie_inside_their_calls() {
    let (sandbox, program) = built(&["-O2"]);
    let traced = sandbox.trace(&[], &[&program, "waits"]);
    let handle = "handle(lookup([wait: lock]) query([wait: socket]) backoff([wait: sleep]))";
    assert_contains(&traced.outline(0), &[handle, " copies))"]);
    assert!(milliseconds(&traced, "backoff") >= 50);
    assert_eq!(milliseconds(&traced, "lookup") / 10, milliseconds(&traced, "[wait: lock]") / 10);
    let slowest = sandbox.costscope(&["replay", RECORDING, "--slowest", "handle"]).stdout;
    assert_contains(&slowest, &["Called from main > waits", "  [wait: lock]\n"]);
    let listed = sandbox.costscope(&["report", RECORDING, "--waits"]).stdout;
    assert_contains(&listed, &["lock       lookup < handle", "sleep      backoff < handle"]);
    let slept_ms = |by| {
        let folded = sandbox.export("folded", &["--by", by]);
        let row = folded.lines().find_map(|it| it.split_once(";backoff;[wait: sleep] "));
        row.unwrap_or_else(|| panic!("{folded}")).1.parse::<u64>().unwrap() / 1000
    };
    for by in ["wait", "wall"] {
        assert!((50..=milliseconds(&traced, "backoff")).contains(&slept_ms(by)), "{by}");
    }
}

#[test]
fn a_wait_comes_before_the_handler_that_ends_it() {
    let (sandbox, program) = built(&["-O2"]);
    let traced = sandbox.trace(&[], &[&program, "interrupted"]);
    assert_contains(&traced.outline(0), &["[wait: signal] handler(after)"]);
    assert!(milliseconds(&traced, "[wait: signal]") >= 25);
}

#[test]
fn main_is_not_inside_a_constructor_that_returned_unseen() {
    let sandbox = Sandbox::new();
    let flags = ["-O2", "-foptimize-sibling-calls"];
    let program = sandbox.build_as("constructor", "traced/constructor.c", &flags);
    let outline = sandbox.trace(&[], &[&program]).outline(0);
    assert!(outline.starts_with("prepare") && outline.ends_with(" main(work)"), "{outline}");
}

#[test]
fn patterns_choose_the_functions() {
    let (sandbox, program) = built(&["-O2"]);
    let trace = |options: &[&str]| sandbox.trace(options, &[&program, "tails"]).outline(0);
    assert_eq!(trace(&["--include", "leaf", "--include", "tiny"]), "leaf tiny leaf tiny");
    let rest = "leaf tiny asks after";
    assert_eq!(trace(&["--exclude", "jumps_*"]), format!("main(tails({rest} {rest}))"));
}

#[test]
fn a_shell_is_left_out_and_an_installed_program_is_not() {
    let (sandbox, program) = built(&["-O2"]);
    let traced = sandbox.trace(&[], &["sh", "-c", "/bin/ls /; \"$0\" backtraces; true", &program]);
    traced.assert_calls(&["main(backtraces(looks))"]);
    assert!(sandbox.trace(&[], &["/bin/ls", "/"]).outline(0).contains("ls+0x"));
}

#[test]
fn a_program_with_hooks_is_patched_only_if_asked() {
    let (sandbox, program) = built(&["-O0", HOOKS]);
    let outline = |options: &[&str]| sandbox.trace(options, &[&program, "waits"]).outline(0);
    assert_contains(&outline(&[]), &["handle(lookup query backoff)"]);
    assert_contains(&outline(&["--patch"]), &[" query([wait: socket]) backoff([wait: sleep]))"]);
}

#[test]
fn rust_has_its_own_functions_and_its_panics() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("panics", "traced/panics.rs", &[]);
    let outline = sandbox
        .trace(&[], &["env", "RUST_BACKTRACE=0", &program])
        .outlines()
        .concat()
        .replace("panics::", "");
    let drop = "<Guard as core::ops::drop::Drop>::drop";
    assert_eq!(outline, format!("main(guarded(fails {drop}) guarded(fails! {drop})!)"));
}
