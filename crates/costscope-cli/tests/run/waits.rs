//! The time off the CPU, by stack and by reason.

use crate::support::{RECORDING, Recording, Sandbox, assert_contains, binary, wait_until};
use rustix::process::Signal;
use serde_json::Value;

fn build(sandbox: &Sandbox, flags: &[&str]) -> String {
    sandbox.build_as("waits", "waits/waits.c", &[&["-w"], flags].concat())
}

fn report(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.report(&["--json"])).unwrap()
}

/// The row of a function's waits, which must have this reason and about this length.
#[track_caller]
fn wait<'a>(report: &'a Value, function: &str, reason: &str, seconds: f64) -> &'a Value {
    let mut rows = report["waits"].as_array().unwrap().iter();
    let row = rows.find(|it| it["stack"][0]["function"] == function && it["reason"] == reason);
    let row = row.unwrap_or_else(|| panic!("{function} has no {reason}: {:#}", report["waits"]));
    // Other tests keep the cores busy, which delays both the program and the looks.
    let is_near = (row["wait_s"].as_f64().unwrap() / seconds - 1.0).abs() < 0.15;
    assert!(is_near && row["idle"] == false, "{row:#}");
    row
}

#[track_caller]
fn assert_request(sandbox: &Sandbox) {
    let report = &report(sandbox);
    let holder = |row: &Value| {
        row["holders"][0]["stack"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["function"].to_string())
            .collect::<String>()
    };
    assert_contains(&holder(wait(report, "lookup", "lock", 0.6)), &["compact"]);
    assert_contains(&holder(wait(report, "update", "lock", 0.5)), &["crunch"]);
    for (function, reason, seconds) in [
        ("fetch", "pipe", 0.4),
        ("query", "socket", 0.5),
        ("await_result", "condition", 0.45),
        ("backoff", "sleep", 0.35),
        ("shell_out", "child", 0.4),
    ] {
        assert_eq!(wait(report, function, reason, seconds)["stack"][1]["function"], "handle");
    }
}

#[test]
fn each_wait_has_its_stack_its_reason_and_its_length() {
    let sandbox = Sandbox::new();
    let recording = sandbox.record(&[], &[&build(&sandbox, &[]), "request"]);
    assert_request(&sandbox);
    assert_contains(
        &recording.run.stderr,
        &["The program mostly waited", "held by  compact", "report --waits"],
    );

    let first = &report(&sandbox)["threads"][0];
    let life = first["wait_s"].as_f64().unwrap() + first["individual"]["time_s"].as_f64().unwrap();
    assert!((3.1..recording.profile.elapsed_ms as f64 / 1e3).contains(&life), "{first}");
    let folded = sandbox.folded("wait", &["--own"]);
    assert!(folded["main;handle;fetch;[wait: pipe]"].abs_diff(400_000) < 60_000, "{folded:?}");
    let [wall, waits] = ["wall", "wait"].map(|by| sandbox.folded(by, &[]).values().sum::<u64>());
    assert_eq!(wall - waits, 1000 * sandbox.folded("time", &[]).values().sum::<u64>());
}

#[test]
fn an_attach_has_the_same_waits_with_frame_pointers_too() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.start_ready(&[&build(&sandbox, &["-fno-omit-frame-pointer"]), "request"]);
    let recorder = sandbox.attach(&[], &job, &[]);
    job.send("go\n");
    assert_eq!(job.finish().status, 0);
    sandbox.finish_recording(recorder);
    assert_request(&sandbox);
}

#[test]
fn idle_workers_and_event_loops_are_told_apart() {
    let sandbox = Sandbox::new();
    sandbox.record(&[], &[&build(&sandbox, &[]), "idle", "300"]);
    let report = &report(&sandbox);
    wait(report, "backoff", "sleep", 0.7);
    let idle = report["waits"].as_array().unwrap().iter().filter(|it| it["idle"] == true);
    let idle =
        Vec::from_iter(idle.map(|it| {
            (it["stack"][0]["function"].as_str().unwrap(), it["threads"].as_u64().unwrap())
        }));
    assert_eq!(idle, [("worker", 300), ("event_loop", 1)]);
    let text = sandbox.report(&["--waits"]);
    assert!(
        text.find("backoff") < text.find("Idle:") && text.find("Idle:") < text.find("worker"),
        "{text}"
    );
}

#[test]
fn thousands_of_threads_each_have_their_wait() {
    let sandbox = Sandbox::new();
    let run = sandbox.record(&[], &[&build(&sandbox, &[]), "crowd", "3000"]).run;
    let slept: f64 = run.stdout.lines().last().unwrap().parse().unwrap();
    let report = report(&sandbox);
    let rows = report["waits"].as_array().unwrap().iter();
    let rows = Vec::from_iter(rows.filter(|it| it["stack"][0]["function"] == "sleeper"));
    let sum = |field| rows.iter().map(|it| it[field].as_f64().unwrap()).sum::<f64>();
    assert!(sum("threads") >= 3000.0 && (sum("wait_s") / slept - 1.0).abs() < 0.15, "{rows:#?}");
}

