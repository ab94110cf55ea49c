//! What the commands say when there is nothing to trace, or are asked for the impossible.

use super::built;
use crate::support::{RECORDING, Sandbox, assert_contains, binary};

#[test]
fn a_command_with_no_own_code_is_told_the_flags() {
    let sandbox = Sandbox::new();
    let traced = sandbox.trace(&[], &["sh", "-c", "/bin/true; true"]);
    traced.assert_calls(&[]);
    let [report, replay] = ["report", "replay"].map(|it| sandbox.costscope(&[it, RECORDING]));
    for run in [traced.run, report, replay] {
        assert_contains(&run.stderr, &["your own", "--include", "--patch"]);
    }
}

#[test]
fn a_program_with_its_own_hooks_keeps_them() {
    let (sandbox, program) = built("own_hooks.c", &[]);
    let traced = sandbox.trace(&[], &[&program]);
    assert_eq!(traced.run.stdout, "enter\nenter\nexit\nexit\n");
    assert_contains(&traced.run.stderr, &["own_hooks has its own __cyg_profile_func_enter"]);
}

#[test]
fn the_summary_names_the_busiest_function_and_the_next_commands() {
    let (sandbox, program) = built("calls.c", &[]);
    let summary = sandbox.trace(&[], &[&program, "nesting"]).run.stderr;
    assert_contains(&summary, &["38 events", " 9  leaf", "costscope replay out.costscope"]);
    assert_eq!(sandbox.trace(&["-q"], &[&program, "nesting"]).run.stderr, "");
}

#[test]
fn mistakes_are_explained() {
    let sandbox = Sandbox::with_samples();
    sandbox.output_of(&["sh", "-c", "mkdir full; : >full/notes.txt"]);
    sandbox.assert_refusals(
        "trace/refusals",
        1,
        &[
            "trace ./missing",
            "trace -o missing/out /bin/echo ran",
            "save missing",
            "save sleeps.costscope",
            "replay missing",
            "replay version-2.c",
            "replay app.costscope",
            "export app.costscope --to perfetto -o out",
            "replay sleeps.costscope --slowest nope",
            "replay sleeps.costscope --slowest leaf --since 1000",
            "replay sleeps.costscope --focus nope",
            "replay sleeps.costscope --thread nope",
            "export sleeps.costscope --to ctf -o full",
            "export sleeps.costscope --to perfetto -o sleeps.costscope",
            "export sleeps.costscope --to folded --by alloc",
        ],
    );
    sandbox.assert_refusals(
        "trace/usage_errors",
        2,
        &[
            "trace --buffer 0.1 /bin/echo ran",
            "trace --flight 1M /bin/echo ran",
            "trace --min-duration 1h /bin/echo ran",
            "trace --depth 0 /bin/echo ran",
            "preload-path slow",
            "replay sleeps.costscope --since 2 --until 1",
            "export sleeps.costscope --to ctf",
            "export sleeps.costscope --to folded --depth 1",
        ],
    );
    let piped = sandbox.run(&["sh", "-c", "cat sleeps.costscope | $0 report /dev/stdin", binary()]);
    assert_contains(&piped.stderr, &["cannot be read from a pipe"]);
}

#[test]
fn save_refuses_a_recording_that_is_no_trace() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_recording(&[], &["sh", "-c", "echo ready; read line"]);
    job.expect_line("ready");
    let run = sandbox.costscope(&["save", RECORDING]);
    assert_eq!(run.status, 1);
    assert_contains(&run.stderr, &["cannot save out.costscope", "costscope trace"]);
    job.finish();
}
