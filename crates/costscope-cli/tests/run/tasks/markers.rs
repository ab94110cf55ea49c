//! Rust's threads, and the markers of the crate and the header.

use crate::support::tasks::{HOT_LOCK, SERIAL_AND_SHARED, UNEVEN_BARRIERS};
use crate::support::{Recording, Sandbox, assert_contains};
use costscope_model::tasks::Action;
use std::sync::LazyLock;

static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| Sandbox::annotated_bytes("sparks.rs"));

#[track_caller]
fn predicts(name: &str, milliseconds: [f64; 2]) -> Recording {
    Sandbox::with_program("sparks", &PROGRAM).assert_prediction(&["./sparks", name], milliseconds)
}

fn sparks_with(recording: &Recording, priority: u32, bytes: u64) -> usize {
    let is_it = |action| matches!(action, Action::Spawn(it) if (it.priority, it.data_bytes) == (priority, bytes));
    recording.steps().filter(|step| is_it(step.action)).count()
}

#[test]
fn serial_code_tries_a_parallel_version() {
    let recording = predicts("serial", SERIAL_AND_SHARED);
    assert_eq!(sparks_with(&recording, 7, 4096), 64);
    assert_contains(
        &recording.lines_of(|it| matches!(it, Action::Spawn(_))).concat(),
        &["Spark::named(\"row\")"],
    );
}

#[test]
fn sparks_in_c() {
    let sandbox = Sandbox::new();
    let recording =
        sandbox.assert_prediction(&[&sandbox.build_annotated("sparks.c", &[])], [200.0, 80.0]);
    assert_eq!(sparks_with(&recording, 3, 512), 4);
    sandbox.output_of(&[
        &sandbox.build_annotated("sparks.c", &["-DCOSTSCOPE_OFF", "-Wall", "-Werror"])
    ]);
}

#[test]
fn rayons_join_and_scope() {
    predicts("joins", SERIAL_AND_SHARED);
    predicts("scoped", SERIAL_AND_SHARED);
}

#[test]
fn rayons_iterators() {
    predicts("indexed", SERIAL_AND_SHARED);
    predicts("unindexed", SERIAL_AND_SHARED);
}

#[test]
fn a_pool_of_the_programs_own() {
    predicts("own_pool", SERIAL_AND_SHARED);
}

#[test]
fn scoped_threads() {
    let recording = predicts("threads", SERIAL_AND_SHARED);
    assert_contains(
        &recording.lines_of(|it| matches!(it, Action::Spawn(_))).concat(),
        &["scope.spawn("],
    );
}

#[test]
fn a_barrier_made_of_futexes() {
    predicts("barriers", UNEVEN_BARRIERS);
}

#[test]
fn a_lock_that_is_marked() {
    predicts("locks", HOT_LOCK);
}
