//! Reports, replays and exports of a trace, also of one that is damaged.
//!
//! Snapshots are of the samples, where `sleeps.costscope` is of `traced/calls.c`. The other tests trace anew.

use super::built;
use crate::support::trace::Traced;
use crate::support::{RECORDING, Sandbox, assert_contains, binary};
use costscope_model::three_digits;
use std::fs;

const MS: u64 = 1_000_000;

fn sleeps(options: &[&str]) -> (Sandbox, Traced) {
    let (sandbox, program) = built("calls.c", &[]);
    let traced = sandbox.trace(options, &[&program, "sleeps"]);
    (sandbox, traced)
}

fn durations(traced: &Traced, label: &str) -> Vec<u64> {
    traced.spans(label).iter().map(|(start, end)| end - start).collect()
}

#[test]
fn the_report_has_a_tree_and_the_spread_of_durations() {
    Sandbox::with_samples().assert_reports(
        "trace/report",
        &[
            "report sleeps.costscope",
            "report sleeps.costscope --functions --since 115ms --until 150ms",
        ],
    );
}

#[test]
fn a_replay_has_the_start_and_duration_of_each_call() {
    Sandbox::with_samples().assert_reports(
        "trace/replay",
        &[
            "replay sleeps.costscope",
            "replay sleeps.costscope --slowest request",
            "replay sleeps.costscope --since 115ms --until 150ms --depth 3",
            "replay sleeps.costscope --since 1000",
        ],
    );
}

#[test]
fn a_trace_with_a_long_jump_a_fork_and_an_early_exit() {
    Sandbox::with_samples().assert_reports(
        "trace/version_2",
        &["report version-2.costscope", "replay version-2.costscope --until 1.2"],
    );
}

#[test]
fn a_trace_exports_as_a_profile() {
    Sandbox::with_samples().assert_reports(
        "trace/exports",
        &["export sleeps.costscope --to folded", "export sleeps.costscope --to ghc-prof"],
    );
}

#[test]
fn both_clocks_measure_sleep() {
    for options in [&[][..], &["--system-clock"]] {
        let start = std::time::Instant::now();
        let (_sandbox, traced) = sleeps(options);
        let [short, long] = durations(&traced, "nap")[..] else { panic!() };
        // The cycle counter's rate is an estimate.
        assert!(short > 10 * MS * 99 / 100 && long > 40 * MS * 99 / 100, "{short} and {long}");
        assert!(u128::from(traced.spans("main")[0].1) < start.elapsed().as_nanos());
    }
}

/// The calls, and then self, total, min, median, p99 and max in nanoseconds.
fn row(table: &str, label: &str) -> (u64, Vec<u64>) {
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let Some(words) = { rows }.find(|words| words.get(13) == Some(&label)) else {
        panic!("there is no {label} in\n{table}")
    };
    let ns = |time: &[&str]| {
        let unit = ["ns", "us", "ms", "s"].iter().position(|&unit| unit == time[1]).unwrap();
        (time[0].parse::<f64>().unwrap() * 1000f64.powi(unit as i32)).round() as u64
    };
    (words[0].replace(',', "").parse().unwrap(), words[1..13].chunks(2).map(ns).collect())
}

#[test]
fn the_table_of_functions_has_the_times_of_the_events() {
    let (sandbox, traced) = sleeps(&[]);
    let table = sandbox.report(&["--functions"]);
    let mut calls = durations(&traced, "request");
    calls.sort_unstable();
    let total: u64 = calls.iter().sum();
    let inside: u64 = [&durations(&traced, "leaf")[2..6], &durations(&traced, "nap")[1..]]
        .concat()
        .into_iter()
        .chain([durations(&traced, "after")[0]])
        .sum();
    let expected = [total - inside, total, calls[0], calls[2], calls[4], calls[4]];
    assert_eq!(row(&table, "request"), (5, expected.map(three_digits).into()), "{table}");
    assert_contains(&sandbox.report(&[]), &[&table]);

    let traced = sandbox.trace(&[], &["./calls", "recursion"]);
    let (calls, times) = row(&sandbox.report(&["--functions"]), "fibonacci");
    let outermost = three_digits(*durations(&traced, "fibonacci").last().unwrap());
    assert_eq!((calls, times[0], times[1], times[5]), (9, outermost, outermost, outermost));

    let traced = sandbox.trace(&[], &["./calls", "many"]);
    let mut calls = durations(&traced, "inner");
    calls.sort_unstable();
    let (count, times) = row(&sandbox.report(&["--functions"]), "inner");
    let spread = [0, 24_999, 49_499, 49_999].map(|rank| three_digits(calls[rank]));
    assert_eq!((count, &times[2..]), (50_000, &spread[..]));
}

