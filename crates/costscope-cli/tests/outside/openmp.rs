//! OpenMP programs from both compilers, recorded on one core.

use crate::support::tasks::Part::*;
use crate::support::tasks::{HOT_LOCK, SERIAL_AND_SHARED, Shape, UNEVEN_BARRIERS};
use crate::support::{RECORDING, Sandbox, assert_contains, binary};

/// A team whose `members` make `tasks`, and arrive at barriers `arrivals` times in all.
///
/// A task signals the barrier after it. The team's parent joins the members, and waits for their last barrier.
fn team(members: usize, tasks: usize, arrivals: usize) -> Shape {
    let shape = Shape::sparks(members).with(Sparks, members + tasks).with_library_sections_and(0);
    shape.with(Signals, arrivals + tasks).with(Waits, arrivals + 1)
}

#[track_caller]
fn assert_predictions(compiler: &str) {
    let sandbox = Sandbox::new();
    let program = sandbox.build_with(compiler, "openmp", "tasks/openmp.c", &["-fopenmp"]);
    let predicts =
        |name, shape: Shape, ms| sandbox.assert_prediction(&[&program, name], &shape, ms);
    predicts("static_loop", team(16, 0, 16), SERIAL_AND_SHARED);
    predicts("dynamic_loop", team(16, 640, 16), SERIAL_AND_SHARED);
    predicts("barriers", team(16, 0, 16 * 49), UNEVEN_BARRIERS);
    for recording in predicts("critical", team(16, 0, 16).with_library_sections_and(320), HOT_LOCK)
    {
        assert_eq!(recording.sections_of_hottest_lock(), 320);
    }

    // gcc leaves out the barrier of a `single` that ends its region.
    let single_barriers = usize::from(compiler == "clang");
    let arrivals = 16 * (1 + single_barriers);
    predicts("tasks", team(16, 510, arrivals).with(SparkJoins, 16 + 510), SERIAL_AND_SHARED);

    // One more task makes the loop's tasks: half of them for clang, and all for gcc.
    // The task with `if (0)` is joined at once.
    let groups = team(16, 256 + 2, arrivals).with(Waits, arrivals + 2);
    // For clang each signals the group too. For gcc their maker does, once it has joined them.
    let groups = match compiler {
        "clang" => groups.with(SparkJoins, 16 + 1).with(Signals, arrivals + 2 * 257 + 1),
        _ => groups.with(SparkJoins, 16 + 1 + 256).with(Signals, arrivals + 258 + 1),
    };
    predicts("groups", groups, SERIAL_AND_SHARED);

    // Each task signals its own end too. The 80 links need the first task, and all but four need the link
    // before them. The last task needs all the others.
    let chains = team(16, 82, arrivals).with(Signals, arrivals + 2 * 82).with(Needs, 80 + 76 + 81);
    let chains = chains.with(Threads, 1).with(ThreadJoins, 1);
    sandbox.assert_prediction(&["sh", "-c", "./openmp dependences; true"], &chains, [440.0, 140.0]);

    // A team of one has no barrier at its end.
    let alone = team(1, 510, single_barriers).with(SparkJoins, 1 + 510);
    let command = ["env", "OMP_NUM_THREADS=1", &program, "tasks"];
    for recording in sandbox.assert_prediction(&command, &alone, SERIAL_AND_SHARED) {
        assert_contains(&recording.profile.tasks.approximations.concat(), &["one thread"]);
    }
}

#[test]
#[ignore = "needs gcc"]
fn from_gcc() {
    assert_predictions("gcc");
}

#[test]
#[ignore = "needs clang and libomp"]
fn from_clang() {
    assert_predictions("clang");
}

#[test]
#[ignore = "needs gcc 11 or later"]
fn a_program_from_gcc_keeps_its_runtime_and_its_results() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_with("gcc", "features", "tasks/openmp_features.c", &["-fopenmp"]);
    for threads in ["OMP_NUM_THREADS=1", "OMP_NUM_THREADS=4"] {
        let recorder = ["env", threads, binary(), "tasks", "-o", RECORDING, &program];
        assert_eq!(sandbox.output_of(&recorder), sandbox.output_of(&["env", threads, &program]));
        let simulated = sandbox.costscope(&["sim", RECORDING]);
        assert!(simulated.status == 0 && !simulated.stdout.contains("let past"), "{simulated:?}");
    }
}
