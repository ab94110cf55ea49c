//! Inlined functions and lines, and debug info that comes after the recording.

use crate::support::json::{list, row};
use crate::support::{RECORDING, Sandbox, assert_contains, source_path};
use costscope_model::{Comparison, Side};
use serde_json::Value;

const LINE_TABLES: &str = "-Cdebuginfo=line-tables-only";

fn line_of(mark: &str) -> usize {
    include_str!("../programs/inlined.rs").lines().position(|it| it.ends_with(mark)).unwrap() + 1
}

/// Builds a copy of the program's source, which the test may change.
fn build(sandbox: &Sandbox, flags: &[&str]) {
    std::fs::copy(source_path("inlined.rs"), sandbox.path("inlined.rs")).unwrap();
    sandbox.output_of(&[&["rustc", "-O", "--edition=2021", "inlined.rs"], flags].concat());
}

fn recorded(flags: &[&str]) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    build(&sandbox, flags);
    let summary = sandbox.profile(&[], &["./inlined"]).run.stderr;
    (sandbox, summary)
}

#[track_caller]
fn ending<'a>(rows: &'a Value, field: &str, end: &str) -> &'a Value {
    let found = list(rows).iter().find(|it| it[field].as_str().unwrap().ends_with(end));
    found.unwrap_or_else(|| panic!("no {end} in {rows}"))
}

#[test]
fn the_summary_and_lines_name_inlined_functions_even_after_the_binary_has_gone() {
    for flags in [&["-g"][..], &[LINE_TABLES], &["-Cdebuginfo=1", "-Clto"]] {
        let (sandbox, summary) = recorded(flags);
        std::fs::remove_file(sandbox.path("inlined")).unwrap();
        let first = summary.lines().skip_while(|it| !it.contains("COST CENTRE")).nth(1).unwrap();
        assert_contains(
            first,
            &[" -  ", "checksum [inlined]", &format!("inlined.rs:{}", line_of("// hot"))],
        );
        assert_contains(
            &summary,
            &["Page::render [inlined]", "search (async)", "costscope report --own"],
        );
        assert!(!summary.contains("core::") && !summary.contains("alloc::"), "{summary}");

        let report = sandbox.json(&["report", RECORDING, "--own", "--lines"]);
        let render = ending(&report["functions"], "label", "Page::render");
        assert_eq!((&render["entries"], &render["inlined"]), (&Value::Null, &Value::Bool(true)));
        assert_eq!(render["individual"]["bytes"], 50_000);
        let line =
            list(&report["lines"]).iter().find(|it| it["individual"]["bytes"] == 50_000).unwrap();
        assert_eq!(
            (&line["file"], &line["line"]),
            (&"inlined.rs".into(), &line_of("// allocates").into())
        );
        assert_eq!(report["lines"][0]["line"], line_of("// hot"));
        assert_contains(&sandbox.report(&["--functions"]), &["checksum [inlined]"]);
    }
}

#[test]
fn ghcs_views_have_inlined_functions_only_when_asked_and_totals_never_change() {
    let (sandbox, _) = recorded(&["-g"]);
    let views: [&[&str]; 4] = [
        &["report"],
        &["report", "--json"],
        &["export", "--to=folded"],
        &["export", "--to=ghc-prof"],
    ];
    for view in views {
        let has = |options: &[&str]| {
            sandbox.text(&[view, &[RECORDING], options].concat()).contains("checksum")
        };
        assert_eq!(
            [has(&[]), has(&["--inlined"]), has(&["--own"]), has(&["--focus=checksum"])],
            [false, true, true, true]
        );
    }
    let total = |option| sandbox.json(&["report", RECORDING, option])["total"].clone();
    assert_eq!([total("--inlined"), total("--own")], [total("-P"), total("-P")]);
    for format in ["speedscope", "callgrind", "firefox"] {
        assert_contains(&sandbox.export(format, &[]), &["inlined::checksum"]);
        assert!(!sandbox.export(format, &["--no-inlined"]).contains("checksum"));
    }
    assert_contains(
        &sandbox.export("callgrind", &["--own", "--by=alloc"]),
        &[&format!("\n{} 50000 ", line_of("// allocates"))],
    );

    let firefox: Value =
        serde_json::from_str(&sandbox.export("firefox", &["--own", "--by=alloc"])).unwrap();
    let thread = &firefox["threads"][0];
    let at = |table: &str, column: &str, index: &Value| {
        &thread[table][column][index.as_u64().unwrap() as usize]
    };
    let sample = list(&thread["samples"]["weight"]).iter().position(|it| it == 50_000).unwrap();
    let frame = at("stackTable", "frame", &thread["samples"]["stack"][sample]);
    let name = at("funcTable", "name", at("frameTable", "func", frame)).as_u64().unwrap();
    assert_eq!(thread["stringArray"][name as usize], "inlined::Page::render");
    assert_eq!(at("frameTable", "line", frame), line_of("// allocates"));
}

