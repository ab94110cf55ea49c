//! `awaits`, on programs whose tasks stand still at known lines.

use crate::support::annotated::rust_flags;
use crate::support::{RECORDING, Sandbox, assert_contains, binary, source_path};
use serde_json::Value;
use std::collections::BTreeSet;

const SERVICE: &str = "awaits/service.rs";
const COROUTINES: &str = "awaits/coroutines.cpp";

/// The number of tasks, their state, function and line, and what they await.
type Place = (u64, String, String, u64, String);

/// The line that ends with a comment of this text.
fn line_of(source: &str, mark: &str) -> u64 {
    let text = std::fs::read_to_string(source_path(source)).unwrap();
    1 + text.lines().position(|it| it.ends_with(&format!(" // {mark}"))).unwrap() as u64
}

fn build_service(sandbox: &Sandbox, flags: &[&str]) -> String {
    let found = rust_flags();
    let flags: Vec<_> = found.iter().map(String::as_str).chain(flags.iter().copied()).collect();
    sandbox.build_with("rustc", "service", SERVICE, &flags)
}

#[track_caller]
fn awaits(sandbox: &Sandbox, options: &[&str]) -> String {
    sandbox.output_of(&[&[binary(), "awaits", RECORDING], options].concat())
}

#[track_caller]
fn json(sandbox: &Sandbox, options: &[&str]) -> Value {
    serde_json::from_str(&awaits(sandbox, &[&["--json"], options].concat())).unwrap()
}

fn rows(json: &Value) -> &[Value] {
    json["awaits"].as_array().unwrap()
}

#[track_caller]
fn assert_places(sandbox: &Sandbox, source: &str, expected: &[(u64, &str, &str, &str, &str)]) {
    let place = |row: &Value| -> Place {
        assert!(row["certain"] == true && row["file"].as_str().unwrap().ends_with(source), "{row}");
        let [state, function, awaiting] =
            ["state", "function", "awaiting"].map(|it| row[it].as_str().unwrap_or("").to_owned());
        (row["tasks"].as_u64().unwrap(), state, function, row["line"].as_u64().unwrap(), awaiting)
    };
    let expected = expected.iter().map(|&(tasks, state, function, mark, awaiting)| {
        (tasks, state.into(), function.into(), line_of(source, mark), awaiting.into())
    });
    assert_eq!(
        BTreeSet::from_iter(rows(&json(sandbox, &[])).iter().map(place)),
        expected.collect(),
        "{}",
        awaits(sandbox, &["--all"])
    );
}

#[track_caller]
fn assert_service(sandbox: &Sandbox) {
    let expected = [
        (90, "suspended", "service::update", "lock", "Mutex::lock"),
        (11, "suspended", "service::answer", "reply", "oneshot::Receiver"),
        (8, "suspended", "service::shard", "shard", "Pending"),
        (1, "suspended", "service::forgotten", "forgotten", "Sleep"),
        (7, "suspended", "service::nap", "nap", "Sleep"),
        (6, "suspended", "service::listen", "listen", "Notified"),
        (5, "suspended", "service::both", "both", "join! of service::nap, service::listen"),
        (4, "suspended", "service::either", "either", "select! of Receiver::recv, Notified"),
        (3, "finished", "service::quick", "quick", ""),
        (2, "not started", "service::late", "late", ""),
        (1, "running", "service::hog", "hog", ""),
        (1, "suspended", "service::idle", "idle", "Sleep"),
        (1, "running", "service::serve", "serve", ""),
    ];
    assert_places(sandbox, SERVICE, &expected);
}

#[test]
fn an_inspection_has_each_task_at_its_line_however_the_program_was_built() {
    for flags in [&[][..], &["-Copt-level=0", "-Csymbol-mangling-version=v0"]] {
        let sandbox = Sandbox::new();
        let job = sandbox.start_ready(&[&build_service(&sandbox, flags)]);
        assert_contains(&sandbox.inspect(job.id(), &[]).stderr, &["costscope awaits"]);
        assert_service(&sandbox);
    }
}

