//! `diff` and `merge`

use crate::support::json::{by_stack, list, row, sample};
use crate::support::{RECORDING, Sandbox, assert_contains};
use serde_json::{Value, json};

/// Holds the recordings `old` and `new`, of two builds.
fn versions(options: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, flags) in [("old", &[][..]), ("new", &["-DNEWER", "-O1"])] {
        sandbox.profile(options, &[&sandbox.build_as("app", "versions.c", flags)]);
        std::fs::rename(sandbox.path(RECORDING), sandbox.path(name)).unwrap();
    }
    sandbox
}

fn pair(change: &Value) -> Value {
    json!([change["old"], change["new"]])
}

#[test]
fn a_diff_follows_functions_stacks_and_holders_across_a_rebuild() {
    let sandbox = versions(&["--retainers", "-i", "off"]);
    let diff = sandbox.json(&["diff", "old", "new"]);
    let parse = row(&diff["functions"], "parse");
    assert_eq!(pair(&parse["entries"]), json!([1000, 1100]));
    assert_eq!(pair(&parse["alloc"]), json!([100_000, 132_000]));
    assert_eq!(pair(&parse["retained"]), json!([100_000, 132_000]));
    let audit = list(&diff["stacks"]).iter().find(|it| it["stack"][0] == "audit").unwrap();
    assert_eq!((&audit["stack"][1], pair(&audit["entries"])), (&json!("parse"), json!([0, 7])));
    let kept =
        list(&diff["holders"]).iter().find(|it| it["retainer_set"] == "static kept").unwrap();
    assert_eq!(pair(&kept["retained"]), json!([100_000, 132_000]));

    let text = sandbox.text(&["diff", "old", "new"]);
    assert_contains(&text, &["+10.0%  parse", "new  audit < parse < main", "+32.0%  static kept"]);
    assert!(!text.contains("render"), "{text}");
    assert_eq!(
        pair(&sandbox.json(&["diff", "old", "new", "--focus=audit"])["total"]["retained"]),
        json!([0, 0])
    );
}

#[test]
fn the_gate_fails_only_on_growth_past_a_limit() {
    let sandbox = versions(&[]);
    let status = |files: [&str; 2], limits| {
        sandbox.costscope(&["diff", files[0], files[1], "--fail-above", limits]).status
    };
    assert_eq!(status(["old", "old"], "entries=0%,alloc=0%"), 0);
    assert_eq!(status(["new", "old"], "entries=0%,alloc=0%"), 0);
    assert_eq!(status(["old", "new"], "entries=8%,alloc=32%"), 0);
    assert_eq!(status(["old", "new"], "entries=7%,alloc=32%"), 3);
    assert_eq!(status(["old", "new"], "entries=8%,alloc=31.9%"), 3);
    assert_eq!(status(["old", "new"], "speed=1%"), 2);
    assert_eq!(status(["old", "new"], "alloc=2,5%"), 2);
    assert_contains(
        &sandbox.refusal(&["diff", "old", "new", "--fail-above=retained=1%"]),
        &["--heap"],
    );
    let whole = std::fs::read(sandbox.path("new")).unwrap();
    sandbox.write("cut", &whole[..whole.len() - 1]);
    assert_contains(
        &sandbox.refusal(&["diff", "old", "cut", "--fail-above=alloc=50%"]),
        &["partial"],
    );
}

#[test]
fn a_run_that_died_early_does_not_pass_the_gate() {
    let sandbox = Sandbox::new();
    for (name, script) in [("old", "exit 0"), ("new", "kill -ABRT $$")] {
        sandbox.costscope(&["run", "-o", name, "--", "sh", "-c", script]);
    }
    sandbox.text(&["merge", "old", "new", "old", "-o", "sum"]);
    for new in ["new", "sum"] {
        assert_contains(
            &sandbox.refusal(&["diff", "old", new, "--fail-above=alloc=900%"]),
            &["killed by signal 6"],
        );
    }
}

#[test]
fn ghcs_overhead_is_compared_only_if_both_count_it() {
    let diff = Sandbox::new().json(&["diff", &sample("nfib-bigP.prof"), &sample("nfib-pj.json")]);
    assert!(diff["total"]["alloc"]["percent"].as_f64().unwrap().abs() < 0.01, "{}", diff["total"]);
}

#[test]
fn a_change_in_time_is_told_from_sampling_noise() {
    let (sandbox, old) = (Sandbox::new(), sample("nfib-bigP.prof"));
    let text = std::fs::read_to_string(&old).unwrap();
    // With 380 ticks before, three standard deviations are about 87.
    for (ticks, is_change) in [(460, false), (480, true)] {
        sandbox.write("new", text.replace("    380 ", &format!("    {ticks} ")));
        let stack = &sandbox.json(&["diff", &old, "new"])["stacks"][0];
        assert_eq!(
            (&stack["stack"][1], &stack["time"]["changed"]),
            (&json!("large"), &json!(is_change))
        );
        assert_eq!(sandbox.text(&["diff", &old, "new"]).contains("Time by stack"), is_change);
        assert_eq!(sandbox.costscope(&["diff", &old, "new", "--fail-above=time=1%"]).status, 0);
    }
}

#[test]
fn a_merge_sums_stacks_and_heaps_and_can_be_added_to() {
    let sandbox = versions(&["--retainers", "-i", "off"]);
    sandbox.text(&["merge", "old", "new", "-o", "sum"]);
    sandbox.text(&["merge", "sum", "old", "-o", "sum"]);
    let report = sandbox.json(&["report", "sum"]);
    let entries = ["parse", "render", "audit"].map(|it| &row(&report["functions"], it)["entries"]);
    assert_eq!(json!(entries), json!([3100, 1500, 7]));
    assert_eq!(row(&report["functions"], "parse")["individual"]["bytes"], 332_000);
    assert_eq!(list(&report["threads"]).len(), 1);
    assert_eq!(row(&sandbox.json(&["heap", "sum"])["bands"], "static kept")["peak_bytes"], 332_000);

    let before = std::fs::read(sandbox.path("sum")).unwrap();
    assert_contains(
        &sandbox.refusal(&["merge", "sum", &sample("leak-hb-l.hp"), "-o", "sum"]),
        &["biography"],
    );
    assert_eq!(std::fs::read(sandbox.path("sum")).unwrap(), before);
}

#[test]
fn merged_reports_of_ghc_stay_exact_or_marked() {
    let (sandbox, exact) = (Sandbox::new(), sample("nfib-bigP.prof"));
    sandbox.text(&["merge", &exact, &exact, "-o", "twice"]);
    let [once, twice] = [&exact, "twice"].map(|it| sandbox.json(&["report", it]));
    for field in ["/entries", "/individual/ticks", "/individual/bytes"] {
        let doubled = by_stack(&once, field).into_iter().map(|(stack, it)| (stack, 2 * it));
        assert_eq!(by_stack(&twice, field), doubled.collect());
    }
    assert_contains(&sandbox.text(&["report", "twice"]), &["Nfib.hs:(8,1)-(9,59)"]);
    sandbox.text(&["merge", "twice", &sample("nfib-p.prof"), "-o", "thrice"]);
    assert_eq!([&twice["rounded"], &sandbox.json(&["report", "thrice"])["rounded"]], [false, true]);
}
