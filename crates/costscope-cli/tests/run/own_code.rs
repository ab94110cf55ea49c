//! Own code, allocator wrappers, spans of time, and Cargo's binaries.

use crate::support::json::{list, row};
use crate::support::{RECORDING, Sandbox, assert_contains};
use costscope_formats::recording;

/// The functions that `--own` charges with 1,000 bytes, by name.
fn payers(sandbox: &Sandbox, options: &[&str]) -> String {
    let report = sandbox.json(&[&["report", RECORDING, "--own"], options].concat());
    let payers = list(&report["functions"]).iter().filter(|it| it["individual"]["bytes"] == 1000);
    let mut labels: Vec<_> = payers.map(|it| it["label"].as_str().unwrap()).collect();
    labels.sort_unstable();
    labels.join(" ")
}

#[test]
fn a_wrapper_is_known_by_what_it_does_with_its_block() {
    const FIRST: &str = "filled fixed for_cleared for_header for_inlined for_nested for_plain";
    let flag_sets: [&[&str]; 4] =
        [&[], &["-O0"], &["-foptimize-sibling-calls", "-fno-plt"], &["-g0", "-no-pie"]];
    for flags in flag_sets {
        let sandbox = Sandbox::new();
        sandbox.profile(&["--retainers"], &[&sandbox.build("wrappers.c", flags)]);
        assert_eq!(payers(&sandbox, &[]), format!("{FIRST} pooled"), "{flags:?}");
        assert_eq!(payers(&sandbox, &["--allocator=pooled"]), format!("{FIRST} for_pooled"));

        let why = |options: &[&str]| {
            sandbox.text(&[&["why", RECORDING, "--focus=for_nested"], options].concat())
        };
        assert_contains(&why(&[]), &["allocated in for_nested"]);
        assert_contains(&why(&["--all-code"]), &["allocated in obtain"]);
        assert_contains(
            &sandbox.text(&["heap", RECORDING, "--by=stack"]),
            &[") for_nested/main\n"],
        );
        let functions = sandbox.json(&["report", RECORDING, "--own"])["functions"].take();
        assert_eq!(row(&functions, "for_nested")["libraries"][0]["name"], "forward");
    }
}

#[test]
fn a_program_with_no_own_code_is_shown_whole() {
    let sandbox = Sandbox::new();
    let summary = sandbox.profile(&[], &["sh", "-c", "echo hello"]).run.stderr;
    assert!(!summary.contains("--own"), "{summary}");
    let own = sandbox.costscope(&["report", RECORDING, "--own"]);
    assert_eq!(own.stdout, sandbox.report(&[]));
    assert_contains(&own.stderr, &["No own code was found"]);
}

#[test]
fn a_span_of_time_has_the_counts_between_its_nearest_checkpoints() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.start_recording(&[], &[&sandbox.build("wrappers.c", &[]), "half"]);
    job.expect_line("half");
    let mut middle_ms = 0;
    job.wait_until("the first half to be written", || {
        let profile = recording::read(&std::fs::read(sandbox.path(RECORDING)).unwrap()[..]);
        profile.is_ok_and(|it| {
            middle_ms = it.elapsed_ms;
            it.centres.iter().any(|centre| centre.label == "cleared")
        })
    });
    job.wait_until("a later checkpoint", || {
        recording::read(&std::fs::read(sandbox.path(RECORDING)).unwrap()[..])
            .is_ok_and(|it| it.elapsed_ms > middle_ms + 500)
    });
    job.send("\n");
    let end_ms = sandbox.finish_recording(job).profile.elapsed_ms;
    let (middle, from_end) =
        (format!("{}ms", middle_ms + 1), format!("-{}ms", end_ms - middle_ms - 1));
    assert_eq!(
        payers(&sandbox, &["--until", &middle]),
        "for_cleared for_header for_nested for_plain"
    );
    for since in [&middle, &from_end] {
        assert_eq!(payers(&sandbox, &["--since", since]), "filled fixed for_inlined pooled");
    }
    assert_contains(
        &sandbox.costscope(&["report", RECORDING, "--since", &middle]).stderr,
        &["nearest checkpoints"],
    );
}

#[test]
fn cargo_builds_and_only_the_users_binaries_are_recorded() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("src")).unwrap();
    sandbox.write(
        "Cargo.toml",
        "[package]\nname = 'shop'\nedition = '2021'\n[profile.release]\nstrip = true\n",
    );
    sandbox.write("src/lib.rs", "#[inline(always)] pub fn stock() -> usize { std::hint::black_box(vec![1u8; 777]).len() }\n#[test] fn counts() { stock(); }");
    sandbox.write("src/main.rs", "fn main() { println!(\"{} {:?}\", shop::stock(), std::env::args().nth(1)); std::process::exit(7) }");
    let cargo = |words: &[&str]| sandbox.costscope(&[&["cargo"], words].concat());

    let ran = cargo(&["-q", "run", "--target-dir=built", "--", "a b"]);
    assert_eq!((ran.status, &*ran.stdout), (7, "777 Some(\"a b\")\n"), "{ran:?}");
    let tested = cargo(&["--heap", "-o", "my tests", "test", "--target-dir=built"]);
    assert_eq!(tested.status, 0, "{tested:?}");
    assert!(sandbox.path("my tests/shop.2.costscope").exists());
    for file in ["shop.costscope", "my tests/shop.costscope"] {
        let report = sandbox.json(&["report", file, "--own"]);
        assert!(
            list(&report["threads"])
                .iter()
                .all(|it| it["process"].as_str().unwrap().starts_with("shop"))
        );
        assert_eq!(row(&report["functions"], "shop::stock")["individual"]["bytes"], 777);
    }
    assert_contains(&sandbox.refusal(&["cargo", "build"]), &["test, run or bench"]);
}