#[test]
fn the_profile_exports_work_on_a_trace() {
    let (sandbox, traced) = sleeps(&[]);
    let stacks = sandbox.folded("time", &[]);
    assert_eq!(stacks.values().sum::<u64>(), durations(&traced, "main")[0]);
    assert_eq!(stacks["main;sleeps;serve;request;nap"], durations(&traced, "nap")[1]);
    let focused = sandbox.folded("entries", &["--focus", "request"]);
    assert_eq!(focused["main;sleeps;serve;request;leaf"], 4);
    assert!(focused.keys().all(|stack| !stack.contains("inner")), "{focused:?}");

    let json: serde_json::Value = serde_json::from_str(&sandbox.export("ghc-json", &[])).unwrap();
    let (ticks, ns) = (json["total_ticks"].as_u64().unwrap(), durations(&traced, "main")[0]);
    assert!(ticks.abs_diff(ns / 1000) <= stacks.len() as u64, "{ticks} ticks in {ns} ns");
    assert_eq!(json["tick_interval"], 1);
    let prof = sandbox.export("ghc-prof", &[]);
    assert_contains(&prof, &[&format!("({ticks} ticks @ 1 us")]);
}

/// The column of calls, with its indentation.
#[track_caller]
fn replay(sandbox: &Sandbox, options: &[&str]) -> Vec<String> {
    let text = sandbox.output_of(&[&[binary(), "replay", RECORDING], options].concat());
    let mut lines = text.lines().skip_while(|line| !line.ends_with("CALL"));
    let column = lines.next().map_or(0, |header| header.len() - "CALL".len());
    lines.map(|line| line[column..].into()).collect()
}

#[test]
fn a_replay_is_limited_by_depth_focus_and_duration() {
    let (sandbox, traced) = sleeps(&[]);
    assert_eq!(replay(&sandbox, &["--depth", "1"]), ["main();"]);
    assert_eq!(
        replay(&sandbox, &["--depth", "3"]),
        [
            "main() {",
            "  sleeps() {",
            "    inner();",
            "    nap();",
            "    serve();",
            "    outer();",
            "  } /* sleeps */",
            "} /* main */"
        ]
    );
    assert_eq!(
        replay(&sandbox, &["--focus", "outer", "--depth", "2"]),
        ["outer() {", "  inner();", "  after();", "  inner();", "} /* outer */"]
    );
    let calls = |options: &[&str]| replay(&sandbox, options).concat().matches("()").count();
    assert_eq!(calls(&[]), 26);
    let labels = ["main", "sleeps", "inner", "leaf", "nap", "serve", "request", "after", "outer"];
    let all: Vec<_> = labels.iter().flat_map(|label| durations(&traced, label)).collect();
    let nap = durations(&traced, "nap")[0];
    for least in [nap, nap + 1] {
        let expected = all.iter().filter(|&&ns| ns >= least).count();
        assert_eq!(calls(&["--min-duration", &format!("{least}ns")]), expected);
    }
}

#[test]
fn a_replay_goes_to_the_slowest_call() {
    let (sandbox, traced) = sleeps(&[]);
    let spans = traced.spans("request").into_iter();
    let (turn, (start, _)) = spans.enumerate().max_by_key(|(_, (start, end))| end - start).unwrap();
    // On a busy machine another call may be held up for longer than the one that sleeps.
    let inside: &[&str] = if turn == 3 { &["  nap();", "  after();"] } else { &["  leaf();"] };
    let expected = [&["request() {"], inside, &["} /* request */"]].concat();
    assert_eq!(replay(&sandbox, &["--slowest", "request"]), expected);
    assert_eq!(replay(&sandbox, &["--slowest", "req*", "--depth", "1"]), ["request();"]);
    let text = sandbox.output_of(&[binary(), "replay", RECORDING, "--slowest", "request"]);
    let start = format!(" {}.{:09} ", start / (1000 * MS), start % (1000 * MS));
    assert_contains(&text, &[&start]);
}

