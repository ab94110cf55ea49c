//! Whose the peak is, however short it was.

use crate::support::json::row;
use crate::support::resident::{MIB, Scenario, assert_near};
use crate::support::{RECORDING, assert_contains};
use costscope_model::{HeapFilter, Moment};

/// What some functions had live at the largest census.
fn at_peak<const N: usize>(name: &str, labels: [&str; N]) -> [u64; N] {
    let recording = Scenario::run(name, &["--heap", "-i", "off"], &[]).recording;
    let census = recording.profile.censuses_at(Moment::Largest, &HeapFilter::default())[0];
    assert_near(census.total().bytes, recording.profile.heap.peaks[&census.process].bytes, 1);
    labels.map(|label| recording.live(census, label).bytes)
}

#[test]
fn a_peak_of_microseconds_has_its_stacks() {
    assert_eq!(at_peak("short_peak", ["decode", "load_config", "parse"]), [64 * MIB, MIB, 0]);
    assert_eq!(at_peak("tiny_peak", ["parse", "render"]), [20_000, 9000]);
}

#[test]
fn a_peak_keeps_the_blocks_that_another_thread_frees_later() {
    assert_eq!(
        at_peak("peak_on_a_thread", ["parse", "render", "load_config"]),
        [30_000_000, 10 * MIB, 0]
    );
}

#[test]
fn heap_has_the_peak_by_default_and_growth_leaves_it_out() {
    let run = Scenario::run("short_peak", &["--heap", "-i", "off"], &[]);
    let heap = run.sandbox.json(&["heap", RECORDING]);
    let band = row(&heap["bands"], "decode/short_peak/main");
    assert_eq!([&band["peak_bytes"], &band["first_bytes"], &band["final_bytes"]], [64 * MIB, 0, 0]);
    assert_eq!([&heap["censuses"][0]["taken"], &heap["censuses"][1]["taken"]], ["peak", "exit"]);
    assert_eq!(heap["censuses"][1]["number"], 0);
    assert_contains(&run.recording.run.stderr, &["64.0 MiB from decode"]);
}

#[test]
fn a_high_is_walked_as_it_ends_or_else_the_holders_are_said_to_be_from_another_moment() {
    let why = |interval| {
        Scenario::run("short_peak", &["--retainers", "-i", interval], &[]).text("why", &[])
    };
    let walked = why("1000");
    assert_contains(&walked, &["static frame retains 64.0 MiB"]);
    assert!(!walked.contains("another moment"), "{walked}");
    assert_contains(
        &why("off"),
        &["The peak was 65.0 MiB", "64.0 MiB from decode", "another moment"],
    );
}

#[test]
fn the_block_whose_free_ends_a_high_has_not_leaked() {
    let why = Scenario::run("regrow", &["--retainers", "-i", "1000"], &[]).text("why", &[]);
    assert_contains(&why, &["static frame retains 32.0 MiB", "stack regrow"]);
    assert!(!why.contains("UNREACHABLE"), "{why}");
}
