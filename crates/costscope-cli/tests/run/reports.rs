//! `report` and `export`.
//!
//! Snapshots are of the samples, where `app.costscope` is of `programs/app.c`. The other tests record anew.

use crate::support::{RECORDING, Recording, Sandbox, assert_contains, binary};
use costscope_model::Measure;
use serde_json::Value;

/// Without ticks, every number in the profile is known.
fn app() -> (Sandbox, Recording) {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&["-V", "0"], &[&sandbox.build_app(&[])]);
    (sandbox, recording)
}

fn tree_rows(report: &str) -> impl Iterator<Item = &str> {
    let from_heading = report.lines().skip_while(|line| !line.contains(" entries "));
    from_heading.skip(2).take_while(|line| !line.is_empty())
}

fn indent(row: &str) -> usize {
    row.len() - row.trim_start().len()
}

/// The labels below `main`, indented as in the report.
fn outline(report: &str) -> Vec<String> {
    let mut rows = tree_rows(report).skip_while(|row| !row.trim_start().starts_with("main "));
    let depth = 1 + indent(rows.next().expect(report));
    let label =
        |row: &str| " ".repeat(indent(row) - depth) + row.split_whitespace().next().unwrap();
    rows.take_while(|row| indent(row) >= depth).map(label).collect()
}

/// The last cells of the first row that has this label.
fn numbers<'a>(report: &'a str, label: &str, count: usize) -> Vec<&'a str> {
    let mut rows = tree_rows(report).map(|row| row.split_whitespace().collect::<Vec<_>>());
    let cells = rows.find(|cells| cells[0] == label).expect(report);
    cells[cells.len() - count..].to_vec()
}

/// The cells before the label, in a table that has its numbers first.
fn leading_cells<'a>(table: &'a str, label: &str) -> Vec<&'a str> {
    let rows = table.lines().skip_while(|line| !line.contains("COST CENTRE"));
    let mut rows = rows.map(str::split_whitespace);
    let row = rows.find(|cells| cells.clone().any(|cell| cell == label)).expect(table);
    row.take_while(|&cell| cell != label).collect()
}

#[test]
fn the_report_has_a_summary_and_a_tree() {
    Sandbox::with_samples().assert_reports(
        "report/tree",
        &["report app.costscope", "report app.costscope -P --blocks"],
    );
}

#[test]
fn a_chosen_part_of_the_tree_says_what_it_leaves_out() {
    Sandbox::with_samples().assert_reports(
        "report/chosen",
        &[
            "report app.costscope --focus token",
            "report app.costscope --depth 2",
            "report app.costscope --min-percent 5 --sort alloc",
        ],
    );
}

#[test]
fn a_narrow_report() {
    Sandbox::with_samples().assert_reports(
        "report/narrow",
        &["report app.costscope --width 80", "report app.costscope --functions --width 60"],
    );
}

#[test]
fn the_tables_of_functions_and_calls() {
    Sandbox::with_samples().assert_reports(
        "report/tables",
        &[
            "report app.costscope --functions",
            "report app.costscope --functions -P",
            "report app.costscope --callers token",
            "report app.costscope --callees main",
        ],
    );
}

#[test]
fn threads_processes_and_recursion() {
    Sandbox::with_samples().assert_reports(
        "report/threads",
        &[
            "report version-1.costscope",
            "report version-1.costscope --threads",
            "report version-1.costscope --root-at-threads --thread worker",
            "report version-1.costscope --callers ping",
        ],
    );
}

#[test]
fn a_scope_is_a_cost_centre() {
    Sandbox::with_samples().assert_reports("report/scope", &["report version-1-marks.costscope"]);
}

#[test]
fn the_exports_that_are_text() {
    Sandbox::with_samples().assert_reports(
        "export/folded",
        &[
            "export app.costscope --to folded --by time",
            "export app.costscope --to folded --by entries",
            "export app.costscope --to folded --by alloc",
            "export app.costscope --to folded --by blocks",
        ],
    );
    Sandbox::with_samples().assert_reports(
        "export/ghc_prof",
        &["export app.costscope --to ghc-prof", "export app.costscope --to ghc-prof -P"],
    );
    Sandbox::with_samples()
        .assert_reports("export/ghc_json", &["export app.costscope --to ghc-json"]);
}

#[test]
fn the_tree_is_in_order_of_entries_then_label() {
    assert_eq!(
        outline(&app().0.report(&[])),
        [
            "parse",
            " token",
            "render",
            " library_work",
            "  library_helper",
            " private_step",
            " token"
        ]
    );
}

#[test]
fn a_row_has_entries_then_individual_and_inherited_shares() {
    let (sandbox, recording) = app();
    let share =
        |bytes: f64| format!("{:.1}", 100.0 * bytes / recording.tree.total[Measure::Bytes] as f64);
    let report = sandbox.report(&[]);
    assert_eq!(numbers(&report, "render", 5), ["2", "0.0", "0.0", "0.0", &share(10_116.0)]);
    assert_eq!(numbers(&report, "token", 5), ["120", "0.0", &share(1200.0), "0.0", &share(1200.0)]);
    assert_eq!(numbers(&report, "MAIN", 1), ["100.0"]);
}

