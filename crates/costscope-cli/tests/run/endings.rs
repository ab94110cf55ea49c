//! However the program or the recorder ends, a profile is left.

use crate::support::{Job, RECORDING, Recording, Sandbox, assert_contains, binary, scenario};
use costscope_model::Exit;
use rustix::process::Signal;

#[track_caller]
fn assert_work_is_counted(recording: &Recording) {
    recording.assert_entries("work", &[("leaf", 1000)]);
    assert_eq!(recording.allocated("work"), (100, 1));
}

#[track_caller]
fn assert_complete_after(name: &str, exit: Exit) {
    let sandbox = Sandbox::new();
    let without_core_dumps = ["sh", "-c", "ulimit -c 0; ulimit -s 8192; exec \"$@\"", "sh"];
    let program = sandbox.build("endings.c", &[]);
    let recording = sandbox.profile_through(&without_core_dumps, &[], &[&program, name]);
    assert_eq!(recording.profile.exit, Some(exit));
    assert_work_is_counted(&recording);
    recording.assert_spun("spin");
}

#[test]
fn sigkill_leaves_a_complete_profile() {
    assert_complete_after("killed", Exit::Signal(9));
}

#[test]
fn a_crash_leaves_a_complete_profile() {
    assert_complete_after("crashes", Exit::Signal(11));
}

#[test]
fn a_stack_overflow_leaves_a_complete_profile() {
    assert_complete_after("overflows_stack", Exit::Signal(11));
}

#[test]
fn abort_leaves_a_complete_profile() {
    assert_complete_after("aborts", Exit::Signal(6));
}

#[test]
fn underscore_exit_leaves_a_complete_profile() {
    assert_complete_after("exits_at_once", Exit::Code(42));
}

#[test]
fn exit_handlers_are_counted() {
    assert_eq!(scenario("endings.c", "exit_handler").entries("exit_handler;farewell;leaf"), 1);
}

fn start_when_ready(sandbox: &Sandbox, name: &str) -> Job {
    let job = sandbox.start_recording(&[], &[&sandbox.build("endings.c", &[]), name]);
    job.expect_line("ready");
    job
}

#[test]
fn ctrl_c_ends_the_program_and_leaves_a_complete_profile() {
    let sandbox = Sandbox::new();
    let job = start_when_ready(&sandbox, "waits");
    job.signal_group(Signal::INT);
    let recording = sandbox.finish_recording(job);
    assert_eq!((recording.run.status, recording.profile.exit), (130, Some(Exit::Signal(2))));
    assert_work_is_counted(&recording);
    assert_contains(&recording.run.stderr, &["killed by signal 2", "costscope report"]);
}

/// The recorder takes signals in order, so a second SIGINT would arrive before the SIGTERM.
#[track_caller]
fn assert_delivered_once(send: fn(&Job, Signal)) {
    let sandbox = Sandbox::new();
    let job = start_when_ready(&sandbox, "handles_interrupts");
    send(&job, Signal::INT);
    job.expect_line("interrupted");
    job.signal(Signal::TERM);
    let recording = sandbox.finish_recording(job);
    assert_eq!((recording.run.status, &*recording.run.stdout), (0, ""));
    recording.assert_entries("handles_interrupts", &[("interrupted", 1), ("terminated", 1)]);
}

#[test]
fn ctrl_c_is_delivered_once() {
    assert_delivered_once(Job::signal_group);
}

#[test]
fn a_signal_to_the_recorder_alone_is_passed_on() {
    assert_delivered_once(Job::signal);
}

#[test]
fn if_the_recorder_is_killed_the_program_goes_on_and_the_file_opens() {
    let sandbox = Sandbox::new();
    let job = start_when_ready(&sandbox, "waits");
    job.wait_until("a checkpoint with the work in it", || {
        Recording::try_read(&sandbox.path(RECORDING))
            .is_some_and(|profile| profile.counts.values().any(|counts| counts.bytes == 100))
    });
    job.signal(Signal::KILL);
    let recording = sandbox.finish_recording(job);
    assert_eq!((recording.run.status, &*recording.run.stdout), (137, "waits done\n"));
    assert_eq!(recording.profile.exit, None);
    assert_work_is_counted(&recording);
    assert_contains(&sandbox.report(&[]), &["(Partial)", "work"]);
}

#[test]
fn after_the_recorder_is_killed_programs_still_start_and_load_libraries() {
    let sandbox = Sandbox::new();
    sandbox.build_as("libfirst.so", "library.c", &["-shared", "-fPIC"]);
    sandbox.build("loading.c", &[]);
    let script = "echo ready; read line; ./loading reloads; exec ./loading reloads";
    let job = sandbox.start_recording(&[], &["sh", "-c", script]);
    job.expect_line("ready");
    job.signal(Signal::KILL);
    let run = job.finish();
    assert_eq!((&*run.stdout, &*run.stderr), ("reloads done\nreloads done\n", ""));
}

#[test]
fn on_a_full_disk_the_program_goes_on_and_the_profile_is_saved_elsewhere() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("endings.c", &[]);
    let run = sandbox.run(&[binary(), "run", "-o", "/dev/full", &program, "exits_at_once"]);
    assert_eq!(run.status, 42);
    assert_contains(&run.stderr, &["/dev/full", "No space left"]);
    let elsewhere =
        run.stderr.trim_end().rsplit_once("costscope report --own ").unwrap().1.to_owned();
    assert_work_is_counted(&Recording::read(elsewhere.as_ref(), run));
}

#[test]
fn real_time_signals_reach_the_program_and_spare_the_recorder() {
    assert_eq!(scenario("endings.c", "signals_own_group").entries("notified"), 1);
}