#[test]
fn source_is_shown_only_while_it_is_what_was_compiled() {
    let (sandbox, _) = recorded(&["-g"]);
    let listing = || sandbox.report(&["--lines", "--own", "--focus", "render"]);
    let text = std::fs::read_to_string(sandbox.path("inlined.rs")).unwrap();
    let clean = listing();
    assert_contains(&clean, &["fn render(&self", "// allocates"]);
    sandbox.write("inlined.rs", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(listing(), clean);
    sandbox.write("inlined.rs", format!("\n{text}"));
    assert!(listing().contains("has changed") && !listing().contains("// allocates"));
}

#[test]
fn a_diff_blames_own_code_and_is_not_misled_by_inlining() {
    for debug_info in ["-g", LINE_TABLES] {
        let (sandbox, _) = recorded(&[debug_info, "--cfg=outlined"]);
        std::fs::rename(sandbox.path(RECORDING), sandbox.path("old")).unwrap();
        build(&sandbox, &[debug_info, "--cfg=wordy"]);
        sandbox.profile(&[], &["./inlined"]);
        let text = sandbox.text(&["diff", "old", RECORDING]);
        let by_function =
            text.split("\n\n").find(|it| it.starts_with("Allocation by function")).unwrap();
        assert!(
            by_function.lines().count() == 3 && by_function.contains("inlined::label"),
            "{text}"
        );
        assert_contains(&text, &["only one build inlines", "--all-code"]);
        assert_contains(
            &sandbox.text(&["diff", "old", RECORDING, "--all-code", "--no-inlined"]),
            &["format_inner"],
        );
        let focused = sandbox.json(&["diff", "old", RECORDING, "--focus=render"]);
        assert_eq!(
            [&focused["total"]["alloc"]["old"], &focused["total"]["alloc"]["new"]],
            [50_000; 2]
        );

        let callers = sandbox.report(&["--callers=format_inner"]);
        assert_contains(callers.split_once("Nearest own callers").unwrap().1, &["inlined::label"]);
    }
}

#[test]
fn within_one_build_entries_are_compared_wherever_the_samples_fell() {
    let sandbox = Sandbox::new();
    let old = sandbox.profile(&[], &[&sandbox.build_app(&["-Wl,--build-id"])]);
    let (mut profile, mut tree) = (old.profile.clone(), old.tree.clone());
    tree.centres.iter_mut().filter(|it| it.label == "main").for_each(|it| it.is_inlined = true);
    for is_rebuilt in [false, true] {
        profile.binaries.iter_mut().filter(|_| is_rebuilt).for_each(|it| it.build_id.push(1));
        let [old, new] = [(&old.profile, &old.tree), (&profile, &tree)]
            .map(|(profile, tree)| Side { profile, tree, held: [].into(), placed: [].into() });
        assert_eq!(Comparison::new(old, new).inlining_differs.contains(&true), is_rebuilt);
    }
}

#[test]
fn instances_are_told_apart_when_asked() {
    let (sandbox, _) = recorded(&["-g"]);
    let functions = sandbox.json(&["report", RECORDING, "--instances"])["functions"].take();
    let bytes = |label| row(&functions, label)["inherited"]["bytes"].clone();
    assert_eq!([bytes("inlined::boxes<u16>"), bytes("inlined::boxes<u64>")], [20, 240]);
}

#[test]
fn a_stripped_binary_gets_its_names_and_lines_later_by_build_id() {
    let sandbox = Sandbox::new();
    build(&sandbox, &["-g", "-Clink-arg=-Wl,--build-id"]);
    std::fs::create_dir(sandbox.path("symbols")).unwrap();
    sandbox.output_of(&["objcopy", "--only-keep-debug", "inlined", "symbols/any name"]);
    sandbox.output_of(&["strip", "inlined"]);
    sandbox.profile(&[], &["./inlined"]);
    std::fs::remove_file(sandbox.path("inlined")).unwrap();
    assert!(!sandbox.report(&["--functions"]).contains("inlined::"));

    sandbox.text(&["merge", RECORDING, "--debug-dir=symbols", "-o", "named"]);
    for words in [&[RECORDING, "--debug-dir=symbols"][..], &["named"]] {
        let functions = sandbox.json(&[&["report", "--own"], words].concat())["functions"].take();
        assert_eq!(row(&functions, "inlined::label")["entries"], 1000);
        assert_eq!(row(&functions, "inlined::Page::render")["individual"]["bytes"], 50_000);
    }
}