#[test]
fn amounts_and_blocks_add_columns() {
    let (sandbox, _) = app();
    assert_eq!(numbers(&sandbox.report(&["-P"]), "token", 2), ["0", "1200"]);
    assert_eq!(numbers(&sandbox.report(&["-P", "--blocks"]), "token", 3), ["0", "1200", "120"]);
}

#[test]
fn all_lists_centres_that_never_ran() {
    let (sandbox, _) = app();
    let is_listed = |option| sandbox.report(&[option]).contains("\nnever_called ");
    assert_eq!(["-P", "--all"].map(is_listed), [false, true]);
    Sandbox::with_samples().assert_reports("report/all", &["report app.costscope --all"]);
}

#[test]
fn sort_orders_siblings() {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build_app(&[]), "spin"]);
    let children = |sort| {
        let mut rows = outline(&sandbox.report(&["--sort", sort]));
        rows.retain(|row| ["parse", "render", "spin"].contains(&&**row));
        rows
    };
    assert_eq!(children("entries"), ["parse", "render", "spin"]);
    assert_eq!(children("name"), ["parse", "render", "spin"]);
    assert_eq!(children("alloc"), ["render", "parse", "spin"]);
    assert_eq!(children("time")[0], "spin");
}

#[test]
fn focus_keeps_the_stacks_through_a_function() {
    let (sandbox, _) = app();
    assert_eq!(outline(&sandbox.report(&["--focus", "parse"])), ["parse", " token"]);
    assert_eq!(
        outline(&sandbox.report(&["--focus", "token"])),
        ["parse", " token", "render", " token"]
    );
}

#[test]
fn depth_and_min_percent_prune_and_say_so() {
    let (sandbox, _) = app();
    let whole = sandbox.report(&[]);
    assert!(!whole.contains("Pruned"));
    let depth = indent(tree_rows(&whole).find(|row| row.contains(" parse ")).unwrap());
    let shallow = sandbox.report(&["--depth", &depth.to_string()]);
    assert_eq!(outline(&shallow), ["parse", "render"]);
    let pruned = tree_rows(&whole).count() - tree_rows(&shallow).count();
    assert_contains(&shallow, &[&format!("Pruned {pruned} of ")]);
    let large = sandbox.report(&["--min-percent", "5"]);
    assert_eq!(outline(&large), ["parse", " token", "render", " private_step"]);
}

#[test]
fn functions_are_summed_over_their_stacks() {
    let table = app().0.report(&["--functions", "-P"]);
    assert_eq!(leading_cells(&table, "token")[4..], ["122", "0", "1,220", "122"]);
}

#[test]
fn callers_and_callees_have_their_counts() {
    let (sandbox, _) = app();
    let callers = sandbox.report(&["--callers", "token"]);
    assert_eq!(["parse", "render"].map(|label| leading_cells(&callers, label)[0]), ["120", "2"]);
    let callees = sandbox.report(&["--callees", "main"]);
    assert_eq!(["parse", "render"].map(|label| leading_cells(&callees, label)[0]), ["4", "2"]);
    assert!(!callees.contains("token"));
}

#[test]
fn callers_include_the_edges_that_recursion_cuts() {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build("control_flow.c", &[]), "cycle"]);
    let callers = sandbox.report(&["--callers", "ping"]);
    assert_eq!(leading_cells(&callers, "pang")[..2], ["1,000", "1,000"]);
    assert_eq!(leading_cells(&callers, "cycle")[..2], ["1", "0"]);
}

fn sprawl() -> (Sandbox, Recording) {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&["-V", "0"], &[&sandbox.build("sprawl.cpp", &[])]);
    (sandbox, recording)
}

#[test]
fn every_view_fits_the_width() {
    let (sandbox, recording) = sprawl();
    let widest = |text: &str| {
        text.lines().map(|line| line.replace('\t', "        ").chars().count()).max().unwrap()
    };
    let summary = recording.run.stderr.lines().filter(|line| !line.contains("note:"));
    assert!(widest(&summary.collect::<Vec<_>>().join("\n")) <= 120, "{}", recording.run.stderr);
    let views: [&[&str]; 8] = [
        &[],
        &["-P", "--blocks"],
        &["--all"],
        &["--functions"],
        &["--functions", "-P"],
        &["--threads"],
        &["--callees", "main"],
        &["--callers", "nest<0*"],
    ];
    for (view, width) in views.into_iter().flat_map(|view| [(view, 80), (view, 132)]) {
        let report = sandbox.report(&[view, &["--width", &width.to_string()]].concat());
        assert!(widest(&report) <= width, "{view:?} is wider than {width}:\n{report}");
    }
}

