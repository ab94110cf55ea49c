//! Ticks. The programs burn a fixed amount of CPU time, so a busy machine changes nothing.

use crate::support::{Recording, Sandbox, assert_contains, scenario};
use costscope_model::{CentreKind, Measure};

#[test]
fn cpu_time_is_sampled_and_sleep_is_not() {
    let recording = scenario("busy.c", "sleeps_and_spins");
    assert_eq!(recording.profile.run.tick_ns, 1_000_000);
    recording.assert_spun("spin");
    assert!(recording.seconds("sleeps") < 0.02, "{} s", recording.seconds("sleeps"));
}

#[test]
fn the_interval_can_be_chosen() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("busy.c", &[]);
    for (seconds, shown) in [("0.02", "@ 20000 us"), ("0.0001", "@ 100 us")] {
        sandbox.profile(&["-V", seconds], &[&program, "spins"]).assert_spun("spin");
        assert_contains(&sandbox.report(&[]), &[shown]);
    }
}

#[test]
fn an_interval_of_zero_takes_no_samples() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&["-V", "0"], &[&sandbox.build("busy.c", &[]), "spins"]);
    assert_eq!((recording.tree.total[Measure::Time], recording.entries("spins;spin")), (0, 1));
}

#[test]
fn ticks_keep_their_addresses() {
    let recording = scenario("busy.c", "spins");
    let start = recording.centre("spin").code.unwrap();
    let ticks = recording.profile.ticks.sorted();
    let in_spin = ticks.iter().filter(|tick| {
        tick.site.code.is_some_and(|code| {
            code.binary == start.binary
                && (1..400).contains(&code.address.0.wrapping_sub(start.address.0))
        })
    });
    assert!(in_spin.map(|tick| tick.count).sum::<u64>() >= 100);
}

#[track_caller]
fn assert_memcpy_is_a_named_leaf(recording: &Recording) {
    recording.assert_spun("copies");
    let leaves = recording.below("copies");
    let (label, node) =
        leaves.iter().max_by_key(|(_, node)| node.individual[Measure::Time]).unwrap();
    assert!(label.contains("memcpy") || label.contains("memmove"), "{label}");
    assert_eq!((node.entries, recording.centre(label).kind), (0, CentreKind::Leaf));
}

#[test]
fn memcpy_is_a_named_leaf_with_no_entries() {
    assert_memcpy_is_a_named_leaf(&scenario("busy.c", "copies"));
}

/// The code that `memcpy` resolves to has no dynamic symbol, and most machines have no others.
#[test]
fn memcpy_is_named_without_libcs_debug_file() {
    let sandbox = Sandbox::new();
    let libc = sandbox.output_of(&["cc", "-print-file-name=libc.so.6"]);
    let unlink = ["objcopy", "-R", ".note.gnu.build-id", "-R", ".gnu_debuglink"];
    sandbox.output_of(&[&unlink[..], &[libc.trim(), "libc.so.6"]].concat());
    let command = ["env", "LD_LIBRARY_PATH=.", &sandbox.build("busy.c", &[]), "copies"];
    assert_memcpy_is_a_named_leaf(&sandbox.profile(&[], &command));
}

#[test]
fn overhead_is_shown_only_on_request() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build("busy.c", &[]), "only_calls"]);
    assert!(!recording.run.stderr.contains("OVERHEAD_of"));
    assert!(!sandbox.report(&["-P"]).contains("OVERHEAD_of"));
    assert_contains(&sandbox.report(&["--all"]), &["OVERHEAD_of", "PROFILING"]);
    assert_contains(&sandbox.export("folded", &["--all"]), &["MAIN;OVERHEAD_of "]);
}

#[test]
fn light_marks_a_hot_function_and_keeps_a_cold_one_exact() {
    let sandbox = Sandbox::new();
    let recording = sandbox.record(&["--light"], &[&sandbox.build("busy.c", &[]), "hot_and_cold"]);
    let calls: u64 = recording.run.stdout.lines().next().unwrap().parse().unwrap();
    assert!(recording.centre("leaf").throttled);
    assert!((1..calls).contains(&recording.entries("leaf")));
    assert!(!recording.centre("cold").throttled);
    assert_eq!(recording.entries("main;hot_and_cold;cold"), 50);
    assert_eq!(recording.allocated("cold"), (500, 50));
    assert_contains(&recording.run.stderr, &["not exact"]);
    let report = sandbox.report(&[]);
    assert_contains(&report, &[&format!(">={}", recording.entries("leaf"))]);
    assert_eq!(report.matches(">=").count(), 1, "{report}");
    for format in ["folded", "ghc-json", "ghc-prof"] {
        assert_contains(&sandbox.export(format, &["--by=entries"]), &["leaf[throttled]"]);
    }
}

#[test]
fn light_changes_nothing_where_nothing_is_hot() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&["--light"], &[&sandbox.build_app(&[])]);
    recording.assert_app_counts();
    assert!(!recording.run.stderr.contains("not exact"));
}
