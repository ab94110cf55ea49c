//! The crate's scopes and attribute, with no other crate.

use crate::support::annotated::{ANY, CRATE, ONLY_SCOPES, built, rust_flags};
use crate::support::{RECORDING, Sandbox, assert_contains, binary, source_path};
use costscope_model::Occasion;
use std::sync::LazyLock;

static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| Sandbox::annotated_bytes("scopes.rs"));

fn sandbox() -> Sandbox {
    Sandbox::with_program("scopes", &PROGRAM)
}

#[track_caller]
fn assert_forms(sandbox: &Sandbox) {
    let expected = [
        ("outer", 1, 3),
        ("outer;expression", 3, 30),
        ("outer;guard", 3, 60),
        ("outer;guard;inner", 3, 90),
    ];
    sandbox.assert_centres(&["./scopes", "forms"], &expected);
}

#[track_caller]
fn assert_functions(sandbox: &Sandbox) {
    let expected = [
        ("scopes::whole", 5, 20),
        ("scopes::whole;scopes::hinted", 5, 10),
        ("scopes::whole;scopes::hinted;scopes::always", 5, 5),
        ("scopes::generic", 2, 9),
        ("scopes::recursive", 4, 20),
        ("scopes::Counter::method", 1, 6),
        ("scopes::unmangled", 1, 111),
        // The box has the stack's number, a word of flags, and the future's state.
        ("scopes::boxed", 1, 24),
        ("scopes::boxed;in box", 1, 9),
    ];
    sandbox.assert_centres(&["./scopes", "functions"], &expected);
    assert_eq!(sandbox.profile(&[], &["./scopes", "functions"]).entries("unmangled"), 0);
}

#[track_caller]
fn assert_exits(sandbox: &Sandbox) {
    let recording = sandbox.profile(&[], &["./scopes", "exits"]);
    recording.assert_centres(&[
        ("outer", 1, 0),
        ("outer;scopes::early", 2, 1),
        ("outer;scopes::early;asks", 2, 0),
        ("outer;after return", 1, 10),
        ("outer;scopes::panics", 1, 0),
        ("outer;scopes::panics;doomed", 1, ANY),
        ("outer;after panic", 1, 20),
        ("outer;forgotten", 1, 2),
        ("outer;after forgetting", 1, 30),
    ]);
}

#[track_caller]
fn assert_futures(sandbox: &Sandbox) {
    let job = |creator: &str, bytes| {
        let paths = ["", ";scopes::job", ";scopes::job;scopes::step"];
        paths.map(|path| format!("{creator}{path}")).into_iter().zip([0, 0, bytes])
    };
    let jobs = [("first", 2), ("second", 20), ("forgotten", 50), ("executor;dropped", 100)];
    let rows: Vec<_> = jobs.into_iter().flat_map(|(creator, bytes)| job(creator, bytes)).collect();
    let mut expected: Vec<_> = rows.iter().map(|(path, bytes)| (&**path, 1, *bytes)).collect();
    expected.extend([
        ("never polled", 1, 0),
        ("never polled;scopes::job", 1, 0),
        ("executor", 1, 3),
        ("executor;failing", 1, ANY),
    ]);
    sandbox.assert_centres(&["./scopes", "by_hand"], &expected);
}

#[test]
fn expressions_guards_and_blocks() {
    let sandbox = sandbox();
    assert_forms(&sandbox);
    let recording = sandbox.profile(&[], &["./scopes", "forms"]);
    let (centre, source) = (recording.centre("outer"), recording.centre("outer").source.as_ref());
    assert_eq!((&*centre.module, source.unwrap().line), ("scopes", 10));
}

#[test]
fn a_function_appears_once_whether_it_is_inlined_or_patched() {
    assert_functions(&sandbox());
}

#[test]
fn modules_and_impl_blocks_cover_what_is_not_inline() {
    let expected = [
        ("scopes::all::public;scopes::all::private", 1),
        ("scopes::all::public;scopes::all::named", 1),
        ("scopes::all::public", 1),
        ("scopes::Parser::parse", 1),
    ];
    sandbox().profile(ONLY_SCOPES, &["./scopes", "covered"]).assert_entries("MAIN", &expected);
}

#[test]
fn returns_panics_and_forgotten_guards_leave_the_stack_right() {
    assert_exits(&sandbox());
}

#[test]
fn futures_keep_their_creators_stack_whatever_becomes_of_them() {
    assert_futures(&sandbox());
}

#[test]
fn wrappers_charge_the_creator_on_another_thread() {
    let expected = [
        ("made closure", 1, 1),
        ("made iterator", 1, 30),
        ("made future", 1, 0),
        ("made future;inside", 1, 100),
        ("made stack", 1, 1000),
        ("worker", 1, 6),
    ];
    sandbox().assert_centres(&["./scopes", "wrappers"], &expected);
}

#[test]
fn an_unoptimised_build() {
    let sandbox = Sandbox::new();
    sandbox.build_annotated("scopes.rs", &["-Copt-level=0"]);
    for check in [assert_forms, assert_functions, assert_exits, assert_futures] {
        check(&sandbox);
    }
}

