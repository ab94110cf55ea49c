//! Each thread has its own calls, however it ends.

use super::built;
use crate::support::{RECORDING, assert_contains, binary};

#[test]
fn many_short_threads_keep_their_own_calls() {
    let (sandbox, program) = built("threads.c", &[]);
    let threads: Vec<_> = (2..202).map(|calls| format!("brief(leaf*{calls})")).collect();
    let expected: Vec<_> = threads.iter().map(|it| &**it).chain(["main(short_lived)"]).collect();
    sandbox.trace(&[], &[&program, "short_lived"]).assert_calls(&expected);
}

#[test]
fn a_crowd_of_busy_threads_loses_nothing() {
    let (sandbox, program) = built("threads.c", &[]);
    let expected = [&["crowded(leaf*5000)"; 24][..], &["main(crowd)"]].concat();
    sandbox.trace(&["--buffer", "0.25"], &[&program, "crowd"]).assert_calls(&expected);
}

#[test]
fn threads_are_chosen_by_their_last_names() {
    let (sandbox, program) = built("threads.c", &[]);
    let traced = sandbox.trace(&[], &[&program, "named"]);
    traced.assert_calls(&["main(named)", "reader(leaf)", "stays(after blocks?)?"]);
    sandbox.assert_folded_entries(&["--thread", "reader"], &[("reader", 1), ("reader;leaf", 1)]);
    let replay = sandbox.output_of(&[binary(), "replay", RECORDING, "--thread", "idler"]);
    assert_contains(&replay, &["(idler) of process", "} /* stays, still running */"]);
    assert_eq!(replay.matches("Thread ").count(), 1, "{replay}");
}

#[test]
fn pthread_exit_and_cancellation_end_the_open_calls() {
    let (sandbox, program) = built("threads.c", &[]);
    for (name, last) in [("exits", "quits"), ("cancelled", "blocks")] {
        let thread = format!("guarded({last}! cleanup(leaf))! destructor(after)");
        sandbox.trace(&[], &[&program, name]).assert_calls(&[&format!("main({name})"), &thread]);
    }
}

#[test]
fn pthread_exit_in_the_main_thread_ends_its_calls() {
    let (sandbox, program) = built("threads.c", &[]);
    let traced = sandbox.trace(&[], &[&program, "main_exits_first"]);
    traced.assert_calls(&["main(main_exits_first(quits!)!)!", "survivor(leaf)"]);
}

#[test]
fn the_program_exits_while_other_threads_are_in_hooks() {
    let (sandbox, program) = built("threads.c", &[]);
    // The depth keeps the trace small, however long the threads get to run.
    let traced = sandbox.trace(&["--depth", "1"], &[&program, "exits_among_busy"]);
    traced.assert_calls(&["main", "restless?", "restless?"]);
}
