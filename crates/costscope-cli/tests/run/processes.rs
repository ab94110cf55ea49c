//! Following the whole process tree.

use crate::support::{RECORDING, Recording, Sandbox, assert_contains, binary, scenario};

#[test]
fn a_forked_child_keeps_its_stack_and_does_not_repeat_its_parents_counts() {
    let recording = scenario("processes.c", "forked");
    recording.assert_entries(
        "forked",
        &[("leaf", 3), ("child_work", 3), ("child_work;leaf", 21), ("after", 3)],
    );
    recording.assert_allocation("forked", &[("child_work", 150, 3)]);
    assert_eq!(recording.entries("main"), 1);
    assert_eq!(recording.profile.processes.len(), 4);
}

#[test]
fn a_report_can_pick_one_process() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build("processes.c", &[]), "forked"]);
    let [parent, child, ..] = &recording.profile.processes[..] else { panic!("no child") };
    assert_eq!(child.parent_pid, parent.pid);
    let folded = sandbox.export("folded", &["--by=entries", "--process", &child.pid.to_string()]);
    assert_contains(&folded, &["main;forked;child_work 1\n", "main;forked;child_work;leaf 7\n"]);
    assert_eq!(folded.lines().count(), 2, "{folded}");
}

#[test]
fn a_forked_child_is_sampled() {
    scenario("processes.c", "busy_child").assert_spun("spin");
}

#[test]
fn a_fork_that_bypasses_libc_is_followed() {
    let recording = scenario("processes.c", "raw_fork");
    recording.assert_entries(
        "raw_fork",
        &[("leaf", 1), ("after", 4_000_000), ("child_work", 1), ("child_work;leaf", 7)],
    );
    assert_eq!(recording.profile.processes.len(), 2);
}

#[test]
fn a_threaded_program_may_fork() {
    let recording = scenario("processes.c", "fork_among_threads");
    assert_eq!(recording.entries("fork_among_threads;child_work;leaf"), 350);
    assert_eq!(recording.allocated("child_work"), (2500, 50));
}

#[test]
fn vfork_leaves_the_parent_counting_and_sampled() {
    let recording = scenario("processes.c", "vforked");
    recording.assert_entries("new_image", &[("child_work", 3), ("child_work;leaf", 21)]);
    assert_eq!(recording.entries("main;vforked;after"), 3);
    recording.assert_spun("spin");
}

#[test]
fn a_child_spawned_with_a_bare_environment_is_followed_and_finds_it_bare() {
    let recording = scenario("processes.c", "spawned_bare");
    assert_eq!(recording.run.stdout, "lists_variables done\nspawned_bare done\n");
    assert_eq!(recording.entries("lists_variables;child_work;leaf"), 7);
    assert_eq!(recording.entries("main;spawned_bare;after"), 1);
}

#[test]
fn system_and_popen_are_followed() {
    scenario("processes.c", "through_shell")
        .assert_entries("new_image", &[("child_work", 2), ("child_work;leaf", 14)]);
}

#[test]
fn exec_keeps_both_images() {
    let recording = scenario("processes.c", "replaced");
    recording.assert_spun("replaced");
    assert_eq!(recording.entries("main;new_image;child_work;leaf"), 7);
    let [old, new] = &recording.profile.processes[..] else { panic!("not two images") };
    assert_eq!(old.pid, new.pid);
    assert_eq!([&old.command[1], &new.command[1]], ["replaced", "new_image"]);
}

#[test]
fn fexecve_is_followed() {
    let recording = scenario("processes.c", "replaced_by_descriptor");
    assert_eq!(recording.entries("replaced_by_descriptor;leaf"), 1);
    assert_eq!(recording.entries("lists_variables;child_work;leaf"), 7);
}

#[test]
fn recording_goes_on_after_a_failed_exec() {
    let recording = scenario("processes.c", "failed_exec");
    recording.assert_entries("failed_exec", &[("leaf", 1), ("after", 1), ("spin", 1)]);
    recording.assert_spun("spin");
}