#[test]
fn the_newer_mangling() {
    let sandbox = Sandbox::new();
    sandbox.build_annotated("scopes.rs", &["-Csymbol-mangling-version=v0"]);
    assert_functions(&sandbox);
    assert_futures(&sandbox);
}

#[test]
fn a_stripped_build_with_link_time_optimisation() {
    let sandbox = Sandbox::new();
    let socket = format!("{CRATE}/src/lib.rs");
    let macros = format!("--extern=costscope_macros={}", built("costscope_macros"));
    let library = ["rustc", "-O", "--edition=2024", "--crate-type=lib", "--crate-name=costscope"];
    sandbox.output_of(&[&library[..], &[&socket, &macros]].concat());
    let folder = rust_flags().pop().unwrap();
    let flags = ["--extern=costscope=libcostscope.rlib", &folder, "-Clto=fat", "-Cstrip=symbols"];
    sandbox.build_with("rustc", "scopes", "annotated/scopes.rs", &flags);
    assert_forms(&sandbox);
    assert_functions(&sandbox);

    sandbox.output_of(&[&library[..], &[&socket, &macros, "--cfg=feature=\"off\""]].concat());
    sandbox.build_with("rustc", "scopes", "annotated/scopes.rs", &flags[..2]);
    sandbox.profile(ONLY_SCOPES, &["./scopes", "by_hand"]).assert_entries("MAIN", &[]);
    let program = std::fs::read(sandbox.path("scopes")).unwrap();
    assert!(!String::from_utf8_lossy(&program).contains("cscope:1"));
}

#[test]
fn a_pause_leaves_out_what_happens_during_it() {
    let (sandbox, command) = (sandbox(), ["./scopes", "paused"]);
    let recorded = [("outer", 1), ("outer;before", 1), ("outer;after", 1)];
    let recording = sandbox.profile(ONLY_SCOPES, &command);
    recording.assert_entries("MAIN", &[&recorded[..], &[("start", 1)]].concat());
    recording.assert_allocation("outer", &[("before", 10, 1), ("after", 1000, 1)]);
    sandbox.profile(&["--auto=none", "--paused"], &command).assert_entries("MAIN", &recorded);

    sandbox.trace(&[], &command).assert_calls(&["start outer(before)? ^outer(after)"]);
    sandbox.trace(&["--paused"], &command).assert_calls(&["outer(before)? ^outer(after)"]);
}

#[test]
fn censuses_and_marks_come_when_they_are_asked_for() {
    let sandbox = sandbox();
    let recording = sandbox.profile(&["--heap", "--auto=none"], &["./scopes", "heap"]);
    let [first, second] = recording.censuses(Occasion::Request)[..] else { panic!() };
    recording.assert_live(first, "outer", &[("kept", 5000, 1), ("brief", 300, 1)]);
    recording.assert_live(second, "outer", &[("kept", 5000, 1)]);
    assert_contains(&sandbox.output_of(&[binary(), "heap", RECORDING]), &["both <held>"]);
    assert_contains(&sandbox.export("svg", &[]), &["both &lt;held&gt;"]);
    assert_contains(&sandbox.export("hp", &[]), &["\nMARK "]);

    let recording = sandbox.profile(&[], &["./scopes", "heap"]);
    assert_contains(&recording.run.stderr, &["census", "--heap"]);
}

#[test]
fn scopes_are_spans_in_a_trace() {
    let sandbox = sandbox();
    let calls = |scenario| sandbox.trace(&[], &["./scopes", scenario]).outlines().concat();
    assert_eq!(calls("forms"), format!("outer({})", ["expression guard(inner)"; 3].join(" ")));
    let returns = "scopes::early(asks)*2 after return scopes::panics(doomed) after panic";
    assert!(calls("exits").starts_with(&format!("outer({returns}")), "{}", calls("exits"));
    let polls =
        ["scopes::job(scopes::step…)… second(scopes::job(", "^scopes::job(^scopes::step) ^second("];
    assert_contains(&calls("by_hand"), &polls);

    calls("heap");
    assert_contains(&sandbox.output_of(&[binary(), "replay", RECORDING]), &["both <held>"]);
    sandbox.export("perfetto", &["-o", "out.pftrace"]);
    let exported = std::fs::read(sandbox.path("out.pftrace")).unwrap();
    assert_contains(&String::from_utf8_lossy(&exported), &["both <held>"]);
}

#[test]
fn misuse_is_pointed_at() {
    let source = source_path("annotated/misuse.rs");
    let (path, flags) = (source.to_str().unwrap(), rust_flags());
    let mut command = vec!["rustc", "--edition=2021", "--error-format=short", path];
    command.extend(flags.iter().map(String::as_str));
    let errors = Sandbox::new().run(&command).stderr;
    let text = std::fs::read_to_string(&source).unwrap();
    let expected: Vec<_> = text
        .lines()
        .zip(1..)
        .filter_map(|(line, at)| Some((at, line.split_once("// ")?.1)))
        .collect();
    for (at, message) in &expected {
        let is_it = |it: &str| it.contains(&format!("misuse.rs:{at}:")) && it.contains(message);
        assert!(errors.lines().any(is_it), "line {at} has no `{message}`:\n{errors}");
    }
    assert_eq!(errors.matches(": error").count(), expected.len(), "{errors}");
}
