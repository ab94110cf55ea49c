//! Ordinary calls, however they are compiled, and the filters that leave some out.

use super::{NESTING, built};
use crate::support::trace::TINY_BUFFER;
use crate::support::{RECORDING, assert_contains, binary};
use costscope_model::Event;
use std::collections::BTreeSet;

#[track_caller]
fn assert_calls_are_exact(flags: &[&str], options: &[&str]) {
    let (sandbox, program) = built("calls.c", flags);
    let (two, wrapper) = ("fibonacci(fibonacci*2)", "wrapper(tiny leaf tiny)");
    let recursion = format!(
        "fibonacci(fibonacci({two} fibonacci) {two}) even(odd(even(odd(even(leaf) after)) after))"
    );
    let inlined =
        format!("{wrapper}*3 tiny*2 countdown(countdown(countdown(countdown tiny) tiny) tiny)");
    let frames = format!(
        "huge(leaf {wrapper} huge(leaf {wrapper} after) after) grows(leaf {wrapper} after)*2 \
         shrinks(tiny leaf tiny leaf tiny after) leaf"
    );
    let scenarios = [
        ("nesting", NESTING),
        ("recursion", &recursion),
        ("inlined", &inlined),
        ("frames", &frames),
        ("callback", "compare(leaf) after"),
    ];
    sandbox.assert_scenarios(options, &program, &scenarios);
}

#[test]
fn optimised() {
    assert_calls_are_exact(&[], &[]);
}

#[test]
fn unoptimised() {
    assert_calls_are_exact(&["-O0"], &[]);
}

#[test]
fn with_exit_hooks_as_tail_calls() {
    assert_calls_are_exact(&["-O3", "-foptimize-sibling-calls"], &[]);
}

#[test]
fn at_a_fixed_address() {
    assert_calls_are_exact(&["-fno-pie", "-no-pie"], &[]);
}

#[test]
fn without_debug_information_or_a_plt() {
    assert_calls_are_exact(&["-g0", "-fno-plt", "-Wl,-z,now"], &[]);
}

#[test]
fn with_the_system_clock() {
    assert_calls_are_exact(&[], &["--system-clock"]);
}

#[test]
fn call_sites_tell_the_calls_of_a_function_apart() {
    let (sandbox, program) = built("calls.c", &["-O0"]);
    for (options, expected) in [(&[][..], 0), (&["--call-sites"], 3)] {
        let traced = sandbox.trace(options, &[&program, "nesting"]);
        traced.assert_calls(&[&format!("main(nesting({NESTING}))")]);
        let callers = traced.events().filter_map(|event| match event {
            Event::Enter(site) if traced.label(site) == "leaf" => {
                Some(traced.profile.trace.sites[site.index()].caller?.address)
            }
            _ => None,
        });
        assert_eq!(callers.collect::<BTreeSet<_>>().len(), expected);
    }
}

#[test]
fn very_deep_recursion_is_whole() {
    let (sandbox, program) = built("calls.c", &[]);
    let traced = sandbox.trace(TINY_BUFFER, &[&program, "deep"]);
    let words = traced.events().map(|event| match event {
        Event::Enter(site) => traced.label(site),
        Event::Return => ")",
        _ => panic!("{event:?}"),
    });
    let words: Vec<_> = words.collect();
    let runs: Vec<_> = words.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
    let down = [("main", 1), ("deep", 1), ("descend", 50_000), ("leaf", 1)];
    assert_eq!(runs, [&down[..], &[(")", 50_001), ("after", 1), (")", 3)]].concat());
    assert_eq!(sandbox.folded("entries", &[])["main;deep;descend"], 50_000);
    let replay = sandbox.output_of(&[binary(), "replay", RECORDING, "--depth", "120"]);
    assert_contains(&replay, &["[119] descend();"]);
}

