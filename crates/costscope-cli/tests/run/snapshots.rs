//! A program does not notice its snapshots, and whatever it does, they give no false leak.

use crate::support::{Job, RECORDING, Recording, Sandbox, assert_contains, binary, wait_until};
use costscope_model::{Census, Live, Measure, Occasion};
use rustix::process::Signal;
use std::time::Duration;

const OFTEN: &[&str] = &["--retainers", "-i", "0.005"];

fn walks(recording: &Recording) -> impl Iterator<Item = &Census> {
    recording.profile.heap.censuses.iter().filter(|census| census.walk.is_some())
}

fn is_complete(census: &Census) -> bool {
    census.walk.as_ref().is_some_and(|walk| walk.threads_not_stopped == 0)
}

/// Lets a scenario repeat through timed censuses and two that are certain, then ends its input.
#[track_caller]
fn repeat(sandbox: &Sandbox, program: &str, name: &str) -> Recording {
    repeat_with(sandbox, &[], program, name)
}

#[track_caller]
fn repeat_with(sandbox: &Sandbox, options: &[&str], program: &str, name: &str) -> Recording {
    /// Longer than the timeouts in `undisturbed.c`. Less time would only try fewer interleavings.
    const EXPOSURE: Duration = Duration::from_millis(400);
    let job = sandbox.start_recording(&[OFTEN, options].concat(), &[program, name]);
    job.expect_line("ready");
    // If these fail the program has ended, and its output says why.
    let first = sandbox.costscope(&["census", RECORDING]);
    std::thread::sleep(EXPOSURE);
    let second = sandbox.costscope(&["census", RECORDING]);
    let recording = sandbox.finish_recording(job);
    assert_eq!(recording.run.status, 0, "{:?}", recording.run);
    assert_eq!([first.stderr, second.stderr], ["", ""]);
    assert!(walks(&recording).count() >= 3, "{:?}", recording.run);
    recording
}

#[track_caller]
fn repeated(source: &str, name: &str) -> Recording {
    let sandbox = Sandbox::new();
    repeat(&sandbox, &sandbox.build(source, &[]), name)
}

/// The walks from the first request on, by which time the scenario has started, and before the exit.
fn running_walks(recording: &Recording) -> Vec<&Census> {
    let started = walks(recording).skip_while(|census| census.occasion != Occasion::Request);
    started.filter(|census| census.occasion != Occasion::Exit).collect()
}

/// On a busy machine a thread may miss a stop, so it is the median walk that must be complete.
#[track_caller]
fn assert_threads_were_stopped(recording: &Recording) {
    let mut complete = Vec::from_iter(running_walks(recording).into_iter().map(is_complete));
    complete.sort_unstable();
    assert!(complete[complete.len() / 2], "{complete:?}: {:?}", recording.run);
}

#[test]
fn timed_waits_are_interrupted_and_end_on_time() {
    assert_threads_were_stopped(&repeated("undisturbed.c", "restartable_waits"));
}

#[test]
fn waits_without_a_timeout_are_interrupted_and_go_on() {
    assert_threads_were_stopped(&repeated("undisturbed.c", "endless_waits"));
}

#[test]
fn a_tick_that_falls_due_during_a_stop_does_not_end_a_wait() {
    assert_threads_were_stopped(&repeated("undisturbed.c", "many_sleepers"));
}

#[test]
fn waits_that_would_start_afresh_are_left_alone() {
    let recording = repeated("undisturbed.c", "fragile_waits");
    assert_contains(&recording.run.stderr, &["roots are incomplete"]);
}

#[test]
fn waits_that_begin_during_a_stop_do_not_fail() {
    repeated("undisturbed.c", "brief_waits");
}

#[test]
fn a_write_to_a_full_pipe_is_not_cut_short() {
    repeated("undisturbed.c", "full_pipe");
}

#[test]
fn writes_to_a_busy_pipe_are_not_cut_short() {
    repeated("undisturbed.c", "busy_pipe");
}

