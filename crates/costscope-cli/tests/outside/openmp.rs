//! OpenMP programs from both compilers, recorded on one core.

use crate::support::tasks::{HOT_LOCK, SERIAL_AND_SHARED, UNEVEN_BARRIERS};
use crate::support::{Sandbox, assert_contains};

#[track_caller]
fn assert_predictions(compiler: &str) {
    let sandbox = Sandbox::new();
    let program = sandbox.build_with(compiler, "openmp", "tasks/openmp.c", &["-fopenmp"]);
    for name in ["static_loop", "dynamic_loop", "tasks", "groups"] {
        sandbox.assert_prediction(&[&program, name], SERIAL_AND_SHARED);
    }
    sandbox.assert_prediction(&[&program, "critical"], HOT_LOCK);
    sandbox.assert_prediction(&[&program, "barriers"], UNEVEN_BARRIERS);
    sandbox.assert_prediction(&["sh", "-c", "./openmp dependences; true"], [440.0, 140.0]);
    let alone = sandbox
        .assert_prediction(&["env", "OMP_NUM_THREADS=1", &program, "tasks"], SERIAL_AND_SHARED);
    assert_contains(&alone.profile.tasks.approximations.concat(), &["one thread"]);
}

#[test]
#[ignore = "needs libomp"]
fn from_gcc() {
    assert_predictions("gcc");
}

#[test]
#[ignore = "needs clang and libomp"]
fn from_clang() {
    assert_predictions("clang");
}
