//! `.hp` files, and their charts.

use crate::support::json::{censuses, list, row, sample};
use crate::support::{Sandbox, assert_contains};
use serde_json::json;

fn hp(job: &str, samples: &[&str]) -> String {
    let samples = [&[""], samples, &[""]].concat().into_iter().enumerate();
    let samples =
        samples.map(|(at, rows)| format!("BEGIN_SAMPLE {at}.50\n{rows}END_SAMPLE {at}.50\n"));
    let units = "SAMPLE_UNIT \"seconds\"\nVALUE_UNIT \"bytes\"";
    format!(
        "JOB \"{job}\"\nDATE \"Fri Dec  4 11:22 2026\"\n{units}\n{}",
        samples.collect::<String>()
    )
}

#[test]
fn each_breakdown_is_told_from_the_job_or_the_labels() {
    let sandbox = Sandbox::new();
    for (name, by) in [
        ("leak-hc-l.hp", "cost-centre"),
        ("leak-hb-l.hp", "biography"),
        ("leak-hr.hp", "retainer"),
        ("leak-hT.hp", "closure-type"),
        ("retain-hy-by-hr.hp", "type"),
    ] {
        assert_eq!(sandbox.json(&["heap", &sample(name)])["by"], by);
    }
    assert_eq!(
        sandbox.json(&["heap", sandbox.write("a", hp("a", &["0x409f78\t16\n"]))])["by"],
        "info-table"
    );
}

#[test]
fn a_heap_profile_has_one_breakdown_and_no_filters() {
    Sandbox::with_samples().assert_refusals(
        "ghc/hp_refusals",
        1,
        &["heap leak-hb-l.hp --by=type", "heap leak-hb-l.hp --type=Int"],
    );
}

#[test]
fn the_report_of_each_kind_of_heap_profile() {
    Sandbox::with_samples().assert_reports(
        "ghc/hp",
        &["heap leak-hc-l.hp", "heap leak-hb-l.hp", "heap leak-hT.hp --bands 5"],
    );
}

#[test]
fn the_heap_profile_and_the_eventlog_of_one_run_agree() {
    let sandbox = Sandbox::new();
    for run in ["leak-hc-l", "leak-hb-l", "retain-hr-l"] {
        let [hp, log] = ["hp", "eventlog"]
            .map(|it| censuses(&sandbox.json(&["heap", &sample(&format!("{run}.{it}"))])));
        assert!(hp.len() > 3);
        assert_eq!(hp, log, "{run}");
    }
}

#[test]
fn a_set_whose_id_changes_is_one_band_with_its_members() {
    let sandbox = Sandbox::new();
    let heap = sandbox.json(&["heap", &sample("leak-hr.hp")]);
    assert_eq!(list(&heap["bands"]).iter().filter(|band| band["label"] == "step").count(), 1);
    let heap = sandbox.json(&["heap", &sample("retain-hr-l.hp")]);
    let shared = row(&heap["bands"], "holdLeft,holdRight");
    assert_eq!(shared["members"], json!(["Main.holdLeft,Main.main", "Main.holdRight,Main.main"]));
    assert_eq!(shared["peak_bytes"], 400_000);
    Sandbox::with_samples().assert_reports(
        "ghc/hp_retainers",
        &["heap retain-hr-l.hp", "why retain-hr-l.hp newCache"],
    );
}

#[test]
fn sets_with_one_label_stay_apart_and_a_cut_label_is_followed() {
    let sandbox = Sandbox::new();
    let text = hp(
        "a +RTS -hr",
        &[
            "(3)CAF\t10\n(36)CAF\t200\n(99)aVeryLongRetainer,anoth\t5\n",
            "(40)CAF\t201\n(4)CAF\t11\n(100)aVeryLongRetainer,anot\t6\n",
            "(40)CAF\t202\n(98)aVeryLongRetainer,anoth\t7\n",
        ],
    );
    let heap = sandbox.json(&["heap", sandbox.write("a.hp", text)]);
    let sizes = list(&heap["bands"]).iter().map(|it| json!([it["first_bytes"], it["final_bytes"]]));
    assert_eq!(serde_json::Value::from_iter(sizes), json!([[10, 0], [200, 202], [5, 7]]));
    assert_contains(&heap["notes"].to_string(), &[".prof"]);
}

#[test]
fn a_reused_id_does_not_give_a_band_another_sets_members() {
    let sandbox = Sandbox::new();
    let censuses = ["(84)parse\t900\n(99)aVeryLongR\t1\n", "(84)parseAll\t20\n(100)aVeryLong\t2\n"];
    sandbox.write("a.hp", hp("a +RTS -hR -L14", &censuses));
    sandbox.write("a.prof", "SET 84 = {<Main.parseAll>}\nSET 100 = {<Main.aVeryLongRetainer>}\n");
    let heap = sandbox.json(&["heap", "a.hp"]);
    let bands = list(&heap["bands"]).iter().map(|it| json!([it["label"], it["members"][0]]));
    let expected = json!([
        ["parse", null],
        ["aVeryLongRetainer", "Main.aVeryLongRetainer"],
        ["parseAll", "Main.parseAll"]
    ]);
    assert_eq!(serde_json::Value::from_iter(bands), expected);
}