#[test]
fn a_run_has_the_chains_the_bytes_and_the_place_that_fills_up() {
    let sandbox = Sandbox::new();
    let program = build_service(&sandbox, &[]);
    let mut job = sandbox.start_recording(&["--retainers", "-i", "off"], &[&program]);
    for _ in 0..2 {
        job.expect_line("ready");
        sandbox.output_of(&[binary(), "census", RECORDING]);
        job.send("more\n");
    }
    job.expect_line("ready");
    sandbox.finish_recording(job);

    let all = json(&sandbox, &[]);
    let (top, trend) = (&rows(&all)[0], &all["over_time"][0]);
    assert_eq!([&top["line"], &trend["line"]], [line_of(SERVICE, "lock"); 2]);
    let mut counts = trend["tasks"].as_array().unwrap().clone();
    counts.dedup();
    assert_eq!(counts, [90, 140, 190]);
    let [tasks, bytes, retained] =
        ["tasks", "bytes", "retained_bytes"].map(|it| top[it].as_u64().unwrap());
    assert_eq!((tasks, retained - bytes), (190, 190 * 10_000));
    let cells = sandbox.holdings_of(RECORDING);
    let cell =
        cells.iter().find(|it| it["type"].as_str().unwrap().starts_with("Task<service::update"));
    let [size, blocks] = ["bytes", "blocks"].map(|it| cell.unwrap()[it].as_u64().unwrap());
    assert_eq!(bytes, 190 * size / blocks);
    assert_eq!(rows(&json(&sandbox, &["--census", "first"]))[0]["tasks"], 90);

    let chain = |pattern| {
        let all = json(&sandbox, &[pattern]);
        let links = rows(&all)[0]["chain"].as_array().unwrap().iter();
        let name =
            |it: &Value| it["function"].as_str().unwrap().rsplit(':').next().unwrap().to_owned();
        Vec::from_iter(links.map(|it| format!("{} {}", it["depth"], name(it)))).join(", ")
    };
    assert_eq!(chain("scatter"), "0 scatter, 1 All, 2 shard, 3 Pending");
    assert_eq!(rows(&json(&sandbox, &["scatter"]))[0]["chain"][2]["futures"], (1..=8).sum::<u64>());
    assert_eq!(rows(&json(&sandbox, &["forgotten"]))[0]["kind"], "loose");
    assert_eq!(chain("boxed"), "0 boxed, 1 nap, 2 Sleep");
    assert!(chain("limited").starts_with("0 limited, 1 Timeout, 2 listen, 3 Notified"));
    let at = |mark| format!("service.rs:{}", line_of(SERVICE, mark));
    assert_contains(
        &awaits(&sandbox, &[]),
        &[
            &format!("service::update at {}, awaiting Mutex::lock\n", at("lock")),
            &format!("  service::boxed at {}\n", at("boxed")),
            "Tasks over time",
        ],
    );
    assert_contains(&awaits(&sandbox, &["update", "--all"]), &["batch_semaphore::Acquire"]);

    std::fs::rename(sandbox.path(RECORDING), sandbox.path("one")).unwrap();
    sandbox.output_of(&[binary(), "merge", "one", "one", "-o", RECORDING]);
    assert_eq!(rows(&json(&sandbox, &[]))[0]["tasks"], 2 * 190);
}

#[test]
fn coroutines_are_at_their_co_await_and_under_those_that_await_them() {
    for level in ["-O0", "-O2"] {
        let sandbox = Sandbox::new();
        let program = sandbox.build_as("coroutines", COROUTINES, &["-std=c++20", level]);
        sandbox.record(&["--retainers", "-i", "off"], &[&program]);
        // Only gcc describes a frame's awaiters.
        let is_gccs = sandbox.output_of(&["nm", &program]).contains(".actor");
        let [gate, timer] = if is_gccs { ["Gate", "Timer"] } else { ["", ""] };
        let expected = [
            (30, "suspended", "handle", "gate", gate),
            (20, "suspended", "query", "query", timer),
            (4, "not started", "handle", "handle", ""),
            (3, "finished", "quick", "quick", ""),
            (1, "running", "hog", "hog", ""),
        ];
        assert_places(&sandbox, COROUTINES, &expected);
        let caller = &rows(&json(&sandbox, &["query"]))[0]["chain"][0].clone();
        assert!(caller["function"] == "handle" && caller["line"] == line_of(COROUTINES, "call"));
    }
}

#[test]
fn a_file_without_tasks_says_why_and_what_to_do() {
    let sandbox = Sandbox::new();
    let refusal = |file: &str, words: &[&str]| {
        let finished = sandbox.costscope(&["awaits", file]);
        assert_eq!((finished.status, &*finished.stdout), (1, ""), "{finished:?}");
        assert_contains(&finished.stderr, words);
    };
    let program = build_service(&sandbox, &["-Copt-level=0", "-Cdebuginfo=1"]);
    sandbox.record(&["--heap"], &[&program]);
    refusal(RECORDING, &["costscope inspect PID", "--retainers"]);
    sandbox.record(&["--retainers", "-i", "off"], &[&program]);
    refusal(RECORDING, &["no types", "debug = true"]);
    let older = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/recordings/phases.costscope");
    refusal(older, &["record it again"]);

    sandbox.record(&["--retainers", "-i", "off"], &[&sandbox.build("phases.c", &[])]);
    assert_contains(&awaits(&sandbox, &[]), &["0 tasks", "no C++ coroutine"]);
}
