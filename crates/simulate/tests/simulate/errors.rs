//! Graphs that cannot run are refused, unless they are recordings of a run that did.

use crate::support::{graph, machine, recorded};
use costscope_model::tasks::{Action, Spawn, TaskGraph, TasksUpdate, Work};
use costscope_model::{EventId, TaskId, TaskSiteId};
use costscope_simulate::{Answer, Error, Question, answer};

fn ask(graph: &TaskGraph, settings: &str) -> Result<Answer, Error> {
    answer(
        graph,
        &Question { machine: machine(settings), processors: vec![2], ..Question::default() },
    )
}

const CROSSED_LOCKS: &str = "main: spark a, lock x, work 5, lock y site=here, unlock y, unlock x, join a; a: lock y, work 5, lock x, unlock x, unlock y";

#[test]
fn each_error_names_the_place() {
    let cases = [
        (
            "main: spark a, spark b, join a; a: join b site=there; b: join a",
            r#"cyclic: task "a" at there joins task "b"; task "b" joins task "a";"#,
        ),
        (
            "main: spark a, spark b; a: needs x, signal y; b: needs y, signal x",
            r#"cyclic: task "a" waits for event "x" from task "b"; task "b" waits for event "y" from task "a""#,
        ),
        (
            "main: work 1; a: spark b; b: spark a",
            r#"cyclic: task "a" is yet to be spawned by task "b""#,
        ),
        ("main: join main", r#"cyclic: task "main" joins task "main""#),
        (
            CROSSED_LOCKS,
            r#"deadlock: task "main" at here wants lock "y", held by task "a"; task "a" at x wants lock "x", held by task "main""#,
        ),
        ("main: spark a, join a, lock x; a: lock x", r#"held by task "a", which has ended"#),
        (
            "main: wait e",
            r#"deadlock: task "main" waits for event "e", which lacks 1 of its signals"#,
        ),
        ("main: unlock x", r#"task "main" unlocks lock "x", which it does not hold"#),
        (
            "main: spark a, spark a; a: work 1",
            r#"spawns task "a", which is main or has another spawn"#,
        ),
        ("main: work 1; a: work 1", r#"no task spawns task "a""#),
        ("main: work 1e18, work 1e18 site=late", r#"limit of 2^60 cycles in task "main" at late"#),
        (
            "main: spark a data_bytes=1000000000000; a: work 1",
            "31250000000 packets, and the limit is",
        ),
    ];
    for (text, expected) in cases {
        let message = ask(&graph(text), "").unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(
        ask(&graph("main: work 1e15"), "fair=true"),
        Err(Error::TooManySlices(10u64.pow(12)))
    );
}

#[test]
fn a_thread_may_wait_for_ever_beside_main() {
    let graph = graph("main: thread pool, work 7; pool: wait never");
    assert_eq!(ask(&graph, "").unwrap().runs[0].cycles, 7);
    assert_eq!(ask(&recorded(graph), "").unwrap().approximations, [""; 0]);
}

fn assert_approximate(graph: TaskGraph, cycles: u64, note: &str) {
    let answer = ask(&recorded(graph), "").unwrap();
    assert_eq!(answer.runs[0].cycles, cycles);
    assert!(answer.approximations.concat().contains(note), "{:?}", answer.approximations);
}

#[test]
fn a_recording_is_let_past_a_false_deadlock() {
    assert_approximate(graph(CROSSED_LOCKS), 5, "let through to go on: 1.");
    let held =
        "main: spark a, lock x, wait e, unlock x, work 1; a: work 3, lock x, signal e, unlock x";
    assert_approximate(graph(held), 4, "let through to go on: 1.");
    let lost_signal = "main: thread a, wait done, work 1; a: wait lost, work 9, signal done";
    assert_approximate(graph(lost_signal), 10, "nothing else could run: 1.");
    assert_approximate(graph("main: join a, work 2; a: work 9"), 2, "spawn was not recorded: 1.");
    assert_approximate(graph("main: thread a, work 1, unlock x; a: work 99"), 1, "98% of the work");
}

#[test]
fn a_recording_that_is_cut_off_goes_as_far_as_it_can() {
    let steps = [
        (0, Action::Spawn(Spawn::thread(TaskId(1)))),
        (0, Action::Spawn(Spawn::thread(TaskId(2)))),
        (0, Action::Join(TaskId(2))),
        (0, Action::Work(Work::time(10))),
        (0, Action::Wait(EventId(0))),
        (1, Action::Work(Work::time(500))),
    ];
    let (mut graph, mut update) = (TaskGraph::default(), TasksUpdate::default());
    steps
        .into_iter()
        .for_each(|(task, action)| update.steps.push(TaskId(task), TaskSiteId::MAIN, action));
    graph.apply(update).unwrap();
    assert_eq!(ask(&recorded(graph.clone()), "").unwrap().span_s, 500e-9);
    assert_approximate(graph.clone(), 500, "main thread is cut off");
    assert_approximate(graph, 500, "count as empty: 1.");
}
