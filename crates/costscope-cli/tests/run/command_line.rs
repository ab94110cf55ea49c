//! Output files, the closing summary, and refusals with their cause and remedy.

use crate::support::transcript::{assert_snapshot, transcript};
use crate::support::{RECORDING, Recording, Sandbox, assert_contains, binary};

#[track_caller]
fn assert_fails(sandbox: &Sandbox, arguments: &[&str], message: &[&str]) {
    let run = sandbox.costscope(arguments);
    assert_eq!((run.status, &*run.stdout), (1, ""), "{}", run.stderr);
    assert_contains(&run.stderr, message);
}

/// A refusal must not cost the user the recording that is there already.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, program: &str, message: &[&str]) {
    std::fs::write(sandbox.path(RECORDING), "older").unwrap();
    assert_fails(
        sandbox,
        &["run", "--force", "-o", RECORDING, program],
        &[&[program], message].concat(),
    );
    assert_eq!(std::fs::read(sandbox.path(RECORDING)).unwrap(), b"older");
}

#[test]
fn a_static_program_is_refused() {
    let sandbox = Sandbox::new();
    for flag in ["-static", "-static-pie"] {
        let program = sandbox.build("busy.c", &["-fPIE", flag]);
        assert_refused(&sandbox, &program, &["statically linked", "link it dynamically"]);
    }
}

#[test]
fn a_missing_program_is_refused() {
    let sandbox = Sandbox::new();
    assert_refused(&sandbox, "./absent", &["no such file", "check the path"]);
    assert_refused(&sandbox, "absent-from-path", &["not found in PATH"]);
    sandbox.build("busy.c", &[]);
    assert_refused(&sandbox, "busy", &["./busy"]);
}

#[test]
fn what_cannot_be_executed_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.output_of(&["sh", "-c", "echo true >text; mkdir folder"]);
    assert_refused(&sandbox, "./text", &["not executable", "chmod +x"]);
    assert_refused(&sandbox, "./folder", &["directory"]);
}

#[test]
fn a_script_whose_interpreter_is_missing_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.output_of(&["sh", "-c", "echo '#!/absent/shell' >script; chmod +x script"]);
    assert_refused(&sandbox, "./script", &["interpreter", "#!"]);
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_app(&[]);
    assert_fails(&sandbox, &["run", "-o", "absent/out", &program], &["absent/out", "-o"]);
    assert_fails(&sandbox, &["run", "-o", "app", &program], &["the program itself"]);
    assert_eq!(sandbox.output_of(&[&program]), "done\n");
}

#[test]
fn usage_errors_exit_2() {
    Sandbox::new().assert_refusals(
        "command_line/usage_errors",
        2,
        &[
            "frobnicate",
            "run",
            "run --frobnicate true",
            "run --auto some true",
            "run -V fast true",
            "run -V=-1 true",
            "run -V 1e-9 true",
            "run -V nan true",
            "run --linger soon true",
            "run --light -V 0 true",
            "report",
            "report file --sort size",
            "report file --min-percent 101",
            "report file --functions --threads",
            "export file",
            "export file --to pdf",
        ],
    );
}

#[test]
fn every_command_has_help() {
    let sandbox = Sandbox::new();
    let help = transcript(&sandbox.path(""), 0, &["--help"]);
    assert_snapshot("help/costscope", &help);
    let rows = help.lines().take_while(|&line| line != "Options:");
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    let bare = sandbox.costscope(&[]);
    assert_eq!((bare.status, bare.stderr), (2, sandbox.text(&["--help"])));
    assert!(commands.contains(&"run"), "{help}");
    for command in commands {
        sandbox.assert_reports(&format!("help/{command}"), &[&format!("{command} -h")]);
    }
}

#[test]
fn the_default_file_is_named_after_the_program_and_its_id() {
    let sandbox = Sandbox::new();
    let run = sandbox.costscope(&["run", "/bin/sh", "-c", "echo $$"]);
    let name = format!("sh.{}.costscope", run.stdout.trim());
    let files: Vec<_> =
        sandbox.path("").read_dir().unwrap().flatten().map(|file| file.file_name()).collect();
    assert_eq!(files, [&*name]);
    assert_eq!(Recording::read(&sandbox.path(&name), run).profile.run.program_name(), "sh");
}

#[test]
fn the_output_replaces_a_longer_file() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path(RECORDING), vec![7; 1 << 20]).unwrap();
    sandbox.profile(&["--force"], &[&sandbox.build_app(&[])]).assert_app_counts();
    assert!(sandbox.path(RECORDING).metadata().unwrap().len() < 1 << 20);
}

#[test]
fn the_summary_of_a_run_without_ticks() {
    let sandbox = Sandbox::new();
    sandbox.build("versions.c", &[]);
    let filters = vec![
        (r"ran for [\d.]+ s", "ran for [TIME]"),
        // The compiler's start-up code has functions too.
        (r"\d+ functions patched", "[COUNT] functions patched"),
        (r"\S*versions\.c:", "versions.c:"),
    ];
    insta::with_settings!({ filters => filters }, {
        sandbox.assert_reports("command_line/summary", &["run -V 0 -o out.costscope ./versions"]);
    });
}

#[test]
fn the_summary_has_the_top_centres_and_a_command_that_can_be_pasted() {
    let sandbox = Sandbox::new();
    let run = sandbox.costscope(&["run", "-o=-it's here", &sandbox.build_app(&[]), "spin"]);
    let first_row = run.stderr.lines().skip_while(|line| !line.contains("COST CENTRE")).nth(1);
    assert_contains(first_row.unwrap(), &[" spin ", "common.h:"]);
    let pasted = run.stderr.lines().last().unwrap().replacen("costscope", "\"$0\"", 1);
    assert_contains(&sandbox.output_of(&["sh", "-c", &pasted, binary()]), &["total alloc"]);
}

#[test]
fn a_file_that_is_not_a_recording_is_explained() {
    let sandbox = Sandbox::new();
    sandbox.output_of(&["sh", "-c", "echo some text >text; : >empty"]);
    sandbox.assert_refusals(
        "command_line/not_a_recording",
        1,
        &["report absent", "report text", "export empty --to folded"],
    );
}

#[test]
fn a_choice_that_matches_nothing_is_explained() {
    Sandbox::with_samples().assert_refusals(
        "command_line/no_match",
        1,
        &[
            "report app.costscope --focus pars",
            "report app.costscope --callers pars",
            "report app.costscope --callees pars",
            "report app.costscope --thread absent",
            "report app.costscope --process absent",
        ],
    );
}

#[test]
fn an_export_that_cannot_be_written_fails() {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build_app(&[])]);
    let to = |output| ["export", RECORDING, "--to", "ghc-json", "-o", output];
    assert_fails(&sandbox, &to("/dev/full"), &["/dev/full", "No space left"]);
    assert_fails(&sandbox, &to(RECORDING), &["the input itself"]);
    assert_contains(&sandbox.report(&[]), &["private_step"]);
}

#[test]
fn a_name_in_a_note_cannot_move_the_cursor() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("static\x1b[H", "tasks/threads.c", &["-static"]);
    for command in ["run", "trace", "tasks"] {
        let finished = sandbox.costscope(&[command, "-q", "env", &program, "counts"]);
        assert_contains(&finished.stderr, &[r"static\u{1b}[H and its children are not"]);
    }
}
