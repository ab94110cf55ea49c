//! Collections in eventlogs, as each age of GHC logs them.

use super::log::{Event, Log, figures, of_thread, stops};
use crate::support::{Sandbox, assert_contains};
use serde_json::{Value, json};

const START: u16 = 9;
const END: u16 = 10;
const ASK_ALONE: u16 = 11;
const ASK_ALL: u16 = 12;
const DONE: u16 = 22;

fn bare(events: &[(u16, u64)]) -> Vec<Event> {
    events.iter().map(|&(id, ms)| (id, ms, vec![])).collect()
}

fn runs(thread: u32, from_ms: u64, to_ms: u64) -> Vec<Event> {
    vec![of_thread(1, from_ms, thread), stops(to_ms, thread, 1)]
}

/// The JSON and text reports on two capabilities' events, which must not depend on the order of their blocks.
fn reports(events: [&[Event]; 2]) -> (Value, String) {
    let sandbox = Sandbox::new();
    let [one, other] = [[0, 1], [1, 0]].map(|order| {
        let log =
            order.into_iter().fold(Log::default(), |log, at| log.block(at as u16, events[at]));
        let file = sandbox.write("log", log.block(0xffff, &[(17, 0, vec![0, 2])]).bytes());
        (sandbox.json(&["report", file])["eventlog"].take(), sandbox.text(&["report", file]))
    });
    assert_eq!(one, other);
    one
}

fn sums(log: &Value) -> Value {
    json!(["collections", "parallel", "pause_s"].map(|field| &log["generations"][0][field]))
}

#[test]
fn without_figures_a_collection_belongs_to_the_capability_that_asked() {
    let helper = bare(&[(START, 11), (END, 23), (START, 31), (END, 43)]);
    let leader =
        bare(&[(ASK_ALL, 10), (START, 12), (END, 22), (ASK_ALL, 30), (START, 32), (END, 42)]);
    let (log, text) = reports([&helper, &leader]);
    assert_eq!(sums(&log), json!([2, 2, 0.02]));
    assert_eq!((&log["sync"]["total_s"], &log["stopped"]), (&json!(0.004), &json!(null)));
    assert!(!text.contains("no thread ran"), "a log without threads cannot tell: {text}");
}

#[test]
fn without_requests_either_parts_that_overlap_are_one_collection() {
    let first = bare(&[(START, 10), (END, 20), (START, 50), (END, 55)]);
    let second = bare(&[(START, 12), (END, 21), (START, 30), (END, 34)]);
    assert_eq!(sums(&reports([&first, &second]).0), json!([3, 1, 0.02]));
}

/// The leader asks at 10, the other thread runs until 14, and the pause lasts from 20 to 23.
#[test]
fn a_pause_comes_with_its_wait_and_the_time_that_no_thread_ran() {
    let collects = |ask| bare(&[(ask, 10), (START, 20), (END, 23)]);
    let leader =
        |ask| [runs(1, 0, 10), collects(ask), vec![figures(23, 0)], runs(1, 23, 100)].concat();
    let helper = [runs(2, 0, 14), bare(&[(START, 14), (DONE, 22), (END, 60)])].concat();
    let bystander = [runs(2, 0, 14), runs(2, 23, 30)].concat();
    for (ask, other, gc_s) in [(ASK_ALL, helper, 0.008), (ASK_ALONE, bystander, 0.0)] {
        let (log, text) = reports([&other, &leader(ask)]);
        assert_eq!(log["generations"][0]["pause_s"], 0.003);
        assert_eq!(log["sync"], json!({"count": 1, "total_s": 0.01, "longest_s": 0.01}));
        assert_eq!(log["stopped"], json!({"count": 1, "total_s": 0.009, "longest_s": 0.009}));
        assert_eq!([0, 1].map(|at| &log["capabilities"][at]["gc_s"]), [gc_s, 0.013]);
        assert_contains(
            &text,
            &["pauses of 3.00 ms", "another 10.0 ms, 10.0%", "no thread ran for 9.00 ms, 9.0%"],
        );
    }
}

#[test]
fn pauses_that_overlap_stay_within_the_run() {
    let leader = |from_ms, to_ms| bare(&[(ASK_ALL, from_ms), (START, from_ms), (END, to_ms)]);
    assert_eq!(sums(&reports([&leader(0, 90), &leader(10, 100)]).0), json!([2, 2, 0.1]));
}

#[test]
fn the_nonmoving_collectors_pauses_are_counted_once() {
    // GHC can log each of these events twice.
    let events = bare(&[(202, 10), (202, 10), (203, 13), (203, 13), (202, 45), (203, 50)]);
    let (log, text) = reports([&events, &[]]);
    assert_eq!(log["nonmoving_syncs"], json!({"count": 2, "total_s": 0.008, "longest_s": 0.005}));
    assert_contains(&text, &["2 pauses to finish marking, for 8.00 ms, 16.0%"]);
}

#[test]
fn a_log_without_collections_does_not_call_the_rest_idle() {
    assert_contains(&reports([&runs(1, 0, 10), &runs(2, 20, 30)]).1, &["idle or GC"]);
}