#[test]
fn a_window_cuts_the_calls_at_its_edges() {
    let (sandbox, traced) = sleeps(&[]);
    let naps = traced.spans("nap");
    let [since, until] = [0, 1].map(|nap| naps[nap].0 + MS);
    let window = ["--since", &format!("{since}ns"), "--until", &format!("{until}ns")];
    assert_eq!(
        replay(&sandbox, &[&window[..], &["--depth", "3"]].concat()),
        [
            "main() { /* began earlier */",
            "  sleeps() { /* began earlier */",
            "    nap() { /* began earlier */",
            "    } /* nap */",
            "    serve() {",
            "    } /* serve, still running */",
            "  } /* sleeps, still running */",
            "} /* main, still running */"
        ]
    );
    let entries = [
        ("main;sleeps;serve", 1),
        ("main;sleeps;serve;request", 4),
        ("main;sleeps;serve;request;leaf", 3),
        ("main;sleeps;serve;request;nap", 1),
    ];
    sandbox.assert_folded_entries(&window, &entries);
    let times = sandbox.folded("time", &window);
    assert_eq!((times.values().sum(), times[entries[3].0]), (until - since, MS));
}

#[test]
fn a_damaged_trace_gives_the_rest_and_says_so() {
    let (sandbox, program) = built("calls.c", &[]);
    let chunks = sandbox.trace(&[], &[&program, "many"]).profile.trace.chunks;
    let whole = fs::read(sandbox.path(RECORDING)).unwrap();
    let middle = chunks[chunks.len() / 2];
    let inside = middle.offset as usize + 12;
    let entries = |bytes: &[u8], note: &str| {
        fs::write(sandbox.path(RECORDING), bytes).unwrap();
        for command in [
            &["report"][..],
            &["replay", "--depth", "2"],
            &["export", "--to", "perfetto", "--depth", "2"],
        ] {
            let run = sandbox.costscope(&[command, &[RECORDING]].concat());
            assert_eq!(run.status, 0, "{command:?}: {}", run.stderr);
            assert_contains(&run.stderr, &[note]);
        }
        let stacks = sandbox.folded("entries", &[]);
        assert!(stacks.keys().all(|it| "main;many;inner;leaf".starts_with(it)), "{stacks:?}");
        stacks.values().sum::<u64>()
    };
    // Calls are open at a chunk's edges, so its entries are only about half of its events.
    let mut flipped = whole.clone();
    flipped[inside] ^= 0xff;
    let left = entries(&flipped, "1 of its chunks of events were left out");
    assert!(left.abs_diff(150_002 - middle.events / 2) <= 4, "{left}");
    let before: u64 = chunks[..chunks.len() / 2].iter().map(|chunk| chunk.events).sum();
    let left = entries(&whole[..inside], "note:");
    assert!(left.abs_diff(before / 2) <= 4, "{left}");
}

#[test]
fn no_cut_or_flipped_byte_crashes_a_reader() {
    let (sandbox, program) = built("calls.c", &[]);
    sandbox.trace(&[], &[&program, "nesting"]);
    let whole = fs::read(sandbox.path(RECORDING)).unwrap();
    let complete = sandbox.costscope(&["replay", RECORDING]);
    for at in (0..whole.len()).step_by(whole.len() / 20) {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x80;
        for bytes in [&whole[..at], &flipped] {
            fs::write(sandbox.path(RECORDING), bytes).unwrap();
            let run = sandbox.costscope(&["replay", RECORDING]);
            assert!(run.status <= 1, "at {at}: {run:?}");
            let is_told = run.stderr.starts_with("costscope: ");
            assert!(is_told || run.stdout == complete.stdout, "at {at}: {run:?}");
        }
    }
}
