//! Unmodified programs in C and C++.

use crate::support::tasks::Part::*;
use crate::support::tasks::{HOT_LOCK, INFERRED_JOINS, SERIAL_AND_SHARED, Shape, UNEVEN_BARRIERS};
use crate::support::{RECORDING, Recording, Sandbox, assert_contains, binary};
use costscope_model::tasks::Action;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_as("threads", "tasks/threads.c", &[]);
    sandbox
}

#[track_caller]
fn predicts(name: &str, shape: &Shape, milliseconds: [f64; 2]) -> Vec<Recording> {
    sandbox().assert_prediction(&["./threads", name], shape, milliseconds)
}

#[test]
fn a_serial_phase_and_threads() {
    for recording in predicts("amdahl", &Shape::threads(16), SERIAL_AND_SHARED) {
        let allocates = |action: &Action| matches!(action, Action::Work(it) if (it.bytes, it.allocations) == (1000, 1));
        assert_eq!(recording.steps().filter(|step| allocates(&step.action)).count(), 16);
        assert_contains(
            &recording.lines_of(|it| matches!(it, Action::Spawn(_))).concat(),
            &["pthread_create("],
        );
        let measured = recording.profile.tasks.measured.unwrap();
        assert_eq!((measured.cores, measured.believed_cores), (1, 16));
        assert!(recording.profile.tasks.mixes[&None][..4].iter().all(|&count| count > 0));
    }
}

#[test]
fn a_hot_lock_of_each_kind() {
    for name in ["hot_mutex", "hot_writers", "hot_semaphore", "hot_spinlock"] {
        predicts(name, &Shape::threads(16).with(Sections, 640), HOT_LOCK);
    }
}

#[test]
fn readers_share_their_lock() {
    predicts("readers", &Shape::threads(16).with(SharedSections, 640), [640.0, 40.0]);
}

#[test]
fn uneven_barriers() {
    predicts("barriers", &Shape::threads(16).with_arrivals(48 * 16), UNEVEN_BARRIERS);
}

#[test]
fn a_barrier_made_of_a_condition() {
    // Each thread leaves the mutex to wait, and then takes it again.
    let shape = Shape::threads(16).with_arrivals(24 * 16).with(Sections, 2 * 24 * 16);
    predicts("own_barriers", &shape, UNEVEN_BARRIERS);
}

#[test]
fn a_pipeline_of_semaphores() {
    predicts("pipeline", &Shape::threads(1).with(Signals, 100).with(Waits, 100), [300.0, 201.0]);
}

#[test]
fn a_countdown_that_is_polled() {
    // Each worker takes the mutex once. The main thread takes it at first, and after each of three waits.
    let shape = Shape::threads(16).with(Sleeps, 16).with(Sections, 16 + 4);
    // The main thread waits for the last worker's signal, and for the fifteen workers before it.
    let shape = shape.with(Signals, 16).with(Waits, 2).with_any(ThreadJoins, INFERRED_JOINS);
    predicts("countdown", &shape, [211.0, 61.0]);
}

#[test]
fn sleeps_need_no_core() {
    predicts("sleeps", &Shape::threads(4).with(Sleeps, 4), [160.0, 100.0]);
}

#[test]
fn spinning_is_not_work() {
    predicts("yields", &Shape::threads(1).with(Sleeps, 1), [200.0, 200.0]);
}

#[test]
fn child_processes() {
    predicts("processes", &Shape::threads(4), [250.0, 100.0]);
}

#[test]
fn cancellation_and_failures_are_as_they_were() {
    // Once a mutex has guarded a condition, a section that neither waits nor wakes is part of a countdown.
    predicts("cancels", &Shape::threads(1).with(Sections, 2).with(Signals, 1), [50.0, 50.0]);
}

#[test]
fn a_killed_program_leaves_its_work() {
    let sandbox = sandbox();
    let recording = sandbox.record_tasks(&["./threads", "killed"]);
    assert_eq!(recording.run.status, 137);
    recording.assert_shape(&Shape::default());
    let answer = sandbox.output_of(&[binary(), "sim", RECORDING, "--json"]);
    let work =
        serde_json::from_str::<serde_json::Value>(&answer).unwrap()["work_s"].as_f64().unwrap();
    assert!((0.2..0.41).contains(&work), "{answer}");
    assert_contains(&answer, &["killed"]);
}

#[test]
fn the_program_believes_in_the_cores_that_it_is_told_of() {
    let sandbox = sandbox();
    let command = ["./threads", "counts"];
    let told = sandbox.costscope(&["tasks", "--cores=100", "sh", "-c", "./threads counts"]);
    assert_eq!(told.stdout, "100 100 100 100 100\ncounts done\n", "{told:?}");
    let untold = sandbox.costscope(&[&["tasks"], &command[..]].concat());
    assert_eq!(untold.stdout, sandbox.run(&command).stdout);
    assert_contains(&untold.stderr, &["--cores N"]);
}

#[test]
fn cpp_is_placed_in_the_programs_own_lines() {
    let sandbox = Sandbox::new();
    for flag in ["-O0", "-O2"] {
        let program = sandbox.build_as("standard", "tasks/standard.cpp", &[flag]);
        let shape = Shape::threads(16).with(Sections, 640);
        for recording in sandbox.assert_prediction(&[&program, "hot_mutex"], &shape, HOT_LOCK) {
            let locks = recording.lines_of(|it| matches!(it, Action::Lock(..)));
            assert_eq!(locks, ["std::lock_guard<std::mutex> guard(mutex);"]);
            let spawns = recording.lines_of(|it| matches!(it, Action::Spawn(_)));
            assert_contains(&spawns.concat(), &["emplace_back"]);
        }
    }
    let shape = Shape::threads(1).with(Signals, 1).with(Waits, 1);
    sandbox.assert_prediction(&["./standard", "futures"], &shape, [200.0, 160.0]);
}

#[test]
fn sites_without_debug_info_come_with_advice() {
    let sandbox = sandbox();
    let has_advice = || {
        sandbox.record_tasks(&["./threads", "amdahl"]);
        sandbox.text(&["sim", RECORDING]).contains("have no debug info")
    };
    assert!(!has_advice());
    sandbox.output_of(&["strip", "threads"]);
    assert!(has_advice());
}
