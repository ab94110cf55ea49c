//! Rust's locks in a program with no markers, and what caps a build.

use crate::support::{RECORDING, Sandbox, assert_contains};
use costscope_model::tasks::Action;
use serde_json::Value;
use std::sync::LazyLock;

static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| Sandbox::annotated_bytes("locks.rs"));

fn on_sixteen(sandbox: &Sandbox) -> Value {
    sandbox.json(&["sim", RECORDING, "--procs=16"])["runs"][0].take()
}

#[track_caller]
fn assert_half_is_locked(sandbox: &Sandbox) {
    for (name, sections, line) in [
        ("mutex", 320, "let _guard = lock.lock().unwrap();"),
        ("rwlock", 640, "let _guard = lock.write().unwrap();"),
        ("parking_mutex", 320, "let _guard = LOCK.lock();"),
        ("parking_rwlock", 640, "let _guard = lock.write();"),
    ] {
        let recording = sandbox.record_tasks(&["./locks", name]);
        assert_eq!(recording.sections_of_hottest_lock(), sections, "{name}");
        let lines = recording.lines_of(|it| matches!(it, Action::Lock(..)));
        assert!(lines.iter().any(|it| it == line), "{name}: {lines:?}");
        let run = on_sixteen(sandbox);
        let mut others =
            run["locks"].as_array().unwrap().iter().filter(|it| it["source"].is_null());
        assert!(others.all(|it| it["held_s"].as_f64().unwrap() < 0.01), "{name}: {run:#}");
        let is_two = (1.7..2.3).contains(&run["speedup"].as_f64().unwrap());
        assert!(is_two && run["is_upper_bound"] == false, "{name}: {run:#}");
    }
}

#[test]
fn half_of_the_work_under_a_lock_limits_the_speed_up_to_two() {
    assert_half_is_locked(&Sandbox::with_program("locks", &PROGRAM));
}

#[test]
fn locks_are_seen_without_optimisation() {
    let sandbox = Sandbox::new();
    sandbox.build_annotated("locks.rs", &["-Copt-level=0"]);
    assert_half_is_locked(&sandbox);
}

#[test]
fn time_asleep_under_a_lock_is_held() {
    let sandbox = Sandbox::with_program("locks", &PROGRAM);
    for name in ["sleeping", "reading"] {
        sandbox.record_tasks(&["./locks", name]);
        let run = on_sixteen(&sandbox);
        assert!(run["locks"][0]["held_s"].as_f64().unwrap() > 0.27, "{name}: {run:#}");
    }
}

#[test]
fn a_contended_lock_without_symbols_gives_only_a_bound() {
    let sandbox = Sandbox::with_program("locks", &PROGRAM);
    sandbox.output_of(&["strip", "locks"]);
    for (name, is_bound) in [("mutex", true), ("unlocked", false)] {
        sandbox.record_tasks(&["./locks", name]);
        assert_eq!(on_sixteen(&sandbox)["is_upper_bound"], is_bound, "{name}");
        let text = sandbox.text(&["sim", RECORDING, "--procs=16"]);
        assert_eq!(
            ["<=", "could not be seen"].map(|it| text.contains(it)),
            [is_bound; 2],
            "{text}"
        );
    }
    let text = sandbox.text(&["sim", RECORDING, "--procs=64"]);
    assert_contains(&text, &["The cap is the number of threads"]);
}

#[test]
fn a_builds_jobs_have_their_command_lines_and_its_cap_is_named() {
    let sandbox = Sandbox::new();
    let write = |name: &str, text: &str| std::fs::write(sandbox.path(name), text).unwrap();
    ["a.c", "b.c", "c.c"].into_iter().for_each(|it| write(it, "int f(void) { return 1; }\n"));
    write("make", "#!/bin/sh\nfor it in a b c; do cc -c $it.c & done; wait\n");
    // The name is all that tells a build tool.
    sandbox.record_tasks(&["bash", "-c", "exec -a make sh ./make -j3"]);
    let text = sandbox.text(&["sim", RECORDING, "--procs=16", "--top=99"]);
    assert_contains(&text, &["cc -c a.c", "cc -c c.c", "make ran with -j3"]);
    assert!(!text.contains("+0x") && !text.contains("cc1"), "{text}");
}