#[test]
fn exec_is_followed_after_descriptors_directory_and_environment_are_dropped() {
    assert_eq!(
        scenario("processes.c", "closes_then_execs").entries("new_image;child_work;leaf"),
        7
    );
}

#[test]
fn a_static_child_runs_unchanged_and_is_noted() {
    let sandbox = Sandbox::new();
    sandbox.build_as("static", "processes.c", &["-static"]);
    let recording = sandbox.profile(&[], &[&sandbox.build("processes.c", &[]), "static_child"]);
    assert_eq!(recording.entries("static_child;leaf"), 1);
    assert_contains(&recording.run.stderr, &["statically linked"]);
}

#[test]
fn a_script_is_profiled_with_what_it_starts() {
    let sandbox = Sandbox::new();
    sandbox.build("processes.c", &[]);
    let script = "printf '#!/bin/sh\\n./processes new_image\\nexit 3\\n' >script; chmod +x script";
    sandbox.output_of(&["sh", "-c", script]);
    let recording = sandbox.profile(&[], &["./script"]);
    assert_eq!(recording.run.status, 3);
    let folded = sandbox.export("folded", &["--by=entries", "--process=processes"]);
    assert_contains(&folded, &["main;new_image;child_work;leaf 7\n"]);
}

#[test]
fn a_daemon_is_waited_for() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("processes.c", &[]);
    let recording = sandbox.profile(&["--linger", "inf"], &[&program, "daemonised"]);
    recording
        .assert_entries("daemonised", &[("spin", 1), ("child_work", 1), ("child_work;leaf", 7)]);
    recording.assert_spun("spin");
}

#[test]
fn a_process_that_outlives_the_recording_goes_on_and_is_noted() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("processes.c", &[]);
    let job = sandbox.start_recording(&["--linger", "0"], &[&program, "straggler"]);
    job.wait_until("the last checkpoint", || {
        Recording::try_read(&sandbox.path(RECORDING)).is_some_and(|profile| profile.exit.is_some())
    });
    let recording = sandbox.finish_recording(job);
    assert_eq!(recording.run.stdout, "straggler done\nstraggler ends\n");
    recording.assert_entries("straggler", &[("child_work", 1), ("child_work;leaf", 7)]);
    assert_contains(&recording.run.stderr, &["--linger"]);
}

#[test]
fn a_child_made_by_clone_is_followed() {
    let recording = scenario("processes.c", "cloned");
    assert_eq!(recording.entries("cloned_work;child_work;leaf"), 7);
    assert_eq!(recording.entries("main;cloned;after"), 1);
}

#[test]
fn any_thread_may_exec() {
    let recording = scenario("processes.c", "exec_in_thread");
    assert_eq!(recording.entries("exec_in_thread;execer;leaf"), 1);
    assert_eq!(recording.entries("new_image;child_work;leaf"), 7);
}

#[test]
fn a_thousand_children_are_all_kept() {
    let recording = scenario("processes.c", "many_children");
    recording.assert_entries("many_children", &[("leaf", 1000)]);
    assert_eq!(recording.profile.processes.len(), 1001);
}

#[test]
fn after_privileges_are_dropped_forks_are_followed_and_an_exec_is_followed_or_noted() {
    let recording = scenario("processes.c", "drops_privileges");
    assert_eq!(recording.entries("forked;child_work;leaf"), 21);
    let followed = recording.entries("lists_variables;child_work;leaf") == 7;
    assert!(followed || !recording.profile.notes().is_empty());
}

#[test]
fn recording_needs_none_of_the_programs_descriptors() {
    let recording = scenario("processes.c", "no_spare_descriptors");
    assert_eq!(recording.entries("forked;child_work;leaf"), 21);
    recording.assert_spun("spin");
}

#[test]
fn the_profiler_may_run_under_itself() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_app(&[]);
    let run = sandbox.record(&[], &[binary(), "run", "-o", "inner", &program]).run;
    assert_eq!((run.status, &*run.stdout), (0, "done\n"), "{}", run.stderr);
    Recording::read(&sandbox.path("inner"), run).assert_app_counts();
}