#[test]
fn errno_arguments_and_results_are_kept() {
    let (sandbox, program) = built("calls.c", &[]);
    for options in [TINY_BUFFER, &["--system-clock", "--exclude", "leaf"]] {
        let traced = sandbox.trace(options, &[&program, "state"]);
        assert_eq!((traced.entries("fails_with"), traced.entries("weigh")), (40_000, 40_000));
    }
}

#[test]
fn a_tiny_buffer_loses_nothing() {
    let (sandbox, program) = built("calls.c", &[]);
    sandbox.assert_scenarios(TINY_BUFFER, &program, &[("many", "inner(leaf*2)*50000")]);
}

#[test]
fn filters_by_name_and_depth() {
    let (sandbox, program) = built("calls.c", &[]);
    for (options, calls) in [
        ("--include outer --include leaf", "outer(leaf*4) leaf outer(leaf*4)"),
        ("--exclude inner --exclude leaf", "main(nesting(outer(after)*2))"),
        ("--include *er --exclude outer", "inner after inner*2 after inner"),
        ("--include common.h", "leaf*2 after leaf*5 after leaf*2"),
        ("--depth 1", "main"),
        ("--depth 3", "main(nesting(outer leaf outer))"),
        (
            "--depth 2 --exclude main --exclude outer --exclude inner --exclude leaf",
            "nesting(after*2)",
        ),
    ] {
        let options: Vec<_> = options.split(' ').collect();
        let traced = sandbox.trace(&options, &[&program, "nesting"]);
        traced.assert_calls(&[calls]);
        assert_eq!(traced.run.stderr.contains("deeper than"), options[0] == "--depth");
    }
}

#[test]
fn inlined_functions_are_filtered_by_their_own_names() {
    let (sandbox, program) = built("calls.c", &[]);
    let options = ["--exclude", "wrapper", "--exclude", "countdown", "--exclude", "leaf"];
    sandbox.assert_scenarios(&options, &program, &[("inlined", "tiny*11")]);
    sandbox.trace(&["--include", "wrapper"], &[&program, "inlined"]).assert_calls(&["wrapper*3"]);
    let misspelt = sandbox.trace(&["--include", "wraper"], &[&program, "inlined"]).run.stderr;
    assert_contains(&misspelt, &["'wraper' matched nothing", "leave out every function that ran"]);
    assert!(!misspelt.contains("inlined function cannot"), "{misspelt}");
}

#[test]
fn a_minimum_duration_keeps_the_slow_calls() {
    let (sandbox, program) = built("calls.c", &[]);
    let traced = sandbox.trace(&["--min-duration", "25ms"], &[&program, "sleeps"]);
    // On a busy machine any call may be slow, so the rest are judged by their own times.
    assert_contains(&traced.outlines()[0], &["main(sleeps(", "serve(", "request(nap"]);
    for label in ["leaf", "after", "inner", "outer", "request", "nap"] {
        assert!(
            traced.spans(label).iter().all(|(start, end)| end - start >= 24_900_000),
            "{label}"
        );
    }
    assert_contains(&traced.run.stderr, &["shorter than 25ms"]);
    sandbox.trace(&["--min-duration", "1000"], &[&program, "sleeps"]);
    let refusal = sandbox.refusal(&["replay", crate::support::RECORDING, "--slowest", "leaf"]);
    assert_contains(&refusal, &["`leaf` ran, but no call of it was kept"]);

    let program = sandbox.build_traced("endings.c", &[]);
    let traced = sandbox.trace(&["--min-duration", "1000"], &[&program, "ends", "kill"]);
    traced.assert_calls(&["main(ends(last?)?)?"]);
}

#[test]
fn run_counts_a_program_with_hooks_once() {
    let (sandbox, program) = built("calls.c", &[]);
    let expected = [
        ("outer", 2),
        ("outer;inner", 4),
        ("outer;inner;leaf", 8),
        ("outer;after", 2),
        ("leaf", 1),
    ];
    sandbox.profile(&[], &[&program, "nesting"]).assert_entries("nesting", &expected);
}
