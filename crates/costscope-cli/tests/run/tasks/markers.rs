//! Rust's threads, and the markers of the crate and the header.

use crate::support::tasks::Part::*;
use crate::support::tasks::{HOT_LOCK, INFERRED_JOINS, SERIAL_AND_SHARED, Shape, UNEVEN_BARRIERS};
use crate::support::{Recording, Sandbox, assert_contains};
use costscope_model::tasks::Action;
use std::sync::LazyLock;

static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| Sandbox::annotated_bytes("sparks.rs"));

#[track_caller]
fn predicts(name: &str, shape: &Shape, milliseconds: [f64; 2]) -> Vec<Recording> {
    Sandbox::with_program("sparks", &PROGRAM).assert_prediction(
        &["./sparks", name],
        shape,
        milliseconds,
    )
}

/// Sparks on rayon's sixteen threads, of which those that are asleep by the end count as joined.
fn on_rayon(sparks: Shape) -> Shape {
    // A worker may fall asleep before the first job comes, and is then woken.
    let shape = sparks.with_up_to(Signals, 64).with_up_to(Waits, 64);
    shape.with(Threads, 16).with_any(ThreadJoins, 0..=16).with_library_sections_and(0)
}

fn sparks_with(recording: &Recording, priority: u32, bytes: u64) -> usize {
    let is_it = |action| matches!(action, Action::Spawn(it) if (it.priority, it.data_bytes) == (priority, bytes));
    recording.steps().filter(|step| is_it(step.action)).count()
}

#[test]
fn serial_code_tries_a_parallel_version() {
    for recording in
        predicts("serial", &Shape::sparks(64).with_library_sections_and(0), SERIAL_AND_SHARED)
    {
        assert_eq!(sparks_with(&recording, 7, 4096), 64);
        assert_contains(
            &recording.lines_of(|it| matches!(it, Action::Spawn(_))).concat(),
            &["Spark::named(\"row\")"],
        );
    }
}

#[test]
fn sparks_in_c() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_annotated("sparks.c", &[]);
    for recording in sandbox.assert_prediction(&[&program], &Shape::sparks(4), [200.0, 80.0]) {
        assert_eq!(sparks_with(&recording, 3, 512), 4);
    }
    sandbox.output_of(&[
        &sandbox.build_annotated("sparks.c", &["-DCOSTSCOPE_OFF", "-Wall", "-Werror"])
    ]);
}

#[test]
fn rayons_join_and_scope() {
    predicts("joins", &on_rayon(Shape::sparks(255)), SERIAL_AND_SHARED);
    // A scope's jobs are not joined. Each signals one event, which the scope waits for.
    let jobs = 16 + 16 * 16;
    let scope = Shape::default().with(Sparks, jobs).with(Signals, jobs).with(Waits, 1);
    predicts("scoped", &on_rayon(scope), SERIAL_AND_SHARED);
}

#[test]
fn rayons_iterators() {
    predicts("indexed", &on_rayon(Shape::sparks(255)), SERIAL_AND_SHARED);
    // Each of the 256 items is joined. The 127 pieces that `flat_map` splits further give no result to join.
    let pieces = Shape::sparks(256).with(Sparks, 256 + 127);
    predicts("unindexed", &on_rayon(pieces), SERIAL_AND_SHARED);
}

#[test]
fn a_pool_of_the_programs_own() {
    let shape =
        Shape::sparks(64).with(Threads, 1).with(ThreadJoins, 1).with_library_sections_and(0);
    predicts("own_pool", &shape, SERIAL_AND_SHARED);
}

#[test]
fn scoped_threads() {
    // The last thread wakes the scope.
    let shape = Shape::threads(16).with(Signals, 1).with(Waits, 1);
    let shape = shape.with_any(ThreadJoins, INFERRED_JOINS).with_library_sections_and(0);
    for recording in predicts("threads", &shape, SERIAL_AND_SHARED) {
        assert_contains(
            &recording.lines_of(|it| matches!(it, Action::Spawn(_))).concat(),
            &["scope.spawn("],
        );
    }
}

#[test]
fn a_barrier_made_of_futexes() {
    // A thread that is preempted on its way to the futex may find the round over, and then never waits.
    let arrivals = 48 * 15..=48 * 16;
    // An arrival signals the last one, and may also count down under the barrier's mutex.
    let shape =
        Shape::threads(16).with_any(Signals, 48 * 15..=2 * 48 * 16).with_any(Waits, arrivals);
    // Each arrival takes the barrier's mutex, and each that has waited takes it again.
    let shape = shape.with_library_sections_and(0).with_any(Sections, 48 * 16..=2 * 48 * 16 + 160);
    predicts("barriers", &shape, UNEVEN_BARRIERS);
}

#[test]
fn a_lock_that_is_marked() {
    let shape = Shape::threads(16).with_library_sections_and(640);
    for recording in predicts("locks", &shape, HOT_LOCK) {
        assert_eq!(recording.sections_of_hottest_lock(), 640);
    }
}
