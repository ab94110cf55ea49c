//! Labels, modules and source positions, from every way of building a program.

use crate::support::{Recording, Sandbox, assert_contains, scenario};

fn app_built_with(flags: &[&str]) -> Recording {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build_app(flags)])
}

#[test]
fn position_independent() {
    app_built_with(&["-fPIE", "-pie"]).assert_app_counts_and_positions();
}

#[test]
fn at_a_fixed_address() {
    app_built_with(&["-fno-pie", "-no-pie"]).assert_app_counts_and_positions();
}

#[test]
fn unoptimised() {
    app_built_with(&["-O0"]).assert_app_counts_and_positions();
}

#[test]
fn small_and_unaligned() {
    app_built_with(&["-Os"]).assert_app_counts_and_positions();
}

#[test]
fn hardened() {
    app_built_with(&["-fcf-protection", "-fstack-protector-all", "-fno-plt", "-Wl,-z,now"])
        .assert_app_counts_and_positions();
}

#[test]
fn without_unwind_tables() {
    app_built_with(&["-fno-asynchronous-unwind-tables"]).assert_app_counts_and_positions();
}

#[test]
fn compressed_debug_information() {
    app_built_with(&["-gz"]).assert_app_counts_and_positions();
}

#[test]
fn split_debug_information() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        app_built_with(&["-gsplit-dwarf", version]).assert_app_counts_and_positions();
    }
}

#[test]
fn without_debug_information_names_come_from_symbols() {
    let recording = app_built_with(&["-g0"]);
    recording.assert_app_counts();
    assert_eq!(recording.centre("parse").position(), "<no location info>");
}

fn move_debug_information(sandbox: &Sandbox, to: &str) {
    sandbox.output_of(&["objcopy", "--only-keep-debug", "app", to]);
    sandbox.output_of(&["strip", "app"]);
}

#[test]
fn a_separate_file_is_found_by_debuglink() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_app(&[]);
    move_debug_information(&sandbox, "app.debug");
    sandbox.output_of(&["objcopy", "--add-gnu-debuglink=app.debug", "app"]);
    sandbox.profile(&[], &[&program]).assert_app_counts_and_positions();
}

#[test]
fn a_separate_file_is_found_by_build_id() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_app(&["-Wl,--build-id=0xabcdef0123456789"]);
    std::fs::create_dir_all(sandbox.path("debug/.build-id/ab")).unwrap();
    move_debug_information(&sandbox, "debug/.build-id/ab/cdef0123456789.debug");
    sandbox.profile(&["--debug-dir", "debug"], &[&program]).assert_app_counts_and_positions();
}

#[test]
fn a_separate_file_from_another_build_is_not_believed() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_app(&[]);
    move_debug_information(&sandbox, "app.debug");
    sandbox.output_of(&["objcopy", "--add-gnu-debuglink=app.debug", "app"]);
    sandbox.build_as("app.debug", "busy.c", &[]);
    let recording = sandbox.profile(&[], &[&program]);
    assert_eq!(recording.entries(&stripped_label(&app_built_with(&[]), "token")), 122);
}

fn stripped_label(unstripped: &Recording, label: &str) -> String {
    format!("app+{:#x}", unstripped.centre(label).code.unwrap().address.0)
}

#[test]
fn a_stripped_program_is_counted_by_file_and_offset() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_app(&[]);
    let named = sandbox.profile(&[], &[&program]);
    sandbox.output_of(&["strip", "app"]);
    let stripped = sandbox.profile(&[], &[&program]);
    let [main, parse, token] =
        ["main", "parse", "token"].map(|label| stripped_label(&named, label));
    assert_eq!(stripped.entries(&format!("{main};{parse};{token}")), 120);
    assert_eq!(stripped.allocated(&parse), (1200, 120));
}

#[test]
fn a_stripped_program_that_takes_the_time_comes_with_advice() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("busy.c", &[]);
    let summary = || sandbox.costscope(&["run", "-o", "out", &program, "spins"]).stderr;
    assert!(!summary().contains("is stripped"));
    sandbox.output_of(&["strip", &program]);
    assert_contains(&summary(), &["busy is stripped", "--debug-dir"]);
}

#[test]
fn a_huge_name_does_not_pad_the_other_rows_in_a_pipe() {
    let sandbox = Sandbox::new();
    let huge = "f".repeat(300);
    let source = format!("void {huge}(void) {{}} int main(void) {{ {huge}(); }}");
    sandbox.write("huge.c", source);
    sandbox.output_of(&["cc", "huge.c", "-o", "huge"]);
    sandbox.profile(&[], &["./huge"]);
    let report = sandbox.report(&[]);
    assert_contains(&report, &[&huge]);
    assert!(report.lines().all(|it| it.len() < 120 || it.contains(&huge)), "{report}");
}

#[test]
fn a_recording_opens_after_the_program_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build_app(&[])]);
    let before = sandbox.report(&["--all"]);
    sandbox.output_of(&["rm", "app", "libwork.so"]);
    assert_eq!(sandbox.report(&["--all"]), before);
    assert_contains(&before, &["private_step", "app.c:"]);
}

#[test]
fn cpp_labels_have_paths_and_no_parameters() {
    let recording = scenario("new_and_delete.cpp", "names");
    recording.assert_entries(
        "names",
        &[("shapes::Square::area", 1), ("shapes::twice<int>", 1), ("shapes::twice<long>", 1)],
    );
    recording.assert_position("shapes::Square::area", "new_and_delete.cpp", "long area(");
}

#[test]
fn rust_labels_have_paths_and_no_hash() {
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"], &["-Csplit-debuginfo=packed"]] {
        let sandbox = Sandbox::new();
        let recording = sandbox.profile(&[], &[&sandbox.build("boxes.rs", flags)]);
        assert_eq!(recording.entries("boxes::main;boxes::boxed"), 10, "{flags:?}");
        assert_eq!(recording.centre("boxes::boxed").module, "boxes");
        recording.assert_position("boxes::boxed", "boxes.rs", "fn boxed(");
        let below_main = recording.below("boxes::main");
        let instances = below_main.iter().filter(|(path, _)| path.starts_with("boxes::generic"));
        assert_eq!(instances.map(|(_, node)| node.entries).sum::<u64>(), 20, "{flags:?}");
    }
}

#[test]
fn a_program_may_have_an_awkward_name() {
    let sandbox = Sandbox::new();
    let name = "./é a:b;c\n(deleted)";
    std::fs::rename(sandbox.path(&sandbox.build_app(&[])), sandbox.path(name)).unwrap();
    sandbox.profile(&[], &[name]).assert_app_counts_and_positions();
    assert_contains(&sandbox.report(&["--threads"]), &["é a:b;c\\n(deleted)"]);
}

#[test]
fn a_program_may_be_started_through_the_loader() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_app(&[]);
    let loader = sandbox.output_of(&["readelf", "-p", ".interp", &program]);
    let command = [loader.split_whitespace().last().unwrap(), &program];
    sandbox.profile(&[], &command).assert_app_counts_and_positions();
}

#[test]
fn a_program_that_is_deleted_as_soon_as_it_ends_keeps_its_positions() {
    let sandbox = Sandbox::new();
    sandbox.build_app(&[]);
    let recording = sandbox.record(&[], &["sh", "-c", "./app; rm app libwork.so"]);
    recording.assert_position("parse", "app.c", "void parse(");
}