#[test]
fn a_terminal_gets_a_pruned_tree_and_a_pipe_gets_all_of_it() {
    let (sandbox, _) = sprawl();
    let whole = sandbox.report(&[]);
    assert_eq!(tree_rows(&whole).filter(|row| row.contains("twig<")).count(), 200);
    let uncut = sandbox.report(&["--width", "0"]);
    assert_eq!(uncut.lines().map(|row| row.matches("AWrapperWith").count()).max(), Some(30));
    let widest = |text: &str| text.lines().map(str::len).max().unwrap();
    assert!(widest(&uncut) > 1000 && widest(&whole) < 1000, "{whole}");
    assert_eq!(uncut.lines().count(), whole.lines().count());

    let fitted = sandbox.report(&["--width", "100"]);
    assert_eq!(tree_rows(&fitted).filter(|row| row.contains("nest<")).count(), 31, "{fitted}");
    assert!(!fitted.contains("twig<"), "{fitted}");
    let pruned = tree_rows(&whole).count() - tree_rows(&fitted).count();
    assert_contains(&fitted, &[&format!("Pruned {pruned} of ")]);
}

#[test]
fn a_reader_that_stops_early_is_no_error() {
    let script = r#"{ "$0" report "$1"; echo $? >&2; } | head -c 1"#;
    assert_eq!(sprawl().0.run(&["sh", "-c", script, binary(), RECORDING]).stderr, "0\n");
}

#[test]
fn folded_stacks_have_the_chosen_weight() {
    let (sandbox, _) = app();
    for (by, weight) in [("entries", 2), ("alloc", 10_000), ("blocks", 2)] {
        let folded = sandbox.export("folded", &["--by", by]);
        assert_contains(&folded, &[&format!(";main;render;private_step {weight}\n")]);
        assert!(folded.lines().all(|line| line.starts_with("MAIN") && !line.ends_with(" 0")));
    }
    let recording = sandbox.profile(&[], &["./app", "spin"]);
    assert_eq!(sandbox.export("folded", &["-o", "out.folded"]), "");
    let folded = std::fs::read_to_string(sandbox.path("out.folded")).unwrap();
    let ticks = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(ticks.sum::<u64>(), recording.tree.total[Measure::Time]);
    assert_contains(&folded, &[";main;spin "]);
}

#[test]
fn ghc_prof_has_ghcs_layout() {
    let sandbox = Sandbox::new();
    let recording = sandbox.profile(&[], &[&sandbox.build_app(&[]), "spin"]);
    let (text, total) = (sandbox.export("ghc-prof", &[]), recording.tree.total);
    let lines: Vec<_> = text.lines().collect();
    let (seconds, bytes) =
        (total[Measure::Time] as f64 / 1000.0, costscope_text::with_commas(total[Measure::Bytes]));
    assert!(lines[0].ends_with(" Time and Allocation Profiling Report  (Final)"), "{text}");
    assert!(lines[2].starts_with("\t   app +RTS -p") && lines[2].ends_with(" -RTS spin"), "{text}");
    assert_eq!(
        lines[4..7],
        [
            &format!(
                "\ttotal time  = {seconds:11.2} secs   ({} ticks @ 1000 us, 1 processor)",
                total[Measure::Time]
            ),
            &format!("\ttotal alloc = {bytes:>11} bytes  (excludes profiling overheads)"),
            "",
        ]
    );
    assert!(lines[7].starts_with("COST CENTRE ") && lines[7].ends_with("  %time %alloc"), "{text}");
    assert!(lines[9].starts_with("spin "), "{text}");
    assert_eq!(numbers(&text, "token", 5)[0], "120");
    assert_eq!(numbers(&sandbox.export("ghc-prof", &["-P"]), "token", 1), ["1200"]);
}

#[test]
fn ghc_json_has_ghcs_keys_and_adds_up() {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build_app(&[]), "a \"quoted\" \\ word"]);
    let text = sandbox.export("ghc-json", &[]);
    let keys = "program arguments rts_arguments end_time initial_capabilities total_time \
                total_ticks tick_interval total_alloc cost_centres profile";
    assert!(keys.split(' ').map(|key| text.find(&format!("\"{key}\":")).unwrap()).is_sorted());
    let json: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(json["arguments"][1], "a \"quoted\" \\ word");
    assert_eq!(json["tick_interval"], 1000);

    let (mut nodes, mut pending) = (Vec::new(), vec![&json["profile"]]);
    while let Some(node) = pending.pop() {
        pending.extend(node["children"].as_array().unwrap());
        nodes.push(node);
    }
    let sum = |nodes: &[&Value], key: &str| {
        nodes.iter().map(|node| node[key].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!(json["total_ticks"], sum(&nodes, "ticks"));
    assert_eq!(json["total_alloc"], sum(&nodes, "alloc"));
    let centres = json["cost_centres"].as_array().unwrap();
    let token = centres.iter().find(|centre| centre["label"] == "token").unwrap();
    nodes.retain(|node| node["id"] == token["id"]);
    assert_eq!((nodes.len(), sum(&nodes, "entries"), sum(&nodes, "alloc")), (2, 122, 1220));
}