#[test]
fn stacks_keep_their_operators_and_show_where_they_were_cut() {
    let sandbox = Sandbox::new();
    sandbox.write("a.hp", hp("a +RTS -hc", &["(1)</>/main\t10\n(2)go/aLongNa...\t20\n"]));
    sandbox.assert_reports(
        "ghc/hp_cut_stacks",
        &["export a.hp --to=folded", "report a.hp --focus=main"],
    );
}

#[test]
fn commas_crlf_spaces_and_repeated_labels_are_ordinary() {
    let sandbox = Sandbox::new();
    let text = hp(r#"a ""b"" +RTS -hy"#, &["Map k v\t10\nDATE\t3\nMap k v\t5\n", "Int\t8\n"]);
    let clean = sandbox.json(&["heap", sandbox.write("a.hp", &text)]);
    assert_eq!(json!(censuses(&clean)), json!([{"Map k v": 15, "DATE": 3}, {"Int": 8}]));
    assert_eq!(
        (&clean["command"], &clean["samples"][1]["time_s"]),
        (&json!(["a", "\"b\""]), &json!(2.5))
    );
    for saved in
        [text.replace('.', ","), text.replace('\n', "\r\n\r\n"), text.replace('\t', "    ")]
    {
        assert_eq!(sandbox.json(&["heap", sandbox.write("b.hp", saved)]), clean);
    }
}

#[test]
fn a_half_written_census_is_dropped_wherever_it_ends() {
    let (sandbox, text) = (Sandbox::new(), hp("a +RTS -hy", &["Int\t10\n", "Int\t12345\n"]));
    for end in text.find("BEGIN_SAMPLE 2").unwrap()
        ..text.find("END_SAMPLE 2").unwrap() + "END_SAMPLE ".len()
    {
        let heap = sandbox.json(&["heap", sandbox.write("a.hp", &text[..end])]);
        assert_eq!(
            (json!(censuses(&heap)), &heap["partial"]),
            (json!([{"Int": 10}]), &json!(true)),
            "{}",
            &text[..end]
        );
    }
}

#[test]
fn an_exported_heap_profile_has_the_same_censuses() {
    let (sandbox, log) = (Sandbox::new(), sample("leak-hc-l.eventlog"));
    sandbox.text(&["export", &log, "--to=hp", "-o", "a.hp"]);
    assert_eq!(
        censuses(&sandbox.json(&["heap", "a.hp"])),
        censuses(&sandbox.json(&["heap", &log]))
    );
}

#[test]
fn the_chart_has_the_choices_of_hp2ps() {
    let sandbox = Sandbox::new();
    let steady = "steady\t500\nbit\t4\ncrumb\t3\n";
    sandbox.write("a.hp", hp("a +RTS -hy", &[steady, &format!("{steady}<spike>\t900\n"), steady]));
    let bottom_up = |options: &[&str]| {
        let svg = sandbox.text(&[&["export", "a.hp", "--to=svg"], options].concat());
        let names = svg
            .split("<g><title>")
            .skip(1)
            .map(|it| it.split([':', ' ']).next().unwrap().to_owned());
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(bottom_up(&[]), "crumb bit &lt;spike&gt; steady");
    assert_eq!(bottom_up(&["-m", "2"]), "OTHER steady");
    assert_eq!(bottom_up(&["-t", "0.5"]), "OTHER bit &lt;spike&gt; steady");
    assert_eq!(bottom_up(&["-t", "1", "--order=deviation"]), "OTHER steady &lt;spike&gt;");
    assert_eq!(
        bottom_up(&["-m", "0", "--order=name", "--reverse"]),
        "&lt;spike&gt; bit crumb steady"
    );
    assert_eq!(bottom_up(&["--order=peak"]), "&lt;spike&gt; steady bit crumb");
}

#[test]
fn marks_past_the_limit_get_a_caveat() {
    let sandbox = Sandbox::new();
    for (count, is_cut) in [(10_000, false), (10_001, true)] {
        let marks: String = (0..count).map(|at| format!("MARK {at}.0\n")).collect();
        let file = sandbox.write("marks.hp", hp("app", &["a\t8\n"]) + &marks);
        let report = sandbox.json(&["report", file]);
        assert_eq!(list(&report["marks"]).len(), 10_000);
        for output in [report, sandbox.json(&["heap", file])] {
            let caveats = output["caveats"].to_string();
            assert_eq!(caveats.contains("first 10,000 of the file's"), is_cut, "{caveats}");
        }
    }
}
