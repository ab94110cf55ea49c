//! Unmodified programs in C and C++.

use crate::support::tasks::{HOT_LOCK, SERIAL_AND_SHARED, UNEVEN_BARRIERS};
use crate::support::{COSTSCOPE, RECORDING, Recording, Sandbox, assert_contains};
use costscope_model::tasks::Action;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_as("threads", "tasks/threads.c", &[]);
    sandbox
}

#[track_caller]
fn predicts(name: &str, milliseconds: [f64; 2]) -> Recording {
    sandbox().assert_prediction(&["./threads", name], milliseconds)
}

#[test]
fn a_serial_phase_and_threads() {
    let recording = predicts("amdahl", SERIAL_AND_SHARED);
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

#[test]
fn a_hot_lock_of_each_kind() {
    for name in ["hot_mutex", "hot_writers", "hot_semaphore", "hot_spinlock"] {
        let recording = predicts(name, HOT_LOCK);
        assert_eq!(
            recording.steps().filter(|it| matches!(it.action, Action::Lock(..))).count(),
            640
        );
    }
}

#[test]
fn readers_share_their_lock() {
    predicts("readers", [640.0, 40.0]);
}

#[test]
fn uneven_barriers() {
    predicts("barriers", UNEVEN_BARRIERS);
}

#[test]
fn a_barrier_made_of_a_condition() {
    predicts("own_barriers", UNEVEN_BARRIERS);
}

#[test]
fn a_pipeline_of_semaphores() {
    predicts("pipeline", [300.0, 201.0]);
}

#[test]
fn a_countdown_that_is_polled() {
    predicts("countdown", [211.0, 61.0]);
}

#[test]
fn sleeps_need_no_core() {
    predicts("sleeps", [160.0, 100.0]);
}

#[test]
fn spinning_is_not_work() {
    predicts("yields", [200.0, 200.0]);
}

#[test]
fn child_processes() {
    let recording = predicts("processes", [250.0, 100.0]);
    assert_eq!(recording.profile.tasks.task_count(), 5);
}

#[test]
fn cancellation_and_failures_are_as_they_were() {
    predicts("cancels", [50.0, 50.0]);
}

#[test]
fn a_killed_program_leaves_its_work() {
    let sandbox = sandbox();
    assert_eq!(sandbox.record_tasks(&["./threads", "killed"]).run.status, 137);
    let answer = sandbox.output_of(&[COSTSCOPE, "sim", RECORDING, "--json"]);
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
        let recording = sandbox.assert_prediction(&[&program, "hot_mutex"], HOT_LOCK);
        let locks = recording.lines_of(|it| matches!(it, Action::Lock(..)));
        assert_eq!(locks, ["std::lock_guard<std::mutex> guard(mutex);"]);
        let spawns = recording.lines_of(|it| matches!(it, Action::Spawn(_)));
        assert_contains(&spawns.concat(), &["emplace_back"]);
    }
    sandbox.assert_prediction(&["./standard", "futures"], [200.0, 160.0]);
}
