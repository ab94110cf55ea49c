//! What is left when the program dies, or the recorder dies, stalls or cannot write.

use super::built;
use crate::support::trace::{TINY_BUFFER, Traced};
use crate::support::{Finished, Job, RECORDING, Recording, Sandbox, assert_contains, binary};
use costscope_model::Event;
use costscope_text::with_commas;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use std::fs;

/// Entries and exits in the scenario `in_steps`, when all calls return.
const EVENTS_IN_STEPS: u64 = 2 * (5 + 101 * 1001);

#[test]
fn every_event_up_to_the_last_is_kept() {
    let (sandbox, program) = built("endings.c", &[]);
    for (ending, status) in [("kill", 137), ("abort", 134), ("segfault", 139), ("_exit", 42)] {
        let traced = sandbox.trace(&[], &[&program, "ends", ending]);
        assert_eq!(traced.run.status, status);
        traced.assert_calls(&["main(ends(work(leaf*1000) last(after)?)?)?"]);
    }
    let traced = sandbox.trace(&[], &[&program, "ends", "exit"]);
    traced.assert_calls(&["main(ends(work(leaf*1000) last(after farewell(leaf))?)?)?"]);
}

fn start_when_ready(sandbox: &Sandbox, options: &[&str], command: &[&str]) -> Job {
    let job = sandbox.start_tracing(options, command);
    job.expect_line("ready");
    job
}

#[test]
fn a_running_trace_is_brought_up_to_date_and_ctrl_c_completes_it() {
    let (sandbox, program) = built("endings.c", &[]);
    let job = start_when_ready(&sandbox, &[], &[&program, "in_steps"]);
    assert_eq!(sandbox.folded("entries", &[])["main;in_steps;work;leaf"], 1000);
    job.signal_group(Signal::INT);
    let traced = sandbox.finish_tracing(job);
    assert_eq!(traced.run.status, 130);
    traced.assert_calls(&["main(in_steps(work(leaf*1000))?)?"]);
}

#[test]
fn if_the_recorder_is_killed_the_program_goes_on_and_the_file_opens() {
    let (sandbox, program) = built("endings.c", &[]);
    let job = start_when_ready(&sandbox, TINY_BUFFER, &[&program, "in_steps"]);
    job.wait_until("the work to reach the file unasked", || {
        Recording::try_read(&sandbox.path(RECORDING)).is_some()
            && sandbox.read_trace(RECORDING, Finished::default()).entries("leaf") == 1000
    });
    job.signal(Signal::KILL);
    let run = job.finish();
    assert_eq!((run.status, &*run.stdout), (137, "going\nmade\nin_steps done\n"));
    assert_eq!(sandbox.folded("entries", &[])["main;in_steps;work;leaf"], 1000);
    assert_contains(&sandbox.report(&[]), &["(Partial)"]);
}