#[test]
fn sends_and_whole_receives_on_a_busy_socket_are_not_cut_short() {
    repeated("undisturbed.c", "busy_socket");
}

#[test]
fn threads_stop_between_calls_however_rare_the_samples_are() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("undisturbed.c", &[]);
    let recording = repeat_with(&sandbox, &["-V", "0"], &program, "busy_socket");
    assert_eq!(recording.tree.total[Measure::Time], 0);
    let recording = repeat_with(&sandbox, &["-V", "0.05"], &program, "busy_socket");
    let cpu_ms = 50 * recording.tree.total[Measure::Time];
    assert!(cpu_ms <= 8 * recording.profile.elapsed_ms, "{cpu_ms} ms");
}

#[test]
fn a_program_with_busy_threads_may_exec_during_a_stop() {
    let sandbox = Sandbox::new();
    let recording = sandbox
        .profile(&["--retainers", "-i", "0.001"], &[&sandbox.build("restarts.c", &[]), "40"]);
    assert_eq!((&*recording.run.stdout, recording.profile.processes.len()), ("done\n", 41));
}

#[test]
fn the_program_meets_no_child_thread_signal_or_descriptor() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("undisturbed.c", &[]);
    let profiled = repeat(&sandbox, &program, "alone").run.stdout;
    assert_eq!(format!("ready\n{profiled}"), sandbox.output_of(&[&program, "alone"]));
}

#[test]
fn a_closed_pipe_ends_at_once_and_a_stopped_child_stays_stopped() {
    repeated("undisturbed.c", "end_of_file");
}

#[test]
fn no_signal_is_lost_doubled_or_changed() {
    assert_threads_were_stopped(&repeated("undisturbed.c", "queued_signals"));
}

/// The blocks of `leak` are found, so the walks are able to call a block unreachable.
#[track_caller]
fn assert_only_the_leak_is_unreachable(recording: &Recording) {
    for census in walks(recording) {
        let mut false_leaks = recording.leaks(census);
        false_leaks.retain(|stack| !stack.starts_with("leak/"));
        assert_eq!(false_leaks, [""; 0], "in census {} ({:?})", census.number, census.occasion);
    }
    // A stale word may keep a few of the hundred.
    let complete = running_walks(recording).into_iter().filter(|it| is_complete(it));
    let mut found =
        Vec::from_iter(complete.map(|it| recording.live_in(it, "leak", "UNREACHABLE").blocks));
    found.sort_unstable();
    assert!(
        found.get(found.len() / 2).is_some_and(|&median| median > 90),
        "{found:?}: {:?}",
        recording.run
    );
}

#[test]
fn threads_inside_the_allocator_neither_deadlock_nor_seem_to_leak() {
    // A thread inside `realloc` cannot be stopped, so here one complete walk is enough.
    assert_only_the_leak_is_unreachable(&repeated("flux.c", "hammers"));
}

#[test]
fn the_first_thread_may_end_before_the_others() {
    let recording = repeated("flux.c", "first_thread_ends");
    assert_threads_were_stopped(&recording);
    assert_only_the_leak_is_unreachable(&recording);
    let held = recording.live_in(recording.exit_census(), "payload", "stack survivor (own)");
    assert_eq!(held, Live { bytes: 100, blocks: 1 });
    assert!(recording.censuses(Occasion::Request).into_iter().any(is_complete));
    assert!(recording.exit_census().resident.is_some());
}

#[test]
fn threads_that_start_and_end_do_not_seem_to_leak() {
    let recording = repeated("flux.c", "threads");
    assert_threads_were_stopped(&recording);
    assert_only_the_leak_is_unreachable(&recording);
}

