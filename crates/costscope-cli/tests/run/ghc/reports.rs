//! `.prof` files, as text and as JSON.

use crate::support::json::{by_stack, list, prof_rows, row, sample};
use crate::support::{Sandbox, assert_contains};
use std::fs::read_to_string;

fn original(name: &str) -> String {
    read_to_string(sample(name)).unwrap()
}

#[test]
fn a_report_that_is_read_and_written_is_the_same() {
    for (name, options) in [("nfib-bigP.prof", &["-P"][..]), ("nfib-p.prof", &[])] {
        let written =
            Sandbox::new().text(&[&["export", &sample(name), "--to=ghc-prof"], options].concat());
        let original = original(name);
        assert_eq!(prof_rows(&written), prof_rows(&original));
        // Hidden centres widen GHC's summary, so only the rest is the same to the byte.
        assert_eq!(
            written.split_once("individual").unwrap().1,
            original.split_once("individual").unwrap().1
        );
        assert!(written.lines().take(6).eq(original.lines().take(6)));
    }
}

#[test]
fn text_and_json_have_the_same_entries() {
    let entries = |name| by_stack(&Sandbox::new().json(&["report", &sample(name)]), "/entries");
    let from_text = entries("nfib-p.prof");
    assert_eq!(from_text["MAIN.MAIN;Main.CAF;Main.main;Main.large;Main.nfib"], 18_454_929);
    assert_eq!(from_text, entries("nfib-pj.json"));
}

#[test]
fn amounts_from_percentages_are_near_the_truth_and_marked() {
    let (sandbox, rounded) = (Sandbox::new(), sample("nfib-p.prof"));
    let [estimate, truth] =
        [&rounded, &sample("nfib-bigP.prof")].map(|it| sandbox.json(&["report", it]));
    assert_eq!([&estimate["rounded"], &truth["rounded"]], [true, false]);
    let (estimate, truth) =
        (by_stack(&estimate, "/individual/bytes"), by_stack(&truth, "/individual/bytes"));
    assert_eq!(estimate.values().sum::<u64>(), 145_370_784);
    for (stack, bytes) in truth {
        assert!(estimate.get(&stack).unwrap_or(&0).abs_diff(bytes) <= 145_371, "{stack}");
    }
    Sandbox::with_samples().assert_reports("ghc/prof_rounded", &["report nfib-p.prof -P"]);
}

#[test]
fn a_report_reads_the_same_however_it_was_saved() {
    let (sandbox, text) = (Sandbox::new(), original("nfib-bigP.prof"));
    let clean = sandbox.json(&["report", &sample("nfib-bigP.prof")]);
    let with_commas = (0..10)
        .fold(text.clone(), |text, digit| text.replace(&format!(".{digit}"), &format!(",{digit}")));
    let in_retainer_lines =
        format!("Retainer Profiling: 0, at 0.02 seconds\n\tMax auxiliary stack size = 118\n{text}");
    for saved in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace('\n', " \n\n"),
        text.trim_end().into(),
        with_commas,
        in_retainer_lines,
    ] {
        assert_eq!(sandbox.json(&["report", sandbox.write("saved", &saved)]), clean, "{saved}");
    }
    sandbox.output_of(&["gzip", "saved"]);
    assert_eq!(sandbox.json(&["report", "saved.gz"]), clean);
}

#[test]
fn fragments_after_the_tree_are_ignored_and_missing_rows_are_noticed() {
    let sandbox = Sandbox::new();
    for name in ["nfib-bigP.prof", "nfib-p.prof"] {
        let (text, clean) = (original(name), sandbox.json(&["report", &sample(name)]));
        for fragment in [&text[text.len() - 700..], &text[text.find(" CAF ").unwrap()..], &text] {
            let report = sandbox.json(&["report", sandbox.write("long", text.clone() + fragment)]);
            assert_eq!((&report["stacks"], &report["partial"]), (&clean["stacks"], &false.into()));
            assert_contains(&report["notes"].to_string(), &["ignored"]);
        }
        let cut = sandbox.write("cut", &text[..text.find("   large").unwrap() + 20]);
        assert_eq!(sandbox.json(&["report", cut])["partial"], true);
    }
}

#[test]
fn an_empty_label_keeps_its_place() {
    let (sandbox, text) = (Sandbox::new(), original("nfib-bigP.prof"));
    for (label, stack) in
        [("large", "Main.main;Main.;Main.nfib"), ("sum_table", "Main.CAF;Main.main;Main.")]
    {
        let blanked = sandbox.write("blank", text.replace(label, &" ".repeat(label.len())));
        let ticks = by_stack(&sandbox.json(&["report", blanked]), "/individual/ticks");
        assert!(ticks.keys().any(|it| it.ends_with(stack)), "{ticks:?}");
    }
}

