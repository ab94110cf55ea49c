//! What the other commands make of an inspection, and what `inspect` refuses.

use crate::support::{Job, RECORDING, Sandbox, assert_contains, binary};
use serde_json::Value;

#[test]
fn each_report_works_and_names_no_allocating_stack() {
    let sandbox = Sandbox::new();
    let (job, _) = sandbox.start_churn(&[&sandbox.build_inspected("churn", &[])]);
    let answer = sandbox.inspect(job.id(), &[]);
    assert_contains(
        &answer.stdout,
        &["3 threads", "and 1 more: in pause, under work (churn.c:", "held by static kept"],
    );
    assert_contains(&answer.stderr, &["Sizes are as glibc rounded them up"]);
    assert!(answer.stdout.starts_with(&sandbox.why(&[]).stdout));
    let rss = sandbox.output_of(&[binary(), "heap", RECORDING, "--by", "rss", "--all"]);
    assert_contains(
        &rss,
        &["allocator free (glibc, other threads' arenas)", "stack of other threads"],
    );
    let folded = sandbox.export("folded", &[]);
    assert_contains(&folded, &["static kept"]);
    let threads = sandbox.report(&["--threads"]);
    assert_contains(&threads, &["churn: in read\n", "    main (", "churn.c:"]);
    assert!([answer.stdout, rss, threads].iter().all(|it| !it.contains("MAIN")));
    let json: Value = serde_json::from_str(&sandbox.report(&["--json"])).unwrap();
    let states = Vec::from_iter(
        json["backtraces"].as_array().unwrap().iter().map(|it| it["state"].as_str().unwrap()),
    );
    assert_eq!(states, ["in read", "in pause", "in pause"]);
    sandbox.output_of(&[binary(), "view", RECORDING, "-o", "page.html", "--no-open"]);
    assert_contains(
        &sandbox.costscope(&["report", RECORDING, "--functions"]).stderr,
        &["is an inspection"],
    );
}

#[test]
fn two_inspections_show_what_grew_and_have_none_of_its_contents() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("growing", "inspected/growing.rs", &[]);
    let mut job = sandbox.start_ready(&[&sandbox.build_inspected("traceable", &[]), &program]);
    let pid = job.id().to_string();
    sandbox.output_of(&[binary(), "inspect", &pid]);
    job.send("confidential\n");
    job.expect_line("ready");
    sandbox.output_of(&[binary(), "inspect", &pid]);
    let [earlier, later] = ["", ".2"].map(|it| format!("growing.{pid}{it}.costscope"));
    let diff = sandbox.output_of(&[binary(), "diff", &earlier, &later]);
    let line = diff.lines().find(|it| it.contains("growing::LOG")).unwrap_or_default();
    assert!(line.contains("+11.") && line.contains("MiB"), "{diff}");
    assert_contains(&diff, &["static growing::LOG[*]: String"]);
    assert_eq!(
        sandbox.costscope(&["diff", &earlier, &later, "--fail-above", "retained=10%"]).status,
        3
    );
    let profile =
        costscope_formats::recording::read(std::fs::File::open(sandbox.path(&later)).unwrap());
    assert!(!format!("{:?}", profile.unwrap()).contains("confidential"));
}

#[test]
fn a_refusal_names_its_cause() {
    let sandbox = Sandbox::new();
    let refusal = |arguments: &[&str]| {
        let finished = sandbox.costscope(&[&["inspect"], arguments].concat());
        assert_eq!(finished.status, 1, "{finished:?}");
        finished.stderr
    };
    let (job, _): (Job, _) = sandbox.start_churn(&[&sandbox.build_inspected("churn", &[])]);
    let tasks = std::fs::read_dir(format!("/proc/{}/task", job.id())).unwrap();
    let (pid, mut tids) =
        (job.id().to_string(), tasks.map(|it| it.unwrap().file_name().into_string().unwrap()));
    assert_contains(&refusal(&[&tids.find(|it| *it != pid).unwrap()]), &["it is a thread", &pid]);
    assert_contains(&refusal(&["4194305"]), &["no such process"]);
    assert_contains(&refusal(&["churn"]), &["it is not a core file"]);
    assert_contains(&refusal(&[&pid, "-o", "churn"]), &["only --force replaces it"]);
    assert_contains(&refusal(&[&pid, "-o", "nowhere/out"]), &["cannot write nowhere/out"]);
    assert_contains(
        &refusal(&[&pid, "--exe", &sandbox.build("holders.c", &[])]),
        &["./holders is another build"],
    );
}
