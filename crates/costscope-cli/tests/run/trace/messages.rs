//! What the commands say when there is nothing to trace, or are asked for the impossible.

use super::built;
use crate::support::{COSTSCOPE, RECORDING, Sandbox, assert_contains};

#[test]
fn a_program_without_hooks_is_told_the_flag() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("plain", "traced/calls.c", &[]);
    let traced = sandbox.trace(&[], &[&program, "nesting"]);
    traced.assert_calls(&[]);
    let [report, replay] = ["report", "replay"].map(|it| sandbox.costscope(&[it, RECORDING]));
    for run in [traced.run, report, replay] {
        assert_contains(&run.stderr, &["no hooks", "-finstrument-functions"]);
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
    let (sandbox, program) = built("calls.c", &[]);
    sandbox.trace(&[], &[&program, "nesting"]);
    sandbox.output_of(&[COSTSCOPE, "run", "-o", "profile", "true"]);
    for (command, status, message) in [
        ("trace ./missing", 1, "./missing: no such file"),
        ("trace -o missing/out ./calls nesting", 1, "cannot write missing/out"),
        ("trace --buffer 0.1 ./calls nesting", 2, "MiB from 0.125 to 1024"),
        ("trace --flight 1M ./calls nesting", 2, "with no unit"),
        ("trace --min-duration 1h ./calls nesting", 2, "ns, us, ms or s"),
        ("trace --depth 0 ./calls nesting", 2, "--depth"),
        ("preload-path slow", 2, "fast, verbose"),
        ("save missing", 1, "there is no file missing"),
        ("save out.costscope", 1, "not being recorded"),
        ("replay missing", 1, "cannot read missing"),
        ("replay calls", 1, "not a costscope recording"),
        ("replay profile", 1, "profile is no trace"),
        ("report profile --since 1", 1, "profile is no trace"),
        ("export profile --to perfetto -o out", 1, "profile is no trace"),
        ("replay out.costscope --slowest nope", 1, "matches `nope`"),
        ("replay out.costscope --slowest leaf --since 1000", 1, "`leaf`"),
        ("replay out.costscope --focus nope", 1, "matches `nope`"),
        ("replay out.costscope --thread nope", 1, "no thread matches"),
        ("replay out.costscope --since 2 --until 1", 2, "--since is later than --until"),
        ("export out.costscope --to ctf", 2, "name it with -o"),
        ("export out.costscope --to ctf -o .", 1, "holds other files"),
        ("export out.costscope --to perfetto -o out.costscope", 1, "the input itself"),
        ("export out.costscope --to folded --depth 1", 2, "go with --to ctf or --to perfetto"),
        ("export out.costscope --to folded --by alloc", 1, "does not see allocation"),
    ] {
        let run = sandbox.costscope(&command.split(' ').collect::<Vec<_>>());
        assert_eq!((run.status, &*run.stdout), (status, ""), "{command}: {}", run.stderr);
        assert_contains(&run.stderr, &[message]);
    }
    let piped = sandbox.run(&["sh", "-c", "cat out.costscope | $0 report /dev/stdin", COSTSCOPE]);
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