#[test]
fn json_with_faulty_escapes_and_retainer_lines_opens() {
    let text = original("nfib-pj.json")
        .replace(r"table.\\", r"table.\")
        .replace("Nfib.hs", r"src\fib\Nfib.hs");
    let text =
        format!("Retainer Profiling: 0, at 0.02 seconds\n{text}\nSET 2 = {{<SYSTEM.SYSTEM>}}\n");
    let sandbox = Sandbox::new();
    let report = sandbox.json(&["report", sandbox.write("old.prof", text)]);
    let lambda = row(&report["functions"], r"table.\");
    assert_eq!(
        (&lambda["entries"], &lambda["file"]),
        (&200_000.into(), &r"src\fib\Nfib.hs".into())
    );
    assert_eq!(list(&report["retainer_sets"]).len(), 1);
}

#[test]
fn deep_json_opens_up_to_a_limit() {
    let sandbox = Sandbox::new();
    let nested = |depth| {
        let stack = r#"{"id": 1, "entries": 1, "alloc": 0, "ticks": 0, "children": ["#
            .repeat(depth)
            + &"]}".repeat(depth);
        let head = r#""program": "p", "total_ticks": 0, "tick_interval": 1000, "total_alloc": 0, "cost_centres": []"#;
        sandbox.write("deep", format!(r#"{{{head}, "profile": {stack}}}"#))
    };
    assert_eq!(sandbox.json(&["report", nested(9000)])["entries"], 9000);
    assert_contains(&sandbox.refusal(&["report", nested(1_000_000)]), &["limit of 10,000"]);
}

#[test]
fn a_file_of_retainer_sets_lists_them() {
    let (sandbox, text) = (Sandbox::new(), original("leak-hr.prof"));
    let sets = &text[text.find("Retainer sets created").unwrap()..];
    assert_eq!(sandbox.text(&["report", &sample("leak-hr.prof")]).trim(), sets.trim());
    Sandbox::with_samples().assert_reports("ghc/retainer_sets", &["report retain-hy-by-hr.prof"]);
}

#[test]
fn a_focus_and_the_other_views_work_on_a_report() {
    let (sandbox, file) = (Sandbox::new(), sample("nfib-bigP.prof"));
    let focused = sandbox.text(&["report", &file, "--focus", "ping", "-P"]);
    let labels: Vec<_> = prof_rows(&focused).iter().skip(5).map(|row| row[0]).collect();
    assert_eq!(labels, ["MAIN", "CAF", "main", "ping", "pong", "pang", "leaf"]);
    Sandbox::with_samples().assert_reports(
        "ghc/prof_views",
        &[
            "report nfib-bigP.prof --focus ping -P",
            "report nfib-bigP.prof --callers nfib",
            "report nfib-bigP.prof --functions",
        ],
    );
}

#[test]
fn what_a_report_lacks_is_refused_with_the_flag_that_records_it() {
    Sandbox::with_samples().assert_refusals(
        "ghc/prof_refusals",
        1,
        &["report leak-hr.prof --functions", "heap nfib-bigP.prof"],
    );
}

#[test]
fn no_cut_or_changed_byte_makes_a_reader_panic() {
    use costscope_formats::input::{Purpose, open};
    use costscope_model::{Bands, HeapFilter, Moment, Tree, TreeOptions};
    let (sandbox, mut seed, mut opened) = (Sandbox::new(), 1u64, 0);
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % bound
    };
    for entry in std::fs::read_dir(sample("")).unwrap() {
        let whole = std::fs::read(entry.unwrap().path()).unwrap();
        for round in 0..60 {
            let mut bytes =
                whole[..if round % 4 == 0 { 1 + below(whole.len()) } else { whole.len() }].to_vec();
            for _ in 0..round % 8 {
                let (at, kinds) =
                    (below(bytes.len()), [0, 0xff, b' ', b'\n', b'9', below(256) as u8]);
                bytes[at] = kinds[below(kinds.len())];
            }
            let Ok(profile) = open(&sandbox.path(sandbox.write("bad", bytes)), Purpose::Simulation)
            else {
                continue;
            };
            Tree::new(
                &profile,
                &TreeOptions { live: Some(Moment::Largest), ..TreeOptions::default() },
            );
            profile
                .breakdowns()
                .into_iter()
                .for_each(|by| _ = Bands::new(&profile, by, &HeapFilter::default()));
            opened += 1;
        }
    }
    assert!(opened > 300, "{opened}");
}
