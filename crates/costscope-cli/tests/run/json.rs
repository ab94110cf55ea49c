//! `--json` on our own recordings, and the exports that are JSON. Released fields must stay.

use crate::support::json::{list, row, sample};
use crate::support::{RECORDING, Sandbox, assert_contains};
use serde_json::{Value, json};

const MANUAL: &str = include_str!("../../../../docs/json.md");

#[track_caller]
fn assert_documented(value: &Value) {
    match value {
        Value::Array(rows) => rows.iter().for_each(assert_documented),
        Value::Object(fields) => fields.iter().for_each(|(name, value)| {
            assert!(MANUAL.contains(&format!("`{name}`")), "docs/json.md lacks `{name}`");
            assert_documented(if name == "stops" { &Value::Null } else { value });
        }),
        _ => {}
    }
}

#[test]
fn reports_on_a_run_have_exact_and_documented_fields() {
    let sandbox = Sandbox::new();
    sandbox.profile(&["--retainers", "-i", "off"], &[&sandbox.build("versions.c", &[])]);
    let [report, heap, why] = ["report", "heap", "why"].map(|it| sandbox.json(&[it, RECORDING]));
    let parse = row(&report["functions"], "parse");
    assert_eq!(
        json!([parse["entries"], parse["individual"]["bytes"], parse["individual"]["blocks"]]),
        json!([1000, 100_000, 1000])
    );
    assert!(
        list(&report["calls"]).iter().any(|it| it["callee"] == parse["id"] && it["calls"] == 1000)
    );
    assert_eq!(row(&heap["bands"], "static kept")["peak_blocks"], 1000);
    assert_eq!(why["roots"][0], json!({"root": "static kept", "bytes": 100_000, "blocks": 1000}));
    assert_eq!(why["holdings"][0]["stack"][0], "parse");

    let log = sample("pipe-N2-l.eventlog");
    let prof = sample("nfib-p.prof");
    let diff = sandbox.json(&["diff", &prof, RECORDING, "--fail-above=entries=1%"]);
    [report, heap, why, diff, sandbox.json(&["report", &log])].iter().for_each(assert_documented);
}

#[test]
fn reports_on_a_trace_have_its_calls() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("versions.c", &["-finstrument-functions"]);
    sandbox.text(&["trace", "-o", RECORDING, "--", &program]);
    let report = sandbox.json(&["report", RECORDING]);
    assert_eq!((&report["time"], &report["total"]["bytes"]), (&json!("measured"), &json!(null)));
    assert!(row(&report["functions"], "parse")["durations"]["median_s"].is_f64());
    let replay = sandbox.json(&["replay", RECORDING, "--slowest=render"]);
    let events =
        list(&replay["threads"][0]["events"]).iter().map(|it| json!([it["event"], it["function"]]));
    assert_eq!(Value::from_iter(events), json!([["enter", "render"], ["return", "render"]]));
    [report, replay].iter().for_each(assert_documented);

    sandbox.text(&["merge", RECORDING, RECORDING, "-o", "sum"]);
    let diff = sandbox.json(&["diff", RECORDING, "sum"]);
    assert_eq!(row(&diff["functions"], "parse")["entries"]["new"], 2000);
    assert_contains(
        &sandbox.refusal(&["merge", "sum", &sample("nfib-p.prof"), "-o", "x"]),
        &["wall time"],
    );
}

#[test]
fn whole_reports_on_the_samples() {
    Sandbox::with_samples()
        .assert_reports("json/report", &["report version-1-marks.costscope --json"]);
    Sandbox::with_samples().assert_reports("json/heap", &["heap phases.costscope --json"]);
    Sandbox::with_samples().assert_reports("json/why", &["why phases.costscope --json"]);
    Sandbox::with_samples().assert_reports("json/trace", &["report version-2.costscope --json"]);
    Sandbox::with_samples()
        .assert_reports("json/replay", &["replay sleeps.costscope --slowest request --json"]);
}

#[test]
fn an_unknown_format_lists_the_known_ones() {
    Sandbox::new().assert_refusals("export/unknown_format", 2, &["export any --to=gif"]);
}