#[test]
fn libraries_that_come_and_go_with_thread_locals_do_not_seem_to_leak() {
    let sandbox = Sandbox::new();
    sandbox.build_as("libcache.so", "thread_cache.c", &["-shared", "-fPIC"]);
    let recording = repeat(&sandbox, &sandbox.build("flux.c", &[]), "libraries");
    assert_threads_were_stopped(&recording);
    assert_only_the_leak_is_unreachable(&recording);
}

#[test]
fn processes_that_fork_exec_and_exit_cost_no_walk() {
    let recording = repeated("flux.c", "processes");
    assert!(recording.profile.processes.len() > 1);
    assert_eq!(recording.profile.notes(), [""; 0]);
}

#[test]
fn no_helper_is_left_however_the_run_ends() {
    let endings: [fn(&Job); 3] =
        [|_| {}, |job| job.signal(Signal::TERM), |job| job.signal(Signal::KILL)];
    let sandbox = Sandbox::new();
    let program = sandbox.build("flux.c", &[]);
    for end in endings {
        let job = sandbox.start_recording(OFTEN, &[&program, "processes"]);
        job.expect_line("ready");
        sandbox.take_census();
        assert!(sandbox.processes().contains(&"heap-keeper\n".into()));
        end(&job);
        job.finish();
        wait_until("the helpers to end", || sandbox.processes().is_empty());
    }
}

#[test]
fn corrupt_containers_are_walked_and_every_block_is_in_one_band() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("corrupt.cpp", &[]);
    for name in ["random_bytes", "huge_lengths", "crossed_pointers", "cycles", "protected_pages"] {
        let [counted, walked] = ["--heap", "--retainers"]
            .map(|mode| sandbox.profile(&[mode, "-i", "off"], &[&program, name]));
        let census = walked.exit_census();
        assert!(walked.run.status == 0 && is_complete(census), "{name}: {:?}", walked.run);
        assert_eq!(census.total(), counted.exit_census().total(), "{name}");
        assert_contains(&sandbox.output_of(&[binary(), "why", RECORDING]), &["static all"]);
        if name == "protected_pages" {
            let held = walked.live_in(census, name, "static guarded");
            assert_eq!(held, Live { bytes: 3 * 4096 + 1111 + 2222, blocks: 3 });
        }
    }
}

#[test]
fn without_ptrace_the_roots_are_incomplete_and_nothing_is_a_leak() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("flux.c", &[]);
    let launcher = [&*program, "without_ptrace"];
    let recording = sandbox.profile_through(&launcher, OFTEN, &[&program, "leaks"]);
    assert_contains(&recording.run.stderr, &["roots are incomplete"]);
    assert!(walks(&recording).all(|census| recording.leaks(census).is_empty()));
    assert!(recording.live_in(recording.exit_census(), "leak", "UNKNOWN").blocks > 90);
    let why = sandbox.output_of(&[binary(), "why", RECORDING]);
    assert!(why.contains("UNKNOWN: ") && !why.contains("UNREACHABLE"), "{why}");
}

/// The payloads of all of a recording's frames.
fn decompressed(file: &[u8]) -> Vec<u8> {
    let (mut rest, mut payloads) = (&file[16..], Vec::new());
    while let Some((len, _)) = rest.split_first_chunk() {
        let (frame, later) = rest[8..].split_at(u32::from_le_bytes(*len) as usize);
        payloads.extend(zstd::decode_all(frame).unwrap());
        rest = later;
    }
    payloads
}

#[test]
fn a_recording_has_names_but_none_of_the_heaps_contents() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("flux.c", &[]);
    let mut job = sandbox.start_recording(OFTEN, &[&program, "keeps_a_secret"]);
    job.send("correct horse battery staple\n");
    job.expect_line("ready");
    sandbox.take_census();
    assert_eq!(job.finish().status, 0);
    let payloads = decompressed(&std::fs::read(sandbox.path(RECORDING)).unwrap());
    let text = String::from_utf8_lossy(&payloads);
    assert!(text.contains("password"), "the holder's name is missing");
    assert!(!text.contains("horse") && !text.contains("battery"));
}
