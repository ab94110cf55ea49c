//! Limits on recordings that lack part of a run.

use crate::support::json::list;
use crate::support::trace::HOOKS;
use crate::support::{Sandbox, assert_contains, binary};
use serde_json::{Value, json};

const ALL: [&str; 7] = ["time", "entries", "alloc", "blocks", "retained", "wait", "wall"];

/// Has `app`, and the recording `old` of a little of its work.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_as("app", "gated.c", &[]);
    shell(&sandbox, "costscope run -o old ./app plain 100");
    sandbox
}

#[track_caller]
fn shell(sandbox: &Sandbox, script: &str) {
    sandbox.output_of(&["sh", "-c", &script.replace("costscope ", "\"$0\" "), binary()]);
}

fn kinds(report: &Value) -> Vec<&str> {
    list(&report["caveats"]).iter().map(|it| it["kind"].as_str().unwrap()).collect()
}

/// Checks that `new` is partial for this reason, in reports and on either side of the gate.
#[track_caller]
fn assert_gap(sandbox: &Sandbox, kind: &str, reason: &str) {
    for command in [&["report", "new"][..], &["diff", "old", "new"]] {
        let report = sandbox.json(command);
        let caveat = list(&report["caveats"]).iter().find(|it| it["kind"] == kind);
        let caveat = caveat.unwrap_or_else(|| panic!("no {kind} in {}", report["caveats"]));
        assert_eq!((&report["partial"], &caveat["measures"]), (&json!(true), &json!(ALL)));
        assert!(list(&report["notes"]).contains(&caveat["text"]));
    }
    for [old, new] in [["old", "new"], ["new", "old"], ["new", "new"]] {
        for limit in ["entries=5%", "alloc=5%", "blocks=5%", "time=500%"] {
            let refusal = sandbox.refusal(&["diff", old, new, "--fail-above", limit]);
            assert_eq!(refusal.matches(reason).count(), 1, "{refusal}");
        }
    }
}

#[test]
fn work_in_a_static_child_stops_the_gate() {
    let sandbox = sandbox();
    sandbox.build_as("static", "gated.c", &["-static"]);
    shell(&sandbox, "costscope run -o new sh -c './app plain 100; ./static plain 100000'");
    assert_gap(&sandbox, "unprofiled-process", "statically linked");
}

#[test]
fn work_in_a_child_that_outlives_the_recording_stops_the_gate() {
    let sandbox = sandbox();
    shell(&sandbox, "costscope run --linger 0 -o new ./app late 100000; touch over");
    assert_gap(&sandbox, "still-running", "--linger");
}

#[test]
fn counts_that_a_file_size_limit_has_capped_stop_the_gate() {
    let sandbox = sandbox();
    shell(&sandbox, "ulimit -f 8000; costscope run -o new ./app threads 100");
    assert_gap(&sandbox, "out-of-memory", "ulimit -f");
}

#[test]
fn a_gap_survives_a_merge_with_any_number_of_other_caveats() {
    let sandbox = sandbox();
    sandbox.build_as("static", "gated.c", &["-static"]);
    let patterns: String = (0..50).map(|it| format!(" --exclude nothing{it}")).collect();
    shell(&sandbox, &format!("costscope run{patterns} -o noisy ./app plain 1"));
    shell(&sandbox, "costscope run -o gap sh -c './static plain 1; true'");
    shell(&sandbox, "costscope merge noisy gap -o new");
    assert_gap(&sandbox, "unprofiled-process", "statically linked");
}

#[test]
fn a_caveat_stops_only_the_limits_on_its_own_measures() {
    let sandbox = sandbox();
    shell(&sandbox, "costscope run --exclude work -o new ./app plain 100000");
    let diff = sandbox.json(&["diff", "old", "new"]);
    assert_eq!((kinds(&diff), &diff["partial"]), (vec!["mismatch"], &json!(false)));
    assert_contains(
        &sandbox.refusal(&["diff", "old", "new", "--fail-above=entries=5%"]),
        &["different functions", "--exclude=work"],
    );
    assert_eq!(sandbox.costscope(&["diff", "old", "new", "--fail-above=alloc=5%"]).status, 3);
}

#[test]
fn a_caveat_that_both_files_have_is_printed_once_and_a_remark_passes() {
    let sandbox = sandbox();
    shell(&sandbox, "costscope run --exclude nothing -o new ./app plain 100");
    let gate = sandbox.costscope(&["diff", "new", "new", "--fail-above=entries=0%"]);
    assert_eq!((gate.status, gate.stderr.matches("matched nothing").count()), (0, 1), "{gate:?}");
}

#[test]
fn a_trace_with_a_damaged_chunk_stops_the_gate() {
    let sandbox = Sandbox::new();
    sandbox.build_as("app", "gated.c", &[HOOKS]);
    shell(&sandbox, "costscope trace -o old ./app plain 10000");
    let mut bytes = std::fs::read(sandbox.path("old")).unwrap();
    let profile = costscope_formats::recording::read(&bytes[..]).unwrap();
    bytes[profile.trace.chunks[0].offset as usize + 12] ^= 1;
    sandbox.write("new", bytes);
    let report = sandbox.json(&["report", "new"]);
    assert_eq!((kinds(&report), &report["partial"]), (vec!["lost-events"], &json!(true)));
    assert_contains(
        &sandbox.refusal(&["diff", "old", "new", "--fail-above=entries=5%"]),
        &["NEW: The file is damaged"],
    );
}

#[test]
fn the_noise_in_time_follows_the_size_of_a_sample_in_the_recording() {
    use costscope_formats::recording::{encode_start, encode_update, read};
    let sandbox = Sandbox::new();
    let sample =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../formats/tests/samples/version-1.costscope");
    let mut profile = read(std::fs::File::open(sample).unwrap()).unwrap();
    let noises = [1_000_000, 9_000_000].map(|sample_ns| {
        profile.run.sample_ns = sample_ns;
        let parts = [encode_start(&profile.run), encode_update(&profile.as_update())];
        sandbox.write("file", parts.map(Result::unwrap).concat());
        sandbox.json(&["diff", "file", "file"])["total"]["time"]["noise"].as_f64().unwrap()
    });
    assert!((noises[1] / noises[0] - 3.0).abs() < 1e-6, "{noises:?}");
}

#[test]
fn the_manual_has_every_kind_of_caveat() {
    let manual = include_str!("../../../../docs/caveats.md");
    for kind in costscope_model::CaveatKind::ALL {
        assert!(manual.contains(&format!("`{}`", kind.name())), "{kind:?}");
    }
}
