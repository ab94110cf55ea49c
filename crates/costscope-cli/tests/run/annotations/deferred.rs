//! Work on tokio and rayon, spans of `tracing`, and the examples.

use crate::support::annotated::{ANY, ONLY_SCOPES, built};
use crate::support::{RECORDING, Sandbox, assert_contains};
use std::sync::LazyLock;

static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| Sandbox::annotated_bytes("tasks.rs"));

fn sandbox() -> Sandbox {
    Sandbox::with_program("tasks", &PROGRAM)
}

#[test]
fn interleaved_tasks_on_four_workers_keep_their_own_costs() {
    let expected = [
        ("small", 50, 0),
        ("small;tasks::request", 50, 0),
        ("small;tasks::request;tasks::step", 500, 500),
        ("small;tasks::request;tasks::step;second half", 500, 500),
        ("large", 50, 0),
        ("large;tasks::request", 50, 0),
        ("large;tasks::request;tasks::step", 500, 50_000),
        ("large;tasks::request;tasks::step;second half", 500, 50_000),
    ];
    let sandbox = sandbox();
    sandbox.assert_centres(&["./tasks", "interleaved"], &expected);
    let traced = sandbox.trace(&[], &["./tasks", "interleaved"]);
    assert_eq!(["large", "tasks::step"].map(|label| traced.entries(label)), [50, 1000]);
}

#[test]
fn a_traced_future_is_one_call_from_its_first_poll_to_its_end() {
    let sandbox = sandbox();
    sandbox.trace(&[], &["./tasks", "sleepy"]);
    let report: serde_json::Value = serde_json::from_str(&sandbox.report(&["--json"])).unwrap();
    let mut functions = report["functions"].as_array().unwrap().iter();
    let request = functions.find(|it| it["label"] == "request").unwrap();
    let seconds = |name: &str| request["durations"][name].as_f64().unwrap();
    assert!(request["entries"] == 10 && seconds("min_s") >= 0.05, "{request:#}");
    assert!(seconds("waiting_s") > 0.45, "{request:#}");
    let slowest = sandbox.costscope(&["replay", RECORDING, "--slowest", "request"]).stdout;
    assert_contains(&slowest, &["The slowest of 10 calls of request", " busy in 2 polls, and "]);
    let ends = ["request, suspended", "request, finished", "still running"];
    assert_eq!(ends.map(|it| slowest.matches(it).count()), [1, 1, 0], "{slowest}");
}

#[test]
fn async_functions_keep_their_meaning() {
    let recording = sandbox().profile(ONLY_SCOPES, &["./tasks", "signatures"]);
    let order = "made\ndropped local\ndropped second\ndropped first\nresult\n";
    assert!(recording.run.stdout.starts_with(order), "{}", recording.run.stdout);
    let expected = [
        ("<tasks::Store<u8> as tasks::Service>::call", 1),
        ("tasks::Store<_>::borrow", 1),
        ("tasks::Store<_>::change", 1),
        ("tasks::parse", 2),
        ("tasks::drops", 1),
        ("sent", 1),
    ];
    recording.assert_entries("MAIN", &expected);
}

#[test]
fn jobs_on_a_rayon_pool() {
    let expected =
        [("small", 1, 0), ("small;item", 1000, 1000), ("large", 1, 0), ("large;item", 500, 50_000)];
    sandbox().assert_centres(&["./tasks", "pool"], &expected);
}

#[test]
fn spans_of_tracing() {
    let expected = [
        ("first", 1, ANY),
        ("first;second", 1, ANY),
        ("first;second;still inside", 1, 7),
        ("get", 20, ANY),
        ("get;query", 20, ANY),
        ("get;query;decode", 20, 0),
        ("get;query;decode;work", 20, 20),
        ("put", 20, ANY),
        ("put;query", 20, ANY),
        ("put;query;decode", 20, 0),
        ("put;query;decode;work", 20, 2000),
    ];
    sandbox().assert_centres(&["./tasks", "spans"], &expected);
}

#[test]
fn the_example_server() {
    let recording = Sandbox::new().profile(ONLY_SCOPES, &[built("server")]);
    assert_eq!(recording.entries("server::accept;server::serve"), 4);
    assert_eq!(recording.entries("server::serve;server::count_primes;server::is_prime"), 1_500_000);
    assert_eq!(recording.entries("server::serve;server::render_table;join"), 50);
}

#[test]
fn the_example_jobs() {
    let recording = Sandbox::new().profile(ONLY_SCOPES, &[built("jobs")]);
    assert_eq!(recording.entries("jobs::keep_orbits;jobs::orbit"), 100_000);
    assert_eq!(recording.entries("jobs::longest_orbit;jobs::orbit"), 1_000_000);
}