/// Whether all threads of a process are in this state.
fn is_in_state(pid: &str, state: char) -> bool {
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().all(|task| {
        let stat = fs::read_to_string(task.unwrap().path().join("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(state))
    })
}

/// Lets the scenario `in_steps` start on its batch, with a small buffer and a stopped recorder.
fn stall(sandbox: &Sandbox, options: &[&str], command: &[&str]) -> Job {
    let mut job = start_when_ready(sandbox, &[TINY_BUFFER, options].concat(), command);
    job.signal(Signal::STOP);
    job.wait_until("the recorder to stop", || is_in_state(&job.id().to_string(), 'T'));
    job.send("\n");
    job.expect_line("going");
    job
}

fn wait_for_program(sandbox: &Sandbox, job: &Job, state: char) {
    let pid = fs::read_to_string(sandbox.path("pid")).unwrap();
    job.wait_until("the program to come to rest", || is_in_state(&pid, state));
}

#[test]
fn a_thread_waits_for_a_stalled_recorder() {
    let (sandbox, program) = built("endings.c", &[]);
    let job = stall(&sandbox, &[], &[&program, "in_steps"]);
    wait_for_program(&sandbox, &job, 'S');
    job.signal(Signal::CONT);
    let calls = "main(in_steps(work(leaf*1000) batch(work(leaf*1000)*100) last(after)))";
    sandbox.finish_tracing(job).assert_calls(&[calls]);
}

#[test]
fn a_waiting_thread_goes_on_when_the_recorder_is_killed() {
    let (sandbox, program) = built("endings.c", &[]);
    let job = stall(&sandbox, &[], &[&program, "in_steps"]);
    wait_for_program(&sandbox, &job, 'S');
    job.signal(Signal::KILL);
    assert_eq!(job.finish().stdout, "made\nin_steps done\n");
}

#[track_caller]
fn assert_losses_add_up(sandbox: &Sandbox, traced: &Traced, events: u64) {
    let (mut kept, mut lost) = (0, 0);
    for event in traced.events() {
        match event {
            Event::Enter(_) | Event::Return => kept += 1,
            Event::Lost(events) => lost += events,
            Event::Cut => {}
            _ => panic!("only whole calls may be lost"),
        }
    }
    assert!(lost > events * 9 / 10, "{lost}");
    assert_eq!(kept + lost, events, "{:?}", traced.outlines());
    assert_contains(&traced.run.stderr, &[&format!("{} events were dropped", with_commas(lost))]);
    assert_contains(&sandbox.output_of(&[binary(), "replay", RECORDING]), &["events dropped */"]);
    let real =
        ["work;leaf", "batch;work;leaf", "last;after"].map(|it| format!("main;in_steps;{it}"));
    for stack in sandbox.folded("entries", &[]).keys() {
        assert!(real.iter().any(|real| real.starts_with(stack)), "{stack}");
    }
}

#[test]
fn dropped_and_kept_events_add_up() {
    let (sandbox, program) = built("endings.c", &[]);
    let job = stall(&sandbox, &["--drop"], &[&program, "in_steps"]);
    job.expect_line("made");
    job.signal(Signal::CONT);
    let traced = sandbox.finish_tracing(job);
    assert_eq!((traced.run.status, &*traced.run.stdout), (0, "in_steps done\n"));
    assert_losses_add_up(&sandbox, &traced, EVENTS_IN_STEPS);
    assert!(traced.events().all(|event| event != Event::Cut));
}

#[test]
fn drops_are_counted_when_the_program_is_killed_with_a_full_buffer() {
    let (sandbox, program) = built("endings.c", &[]);
    let mut job = stall(&sandbox, &["--drop"], &[&program, "in_steps", "kill"]);
    job.expect_line("made");
    job.send("\n");
    wait_for_program(&sandbox, &job, 'Z');
    job.signal(Signal::CONT);
    let traced = sandbox.finish_tracing(job);
    assert_losses_add_up(&sandbox, &traced, EVENTS_IN_STEPS - 3);
    assert_eq!(traced.entries("last"), 1);
}

#[test]
fn on_a_full_disk_the_program_goes_on() {
    let (sandbox, program) = built("endings.c", &[]);
    let run = sandbox.costscope(&["trace", "-o", "/dev/full", &program, "in_steps", "_exit"]);
    assert_eq!(run.status, 42, "{run:?}");
    assert_contains(&run.stderr, &["/dev/full", "No space left"]);
    assert!(!run.stderr.contains("costscope report /dev/full"), "{}", run.stderr);
}

#[test]
fn events_that_do_not_fit_on_the_disk_are_counted() {
    let (sandbox, program) = built("endings.c", &[]);
    let job = start_when_ready(&sandbox, &[], &[&program, "in_steps"]);
    assert_eq!(sandbox.folded("entries", &[])["main;in_steps;work;leaf"], 1000);
    // A limit from the start would also apply to the shared memory.
    let room = sandbox.path(RECORDING).metadata().unwrap().len() + 500;
    let limit = Rlimit { current: Some(room), maximum: Some(room) };
    let recorder = Pid::from_raw(job.id() as i32);
    prlimit(recorder, Resource::Fsize, limit).unwrap();
    let traced = sandbox.finish_tracing(job);
    assert_eq!((traced.run.status, &*traced.run.stdout), (0, "going\nmade\nin_steps done\n"));
    let unwritten = with_commas(EVENTS_IN_STEPS - traced.profile.trace.events());
    let parts = ["File too large", &format!(" {unwritten} events could not be written")];
    assert_contains(&traced.run.stderr, &parts);
    assert_eq!(sandbox.folded("entries", &[])["main;in_steps;work;leaf"], 1000);
}
