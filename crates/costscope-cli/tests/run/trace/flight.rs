//! The flight recorder keeps the latest events, and writes them when they are wanted.

use super::built;
use crate::support::trace::Traced;
use crate::support::{Finished, RECORDING, Sandbox, assert_contains, binary};
use costscope_model::Event::{Enter, Resume};
use costscope_text::with_commas;

const FLIGHT: &[&str] = &["--flight", "0.125"];
const TOSSES: u64 = 320_000;

/// The outlines without the random calls inside `tosses`.
fn without_tosses(mut traced: Traced) -> Vec<String> {
    for mut events in std::mem::take(&mut traced.threads) {
        let mut is_in_toss = false;
        events.retain(|&(_, event)| {
            let is_toss =
                matches!(event, Enter(it) | Resume(it) if traced.label(it).starts_with("face_"));
            !(std::mem::replace(&mut is_in_toss, is_toss) || is_toss)
        });
        traced.threads.push(events);
    }
    traced.outlines()
}

#[track_caller]
fn assert_size(sandbox: &Sandbox, saves: u64) {
    const TABLES: u64 = 4 << 10;
    let len = sandbox.path(RECORDING).metadata().unwrap().len();
    assert!((saves * (32 << 10)..saves * (128 << 10) + TABLES).contains(&len), "{len} bytes");
}

#[test]
fn the_end_is_kept_with_the_calls_that_were_open() {
    let (sandbox, program) = built("endings.c", &[]);
    for (ending, exits, expected) in [
        ("return", 3, "^main(^long_run(^tosses last(after)))"),
        ("segfault", 0, "^main(^long_run(^tosses last(after)?)?)?"),
    ] {
        let traced = sandbox.trace(FLIGHT, &[&program, "long_run", ending]);
        assert_size(&sandbox, 1);
        let gone = 2 * TOSSES + 11 + exits - traced.profile.trace.events();
        let note = format!(" {} events are not in the file", with_commas(gone));
        assert_contains(&traced.run.stderr, &[&note]);
        assert_eq!(without_tosses(traced), [expected]);
    }
    let replay = sandbox.output_of(&[binary(), "replay", RECORDING, "--depth", "3"]);
    assert_contains(&replay, &["tosses() { /* began earlier */", "} /* last, still running */"]);
}

#[test]
fn a_crash_shows_where_a_quiet_thread_was() {
    let (sandbox, program) = built("endings.c", &[]);
    let job = sandbox.start_tracing(FLIGHT, &[&program, "waits_for_worker", "kill"]);
    job.expect_line("ready");
    // The main thread's last event is behind it after this.
    sandbox.output_of(&[binary(), "save", RECORDING]);
    let traced = sandbox.finish_tracing(job);
    let (quiet, busy) = (traced.threads[0].last().unwrap().0, traced.spans("last")[0].0);
    assert!(quiet >= busy, "the quiet thread's calls end at {quiet}, before the crash at {busy}");
    assert_eq!(
        without_tosses(traced),
        ["main(waits_for_worker?)?", "worker? ^worker(^long_run(^tosses last(after)?)?)?"]
    );
}

#[test]
fn a_trace_that_fits_is_whole() {
    let (sandbox, program) = built("endings.c", &[]);
    let traced = sandbox.trace(FLIGHT, &[&program, "ends", "abort"]);
    traced.assert_calls(&["main(ends(work(leaf*1000) last(after)?)?)?"]);
    assert!(!traced.run.stderr.contains("not in the file"), "{}", traced.run.stderr);
}

#[test]
fn each_save_adds_to_the_file() {
    let (sandbox, program) = built("endings.c", &[]);
    let saved = || without_tosses(sandbox.read_trace(RECORDING, Finished::default()));
    let mut job = sandbox.start_tracing(FLIGHT, &[&program, "long_steps"]);
    job.expect_line("ready");
    // Reading is no request to save.
    sandbox.report(&[]);
    assert_eq!(saved(), [""; 0]);

    sandbox.output_of(&[binary(), "save", RECORDING]);
    let first = "^main(^long_steps(^tosses work(leaf*1000))?)?";
    assert_eq!(saved(), [first]);
    assert_size(&sandbox, 1);

    job.send("\n");
    job.expect_line("again");
    let pid = std::fs::read_to_string(sandbox.path("pid")).unwrap();
    sandbox.output_of(&[binary(), "save", &pid]);
    let second = "^main(^long_steps(^tosses farewell(leaf)";
    assert_eq!(saved(), [format!("{first} {second})?)?")]);
    assert_size(&sandbox, 2);

    let traced = sandbox.finish_tracing(job);
    assert_eq!(without_tosses(traced), [format!("{first} {second} last(after)))")]);
}

#[test]
fn a_child_that_is_killed_causes_a_save() {
    let (sandbox, program) = built("endings.c", &[]);
    let job = sandbox.start_tracing(FLIGHT, &[&program, "child_is_killed"]);
    job.expect_line("ready");
    job.wait_until("the child's calls to be saved", || {
        sandbox.read_trace(RECORDING, Finished::default()).entries("leaf") == 1000
    });
    let child = "^main(^child_is_killed(work(leaf*1000))?)?";
    sandbox.finish_tracing(job).assert_calls(&["main(child_is_killed)", child]);
}
