//! A recording never takes the place of another file, or of one that is being made.

use crate::support::{RECORDING, Recording, Sandbox, assert_contains, binary};
use std::fs;

const RECORDERS: [&str; 3] = ["run", "trace", "tasks"];

#[test]
fn only_a_recording_or_an_empty_file_is_replaced_unless_forced() {
    let sandbox = Sandbox::new();
    sandbox.record(&[], &["true"]);
    let commands =
        RECORDERS.map(|it| vec![it, "touch", "ran"]).into_iter().chain([vec!["merge", RECORDING]]);
    for command in commands {
        let write = |more: &[&str]| {
            sandbox.costscope(&[&[command[0], "-o", "main.c"], more, &command[1..]].concat())
        };
        fs::write(sandbox.path("main.c"), "int main;").unwrap();
        let _ = fs::remove_file(sandbox.path("ran"));
        let refused = write(&[]);
        assert_contains(&refused.stderr, &["main.c", "--force"]);
        assert_eq!((refused.status, sandbox.path("ran").exists()), (1, false));
        assert_eq!(fs::read(sandbox.path("main.c")).unwrap(), b"int main;");

        assert_eq!([write(&["--force"]).status, write(&[]).status], [0, 0]);
        fs::write(sandbox.path("main.c"), "").unwrap();
        assert_eq!(write(&[]).status, 0);
        assert!(Recording::try_read(&sandbox.path("main.c")).is_some());
    }
}

#[test]
fn a_file_that_is_being_recorded_to_is_refused() {
    let sandbox = Sandbox::new();
    let first = sandbox.start_recording(&[], &["sh", "-c", "echo ready; cat"]);
    first.expect_line("ready");
    for recorder in RECORDERS {
        let second = sandbox.costscope(&[recorder, "--force", "-o", RECORDING, "touch", "ran"]);
        assert_contains(&second.stderr, &["another costscope is recording to it"]);
        assert_eq!((second.status, sandbox.path("ran").exists()), (1, false));
    }
    assert_eq!(sandbox.finish_recording(first).profile.run.command[0], "sh");
}

#[test]
fn under_any_limit_on_address_space_the_end_is_a_recording_or_a_clear_error() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("endings.c", &[]);
    for mebibytes in [70, 80, 90, 100, 120, 150, 290] {
        let _ = fs::remove_file(sandbox.path(RECORDING));
        let script = format!("ulimit -v {}; exec \"$@\"", mebibytes << 10);
        let run = sandbox.run(&[
            "sh",
            "-c",
            &script,
            "sh",
            binary(),
            "run",
            "-o",
            RECORDING,
            &program,
            "exit_handler",
        ]);
        if run.status == 0 || mebibytes == 290 {
            assert_eq!(Recording::read(&sandbox.path(RECORDING), run).entries("farewell"), 1);
        } else {
            assert_contains(&run.stderr, &["`ulimit -v`"]);
            assert!(run.status == 1 && !run.stderr.contains("panicked"), "{run:?}");
        }
    }
}
