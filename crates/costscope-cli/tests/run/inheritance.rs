//! The program inherits just what it would have without the profiler.

use crate::support::{Job, Sandbox, assert_contains, binary, scenario};

/// Compares what the program finds after a shell has run `setup`.
#[track_caller]
fn assert_unchanged_after(setup: &str, seen: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.build_as("libwork.so", "library.c", &["-shared", "-fPIC"]);
    let program = sandbox.build("inheritance.c", &[]);
    let launcher = ["sh", "-c", &format!("{setup} \"$@\""), "sh"];
    let recording = sandbox.profile_through(&launcher, &[], &[&program, "everything"]);
    assert_contains(&recording.run.stdout, seen);
    assert_eq!(recording.entries("main;everything;signals"), 1);
}

#[test]
fn variables_keep_their_order() {
    assert_unchanged_after("exec env -i Z=1 A= M=a=b", &["Z=1\nA=\nM=a=b\n0 open"]);
}

#[test]
fn the_users_own_preload_is_kept() {
    assert_unchanged_after("exec env LD_PRELOAD=./libwork.so", &["LD_PRELOAD=./libwork.so\n"]);
}

#[test]
fn the_users_own_preload_is_loaded_and_profiled() {
    let sandbox = Sandbox::new();
    sandbox.build_as("libwork.so", "library.c", &["-shared", "-fPIC"]);
    let recording = sandbox.profile_through(&["env", "LD_PRELOAD=./libwork.so"], &[], &["true"]);
    assert_eq!(recording.entries("library_constructor;library_setup"), 1);
}

#[test]
fn open_descriptors_stay_open() {
    assert_unchanged_after("exec 3</dev/null 7>/dev/null", &["3 open", "7 open"]);
}

#[test]
fn a_closed_standard_input_stays_closed() {
    assert_unchanged_after("exec <&-", &["next 0\n"]);
}

#[test]
fn limits_and_umask_are_unchanged() {
    assert_unchanged_after("ulimit -Sn 50; ulimit -Sf 100; umask 27; exec", &["\n50 ", "umask 27"]);
}

#[test]
fn blocked_and_ignored_signals_stay_so() {
    assert_unchanged_after("exec ./inheritance", &["\n13: 0 0x1 1\n", "\n64: 0 0x1 1\n"]);
}

#[test]
fn threads_and_new_images_inherit_the_programs_view_of_signals() {
    let recording = scenario("inheritance.c", "in_descendants");
    assert_eq!(recording.run.stdout.matches("\n64: 0 0x1 1\n").count(), 2);
}

#[test]
fn a_limit_on_address_space_leaves_room_for_the_program() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("inheritance.c", &[]);
    let launcher = ["sh", "-c", "ulimit -v 500000; exec \"$@\"", "sh"];
    let recording = sandbox.profile_through(&launcher, &[], &[&program, "large_allocation"]);
    assert_eq!(recording.allocated("large_allocation"), (200 << 20, 1));
}

#[test]
fn a_program_may_start_with_a_small_stack() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("endings.c", &[]);
    // The environment lies on the stack too.
    let script = "ulimit -s 48; exec \"$0\" exit_handler";
    let recording = sandbox.profile(&["--heap"], &["env", "-i", "/bin/sh", "-c", script, &program]);
    assert_eq!((recording.run.status, recording.entries("farewell")), (0, 1));
}

#[test]
fn a_list_of_a_programs_libraries_does_not_have_the_runtime() {
    let script = "(ldd /bin/sh; /lib64/ld-linux-x86-64.so.2 --list /bin/sh) | cut -d '(' -f 1";
    let listed = Sandbox::new().profile(&[], &["sh", "-c", script]).run.stdout;
    assert_eq!(listed.matches("libc.so.6 =>").count(), 2);
}

#[test]
fn standard_streams_pass_through() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.start_recording(&["--quiet"], &["sh", "-c", "cat; echo aside >&2"]);
    job.send("hello\n");
    job.expect_line("hello");
    let run = job.finish();
    assert_eq!((run.status, &*run.stdout, &*run.stderr), (0, "", "aside\n"));
}

#[test]
fn a_reader_sees_the_end_when_the_program_closes_its_output() {
    let script = r#""$0" run -q sh -c 'exec >&-; read line' | (cat; echo ended)"#;
    let sandbox = Sandbox::new();
    let job = Job::start(sandbox.command(&["sh", "-c", script, binary()]));
    job.expect_line("ended");
    assert_eq!(job.finish().status, 0);
}

#[test]
fn arguments_arrive_untouched() {
    let command = ["printf", "[%s]", "-o", "", "--", "two words", "--help", "é\n"];
    let recording = Sandbox::new().profile(&[], &command);
    assert_eq!(recording.profile.run.command, command);
}

#[test]
fn a_limit_on_file_size_does_not_stop_the_recording() {
    let sandbox = Sandbox::new();
    let launcher = ["sh", "-c", "ulimit -f 200000; exec \"$@\"", "sh"];
    sandbox.profile_through(&launcher, &[], &[&sandbox.build_app(&[])]).assert_app_counts();
}