#[test]
fn the_pauses_of_censuses_are_not_the_programs_waits() {
    let sandbox = Sandbox::new();
    let command = [&*sandbox.build("busy.c", &[]), "spins_on_a_heap"];
    let recording = sandbox.profile(&["--retainers", "-i", "0.02"], &command);
    assert!(recording.profile.heap.censuses.iter().filter(|it| it.walk.is_some()).count() > 1);
    let waits = &report(&sandbox)["waits"];
    let is_pause = |row: &Value| row["reason"] == "stopped" || row["reason"] == "child";
    assert!(!waits.as_array().unwrap().iter().any(is_pause), "{waits:#}");
}

#[test]
fn a_longer_wait_fails_the_gate() {
    let sandbox = Sandbox::new();
    let program = build(&sandbox, &[]);
    sandbox.output_of(&[binary(), "run", "-o", "old", &program, "none"]);
    sandbox.record(&[], &[&program, "idle", "1"]);
    let gate = sandbox.costscope(&["diff", "old", RECORDING, "--fail-above", "wait=10%"]);
    assert_ne!(gate.status, 0, "{gate:?}");
    assert_contains(&gate.stdout, &["Waits", "backoff"]);
    sandbox.record(&["-V", "0"], &[&program, "none"]);
    assert_contains(
        &sandbox.costscope(&["report", RECORDING, "--waits"]).stderr,
        &["this file has no waits"],
    );
}

#[test]
fn a_deadlock_is_shown_as_its_circle() {
    const CIRCLE: [&str; 4] =
        ["Deadlock: each of these", "for a lock that", "holds, in transfer", "holds, in audit"];
    let sandbox = Sandbox::new();
    let program = build(&sandbox, &[]);
    assert_contains(&sandbox.record(&[], &[&program, "deadlock"]).run.stderr, &CIRCLE);
    assert_eq!(report(&sandbox)["deadlocks"][0]["threads"].as_array().unwrap().len(), 2);
    let job = sandbox.start_ready(&[&program, "deadlock"]);
    assert_contains(&sandbox.inspect(job.id(), &[]).stdout, &CIRCLE);
}

#[test]
fn a_counting_attach_has_the_threads_that_only_wait() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_ready(&[&build(&sandbox, &[]), "deadlock"]);
    sandbox.output_of(&[
        binary(),
        "attach",
        &job.id().to_string(),
        "--count",
        "-d",
        "1",
        "-o",
        RECORDING,
    ]);
    let report = report(&sandbox);
    let rows = report["waits"].as_array().unwrap().iter();
    let mut places = Vec::from_iter(rows.filter_map(|it| it["stack"][0]["function"].as_str()));
    places.sort_unstable();
    assert_eq!(report["threads"].as_array().unwrap().len(), 3);
    assert!(["audit", "transfer"].iter().all(|it| places.contains(it)), "{places:?}");
    assert_eq!(report["deadlocks"][0]["threads"].as_array().unwrap().len(), 2);
}

#[test]
fn rusts_locks_have_holders_and_their_deadlock_is_a_guess() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("locks", "waits/locks.rs", &[]);
    sandbox.record(&[], &[&program]);
    let report = &report(&sandbox);
    let holder = &wait(report, "locks::lookup", "lock", 0.5)["holders"][0];
    assert_eq!(
        (&holder["stack"][0]["function"], &holder["guess"]),
        (&"locks::compact".into(), &false.into())
    );

    let job = sandbox.start_recording(&[], &[&program, "deadlock"]);
    job.expect_line("ready");
    wait_until("the deadlock", || {
        Recording::try_read(&sandbox.path(RECORDING)).is_some_and(|it| !it.deadlocks.is_empty())
    });
    job.signal_group(Signal::TERM);
    assert_contains(&job.finish().stderr, &["Probably a deadlock", "in locks::take_both"]);
}

#[test]
fn requests_that_wait_through_one_wrapper_have_a_row_each_and_are_not_idle() {
    let sandbox = Sandbox::new();
    sandbox.record(&[], &[&sandbox.build_as("wrapped", "waits/wrapped.c", &[])]);
    let text = sandbox.report(&["--waits"]);
    let waiting = text.split("Idle:").next().unwrap();
    let rows = ["write_row < writer", "read_row < reader"]
        .map(|callers| waiting.find(&format!(" 1  condition  await_phase < {callers}")));
    assert!(rows[0].is_some() && rows[0] < rows[1], "{text}");
}
