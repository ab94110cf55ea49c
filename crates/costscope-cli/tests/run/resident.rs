//! `heap --by rss`, the program's own mappings in `why`, and the size of our table.

use crate::support::resident::{MIB, Scenario, assert_near, starting_with};
use crate::support::{RECORDING, assert_contains};
use costscope_model::{Live, PartKind};

const HEAP: &[&str] = &["--heap"];

#[test]
fn free_space_is_what_glibc_says_and_has_the_blocks_that_pin_it() {
    let run = Scenario::run("free_space", HEAP, &[]);
    let bands = run.bands();
    assert_near(starting_with(&bands, "allocator free"), run.printed("free"), 3);
    assert_near(
        starting_with(&bands, "allocator free, pinned by blocks from burst/"),
        run.printed("free"),
        3,
    );
    assert_near(bands["heap"], 400_000, 2);
}

#[test]
fn each_kind_of_memory_has_its_band() {
    let run = Scenario::run("kinds", HEAP, &[]);
    let bands = run.bands();
    for (label, expected) in [
        ("mapping grow_index/kinds/main", 20 * MIB),
        ("mapping add_chunk/kinds/main", 6 * MIB),
        ("mapping reserve_addresses/kinds/main", 4 * MIB),
        ("mapping [unknown]", 9 * MIB),
        ("heap", 3 * MIB),
        ("file resident (cannot be dropped)", 12 * MIB),
        ("file bash (can be dropped)", MIB / 2),
        ("shared [anonymous]", 5 * MIB),
        ("shared memfd:frames", 7 * MIB),
    ] {
        // Where huge pages are always on, the untouched block's last one is resident whole.
        let slack = if label == "heap" { 70 } else { 3 };
        assert_near(
            *bands.get(label).unwrap_or_else(|| panic!("{label}: {bands:#?}")),
            expected,
            slack,
        );
    }
    assert!(starting_with(&bands, "allocator free") < MIB / 4, "{bands:#?}");
    let summary = run.recording.run.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(
        &summary,
        &[
            "own mappings, most of them made in grow_index",
            "of blocks from reserve is not resident",
        ],
    );
}

#[test]
fn why_says_who_points_to_each_mapping() {
    let run = Scenario::run("kinds", &["--retainers", "-i", "off"], &[]);
    assert_contains(
        &run.text("why", &["--all"]),
        &[
            "20.0 MiB  static segments[*]: ",
            "1.0 MiB  static region .newest: 1 mapping, made in add_chunk (resident.c:",
            "5.0 MiB  static region .newest ?: 5 mappings (guess)",
            "4.0 MiB  static vast: 1 mapping",
        ],
    );
    assert!(!run.text("why", &["segments"]).contains("region"));
    assert_eq!(
        run.sandbox.json(&["why", RECORDING])["mappings"][0]["members"][0],
        "static segments"
    );
}

#[test]
fn stacks_go_by_where_their_threads_were_started_and_by_whether_those_were_joined() {
    let run = Scenario::run("stacks", HEAP, &[]);
    let bands = run.bands();
    let parts = &run.recording.exit_census().parts;
    let count = |kind| {
        parts
            .iter()
            .filter(|it| it.kind == kind && it.call.is_some())
            .map(|it| it.live)
            .sum::<Live>()
            .blocks
    };
    assert_eq!([PartKind::Unjoined, PartKind::Stack].map(count), [30, 4], "{bands:#?}");
    assert!(
        bands["stack of ended threads, never joined, started in forgets/stacks/main"] > 30 * 4096
    );
    assert!(bands["stack of threads started in keeps/stacks/main"] >= MIB);
}

#[test]
fn our_table_is_under_a_tenth_of_an_ordinary_heap_and_shrinks_with_it() {
    let table = |name| {
        let run = Scenario::run(name, &["--heap", "-i", "off"], &[]);
        let census = run.recording.exit_census();
        (census.resident.unwrap().table_bytes, run.bands()["costscope"], census.total().bytes)
    };
    let ((full, all, live), (emptied, rest, _)) = (table("ordinary_heap"), table("emptied_heap"));
    assert!(live > 50 * MIB && full < live / 10, "{full} of {live}");
    assert!(
        emptied <= MIB && all - rest >= (full - emptied) / 10 * 9,
        "{emptied} of {full}, and {rest} of {all}"
    );
}

#[test]
fn no_block_is_lost_while_the_table_gives_pages_back() {
    for mode in ["--heap", "--retainers"] {
        let recording = Scenario::run("swings", &[mode, "-i", "off"], &[]).recording;
        let [kept, all] =
            ["keep_one", "swing_or_churn"].map(|it| recording.live(recording.exit_census(), it));
        assert_eq!([kept, all], [Live { bytes: 4096 * 3040, blocks: 2 * 4096 }; 2]);
    }
}

#[test]
fn what_does_not_go_with_rss_is_refused_with_the_reason() {
    let run = Scenario::run("at_once", HEAP, &[]);
    assert_contains(
        &run.sandbox.refusal(&["heap", RECORDING, "--by=rss", "--focus=main"]),
        &["only --process"],
    );
    assert_contains(
        &run.sandbox.refusal(&["heap", RECORDING, "--lifetimes", "--type=T"]),
        &["no type or holder"],
    );
    let old = crate::support::Sandbox::with_samples();
    for view in ["--by=rss", "--lifetimes"] {
        assert_contains(
            &old.refusal(&["heap", "phases.costscope", view]),
            &["does not have", "run --heap"],
        );
    }
}
